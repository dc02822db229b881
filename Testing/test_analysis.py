"""`Analyser.analyse_images`."""

import numpy as np
import pytest
import SimpleITK as sitk
from pcadetect import InputError, Request
from pcadetect.imaging.geometry import reorient_image
from studies import get_volume_paths

pytestmark = pytest.mark.slow


def test_images_in_memory_give_the_result_of_their_files(analyser, demo_result, tmp_path, monkeypatch):
    paths = {name: tmp_path / f"{name}.nrrd" for name in ("t2", "adc", "hbv")}
    images = {
        name: reorient_image(sitk.ReadImage(path), "RAI")
        for name, path in get_volume_paths(demo_result).items()
    }
    for name, image in images.items():
        sitk.WriteImage(image, paths[name])
    expected = analyser.run(Request(**paths, high_b=1400, psa=6.5, output_dir=tmp_path / "result"))
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")

    analysis = analyser.analyse_images(**images, high_b=1400, psa=6.5)
    assert not any((tmp_path / "empty").iterdir())
    assert analysis.result.lesions == expected.lesions != []
    assert (analysis.result.gland, analysis.result.score) == (expected.gland, expected.score)
    for name, file in (("zones", "zones.seg"), ("lesions", "lesions.seg"), ("likelihood", "likelihood")):
        image, written = getattr(analysis, name), sitk.ReadImage(tmp_path / f"result/{file}.nrrd")
        assert np.allclose(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(written), atol=0.005)
        assert image.GetDirection() == images["t2"].GetDirection()


@pytest.mark.parametrize(
    ("change", "fields", "message"),
    [
        (sitk.GetArrayFromImage, {}, "t2 is a ndarray"),
        (lambda t2: sitk.GetImageFromArray(sitk.GetArrayFromImage(t2)), {}, "left and right are unknown"),
        (lambda t2: t2[:, :, 0], {}, "t2 is not a 3D"),
        (lambda t2: t2, {"sign_off": True}, "does not take sign_off"),
        (lambda t2: t2, {"psa": -1}, "psa = -1"),
    ],
)
def test_unusable_input_is_refused(analyser, demo_result, change, fields, message):
    with pytest.raises(InputError, match=message):
        analyser.analyse_images(change(sitk.ReadImage(demo_result / "t2.nrrd")), **fields)

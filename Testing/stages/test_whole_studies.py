import itertools
import json

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pcadetect.datasets.phantom import LESION_CENTRE
from pcadetect.datasets.synthetic import write_synthetic_study
from pcadetect.errors import InputError
from pcadetect.evaluation.segmentation import compute_dice
from pcadetect.findings.result import Result
from pcadetect.imaging.geometry import resample_image
from pcadetect.request import Request
from studies import build_sphere_mask, get_volume_paths, read_voxels, save_array

pytestmark = pytest.mark.slow

CANCERS_OF_0005 = [(-14.52, 49.44, 20.78), (-38.63, 42.28, 21.41)]


def load_result(directory):
    return Result.model_validate_json((directory / "result.json").read_bytes())


def test_the_demo_has_one_lesion_where_it_was_planted(demo_result):
    result = load_result(demo_result)
    [lesion] = result.lesions
    assert np.linalg.norm(np.subtract(lesion.center_lps_mm, LESION_CENTRE)) < 3
    assert (lesion.side, lesion.zone) == ("left", "PZ")
    assert 9 < lesion.diameter_mm < 19
    assert 600 < lesion.adc_mean < 1250
    assert result.synthetic
    assert not any("moved" in warning for warning in result.warnings)
    assert result.psa_density == pytest.approx(6.5 / result.gland.volume_ml, abs=1e-4)


def test_a_lesion_planted_on_the_right_is_reported_on_the_right(analyser, tmp_path):
    study = write_synthetic_study(tmp_path / "study", lesion=(-14.0, 14.5, 1.5), seed=1)
    first = analyser.run(Request(study=study, output_dir=tmp_path / "out")).lesions[0]
    assert first.side == "right"
    assert first.center_lps_mm[0] < -10


def test_no_lesions_found_comes_with_the_miss_rate(analyser, tmp_path):
    study = write_synthetic_study(tmp_path / "study", lesion=None)
    result = analyser.run(Request(study=study, output_dir=tmp_path / "out"))
    assert (result.status, result.lesions) == ("assessed", [])
    assert result.summary.startswith("No suspicious lesion. This does not rule out cancer.")
    assert "missed" in result.summary
    assert "%" in result.summary


@pytest.mark.parametrize(("side", "sign"), [("left", 1), ("right", -1)])
def test_a_lesion_planted_in_a_real_gland_is_reported_on_its_side(analyser, data_dir, tmp_path, side, sign):
    directory = data_dir / "prostatex/studies/ProstateX-0009"
    zones = sitk.ReadImage(directory / "zones.nii.gz")
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(zones > 0)
    centre = tuple(np.add(shapes.GetCentroid(1), (14 * sign, 0, 0)))
    adc, hbv = (sitk.ReadImage(directory / f"{name}.nii.gz", sitk.sitkFloat32) for name in ("adc", "hbv"))
    blob = build_sphere_mask(adc, centre, 6)
    request = Request(
        t2=directory / "t2.nii.gz",
        adc=save_array(sitk.GetArrayFromImage(adc) * np.where(blob, 0.45, 1), adc, tmp_path / "adc.mha"),
        hbv=save_array(sitk.GetArrayFromImage(hbv) * np.where(blob, 2.2, 1), hbv, tmp_path / "hbv.mha"),
        output_dir=tmp_path / "out",
    )
    first = analyser.run(request).lesions[0]
    assert first.side == side
    assert np.linalg.norm(np.subtract(first.center_lps_mm, centre)) < 4


def test_both_real_cancers_are_among_at_most_four_lesions(analyser, data_dir, tmp_path):
    result = analyser.run(Request(study=data_dir / "dicom/ProstateX-0005", output_dir=tmp_path / "out"))
    centres = [lesion.center_lps_mm for lesion in result.lesions]
    assert len(centres) <= 4
    assert all(np.linalg.norm(np.subtract(centres, cancer), axis=1).min() < 5 for cancer in CANCERS_OF_0005)
    assert result.gland.volume_ml == pytest.approx(38, rel=0.2)  # The radiologist's measurement.


@settings(max_examples=5, phases=[Phase.generate])
@given(order=st.sampled_from(list(itertools.permutations(range(3)))), flips=st.tuples(*[st.booleans()] * 3))
def test_any_axis_order_and_flip_gives_the_same_result(analyser, demo_result, tmp_path_factory, order, flips):
    directory = tmp_path_factory.mktemp("axes")
    files = {}
    for index, (name, path) in enumerate(get_volume_paths(demo_result).items()):
        image = sitk.Flip(sitk.ReadImage(path), np.roll(flips, index).tolist())
        files[name] = directory / f"{name}.nrrd"
        sitk.WriteImage(sitk.PermuteAxes(image, np.roll(order, index).tolist()), files[name])
    result, clean = analyser.run(Request(**files, output_dir=directory / "out")), load_result(demo_result)

    assert result.gland == clean.gland
    [lesion], [expected] = result.lesions, clean.lesions
    assert lesion.center_lps_mm == pytest.approx(expected.center_lps_mm, abs=0.02)
    assert lesion.probability == pytest.approx(expected.probability, abs=0.002)
    assert (lesion.side, lesion.zone, lesion.diameter_mm) == (
        expected.side,
        expected.zone,
        expected.diameter_mm,
    )
    t2 = sitk.ReadImage(files["t2"])
    for name in ("zones.seg.nrrd", "lesions.seg.nrrd"):
        written = sitk.ReadImage(directory / "out" / name)
        assert written.IsSameImageGeometryAs(t2)
        assert np.array_equal(
            sitk.GetArrayFromImage(written),
            sitk.GetArrayFromImage(resample_image(sitk.ReadImage(demo_result / name), t2, is_label_map=True)),
        )


def test_the_gland_is_found_in_a_corner_of_the_field_of_view(analyser, data_dir, tmp_path):
    directory = data_dir / "prostatex/studies/ProstateX-0009"
    t2 = sitk.ConstantPad(sitk.ReadImage(directory / "t2.nii.gz")[120:, 110:], (0, 0, 0), (150, 200, 0))
    sitk.WriteImage(t2, tmp_path / "t2.nii.gz")
    analyser.run(Request(t2=tmp_path / "t2.nii.gz", output_dir=tmp_path / "out"))
    truth = sitk.GetArrayFromImage(
        resample_image(sitk.ReadImage(directory / "zones.nii.gz"), t2, is_label_map=True)
    )
    assert compute_dice(read_voxels(tmp_path / "out/zones.seg.nrrd") > 0, truth > 0) > 0.88


def test_a_t2_alone_gives_anatomy_and_says_that_lesions_were_not_assessed(analyser, demo_result, tmp_path):
    result = analyser.run(Request(t2=demo_result / "t2.nrrd", output_dir=tmp_path / "out"))
    assert result.gland == load_result(demo_result).gland
    assert (result.status, result.score, result.lesions) == ("not_assessed", None, [])
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "Lesions were not assessed" in report
    assert "no suspicious lesion" not in report.lower()
    assert not (tmp_path / "out/likelihood.nrrd").exists()


@pytest.mark.parametrize("history", ["radiotherapy", "5ari", "Focal-Therapy"])
def test_predictions_are_withheld_after_treatment(analyser, demo_study, tmp_path, history):
    result = analyser.run(Request(study=demo_study, output_dir=tmp_path / "out", history=history))
    assert (result.status, result.score, result.lesions) == ("withheld", None, [])
    assert "untreated men only" in result.summary


def test_a_blank_history_is_said_to_mean_untreated(demo_result):
    assert any(
        "no treatment" in line for line in json.loads((demo_result / "result.json").read_bytes())["warnings"]
    )


def build_non_prostate_volume(content, t2):
    rng = np.random.default_rng(0)
    array = sitk.GetArrayFromImage(t2)
    if content == "noise":
        return rng.rayleigh(100, array.shape)
    if content == "head":  # A bright scalp, a dark skull and a mottled brain with ventricles.
        z, y, x = np.ogrid[-0.3 : 0.3 : len(array) * 1j, -1:1:384j, -1:1:384j]
        radius = np.sqrt((x / 0.72) ** 2 + (y / 0.88) ** 2 + z**2)
        gyri = 400 + 150 * np.sin(22 * x + 4 * np.sin(15 * y + 9 * z)) * np.sin(19 * y + 7 * z)
        ventricles = ((abs(x) - 0.12) / 0.07) ** 2 + (y / 0.3) ** 2 + (z / 0.3) ** 2 < 1
        head = np.select([ventricles, radius < 0.88, radius < 0.95, radius < 1], [1000, gyri, 60, 700], 0)
        return head + rng.rayleigh(15, array.shape)
    hip = array[:, :, :115]
    return np.concatenate([hip, hip[:, :, ::-1], hip, hip[:, :, ::-1]], axis=2)[:, :, :384]


@pytest.mark.parametrize("content", ["noise", "head", "hips"])
def test_an_image_without_a_prostate_is_refused(analyser, data_dir, tmp_path, content):
    t2 = sitk.ReadImage(data_dir / "prostatex/studies/ProstateX-0005/t2.nii.gz")
    path = save_array(build_non_prostate_volume(content, t2).astype(np.float32), t2, tmp_path / "t2.nrrd")
    with pytest.raises(InputError, match="No prostate found"):
        analyser.run(Request(t2=path, output_dir=tmp_path / "out"))
    assert list(tmp_path.iterdir()) == [path]

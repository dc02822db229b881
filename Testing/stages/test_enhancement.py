"""Enhancement curves through the whole pipeline, on the synthetic and the real dynamic series."""

import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pcadetect.datasets.phantom import LESION_CENTRE
from pcadetect.datasets.synthetic import write_synthetic_study
from pcadetect.errors import InputError
from pcadetect.imaging.dynamic.movement import measure_movement
from pcadetect.imaging.dynamic.preparation import find_shift_to_t2
from pcadetect.imaging.geometry import create_image_like, resample_image
from pcadetect.imaging.quality.alignment import translate_image
from pcadetect.imaging.reader import read_study
from pcadetect.request import Request, Source
from scipy import ndimage

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_synthetic_study(tmp_path_factory.mktemp("dce") / "study", with_dce=True)


@pytest.fixture(scope="module")
def analysed(analyser, study):
    return analyser.run(Request(study=study, output_dir=study.parent / "result")), study.parent / "result"


@pytest.fixture
def result_directory(analysed, tmp_path):
    return shutil.copytree(analysed[1], tmp_path / "result")


def find_planted_lesion(result):
    return min(
        result.lesions, key=lambda lesion: np.linalg.norm(np.subtract(lesion.center_lps_mm, LESION_CENTRE))
    )


def rewrite_time_points(study, directory, numbers, rewrite_pixels):
    shutil.copytree(study, directory)
    for path in (path for number in numbers for path in directory.glob(f"{number}-*.dcm")):
        image = pydicom.dcmread(path)
        image.PixelData = rewrite_pixels(image.pixel_array, path).tobytes()
        image.save_as(path)
    return directory


def list_dce_codes(result):
    return [notice.code for notice in result.notices if notice.code.startswith("dce")]


def test_the_planted_lesion_enhances_early_and_washes_out(analysed):
    result, directory = analysed
    lesion = find_planted_lesion(result)
    curves, reference = lesion.enhancement.lesion_metrics, lesion.enhancement.reference_metrics
    assert lesion.enhancement.seconds == list(range(0, 160, 10))
    assert curves.onset_s == pytest.approx(28, abs=3) and reference.onset_s == pytest.approx(34, abs=4)
    assert curves.wash_in_percent_per_s > 2 * reference.wash_in_percent_per_s
    assert curves.wash_out_percent_per_min > 0 > reference.wash_out_percent_per_min
    assert lesion.pirads is None and not list_dce_codes(result)

    subtraction = sitk.ReadImage(directory / "subtraction.nrrd")
    mirrored = (-LESION_CENTRE[0], *LESION_CENTRE[1:])
    left, right = (
        subtraction[subtraction.TransformPhysicalPointToIndex(p)] for p in (LESION_CENTRE, mirrored)
    )
    assert left > 2 * right > 0
    assert "Dynamic contrast enhancement" in (directory / "report.html").read_text(encoding="utf-8")


def test_an_update_measures_a_new_lesion_from_the_stored_series(analyser, analysed, result_directory):
    point = (-LESION_CENTRE[0], *LESION_CENTRE[1:])
    result = analyser.run(Request(update=True, output_dir=result_directory, points=[point]))
    added = next(lesion for lesion in result.lesions if lesion.source == "reader").enhancement
    assert added.lesion_metrics.wash_out_percent_per_min < 0
    assert (
        find_planted_lesion(result).enhancement.lesion == find_planted_lesion(analysed[0]).enhancement.lesion
    )


def test_the_reference_zone_follows_the_readers_sector(analyser, analysed, result_directory):
    lesion = find_planted_lesion(analysed[0])
    scores = {lesion.id: {"sectors": "left mid TZp"}}
    updated = find_planted_lesion(
        analyser.run(Request(update=True, output_dir=result_directory, scores=scores))
    )
    assert (lesion.enhancement.reference_zone, updated.enhancement.reference_zone) == ("PZ", "TZ")


def test_a_signed_read_and_its_copy_keep_the_curves(analyser, analysed, study, result_directory, tmp_path):
    ids = [lesion.id for lesion in analysed[0].lesions]
    scores = {number: {"t2": 4, "dwi": 4, "dce": "positive", "zone": "PZ"} for number in ids}
    signed = analyser.run(
        Request(
            update=True,
            output_dir=result_directory,
            accept=ids,
            scores=scores,
            findings={"reader": "R"},
            sign_off=True,
        )
    )
    (result_directory / "dce.nrrd").unlink()
    again = analyser.run(Request(study=study, output_dir=result_directory, overwrite=True))
    shared = analyser.run(
        Request(update=True, output_dir=result_directory, no_identity=True, copy_to=tmp_path / "copy")
    )
    for result in (again, shared):
        assert result.signed_off and result.lesions == signed.lesions
    assert (tmp_path / "copy/dce.nrrd").read_bytes() == (analysed[1] / "dce.nrrd").read_bytes()


@pytest.mark.parametrize("name", ["dce.nrrd", "subtraction.nrrd"])
def test_a_replaced_volume_is_refused(analyser, result_directory, name):
    shutil.copyfile(result_directory / "t2.nrrd", result_directory / name)
    with pytest.raises(InputError, match="missing or was changed"):
        analyser.run(Request(update=True, output_dir=result_directory, psa=4))


def test_movement_is_reported_and_does_not_change_the_curve(analyser, analysed, study, tmp_path):
    moved = rewrite_time_points(
        study, tmp_path / "study", range(14, 20), lambda pixels, _: np.roll(pixels, 3, 1)
    )
    result = analyser.run(Request(study=moved, output_dir=tmp_path / "result"))
    assert list_dce_codes(result) == ["dce_movement"]
    assert result.dce.movement_mm == pytest.approx([0] * 10 + [6] * 6, abs=0.5)
    expected = find_planted_lesion(analysed[0]).enhancement.lesion
    assert find_planted_lesion(result).enhancement.lesion == pytest.approx(expected, rel=0.03)


def test_a_failed_injection_is_not_shown_as_negative(analyser, study, tmp_path):
    def read_baseline(_, path):
        return pydicom.dcmread(study / f"4-{path.name.split('-')[1]}").pixel_array

    flat = rewrite_time_points(study, tmp_path / "study", range(5, 20), read_baseline)
    result = analyser.run(Request(study=flat, output_dir=tmp_path / "result"))
    assert list_dce_codes(result) == ["dce_no_enhancement"]
    assert not (tmp_path / "result/subtraction.nrrd").exists()


@pytest.fixture(scope="module")
def real_files(data_dir):
    directories = (data_dir / "dicom/ProstateX-0005", data_dir / "more-dicom/ProstateX-0005-dce")
    return [path for directory in directories for path in directory.rglob("*.dcm")]


@pytest.fixture(scope="module")
def real_analysed(analyser, real_files, tmp_path_factory):
    directory = tmp_path_factory.mktemp("real") / "result"
    return analyser.run(Request(files=real_files, output_dir=directory)), directory


@pytest.fixture(scope="module")
def real_study(real_files):
    return read_study(Source(files=real_files), with_dce=True)


def test_the_real_series_gives_45_time_points(real_analysed):
    result, _ = real_analysed
    assert np.diff(result.dce.acquisition.seconds) == pytest.approx([3.38] * 44, abs=0.02)
    assert max(result.dce.movement_mm) < 1 and result.lesions
    for curves in (lesion.enhancement for lesion in result.lesions):
        assert len(curves.lesion) == len(curves.reference) == 45
        assert 30 < curves.reference_metrics.onset_s < 40 and curves.reference_metrics.peak_percent > 100


def test_the_real_series_stays_in_place_where_only_the_pelvis_moved(real_analysed):
    """The bones lie 2.7 mm off the T2's. The gland matches best at the headers' position."""
    assert real_analysed[0].dce.shift_mm is None


@pytest.mark.parametrize("offset_mm", [(5, 0, 0), (0, -6, 0), (0, 0, 6), (0, 0, -9)])
def test_the_real_series_is_moved_back_from_an_offset(real_analysed, real_study, offset_mm):
    series, t2 = real_study.images["dce"], real_study.t2
    zones = resample_image(sitk.ReadImage(real_analysed[1] / "zones.seg.nrrd"), t2, is_label_map=True)
    image = translate_image(create_image_like(series.values.mean(axis=0), series.grid), offset_mm)
    residual_mm = np.add(offset_mm, find_shift_to_t2(image, t2, zones))
    assert np.linalg.norm(residual_mm) < 3.5  # The pelvis's own 2.7 mm can remain.


@pytest.mark.parametrize(
    ("fractions", "shift_mm"),
    [
        (np.arange(45) >= 30, (0, -2.2, 4)),
        (np.arange(45) >= 30, (4.5, 2, -2)),
        (np.linspace(0, 1, 45), (-6, 0, 0)),
        (np.linspace(0, 1, 45), (0, 4, 0)),
    ],
    ids=["in-plane step", "oblique step", "through-plane drift", "in-plane drift"],
)
def test_movement_added_to_the_real_series_is_recovered(real_study, fractions, shift_mm):
    spacing_mm, expected_mm = np.array([3, 1.5, 1.5]), np.outer(fractions, shift_mm)
    volumes = zip(real_study.images["dce"].values[..., 29:109, 23:108], expected_mm / spacing_mm, strict=True)
    moved = np.array([ndimage.shift(volume, shift, order=1, mode="nearest") for volume, shift in volumes])
    measured_mm = measure_movement(moved[..., 10:-10, 10:-10], spacing_mm) * spacing_mm
    assert np.linalg.norm(measured_mm - measured_mm[0] - expected_mm, axis=1).max() < 1

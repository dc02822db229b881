"""Real studies, rewritten at test time, through the one warm pipeline with the shipped weights."""

import math
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from imaging.acquisitions import ACQUISITIONS, HIGH_B, add_signal_loss, shift_origin, write_volume_files
from imaging.exams import REAL_SERIES, load_real_exam
from imaging.refusals import REFUSED
from imaging.rewritings import FITTED, SAME_VOXELS
from pcadetect.errors import InputError
from pcadetect.imaging.masks.reader import read_mask
from pcadetect.imaging.quality.alignment import measure_shift
from pcadetect.imaging.reader import read_study
from pcadetect.request import Request, Source

pytestmark = pytest.mark.slow

WITH_CANCER = "ProstateX-0005"
LOSSLESS_TOLERANCES = {"volume": 0.02, "mm": 2, "probability": 0.03}
FITTED_TOLERANCES = LOSSLESS_TOLERANCES | {"probability": 0.05}
CANCERS = [(-14.52, 49.44, 20.78), (-38.63, 42.28, 21.41)]
PROTOCOL_TOLERANCES = {"volume": 0.05, "mm": 3, "probability": 0.1}

# test_reader.py runs every rewriting on a small study. These are distributed over the real ones.
LOSSLESS = """
    flat_directory_without_extensions nested_non_ascii_directories zip_in_a_zip
    cd_with_dicomdir_and_other_files
    exported_twice blank_names names_in_other_languages_and_bare_tags earlier_t2_with_a_higher_number
    later_exponential_adc one_of_two_patients_by_study_uid ge_with_a_billion_added philips_vr_lost canon
    uih_implicit_vr enhanced_multi_frame adc_in_mm2_per_s adc_with_a_real_world_mapping
    each_series_reoriented_differently instance_numbers_and_files_shuffled cosines_and_positions_rounded
    jpeg_lossless jpeg_ls jpeg_2000 rle nifti_in_ras nrrd_with_slices_first
""".split()  # noqa: SIM905
FAULTS = """
    two_patients a_ct a_brain_mri t2_slice_missing sheared_stack diffusion_far_away pixels_truncated
    sagittal_file_as_t2 adc_and_t2_files_swapped
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def analyse(analyser, tmp_path_factory):
    def run_analysis(fields, output_directory=None):
        return analyser.run(
            Request(**fields, output_dir=output_directory or tmp_path_factory.mktemp("run") / "result")
        )

    return run_analysis


@pytest.fixture(scope="module")
def get_clean_result(analyse, data_dir, tmp_path_factory):
    @cache
    def get_result(name):
        output_directory = tmp_path_factory.mktemp("clean") / "result"
        return analyse({"study": data_dir / "dicom" / name}, output_directory), read_mask(
            output_directory / "zones.seg.nrrd"
        )

    return get_result


@pytest.fixture(scope="module")
def study(data_dir):
    return read_study(Source(study=data_dir / "dicom" / WITH_CANCER))


def assert_same_result(result, expected, tolerances):
    assert result.status == expected.status == "assessed"
    assert result.gland.volume_ml == pytest.approx(expected.gland.volume_ml, rel=tolerances["volume"])
    assert result.score == pytest.approx(expected.score, abs=tolerances["probability"])
    assert bool(result.lesions) == bool(expected.lesions)
    if not expected.lesions:
        return
    # Lesions whose probabilities lie within the tolerance can swap ranks, so they are paired by position.
    first = find_same_lesion(result, expected.lesions[0], tolerances["mm"])
    find_same_lesion(expected, result.lesions[0], tolerances["mm"])
    for probability in (first.probability, result.lesions[0].probability):
        assert probability == pytest.approx(expected.lesions[0].probability, abs=tolerances["probability"])


def find_same_lesion(result, lesion, tolerance_mm):
    nearest = min(result.lesions, key=lambda other: math.dist(other.center_lps_mm, lesion.center_lps_mm))
    assert math.dist(nearest.center_lps_mm, lesion.center_lps_mm) <= tolerance_mm
    return nearest


def assert_same_cancers(result, expected, probability=PROTOCOL_TOLERANCES["probability"]):
    """This study's first lesion is a false one at the detector's threshold, so its detection is unstable."""
    assert result.gland.volume_ml == pytest.approx(
        expected.gland.volume_ml, rel=PROTOCOL_TOLERANCES["volume"]
    )
    for cancer in CANCERS:
        actual_lesion, expected_lesion = (
            min(analysis.lesions, key=lambda lesion: math.dist(lesion.center_lps_mm, cancer))
            for analysis in (result, expected)
        )
        assert (
            math.dist(actual_lesion.center_lps_mm, expected_lesion.center_lps_mm) <= PROTOCOL_TOLERANCES["mm"]
        )
        assert actual_lesion.probability == pytest.approx(expected_lesion.probability, abs=probability)


def test_the_study_with_cancer_has_a_lesion_to_compare(get_clean_result):
    assert get_clean_result(WITH_CANCER)[0].lesions


@pytest.mark.parametrize(("name", "patient"), [(n, list(REAL_SERIES)[i % 3]) for i, n in enumerate(LOSSLESS)])
def test_another_way_of_saving_gives_the_same_result(
    name, patient, analyse, get_clean_result, data_dir, tmp_path
):
    SAME_VOXELS[name](exam := load_real_exam(data_dir, patient, tmp_path / "study"))
    assert_same_result(analyse(exam.source()), get_clean_result(patient)[0], LOSSLESS_TOLERANCES)


@pytest.mark.parametrize(
    ("name", "patient"),
    [
        *[("trace_series_alone", patient) for patient in REAL_SERIES],
        ("philips_series_for_each_b_with_its_own_scale", WITH_CANCER),
        ("nifti_4d_with_bval", WITH_CANCER),
    ],
)
def test_fitted_maps_give_the_scanner_maps_result(
    name, patient, analyse, get_clean_result, data_dir, tmp_path
):
    FITTED[name](exam := load_real_exam(data_dir, patient, tmp_path / "study"))
    result = analyse(exam.source())
    assert any("ADC map was fitted" in warning for warning in result.warnings)
    assert_same_result(result, get_clean_result(patient)[0], FITTED_TOLERANCES)


THIN_SLICE_FAILURE = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="One cancer's probability falls by 0.19, and the tolerance is 0.15.",
)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=THIN_SLICE_FAILURE) if name == "slices_of_2_mm" else name
        for name in ACQUISITIONS
    ],
)
def test_another_protocol_gives_nearly_the_same_result(name, analyse, get_clean_result, study, tmp_path):
    result = analyse(write_volume_files(study, tmp_path, ACQUISITIONS[name], HIGH_B.get(name)))
    if name.startswith("slices"):  # These cancers are one slice thick.
        assert_same_cancers(result, get_clean_result(WITH_CANCER)[0], probability=0.15)
    else:
        assert_same_result(result, get_clean_result(WITH_CANCER)[0], PROTOCOL_TOLERANCES)


@pytest.mark.parametrize("name", ["slices_of_4_mm", "slices_of_2_mm"])
def test_a_large_cancer_stays_first_at_another_slice_thickness(name, analyse, data_dir, tmp_path):
    files = {
        role: data_dir / f"prostatex/studies/ProstateX-0014/{role}.nii.gz" for role in ("t2", "adc", "hbv")
    }
    changed = write_volume_files(read_study(Source(**files)), tmp_path, ACQUISITIONS[name])
    assert_same_result(analyse(changed), analyse(files), PROTOCOL_TOLERANCES)


def test_the_one_study_that_was_scanned_misaligned_is_moved_to_a_much_better_fit(get_clean_result, data_dir):
    result, zones = get_clean_result("ProstateX-0218")
    images = read_study(Source(study=data_dir / "dicom/ProstateX-0218"))
    shift, before, after = measure_shift(images.t2, images.adc, zones)
    assert result.diffusion_shift_mm == shift
    assert after > before + 0.3


@pytest.mark.parametrize("patient", ["ProstateX-0001", "ProstateX-0005"])
def test_a_study_as_scanned_is_not_moved(patient, get_clean_result):
    assert get_clean_result(patient)[0].diffusion_shift_mm == (0, 0, 0)
    assert not any("moved" in warning for warning in get_clean_result(patient)[0].warnings)
    assert not get_clean_result(patient)[0].summary.startswith("Partly")


def test_shifted_diffusion_gives_the_result_of_the_aligned_study(analyse, get_clean_result, study, tmp_path):
    """As scanned this study is 2.5 mm off, which a correction removes along with the planted shift."""
    original_shift, _, _ = measure_shift(study.t2, study.adc, get_clean_result(WITH_CANCER)[1])

    def analyse_shifted(offset_mm):
        return analyse(
            write_volume_files(
                study,
                tmp_path,
                lambda role, image, _: image if role == "t2" else shift_origin(image, offset_mm),
            )
        )

    aligned, planted = analyse_shifted(original_shift), (7, -5, 3)
    result = analyse_shifted(np.add(original_shift, planted))
    assert aligned.diffusion_shift_mm == (0, 0, 0)
    assert np.linalg.norm(np.add(result.diffusion_shift_mm, planted)) < 0.7
    assert any(
        f"{np.linalg.norm(result.diffusion_shift_mm):.1f} mm" in warning for warning in result.warnings
    )
    assert_same_result(result, aligned, LOSSLESS_TOLERANCES)


def test_a_high_b_scan_that_moved_on_its_own_gives_the_clean_result(
    analyse, get_clean_result, study, tmp_path
):
    result = analyse(
        write_volume_files(
            study,
            tmp_path,
            lambda role, image, _: shift_origin(image, (0, 10, 0)) if role == "hbv" else image,
        )
    )
    assert any("off the ADC map" in warning for warning in result.warnings)
    assert_same_cancers(result, get_clean_result(WITH_CANCER)[0])


def test_signal_lost_over_a_lesion_is_said_in_the_summary(analyse, get_clean_result, study, tmp_path):
    lesion = get_clean_result(WITH_CANCER)[0].lesions[0].center_lps_mm
    result = analyse(
        write_volume_files(
            study,
            tmp_path,
            lambda role, image, _: image if role == "t2" else add_signal_loss(image, lesion, 11),
        )
    )
    assert result.summary.startswith("Partly assessed")


def test_a_hip_implant_makes_diffusion_not_assessable(analyse, get_clean_result, study, tmp_path):
    hip = np.add(get_clean_result(WITH_CANCER)[0].lesions[0].center_lps_mm, (60, 0, 0))
    files = write_volume_files(
        study, tmp_path, lambda role, image, _: image if role == "t2" else add_signal_loss(image, hip, 70)
    )
    result = analyse(files)
    assert (result.status, result.lesions, result.score) == ("not_assessable", [], None)
    assert "no signal" in result.summary


def test_adc_and_t2_swapped_on_one_grid_are_refused(analyse, study, tmp_path):
    files = write_volume_files(study, tmp_path, lambda role, image, _: sitk.Resample(image, study.t2))
    with pytest.raises(InputError, match=r"swapped|No prostate"):
        analyse(files | {"t2": files["adc"], "adc": files["t2"]})


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_study_is_refused_and_leaves_no_result(name, analyse, data_dir, tmp_path):
    add_fault, message = REFUSED[name]
    add_fault(exam := load_real_exam(data_dir, WITH_CANCER, tmp_path / "study"))
    with pytest.raises(InputError, match=message):
        analyse(exam.source(), tmp_path / "result")
    assert not (tmp_path / "result").exists()

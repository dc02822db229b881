import json
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from pcadetect.cli.commands.features import features
from pcadetect.errors import InputError
from pcadetect.features.pyradiomics import is_pyradiomics_installed
from pcadetect.features.texture import NAMES
from pcadetect.imaging.geometry import reorient_image
from small_cohort import build_small_study, build_volume, read_rows, write_cohort, write_rows

STUDY = build_small_study()
needs_pyradiomics = pytest.mark.skipif(not is_pyradiomics_installed(), reason="PyRadiomics is not installed")


@pytest.fixture
def measure(tmp_path):
    def extract_features(image=STUDY["t2"], mask=STUDY["lesions"], pyradiomics=False, **options):
        sitk.WriteImage(image, tmp_path / "image.nrrd")
        sitk.WriteImage(mask, tmp_path / "mask.nrrd")
        paths = tmp_path / "image.nrrd", tmp_path / "out.csv", tmp_path / "mask.nrrd"
        features(*paths, pyradiomics=pyradiomics, overwrite=True, **options)
        return read_rows(tmp_path / "out.csv")

    return extract_features


def get_feature_values(row):
    return [float(row[name]) for name in NAMES]


def test_each_label_gets_a_row_and_the_settings_lie_beside_the_table(measure, tmp_path):
    rows = measure(mask=STUDY["zones"])
    assert [row["region"] for row in rows] == ["label 1", "label 2"]
    assert int(rows[1]["voxels"]) == 4 * np.count_nonzero(sitk.GetArrayViewFromImage(STUDY["zones"]) == 2)
    settings = json.loads((tmp_path / "out.settings.json").read_text())
    assert (settings["levels"], settings["spacing_mm"], settings["pyradiomics"]) == (128, [0.5, 0.5, 3], None)


@pytest.mark.parametrize(
    "changes",
    [
        {"mask": reorient_image(STUDY["lesions"], "SAR")[:, 5:40, 3:50]},
        {"mask": sitk.Expand(STUDY["lesions"], [2, 2, 1], sitk.sitkNearestNeighbor)},
        {"image": reorient_image(sitk.ConstantPad(STUDY["t2"], (9, 2, 1), (0, 7, 3)), "RAI")},
        {"image": STUDY["t2"] * 0.01},
    ],
    ids=["turned and cropped mask", "finer mask", "turned and padded image", "scaled image"],
)
def test_the_grid_and_the_scale_of_the_files_change_nothing(measure, changes):
    tolerance = 0.1 if changes.get("mask", STUDY["t2"]).GetSpacing()[0] == 0.5 else 1e-6
    assert get_feature_values(measure(**changes)[0]) == pytest.approx(
        get_feature_values(measure()[0]), rel=tolerance, abs=tolerance
    )


def test_adc_is_measured_in_one_unit(measure):
    expected = get_feature_values(measure(STUDY["adc"], sequence="adc")[0])
    assert get_feature_values(measure(STUDY["adc"] * 1e-6, sequence="adc")[0]) == pytest.approx(expected)
    assert get_feature_values(measure(STUDY["adc"], bounds=(0, 3200))[0]) == pytest.approx(expected)


def test_a_tiny_region_gets_a_reason_and_no_number(measure):
    tiny_mask = np.zeros((3, 64, 64), np.uint8)
    tiny_mask[1, 30, 30:32] = 7
    [row] = measure(mask=build_volume(tiny_mask), pyradiomics=True)
    assert row["reason"].startswith("too small: 8 voxels")
    assert [name for name, cell in row.items() if cell] == ["region", "sequence", "voxels", "reason"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mask": STUDY["lesions"] * 0}, "is empty"),
        ({"mask": build_volume(np.ones((3, 9, 9), np.uint8), origin=(200, 0, 0))}, "no signal where"),
        ({"mask": sitk.Cast(STUDY["adc"], sitk.sitkUInt16)}, "Is it an image"),
        ({"sequence": "dce"}, "no sequence dce"),
        ({"bounds": (5, 5)}, "lower one first"),
    ],
)
def test_input_that_cannot_be_measured_is_refused(measure, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        measure(**changes)
    assert not (tmp_path / "out.csv").exists()


def test_a_cohort_gives_each_region_and_sequence_and_survives_a_lost_file(tmp_path):
    cohort = write_cohort(tmp_path, patient_count=2)
    rows = read_rows(cohort)
    write_rows(cohort, [rows[0], rows[2] | {"adc": "lost.nrrd"}])
    features(cohort, tmp_path / "out.csv", pyradiomics=False)
    *measured, failed = read_rows(tmp_path / "out.csv")
    regions = ["point", "lesion 1", "lesion 2", "peripheral zone", "transition zone"]
    assert [(row["region"], row["sequence"]) for row in measured] == [
        (region, sequence) for region in regions for sequence in ("t2", "adc", "hbv")
    ]
    assert np.isfinite([get_feature_values(row) for row in measured]).all()
    assert "lost.nrrd" in failed["reason"]


def test_neither_an_input_nor_an_existing_table_is_overwritten(tmp_path):
    cohort = write_cohort(tmp_path, patient_count=1)
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(InputError, match="is an input"):
        features(cohort, cohort, overwrite=True)
    with pytest.raises(InputError, match="would hold CSV"):
        features(cohort, tmp_path / "out.xlsx")
    with pytest.raises(InputError, match="is a folder"):
        features(cohort, Path())
    with pytest.raises(InputError, match="--overwrite"):
        features(cohort, tmp_path / "mine.csv")
    assert (tmp_path / "mine.csv").read_text() == "mine"


def test_without_pyradiomics_there_are_the_eleven_features_and_filters_say_how_to_get_it(
    measure, monkeypatch
):
    monkeypatch.setitem(sys.modules, "radiomics.featureextractor", None)
    assert list(measure(pyradiomics=True)[0]) == ["region", "sequence", *NAMES, "voxels", "reason"]
    with pytest.raises(InputError, match="pip install"):
        measure(pyradiomics=True, filters=["wavelet"])


@needs_pyradiomics
def test_the_panel_adds_107_features_on_the_same_grey_levels(measure):
    [row] = measure(pyradiomics=True)
    assert sum(name.startswith("original_") for name in row) == 107
    assert float(row["original_glcm_Contrast"]) == pytest.approx(float(row["contrast"]), rel=0.01)


@needs_pyradiomics
def test_filters_add_their_own_features(measure):
    [row] = measure(pyradiomics=True, filters=["wavelet", "LoG"])
    assert sum(name.startswith("wavelet-") for name in row) == 8 * 93
    assert sum(name.startswith("log-sigma") for name in row) == 3 * 93


@needs_pyradiomics
def test_a_parameter_file_means_what_it_does_to_pyradiomics_itself(measure, tmp_path):
    params = tmp_path / "params.yaml"
    params.write_text(
        "setting: {binWidth: 0.1, normalize: true, geometryTolerance: 0.5}\n"
        "featureClass: {firstorder: [Mean]}"
    )
    [row] = measure(mask=reorient_image(STUDY["lesions"], "RAS"), pyradiomics=True, params=params)
    image, mask = (sitk.GetArrayViewFromImage(STUDY[name]) for name in ("t2", "lesions"))
    assert [name for name in row if name.startswith("original")] == ["original_firstorder_Mean"]
    assert float(row["original_firstorder_Mean"]) == pytest.approx(
        (image[mask > 0].mean() - image.mean()) / image.std(), rel=1e-3
    )
    assert (
        json.loads((tmp_path / "out.settings.json").read_text())["pyradiomics"]["setting"]["binWidth"] == 0.1
    )
    assert sitk.ProcessObject.GetGlobalDefaultCoordinateTolerance() < 0.5


@needs_pyradiomics
@pytest.mark.parametrize("text", ["setting: {binWdith: 5}", "setting: [", "", None])
def test_a_bad_parameter_file_is_refused_by_name(measure, tmp_path, text):
    if text is not None:
        (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match=r"params\.yaml is not a PyRadiomics parameter file"):
        measure(pyradiomics=True, params=tmp_path / "params.yaml")


def test_a_wide_table_has_a_row_for_each_lesion_with_its_patient_and_label(tmp_path):
    cohort = write_cohort(tmp_path, patient_count=2)
    point, _, outlined, lost = read_rows(cohort)
    write_rows(cohort, [point, outlined | dict.fromkeys("xyz", ""), lost | {"adc": "lost.nrrd"}])
    features(cohort, tmp_path / "long.csv", pyradiomics=False)
    features(cohort, tmp_path / "wide.csv", pyradiomics=False, wide=True)
    rows = read_rows(tmp_path / "wide.csv")
    assert [[row[name] for name in ("patient", "lesion_id", "significant", "centre")] for row in rows] == [
        ["man-0-00", "point", "0", "north"],
        ["man-0-01", "1", "1", "north"],
        ["man-0-01", "2", "1", "north"],
        ["man-0-01", "", "0", "north"],
    ]
    long = {(row["case"], row["region"], row["sequence"]): row for row in read_rows(tmp_path / "long.csv")}
    assert rows[2]["adc_contrast"] == long["man-0-01_0", "lesion 2", "adc"]["contrast"] != ""
    assert rows[2]["tz_t2_skewness"] == long["man-0-01_0", "transition zone", "t2"]["skewness"] != ""
    assert "lost.nrrd" in rows[3]["reason"] and not rows[3]["adc_contrast"]


def test_a_wide_table_holds_no_record_number(tmp_path):
    cohort = write_cohort(tmp_path, patient_count=2)
    cohort.write_text(cohort.read_text().replace("patient", "MRN").replace(",man-0-00,", ",4711,"))
    features(cohort, tmp_path / "wide.csv", pyradiomics=False, wide=True)
    assert [row["patient"] for row in read_rows(tmp_path / "wide.csv")] == ["patient 1"] * 2 + [
        "patient 2"
    ] * 2


@needs_pyradiomics
def test_a_cohorts_zones_get_pyradiomics_at_the_requested_spacing(tmp_path):
    cohort = write_cohort(tmp_path, patient_count=1)
    features(cohort, tmp_path / "out.csv", spacing=(2, 2, 3), bin_width=["10", "ADC = 50"])
    row = next(row for row in read_rows(tmp_path / "out.csv") if row["region"] == "transition zone")
    assert float(row["original_shape_VoxelVolume"]) == 12 * int(row["voxels"])
    scales = json.loads((tmp_path / "out.settings.json").read_text())["scales"]
    assert {name: scale["level_width"] for name, scale in scales.items()} == {"t2": 10, "adc": 50, "hbv": 10}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spacing": (0.01, 1, 1)}, "--spacing 0.01 1 1"),
        ({"bin_width": ["dwi=3"]}, "--bin-width dwi=3"),
        ({"bin_width": ["0"]}, "--bin-width 0"),
        ({"bin_width": ["0.01"]}, "38,400 grey levels"),
        ({"bin_width": ["5"], "bin_count": 8}, "Give one"),
        ({"wide": True}, "for a cohort table"),
    ],
)
def test_an_unusable_protocol_is_refused(measure, options, message):
    with pytest.raises(InputError, match=message):
        measure(**options)

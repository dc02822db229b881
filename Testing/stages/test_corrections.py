import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from pcadetect.datasets.phantom import LESION_CENTRE
from pcadetect.errors import InputError
from pcadetect.request import Request
from studies import build_sphere_mask, get_volume_paths, hash_directory, read_voxels, save_array

RIGHT_PZ = (-15.0, 13.0, 1.5)


@pytest.fixture
def result_directory(demo_result, tmp_path):
    return shutil.copytree(demo_result, tmp_path / "out")


@pytest.fixture
def update(analyser, result_directory):
    return lambda **changes: analyser.run(Request(output_dir=result_directory, update=True, **changes))


@pytest.fixture
def grid(demo_result):
    return sitk.ReadImage(demo_result / "t2.nrrd")


def test_an_update_without_changes_changes_nothing(update, result_directory):
    before, files = (
        json.loads((result_directory / "result.json").read_bytes()),
        hash_directory(result_directory),
    )
    update(zones=result_directory / "zones.seg.nrrd", lesions=result_directory / "lesions.seg.nrrd")
    assert json.loads((result_directory / "result.json").read_bytes()) | {"timings": 0} == before | {
        "timings": 0
    }
    changed = {
        name.name for name, digest in hash_directory(result_directory).items() if files[name] != digest
    }
    assert changed - {"report.pdf"} == {"result.json"}  # A PDF holds its creation time.


@pytest.mark.slow
def test_no_text_of_an_inputs_header_reaches_the_result(analyser, demo_result, tmp_path):
    images = {name: tmp_path / f"{name}.mha" for name in ("t2", "adc", "hbv")}
    for name, path in images.items():
        image = sitk.ReadImage(demo_result / f"{name}.nrrd")
        image.SetMetaData("0010|0010", "PRIVATE^NAME")
        sitk.WriteImage(image, path)
    analyser.run(Request(**images, output_dir=tmp_path / "out"))
    assert not [path.name for path in (tmp_path / "out").iterdir() if b"PRIVATE^NAME" in path.read_bytes()]


def test_a_point_adds_a_lesion_once_and_one_on_a_lesion_adds_none(update):
    update(points=[RIGHT_PZ])
    first, added = update(points=[RIGHT_PZ, LESION_CENTRE]).lesions
    assert (first.id, added.id, added.side, added.source) == (1, 2, "right", "reader")
    assert added.center_lps_mm == pytest.approx(RIGHT_PZ, abs=3)
    assert added.probability < first.probability


@pytest.mark.slow
def test_a_rejected_lesion_keeps_its_id_and_can_come_back(update):
    before = update(points=[RIGHT_PZ])
    after = update(reject=[1])
    assert [[lesion.id for lesion in group] for group in (after.lesions, after.rejected_lesions)] == [
        [2],
        [1],
    ]
    assert after.score < before.score
    first, second = before.lesions
    assert update(accept=[1]).lesions == [first.model_copy(update={"accepted": True}), second]


def test_deleting_every_lesion_is_no_all_clear_and_frees_no_id(update, grid, tmp_path):
    result = update(
        lesions=save_array(np.zeros(grid.GetSize()[::-1], np.uint8), grid, tmp_path / "none.nrrd")
    )
    assert result.summary.startswith("No suspicious lesion. This does not rule out cancer.")
    assert [lesion.id for lesion in update(points=[RIGHT_PZ]).lesions] == [2]


@pytest.mark.slow
def test_distant_components_of_one_label_are_separate_lesions(analyser, demo_study, grid, tmp_path):
    mask = save_array(
        (build_sphere_mask(grid, LESION_CENTRE, 6) | build_sphere_mask(grid, RIGHT_PZ, 4)).astype(np.uint8),
        grid,
        tmp_path / "m.nii.gz",
    )
    result = analyser.run(Request(study=demo_study, output_dir=tmp_path / "new", lesions=mask))
    assert [(lesion.id, lesion.side) for lesion in result.lesions] == [(1, "left"), (2, "right")]
    assert [lesion.diameter_mm for lesion in result.lesions] == pytest.approx([12, 8], abs=0.8)


def test_edited_zones_change_volume_density_and_zone(update, result_directory, grid, tmp_path):
    before, zones = update(), read_voxels(result_directory / "zones.seg.nrrd")
    zones[zones == 1] = 2
    zones[:7] = 0
    result = update(zones=save_array(zones, grid, tmp_path / "zones.nrrd"))
    assert result.gland.volume_ml == pytest.approx(np.count_nonzero(zones) * 0.00075, abs=0.01)
    assert result.psa_density > before.psa_density
    assert (result.gland.source, result.lesions[0].id, result.lesions[0].zone) == ("reader", 1, "TZ")


@pytest.mark.slow
def test_widening_the_zones_detects_a_missed_lesion(analyser, demo_study, demo_result, grid, tmp_path):
    zones = read_voxels(demo_result / "zones.seg.nrrd") * ~build_sphere_mask(grid, LESION_CENTRE, 16)
    narrow = save_array(zones, grid, tmp_path / "narrow.nrrd")
    assert not analyser.run(Request(study=demo_study, output_dir=tmp_path / "new", zones=narrow)).lesions
    wider = Request(output_dir=tmp_path / "new", update=True, zones=demo_result / "zones.seg.nrrd")
    assert [lesion.side for lesion in analyser.run(wider).lesions] == ["left"]


@pytest.mark.slow
def test_a_new_run_keeps_the_readers_work_and_files(analyser, update, result_directory, demo_study):
    edited = update(points=[RIGHT_PZ], reject=[1], psa=9.1)
    (result_directory / "notes.txt").write_text("mine")
    again = analyser.run(Request(study=demo_study, output_dir=result_directory, overwrite=True))
    assert (again.lesions, again.rejected_lesions, again.psa) == (
        edited.lesions,
        edited.rejected_lesions,
        9.1,
    )
    assert (result_directory / "notes.txt").read_text() == "mine"
    assert list(result_directory.parent.iterdir()) == [result_directory]


@pytest.mark.slow
def test_masks_saved_over_in_place_are_the_readers(analyser, result_directory, demo_study, grid):
    zones = read_voxels(result_directory / "zones.seg.nrrd")
    zones[:6] = 0
    save_array(zones, grid, result_directory / "zones.seg.nrrd")
    save_array(
        build_sphere_mask(grid, RIGHT_PZ, 4) * np.uint8(7), grid, result_directory / "lesions.seg.nrrd"
    )
    for _ in range(2):
        result = analyser.run(Request(study=demo_study, output_dir=result_directory, overwrite=True))
        assert [lesion.id for lesion in result.lesions] == [7]
        assert np.array_equal(read_voxels(result_directory / "zones.seg.nrrd"), zones)


def test_another_study_replaces_a_result_but_never_a_readers_work(
    analyser, update, result_directory, demo_study, grid, tmp_path
):
    other = save_array(sitk.GetArrayFromImage(grid) + 1, grid, tmp_path / "other.nrrd")
    assert analyser.run(Request(t2=other, output_dir=result_directory, overwrite=True)).psa is None
    assert not (result_directory / "likelihood.nrrd").exists()
    update(points=[RIGHT_PZ])
    before = hash_directory(result_directory)
    with pytest.raises(InputError, match="reader's corrections"):
        analyser.run(Request(study=demo_study, output_dir=result_directory, overwrite=True))
    assert hash_directory(result_directory) == before


def test_a_history_entered_later_withholds_predictions_until_it_is_cleared(update):
    withheld = update(points=[RIGHT_PZ], history="radiotherapy")
    assert [(lesion.source, lesion.probability, lesion.predictions) for lesion in withheld.lesions] == [
        ("reader", None, [])
    ]
    assert [lesion.side for lesion in update(history=None).lesions] == ["left", "right"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": [(70, -70, 0)]}, "LPS"),
        ({"points": [(0, 0, 90)]}, "outside the T2"),
        ({"reject": [9]}, "no lesion 9"),
    ],
)
def test_a_bad_correction_leaves_the_result_as_it_was(update, result_directory, change, message):
    before = hash_directory(result_directory)
    with pytest.raises(InputError, match=message):
        update(**change)
    assert hash_directory(result_directory) == before


def test_a_result_is_not_replaced_unasked_nor_from_its_own_volumes(analyser, result_directory, demo_study):
    with pytest.raises(InputError, match="--overwrite"):
        analyser.run(Request(study=demo_study, output_dir=result_directory))
    with pytest.raises(InputError, match="replaced by its own result"):
        analyser.run(
            Request(**get_volume_paths(result_directory), output_dir=result_directory, overwrite=True)
        )


def test_a_mask_of_the_whole_gland_is_not_taken_for_zones_and_swapped_zones_are_refused(
    update, demo_result, tmp_path
):
    grid = sitk.ReadImage(demo_result / "zones.seg.nrrd")
    zones = sitk.GetArrayFromImage(grid)
    with pytest.raises(InputError, match="no transition zone"):
        update(zones=save_array(zones.clip(0, 1), grid, tmp_path / "gland.nrrd"))
    with pytest.raises(InputError, match="look swapped"):
        update(zones=save_array((3 - zones) % 3, grid, tmp_path / "swapped.nrrd"))


def test_a_treatment_is_not_forgotten_when_another_t2_replaces_the_result(analyser, demo_result, tmp_path):
    other = sitk.ReadImage(demo_result / "t2.nrrd")
    sitk.WriteImage(other * 2, tmp_path / "other.nrrd")
    analyser.run(Request(t2=demo_result / "t2.nrrd", output_dir=tmp_path / "out", history="radiotherapy"))
    with pytest.raises(InputError, match="--history again"):
        analyser.run(Request(t2=tmp_path / "other.nrrd", output_dir=tmp_path / "out", overwrite=True))


def test_the_working_directory_outlives_an_update_of_itself(analyser, demo_result, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_result, tmp_path / "here"))
    analyser.run(Request(output_dir=".", update=True, history="radiotherapy"))
    assert {path.name for path in demo_result.iterdir()} - {path.name for path in Path().iterdir()} == {
        "likelihood.nrrd",
        "grad_cam.nrrd",
    }

import json
import shutil

import numpy as np
import pytest
from scipy import ndimage

slicer = pytest.importorskip("slicer")


def get_first_id(gui_driver):
    return gui_driver.analysis.result["lesions"][0]["id"]


def shrink_lesion(gui_driver, label):
    """Erase the front half of a lesion."""
    mask = gui_driver.read_mask("lesions", label)
    mask[:, : int(np.argwhere(mask)[:, 1].mean())] = 0
    gui_driver.write_mask("lesions", label, mask)
    return mask


def make_square_mask(gui_driver):
    """Return a square in the transition zone, clear of whatever lesions the detector found."""
    unlabelled = gui_driver.read_mask("zones", 2) > 0
    for label in get_lesions_by_id(gui_driver):
        unlabelled &= gui_driver.read_mask("lesions", label) == 0
    indices = np.argwhere(ndimage.minimum_filter(unlabelled, (1, 13, 13)))
    level, row, column = indices[len(indices) // 2]
    mask = np.zeros(unlabelled.shape, np.uint8)
    mask[level, row - 5 : row + 5, column - 5 : column + 5] = 1
    return mask


def compute_ras_centroid(gui_driver, mask):
    return (np.array(gui_driver.analysis.state.ijk_to_ras) @ [*np.argwhere(mask).mean(axis=0)[::-1], 1])[:3]


def get_lesions_by_id(gui_driver):
    return {lesion["id"]: lesion for lesion in gui_driver.analysis.result["lesions"]}


def test_the_edit_buttons_open_segment_editor_and_keep_the_diffusion_views(result_driver):
    result_driver.click_button("editLesions")
    editor, analysis = result_driver.host.editor, result_driver.analysis
    assert (result_driver.host.selected, editor.segmentation, editor.source) == (
        "SegmentEditor",
        analysis.get_node("lesions"),
        analysis.t2,
    )
    assert editor.segment == analysis.find_segment_id("lesions", get_first_id(result_driver))
    adc_view = result_driver.host.logic.GetSliceLogicByLayoutName("PcaAdc")
    assert adc_view.GetBackgroundLayer().GetVolumeNode() is analysis.get_node("adc.nrrd")
    result_driver.click_button("editZones")
    assert editor.segmentation is analysis.get_node("zones")


def test_a_layout_change_under_an_active_effect_keeps_each_volume_in_its_view(result_driver):
    from PcaDetection.views import reading_views

    expected_ids = [result_driver.analysis.get_node(f"{name}.nrrd").GetID() for name in ("t2", "adc", "hbv")]
    assert reading_views.get_background_ids() == expected_ids
    result_driver.click_button("editLesions")
    editor, layout = result_driver.host.editor, result_driver.host.layouts.layoutLogic().GetLayoutNode()
    editor.setActiveEffectByName("Paint")
    layout.AddMaximizedViewNode(slicer.mrmlScene.GetSingletonNode("PcaAdc", "vtkMRMLSliceNode"))
    layout.RemoveAllMaximizedViewNodes()
    editor.setSourceVolumeNode(result_driver.analysis.get_node("adc.nrrd"))
    assert reading_views.get_background_ids() == expected_ids

    result_driver.host.logic.GetSliceLogicByLayoutName(
        "PcaAdc"
    ).GetSliceCompositeNode().SetBackgroundVolumeID(expected_ids[0])
    assert not reading_views.is_showing(result_driver.analysis)
    result_driver.ui.lesionTable.clearSelection()
    result_driver.ui.lesionTable.selectRow(0)
    assert reading_views.get_background_ids() == expected_ids
    slicer.mrmlScene.Clear()
    assert editor.autoShowSourceVolumeNode


def test_edits_are_staged_with_the_rights_of_their_directory_under_a_non_ascii_path(
    gui_driver, demo_result, tmp_path
):
    from PcaDetection.backend.directories import create_temporary_directory

    shared_directory = tmp_path / "Röntgen 前立腺"
    assert gui_driver.open_result(shutil.copytree(demo_result, shared_directory / "result")) == ""
    with create_temporary_directory(shared_directory) as staging_directory:
        assert staging_directory.stat().st_mode == shared_directory.stat().st_mode
    shrink_lesion(gui_driver, get_first_id(gui_driver))
    assert gui_driver.apply_edits() == ""


def test_measurements_follow_an_edited_and_a_new_segment(result_driver):
    label, before = get_first_id(result_driver), get_lesions_by_id(result_driver)
    features = result_driver.analysis.files["features.csv"]
    mask, block = shrink_lesion(result_driver, label), make_square_mask(result_driver)
    segment_id = result_driver.write_mask("lesions", None, block)
    result_driver.wait_for_timers()
    assert result_driver.ui.pendingLabel.visible

    assert result_driver.apply_edits() == ""
    after, voxel_ml = get_lesions_by_id(result_driver), np.prod(result_driver.analysis.t2.GetSpacing()) / 1000
    (new_id,) = after.keys() - before.keys()
    assert after[label]["volume_ml"] == pytest.approx(mask.sum() * voxel_ml, abs=0.006)
    assert after[new_id]["volume_ml"] == pytest.approx(block.sum() * voxel_ml, abs=0.006)
    assert result_driver.analysis.find_segment_id("lesions", new_id) == segment_id
    assert (
        result_driver.analysis.get_node("lesions").GetSegmentation().GetSegment(segment_id).GetName()
        == f"Lesion {new_id}"
    )
    assert result_driver.analysis.get_node("findings").GetNumberOfControlPoints() == len(after)
    assert result_driver.analysis.files["features.csv"] != features
    assert not result_driver.ui.pendingLabel.visible
    assert not list(result_driver.analysis.directory.parent.glob("*.npz"))


def test_a_rejection_hides_the_lesion_and_can_be_taken_back(result_driver):
    label, node = get_first_id(result_driver), result_driver.analysis.get_node("lesions")
    segment = result_driver.analysis.find_segment_id("lesions", label)
    result_driver.click_button("reject")
    assert not node.GetDisplayNode().GetSegmentVisibility(segment)
    assert result_driver.apply_edits() == ""
    assert label not in get_lesions_by_id(result_driver)
    assert result_driver.ui.rejectButton.text == "Restore"
    result_driver.click_button("reject")
    assert result_driver.apply_edits() == ""
    assert label in get_lesions_by_id(result_driver)
    assert node.GetDisplayNode().GetSegmentVisibility(segment)


def test_a_point_becomes_a_lesion_even_after_the_result_was_moved(result_driver):
    analysis, before = result_driver.analysis, get_lesions_by_id(result_driver)
    ras = compute_ras_centroid(result_driver, make_square_mask(result_driver))
    shift = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(shift, np.eye(4) + np.eye(4, k=3) * 50)
    for role in ("t2.nrrd", "zones", "lesions", "findings"):
        analysis.get_node(role).SetAndObserveTransformNodeID(shift.GetID())
    result_driver.click_button("point")
    assert (
        result_driver.host.logic.GetSelectionNode().GetActivePlaceNodeID()
        == analysis.get_node("missed").GetID()
    )
    interaction = result_driver.host.logic.GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.Place
    analysis.get_node("missed").AddControlPointWorld(ras + np.array([50, 0, 0]))
    assert result_driver.apply_edits() == ""
    (new_id,) = get_lesions_by_id(result_driver).keys() - before.keys()
    assert json.loads(analysis.files["reading.json"])["points"][str(new_id)] == pytest.approx(
        ras * [-1, -1, 1], abs=0.1
    )
    assert analysis.get_node("missed").GetNumberOfControlPoints() == 0
    (row,) = [
        cells
        for cells in result_driver.read_table(result_driver.ui.lesionTable)
        if cells[0].split()[0] == str(new_id)
    ]
    assert row[2] == "–"  # A lesion that was grown from a point has no size.
    assert not result_driver.ui.pendingLabel.visible


def test_a_point_that_is_refused_can_be_removed(result_driver):
    result_driver.analysis.get_node("missed").AddControlPointWorld([900, 0, 0])
    assert "Remove points" in result_driver.apply_edits()
    result_driver.click_button("unpoint")
    result_driver.wait_for_timers()
    assert not result_driver.ui.pendingLabel.visible


def test_a_deleted_lesion_stays_away_and_an_emptied_psa_is_cleared(result_driver):
    label = get_first_id(result_driver)
    result_driver.analysis.get_node("lesions").RemoveSegment(
        result_driver.analysis.find_segment_id("lesions", label)
    )
    result_driver.ui.psaEdit.text = ""
    assert result_driver.apply_edits() == ""
    assert label not in get_lesions_by_id(result_driver)
    assert result_driver.analysis.result["psa_density"] is None


def test_edits_that_cannot_be_measured_are_named_and_kept(result_driver):
    mask = result_driver.read_mask("lesions", get_first_id(result_driver))
    duplicate_id = result_driver.write_mask("lesions", None, mask, name="Twin")
    assert "“Twin” overlap" in result_driver.apply_edits()
    result_driver.analysis.get_node("lesions").RemoveSegment(duplicate_id)
    unknown_id = result_driver.write_mask("zones", None, mask, name="Urethra")
    assert "segment “Urethra”" in result_driver.apply_edits()
    assert result_driver.analysis.get_node("zones").GetSegmentation().GetSegment(unknown_id)


def test_an_edit_made_during_an_update_is_not_overwritten(result_driver):
    label = get_first_id(result_driver)
    result_driver.ui.psaEdit.text = "11"
    result_driver.ui.updateButton.click()
    result_driver.wait_until(lambda: result_driver.ui.progressBar.maximum == 100)
    mask = shrink_lesion(result_driver, label)
    result_driver.ui.rejectButton.click()
    result_driver.wait_until(lambda: not result_driver.panel.runner.is_busy)
    assert result_driver.analysis.result["psa"] == 11
    assert np.array_equal(result_driver.read_mask("lesions", label), mask)
    assert result_driver.analysis.state.rejected == [label]
    assert result_driver.ui.pendingLabel.visible


def test_a_new_run_keeps_the_edits_in_the_scene_and_after_it_was_closed(gui_driver, demo_study):
    analysis = gui_driver.analyse(demo_study)
    label = get_first_id(gui_driver)
    mask = shrink_lesion(gui_driver, label)
    assert gui_driver.click_button("analyse") == ""
    assert gui_driver.panel.logic.get_analyses() == [analysis]
    assert np.array_equal(gui_driver.read_mask("lesions", label), mask)

    smaller = shrink_lesion(gui_driver, label)
    gui_driver.ui.psaEdit.text = "4"
    slicer.mrmlScene.Clear()
    gui_driver.analyse(demo_study)
    assert np.array_equal(gui_driver.read_mask("lesions", label), smaller)
    assert (get_lesions_by_id(gui_driver)[label]["source"], gui_driver.ui.psaEdit.text) == ("reader", "4")


def test_a_crash_loses_no_edit(result_driver, tmp_path):
    label, block = get_first_id(result_driver), make_square_mask(result_driver)
    mask, ras = shrink_lesion(result_driver, label), compute_ras_centroid(result_driver, block)
    segment_id = result_driver.write_mask("lesions", None, block, name="Mine")
    result_driver.analysis.get_node("missed").AddControlPointWorld(ras)
    result_driver.click_button("reject")
    result_driver.ui.ageEdit.text = "58"
    result_driver.wait_for_timers()
    # What is on the disk at this moment is all that a crash would leave.
    snapshot = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-crashed"))
    slicer.mrmlScene.Clear()

    assert result_driver.open_result(snapshot / "result") == ""
    analysis = result_driver.analysis
    assert np.array_equal(result_driver.read_mask("lesions", label), mask)
    assert np.array_equal(
        slicer.util.arrayFromSegmentBinaryLabelmap(analysis.get_node("lesions"), segment_id, analysis.t2),
        block,
    )
    assert slicer.util.arrayFromMarkupsControlPoints(analysis.get_node("missed"))[0] == pytest.approx(ras)
    assert (analysis.state.rejected, result_driver.ui.ageEdit.text) == ([label], "58")
    assert result_driver.ui.pendingLabel.visible


def test_segment_editors_undo_and_redo_are_saved_too(result_driver, tmp_path):
    history = slicer.vtkSegmentationHistory()
    history.SetSegmentation(result_driver.analysis.get_node("lesions").GetSegmentation())
    history.SaveState()
    shrink_lesion(result_driver, get_first_id(result_driver))
    for step, is_pending in ((history.RestorePreviousState, False), (history.RestoreNextState, True)):
        result_driver.wait_for_timers()
        assert step()
        result_driver.wait_for_timers()
        assert result_driver.ui.pendingLabel.visible == (tmp_path / "result.edits.npz").exists() == is_pending


def test_edits_that_cannot_be_saved_are_reported(result_driver, tmp_path):
    (tmp_path / "result.edits.npz").mkdir()
    result_driver.click_button("reject")
    assert "could not be saved" in result_driver.ui.problemLabel.text
    assert [path.suffix for path in tmp_path.glob(".*")] == [".open"]  # The open result's claim file.


def test_a_damaged_file_of_edits_is_refused_and_kept(gui_driver, demo_result, tmp_path):
    shutil.copytree(demo_result, tmp_path / "result")
    (tmp_path / "result.edits.npz").write_text("cut short")
    assert "result.edits.npz are damaged" in gui_driver.open_result(tmp_path / "result")
    assert (tmp_path / "result.edits.npz").read_text() == "cut short"


def test_a_saved_scene_works_on_where_the_result_directory_is_missing(result_driver, tmp_path):
    label, report = get_first_id(result_driver), result_driver.analysis.files["report.html"]
    mask = shrink_lesion(result_driver, label)
    result_driver.save_and_reopen(tmp_path / "scene.mrb")
    shutil.rmtree(tmp_path / "result")
    assert result_driver.ui.pendingLabel.visible
    assert result_driver.analysis.files["report.html"] == report
    assert result_driver.apply_edits() == ""
    assert np.array_equal(result_driver.read_mask("lesions", label), mask)
    assert get_lesions_by_id(result_driver)[label]["source"] == "reader"
    assert result_driver.analysis.directory.parent == tmp_path / "results"
    assert b"SYNTHETIC" in result_driver.analysis.files["report.html"]


def test_an_older_scene_does_not_overwrite_later_work(result_driver, tmp_path):
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    shrink_lesion(result_driver, get_first_id(result_driver))
    slicer.mrmlScene.Clear()
    later = (tmp_path / "result.edits.npz").read_bytes()
    result_driver.open_scene(tmp_path / "scene.mrb")
    result_driver.click_button("reject")
    assert (tmp_path / "result.edits.npz").read_bytes() == later
    assert result_driver.ui.keptEdit.text.startswith(str(tmp_path / "results"))


def test_export_opens_the_report_and_never_replaces_a_directory(result_driver, tmp_path):
    assert result_driver.click_button("report") == ""
    assert result_driver.host.dialogs.opened == [tmp_path / "result" / "report.html"]
    for name in ("PcaDetection-result", "PcaDetection-result-2"):
        result_driver.host.dialogs.paths.append(tmp_path)
        assert result_driver.click_button("save") == ""
        assert (tmp_path / name / "result.json").read_bytes() == result_driver.analysis.files["result.json"]
    result_driver.host.dialogs.paths.append(tmp_path / "result")
    assert "inside itself" in result_driver.click_button("save")
    shrink_lesion(result_driver, get_first_id(result_driver))
    assert result_driver.click_button("report") == ""
    assert result_driver.analysis.get_lesions()[0]["source"] == "reader"  # The edit was measured first.

"""Scoring, signing off, exporting and the other series, at the panel."""

import shutil

import numpy as np
import pydicom
import pytest
from pcadetect.request import Request
from studies import get_volume_paths

slicer = pytest.importorskip("slicer")


def enter_scores(gui_driver, scores, **texts):
    gui_driver.set_scores(**scores)
    for name, text in texts.items():
        getattr(gui_driver.ui, f"{name}Combo").currentText = text
    gui_driver.wait_for_timers()


def test_a_read_goes_from_scores_to_the_dicom_database(result_driver, demo_study):
    gui_driver, ui = result_driver, result_driver.ui
    slicer.dicomDatabase.add_directory(demo_study)
    [study] = slicer.dicomDatabase.studiesForPatient("1")
    enter_scores(gui_driver, {"t2": 3, "dwi": 3, "dce": "positive"}, bone="Absent")
    ui.caliperEdit.text, ui.commentText.plainText = "11,5", "A <b>remark</b>"
    gui_driver.wait_for_timers()
    assert "Accept or reject lesion 1" in gui_driver.sign("A Reader")
    gui_driver.click_button("accept")
    assert gui_driver.sign("A Reader") == ""
    assert ui.standingLabel.text.startswith(
        "Overall PI-RADS 4. Index lesion 1. Revision 1 was signed off by A Reader"
    )
    row = gui_driver.read_table(ui.lesionTable)[0]
    assert (row[0], row[2], *row[5:]) == ("1 index", "11.5", "4", "Target")
    assert (ui.caliperEdit.text, ui.commentText.plainText, ui.pendingLabel.visible) == (
        "11.5",
        "A <b>remark</b>",
        False,
    )

    assert gui_driver.click_button("export") == gui_driver.click_button("export") == ""
    assert ui.noteLabel.text.count("in the DICOM database") == 5
    assert "UNREVIEWED" not in ui.noteLabel.text
    assert len(slicer.dicomDatabase.seriesForStudy(study)) == 3 + 5
    assert gui_driver.click_button("pdf") == ""
    assert gui_driver.host.dialogs.opened == [gui_driver.analysis.directory / "report.pdf"]

    enter_scores(gui_driver, {"dce": "negative"})
    assert gui_driver.click_button("export") == ""
    assert ui.noteLabel.text.count("UNREVIEWED") == 5
    assert ui.standingLabel.text.startswith("Overall PI-RADS 3. Index lesion 1. A draft")
    assert len(slicer.dicomDatabase.seriesForStudy(study)) == 3 + 10


def test_unmeasured_scores_outlive_a_crash_and_a_saved_scene(result_driver, tmp_path):
    gui_driver, directory = result_driver, result_driver.analysis.directory
    enter_scores(gui_driver, {"dwi": 5}, nodes="Equivocal")
    slicer.mrmlScene.Clear()
    assert gui_driver.open_result(directory) == ""
    gui_driver.save_and_reopen(tmp_path / "scene.mrb")
    gui_driver.wait_for_timers()
    assert (gui_driver.get_scores(), gui_driver.ui.nodesCombo.currentText) == (
        {"dwi": "5"},
        "Equivocal",
    )
    assert gui_driver.apply_edits() == ""
    assert gui_driver.analysis.result["pirads"] == 5


def test_scores_stay_with_their_lesion_and_their_study(result_driver, other_study):
    gui_driver, ui = result_driver, result_driver.ui
    left, posterior, superior = gui_driver.analysis.result["lesions"][0]["center_lps_mm"]
    gui_driver.analysis.get_node("missed").AddControlPointWorld(np.array([left, -posterior, superior]))
    assert gui_driver.apply_edits() == ""
    enter_scores(gui_driver, {"dwi": 4}, bone="Present")
    ui.lesionTable.selectRow(1)
    assert (gui_driver.get_scores(), ui.boneCombo.currentText) == ({}, "Present")
    ui.sectorsEdit.text = "right middle"
    assert gui_driver.apply_edits().startswith("Lesion 2.sectors = right middle cannot be used")
    gui_driver.analyse(other_study)
    assert (gui_driver.get_scores(), ui.boneCombo.currentText, ui.sectorsEdit.text) == ({}, "–", "")


def test_a_copy_without_identity_names_nobody_and_leaves_the_result_as_it_is(result_driver, tmp_path):
    gui_driver, directory = result_driver, result_driver.analysis.directory
    (directory / "letter.html").write_text("Phantom")
    assert gui_driver.click_button("export") == ""
    gui_driver.ui.anonymousBox.checked = True
    gui_driver.host.dialogs.paths.append(tmp_path)
    try:
        assert gui_driver.click_button("save") == ""
    finally:
        gui_driver.ui.anonymousBox.checked = False
    copy = tmp_path / "PcaDetection-result"
    assert (copy / "report.pdf").is_file()
    assert not [path for path in copy.rglob("*.*") if b"Phantom" in path.read_bytes()]
    assert pydicom.dcmread(directory / "dicom" / "seg.dcm").PatientName == "Synthetic^Phantom"


def test_volumes_export_surfaces_and_say_why_there_is_no_dicom(gui_driver, demo_result):
    gui_driver.select_source("volumes")
    for name, path in get_volume_paths(demo_result).items():
        getattr(gui_driver.ui, f"{name}Selector").setCurrentNode(gui_driver.load_volume(path, name))
    assert gui_driver.click_button("analyse") == gui_driver.click_button("export") == ""
    assert "DICOM objects cannot be made" in gui_driver.ui.noteLabel.text
    assert (gui_driver.analysis.directory / "surfaces").is_dir()
    assert not gui_driver.ui.othersButton.visible


def test_one_click_loads_the_other_series_where_they_were_acquired(
    gui_driver, data_dir, demo_study, tmp_path
):
    study = shutil.copytree(data_dir / "dicom" / "ProstateX-0005", tmp_path / "study")
    gui_driver.analyse(study)
    ui = gui_driver.ui
    assert gui_driver.click_button("others") == ""
    titles = [ui.otherCombo.itemText(index) for index in range(ui.otherCombo.count)]
    assert [title.split()[0] for title in titles] == ["3", "5", "9", "20–21"]

    view = slicer.app.applicationLogic().GetSliceLogicByLayoutName("PcaOther")
    sagittal = view.GetBackgroundLayer().GetVolumeNode()
    assert abs(view.GetSliceNode().GetSliceToRAS().GetElement(0, 2)) > 0.9  # The view faces left or right.
    image = pydicom.dcmread(next(study.glob("3.0*/*")))
    to_index = slicer.util.vtkMatrixFromArray(np.eye(4))
    sagittal.GetRASToIJKMatrix(to_index)
    column, row, level, _ = to_index.MultiplyPoint([*np.multiply(image.ImagePositionPatient, [-1, -1, 1]), 1])
    assert (column, row) == pytest.approx((0, 0), abs=0.1)
    assert np.array_equal(slicer.util.arrayFromVolume(sagittal)[round(level)], image.pixel_array)

    gui_driver.save_and_reopen(tmp_path / "scene.mrb")
    gui_driver.wait_for_timers()
    ui.otherCombo.currentIndex = 3
    gui_driver.panel._auxiliary_panel.show_in_view()
    sums = []
    for ui.timeSlider.value in (1, 0):
        sums.append(slicer.util.arrayFromVolume(view.GetBackgroundLayer().GetVolumeNode()).sum(dtype=float))
        assert (
            not gui_driver.analysis.get_node("lesions").GetDisplayNode().GetViewNodeIDs()
        )  # Outlines show in all views.
    assert sums == [
        sum(pydicom.dcmread(path).pixel_array.sum() for path in study.glob(f"{n}.0*/*")) for n in (21, 20)
    ]

    gui_driver.analyse(demo_study)
    assert view.GetBackgroundLayer().GetVolumeNode() is None
    assert gui_driver.click_button("others") == ""
    assert ui.noteLabel.text == "The study has no other series."


def test_a_reading_that_was_edited_by_hand_is_measured_before_any_export(
    gui_driver, analyser, demo_result, tmp_path
):
    out = shutil.copytree(demo_result, tmp_path / "out")
    fields = {"scores": {1: {"dwi": 2}}, "accept": [1], "findings": {"reader": "A Reader"}}
    analyser.run(Request(output_dir=out, update=True, sign_off=True, dicom=True, **fields))
    reading = (out / "reading.json").read_text()
    (out / "reading.json").write_text(reading.replace('"dwi": 2', '"dwi": five'))
    assert "reading.json cannot be read" in gui_driver.open_result(out)
    (out / "reading.json").write_text(reading.replace('"dwi": 2', '"dwi": 5'))
    assert gui_driver.open_result(out) == ""
    assert gui_driver.ui.pendingLabel.visible
    assert gui_driver.click_button("export") == ""
    assert (gui_driver.analysis.result["pirads"], gui_driver.ui.noteLabel.text.count("UNREVIEWED")) == (5, 5)

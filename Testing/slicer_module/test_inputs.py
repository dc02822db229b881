import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

slicer = pytest.importorskip("slicer")


def add_volume(name, spacing=(0.5, 0.5, 3), patient=None, study="1.2.3"):
    """Add a small volume, filed under a patient as Slicer's DICOM module does."""
    node = slicer.util.addVolumeFromArray(np.ones((4, 8, 8), np.int16), np.diag([*spacing, 1.0]), name)
    if patient:
        tree = slicer.mrmlScene.GetSubjectHierarchyNode()
        patient_item = tree.CreateSubjectItem(tree.GetSceneItemID(), patient)
        tree.SetItemAttribute(patient_item, "DICOM.PatientName", f"{patient}^Test")
        tree.SetItemAttribute(patient_item, "DICOM.PatientID", patient)
        study_item = tree.CreateStudyItem(patient_item, "MR")
        tree.SetItemAttribute(study_item, "DICOM.StudyDate", "20240131")
        tree.SetItemUID(study_item, "DICOM", study)
        tree.CreateItem(study_item, node)
    return node


def get_selected_names(gui_driver):
    return {
        name: node.GetName() for name, node in gui_driver.panel.inputs.get_selection().get_nodes().items()
    }


def enter_clinical(gui_driver):
    gui_driver.ui.psaEdit.text, gui_driver.ui.ageEdit.text, gui_driver.ui.historyCombo.currentIndex = (
        "12",
        "70",
        2,
    )


def is_blank(gui_driver):
    return gui_driver.panel.inputs.get_clinical() == {"psa": "", "age": "", "history": ""}


def test_the_three_volumes_are_guessed_among_a_whole_study(gui_driver):
    for name in (
        "1: t2_localizer",
        "10: t2_tse_tra",
        "6: t2_tse_tra",
        "7: ep2d_diff_b50",
        "8: ep2d_diff_ADC",
    ):
        add_volume(name, patient="A")
    for name in ("9: ep2d_diff_CALC_BVAL", "12: eADC"):
        add_volume(name, patient="A")
    add_volume("14: t2_tse_sag", spacing=(3, 0.5, 0.5), patient="A")
    gui_driver.wait_for_timers()
    assert get_selected_names(gui_driver) == {
        "t2": "10: t2_tse_tra",
        "adc": "8: ep2d_diff_ADC",
        "hbv": "9: ep2d_diff_CALC_BVAL",
    }
    assert gui_driver.ui.patientLabel.text == "A Test, ID A, study of 2024-01-31"


@pytest.mark.parametrize("patients", [("A", "B"), (None, None)])
def test_a_guess_never_borrows_another_mans_volume(gui_driver, patients):
    add_volume("case_007_adc", patient=patients[0])
    add_volume("case_012_t2", patient=patients[1])
    add_volume("case_012_b1400", patient=patients[1])
    gui_driver.wait_for_timers()
    assert get_selected_names(gui_driver) == {"t2": "case_012_t2", "hbv": "case_012_b1400"}


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"patient": "B"}, "different patients"), ({"patient": "A", "study": "1.2.4"}, "different studies")],
)
def test_volumes_that_do_not_belong_together_are_refused(gui_driver, other, cause):
    gui_driver.ui.t2Selector.setCurrentNode(add_volume("T2", patient="A"))
    gui_driver.ui.adcSelector.setCurrentNode(add_volume("ADC", **other))
    assert cause in gui_driver.ui.problemLabel.text
    assert not gui_driver.ui.analyseButton.enabled
    gui_driver.ui.adcSelector.setCurrentNode(None)
    assert gui_driver.ui.analyseButton.enabled
    assert not gui_driver.ui.problemLabel.visible


def test_a_deleted_volume_is_not_replaced_by_its_neighbour(gui_driver):
    add_volume("knee")
    gui_driver.ui.t2Selector.setCurrentNode(add_volume("T2"))
    gui_driver.ui.adcSelector.setCurrentNode(add_volume("map"))
    slicer.mrmlScene.RemoveNode(gui_driver.ui.adcSelector.currentNode())
    assert get_selected_names(gui_driver) == {"t2": "T2"}


def test_deleting_an_unrelated_volume_keeps_the_readers_choice(gui_driver):
    knee = add_volume("knee")
    gui_driver.ui.t2Selector.setCurrentNode(add_volume("T2"))
    gui_driver.ui.hbvSelector.setCurrentNode(add_volume("map"))
    gui_driver.ui.highBEdit.text = "2000"
    slicer.mrmlScene.RemoveNode(knee)
    assert (get_selected_names(gui_driver), gui_driver.ui.highBEdit.text) == (
        {"t2": "T2", "hbv": "map"},
        "2000",
    )


def test_a_volume_with_no_patient_is_pointed_out(gui_driver):
    gui_driver.ui.t2Selector.setCurrentNode(add_volume("T2", patient="A"))
    gui_driver.ui.adcSelector.setCurrentNode(add_volume("stray"))
    assert "No patient details in: stray" in gui_driver.ui.patientLabel.text


def test_volumes_from_the_database_are_told_apart_by_their_files(gui_driver, demo_study, other_study):
    import pydicom

    for selector, directory, file in (
        (gui_driver.ui.t2Selector, demo_study, "1-01"),
        (gui_driver.ui.adcSelector, other_study, "2-01"),
    ):
        slicer.dicomDatabase.add_directory(directory)
        node = add_volume("series")
        node.SetAttribute("DICOM.instanceUIDs", pydicom.dcmread(directory / f"{file}.dcm").SOPInstanceUID)
        selector.setCurrentNode(node)
    assert "different patients" in gui_driver.ui.problemLabel.text


def test_another_t2_clears_the_clinical_data_and_the_other_volumes(gui_driver):
    first, second = add_volume("T2 a", patient="A"), add_volume("T2 b", patient="B", study="1.2.4")
    gui_driver.ui.t2Selector.setCurrentNode(first)
    enter_clinical(gui_driver)
    gui_driver.ui.highBEdit.text = "2000"
    gui_driver.ui.adcSelector.setCurrentNode(add_volume("map", patient="A"))
    assert gui_driver.ui.psaEdit.text == "12"
    gui_driver.ui.t2Selector.setCurrentNode(second)
    assert is_blank(gui_driver)
    assert (get_selected_names(gui_driver), gui_driver.ui.highBEdit.text) == ({"t2": "T2 b"}, "")


def test_a_database_study_is_analysed_and_the_next_starts_clean(gui_driver, demo_study, other_study):
    slicer.dicomDatabase.add_directory(demo_study)
    slicer.dicomDatabase.add_directory(other_study)
    gui_driver.select_source("database")
    assert not gui_driver.ui.analyseButton.enabled
    gui_driver.ui.studyCombo.currentIndex = 1
    assert gui_driver.ui.patientLabel.text == "Second <b>Phantom, ID OTHER, study of 2001-02-03"
    enter_clinical(gui_driver)
    assert gui_driver.click_button("analyse") == ""
    first = gui_driver.analysis
    assert [first.result[key] for key in ("psa", "age", "history")] == [12, 70, "surveillance"]
    assert first.result["lesions"][0]["side"] == "right"
    assert "OTHER" not in str(first.directory) + "".join(
        node.GetName() or "" for node in slicer.mrmlScene.GetNodes()
    )

    gui_driver.ui.studyCombo.currentIndex = 2
    assert is_blank(gui_driver)
    assert not gui_driver.ui.findingsSection.visible
    assert not first.get_node("lesions").GetDisplayVisibility()
    gui_driver.ui.analysisCombo.currentIndex = 1
    assert (gui_driver.analysis, gui_driver.ui.psaEdit.text, gui_driver.ui.studyCombo.currentIndex) == (
        first,
        "12",
        1,
    )
    assert first.get_node("lesions").GetDisplayVisibility()


def test_a_zip_is_read_and_the_next_folder_starts_clean(gui_driver, demo_study, other_study, tmp_path):
    assert gui_driver.select_zip(shutil.make_archive(tmp_path / "Müller $1", "zip", demo_study)) == ""
    assert "SYNTHETIC" in gui_driver.ui.patientLabel.text
    enter_clinical(gui_driver)
    assert gui_driver.select_directory(other_study) == ""
    assert "OTHER" in gui_driver.ui.patientLabel.text
    assert is_blank(gui_driver)


def test_a_swapped_disc_is_not_analysed_with_the_last_patients_psa(
    gui_driver, demo_study, other_study, tmp_path
):
    drive = shutil.copytree(demo_study, tmp_path / "drive")
    gui_driver.select_directory(drive)
    enter_clinical(gui_driver)
    shutil.copytree(other_study, drive, dirs_exist_ok=True)
    assert "changed after it was chosen" in gui_driver.click_button("analyse")
    assert gui_driver.analysis is None
    assert not list((tmp_path / "results").iterdir())
    gui_driver.ui.t2SeriesEdit.text = "1"
    assert "now holds another study" in gui_driver.click_button("analyse")
    assert "OTHER" in gui_driver.ui.patientLabel.text
    assert is_blank(gui_driver)


def test_one_study_of_several_is_chosen_under_series_choice(gui_driver, demo_study, other_study, tmp_path):
    import pydicom

    shutil.copytree(demo_study, tmp_path / "both" / "a")
    shutil.copytree(other_study, tmp_path / "both" / "b")
    assert "“Study UID” under Series choice" in gui_driver.select_directory(tmp_path / "both")
    gui_driver.ui.studyUidEdit.text = str(pydicom.dcmread(other_study / "1-01.dcm").StudyInstanceUID)
    gui_driver.ui.t2SeriesEdit.text = "99"
    refusal = gui_driver.click_button("analyse")
    assert "no series 99" in refusal
    assert "“List series” under Series choice" in refusal
    assert gui_driver.click_button("series") == ""
    assert [row[2] for row in gui_driver.read_table(gui_driver.ui.seriesTable) if row[0] == "1"] == ["T2"]
    gui_driver.ui.t2SeriesEdit.text = "1"
    assert gui_driver.click_button("analyse") == ""
    assert "OTHER" in gui_driver.ui.patientLabel.text
    assert gui_driver.select_directory(demo_study) == ""
    assert gui_driver.read_table(gui_driver.ui.seriesTable) == []


def test_a_refused_volume_is_named_in_the_panels_words(gui_driver):
    gui_driver.ui.t2Selector.setCurrentNode(add_volume("T2"))
    refusal = gui_driver.click_button("analyse")
    assert "T2 volume" in refusal
    assert ".nrrd" not in refusal
    assert "--" not in refusal


def test_a_t2_alone_is_not_assessed_rather_than_clear(gui_driver, demo_result, tmp_path):
    sitk.WriteImage(sitk.ReadImage(demo_result / "t2.nrrd"), tmp_path / "t2.nii")
    gui_driver.ui.t2Selector.setCurrentNode(gui_driver.load_volume(tmp_path / "t2.nii", "t2"))
    assert gui_driver.click_button("analyse") == ""
    assert "not assessed" in gui_driver.ui.summaryLabel.text
    assert "not assessed" in gui_driver.analysis.get_node("table").GetCellText(0, 0)
    assert not gui_driver.ui.lesionTable.visible
    assert not gui_driver.ui.rejectButton.enabled


@pytest.mark.parametrize(
    ("typed", "cause"), [("1,200", "two ways"), ("<0.1", "not a number"), ("0", "psa = 0")]
)
def test_an_unclear_psa_is_refused(result_driver, typed, cause):
    result_driver.ui.psaEdit.text = typed
    assert cause in result_driver.apply_edits()
    assert result_driver.ui.psaEdit.text == typed


@given(st.integers(1, 999_999), st.sampled_from(".,"))
def test_a_decimal_comma_reads_as_a_decimal_point(running_host, hundredths, separator):
    from PcaDetection.mrml.clinical_fields import parse_number

    assert parse_number(f" {hundredths // 100}{separator}{hundredths % 100:02} ", "PSA") == hundredths / 100

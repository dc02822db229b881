"""A signed read is a record: what the panel signs, whose it is, and that it is never lost."""

import json
import os
import re
import shutil
from pathlib import Path

import pydicom
import pypdf
import pytest
import SimpleITK as sitk
from pcadetect.filesystem.locking import lock_directory
from pcadetect.request import Request

slicer = pytest.importorskip("slicer")
pytestmark = pytest.mark.slow

SAVED_SCENES = Path(__file__).with_name("saved_scenes")
"""Saved by the commit that each is named after, from a cropped and coarsened synthetic study.

Afterwards the pictures inside their reports were reduced to thumbnails, to keep the files small.
"""


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def read_signature(directory, number):
    reading = json.loads((directory / "revisions" / str(number) / "reading.json").read_bytes())
    return reading["findings"]["reader"], reading.get("reason", "")


@pytest.fixture(scope="module")
def signed_result(analyser, demo_result, tmp_path_factory):
    directory = shutil.copytree(demo_result, tmp_path_factory.mktemp("signed") / "result")
    fields = {"scores": {1: {"t2": 4, "dwi": 4}}, "accept": [1], "findings": {"reader": "Reader A"}}
    analyser.run(Request(output_dir=directory, update=True, sign_off=True, **fields))
    return directory


@pytest.fixture
def signed_driver(gui_driver, signed_result, tmp_path):
    assert gui_driver.open_result(shutil.copytree(signed_result, tmp_path / "result")) == ""
    return gui_driver


def test_an_amendment_is_shown_before_it_is_signed_and_needs_a_reader_and_a_reason(signed_driver):
    ui, directory = signed_driver.ui, signed_driver.analysis.directory
    first_revision = read_tree(directory / "revisions" / "1")
    assert "Revision 1 was signed off by Reader A on 2" in ui.standingLabel.text
    assert (ui.signButton.visible, ui.reasonEdit.visible) == (False, False)

    signed_driver.set_scores(dwi=2)
    signed_driver.wait_for_timers()
    assert "PI-RADS 2" in ui.categoryLabel.text
    assert ui.standingLabel.text.startswith("Overall PI-RADS 2. Index lesion 1. A draft amendment")
    assert (ui.readerEdit.text, ui.reasonEdit.visible) == ("", True)
    assert "“Reader”" in signed_driver.sign("")
    assert "“Reason”" in signed_driver.sign("Reader B")
    assert signed_driver.sign("Reader B", "Second look", is_confirmed=False) == "Nothing was signed."
    question = signed_driver.host.dialogs.questions[-1]
    assert all(text in question for text in ("ID SYNTHETIC", "Left PZ", "Overall PI-RADS 2", "revision 2"))
    assert not (directory / "revisions" / "2").exists()

    assert signed_driver.sign("Reader B", "Second look") == ""
    assert (signed_driver.analysis.result["pirads"], read_signature(directory, 2)) == (
        2,
        ("Reader B", "Second look"),
    )
    assert (ui.readerEdit.text, ui.reasonEdit.text, ui.problemLabel.visible) == ("Reader B", "", False)
    assert read_tree(directory / "revisions" / "1") == first_revision


@pytest.mark.parametrize("writer", ["panel", "other program"])
def test_a_change_after_the_confirmation_is_not_signed(result_driver, monkeypatch, writer):
    directory, reader = result_driver.analysis.directory, result_driver.host.dialogs
    result_driver.set_scores(t2=4, dwi=4)
    result_driver.click_button("accept")
    result_driver.apply_edits()
    answer = reader.answer_message_box

    def change_and_answer(text, **options):
        if writer == "panel":
            result_driver.set_scores(dwi=2)
        else:
            path = directory / "reading.json"
            path.write_text(path.read_text().replace('"dwi": 4', '"dwi": 2'))
        return answer(text, **options)

    monkeypatch.setattr(reader, "answer_message_box", change_and_answer)
    assert ("edited meanwhile" if writer == "panel" else "Nothing was signed") in result_driver.sign(
        "Reader A"
    )
    assert not list(directory.parent.rglob("revisions"))


def test_an_update_waits_for_another_writer_and_does_not_overwrite_its_work(result_driver, analyser):
    directory = result_driver.analysis.directory
    result_driver.ui.ageEdit.text = "58"
    with lock_directory(directory):
        result_driver.ui.updateButton.click()
        result_driver.wait_until(lambda: result_driver.ui.stageLabel.text == "Loading the models")
        analyser.run(Request(output_dir=directory, update=True, psa=12))
    result_driver.wait_until(lambda: not result_driver.panel.runner.is_busy)
    assert "Another program has changed" in result_driver.ui.problemLabel.text
    assert result_driver.open_result(directory) == result_driver.apply_edits() == ""
    assert (
        result_driver.analysis.directory,
        result_driver.analysis.result["psa"],
        result_driver.analysis.result["age"],
    ) == (
        directory,
        12,
        58,
    )


def test_a_scene_carries_its_revisions_to_another_computer(signed_driver, tmp_path):
    revision = read_tree(tmp_path / "result" / "revisions" / "1")
    signed_driver.save_and_reopen(tmp_path / "scene.mrb")
    shutil.rmtree(tmp_path / "result")
    assert signed_driver.click_button("export") == ""
    assert "UNREVIEWED" not in signed_driver.ui.noteLabel.text
    assert (signed_driver.analysis.result["signed_off"], signed_driver.analysis.result["revision"]) == (
        True,
        1,
    )
    signed_driver.ui.psaEdit.text = "7"
    signed_driver.wait_for_timers()
    assert signed_driver.sign("Reader B", "New PSA") == ""
    signed_driver.host.dialogs.paths.append(tmp_path)
    assert signed_driver.click_button("save") == ""
    copy = tmp_path / "PcaDetection-result"
    assert read_tree(copy / "revisions" / "1").items() >= revision.items()
    assert read_signature(copy, 2) == ("Reader B", "New PSA")


def test_an_older_scene_neither_signs_nor_exports_over_a_later_revision(signed_driver, analyser, tmp_path):
    directory = signed_driver.analysis.directory
    fields = {"psa": 12, "findings": {"reader": "Reader B"}, "reason": "New PSA"}
    analyser.run(Request(output_dir=directory, update=True, sign_off=True, **fields))
    expected = read_tree(directory)
    assert "Revision 2 was signed off by Reader B" in signed_driver.click_button("pdf")
    assert "later signed read" in signed_driver.click_button("export")
    signed_driver.ui.ageEdit.text = "58"
    signed_driver.wait_for_timers()
    assert signed_driver.analysis.directory != directory
    assert "later signed read" in signed_driver.sign("Reader A", "Age")
    assert read_tree(directory) == expected


def test_a_corrected_name_ends_the_signature_and_every_export_names_one_patient(
    gui_driver, demo_study, tmp_path
):
    study = shutil.copytree(demo_study, tmp_path / "study")
    analysis = gui_driver.analyse(study)
    gui_driver.set_scores(t2=4, dwi=4)
    gui_driver.click_button("accept")
    assert gui_driver.sign("Reader A") == gui_driver.click_button("analyse") == ""
    assert analysis.result["signed_off"]
    revision = read_tree(analysis.directory / "revisions")
    for path in study.iterdir():
        image = pydicom.dcmread(path)
        image.PatientName, image.PatientID = "Corrected^Phantom", "CORRECTED"
        image.save_as(path)

    analysis = gui_driver.analyse(study)
    assert gui_driver.click_button("export") == ""
    assert "ID CORRECTED" in gui_driver.ui.patientLabel.text
    assert not analysis.result["signed_off"]
    text = pypdf.PdfReader(analysis.directory / "report.pdf").pages[0].extract_text()
    assert ("CORRECTED" in text, "ID SYNTHETIC" in text) == (True, False)
    assert {pydicom.dcmread(path).PatientID for path in (analysis.directory / "dicom").iterdir()} == {
        "CORRECTED"
    }
    assert read_tree(analysis.directory / "revisions") == revision


def test_changed_files_of_a_signed_result_are_noticed_on_opening(gui_driver, signed_result, tmp_path):
    directory = shutil.copytree(signed_result, tmp_path / "result")
    reading = (directory / "reading.json").read_text()
    (directory / "reading.json").write_text(json.dumps(json.loads(reading) | {"study_key": "0" * 32}))
    assert "belongs to another study" in gui_driver.open_result(directory)
    (directory / "reading.json").write_text(reading)
    (directory / "report.html").unlink()
    sitk.WriteImage(sitk.ReadImage(directory / "adc.nrrd") * 2, directory / "adc.nrrd")
    assert gui_driver.open_result(directory) == ""
    assert "ID SYNTHETIC" in gui_driver.ui.patientLabel.text
    assert gui_driver.ui.pendingLabel.visible
    assert "A draft amendment" in gui_driver.ui.standingLabel.text


def test_a_result_keeps_its_own_models_and_settings_until_the_reader_changes_them(
    gui_driver, analyser, demo_result, tmp_path
):
    from PcaDetection.backend.directories import BUNDLE

    model = shutil.copytree(BUNDLE / "models" / "radiomics", tmp_path / "own")
    card = json.loads((model / "model.json").read_bytes())
    card["info"]["performance"] = "Measured at our site."
    (model / "model.json").write_text(json.dumps(card))
    directory = shutil.copytree(demo_result, tmp_path / "result")
    analyser.run(Request(output_dir=directory, update=True, models={"radiomics": model}, experimental=True))
    assert gui_driver.open_result(directory) == ""
    gui_driver.ui.psaEdit.text = "7"
    assert gui_driver.apply_edits() == ""
    assert "Measured at our site." in gui_driver.ui.predictionsLabel.text
    assert gui_driver.ui.resultModelsLabel.text == "Own models: radiomics"
    assert json.loads(gui_driver.analysis.files["settings.json"])["experimental"]

    shutil.rmtree(model)
    assert "Apply to this result" in gui_driver.apply_edits()
    assert gui_driver.click_button("applySettings") == ""
    assert "Measured at our site." not in gui_driver.ui.predictionsLabel.text
    assert not json.loads(gui_driver.analysis.files["settings.json"])["experimental"]


def test_a_cancelled_write_leaves_the_signed_result_whole_and_no_staged_file(signed_driver):
    directory = signed_driver.analysis.directory
    expected = read_tree(directory)
    signed_driver.ui.psaEdit.text = "7"
    signed_driver.ui.updateButton.click()
    signed_driver.wait_until(lambda: any(directory.glob(".*/*/*")) or not signed_driver.panel.runner.is_busy)
    signed_driver.ui.cancelButton.click()
    assert "Cancelled" in signed_driver.ui.problemLabel.text
    assert read_tree(directory) == expected
    assert signed_driver.apply_edits() == ""
    assert (signed_driver.analysis.directory, signed_driver.analysis.result["psa"]) == (directory, 7)


def test_the_next_start_removes_what_a_killed_slicer_left(gui_driver, tmp_path):
    from PcaDetection.logic import Logic

    for name in ("0123456789ab/.pcadetect-transaction/new", ".PcaDetection-staging-0a1b2c3d"):
        (directory := tmp_path / "results" / name).mkdir(parents=True)
        (directory / "report.html").write_text("Synthetic Phantom")
        os.utime(directory, (0, 0))
    Logic().close()
    assert list((tmp_path / "results").iterdir()) == []


def test_unmeasured_edits_are_as_private_as_their_result(result_driver, tmp_path):
    (tmp_path / "result" / "reading.json").chmod(0o600)
    result_driver.click_button("reject")
    assert (tmp_path / "result.edits.npz").stat().st_mode & 0o777 == 0o600


def open_saved_scene(gui_driver, commit):
    gui_driver.open_scene(SAVED_SCENES / f"{commit}.mrb")
    gui_driver.wait_for_timers()
    assert gui_driver.ui.patientLabel.text == "Synthetic Phantom, ID SYNTHETIC, study of 2000-01-01"
    assert gui_driver.ui.psaEdit.text == "6.5"
    assert re.match(r"left.* PZ", gui_driver.read_table(gui_driver.ui.lesionTable)[0][1], re.IGNORECASE)
    assert all(
        map(gui_driver.analysis.get_node, ("adc.nrrd", "hbv.nrrd", "likelihood.nrrd", "zones", "lesions"))
    )
    return gui_driver.analysis


def test_a_scene_of_4e5ae7d_opens_with_its_unmeasured_edit_and_can_be_signed(gui_driver):
    analysis = open_saved_scene(gui_driver, "4e5ae7d")
    volume_ml = analysis.result["lesions"][0]["volume_ml"]
    assert (gui_driver.ui.ageEdit.text, gui_driver.ui.pendingLabel.visible) == ("61", True)
    gui_driver.set_scores(t2=4, dwi=4)
    gui_driver.click_button("accept")
    assert gui_driver.sign("Reader A") == ""
    assert (analysis.result["age"], analysis.result["lesions"][0]["volume_ml"]) == (61, volume_ml)
    assert b"SYNTHETIC" in (analysis.directory / "revisions" / "1" / "report.html").read_bytes()


def test_a_read_signed_in_a_scene_of_6ca75ad_stays_signed_and_becomes_revision_1(gui_driver):
    analysis = open_saved_scene(gui_driver, "6ca75ad")
    status, files, table = (
        gui_driver.ui.standingLabel.text,
        analysis.files,
        gui_driver.read_table(gui_driver.ui.lesionTable),
    )
    assert status.startswith("Overall PI-RADS 4. Index lesion 1. Revision 1 was signed off by Reader A on 2")
    assert gui_driver.apply_edits() == ""
    assert (gui_driver.ui.standingLabel.text, gui_driver.read_table(gui_driver.ui.lesionTable)) == (
        status,
        table,
    )
    gui_driver.set_scores(dwi=3)
    gui_driver.wait_for_timers()
    assert gui_driver.sign("Reader B", "Second look") == ""
    assert (analysis.directory / "revisions" / "1" / "report.pdf").read_bytes() == files["report.pdf"]
    assert [read_signature(analysis.directory, number)[0] for number in (1, 2)] == ["Reader A", "Reader B"]


@pytest.mark.parametrize("is_in_scene", [True, False])
def test_a_swapped_disc_never_replaces_the_previous_patients_result(
    gui_driver, demo_study, other_study, tmp_path, is_in_scene
):
    drive = shutil.copytree(demo_study, tmp_path / "drive")
    directory = gui_driver.analyse(drive).directory
    if not is_in_scene:
        slicer.mrmlScene.Clear()
        assert gui_driver.select_directory(drive) == ""
    gui_driver.ui.psaEdit.text = "12"
    gui_driver.wait_for_timers()
    expected = read_tree(directory)
    shutil.copytree(other_study, drive, dirs_exist_ok=True)
    message = gui_driver.click_button("analyse")
    assert read_tree(directory) == expected
    assert "changed after it was chosen" in message
    assert "now holds another study" in gui_driver.click_button("analyse")
    assert ("ID OTHER" in gui_driver.ui.patientLabel.text, gui_driver.ui.psaEdit.text) == (True, "")


def test_a_database_study_whose_linked_files_now_hold_another_patient_is_refused(
    gui_driver, demo_study, other_study, tmp_path
):
    drive = shutil.copytree(demo_study, tmp_path / "drive")
    slicer.dicomDatabase.add_directory(drive)
    gui_driver.select_source("database")
    gui_driver.ui.studyCombo.currentIndex = 1
    gui_driver.ui.psaEdit.text = "12"
    shutil.copytree(other_study, drive, dirs_exist_ok=True)
    assert "now holds another study" in gui_driver.click_button("analyse")
    assert (gui_driver.analysis, list(tmp_path.rglob("result.json"))) == (None, [])

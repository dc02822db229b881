"""The worklist: its rows, Next patient, claims, background analysis and deletion."""

import os
import shutil
import time

import pytest
from slicer_module.result_lists import copy_result, edit_json

slicer = pytest.importorskip("slicer")


@pytest.fixture
def worklist(gui_driver, demo_result, tmp_path):
    """Three unread results, listed as A, B, C."""
    for name, date, score in (("A", "20000103", 0.2), ("B", "20000102", 0.9), ("C", "20000101", 0.5)):
        copy_result(demo_result, tmp_path / "list" / name.lower(), name, date, score=score)
    worklist = gui_driver.panel.worklist
    gui_driver.ui.studySection.collapsed = worklist.section.collapsed = False
    gui_driver.host.dialogs.paths.append(tmp_path / "list")
    worklist.ui.directoryButton.click()
    yield worklist
    worklist.queue.cancel()
    worklist.section.collapsed, gui_driver.ui.blindedBox.checked = True, False
    worklist.open_directory(None)


def click(driver, name, path=None):
    from PcaDetection.selftest import click_and_wait

    if path:
        driver.panel.worklist.table.select_path(path)
    return click_and_wait(driver.panel, getattr(driver.panel.worklist.ui, f"{name}Button"))


def read_column(driver, column):
    return [row[column] for row in driver.read_table(driver.panel.worklist.ui.worklistTable)]


def click_heading(worklist, column):
    from slicer_module.host.pythonqt import unwrap

    unwrap(worklist.ui.worklistTable).horizontalHeader().sectionClicked.emit(column)


def test_every_status_is_listed_and_nothing_is_written(gui_driver, worklist, demo_result, tmp_path):
    root = worklist.directory
    for name, fields in {
        "Signed": {"signed_off": True, "revision": 1, "pirads": 4},
        "Amended": {"signed_off": True, "revision": 2},
        "Amending": {"revision": 1},
        "Blurred": {"status": "not_assessable", "score": None},
        "Damaged": {"inputs": None},
    }.items():
        copy_result(demo_result, root / name, name, has_images=False, **fields)
    edit_json(root / "b" / "reading.json", accepted=[1])
    (root / "notes").mkdir()
    (root / "summary.csv").write_text(
        "\ufeffcase;status;cause;folder\nlost;failed;No T2.;\nc;outdated;Old.;c\n"
    )
    paths = sorted(tmp_path.rglob("*"))
    worklist.scan_directory()
    rows = {row[0].split(",")[0]: row[1:] for row in gui_driver.read_table(worklist.ui.worklistTable)}
    assert {name.removeprefix("Phantom "): row[1] for name, row in rows.items()} == {
        **{"A": "New", "B": "Draft", "C": "Outdated", "Signed": "Signed", "Amended": "Amended"},
        **{"Amending": "Draft", "Blurred": "New", "Damaged": "Failed", "lost": "Failed"},
    }
    assert rows["Phantom A"] == ["2000-01-03", "New", "", "0.20"]
    assert (rows["Phantom Signed"][2], rows["Phantom Blurred"][3]) == ("4", "⚠")
    worklist.table.select_path(root / "lost")
    assert (worklist.ui.selectionLabel.text, worklist.ui.deleteButton.enabled) == ("lost\nNo T2.", False)
    assert sorted(tmp_path.rglob("*")) == paths


def test_sorting_and_search_keep_the_selection_and_a_blinded_read(gui_driver, worklist):
    worklist.table.select_path(worklist.directory / "a")
    click_heading(worklist, 4)
    assert read_column(gui_driver, 4) == ["0.90", "0.50", "0.20"]
    assert worklist.table.selected.path.name == "a"
    worklist.ui.searchEdit.text = "phantom 01-02"
    assert (read_column(gui_driver, 0), worklist.table.selected) == (["Phantom B, B"], None)
    worklist.ui.searchEdit.text, gui_driver.ui.blindedBox.checked = "", True
    assert read_column(gui_driver, 4) == [""] * 3
    assert [row.path.name for row in worklist.table.rows] == ["a", "b", "c"]
    click_heading(worklist, 1)


@pytest.mark.slow
def test_next_patient_keeps_each_read_with_its_patient_and_frees_the_scene(gui_driver, worklist):
    driver, root = gui_driver, worklist.directory
    assert click(driver, "next") == ""
    mask = driver.read_mask("zones", 2)
    mask[:, : mask.shape[1] // 2] = 0
    driver.write_mask("zones", 2, mask)
    node_count = len(driver.get_node_ids())
    driver.ui.psaEdit.text, driver.ui.commentText.plainText = "12", "Of A"
    assert click(driver, "nextAfterSigning") == ""
    assert "Phantom B" in driver.ui.patientLabel.text
    assert (driver.ui.psaEdit.text, driver.ui.commentText.plainText) == ("6.5", "")
    assert len(driver.get_node_ids()) == node_count
    assert not slicer.mrmlScene.GetSubjectHierarchyNode().GetItemByName("PcaDetection")
    assert click(driver, "next") == ""
    assert driver.analysis.directory == root / "c"
    assert read_column(driver, 2) == ["Draft", "New", "New"]
    assert click(driver, "next") == ""
    assert (driver.ui.psaEdit.text, driver.ui.commentText.plainText) == ("12", "Of A")
    assert (driver.read_mask("zones", 2) == mask).all()
    assert [path.name for path in root.glob("*.npz")] == ["a.edits.npz"]


def test_next_patient_stays_if_saving_fails_and_skips_an_unreadable_result(gui_driver, worklist, monkeypatch):
    from PcaDetection.mrml.edits import Edits

    def fail(*arguments):
        raise OSError("No space left")

    assert click(gui_driver, "next") == ""
    gui_driver.ui.psaEdit.text = "12"
    with monkeypatch.context() as patch:
        patch.setattr(Edits, "save", fail)
        assert "No space left" in click(gui_driver, "next")
    (worklist.directory / "b" / "t2.nrrd").unlink()
    assert "missing or damaged" in click(gui_driver, "next")
    assert (gui_driver.analysis.directory.name, gui_driver.ui.psaEdit.text) == ("a", "12")
    assert click(gui_driver, "next") == ""
    assert read_column(gui_driver, 2) == ["Draft", "Failed", "New"]
    assert gui_driver.analysis.directory.name == "c"


def test_another_readers_claim_is_shown_and_expires(gui_driver, worklist):
    from PcaDetection.mrml.worklist.claims import EXPIRY_SECONDS, Claims

    root, other = worklist.directory, Claims()
    other.hold([root / "a"], "Reader B")
    (claim_path,) = root.glob(".a.*")
    assert click(gui_driver, "next") == ""
    assert read_column(gui_driver, 2) == ["New, in use", "New", "New"]
    assert [*other.find_other_readers(root)] == [root / "b"]
    assert "Reader B has it open" in click(gui_driver, "delete", root / "a")
    assert click(gui_driver, "open", root / "a") == ""
    assert "Reader B" in worklist.ui.claimLabel.text
    worklist.section.collapsed, worklist.ui.claimLabel.visible = True, False
    worklist.claim_keeper.renew()
    assert worklist.ui.claimLabel.visible
    assert [*other.find_other_readers(root)] == [root / "a"]
    os.utime(claim_path, (time.time() - EXPIRY_SECONDS - 1,) * 2)
    worklist.claim_keeper.renew()
    assert not worklist.ui.claimLabel.visible
    gui_driver.host.scene.Clear()
    assert not [*root.glob(".*")]


def test_deletion_is_confirmed_and_removes_one_result_only(gui_driver, worklist, demo_result):
    root, dialogs = worklist.directory, gui_driver.host.dialogs
    edit_json(root / "b" / "result.json", revision=2)
    (root / "b" / "letter.txt").touch()
    assert click(gui_driver, "delete", root / "b") == ""
    for text in ("Phantom B, ID B", "deleted with it: 2.", "list them: letter.txt."):
        assert text in dialogs.questions[-1]
    assert (root / "b" / "t2.nrrd").exists()

    copy_result(demo_result, root / "c" / "inner", "Inner", has_images=False)
    assert "another result is inside" in click(gui_driver, "delete", root / "c")
    (root / "link").symlink_to(root / "b")
    worklist.scan_directory()
    assert "is a link" in click(gui_driver, "delete", root / "link")

    assert click(gui_driver, "open", root / "a") == ""
    gui_driver.ui.psaEdit.text, dialogs.answers = "12", [True]
    assert click(gui_driver, "delete", root / "a") == ""
    gui_driver.wait_for_timers()
    assert sorted(path.name for path in root.iterdir()) == ["b", "c", "link"]
    assert (gui_driver.analysis, gui_driver.ui.patientLabel.text) == (None, "")


def test_a_directory_of_series_is_one_study(host, demo_study, tmp_path):
    from PcaDetection.ui.worklist.background import find_studies

    def collect_paths():
        rows = yield from find_studies(tmp_path)
        paths.extend(row.path for row in rows)

    paths = []
    for name in ("t2", "adc"):
        (tmp_path / name).mkdir()
        shutil.copy(next(demo_study.iterdir()), tmp_path / name)
    list(collect_paths())
    assert paths == [tmp_path]


@pytest.mark.slow
def test_studies_are_analysed_in_the_background_once(gui_driver, worklist, demo_study, tmp_path, monkeypatch):
    from PcaDetection.ui.worklist import background

    monkeypatch.setattr(background, "NICENESS", 0)  # It would starve beside other tests.
    driver, incoming = gui_driver, tmp_path / "incoming"
    shutil.make_archive(incoming / "repeated", "zip", shutil.copytree(demo_study, incoming / "first"))
    (incoming / "empty").mkdir()
    assert click(driver, "next") == ""
    driver.host.dialogs.paths.append(incoming)
    assert click(driver, "add") == ""
    assert read_column(driver, 2).count("Waiting") == 3
    assert read_column(driver, 0).count("Synthetic Phantom, SYNTHETIC") == 1
    analysis, node_ids = driver.analysis, driver.get_node_ids()
    driver.wait_until(lambda: worklist.queue.worker.pid)
    assert worklist.queue.worker.pid != driver.panel.logic.worker.pid
    driver.wait_until(lambda: driver.panel.runner.is_busy or not worklist.queue.waiting_count, 400)
    assert sorted(read_column(driver, 2)) == ["Failed", *["New"] * 4]
    assert (driver.analysis, driver.get_node_ids(), driver.ui.problemLabel.text) == (analysis, node_ids, "")
    assert worklist.queue.worker.pid is None
    (row,) = (row for row in worklist.table.rows if row.identity.patient_id == "SYNTHETIC")
    assert click(driver, "open", row.path) == ""
    assert not driver.analysis.is_pending

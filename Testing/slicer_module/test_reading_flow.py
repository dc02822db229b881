"""The reading flow: live categories, decisions, keys, the sector map, background updates and the layout."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pcadetect.contract.choices import STUDY_ENTRIES
from pcadetect.contract.sector_map import SECTOR_SHAPES
from pcadetect.contract.sectors import SECTORS

slicer = pytest.importorskip("slicer")

MAX_PANEL_HEIGHT = 900


def read_column(driver, column):
    return [row[column] for row in driver.read_table(driver.ui.lesionTable)]


def test_categories_follow_the_keys_at_once_and_equal_the_workers(four_lesion_driver, monkeypatch):
    driver, ui = four_lesion_driver, four_lesion_driver.ui
    with monkeypatch.context() as patch:
        patch.setattr(driver.panel.logic.worker, "run_job", None)
        driver.press_keys("Alt+3", "3", "+")
        assert ui.categoryLabel.text.startswith("Lesion 1 (yours): PI-RADS 4, by the peripheral")
        driver.press_keys("A", "Alt+2", "2", "A", "Alt+2", "4", "+", "A", "D")
        assert read_column(driver, 5) == ["4", "2", "3", "–"]
        assert read_column(driver, 6) == ["Target", "Accepted", "Target", "Rejected"]
        assert ui.standingLabel.text.startswith("Overall PI-RADS 4. Index lesion 1.")
        assert ui.studyTab.visible
        driver.press_keys("5")  # The card is not on screen.
        assert driver.get_scores() == {}
    expected = driver.read_table(ui.lesionTable), ui.standingLabel.text
    assert driver.apply_edits() == ""
    assert (driver.read_table(ui.lesionTable), ui.standingLabel.text) == expected
    assert {lesion["id"]: lesion["pirads"] for lesion in driver.analysis.result["lesions"]} == {
        1: 4,
        2: 2,
        3: 3,
    }


def test_keys_are_text_in_a_field_and_a_measurement_leaves_the_typing_alone(four_lesion_driver):
    driver, ui = four_lesion_driver, four_lesion_driver.ui
    driver.press_keys("1", "2", ",", "0", widget=ui.caliperEdit)
    assert (driver.get_scores(), read_column(driver, 2)[0]) == ({}, "12")
    assert driver.apply_edits() == ""
    assert ui.caliperEdit.text == "12,0"
    ui.lesionTable.selectRow(1)
    assert ui.caliperEdit.text == ""


def test_a_focused_list_field_or_3d_view_keeps_its_keys(four_lesion_driver):
    from PySide6 import QtCore, QtWidgets

    class qMRMLThreeDView(QtWidgets.QWidget):
        pass

    driver, ui = four_lesion_driver, four_lesion_driver.ui
    view = qMRMLThreeDView(driver.host.window)
    render_widget = QtWidgets.QWidget(view)
    view.show()
    driver.press_keys("+", "3", widget=render_widget)
    driver.press_keys("Alt+2", widget=ui.readerEdit)
    driver.press_keys("A", widget=ui.extensionCombo)
    view.deleteLater()
    assert (driver.get_scores(), ui.extensionCombo.currentText) == ({}, "Absent")
    assert read_column(driver, 6) == ["Review"] * 4
    driver.press_keys("3", widget=ui.lesionTable)
    assert driver.get_scores() == {"dwi": "3"}
    # A list that kept the focus after a mouse click would take P for "Present".
    combos = [combo for combo in driver.host.window.findChildren(QtWidgets.QComboBox) if combo.objectName()]
    assert {combo.focusPolicy() for combo in combos} == {QtCore.Qt.FocusPolicy.TabFocus}


def test_no_input_is_left_directed_at_the_previous_patient(four_lesion_driver, demo_result, tmp_path):
    from slicer_module.host.pythonqt import unwrap

    driver, ui, logic = four_lesion_driver, four_lesion_driver.ui, four_lesion_driver.host.logic
    driver.click_button("editLesions")
    driver.host.select("PcaDetection")
    driver.press_keys("M")
    assert logic.GetSelectionNode().GetActivePlaceNodeID() == driver.analysis.get_node("missed").GetID()
    ui.studySection.collapsed = False
    ui.resultButton.setFocus()
    assert driver.open_result(shutil.copytree(demo_result, tmp_path / "second")) == ""
    interaction = logic.GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.ViewTransform
    assert not logic.GetSelectionNode().GetActivePlaceNodeID()
    assert driver.host.editor.segmentation is driver.analysis.get_node("lesions")
    assert driver.host.window.focusWidget() is unwrap(driver.panel.widget)


def test_a_drawn_lesion_does_not_take_the_id_of_a_deleted_one(four_lesion_driver):
    driver, analysis = four_lesion_driver, four_lesion_driver.analysis
    mask = driver.read_mask("lesions", 4)
    analysis.get_node("lesions").RemoveSegment(analysis.find_segment_id("lesions", 4))
    assert driver.apply_edits() == ""
    analysis.set_entry("4.dwi", "5")  # As if entered while the deletion was being measured.
    driver.write_mask("lesions", None, mask)
    assert driver.apply_edits() == ""
    assert read_column(driver, 0)[-1] == "5"
    assert [key for key in analysis.get_entries() if key.endswith(".dwi")] == []


def test_a_mouse_click_on_each_sector_reaches_that_sector(four_lesion_driver):
    from PySide6 import QtCore, QtTest
    from slicer_module.host.pythonqt import unwrap

    from PcaDetection.ui.reading.sector_map import to_pixels

    driver, label = four_lesion_driver, unwrap(four_lesion_driver.ui.sectorMapLabel)
    points = {
        shape.sector: QtCore.QPointF(*to_pixels(shape.label_position, shape.region)).toPoint()
        for shape in SECTOR_SHAPES
    }
    assert [label.childAt(point).accessibleName() for point in points.values()] == list(points)
    assert points["right mid PZpl"].x() < points["left mid PZpl"].x()
    driver.ui.sectorsEdit.text = "left mid PZpl"
    driver.set_scores(t2=2, dwi=4)
    for expected in (("left mid PZpl +1", "4"), ("left mid TZp +1", "3"), ("left mid PZpl", "4")):
        point = points["left mid TZp"]
        QtTest.QTest.mouseClick(label.childAt(point), QtCore.Qt.MouseButton.LeftButton, pos=point)
        assert (read_column(driver, 1)[0], read_column(driver, 5)[0]) == expected


@given(st.lists(st.sampled_from(SECTORS), unique=True, min_size=1), st.sampled_from(SECTORS))
def test_three_clicks_on_an_absent_sector_change_nothing(running_host, sectors, sector):
    from PcaDetection.ui.reading.sector_map import toggle_sector

    toggled = original = [other for other in sectors if other != sector] or [
        SECTORS[SECTORS.index(sector) - 1]
    ]
    for _ in range(3):
        toggled = toggle_sector(toggled, sector)
    assert toggled == original


def test_every_entry_is_shown_for_confirmation_and_signed(four_lesion_driver, caplog):
    from PcaDetection.backend.settings import Settings

    driver, ui = four_lesion_driver, four_lesion_driver.ui
    for score in (4, 3, 2, 3):
        driver.set_scores(t2=score, dwi=score)
        if score == 2 or driver.panel.findings.selected.id == 4:
            ui.targetBox.click()
        if driver.panel.findings.selected.id == 2:
            ui.indexBox.click()
        ui.acceptButton.click()
    for name in ("rightBundle", "leftBundle", "vesicles", "bladderNeck", "nodes", "bone", "haemorrhage"):
        getattr(ui, f"{name}Combo").currentText = "Absent"
    ui.leftBundleCombo.currentText = "Equivocal"
    ui.indicationCombo.currentIndex = ui.recommendationCombo.currentIndex = 1
    ui.biopsyCombo.currentText, ui.qualityCombo.currentIndex, ui.stageCombo.currentIndex = "Negative", 3, 3
    ui.urethraEdit.text, ui.commentText.plainText = "14,5", "Remark"
    driver.panel.follow_up.ui.preciseCombo.currentIndex = 1
    with caplog.at_level("DEBUG"):
        assert driver.sign("Reader A") == ""
    assert "SYNTHETIC" not in caplog.text

    findings, result = json.loads(driver.analysis.files["reading.json"])["findings"], driver.analysis.result
    assert [name for name in STUDY_ENTRIES if not findings[name]] == []
    assert (findings["right_bundle"], findings["left_bundle"], findings["urethra_mm"]) == (
        "absent",
        "equivocal",
        14.5,
    )
    assert (result["index_lesion"], sorted(item["id"] for item in result["lesions"] if item["target"])) == (
        2,
        [1, 2, 3],
    )
    assert read_column(driver, 6) == ["Target", "Target", "Target", "Accepted"]
    question = driver.host.dialogs.questions[-1]
    for text in (
        "Index lesion 2",
        "no biopsy target",
        "Raised PSA.",
        "14.5 mm",
        "PRECISE v2: 1,",
        "Left neurovascular bundle invasion: equivocal",
    ):
        assert text in question
    assert Settings.load().reader == "Reader A"

    driver.enable_auto_update()
    ui.lesionTable.selectRow(0)
    driver.press_keys("1", "M")
    assert driver.get_scores() == {"t2": "4", "dwi": "4"}
    interaction = driver.host.logic.GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() != interaction.Place
    for text, is_pending in (("77", True), (ui.ageEdit.text, False)):
        ui.ageEdit.text = text
        driver.wait_for_auto_update()
        assert (driver.analysis.result["signed_off"], driver.analysis.is_pending) == (True, is_pending)
    for score, is_pending in ((1, True), (4, False)):  # A slip on a signed read can be undone.
        driver.set_scores(dwi=score)
        driver.wait_for_auto_update()
        assert (driver.analysis.result["signed_off"], driver.analysis.is_pending) == (True, is_pending)


def test_edits_during_a_background_update_reach_their_own_patient(four_lesion_driver, demo_result, tmp_path):
    driver, ui, first = four_lesion_driver, four_lesion_driver.ui, four_lesion_driver.analysis
    driver.enable_auto_update()
    ui.psaEdit.text = "11"
    driver.wait_until(lambda: driver.panel.logic._running_analysis)
    driver.set_scores(dwi=5)
    ui.acceptButton.click()
    assert driver.open_result(shutil.copytree(demo_result, tmp_path / "second")) == ""
    second = driver.analysis
    ui.psaEdit.text = "3"
    driver.wait_for_auto_update()
    assert (driver.analysis, ui.psaEdit.text, driver.get_scores()) == (second, "3", {})
    readings = [json.loads((item.directory / "reading.json").read_bytes()) for item in (first, second)]
    assert [(item["psa"], item["accepted"]) for item in readings] == [(11, [1]), (3, [])]
    assert readings[0]["scores"]["1"]["dwi"] == 5
    assert not first.get_node("lesions").GetDisplayVisibility()
    assert not list(tmp_path.glob("*.npz"))


def test_nothing_is_measured_under_segment_editor_and_a_refused_edit_is_not_retried(four_lesion_driver):
    driver, ui = four_lesion_driver, four_lesion_driver.ui
    driver.enable_auto_update()
    driver.click_button("editLesions")
    segment_id = driver.write_mask("lesions", None, driver.read_mask("lesions", 1), name="Twin")
    driver.wait_until(lambda: not driver.panel.auto_updater._timer.active)
    assert (driver.panel.auto_updater.is_running, ui.problemLabel.text) == (False, "")
    driver.host.select("PcaDetection")
    driver.wait_for_auto_update()
    assert ("“Twin” overlap" in ui.problemLabel.text, ui.updateButton.visible) == (True, True)
    driver.analysis.get_node("lesions").RemoveSegment(segment_id)
    driver.wait_for_auto_update()
    assert (ui.problemLabel.text, ui.updateButton.visible) == ("", False)


def test_the_panel_fits_900_pixels_with_no_clipped_column(four_lesion_driver):
    from slicer_module.gui_driver import PANEL_WIDTH
    from slicer_module.host.pythonqt import unwrap

    driver, table = four_lesion_driver, unwrap(four_lesion_driver.ui.lesionTable)
    driver.ui.sectorsEdit.text, driver.ui.caliperEdit.text = "right apex PZpm, left apex PZpm", "10.5"
    driver.ui.indexBox.click()
    driver.ui.targetBox.click()
    driver.ui.acceptButton.click()
    driver.ui.warningsLabel.text = "\n".join(["• A warning that fills one line of the panel."] * 5)
    driver.ui.warningsLabel.visible = True
    assert "Reader" in driver.sign("")
    assert driver.measure_panel_height() <= MAX_PANEL_HEIGHT
    assert driver.host.window.width() == PANEL_WIDTH
    assert (table.rowCount(), table.horizontalScrollBar().maximum(), table.verticalScrollBar().maximum()) == (
        4,
        0,
        0,
    )
    for column in range(table.columnCount()):
        required_width = max(
            table.sizeHintForColumn(column), table.horizontalHeader().sectionSizeHint(column)
        )
        assert table.columnWidth(column) >= required_width

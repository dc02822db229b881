"""A blinded read shows nothing that depends on the model's lesions."""

import json
import re
import shutil

import numpy as np
import pytest

slicer = pytest.importorskip("slicer")


@pytest.fixture
def blinded_driver(gui_driver):
    gui_driver.ui.blindedBox.checked = True
    yield gui_driver
    gui_driver.ui.blindedBox.checked = False


def describe_screen(driver):
    """Return every text of the panel with its sections expanded, each node on offer, and the views."""
    from PySide6 import QtWidgets
    from slicer_module.host.pythonqt import unwrap

    driver.wait_for_timers()
    texts = [
        (widget.objectName(), widget.property("text"), widget.property("count"))
        for widget in unwrap(driver.panel.widget).findChildren(QtWidgets.QWidget)
        if widget.isVisible() and widget.objectName() and widget.objectName() != "resultEdit"
    ]
    nodes = sorted(
        re.sub(r"^PcaDetection\S* ", "", node.GetName())
        for node in slicer.mrmlScene.GetNodes()
        if node.GetAttribute("PcaDetection.Study") and not node.GetHideFromEditors()
    )
    return texts, nodes, driver.render_views()


def test_a_study_with_lesions_looks_like_the_same_study_without(blinded_driver, demo_result, tmp_path):
    import SimpleITK as sitk

    screens = []
    for name in ("positive", "negative"):
        directory = shutil.copytree(demo_result, tmp_path / name)
        result = json.loads((directory / "result.json").read_bytes())
        if name == "negative":
            result |= {"lesions": [], "summary": "No lesions found.", "score": 0.01, "slice_scores": []}
            sitk.WriteImage(sitk.ReadImage(directory / "likelihood.nrrd") * 0, directory / "likelihood.nrrd")
        else:
            assert result["lesions"]
            result["warnings"].append("Lesion 1 lies outside the gland.")
            result["notices"].append(
                {"code": "lesion_outside_gland", "severity": "warning", "parameters": {"lesion_id": 1}}
            )
            for code in ("calibration_missing", "calibration_model_mismatch", "dce_lesion_not_covered"):
                parameters = {"lesion_id": 1} if code.startswith("dce") else {"output": "lesion probability"}
                result["warnings"].append(code)
                result["notices"].append({"code": code, "severity": "warning", "parameters": parameters})
        result["warnings"].append("The zones are swapped.")
        result["notices"].append({"code": "zones_swapped", "severity": "warning", "parameters": {}})
        (directory / "result.json").write_text(json.dumps(result))
        slicer.mrmlScene.Clear()
        assert blinded_driver.open_result(directory) == ""
        screens.append(describe_screen(blinded_driver))
    (texts, nodes, views), (other_texts, other_nodes, other_views) = screens
    assert (texts, nodes) == (other_texts, other_nodes)
    assert "labels swapped" in blinded_driver.ui.warningsLabel.text
    assert np.array_equal(views, other_views)
    assert set(nodes) <= {"T2", "ADC", "high-b", "zones", "findings", "missed lesions", "early subtraction"}
    assert blinded_driver.analysis.get_node("findings").GetNumberOfControlPoints() == 0
    assert not (blinded_driver.ui.pdfButton.visible or blinded_driver.ui.saveButton.visible)


@pytest.mark.slow
def test_marks_stay_blind_until_the_reader_reveals_the_lesions(blinded_driver, demo_study, tmp_path):
    driver, ui = blinded_driver, blinded_driver.ui
    analysis = driver.analyse(demo_study)
    lesion = analysis.result["lesions"][0]
    analysis.get_node("missed").AddControlPointWorld(analysis.to_world(lesion["center_lps_mm"]))
    slicer.mrmlScene.Clear()
    driver.analyse(demo_study)
    driver.save_and_reopen(tmp_path / "scene.mrb")
    shutil.rmtree(driver.analysis.directory)
    ui.psaEdit.text = "9"
    assert driver.apply_edits() == ""
    analysis = driver.analysis
    assert (len(analysis.get_missed_points()), analysis.get_node("lesions"), ui.lesionTable.visible) == (
        1,
        None,
        False,
    )

    driver.enable_auto_update()
    assert driver.click_button("reveal") == ""
    driver.wait_for_auto_update()
    assert ui.categoryLabel.text.startswith(f"Lesion {lesion['id']} (yours)")
    assert driver.read_mask("lesions", lesion["id"]).any()
    assert not analysis.get_node("likelihood.nrrd").GetHideFromEditors()
    assert (analysis.get_missed_points(), ui.signButton.visible) == ({}, True)
    slicer.mrmlScene.Clear()
    assert driver.open_result(analysis.directory) == ""
    assert ui.lesionTable.visible  # A reviewed result is not blinded again.

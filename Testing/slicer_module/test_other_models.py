"""The slice plot, the second opinions, the clinical risk and pasted text."""

import pytest
from small_cohort import read_rows, write_reports

slicer = pytest.importorskip("slicer")


def read_plot():
    chart = slicer.mrmlScene.GetSingletonNode("PcaPlot", "vtkMRMLPlotViewNode").GetPlotChartNode()
    if chart is None:
        return None
    series = chart.GetPlotSeriesNode()
    columns = series.GetXColumnName(), series.GetYColumnName()
    return [slicer.util.arrayFromTableColumn(series.GetTableNode(), name).tolist() for name in columns]


def test_slice_scores_are_plotted_beside_grad_cam_and_survive_a_saved_scene(result_driver, tmp_path):
    from PcaDetection.views import reading_views

    [scores] = result_driver.analysis.result["slice_scores"]
    expected = [[row[key] for row in scores["slices"]] for key in ("slice", "score")]
    assert result_driver.click_button("slices") == ""
    assert read_plot() == expected
    assert reading_views.get_overlay_id() == result_driver.analysis.get_node("grad_cam.nrrd").GetID()
    result_driver.save_and_reopen(tmp_path / "scene.mrb")
    result_driver.wait_for_timers()
    assert read_plot() == expected


def test_the_plot_goes_when_another_study_is_chosen(result_driver, other_study):
    assert result_driver.click_button("slices") == ""
    assert result_driver.select_directory(other_study) == ""
    assert read_plot() is None


def test_the_panel_says_what_went_into_the_score_and_the_risk(result_driver):
    assert "From lesion 1, the most suspicious, with PSA 6.5" in result_driver.ui.patientScoreLabel.text
    text = result_driver.ui.predictionsLabel.text
    assert all(
        phrase in text for phrase in ("by the detector", "by radiomics", "From PSA 6.5 ng/mL, gland volume")
    )


def test_a_second_opinion_is_turned_on_and_its_download_is_asked_for(result_driver, backbones, tmp_path):
    ui = result_driver.ui
    box = result_driver.panel._settings.opinion_boxes["fuzzy-knn"]
    box.checked = True
    try:
        ui.backbonesEdit.text = str(tmp_path / "empty")
        assert "Nothing was downloaded" in result_driver.apply_edits()
        assert "Hugging Face" in result_driver.host.dialogs.questions[-1]
        assert not (tmp_path / "empty").exists()
        ui.backbonesEdit.text = ""
        assert result_driver.apply_edits() == ""
        assert "by fuzzy k-NN" in ui.experimentalLabel.text + ui.predictionsLabel.text
    finally:
        box.checked, ui.backbonesEdit.text = False, ""


def test_each_auxiliary_method_has_a_box_and_the_flags_of_version_0_2_are_kept(gui_driver):
    import qt
    from pcadetect.contract.methods import AUXILIARY_METHODS

    from PcaDetection.backend.settings import Settings

    boxes = gui_driver.panel._settings.opinion_boxes
    assert tuple(boxes) == AUXILIARY_METHODS
    stored = '{"deep_stack": false, "fuzzy_knn": true, "experimental": true}'
    qt.QSettings().setValue("PcaDetection/Settings1", stored)
    assert Settings.load().opinions == ["fuzzy-knn"]
    for is_checked, expected in ((True, ["deep-stack"]), (False, [])):
        boxes["deep-stack"].checked = is_checked
        assert Settings.load().opinions == expected


def test_a_pasted_report_is_scored_by_the_users_model_and_cleared_with_the_study(
    result_driver, other_study, tmp_path
):
    from pcadetect.cli.commands.train import train

    ui, reports = result_driver.ui, write_reports(tmp_path / "reports.csv")
    train("report-text", [reports], tmp_path / "model", label="advanced", settings=["network=tfidf"])
    assert not ui.textSection.visible
    result_driver.host.dialogs.paths.append(tmp_path / "model")
    ui.addModelButton.click()
    try:
        ui.textSection.collapsed = False
        assert "no words" in result_driver.click_button("textScore")
        ui.reportText.plainText = read_rows(reports)[1]["text"]
        assert result_driver.click_button("textScore") == ""
        assert "invaded" in ui.textScoreLabel.text.split("Raised by")[1]
        assert result_driver.apply_edits() == ""
        assert result_driver.select_directory(other_study) == ""
        assert ui.reportText.plainText == ui.textScoreLabel.text == ""
    finally:
        ui.clearModelsButton.click()

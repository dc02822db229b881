"""The enhancement curves and the subtraction image in Slicer."""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from pcadetect.datasets.synthetic import write_synthetic_study

slicer = pytest.importorskip("slicer")


def read_curves():
    chart = slicer.mrmlScene.GetSingletonNode("PcaPlot", "vtkMRMLPlotViewNode").GetPlotChartNode()
    series = [chart.GetNthPlotSeriesNode(index) for index in range(2)] if chart else []
    return {
        item.GetName(): slicer.util.arrayFromTableColumn(item.GetTableNode(), item.GetYColumnName())
        for item in series
    }


@pytest.mark.slow
def test_curves_follow_the_selected_lesion_and_a_scene_carries_the_series(gui_driver, demo_result, tmp_path):
    analysis = gui_driver.analyse(write_synthetic_study(tmp_path / "study", with_dce=True))
    lesion, ui = analysis.result["lesions"][0], gui_driver.ui
    assert gui_driver.click_button("dce") == ""
    curves, stored = read_curves(), lesion["enhancement"]
    assert list(curves) == [f"Lesion {lesion['id']}", "Normal peripheral zone"]
    for name, values in zip(("lesion", "reference"), curves.values(), strict=True):
        assert values == pytest.approx(
            100 * (np.array(stored[name]) / stored[f"{name}_metrics"]["baseline"] - 1)
        )
    assert f"onset {stored['lesion_metrics']['onset_s']:.0f} s" in ui.lesionNoteLabel.text
    assert gui_driver.measure_panel_height() <= 900

    view, t2_view = map(gui_driver.host.logic.GetSliceLogicByLayoutName, ("PcaOther", "PcaT2"))
    shown = slicer.util.arrayFromVolume(view.GetBackgroundLayer().GetVolumeNode())
    assert np.array_equal(
        shown, sitk.GetArrayFromImage(sitk.ReadImage(analysis.directory / "subtraction.nrrd"))
    )
    assert view.GetSliceOffset() == pytest.approx(t2_view.GetSliceOffset(), abs=1.5)

    gui_driver.save_and_reopen(tmp_path / "scene.mrb")
    shutil.rmtree(analysis.directory)
    analysis = gui_driver.analysis
    gui_driver.click_button("point")
    analysis.get_node("missed").AddControlPointWorld(analysis.to_world([-11, 15, -7.5]))
    assert gui_driver.apply_edits() == gui_driver.click_button("dce") == ""
    assert analysis.get_lesions()[0]["enhancement"]["lesion"] == stored["lesion"]
    assert next(iter(read_curves())) == f"Lesion {len(analysis.get_lesions())}"
    ui.lesionTable.selectRow(0)
    assert next(iter(read_curves())) == "Lesion 1"

    assert gui_driver.open_result(demo_result) == ""
    assert (read_curves(), view.GetBackgroundLayer().GetVolumeNode()) == ({}, None)

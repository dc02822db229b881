import csv
import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

slicer = pytest.importorskip("slicer")


def get_slice_logics(gui_driver):
    from PcaDetection.views.layout import SLICE_VIEWS

    return [gui_driver.host.logic.GetSliceLogicByLayoutName(name) for name in SLICE_VIEWS]


def measure_surface(surface):
    """Return the volume and the centroid that a triangle mesh encloses, from signed tetrahedra."""
    from vtk.util.numpy_support import vtk_to_numpy

    indices = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    triangles = vtk_to_numpy(surface.GetPoints().GetData()).astype(float)[indices]
    volumes = np.linalg.det(triangles) / 6
    return volumes.sum(), np.average(triangles.sum(axis=1) / 4, axis=0, weights=volumes)


def copy_modified_result(demo_result, tmp_path, change):
    directory = shutil.copytree(demo_result, tmp_path / "changed")
    result = json.loads((directory / "result.json").read_bytes())
    change(result)
    (directory / "result.json").write_text(json.dumps(result))
    return directory


def test_all_nodes_are_in_one_subject_hierarchy_folder(result_driver):
    tree, items = slicer.mrmlScene.GetSubjectHierarchyNode(), []
    tree.GetItemChildren(tree.GetItemByName("PcaDetection"), items)
    titles = {tree.GetItemName(item).removeprefix("PcaDetection ") for item in items}
    assert titles == {
        *("T2", "ADC", "high-b", "Lesion likelihood", "zones", "lesions"),
        *("findings", "missed lesions", "findings table", "radiomics", "record"),
        *(
            "slice scores",
            "slice score series",
            "slice plot",
            result_driver.analysis.result["overlays"][0]["label"],
        ),
    }


def test_segments_have_terminology_and_surfaces_that_enclose_their_voxels(result_driver, tmp_path):
    import slicerio

    for role, codes in (("zones", {"279706003", "399384005"}), ("lesions", {"52988006"})):
        node = result_driver.analysis.get_node(role)
        labels = sitk.ReadImage(result_driver.analysis.directory / f"{role}.seg.nrrd")
        shapes = sitk.LabelShapeStatisticsImageFilter()
        shapes.Execute(labels)
        assert node.GetSegmentation().GetNumberOfSegments() == shapes.GetNumberOfLabels()
        for label in shapes.GetLabels():
            segment_id = result_driver.analysis.find_segment_id(role, label)
            volume_mm3, centroid_ras = measure_surface(
                node.GetClosedSurfaceInternalRepresentation(segment_id)
            )
            assert volume_mm3 == pytest.approx(shapes.GetPhysicalSize(label), rel=0.15)
            assert centroid_ras * [-1, -1, 1] == pytest.approx(shapes.GetCentroid(label), abs=1)
        storage = slicer.vtkMRMLSegmentationStorageNode()
        storage.SetFileName(str(tmp_path / f"{role}.seg.nrrd"))
        assert storage.WriteData(node)
        segments = slicerio.read_segmentation(storage.GetFileName(), skip_voxels=True)["segments"]
        assert {segment["terminology"]["type"][1] for segment in segments} == codes


def test_the_tables_hold_the_results_values(result_driver):
    analysis = result_driver.analysis
    lesion = analysis.result["lesions"][0]
    cells = result_driver.read_table(result_driver.ui.lesionTable)[0]
    assert (cells[0], cells[4]) == (str(lesion["id"]), f"{lesion['probability']:.0%}")
    assert cells[1].startswith(lesion["sectors"][0])
    assert [analysis.get_node("table").GetCellText(0, column) for column in range(7)] == cells

    with (analysis.directory / "features.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    table = analysis.get_node("features")
    assert [table.GetColumnName(column) for column in range(table.GetNumberOfColumns())] == header
    assert table.GetCellText(len(rows) - 1, len(header) - 1) == rows[-1][-1]
    result_driver.ui.featuresSection.collapsed = False
    cells = {name: values for name, *values in result_driver.read_table(result_driver.ui.featuresTable)}
    stored = [float(row[header.index("contrast")]) for row in rows if row[header.index("contrast")]]
    assert [float(value) for value in cells["contrast"] if value] == pytest.approx(stored, rel=1e-3)
    assert result_driver.ui.featuresTable.horizontalHeaderItem(1).text() == f"{rows[0][0]}\n{rows[0][1]}"
    result_driver.ui.featuresSection.collapsed = True


def test_the_views_show_the_three_images_linked_and_untinted_and_a_legend_clears_the_gland(result_driver):
    analysis, layers = (
        result_driver.analysis,
        [view.GetSliceCompositeNode() for view in get_slice_logics(result_driver)],
    )
    names = ("t2.nrrd", "adc.nrrd", "hbv.nrrd")
    assert [node.GetBackgroundVolumeID() for node in layers] == [
        analysis.get_node(name).GetID() for name in names
    ]
    assert all(node.GetLinkedControl() and not node.GetDoPropagateVolumeSelection() for node in layers)
    assert [node.GetForegroundVolumeID() for node in layers] == [None] * 3

    def render_t2():
        return result_driver.host.layouts.render_view("PcaT2").astype(int)

    result_driver.ui.lesionTable.clearSelection()
    result_driver.ui.lesionTable.selectRow(0)
    analysis.get_node("lesions").SetDisplayVisibility(False)
    plain = render_t2()
    gland_rows = np.nonzero(np.ptp(plain[:, :-70], axis=2) > 60)[0]  # The zones' outlines.
    result_driver.ui.overlayCombo.currentText = "Lesion likelihood"
    assert layers[0].GetForegroundVolumeID() == analysis.get_node("likelihood.nrrd").GetID()
    layers[0].SetForegroundOpacity(0)
    legend_rows = np.nonzero((render_t2() != plain).any(axis=2))[0]
    assert legend_rows.size > 300
    assert legend_rows.max() < gland_rows.min()
    result_driver.ui.overlayCombo.currentIndex = 0
    assert np.array_equal(render_t2(), plain)


def test_the_views_open_on_the_left_lesion_at_the_right_of_the_screen(result_driver):
    from slicer_module.gui_driver import VIEWS

    analysis = result_driver.analysis
    result_driver.ui.overlayCombo.currentIndex = 0
    for key in analysis.get_node("lesions").GetSegmentation().GetSegmentIDs():
        is_first = key == analysis.find_segment_id("lesions", analysis.result["lesions"][0]["id"])
        analysis.get_node("lesions").GetSegmentation().GetSegment(key).SetColor(1, 0, 1)
        analysis.get_node("lesions").GetDisplayNode().SetSegmentVisibility(key, is_first)
    for name in VIEWS:
        red, green, blue = np.moveaxis(result_driver.host.layouts.render_view(name).astype(int), 2, 0)
        _rows, columns = np.nonzero((red > green + 60) & (blue > green + 60))
        assert columns.size > 30, name
        assert columns.mean() > 240, name


def test_clicking_a_finding_centres_every_zoomed_view_on_it(result_driver):
    for logic in get_slice_logics(result_driver):
        logic.GetSliceNode().SetFieldOfView(20, 20, 3)
    other = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSliceNode")
    other.SetOrientationToSagittal()
    result_driver.ui.lesionTable.clearSelection()
    result_driver.ui.lesionTable.selectRow(0)
    left, posterior, superior = result_driver.analysis.result["lesions"][0]["center_lps_mm"]
    ras = [-left, -posterior, superior]
    for view in [other, *(logic.GetSliceNode() for logic in get_slice_logics(result_driver))]:
        assert slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3] == pytest.approx(ras, abs=1.6)
    three_d = slicer.mrmlScene.GetSingletonNode("Pca3D", "vtkMRMLViewNode")
    assert slicer.modules.cameras.logic().GetViewActiveCameraNode(three_d).GetFocalPoint() == pytest.approx(
        ras
    )
    assert slicer.util.arrayFromMarkupsControlPoints(result_driver.analysis.get_node("findings"))[
        0
    ] == pytest.approx(ras)


def test_an_opened_result_shows_its_patient_and_its_series(result_driver):
    assert result_driver.ui.patientLabel.text == "Synthetic Phantom, ID SYNTHETIC, study of 2000-01-01"
    inputs = result_driver.analysis.result["inputs"]
    expected = "From series {} (T2), {} (ADC)".format(
        *(inputs[name]["series_number"] for name in ("t2", "adc"))
    )
    assert expected in result_driver.ui.patientScoreLabel.text


def test_segments_are_never_drawn_over_another_patients_image_in_any_layout(gui_driver, demo_result):
    foreign_volume = gui_driver.load_volume(demo_result / "t2.nrrd", "stranger")
    gui_driver.host.layouts.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)
    red = gui_driver.host.logic.GetSliceLogicByLayoutName("Red").GetSliceCompositeNode()
    red.SetBackgroundVolumeID(foreign_volume.GetID())
    assert gui_driver.open_result(demo_result) == ""
    assert red.GetBackgroundVolumeID() == gui_driver.analysis.t2.GetID()

    def has_colour(name):
        return np.ptp(gui_driver.host.layouts.render_view(name)[:-100].astype(int), axis=2).max() > 60

    gui_driver.ui.lesionTable.clearSelection()
    gui_driver.ui.lesionTable.selectRow(0)
    assert has_colour("Red")
    red.SetBackgroundVolumeID(foreign_volume.GetID())
    assert (has_colour("Red"), has_colour("PcaAdc")) == (False, True)
    red.SetBackgroundVolumeID(gui_driver.analysis.get_node("adc.nrrd").GetID())
    assert has_colour("Red")


def test_a_new_methods_predictions_and_maps_appear_without_new_code(gui_driver, demo_result, tmp_path):
    def add(result):
        for name, experimental in (("steady", False), ("shaky", True)):
            card = {
                "version": "1",
                "sha256": "0",
                "performance": f"AUC of {name}",
                "experimental": experimental,
            }
            result["models"][name] = card
            for holder in (result, result["lesions"][0]):
                holder["predictions"].append(
                    {"model": name, "label": f"By {name}", "value": 0.4, "text": "40%"}
                )
        result["overlays"].append({"file": "a map; signed.nrrd", "label": "Skewness"})
        result["warnings"].append("<i>As typed</i>")

    directory = copy_modified_result(demo_result, tmp_path, add)
    t2 = sitk.ReadImage(directory / "t2.nrrd")
    sitk.WriteImage(
        sitk.Mask(t2 - 300, sitk.ReadImage(directory / "zones.seg.nrrd")), directory / "a map; signed.nrrd"
    )
    assert gui_driver.open_result(directory) == ""
    ui = gui_driver.ui
    assert ui.predictionsLabel.text.count("By steady: 40%\nAUC of steady") == 2
    assert ui.experimentalLabel.text.count("By shaky: 40%\nAUC of shaky") == 2
    assert "shaky" not in ui.predictionsLabel.text + ui.modelsLabel.text
    assert "<i>As typed</i>" in ui.warningsLabel.text
    assert gui_driver.analysis.get_node("table").GetColumnIndex("By shaky (experimental)") > 0
    ui.overlayCombo.currentText = "Skewness"
    gui_driver.save_and_reopen(tmp_path / "scene.mrb")
    gui_driver.wait_for_timers()
    assert ui.overlayCombo.currentText == "Skewness"
    assert (
        get_slice_logics(gui_driver)[0].GetForegroundLayer().GetVolumeNode().GetName()
        == "PcaDetection Skewness"
    )


def test_a_bilateral_lesion_and_a_truncated_gland_are_marked(gui_driver, demo_result, tmp_path):
    def mark(result):
        result["lesions"][0]["bilateral"] = result["gland"]["truncated"] = True

    assert gui_driver.open_result(copy_modified_result(demo_result, tmp_path, mark)) == ""
    assert gui_driver.read_table(gui_driver.ui.lesionTable)[0][1].endswith(", bilateral")
    assert gui_driver.ui.measurementsLabel.text.startswith("Gland at least")


def test_a_treated_patient_gets_no_probabilities_and_no_map(result_driver):
    result_driver.ui.historyCombo.currentText = "Radiotherapy"
    assert result_driver.apply_edits() == ""
    assert "withheld" in result_driver.ui.summaryLabel.text
    assert result_driver.analysis.get_node("likelihood.nrrd") is None
    assert not result_driver.ui.predictionsLabel.visible


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda directory: (directory / "result.json").unlink(), "holds no result.json"),
        (lambda directory: (directory / "result.json").write_text("[1]"), "damaged"),
        (
            lambda directory: (directory / "result.json").write_text('{"format_version": 9}'),
            "format version 9",
        ),
        (
            lambda directory: (directory / "zones.seg.nrrd").write_text("NRRD"),
            "zones.seg.nrrd is missing or damaged",
        ),
        (lambda directory: (directory / "t2.nrrd").unlink(), "t2.nrrd is missing or damaged"),
    ],
)
def test_a_damaged_result_is_refused_and_leaves_the_scene_alone(
    gui_driver, demo_result, tmp_path, damage, cause
):
    damage(shutil.copytree(demo_result, tmp_path / "result"))
    before = gui_driver.get_node_ids()
    assert cause in gui_driver.open_result(tmp_path / "result")
    assert gui_driver.get_node_ids() == before


def test_a_failure_in_the_middle_of_loading_takes_back_what_was_added(gui_driver, demo_result, tmp_path):
    from slicer_module.host import faults

    directory = copy_modified_result(
        demo_result, tmp_path, lambda result: result["lesions"][0].pop("center_lps_mm")
    )
    before = gui_driver.get_node_ids()
    assert "center_lps_mm" in gui_driver.open_result(directory)
    assert gui_driver.get_node_ids() == before
    (logged,) = faults.pop_faults()
    assert "KeyError" in logged


def test_deleting_the_folder_from_the_scene_empties_the_panel(result_driver):
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    tree.RemoveItem(tree.GetItemByName("PcaDetection"))
    result_driver.wait_for_timers()
    assert result_driver.analysis is None
    assert not result_driver.ui.findingsSection.visible
    assert slicer.util.getNodesByClass("vtkMRMLTextNode") == []

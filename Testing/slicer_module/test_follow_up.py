"""Priors in the panel. The lesions are given as masks, so nothing depends on the detector's."""

import shutil

import numpy as np
import pytest
from slicer_module.result_lists import copy_result, edit_json

slicer = pytest.importorskip("slicer")

pytestmark = pytest.mark.slow

LEFT, RIGHT, ANTERIOR = (14, 14, -1.5), (-14, 13, -1.5), (0, -10, 4.5)
PRIOR_SHIFT = (-16, 9, 6)


def write_follow_up_results(analyser, demo_study, demo_result, root):
    """Write `baseline`, `current`, and `compared`, which is `current` with that prior."""
    import pydicom
    import SimpleITK as sitk
    from pcadetect.imaging.geometry import compute_distance_map, create_image_like
    from pcadetect.request import Request

    def write_mask(spheres, shift):
        t2 = sitk.ReadImage(demo_result / "t2.nrrd")
        labels = sum(label * (compute_distance_map(centre, t2) < r) for label, (centre, r) in spheres.items())
        t2.SetOrigin(np.add(t2.GetOrigin(), shift))
        sitk.WriteImage(create_image_like(labels.astype(np.uint8), t2), root / "mask.nrrd")
        return root / "mask.nrrd"

    for path in shutil.copytree(demo_study, root / "study").iterdir():
        dataset = pydicom.dcmread(path)
        dataset.StudyDate, dataset.StudyInstanceUID = "19990101", "1.2.3"
        dataset.ImagePositionPatient = np.add(dataset.ImagePositionPatient, PRIOR_SHIFT).tolist()
        dataset.save_as(path)
    mask = write_mask({1: (RIGHT, 4), 2: (LEFT, 4)}, PRIOR_SHIFT)
    analyser.run(Request(study=root / "study", output_dir=root / "baseline", lesions=mask, psa=5))
    mask = write_mask({1: (LEFT, 6.3), 2: (ANTERIOR, 4)}, (0, 0, 0))
    analyser.run(Request(study=demo_study, output_dir=root / "current", lesions=mask, psa=6.5))
    compared = shutil.copytree(root / "current", root / "compared")
    analyser.run(Request(output_dir=compared, update=True, priors=[root / "baseline"]))
    return root


@pytest.fixture(scope="session")
def follow_up_results(analyser, demo_study, demo_result, tmp_path_factory):
    return write_follow_up_results(analyser, demo_study, demo_result, tmp_path_factory.mktemp("visits"))


@pytest.fixture
def root(follow_up_results, tmp_path, gui_driver):
    for name in ("baseline", "current", "compared"):
        shutil.copytree(follow_up_results / name, tmp_path / name)
    yield tmp_path
    gui_driver.ui.moreSection.collapsed = gui_driver.panel.follow_up.section.collapsed = True
    gui_driver.ui.blindedBox.checked = False


def open_result(driver, directory):
    assert driver.open_result(directory) == ""
    driver.wait_until(lambda: not driver.panel.follow_up.search_runner.is_busy)
    return driver.panel.follow_up.ui


def click(driver, button):
    from PcaDetection.selftest import click_and_wait

    return click_and_wait(driver.panel, button)


def emit_signal(driver, widget, signal, *arguments):
    from slicer_module.host.pythonqt import unwrap

    getattr(unwrap(widget), signal).emit(*arguments)
    driver.wait_until(lambda: not driver.panel.runner.is_busy)
    assert driver.ui.problemLabel.text == ""


def read_headings(driver):
    return [row[0] for row in driver.read_table(driver.panel.follow_up.ui.changesTable) if not row[1]]


def get_logic(name):
    return slicer.app.applicationLogic().GetSliceLogicByLayoutName(name)


def get_centre(node):
    bounds = [0.0] * 6
    node.GetRASBounds(bounds)
    return np.reshape(bounds, (3, 2)).mean(axis=1)


def test_an_earlier_result_is_offered_added_corrected_scored_and_removed(gui_driver, root):
    driver = gui_driver
    copy_result(root / "baseline", root / "stranger", "Other", "19980101", has_images=False)
    ui = open_result(driver, root / "current")
    assert (ui.offerCombo.count, ui.offerCombo.currentText) == (1, "1999-01-01, draft (baseline)")
    assert click(driver, ui.priorsButton) == ""
    assert click(driver, ui.addOfferButton) == ""
    assert ui.priorCombo.currentText == "Previous study, 1999-01-01, 12 months earlier"
    assert not ui.addOfferButton.enabled

    ui.lesionCombo.currentIndex = 1
    ui.matchCombo.currentIndex = index = ui.matchCombo.findData("1")
    ui.preciseCombo.currentIndex = ui.preciseCombo.findData("4")
    emit_signal(driver, ui.matchCombo, "activated", index)
    assert "Lesion 2: continued from prior 1 (reader)" in read_headings(driver)
    assert ui.matchCombo.currentIndex == index
    assert driver.analysis.get_node("prior sites") is None
    assert b"PRECISE v2 score 4" in driver.analysis.files["report.txt"]

    assert click(driver, ui.compareButton) == ""
    assert click(driver, ui.removeButton) == ""
    assert (ui.comparisonBox.visible, ui.addOfferButton.enabled) == (False, True)
    assert get_logic("PcaPriorT2").GetBackgroundLayer().GetVolumeNode() is None


def test_both_studies_are_shown_at_a_vanished_lesion_also_from_a_saved_scene(gui_driver, root):
    driver = gui_driver
    ui = open_result(driver, root / "compared")
    for name in ("baseline", "compared"):
        shutil.rmtree(root / name)
    driver.save_and_reopen(root / "scene.mrb")
    assert click(driver, ui.priorsButton) == ""
    rows = driver.read_table(ui.changesTable)
    volume_row = next(row for row in rows if row[0] == "Volume" and row[3] != "–")
    assert (volume_row[3][0], volume_row[3][-2:], volume_row[4][-1]) == ("+", "%*", "%")
    assert ["PSA", "5", "6.5 ng/mL", "+30%", "unknown"] in rows
    assert {"Lesion 1: continued from prior 2", "Lesion 2: new"} < {*read_headings(driver)}

    index = next(index for index, row in enumerate(rows) if row[0].endswith("no longer seen"))
    emit_signal(driver, ui.changesTable, "cellClicked", index, 0)
    analysis, expected = driver.analysis, np.multiply(RIGHT, (-1, -1, 1))
    assert get_centre(analysis.get_node("prior sites")) == pytest.approx(expected, abs=1.5)
    centre = analysis.get_node("prior lesions").GetSegmentCenterRAS("prior-1")
    assert centre == pytest.approx(expected, abs=1.5)
    current, prior = (get_logic(name).GetSliceNode() for name in ("PcaT2", "PcaPriorT2"))
    assert prior.GetSliceOffset() == current.GetSliceOffset() == pytest.approx(RIGHT[2], abs=1.6)
    assert (prior.GetViewGroup(), prior.GetFieldOfView()) == (
        current.GetViewGroup(),
        current.GetFieldOfView(),
    )
    for role, expected_views in {"lesions": [True, False], "prior lesions": [False, True]}.items():
        display = analysis.get_node(role).GetDisplayNode()
        assert [display.IsDisplayableInView(view.GetID()) for view in (current, prior)] == expected_views

    open_result(driver, copy_result(root / "current", root / "stranger", "Other"))
    assert get_logic("PcaPriorT2").GetBackgroundLayer().GetVolumeNode() is None
    assert not any(
        analysis.get_node(role).GetDisplayVisibility() for role in ("prior sites", "prior lesions")
    )


def test_a_failed_registration_is_stated_and_its_views_are_not_linked(gui_driver, root):
    import json

    (comparison,) = json.loads((root / "compared" / "result.json").read_bytes())["priors"]
    comparison["registration"] |= {"problem": "rotation", "rigid_matrix": np.zeros((4, 4)).tolist()}
    edit_json(root / "compared" / "result.json", priors=[comparison | {"positions_lps_mm": {}}])
    ui = open_result(gui_driver, root / "compared")
    assert click(gui_driver, ui.priorsButton) == ""
    assert "Registration failed" in ui.comparisonLabel.text
    assert len({get_logic(name).GetSliceNode().GetViewGroup() for name in ("PcaT2", "PcaPriorT2")}) == 2
    assert gui_driver.analysis.get_node("prior sites") is None


def test_a_blinded_read_shows_nothing_of_the_comparison(gui_driver, root):
    edit_json(root / "compared" / "reading.json", lesions_edited=False)
    gui_driver.ui.blindedBox.checked, gui_driver.ui.moreSection.collapsed = True, False
    ui = open_result(gui_driver, root / "compared")
    assert not (ui.priorsButton.visible or gui_driver.panel.follow_up.section.visible)
    assert ui.changesTable.rowCount == 0
    assert not [node for node in slicer.mrmlScene.GetNodes() if " prior " in (node.GetName() or "")]
    assert gui_driver.click_button("reveal") == ""
    assert ui.priorsButton.visible
    assert gui_driver.analysis.get_node("prior sites")

"""The self-test: a reading of the sample study through the panel's own widgets."""

import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from pcadetect.contract import layout
from pcadetect.contract.sample_study import LESION_CENTRES

from PcaDetection.mrml import segments
from PcaDetection.ui.exports import find_report
from PcaDetection.ui.panel import Panel
from PcaDetection.views.layout import SLICE_VIEWS

CLICK_COUNT = 16
"""From an empty panel to the signed PDF of four lesions. Corrections of the model's lesions are extra."""
_CATEGORIES = (5, 4, 3, 2)
_MATCH_DISTANCE_MM = 6
_TIMEOUT_SECONDS = 1800
"""A first use installs PyTorch."""


def wait_until(condition: Callable[[], object], seconds: float = _TIMEOUT_SECONDS) -> None:
    """Run the event loop until a condition holds."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s")
        slicer.app.processEvents()
        time.sleep(0.002)


def click_and_wait(panel: Panel, button: Any) -> str:
    """Click `button`, wait for its task, and return the panel's error text, which is empty on success."""
    if not button.enabled:
        raise AssertionError(f"The button {button.text} is disabled")
    button.click()
    wait_until(lambda: not panel.runner.is_busy)
    return panel.ui.problemLabel.text


class _ClickCounter:
    def __init__(self, test: Any, panel: Panel) -> None:
        self._test, self._panel = test, panel
        self.count = 0

    def click(self, button: Any) -> None:
        self.count += 1
        self._test.assertEqual(click_and_wait(self._panel, button), "")


def run_self_test(test: Any) -> None:
    slicer.mrmlScene.Clear()
    slicer.util.selectModule("PcaDetection")
    panel = slicer.util.getModuleWidget("PcaDetection").panel
    settings, clicks = panel.logic.settings, _ClickCounter(test, panel)
    reader, is_blinded = settings.reader, settings.blinded
    with tempfile.TemporaryDirectory() as directory:
        settings.results_override, settings.blinded = Path(directory), False
        try:
            for step in (_analyse_sample, _correct_lesions, _score_lesions, _sign_report):
                test.delayDisplay(step.__doc__)
                step(test, panel, clicks)
            test.assertEqual(clicks.count, CLICK_COUNT)
            test.delayDisplay(_trim_zone.__doc__)
            _trim_zone(test, panel)
            test.delayDisplay(_reopen_scene.__doc__)
            _reopen_scene(test, panel, Path(directory))
        finally:
            slicer.mrmlScene.Clear()
            settings.results_override, settings.blinded = None, is_blinded
            settings.reader = panel.ui.readerEdit.text = reader
            settings.save()
    test.delayDisplay("Test passed")


def _wait_for_measurement(test: Any, panel: Panel) -> None:
    wait_until(lambda: not panel.auto_updater.is_scheduled(panel.findings.analysis))
    test.assertEqual(panel.ui.problemLabel.text, "")


def _analyse_sample(test: Any, panel: Panel, clicks: _ClickCounter) -> None:
    """Analysing the sample study"""
    ui = panel.ui
    test.assertFalse(ui.analyseButton.enabled)
    clicks.click(ui.sampleButton)
    test.assertIn(panel.current.identity.patient_id, ui.patientLabel.text)
    test.assertTrue(panel.current.identity.patient_id)
    ui.psaEdit.text = "8,5"
    clicks.click(ui.analyseButton)
    analysis = panel.findings.analysis
    result = analysis.result
    test.assertEqual((result["status"], result["psa"]), ("assessed", 8.5))
    test.assertEqual(ui.summaryLabel.text, result["summary"])
    test.assertEqual(ui.lesionTable.rowCount, len(result["lesions"]))
    test.assertEqual(analysis.get_node("findings").GetNumberOfControlPoints(), len(result["lesions"]))
    voxels = sum(
        zone.mask.sum() for zone in segments.read_from_scene(analysis.get_node("zones"), analysis.t2).values()
    )
    test.assertAlmostEqual(
        voxels * np.prod(analysis.t2.GetSpacing()) / 1000, result["gland"]["volume_ml"], delta=0.02
    )


def _correct_lesions(test: Any, panel: Panel, _clicks: _ClickCounter) -> None:
    """Adding any lesion that the model missed, and rejecting any false one"""
    analysis, ui = panel.findings.analysis, panel.ui

    def find_nearest(centre: tuple[float, ...]) -> tuple[float, int]:
        distances = [
            (math.dist(item["center_lps_mm"], centre), item["id"]) for item in analysis.get_lesions()
        ]
        return min(distances, default=(math.inf, 0))

    for centre in LESION_CENTRES:
        if find_nearest(centre)[0] > _MATCH_DISTANCE_MM:
            analysis.get_node("missed").AddControlPointWorld(analysis.to_world(list(centre)))
    _wait_for_measurement(test, panel)
    true_ids = {find_nearest(centre)[1] for centre in LESION_CENTRES}
    test.assertEqual(len(true_ids), len(LESION_CENTRES))
    for row, lesion in enumerate(panel.findings.reading.lesions):
        if lesion.id not in true_ids:
            ui.lesionTable.selectRow(row)
            ui.rejectButton.click()


def _score_lesions(test: Any, panel: Panel, clicks: _ClickCounter) -> None:
    """Scoring and accepting four lesions"""
    findings = panel.findings
    for category in _CATEGORIES:
        for sequence in ("t2", "dwi"):
            clicks.click(findings.card.score_buttons[sequence, str(category)])
        test.assertIn(f"PI-RADS {category}", panel.ui.categoryLabel.text)
        clicks.click(panel.ui.acceptButton)
        if (lesion := findings.selected) and not lesion.is_decided:
            centre = findings.analysis.to_world(lesion.measured["center_lps_mm"])
            for name in SLICE_VIEWS:
                view = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode")
                test.assertLess(abs(view.GetSliceToRAS().GetElement(2, 3) - centre[2]), 2)


def _sign_report(test: Any, panel: Panel, clicks: _ClickCounter) -> None:
    """Signing off. Answer Yes if a dialog opens"""
    analysis = panel.findings.analysis
    panel.ui.readerEdit.text = "Self-test"
    clicks.click(panel.ui.signButton)
    clicks.count += 1  # The confirmation.
    result = analysis.result
    test.assertEqual((result["signed_off"], result["pirads"]), (True, max(_CATEGORIES)))
    test.assertEqual(sorted(lesion["pirads"] for lesion in result["lesions"]), sorted(_CATEGORIES))
    signed_pdf = analysis.directory / layout.get_revision_directory(1) / layout.PDF
    test.assertEqual(find_report(panel.logic, analysis, layout.PDF).read_bytes(), signed_pdf.read_bytes())


def _trim_zone(test: Any, panel: Panel) -> None:
    """Trimming a zone, which is measured without a click"""
    analysis = panel.findings.analysis
    before = analysis.result
    zones, key = analysis.get_node("zones"), analysis.find_segment_id("zones", 2)
    transition = slicer.util.arrayFromSegmentBinaryLabelmap(zones, key, analysis.t2)
    transition[int(np.percentile(np.argwhere(transition)[:, 0], 80)) :] = 0
    slicer.util.updateSegmentBinaryLabelmapFromArray(transition, zones, key, analysis.t2)
    _wait_for_measurement(test, panel)
    after = analysis.result
    test.assertLess(after["gland"]["transition_ml"], before["gland"]["transition_ml"])
    test.assertGreater(after["psa_density"], before["psa_density"])
    test.assertEqual((after["signed_off"], after["revision"]), (False, 1))


def _reopen_scene(test: Any, panel: Panel, directory: Path) -> None:
    """Saving the scene and opening it again"""
    result, caption = panel.findings.analysis.result, panel.ui.patientLabel.text
    panel.ui.psaEdit.text = "9"
    panel.logic.autosave.flush()
    test.assertTrue(slicer.mrmlScene.WriteToMRB(str(directory / "reading.mrb")))
    slicer.mrmlScene.Clear()
    test.assertEqual((panel.current.analysis, panel.ui.psaEdit.text), (None, ""))
    test.assertTrue(slicer.mrmlScene.ReadFromMRB(str(directory / "reading.mrb")))
    test.assertEqual(panel.findings.analysis.result, result)
    test.assertEqual((panel.ui.patientLabel.text, panel.ui.psaEdit.text), (caption, "9"))
    test.assertEqual(click_and_wait(panel, panel.ui.updateButton), "")
    updated = panel.findings.analysis.result
    test.assertEqual((updated["psa"], updated["gland"]), (9, result["gland"]))

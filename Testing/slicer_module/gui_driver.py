"""Drives the panel as a reader does, for tests, screenshots and the benchmark."""

import numpy as np
import SimpleITK as sitk
import slicer
from PySide6 import QtGui, QtTest
from slicer_module.host.pythonqt import unwrap

from PcaDetection.mrml.selection import SOURCE_TYPES
from PcaDetection.selftest import click_and_wait, wait_until
from PcaDetection.views.layout import SLICE_VIEWS, THREE_D_VIEW

VIEWS = (*SLICE_VIEWS, THREE_D_VIEW)
PANEL_WIDTH = 470


class GuiDriver:
    def __init__(self, host):
        self.host = host

    @property
    def panel(self):
        return self.host.widget.panel

    @property
    def ui(self):
        return self.panel.ui

    @property
    def analysis(self):
        return self.panel.current.analysis

    def click_button(self, name):
        """Click a button, wait, and return the problem that the panel shows."""
        button = getattr(self.ui, f"{name}Button")
        if name == "analyse":
            self.ui.studySection.collapsed = False
        elif name in ("accept", "reject"):
            self.ui.entryTabs.currentIndex = 0
        assert button.visible, f"{name} is hidden"
        return click_and_wait(self.panel, button)

    def apply_edits(self):
        """Measure the edits now, as the Apply button does, and return the problem that the panel shows."""
        return click_and_wait(self.panel, self.ui.updateButton)

    def enable_auto_update(self):
        self.panel.logic.autosave.on_edit = self.panel.auto_updater.schedule

    def wait_for_auto_update(self):
        updater = self.panel.auto_updater
        self.wait_until(lambda: not any(map(updater.is_scheduled, self.panel.logic.get_analyses())))

    def set_scores(self, **scores):
        for name, score in scores.items():
            if not (button := self.panel.findings.card.score_buttons[name, str(score)]).checked:
                button.click()

    def press_keys(self, *keys, widget=None):
        """Send key presses through Qt's shortcut handling, with the focus on `widget` or on no field."""
        window = self.host.window
        window.activateWindow()
        QtTest.QTest.qWaitForWindowActive(window)
        target = unwrap(widget) or window
        target.setFocus()
        for key in keys:
            QtTest.QTest.keySequence(target, QtGui.QKeySequence(key))

    def get_scores(self):
        buttons = self.panel.findings.card.score_buttons
        return {name: score for (name, score), button in buttons.items() if button.checked}

    def measure_panel_height(self):
        """Resize the window to the panel's own height at `PANEL_WIDTH`, and return that height."""
        slicer.app.processEvents()
        height = unwrap(self.panel.widget).heightForWidth(PANEL_WIDTH)
        self.host.window.resize(PANEL_WIDTH, height)
        slicer.app.processEvents()
        return height

    def sign(self, reader, reason="", *, is_confirmed=True):
        self.ui.readerEdit.text, self.ui.reasonEdit.text = reader, reason
        self.host.dialogs.confirms_signature = is_confirmed
        return self.click_button("sign")

    def wait_until(self, condition, seconds=120):
        wait_until(condition, seconds)

    def wait_for_timers(self):
        """Wait until the panel has followed the scene, and has saved the edits."""
        self.wait_until(
            lambda: not (self.panel._scene_timer.active or self.panel.logic.autosave._timer.active)
        )

    def select_source(self, source_type):
        self.ui.sourceCombo.currentIndex = SOURCE_TYPES.index(source_type)

    def select_directory(self, directory):
        return self._pick_path("folder", "folder", directory)

    def select_zip(self, path):
        return self._pick_path("folder", "zip", path)

    def open_result(self, directory):
        return self._pick_path("result", "result", directory)

    def _pick_path(self, source_type, button, path):
        self.select_source(source_type)
        self.host.dialogs.paths.append(path)
        return self.click_button(button)

    def analyse(self, directory):
        assert self.select_directory(directory) == ""
        assert self.click_button("analyse") == ""
        return self.analysis

    def load_volume(self, path, name):
        """Load with Slicer's own reader, which reverses a left-handed volume."""
        return slicer.modules.volumes.logic().AddArchetypeVolume(str(path), name)

    def read_mask(self, role, label):
        analysis = self.analysis
        segment = analysis.find_segment_id(role, label)
        return slicer.util.arrayFromSegmentBinaryLabelmap(
            analysis.get_node(role), segment, analysis.t2
        ).copy()

    def write_mask(self, role, label, mask, name="Drawn"):
        """Replace a segment's voxels through Slicer's own functions. Without a label, add a segment."""
        node = self.analysis.get_node(role)
        segment = (
            self.analysis.find_segment_id(role, label)
            if label
            else node.GetSegmentation().AddEmptySegment("", name)
        )
        slicer.util.updateSegmentBinaryLabelmapFromArray(
            mask.astype(np.uint8), node, segment, self.analysis.t2
        )
        return segment

    def export_labels(self, role, directory):
        """Export the segments with Slicer's own exporter, and read them back in patient space."""
        node, analysis = self.analysis.get_node(role), self.analysis
        volume = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
        slicer.util.updateVolumeFromArray(
            volume, np.zeros_like(slicer.util.arrayFromVolume(analysis.t2), np.uint8)
        )
        volume.CopyOrientation(analysis.t2)
        for key, (label, _digest) in analysis.state.measured[role].items():
            slicer.util.arrayFromVolume(volume)[
                slicer.util.arrayFromSegmentBinaryLabelmap(node, key, analysis.t2) > 0
            ] = label
        storage = slicer.vtkMRMLVolumeArchetypeStorageNode()
        storage.SetFileName(str(directory / f"scene-{role}.nrrd"))
        assert storage.WriteData(volume)
        slicer.mrmlScene.RemoveNode(volume)
        return sitk.ReadImage(storage.GetFileName())

    def save_and_reopen(self, path):
        assert slicer.mrmlScene.WriteToMRB(str(path))
        slicer.mrmlScene.Clear()
        self.open_scene(path)

    def open_scene(self, path):
        assert slicer.mrmlScene.ReadFromMRB(str(path))

    def get_node_ids(self):
        return sorted(node.GetID() for node in slicer.mrmlScene.GetNodes())

    def read_table(self, widget):
        rows, columns = range(widget.rowCount), range(widget.columnCount)
        return [[widget.item(row, column).text() for column in columns] for row in rows]

    def render_views(self):
        top_left, top_right, bottom_left, bottom_right = (
            self.host.layouts.render_view(name) for name in VIEWS
        )
        return np.vstack([np.hstack([top_left, top_right]), np.hstack([bottom_left, bottom_right])])

    def save_panel_image(self, path):
        self.measure_panel_height()
        assert self.host.window.grab().save(str(path))

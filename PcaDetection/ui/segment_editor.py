"""Slicer's Segment Editor, kept from replacing the volumes in the reading views."""

from typing import Any

import slicer

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.identity import ORIGIN


class AutoShowGuard:
    """Disables `autoShowSourceVolumeNode` for as long as the reading views are in use.

    With that property set, the editor puts its source volume into every slice view: when the source
    changes, and at each layout change while an effect is active. The T2 would appear under the label ADC.
    """

    def __init__(self) -> None:
        self._original_value: bool | None = None

    def set_active(self, is_active: bool) -> None:
        if is_active and self._original_value is None and slicer.app.layoutManager():
            editor = get_editor()
            self._original_value, editor.autoShowSourceVolumeNode = editor.autoShowSourceVolumeNode, False
        elif not is_active and self._original_value is not None:
            get_editor().autoShowSourceVolumeNode, self._original_value = self._original_value, None


def open_editor(segmentation: Any, volume: Any, segment_id: str | None) -> None:
    editor = get_editor()
    slicer.util.selectModule("SegmentEditor")
    editor.setSegmentationNode(segmentation)
    editor.setSourceVolumeNode(volume)
    if segment_id:
        editor.setCurrentSegmentID(segment_id)


def deselect_other_study(analysis: Analysis) -> None:
    """Replace another study's segmentation in the editor, which can also be opened from Slicer's toolbar."""
    own_node = analysis.get_node("lesions") or analysis.get_node("zones")
    if not (own_node and slicer.app.layoutManager()):
        return
    editor = get_editor()
    if (node := editor.segmentationNode()) and node.GetAttribute(ORIGIN) not in (None, analysis.state.key):
        editor.setSegmentationNode(own_node)
        editor.setSourceVolumeNode(analysis.t2)


def get_editor() -> Any:
    """Return the editor widget. Creating it can select a source volume, so the views' layers are restored."""
    layers = [
        (node, node.GetBackgroundVolumeID(), node.GetForegroundVolumeID())
        for node in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    ]
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    for node, background_id, foreground_id in layers:
        node.SetBackgroundVolumeID(background_id)
        node.SetForegroundVolumeID(foreground_id)
    return editor

"""Debounced saving of each analysis's unmeasured edits."""

from collections.abc import Callable

import qt
import slicer
from slicer.util import VTKObservationMixin

from PcaDetection.mrml.analysis import SEGMENTATION_ROLES, Analysis

_DEBOUNCE_MS = 300


class Autosave(VTKObservationMixin):
    """Calls `save` for an analysis once its segments and points are unchanged for `_DEBOUNCE_MS`."""

    def __init__(self, save: Callable[[Analysis], None]) -> None:
        super().__init__()
        self.on_edit: Callable[[Analysis], None] = lambda analysis: None
        """Called at once for each edit."""
        self._save = save
        self._changed: list[Analysis] = []
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self.flush)

    def watch(self, analyses: list[Analysis]) -> None:
        """Replace the set of observed analyses with `analyses`."""
        self.removeObservers()
        segments, points = slicer.vtkSegmentation, slicer.vtkMRMLMarkupsNode
        changes = (
            segments.SourceRepresentationModified,
            segments.SegmentModified,  # Undo and redo announce only this.
            segments.SegmentAdded,
            segments.SegmentRemoved,
        )
        events: dict[str, tuple[int, ...]] = dict.fromkeys(SEGMENTATION_ROLES, changes)
        events["missed"] = (
            points.PointPositionDefinedEvent,
            points.PointModifiedEvent,
            points.PointRemovedEvent,
        )
        for analysis in analyses:
            for role in filter(analysis.get_node, events):
                for event in events[role]:
                    self.addObserver(
                        analysis.get_node(role), event, lambda *_event, target=analysis: self.schedule(target)
                    )

    def schedule(self, analysis: Analysis) -> None:
        if analysis not in self._changed:
            self._changed.append(analysis)
        self._timer.start(_DEBOUNCE_MS)
        self.on_edit(analysis)

    def unschedule(self, analysis: Analysis) -> None:
        self._changed = [other for other in self._changed if other is not analysis]

    def flush(self) -> None:
        self._timer.stop()
        changed, self._changed = self._changed, []
        for analysis in changed:
            if analysis.is_in_scene():
                self._save(analysis)

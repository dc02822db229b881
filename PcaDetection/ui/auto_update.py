"""Measures the reader's edits in the background, so that no button has to be pressed."""

from collections.abc import Callable

import qt

from PcaDetection.backend.task import Runner, Steps
from PcaDetection.errors import UserError
from PcaDetection.logic import Logic
from PcaDetection.mrml.analysis import Analysis

_DEBOUNCE_MS = 1200


class AutoUpdater:
    """Runs one update at a time, each bound to the analysis that was edited. It opens no dialog."""

    def __init__(
        self, logic: Logic, is_blocked: Callable[[], bool], on_change: Callable[[Analysis | None], None]
    ) -> None:
        """`on_change` receives the analysis that was measured, or None if only the state has changed."""
        self._logic, self._is_blocked, self._on_change = logic, is_blocked, on_change
        self._runner = Runner(lambda _progress: None, self._finish)
        self._queue: list[Analysis] = []
        self._analysis: Analysis | None = None
        self._is_paused = False
        self.errors: dict[Analysis, UserError] = {}
        """Why the latest edits of an analysis could not be measured."""
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._start_next)

    @property
    def is_running(self) -> bool:
        return self._runner.is_busy

    def is_scheduled(self, analysis: Analysis | None) -> bool:
        is_queued = analysis in self._queue and not self._is_paused
        return is_queued or (self.is_running and analysis is self._analysis)

    def schedule(self, analysis: Analysis) -> None:
        self.errors.pop(analysis, None)
        if analysis not in self._queue:
            self._queue.append(analysis)
        self._timer.start(_DEBOUNCE_MS)

    def set_paused(self, is_paused: bool) -> None:
        """Pause while another module is open: a measurement would replace segments under the editor."""
        self._is_paused = is_paused
        self._timer.start(0)

    def cancel(self) -> None:
        self._timer.stop()
        self._queue.clear()
        self._runner.cancel()
        self.errors.clear()

    def _start_next(self) -> None:
        if self._is_paused or not self._queue:
            return
        if self.is_running or self._is_blocked():
            self._timer.start(_DEBOUNCE_MS)
            return
        self._analysis = self._queue.pop(0)
        self._runner.start(self._measure(self._analysis))

    def _measure(self, analysis: Analysis) -> Steps[None]:
        if not (analysis.is_in_scene() and self._logic.can_update_automatically(analysis)):
            return
        self._on_change(None)
        if (yield from self._logic.installer.is_ready()):
            yield from self._logic.update(analysis)
            self._on_change(analysis)

    def _finish(self, error: UserError | None) -> None:
        if error and self._analysis and self._analysis not in self._queue:
            self.errors[self._analysis] = error
        if self._queue and not self._timer.active:
            self._timer.start(0)
        self._on_change(None)

"""Claims each result in the scene, and says when another reader has the current one open."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING

import qt
from slicer.i18n import tr as _

from PcaDetection.mrml.worklist.claims import RENEWAL_SECONDS, Claims
from PcaDetection.ui.widgets import Ui, show_text

if TYPE_CHECKING:
    from PcaDetection.ui.panel import Panel


class ClaimKeeper:
    def __init__(self, panel: "Panel", label: Ui) -> None:
        self._panel, self._label = panel, label
        self.claims = Claims()
        self._directories: list[Path | None] = []
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self.renew)
        self._timer.start(1000 * RENEWAL_SECONDS)
        panel.refresh_callbacks.append(self._refresh)

    def renew(self) -> None:
        self._directories = current, *others = self._list_directories()
        reader = self._panel.logic.settings.reader or _get_login_name()
        self.claims.hold([directory for directory in others if directory and directory.is_dir()], reader)
        other_reader = self.claims.find_other_reader(current) if current else None
        message = _("Also open: {reader}. If you both edit it, the later edits go to a separate result.")
        show_text(self._label, message.format(reader=other_reader) if other_reader else "")

    def close(self) -> None:
        self._timer.stop()
        self.claims.hold([], "")

    def _refresh(self) -> None:
        if self._list_directories() != self._directories:
            self.renew()

    def _list_directories(self) -> list[Path | None]:
        """Return the current analysis's directory, then that of each analysis in the scene."""
        current, analyses = self._panel.current.analysis, self._panel.logic.get_analyses()
        directory = current.directory if current and current in analyses else None
        return [directory, *(analysis.directory for analysis in analyses)]


def _get_login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # The account has no name.
        return ""

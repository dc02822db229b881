"""Keyboard shortcuts that yield to a focused widget with keys of its own."""

from collections.abc import Callable
from typing import Any

import qt
import slicer

_FOCUS_CHANGED = "focusChanged(QWidget*,QWidget*)"
_KEY_HANDLING_CLASSES = (
    "QAbstractItemView",
    "QAbstractSpinBox",
    "QComboBox",
    "QLineEdit",
    "QPlainTextEdit",
    "QTextEdit",
    "qMRMLThreeDView",
)
"""A shortcut would take the keys of type-ahead, of Alt codes, and of the 3D view (+, -, keypad 1 and 3)."""


def create_shortcut(parent: Any, key: str, action: Callable[[], None]) -> Any:
    """Qt activates the shortcut only while `parent` is visible and enabled."""
    shortcut = qt.QShortcut(parent)
    shortcut.setKey(qt.QKeySequence(key))
    shortcut.autoRepeat = False
    shortcut.connect("activated()", lambda: action())
    return shortcut


class FocusAwareShortcuts:
    """They are disabled while the focus is within one of `_KEY_HANDLING_CLASSES`, except `own_table`."""

    def __init__(self, parent: Any, actions: dict[str, Callable[[], None]], own_table: Any) -> None:
        self._own_table = own_table
        self._shortcuts = [create_shortcut(parent, key, action) for key, action in actions.items()]
        slicer.app.connect(_FOCUS_CHANGED, self._update_enabled)
        self._update_enabled()

    def close(self) -> None:
        slicer.app.disconnect(_FOCUS_CHANGED, self._update_enabled)

    def _update_enabled(self) -> None:
        widget = slicer.app.focusWidget()
        while widget is not None and not any(map(widget.inherits, _KEY_HANDLING_CLASSES)):
            widget = widget.parentWidget()
        for shortcut in self._shortcuts:
            shortcut.enabled = widget is None or widget == self._own_table

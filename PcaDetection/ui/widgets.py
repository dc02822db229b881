"""Small helpers that the parts of the panel share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import qt

Ui = Any
"""The widgets of `PcaDetection.ui`, by name."""

_MAX_COLUMN_WIDTH = 210
"""Pixels. Longer text wraps, and leaves room for the columns after it."""


@contextmanager
def block_signals(*widgets: Any) -> Iterator[None]:
    """Block the signals of `widgets`, so that a programmatic change is not handled as user input."""
    states = [widget.blockSignals(True) for widget in widgets]
    try:
        yield
    finally:
        for widget, blocked in zip(widgets, states, strict=True):
            widget.blockSignals(blocked)


def detach_widget(widget: Any, section: Any) -> Any:
    """Return `widget`, a direct child of the collapsible `section`, ready to be put into another layout.

    ctkCollapsibleButton keeps its event filter on a former child, and would hide it while it is collapsed.
    """
    widget.removeEventFilter(section)
    return widget


def show_text(label: Any, text: str) -> None:
    """Set a label, and hide it while it is empty."""
    label.text = text
    label.visible = bool(text)


def set_field_text(field: Any, text: str, text_property: str = "text", *, keeps_typing: bool) -> None:
    """Set a text field without a signal. With `keeps_typing`, one that has the focus is left alone.

    A measurement normalises what was typed, such as "6." to "6", which must not happen under the cursor.
    """
    if getattr(field, text_property) != text and not (keeps_typing and field.hasFocus()):
        with block_signals(field):
            setattr(field, text_property, text)


def fill_combo(combo: Any, items: dict[str, str], current: str | None) -> None:
    """Fill a combo box from key and title. An unknown `current` chooses the first."""
    with block_signals(combo):
        combo.clear()
        for key, title in items.items():
            combo.addItem(title, key)
        combo.currentIndex = list(items).index(current) if current in items else 0


def get_combo_key(combo: Any) -> str:
    return combo.itemData(combo.currentIndex) or ""


def fill_table(table: Any, header: list[str], rows: list[list[str]]) -> None:
    table.setColumnCount(len(header))
    table.setHorizontalHeaderLabels(header)
    table.setRowCount(len(rows))
    for row, cells in enumerate(rows):
        for column, text in enumerate(cells):
            table.setItem(row, column, qt.QTableWidgetItem(text))
    table.resizeColumnsToContents()
    for column in range(len(header)):
        table.setColumnWidth(column, min(table.columnWidth(column), _MAX_COLUMN_WIDTH))

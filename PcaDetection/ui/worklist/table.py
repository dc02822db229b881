"""The worklist's table. Search and order use only what is displayed, so they reveal no hidden score."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import qt
from slicer.i18n import tr as _

from PcaDetection.mrml.worklist.catalog import Row
from PcaDetection.ui.widgets import Ui, block_signals

_PATIENT, _DATE, _STATUS, _CATEGORY, _SCORE = range(5)
_COLUMN_WIDTHS = {_DATE: 80, _STATUS: 88, _CATEGORY: 62, _SCORE: 62}


def get_status_labels() -> dict[str, str]:
    return {
        "new": _("New"),
        "draft": _("Draft"),
        "waiting": _("Waiting"),
        "failed": _("Failed"),
        "signed": _("Signed"),
        "amended": _("Amended"),
    }


class WorklistTable:
    def __init__(self, table: Ui, search_edit: Ui, on_change: Callable[[], None]) -> None:
        self._table, self._search_edit, self._on_change = table, search_edit, on_change
        self._entries: list[tuple[Row, list[str]]] = []
        self._shown_cells: list[list[str]] = []
        self._sort_column, self._is_descending = _DATE, True
        self.rows: list[Row] = []
        """Those that match the search, in the displayed order."""
        table.setColumnCount(len(_COLUMN_WIDTHS) + 1)
        table.horizontalHeader().setSectionResizeMode(_PATIENT, qt.QHeaderView.Stretch)
        for column, width in _COLUMN_WIDTHS.items():
            table.setColumnWidth(column, width)
        table.horizontalHeader().connect("sectionClicked(int)", self._sort_by_column)
        table.connect("itemSelectionChanged()", lambda: on_change())
        search_edit.connect("textChanged(QString)", lambda _text: self._fill_table())

    @property
    def selected(self) -> Row | None:
        index = self._table.currentRow()
        return self.rows[index] if 0 <= index < len(self.rows) else None

    def select_path(self, path: Path | None) -> None:
        index = next((index for index, row in enumerate(self.rows) if row.path == path), -1)
        self._table.setCurrentCell(index, 0 if index >= 0 else -1)

    def set_rows(self, rows: list[Row], readers: dict[Path, str], *, is_blinded: bool) -> None:
        labels = get_status_labels()
        self._entries = [
            (row, _format_cells(row, labels[row.status], row.path in readers, is_blinded)) for row in rows
        ]
        self._fill_table()

    def _sort_by_column(self, column: int) -> None:
        is_numeric = column in (_DATE, _CATEGORY, _SCORE)
        self._is_descending = not self._is_descending if column == self._sort_column else is_numeric
        self._sort_column = column
        self._fill_table()

    def _get_sort_key(self, entry: tuple[Row, list[str]]) -> Any:
        """A study that was not fully assessed sorts above every score, since its own may be too low."""
        row, cells = entry
        text = cells[self._sort_column]
        if self._sort_column == _SCORE:
            return not row.is_fully_assessed, text
        return text.casefold()

    def _fill_table(self) -> None:
        table, selected = self._table, self.selected
        words = self._search_edit.text.casefold().split()
        entries = [
            (row, cells)
            for row, cells in self._entries
            if all(word in " ".join([*cells[:_CATEGORY], row.path.name]).casefold() for word in words)
        ]
        entries.sort(key=self._get_sort_key, reverse=self._is_descending)
        headings = [_("Patient"), _("Date"), _("Status"), _("PI-RADS"), _("Score")]
        headings[self._sort_column] += " ▾" if self._is_descending else " ▴"
        with block_signals(table):
            table.setHorizontalHeaderLabels(headings)
            table.setRowCount(len(entries))
            for index, (_row, cells) in enumerate(entries):
                if self._shown_cells[index : index + 1] != [cells]:
                    for column, text in enumerate(cells):
                        table.setItem(index, column, qt.QTableWidgetItem(text))
            self.rows, self._shown_cells = (
                [row for row, _cells in entries],
                [cells for _row, cells in entries],
            )
            # The selection follows its result, so that Open and Delete never act on a neighbour.
            if selected and (not self.selected or self.selected.path != selected.path):
                self.select_path(selected.path)
        self._on_change()


def _format_cells(row: Row, status: str, is_claimed: bool, is_blinded: bool) -> list[str]:
    identity = row.identity
    patient = ", ".join(filter(None, [identity.format_name(), identity.patient_id])) or row.path.name
    is_hidden = is_blinded and row.status not in ("signed", "amended")
    score = "" if is_hidden or row.score is None else f"{row.score:.2f}"
    if row.is_result and row.problem and row.status != "failed":
        status = _("Outdated")
    return [
        patient,
        identity.format_date(),
        _("{status}, in use").format(status=status) if is_claimed else status,
        "" if is_hidden else str(row.category or ""),
        score if row.is_fully_assessed else f"{score} ⚠".strip(),
    ]

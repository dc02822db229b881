"""A table's column of dates, in the formats that people and spreadsheets write."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta

_TIME = re.compile(r"[ T]\d{1,2}:\d{2}.*")
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    *(f"{order} {year}" for order in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")),
)
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_EXCEL_EPOCH = date(1899, 12, 30)


def parse_dates(cells: Mapping[int, str]) -> dict[int, date]:
    """Parse `cells`, which are keyed by line. One order of day and month must fit the whole column.

    Raises ValueError with the line. It does not quote the cell, since a date can identify a patient.
    """
    readings = [
        {line: _parse_date(cell, formats) for line, cell in cells.items()}
        for formats in (_DAY_FIRST, _MONTH_FIRST)
    ]
    complete = [
        {line: value for line, value in reading.items() if value}
        for reading in readings
        if all(reading.values())
    ]
    if not complete:
        best = max(readings, key=lambda reading: sum(map(bool, reading.values())))
        line = next(line for line, value in best.items() if not value)
        raise ValueError(f"line {line}: the date cannot be read like the others")
    if complete[0] != complete[-1]:
        line = next(line for line in cells if complete[0][line] != complete[-1][line])
        raise ValueError(f"line {line}: the date could have its day or its month first")
    return complete[0]


def _parse_date(cell: str, ordered_formats: tuple[str, ...]) -> date | None:
    text = _TIME.sub("", cell.strip())
    if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", text):  # A date cell that lost its format.
        return _EXCEL_EPOCH + timedelta(days=int(text[:5]))
    if re.fullmatch(r"\d+\. ?\d+\. ?\d+", text):  # Dots are written day first.
        ordered_formats = _DAY_FIRST
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", " ".join(re.split(r"[\s./,-]+", text)))
    for date_format in (*_UNAMBIGUOUS_FORMATS, *ordered_formats):
        with suppress(ValueError):
            return datetime.strptime(text, date_format).date()
    return None

"""A table of biopsy results: a row for each patient, biopsy, target or core."""

import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import NamedTuple

from pcadetect.datasets.cell_values import EMPTY_TOKENS, MISSING_TOKENS, parse_grade_group, parse_number
from pcadetect.datasets.column_mapping import ColumnMapping, read_mapped_table, report_table_note
from pcadetect.datasets.column_names import normalise_header
from pcadetect.datasets.dates import parse_dates
from pcadetect.errors import InputError

_OUTCOME_COLUMNS = ("grade_group", "gleason", "significant")
_SPELLINGS = {
    "date": "(biopsy|bx|procedure|collection|specimen)(date|datum)|dateof(biopsy|bx|procedure|collection)",
    "lesion": "(mri?)?(lesion|target|roi)(id|no|nr|number)?",
}
_OTHER_DATES = re.compile("birth|mr|study|exam|scan|psa|report|update")
_NO_OUTCOME = (MISSING_TOKENS - {"none"}) | {"pending", "notdone", "nobiopsy"}
_SYSTEMATIC = MISSING_TOKENS | {"0", "systematic", "sys", "random", "sb"}


class Biopsy(NamedTuple):
    line: int
    patient: str
    case: str
    """The name of a result directory. It or `patient` can be blank."""
    date: date | None
    lesion_id: int | None
    significant: int | None
    """None if the row has no outcome."""
    grade_group: int | None


def read_biopsies(path: Path) -> list[Biopsy]:
    """Read every row. An invalid cell raises InputError with its line, and never with an id or a date."""
    rows, mapping = read_mapped_table(path, list(_SPELLINGS))
    if errors := [
        mapping.errors[name]
        for name in ("patient", "case", *_OUTCOME_COLUMNS, *_SPELLINGS)
        if name in mapping.errors
    ]:
        raise InputError(errors[0])
    for names in (("patient", "case"), _OUTCOME_COLUMNS):
        if not mapping.headers.keys() & {*names}:
            raise InputError(
                f"{path} has no column {' or '.join(names)}. Its columns are "
                f"{', '.join(mapping.headers.values())}. "
                f'Add one, or name its header with --map "{names[0]}=HEADER".'
            )
    date_column, lesion_column = (_find_column(path, name, mapping) for name in _SPELLINGS)
    try:
        dates = parse_dates(
            {
                line: cell
                for line, cells in rows
                if (cell := cells.get(date_column, "")).lower() not in MISSING_TOKENS
            }
        )
    except ValueError as error:
        raise InputError(f"{path}, {error}. Write the dates as YYYY-MM-DD.") from None
    biopsies = []
    for line, cells in rows:
        try:
            patient, case = (
                "" if (cell := cells.get(name, "")).lower() in EMPTY_TOKENS else cell
                for name in ("patient", "case")
            )
            if not (patient or case):
                raise ValueError("the patient is blank. Fill it in on every row, also under a merged cell")
            if re.fullmatch(r"\d[.,]\d+E\+\d+", patient):
                raise ValueError("a spreadsheet has rounded the patient's id. Format that column as text")
            lesion_id = _parse_lesion_id(cells.get(lesion_column, ""))
            biopsies.append(Biopsy(line, patient, case, dates.get(line), lesion_id, *_parse_outcome(cells)))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    return biopsies


def _find_column(path: Path, name: str, mapping: ColumnMapping) -> str:
    """Return the key of the column that means `name`, or "". A header that only might is refused."""
    if name in mapping.headers or name in mapping.disabled:
        return name if name in mapping.headers else ""
    headers = {
        key: normalise_header(re.sub(r"\(.*\)", "", header)) for key, header in mapping.headers.items()
    }
    matches = [
        key for key, header in headers.items() if re.fullmatch(_SPELLINGS[name], header) or header == name
    ]
    if len(matches) == 1:
        report_table_note(f"  {name} = '{mapping.headers[matches[0]]}'")
        return matches[0]
    if name == "date" and not matches:
        matches = [
            key
            for key, header in headers.items()
            if re.search("dat(e|um)", header) and not _OTHER_DATES.search(header)
        ]
    if matches:
        header = mapping.headers[matches[0]]
        raise InputError(
            f"'{header}' of {path} could be the biopsy's {name}. Choose it with --map \"{name}={header}\", "
            f'or say that there is none with --map "{name}=".'
        )
    return ""


def _parse_lesion_id(cell: str) -> int | None:
    if cell.lower() in _SYSTEMATIC:
        return None
    if not (match := re.fullmatch(r"(?:lesion|target|roi|l|t)?[ #]*(\d+)(?:[.,]0+)?", cell.lower())):
        raise ValueError(f"lesion '{cell}' must be one lesion's number in the report, or 'systematic'")
    return int(match[1])


def _parse_outcome(cells: Mapping[str, str]) -> tuple[int | None, int | None]:
    """Return `significant` and the grade group. Columns that contradict one another raise ValueError."""
    filled = {
        name: cells[name]
        for name in _OUTCOME_COLUMNS
        if "".join(cells.get(name, "").lower().split()) not in _NO_OUTCOME
    }
    if "grade_group" in filled and filled.get("gleason") == "7":
        del filled["gleason"]
    grades = {
        parse_grade_group(filled[name], is_gleason=name == "gleason")
        for name in _OUTCOME_COLUMNS[:2]
        if name in filled
    }
    labels = {int(grade >= 2) for grade in grades}
    if "significant" in filled:
        labels.add(int(parse_number("significant", filled["significant"], set())))
    if len(grades) > 1 or len(labels) > 1:
        raise ValueError(
            f"{' and '.join(filled)} contradict one another. Significant means grade group 2 or more"
        )
    return max(labels, default=None), max(grades, default=None)

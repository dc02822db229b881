"""Cohort tables: a row per case, with paths relative to the table."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from pcadetect.datasets.cell_values import (
    MISSING_TOKENS,
    RANGES,
    find_decimal_separators,
    normalise_decimal,
    parse_grade_group,
    parse_number,
    parse_pirads,
)
from pcadetect.datasets.column_checks import check_bounds, check_patient_column, require_columns
from pcadetect.datasets.column_mapping import ColumnMapping, read_mapped_table, report_table_note
from pcadetect.datasets.column_names import (
    STANDARD_COLUMNS,
    STANDARD_UNITS,
    find_header_scale,
    get_standard_name,
    is_identifier_header,
    is_name_header,
    is_study_code_header,
    normalise_header,
)
from pcadetect.datasets.tables import Row
from pcadetect.errors import InputError
from pcadetect.request import Point

PATH_COLUMNS = ("dicom", "t2", "adc", "hbv", "gland", "zones", "lesions")
_TEXT_COLUMNS = ("case", "patient", "text", "intensities")
_SELECTION_COLUMNS = ("high_b", "study_uid", "t2_series", "adc_series", "hbv_series", "dwi_series")
_NO_DECIMALS = (*PATH_COLUMNS, *_TEXT_COLUMNS, "pirads")
SOURCE_COLUMNS = ("dicom", "t2", "adc", "hbv", "intensities", *_SELECTION_COLUMNS)
"""The columns that define a row's images."""
IMAGING_COLUMNS = (*SOURCE_COLUMNS, "gland", "zones", "lesions", "x", "y", "z")
"""SOURCE_COLUMNS, and the columns of the masks and the point."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """One row. A blank cell, a column that the table lacks, or a cell in `errors` is None."""

    case: str
    patient: str | None = None
    dicom: Path | None = None
    t2: Path | None = None
    adc: Path | None = None
    hbv: Path | None = None
    gland: Path | None = None
    zones: Path | None = None
    lesions: Path | None = None
    point: Point | None = None
    age: float | None = None
    psa: float | None = None
    volume_ml: float | None = None
    pirads: int | None = None
    text: str | None = None
    fold: int | None = None
    intensities: str | None = None
    significant: int | None = None
    """0 or 1."""
    grade_group: int | None = None
    identified: bool = True
    """False when no patient was given, and `patient` only distinguishes rows."""
    table: Path = Path()
    row_index: int = 0
    """The position in `table`. It makes equal rows different cases, so that a Case can be a key."""
    columns: dict[str, str] = field(default_factory=dict, hash=False)
    """Every cell as text, under its standard column name or else its lower-cased header."""
    headers: dict[str, str] = field(default_factory=dict, compare=False)
    """For each of `columns`, the header as the table spells it."""
    errors: dict[str, str] = field(default_factory=dict, compare=False)
    """For each column whose cell is invalid, the message. It is raised only if the column is used."""

    @property
    def pair(self) -> str | None:
        """The id of the matched case-control set, without letter case or leading zeros."""
        cell = self.get_filled_cells("pair").get("pair")
        return cell and (cell.casefold().lstrip("0") or "0")

    def check_columns(self, *names: str) -> None:
        """Raise InputError if the cell of one of these columns is invalid."""
        for name in names:
            if name in self.errors:
                raise InputError(self.errors[name])

    def find_column(self, name: str) -> str:
        """Return the key in `columns` that `name` means: a header, or a standard column's spelling."""
        if (name := name.lower()) in self.columns:
            return name
        expected = normalise_header(name)
        matches = [column for column, header in self.headers.items() if normalise_header(header) == expected]
        if len(matches) == 1:
            return matches[0]
        standard_name = get_standard_name(name)
        return standard_name if standard_name and standard_name in self.columns else name

    def get_checked(self, name: str) -> Any:
        """Return the field `name`, or raise InputError if its cell is invalid."""
        self.check_columns(name)
        return getattr(self, name)

    def get_patient_cells(self) -> dict[str, str]:
        """Return `patient`, or else the cells of the id columns under their headers, but no names."""
        if self.identified and "patient" in self.columns and "patient" not in self.errors:
            return {"patient": self.patient or ""}
        return {
            header: self.columns[name]
            for name, header in self.headers.items()
            if is_identifier_header(header) and not is_name_header(header)
        }

    def get_source_fields(self) -> dict[str, Any]:
        """Return the fields of a Source: the row's images, and any choice among them."""
        files = {"study": self.dicom} if self.dicom else {"t2": self.t2, "adc": self.adc, "hbv": self.hbv}
        return {name: path for name, path in files.items() if path} | self.get_filled_cells(
            *_SELECTION_COLUMNS
        )

    def get_filled_cells(self, *names: str) -> dict[str, str]:
        """Return the non-blank cells of the columns `names`."""
        return {
            name: text for name in names if (text := self.columns.get(name, "")).lower() not in MISSING_TOKENS
        }


def read_cohort(
    paths: Path | Sequence[Path], required: Sequence[str] = (), *, used: Collection[str] = STANDARD_COLUMNS
) -> list[Case]:
    """Read one table or several, as CSV or Excel. Each must have the `required` columns.

    An invalid cell raises InputError in a `required` or `used` column, and otherwise goes into `Case.errors`.
    """
    cases = []
    for table in [Path(paths)] if isinstance(paths, str | Path) else map(Path, paths):
        rows, mapping = _read_rows(table, required)
        key = _choose_case_column(table, rows, mapping)
        cases += parse_cases(table, rows, key, mapping=mapping, used=(*required, *used))
    return cases


def read_records(table: Path, required: Sequence[str] = (), *, needs_patients: bool = False) -> list[Case]:
    """Read any table. It need not name its cases or its patients, and a row may come twice.

    With `needs_patients`, a table whose patients are in doubt is refused, since its rows will be split.
    """
    rows, mapping = _read_rows(table, required)
    if needs_patients:
        check_patient_column(table, rows, mapping)
    present = set(rows[0].cells) - mapping.errors.keys()
    name_counts = Counter[str]()
    case_names = [row.cells.get("case") or f"line {row.line}" for row in rows]
    for row, name in zip(rows, case_names, strict=True):
        name_counts[name] += 1
        row.cells["case"] = f"{name} (line {row.line})" if name_counts[name] > 1 else name
    cases = parse_cases(
        table, rows, "case", points={"x", "y", "z"} <= present, mapping=mapping, used=required
    )
    if "patient" in present:
        return cases
    numbers = {name: number for number, name in enumerate(name_counts)}
    return [
        replace(case, patient=f"row {numbers[name] + 1}", identified=False)
        for case, name in zip(cases, case_names, strict=True)
    ]


def check_patient_spellings(cases: Sequence[Case]) -> None:
    """Refuse ids that differ only in letter case, spaces or leading zeros: they may be one patient."""
    first_cases: dict[str, Case] = {}
    for case in cases:
        key = "".join((case.patient or "").casefold().split()).lstrip("0")
        if case.patient and (first := first_cases.setdefault(key, case)).patient != case.patient:
            raise InputError(
                f"{case.table} has the patient '{case.patient}' beside '{first.patient}'. If they are one "
                "patient, spell the id one way; if not, make the ids differ by a letter or digit."
            )


def _choose_case_column(table: Path, rows: list[Row], mapping: ColumnMapping) -> str:
    """Return `case`, or `patient` if `case` is absent or is a column such as "Exam ID" that is not unique.

    If that makes record numbers the case names, `case` gets an error, for commands that write no patient id.
    """
    case_header = mapping.headers.get("case", "")
    is_unique = len({row.cells.get("case", "") for row in rows} - {""}) == len(rows)
    uses_case = is_unique or case_header.lower() == "case" or "case" in mapping.errors
    key = "case" if uses_case or "patient" not in rows[0].cells else "patient"
    require_columns(table, rows, mapping, [key])
    if key == "patient":
        header = mapping.headers[key]
        report_table_note(f"  No column case has a name for each row, so '{header}' names the cases.")
        if header != case_header and not is_study_code_header(header):
            mapping.errors["case"] = (
                f"{table} has no column case, and '{header}' would put patient identity into the output. "
                f'Add a column case with a code for each row, or --map "case={header}" if these are codes.'
            )
    return key


def _read_rows(table: Path, required: Sequence[str]) -> tuple[list[Row], ColumnMapping]:
    required = [name.lower() for name in required]
    rows, mapping = read_mapped_table(table, required)
    if not rows:
        raise InputError(f"{table} has no rows under its header. Add a row for each case.")
    if "grade_group" not in (*rows[0].cells, *mapping.disabled) and "gleason" in rows[0].cells:
        mapping.aliases["grade_group"] = "gleason"
        report_table_note("  grade_group is derived from gleason")
        if "gleason" in mapping.errors:
            mapping.errors["grade_group"] = mapping.errors["gleason"]
        for row in rows:
            row.cells["grade_group"] = row.cells["gleason"]
    require_columns(table, rows, mapping, required)
    for name in STANDARD_UNITS:
        check_bounds(table, rows, mapping, name)
    return rows, mapping


def parse_cases(
    table: Path,
    rows: list[Row],
    key: str = "case",
    *,
    points: bool = True,
    mapping: ColumnMapping | None = None,
    used: Collection[str] = STANDARD_COLUMNS,
) -> list[Case]:
    """Turn rows of text into cases, and raise InputError for an invalid cell in a `used` column."""
    mapping, used = mapping or ColumnMapping(), [name.lower() for name in used]
    verbatim = {
        *_NO_DECIMALS,
        *(name for name, text in mapping.headers.items() if is_identifier_header(text)),
    }
    separators = find_decimal_separators(
        cell for row in rows for name, cell in row.cells.items() if name not in verbatim
    )
    cases = []
    lines: dict[str, int] = {}
    for row_index, row in enumerate(rows):
        if not (name := row.cells[key]):
            raise InputError(f"{table}, line {row.line}: {key} is blank. Name the case, or remove the row.")
        if key == "case" and lines.setdefault(name, row.line) != row.line:
            raise InputError(
                f"{table}, line {row.line}: case '{name}' is on line {lines[name]} too. "
                "Give each its own name."
            )
        case = _parse_row(row, key, table, separators, points, mapping, verbatim)
        cases.append(replace(case, row_index=row_index))
        case.check_columns(*used)
    return cases


def _parse_row(
    row: Row,
    key: str,
    table: Path,
    separators: set[str],
    has_points: bool,
    mapping: ColumnMapping,
    verbatim: set[str],
) -> Case:
    cells, errors, location = row.cells, dict(mapping.errors), f"{table}, line {row.line}"
    filled = {
        name: cell
        for name, cell in cells.items()
        if cell.lower() not in MISSING_TOKENS
        and name not in errors
        and (has_points or name not in ("x", "y", "z"))
    }
    fields: dict[str, Any] = {name: cells.get(name) or None for name in _TEXT_COLUMNS}
    fields |= {"case": cells[key], "intensities": filled.get("intensities", "").lower() or None}
    for name, cell in filled.items():
        try:
            if name in PATH_COLUMNS:
                fields[name] = resolve_cell_path(name, cell, table)
            elif name in RANGES:
                fields[name] = parse_number(name, cell, separators, mapping.scales.get(name, 1))
            elif name == "pirads":
                fields[name] = parse_pirads(cell)
            elif name == "grade_group":
                fields[name] = parse_grade_group(cell, is_gleason=name in mapping.aliases)
        except ValueError as error:
            errors[name] = f"{location}: {error}."
    point: Any = tuple(fields.pop(axis) for axis in "xyz" if axis in fields)
    if 0 < len(point) < 3 and not errors.keys() & set("xyz"):
        errors["x"] = f"{location}: a point needs all of x, y and z."
    columns = {
        name: cell if name in verbatim else normalise_decimal(cell, separators)
        for name, cell in cells.items()
    }
    if "high_b" in fields:
        columns["high_b"] = f"{fields.pop('high_b'):g}"
    for alias, name in mapping.aliases.items():
        if name in errors:
            errors[alias] = errors[name]
        elif alias not in STANDARD_COLUMNS and isinstance(value := fields.get(name), int | float):
            columns[alias] = f"{value / find_header_scale(name, alias):.12g}"
    return Case(
        **fields,
        point=point if len(point) == 3 else None,
        table=table,
        columns=columns,
        headers=mapping.headers,
        errors=errors,
    )


def resolve_cell_path(name: str, cell: str, table: Path) -> Path:
    """Accept both path separators. A Windows drive path is re-rooted at the table's directory."""
    directory, cell_path = table.absolute().parent, PureWindowsPath(cell.strip('"'))
    if "\0" in cell:
        raise ValueError(f"{name} is not a path")
    if os.name == "nt" or not cell_path.drive:
        return (directory / cell_path.as_posix()).resolve()
    if cell_path.parts.count(directory.name) != 1:
        raise ValueError(f"{name} '{cell}' lies on a Windows drive. Write it relative to the table")
    return directory.joinpath(*cell_path.parts[cell_path.parts.index(directory.name) + 1 :]).resolve()

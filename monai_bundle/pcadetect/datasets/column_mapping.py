"""The mapping from a table's headers to column names: by spelling, or by the user's `--map`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pcadetect.datasets.column_names import (
    STANDARD_COLUMNS,
    STANDARD_UNITS,
    UNITS,
    find_header_scale,
    format_column_names,
    get_standard_name,
    get_unit_scale,
    match_header,
    normalise_header,
)
from pcadetect.datasets.tables import Row, read_raw_table
from pcadetect.errors import InputError


class _Options(NamedTuple):
    overrides: Mapping[str, Sequence[str]] = {}
    """For a column name, the headers that the user allows for it. An empty header means no column."""
    report: Callable[[str], None] = lambda text: None


_DEFAULT_OPTIONS = _Options()
_OPTIONS = ContextVar("column_mapping_options", default=_DEFAULT_OPTIONS)


@dataclass
class ColumnMapping:
    headers: dict[str, str] = field(default_factory=dict)
    """For each column name, the header as the table spells it."""
    scales: dict[str, float] = field(default_factory=dict)
    """For a standard column, the factor that converts its cells to the standard unit."""
    aliases: dict[str, str] = field(default_factory=dict)
    """For a requested name that is no header of the table, the standard column that supplies it."""
    errors: dict[str, str] = field(default_factory=dict)
    """For a standard column that could not be mapped, the message to raise if it is used."""
    disabled: set[str] = field(default_factory=set)
    """The standard columns that the user declared absent."""
    notes: list[str] = field(default_factory=list)


@contextmanager
def use_column_overrides(entries: Sequence[str], report: Callable[[str], None]) -> Iterator[None]:
    """Apply `entries` of the form COLUMN=HEADER to each table read inside, and `report` its mapping."""
    overrides: dict[str, list[str]] = {}
    for entry in entries:
        name, separator, header = entry.partition("=")
        if not (separator and name.strip()):
            raise InputError(f'--map {entry} is not COLUMN=HEADER. Write it as in --map "psa=PSA at MRI".')
        overrides.setdefault(name.strip().lower(), []).append(header.strip())
    token = _OPTIONS.set(_Options(overrides, report))
    try:
        yield
    finally:
        _OPTIONS.reset(token)


def report_table_note(text: str) -> None:
    """Tell the user how a table was read. `text` must hold no patient's id."""
    _OPTIONS.get().report(text)


def read_mapped_table(path: Path, requested: Sequence[str] = ()) -> tuple[list[Row], ColumnMapping]:
    """Read rows whose cells are under standard names, `requested` names, or else their lower-cased headers.

    `requested` are a label or a stored model's columns, in any spelling.
    """
    overrides = _OPTIONS.get().overrides
    if unknown := [name for name in overrides if name not in (*STANDARD_COLUMNS, *requested)]:
        choices = ", ".join(dict.fromkeys([*requested, *STANDARD_COLUMNS]))
        raise InputError(f"--map names the unknown column '{unknown[0]}'. Choose from: {choices}.")
    named = {normalise_header(name) for names in (requested, *overrides.values()) for name in names} - {""}
    headers, raw_rows = read_raw_table(
        path,
        lambda header: normalise_header(header) in named or match_header(header) is not None,
        [*requested, "case", "patient"],
    )
    units = [""] * len(headers)
    if raw_rows and (headers_with_units := _append_units(headers, raw_rows[0][1])):
        headers, units, raw_rows = headers_with_units, raw_rows[0][1], raw_rows[1:]
    mapping = ColumnMapping()
    indices = _map_standard_columns(path, headers, overrides, mapping)
    mapping.scales |= {
        name: scale for name, index in indices.items() if (scale := get_unit_scale(name, units[index]))
    }
    indices |= _map_other_columns(path, headers, indices, requested, mapping)
    mapping.headers = {name: headers[index] for name, index in sorted(indices.items(), key=lambda x: x[1])}
    _report_mapping(path, mapping, [*STANDARD_COLUMNS, *requested])
    unmapped = dict.fromkeys(mapping.errors, "")
    rows = [
        Row(line, {name: cells[indices[name]] for name in mapping.headers} | unmapped)
        for line, cells in raw_rows
    ]
    return rows, mapping


def _append_units(headers: Sequence[str], cells: Sequence[str]) -> list[str] | None:
    """If `cells` are a row of units, return the headers with the units of the standard columns."""
    columns = [get_standard_name(header) or "" for header in headers]
    if not any(map(get_unit_scale, columns, cells)) or any(cell[:1].isdigit() for cell in cells):
        return None
    return [
        f"{header} ({cell.strip('()[]')})"
        if column in UNITS and not normalise_header(header).endswith(normalise_header(cell))
        else header
        for header, column, cell in zip(headers, columns, cells, strict=True)
    ]


def _find_headers(headers: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the indices of `names` among `headers`, ignoring punctuation unless one matches exactly."""
    for key in (str.lower, normalise_header):
        if indices := [
            index for index, header in enumerate(headers) if header and key(header) in map(key, names)
        ]:
            return indices
    return []


def _quote_headers(headers: Sequence[str], indices: Sequence[int]) -> str:
    return ", ".join(f"'{headers[index]}'" for index in indices if headers[index])


def _map_standard_columns(
    path: Path, headers: Sequence[str], overrides: Mapping[str, Sequence[str]], mapping: ColumnMapping
) -> dict[str, int]:
    """Return the index of each standard or overridden column, and fill in `mapping`."""
    candidates = {
        name: _find_headers(headers, choices) for name, choices in overrides.items() if any(choices)
    }
    mapping.disabled = overrides.keys() - candidates.keys()
    overridden = {index: name for name, indices in candidates.items() for index in indices}
    for index, header in enumerate(headers):
        if not (match := match_header(header)) or match.column in overrides:
            continue
        # Only `case` and `patient` can share a header.
        if index not in overridden or {overridden[index], match.column} == {"case", "patient"}:
            candidates.setdefault(match.column, []).append(index)
    result = {}
    for name, indices in candidates.items():
        exact = [index for index in indices if headers[index].lower().replace(" ", "_") == name]
        if not indices:
            mapping.errors[name] = (
                f"{path} has no column '{overrides[name][0]}', which --map names for {name}. "
                f"Its columns are {_quote_headers(headers, range(len(headers)))}."
            )
        elif len(indices) > 1:
            conflict = (
                f"{path} has {len(indices)} columns that could be {name}: {_quote_headers(headers, indices)}."
            )
            if len(exact) == 1:
                mapping.notes.append(f"{conflict} '{headers[exact[0]]}' is used; --map chooses another.")
            else:
                remedy = f'Rename one, or choose with --map "{name}={headers[indices[0]]}".'
                mapping.errors[name] = f"{conflict} {remedy}"
        if name not in mapping.errors:
            result[name] = index = (exact or indices)[0]
            match = match_header(headers[index])
            mapping.scales[name] = match.scale if match else find_header_scale(name, headers[index])
    return result


def _map_other_columns(
    path: Path,
    headers: Sequence[str],
    standard_indices: Mapping[str, int],
    requested: Sequence[str],
    mapping: ColumnMapping,
) -> dict[str, int]:
    """Return the index of each `requested` name, and of each remaining header under its own name."""
    result = {}
    for name in requested:
        if name in (*STANDARD_COLUMNS, *standard_indices, *mapping.errors, *mapping.disabled):
            continue
        indices, match = _find_headers(headers, [name]), match_header(name)
        if len(indices) > 1:
            raise InputError(f"{path} has two columns named '{name}'. Rename or remove one.")
        if indices:
            result[name] = indices[0]
        elif match and match.column in standard_indices:
            result[name], mapping.aliases[name] = standard_indices[match.column], match.column
        elif match and match.column in mapping.errors:
            raise InputError(mapping.errors[match.column])
    counts = Counter([*(header.lower() for header in headers), *STANDARD_COLUMNS, *standard_indices, *result])
    mapped = {*standard_indices.values(), *result.values()}
    for index, header in enumerate(map(str.lower, headers)):
        if header and index not in mapped:
            result[header if counts[header] == 1 else f"{header} [{index + 1}]"] = index
    return result


def _report_mapping(path: Path, mapping: ColumnMapping, known_columns: Sequence[str]) -> None:
    mapped = {name: header for name, header in mapping.headers.items() if name in known_columns}
    lines = []
    if unchanged := [name for name, header in mapped.items() if header == name]:
        lines.append(f"as named: {', '.join(unchanged)}")
    for name, header in mapped.items():
        if name in STANDARD_UNITS and name != header:
            verb = "in" if mapping.scales[name] == 1 else "converted to"
            lines.append(f"{name} = '{header}', {verb} {STANDARD_UNITS[name]}")
        elif name != header:
            lines.append(f"{name} = '{header}'")
    if others := [f"'{header}'" for name, header in mapping.headers.items() if name not in known_columns]:
        lines.append(f"other columns: {format_column_names(others, ', ')}")
    report_table_note(f"Columns of {path} (--map COLUMN=HEADER changes them):")
    for line in (*lines, *mapping.notes, *mapping.errors.values()):
        report_table_note(f"  {line}")

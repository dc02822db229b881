"""Which of a table's columns a model takes, for `clinical` and for the hybrid of `report-text`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from pcadetect.datasets.cohort import PATH_COLUMNS, Case
from pcadetect.datasets.column_names import format_column_names, get_standard_name, is_identifier_header
from pcadetect.errors import InputError
from pcadetect.evaluation.metrics import compute_roc_auc
from pcadetect.features.columns import MAX_CATEGORIES, is_numeric, read_feature_cells
from pcadetect.features.wide_table import is_image_feature
from pcadetect.methods.config import ListParser, MethodConfig
from pcadetect.methods.follow_up import is_time_header

_EXCLUDED_COLUMNS = (
    "case",
    "patient",
    "fold",
    "pair",
    "centre",
    "text",
    "intensities",
    "reason",
    *PATH_COLUMNS,
)
_OUTCOMES = ("significant", "grade_group")
_LEAK_AUC, _MIN_LEAK_TEST_ROWS = 0.97, 30
"""The AUC above which a column leaks the label, and the row count needed to test for that."""


class ColumnConfig(MethodConfig):
    task: Literal["significant"] = "significant"
    numbers: Annotated[tuple[str, ...], ListParser] = ()
    categories: Annotated[tuple[str, ...], ListParser] = ()


def resolve_column_options(cases: Sequence[Case], options: Mapping[str, str], default: str) -> dict[str, Any]:
    """Turn the option `columns`, such as `age+psa` or `all`, into `numbers` and `categories`."""
    other_options = {name: value for name, value in options.items() if name != "columns"}
    selected = ColumnConfig.from_options({"numbers": options.get("columns", default)}).numbers
    label, present = cases[0].find_column(options.get("label", "significant")), cases[0].columns
    selected = tuple(dict.fromkeys(cases[0].find_column(name) for name in selected))
    headers = cases[0].headers
    label_columns = {label, *(name for name, header in headers.items() if header == headers.get(label))}
    if (time := options.get("time")) in selected:
        raise InputError(f"{time} is the follow-up time, so it cannot be among the columns. Leave it out.")
    if label_columns.intersection(selected):
        raise InputError(f"{label} is the label, so it cannot be among the columns. Leave it out.")
    if selected == ("all",):
        excluded = {*_EXCLUDED_COLUMNS, *_OUTCOMES}
        if time:  # Another column can hold the same follow-up, in another unit.
            excluded |= {time, *filter(is_time_header, present)}
        if get_standard_name(label) in _OUTCOMES:
            excluded.add("gleason")
        selected = tuple(
            column
            for column in present
            if column not in label_columns
            and excluded.isdisjoint([column, get_standard_name(headers.get(column, ""))])
        )
        selected = tuple(column for column in selected if _is_feature_column(cases, column))
        _check_label_leakage(cases, selected, other_options)
    elif missing := [column for column in selected if column not in present]:
        raise InputError(
            f"{cases[0].table} has no column {missing[0]}. Its columns are {', '.join(present)}."
        )
    numbers = [column for column in selected if is_numeric(cases, column)]
    return {
        "numbers": numbers,
        "categories": [column for column in selected if column not in numbers],
    } | other_options


def _is_feature_column(cases: Sequence[Case], column: str) -> bool:
    """Exclude a constant, free text, a record number and a finding's coordinates."""
    cells = {case.columns.get(column, "").lower() for case in cases}
    is_identifier = is_identifier_header(cases[0].headers.get(column, column)) or (
        column in ("x", "y", "z") and cases[0].point
    )
    is_serial_number = len(cells) > max(0.95 * len(cases), MAX_CATEGORIES) and all(
        cell.isdigit() for cell in cells
    )
    return (
        len(cells) > 1
        and not (is_identifier or is_serial_number)
        and (is_numeric(cases, column) or len(cells) <= MAX_CATEGORIES)
    )


def _check_label_leakage(cases: Sequence[Case], columns: Sequence[str], options: Mapping[str, str]) -> None:
    """Raise InputError if one of `columns` predicts the label, by its values or by its blank cells."""
    config = ColumnConfig.from_options(
        {name: options[name] for name in ("label", "positive") if name in options}
    )
    labelled_cases = [
        (case, label)
        for case, label in zip(cases, config.read_labels(cases), strict=True)
        if label is not None
    ]
    labels = np.array([label for _, label in labelled_cases])
    for column in columns:
        if is_numeric(cases, column):
            values = np.array(
                [read_feature_cells(case, [column], [])[0] for case, _ in labelled_cases], dtype=float
            )
        else:
            _, groups = np.unique(
                [case.columns.get(column, "").lower() for case, _ in labelled_cases], return_inverse=True
            )
            values = ((np.bincount(groups, labels) + labels.mean()) / (np.bincount(groups) + 1))[groups]
        has_value = ~np.isnan(values)
        tests = [(np.ones_like(has_value), has_value.astype(float), "Which cells are blank in the")]
        if not is_image_feature(column):  # One measured on the image can be strong, but is not the outcome.
            tests.append((has_value, values, "The"))
        for rows, scores, subject in tests:
            if (
                rows.sum() >= _MIN_LEAK_TEST_ROWS
                and abs(compute_roc_auc(labels[rows], scores[rows]) - 0.5) > _LEAK_AUC - 0.5
            ):
                raise InputError(
                    f"{subject} column {column} of {cases[0].table} gives the label away. Name the columns "
                    f"that are known beforehand with --columns, from: {format_column_names(columns, '+')}."
                )

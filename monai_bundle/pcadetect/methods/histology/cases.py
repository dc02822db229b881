"""The cohort columns `slide`, `microns_per_pixel` and `nuclei`."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from pcadetect.datasets.cell_values import find_decimal_separators, normalise_decimal
from pcadetect.datasets.cohort import Case, resolve_cell_path
from pcadetect.datasets.tables import read_table
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Failure, to_object_array
from pcadetect.methods.histology.reader import Slide, open_slide
from pcadetect.methods.histology.tissue import Tissue, find_tissue


def get_cell(case: Case, column: str) -> str | None:
    return next(iter(case.get_filled_cells(case.find_column(column)).values()), None)


def get_file_path(case: Case, column: str) -> Path:
    if not (cell := get_cell(case, column)):
        raise InputError(f"{case.table} has no `{column}` for case {case.case}. Give a file's path there.")
    try:
        return resolve_cell_path(column, cell, case.table)
    except ValueError as error:
        raise InputError(f"{case.table}, case {case.case}: {error}.") from None


def open_case_slide(case: Case) -> AbstractContextManager[Slide]:
    cell = get_cell(case, "microns_per_pixel")
    try:
        scale = None if cell is None else float(cell)
    except ValueError:
        raise InputError(
            f"{case.table} has microns_per_pixel = {cell} for case {case.case}. Write a number, as 0.25."
        ) from None
    return open_slide(get_file_path(case, "slide"), scale)


def read_annotated_centres(case: Case, slide: Slide) -> np.ndarray:
    """Return the rows of the case's `nuclei` table, converted from full-resolution pixels to µm."""
    path, points = get_file_path(case, "nuclei"), []
    rows = read_table(path, ["x", "y"])
    separators = find_decimal_separators(cell for row in rows for cell in row.cells.values())
    for row in rows:
        try:
            point = [float(normalise_decimal(row.cells[axis], separators)) for axis in "xy"]
        except (KeyError, ValueError):
            raise InputError(f"{path}, line {row.line}, needs a number in each of x and y.") from None
        if not all(-1 <= value <= side + 1 for value, side in zip(point, slide.size, strict=True)):
            raise InputError(
                f"{path}, line {row.line}, lies outside the image of {slide.size[0]} x {slide.size[1]} "
                "pixels. Give x and y in full-resolution pixels."
            )
        points.append(point)
    return np.unique(np.reshape(points, (-1, 2)), axis=0) * slide.microns_per_pixel


def read_slide_examples(
    cases: Sequence[Case], read_input: Callable[[Case, Slide, Tissue], object]
) -> Examples:
    """Return an unlabelled row for each case that `read_input` can read, and a Failure for each other."""
    readable, inputs, fingerprints, notes, failures = [], [], [], [], []
    console = Console(stderr=True)
    for case in track(cases, "Reading", console=console, transient=True, disable=not console.is_terminal):
        try:
            with open_case_slide(case) as slide:
                tissue = find_tissue(slide)
                inputs.append(read_input(case, slide, tissue))
        except InputError as error:
            failures.append(Failure(case, "the slide could not be used", str(error)))
        else:
            readable.append(case)
            fingerprints.append(hashlib.sha256(tissue.overview.tobytes()).hexdigest())
            notes.append("microns_per_pixel differs from the file's scale" if slide.scale_warning else "")
    return Examples(
        readable, to_object_array(inputs), np.empty(0), [], fingerprints, notes, failures=failures
    )

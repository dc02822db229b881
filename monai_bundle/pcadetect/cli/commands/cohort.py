"""`pcadetect cohort`."""

from pathlib import Path
from typing import Annotated

import typer

from pcadetect.cli.column_map import ColumnMap
from pcadetect.cli.model_options import Overwrite, print_line


def cohort(
    results: Annotated[Path, typer.Argument(help="A folder with result folders, at any depth.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Gets cohort.csv, the images and the masks.")
    ],
    biopsies: Annotated[Path | None, typer.Option(metavar="TABLE", help="Biopsy results to join.")] = None,
    max_days: Annotated[int, typer.Option(min=0, help="The longest time from a study to its biopsy.")] = 180,
    overwrite: Overwrite = False,
    column_map: ColumnMap = None,
) -> None:
    """Turn signed reads, and their biopsy results, into a cohort without patient identity."""
    from pcadetect.validation.signed_cohort import write_signed_cohort

    for line in write_signed_cohort(results, output, biopsies, max_days=max_days, overwrite=overwrite):
        print_line(line)

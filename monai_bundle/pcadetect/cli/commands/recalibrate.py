"""`pcadetect recalibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from pcadetect.cli.model_options import Overwrite, Seed, print_line, print_table


def recalibrate(
    validation: Annotated[Path, typer.Argument(help="A folder that `evaluate pipeline` wrote.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model folder to write.")],
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Fit the lesion probability and the clinical risk to your own patients' outcomes."""
    from pcadetect.validation.recalibration import fit_calibration

    result = fit_calibration(validation, output, seed=seed, overwrite=overwrite)
    print_table(result.rows)
    for line in (
        *result.remarks,
        f"The report is {output / 'report.html'}. A run takes --model calibration={output}",
    ):
        print_line(line)

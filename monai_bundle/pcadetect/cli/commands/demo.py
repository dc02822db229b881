"""`pcadetect demo`."""

from pathlib import Path
from typing import Annotated

import typer

from pcadetect.cli import options
from pcadetect.cli.commands.run import run_analysis
from pcadetect.errors import InputError


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Gets study/ and result/.")] = Path("demo"),
    device: options.Device = "auto",
) -> None:
    """Write a synthetic DICOM study with one lesion on the left, and analyse it."""
    from pcadetect.datasets.synthetic import write_synthetic_study

    study, marker = output / "study", output / "SYNTHETIC.txt"
    try:
        if output.exists() and any(output.iterdir()) and not marker.exists():
            raise InputError(f"{output} holds files that are not the demo's. Choose a new folder with -o.")
        output.mkdir(parents=True, exist_ok=True)
        marker.write_text("This study was drawn by code. It is of no real person.\n", encoding="utf-8")
        write_synthetic_study(study, with_dce=True)
    except OSError as error:
        raise InputError(
            f"{output} cannot be written: {error.strerror}. Choose another folder with -o."
        ) from None
    run_analysis(
        study=study, output_dir=output / "result", overwrite=True, psa=6.5, history="untreated", device=device
    )
    typer.echo(f"The report: {output / 'result' / 'report.html'}")

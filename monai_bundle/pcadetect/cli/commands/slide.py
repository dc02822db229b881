"""`pcadetect slide`."""

from pathlib import Path
from typing import Annotated

import typer

from pcadetect.cli.display import show_stage_progress
from pcadetect.cli.model_options import Device, Overwrite, print_line
from pcadetect.contract import slide_layout


def slide(
    image: Annotated[Path, typer.Argument(help="A whole slide, such as SVS, or a PNG, JPEG or TIFF tile.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to write.")],
    microns_per_pixel: Annotated[
        float | None, typer.Option(help="A pixel's width in µm, such as 0.25. By default, the file's.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="A model from `train histology`, for a score and its map.")
    ] = None,
    nuclei_model: Annotated[
        Path | None, typer.Option(help="A model from `train nuclei`, in place of the shipped one.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Find the nuclei in an H&E slide and, with a model, score it."""
    from pcadetect.export.slide.report import describe_score
    from pcadetect.networks.device import choose_device
    from pcadetect.workflows.slides import run_slide_config

    with show_stage_progress() as progress:
        summary = run_slide_config(
            progress,
            image=image,
            output_dir=output,
            microns_per_pixel=microns_per_pixel,
            model=model,
            nuclei_model=nuclei_model,
            overwrite=overwrite,
            device=str(choose_device(device)),
        )
    for warning in summary["warnings"]:
        print_line(f"Warning: {warning}")
    print_line(f"{summary['nucleus_count']:,} nuclei in {summary['tissue_mm2']:.3g} mm² of tissue.")
    if summary["score"]:
        print_line(describe_score(summary))
    print_line(f"The report is {output / slide_layout.REPORT}.")

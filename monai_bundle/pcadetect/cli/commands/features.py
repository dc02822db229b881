"""`pcadetect features`."""

from pathlib import Path
from typing import Annotated

import typer

from pcadetect.cli.column_map import ColumnMap
from pcadetect.cli.model_options import Overwrite, Scheduler, Workers, print_line
from pcadetect.errors import InputError
from pcadetect.workers import open_worker_pool

_MIN_CASES_FOR_WORKERS = 50


def features(
    image: Annotated[Path, typer.Argument(metavar="IMAGE_OR_COHORT", help="A volume, or a cohort table.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    mask: Annotated[
        Path | None, typer.Argument(help="Labels, a .seg.nrrd, a DICOM SEG or an RTSTRUCT.")
    ] = None,
    sequence: Annotated[
        str | None, typer.Option(help="t2 (the default), adc or hbv. It sets the bounds of the grey levels.")
    ] = None,
    gland: Annotated[Path | None, typer.Option(help="A mask whose median T2 or high-b is the unit.")] = None,
    bounds: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Own bounds, in the image's units.")
    ] = None,
    params: Annotated[Path | None, typer.Option(help="A PyRadiomics parameter file.")] = None,
    filters: Annotated[
        list[str] | None,
        typer.Option("--filter", help="A PyRadiomics filter, such as wavelet or log; repeat it."),
    ] = None,
    pyradiomics: Annotated[bool, typer.Option(help="Add PyRadiomics' panel, when it is installed.")] = True,
    wide: Annotated[
        bool, typer.Option("--wide", help="For a cohort: a row for each lesion, with its patient and label.")
    ] = False,
    spacing: Annotated[
        tuple[float, float, float],
        typer.Option(metavar="X Y Z", help="The voxel size to resample to, in mm."),
    ] = (0.5, 0.5, 3),
    bin_width: Annotated[
        list[str] | None, typer.Option(help="The width of a grey level, such as 25 or adc=25; repeat it.")
    ] = None,
    bin_count: Annotated[
        int | None, typer.Option(min=2, help="Instead, this many grey levels between each region's extremes.")
    ] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    column_map: ColumnMap = None,
) -> None:
    """Write the radiomics features of an image's regions, or of every case of a cohort."""
    from pcadetect.datasets.layouts import read_cohorts
    from pcadetect.features.protocol import Protocol, parse_bin_widths
    from pcadetect.features.pyradiomics import INSTALL_HINT, RadiomicsExtractor, is_pyradiomics_installed
    from pcadetect.features.wide_table import widen_table
    from pcadetect.filesystem.outputs import check_output_file
    from pcadetect.workflows.feature_tables import (
        build_cohort_table,
        build_image_table,
        get_settings_path,
        write_table,
    )

    if mask is None and image.name.lower().endswith((".nii", ".gz", ".nrrd", ".nhdr", ".mha", ".mhd")):
        raise InputError(f"{image} is a volume, and needs a mask: pcadetect features IMAGE MASK -o CSV")
    if mask is None and (sequence or gland or bounds):
        raise InputError("--sequence, --gland and --bounds are for one image. A cohort table names its own.")
    if mask and wide:
        raise InputError("--wide is for a cohort table. Leave it out, or list the image in one.")
    if not pyradiomics and (params or filters):
        raise InputError("--params and --filter need PyRadiomics' panel. Leave out --no-pyradiomics.")
    inputs = [path for path in (image, mask, gland, params) if path]
    check_output_file(output, overwrite=overwrite, inputs=inputs)
    check_output_file(get_settings_path(output), overwrite=overwrite, inputs=inputs)
    use_pyradiomics = params or filters or (pyradiomics and is_pyradiomics_installed())
    extractor = RadiomicsExtractor(params, filters or ()) if use_pyradiomics else None
    protocol = Protocol(extractor, spacing, bin_count, parse_bin_widths(bin_width or ()))
    if mask is None:
        cases = read_cohorts([image])
        cases[0].check_columns("case")
        with open_worker_pool(workers, scheduler, tasks=len(cases), min_tasks=_MIN_CASES_FOR_WORKERS) as pool:
            rows, settings = build_cohort_table(cases, protocol, pool)
        if wide:
            rows = widen_table(rows, cases)
    else:
        rows, settings = build_image_table(
            image, mask, sequence=sequence or "t2", gland=gland, bounds=bounds, protocol=protocol
        )
    write_table(output, rows, settings)
    print_line(f"Wrote {len(rows)} rows to {output}, and the settings to {get_settings_path(output)}.")
    if reasons := [row["reason"] for row in rows if row["reason"]]:
        print_line(f"Rows with a reason in place of numbers: {len(reasons)}. The first: {reasons[0]}")
    if pyradiomics and not extractor:
        print_line(f"PyRadiomics is not installed, so there are the eleven features only. {INSTALL_HINT}")

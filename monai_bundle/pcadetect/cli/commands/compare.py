"""`pcadetect compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pcadetect.cli import model_options
from pcadetect.cli.column_map import ColumnMap
from pcadetect.cli.model_options import print_line, print_table
from pcadetect.errors import InputError
from pcadetect.methods.registry import get_method_spec
from pcadetect.workers import open_worker_pool

_MIN_CASES_FOR_WORKERS = 100


def compare(
    cohort: Annotated[Path, typer.Argument(help="A labelled cohort table, or class folders of slices.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="Such as radiomics:selector=rfe,sequences=t2+adc or pradhc:network=cnn; repeat it. "
            "By default, radiomics with each selector and classifier."
        ),
    ] = None,
    paper: Annotated[
        str | None,
        typer.Option(
            metavar="METHOD",
            help="Make the table of this method's paper. But for radiomics, it sets the paper's leaky split "
            "beside the folds by patient, and --method replaces its rows.",
        ),
    ] = None,
    task: Annotated[str | None, typer.Option(help="The task of all the methods, as in `train`.")] = None,
    label: model_options.Label = None,
    positive: model_options.Positive = None,
    time: model_options.Time = None,
    horizon: model_options.Horizon = None,
    settings: model_options.Settings = None,
    search: Annotated[
        str | None, typer.Option(help="For radiomics: quick or full. It is quick unless --method is given.")
    ] = None,
    hold_out: Annotated[
        str | None, typer.Option(metavar="CENTRE", help="Test on this `centre`, and train on the others.")
    ] = None,
    t2_from: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Take each case's T2 from another cohort table.")
    ] = None,
    device: model_options.Device = "auto",
    seed: model_options.Seed = 0,
    overwrite: model_options.Overwrite = False,
    workers: model_options.Workers = None,
    scheduler: model_options.Scheduler = None,
    patients: model_options.Patients = None,
    patient_pattern: model_options.PatientPattern = None,
    column_map: ColumnMap = None,
) -> None:
    """Compare methods on the same folds, beside PI-RADS and PSA density when the table has them."""
    from pcadetect.filesystem.outputs import check_output_directory
    from pcadetect.methods.case_scans import join_t2_from_table
    from pcadetect.methods.interface import get_classifier_class
    from pcadetect.workflows import comparison, paper_tables, radiomics_grid
    from pcadetect.workflows.cohorts import Cohort

    papers = paper_tables.PAPERS
    if paper not in (None, "radiomics", *papers):
        raise InputError(f"--paper {paper} is not known. Choose one of: radiomics, {', '.join(papers)}.")
    if (paper == "radiomics" and method) or (paper in papers and hold_out):
        raise InputError(
            f"--paper {paper} does not go with {'--hold-out' if paper in papers else '--method'}."
        )
    check_output_directory(output, comparison.COMPARISON_FILE, overwrite=overwrite)
    specs = method or ([f"{paper}:{row}" for row in papers[paper].rows] if paper in papers else [])
    default_search = None if specs else "quick"
    shared_options = model_options.merge_method_options(
        settings,
        task=task,
        label=label,
        positive=positive,
        time=time,
        horizon=horizon,
        search=search or default_search,
    )
    specs = specs or radiomics_grid.list_default_methods(task)
    source = Cohort([cohort], patients, patient_pattern, positive)
    used_columns = [
        "pirads",
        "psa",
        "volume_ml",
        "centre" if hold_out else "fold",
    ]  # The baselines and the split.
    cases = source.read(
        get_classifier_class(specs[0].partition(":")[0]), [label] if label else [], used=used_columns
    )
    if t2_from:
        listed_count, cases = len(cases), join_t2_from_table(cases, t2_from)
        print_line(
            f"{len(cases)} of the {listed_count} cases have a T2 in {t2_from}. The others are left out."
        )

    methods = (
        {spec: comparison.parse_method(spec, cases, shared_options).to_device(device) for spec in specs}
        if paper != "radiomics"
        else {}
    )
    parallelism = {model.name: get_method_spec(model.name).parallelism for model in methods.values()}
    for name, mode in parallelism.items():
        if mode == "unsupported" and (scheduler or (workers or 1) > 1):
            raise InputError(f"`{name}` is compared in one process. Leave out --workers and --scheduler.")
    # Networks already use every core, and a tabular model fits in less time than a worker takes to start.
    is_parallel_faster = all(mode == "default" for mode in parallelism.values())
    with open_worker_pool(
        workers or (None if is_parallel_faster or scheduler else 1),
        scheduler,
        tasks=len(cases),
        min_tasks=_MIN_CASES_FOR_WORKERS,
    ) as pool:
        common_arguments: dict[str, Any] = {"seed": seed, "progress": print_line, "pool": pool}
        if paper == "radiomics":
            tables = radiomics_grid.run_grid(
                cases, shared_options, output, hold_out=hold_out, **common_arguments
            )
        elif paper:
            tables = paper_tables.write_paper_tables(
                papers[paper], methods, cases, output, **common_arguments
            )
        else:
            tables = comparison.compare_methods(methods, cases, output, hold_out=hold_out, **common_arguments)
    for table in tables:
        if table.rows:
            print_line(f"{table.title}. {table.text}")
            if paper:  # The confidence intervals are too wide for a terminal; the report has them.
                print_table([{name: _format_cell(cell) for name, cell in row.items()} for row in table.rows])
            else:
                print_table(table.rows, list(table.rows[0])[:4])
    print_line(f"The report is {output / 'report.html'}")


def _format_cell(cell: Any) -> str:
    return f"{cell.value:.2f}" if hasattr(cell, "value") else str(cell)

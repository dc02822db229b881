"""`pcadetect evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pcadetect.cli.column_map import ColumnMap
from pcadetect.cli.commands.run import build_request_fields
from pcadetect.cli.model_options import (
    Device,
    Overwrite,
    PatientPattern,
    Patients,
    Positive,
    Scheduler,
    Seed,
    Workers,
    print_line,
    print_metrics,
    print_table,
)
from pcadetect.contract.methods import RUN_MODELS
from pcadetect.errors import InputError

PIPELINE = "pipeline"
_PIPELINE_PANEL = "For `evaluate pipeline`"


def evaluate(
    model: Annotated[
        str,
        typer.Argument(
            help=f"`{PIPELINE}` for all that `run` delivers; a shipped model's name; or a model folder."
        ),
    ],
    cohort: Annotated[Path, typer.Argument(help="A labelled cohort table.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    skip_seen: Annotated[
        bool, typer.Option("--skip-seen", help="Leave out the model's training patients, rather than stop.")
    ] = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    device: Device = "auto",
    patients: Patients = None,
    patient_pattern: PatientPattern = None,
    positive: Positive = None,
    column_map: ColumnMap = None,
    allow_seen: Annotated[
        bool,
        typer.Option(
            "--allow-seen",
            help="Score training patients too. That is no test.",
            rich_help_panel=_PIPELINE_PANEL,
        ),
    ] = False,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="METHOD=FOLDER", help="As in `run`.", rich_help_panel=_PIPELINE_PANEL
        ),
    ] = None,
    rules: Annotated[Path | None, typer.Option(help="As in `run`.", rich_help_panel=_PIPELINE_PANEL)] = None,
    experimental: Annotated[
        bool, typer.Option("--experimental", help="As in `run`.", rich_help_panel=_PIPELINE_PANEL)
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Test the whole pipeline, or one model, on patients that it has not seen."""
    from pcadetect.methods.registry import check_options

    report_line = f"The report is {output / 'report.html'}"
    if model != PIPELINE:
        from pcadetect.workflows.cohorts import Cohort
        from pcadetect.workflows.evaluation import evaluate_model

        check_options(
            model,
            (),
            {"allow-seen": allow_seen, "model": models, "rules": rules, "experimental": experimental},
        )
        check_options(model, (), {"workers": workers, "scheduler": scheduler})
        source = Cohort([cohort], patients, patient_pattern, positive)
        result = evaluate_model(
            model, source, output, device=device, skip_seen=skip_seen, seed=seed, overwrite=overwrite
        )
        counts = result.accounting.format_lines()
        print_metrics(result.metrics, [*result.remarks, result.summary, *counts, report_line])
        return

    from pcadetect.cli.display import show_count_progress
    from pcadetect.validation.pipeline import PipelineOptions, evaluate_pipeline

    check_options(model, (), {"patients": patients, "patient-pattern": patient_pattern, "positive": positive})
    if skip_seen and allow_seen:
        raise InputError("--skip-seen leaves training patients out, and --allow-seen scores them. Give one.")
    options = PipelineOptions(
        _build_pipeline_fields(models, rules, experimental=experimental),
        "skip" if skip_seen else "allow" if allow_seen else "refuse",
        workers,
        scheduler,
        device,
        seed,
        overwrite,
    )
    with show_count_progress("studies") as progress:
        evaluation = evaluate_pipeline(cohort, output, options, progress)
    if rows := evaluation.overall.format_rows(without_failures=False):
        print_table(rows)
    for line in (*evaluation.remarks, *evaluation.accounting.format_lines(), report_line):
        print_line(line)


def _build_pipeline_fields(
    models: list[str] | None, rules: Path | None, *, experimental: bool
) -> dict[str, Any]:
    """Return the fields that every study's Request gets."""
    fields = build_request_fields(models=models, rules=rules and rules.absolute(), experimental=experimental)
    # Worker processes can have a different working directory.
    fields["models"] = {name: Path(path).absolute() for name, path in fields["models"].items()}
    # Unset, an outdated result would keep the models that it was made with.
    fields["shipped_models"] = [name for name in RUN_MODELS if name not in fields["models"]]
    return fields

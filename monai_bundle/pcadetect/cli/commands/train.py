"""`pcadetect train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pcadetect.cli import model_options
from pcadetect.cli.column_map import ColumnMap
from pcadetect.contract.methods import METHOD_SPECS
from pcadetect.errors import InputError
from pcadetect.methods.registry import check_options, get_method_spec, get_trainer


def _create_radiomics_option(text: str) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="For radiomics and grade")


def _create_method_option(name: str, text: str, **settings: Any) -> typer.models.OptionInfo:
    """Create option `--name`, whose help lists the methods that take it."""
    methods = ", ".join(method for method, spec in METHOD_SPECS.items() if name in spec.train_options)
    return typer.Option(f"--{name}", help=f"For {methods}: {text}", **settings)


def train(
    method: Annotated[str, typer.Argument(help=f"One of: {', '.join(METHOD_SPECS)}.")],
    cohorts: Annotated[
        list[Path], typer.Argument(help="Cohort tables, public data sets as downloaded, or class folders.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model folder to write.")],
    label: model_options.Label = None,
    positive: model_options.Positive = None,
    time: model_options.Time = None,
    horizon: model_options.Horizon = None,
    task: Annotated[
        str | None,
        typer.Option(help="significant, tumour, grade, grade-2, grade-3 or grade-4+, as the method allows."),
    ] = None,
    sequences: Annotated[
        str | None, typer.Option(help="Such as t2+adc. By default, those of the table.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(help="For clinical and report-text: such as age+psa, or all.")
    ] = None,
    steps: Annotated[int | None, _create_method_option("steps", "steps for each network.", min=1)] = None,
    start_from: Annotated[
        str | None, _create_method_option("from", "fine-tune `shipped`, or a folder.", metavar="MODEL")
    ] = None,
    reseat_masks: Annotated[
        bool,
        _create_method_option("reseat-masks", "with --from, move training masks that lie off their gland."),
    ] = False,
    expert_cohorts: Annotated[
        list[Path] | None,
        _create_method_option(
            "expert-masks", "a further cohort, whose masks experts drew. It counts double.", metavar="COHORT"
        ),
    ] = None,
    settings: model_options.Settings = None,
    public_ids: Annotated[
        bool,
        typer.Option(
            help="The ids in `patient` are public, so the model may keep their hashes for `evaluate`."
        ),
    ] = False,
    device: model_options.Device = "auto",
    seed: model_options.Seed = 0,
    overwrite: model_options.Overwrite = False,
    patients: model_options.Patients = None,
    patient_pattern: model_options.PatientPattern = None,
    features: Annotated[
        str | None, _create_radiomics_option("Some of histogram+cooccurrence+intensity+location.")
    ] = None,
    region: Annotated[
        str | None, _create_radiomics_option("point (a 10 mm disc; the default) or outline.")
    ] = None,
    selector: Annotated[str | None, _create_radiomics_option("lasso (the default) or rfe.")] = None,
    classifier: Annotated[str | None, _create_radiomics_option("svm (the default) or forest.")] = None,
    balance: Annotated[str | None, _create_radiomics_option("weights, oversample or none.")] = None,
    search: Annotated[str | None, _create_radiomics_option("full (the default) or quick.")] = None,
    column_map: ColumnMap = None,
) -> None:
    """Cross-validate a method by patient, fit it, and write a model folder with its report."""
    options = model_options.merge_method_options(
        settings,
        label=label,
        positive=positive,
        time=time,
        horizon=horizon,
        task=task,
        sequences=sequences,
        columns=columns,
        features=features,
        region=region,
        selector=selector,
        classifier=classifier,
        balance=balance,
        search=search,
    )
    supported = get_method_spec(method).train_options
    flags: dict[str, Any] = {
        "steps": steps,
        "from": start_from,
        "reseat-masks": reseat_masks,
        "overwrite": overwrite,
    }
    flags |= {"expert-masks": expert_cohorts}
    check_options(method, supported, flags | {"patients": patients, "patient-pattern": patient_pattern})
    if "set" not in supported:
        check_options(method, (), dict.fromkeys(options, True))
    if reseat_masks and not start_from:
        raise InputError("--reseat-masks needs --from. Add that, or leave it out.")
    from pcadetect.workflows.cohorts import Cohort

    arguments: dict[str, Any] = {
        "overwrite": overwrite,
        "start_from": start_from,
        "reseat_masks": reseat_masks,
    }
    arguments |= {"expert_cohorts": expert_cohorts}
    result = get_trainer(method)(
        method,
        Cohort(cohorts, patients, patient_pattern, positive),
        output,
        options | ({"steps": str(steps)} if steps else {}),
        public_ids=public_ids,
        device=device,
        seed=seed,
        **{name: value for name, value in arguments.items() if value},
    )
    if result:
        model_options.print_metrics(*result)

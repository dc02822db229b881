"""The trainer of all classifiers."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from pcadetect import __version__
from pcadetect.datasets.tables import write_csv
from pcadetect.evaluation import metrics
from pcadetect.evaluation.case_rows import build_case_rows, describe_examples, require_examples
from pcadetect.evaluation.examples import Examples
from pcadetect.evaluation.folds import assign_folds, group_matched_patients, list_fold_splits, split_hold_out
from pcadetect.evaluation.intervals import Estimate, bootstrap_interval
from pcadetect.evaluation.page import Section
from pcadetect.evaluation.report import build_stability_section, write_report
from pcadetect.filesystem.outputs import check_output_directory, check_output_file, stage_outputs
from pcadetect.findings.result import ModelInfo
from pcadetect.methods.card import CARD_FILE, ModelCard
from pcadetect.methods.cross_validation import Splits, cross_validate
from pcadetect.methods.follow_up import (
    RISK_OFFSET,
    fit_risk_offset,
    resolve_follow_up_options,
)
from pcadetect.methods.follow_up_folds import predict_fold_risks
from pcadetect.methods.held_out import count_examples, describe_performance, score_predictions
from pcadetect.methods.interface import Method, get_classifier_class
from pcadetect.methods.model_storage import hash_files
from pcadetect.methods.training_patients import compute_training_hashes, get_cases_path
from pcadetect.workflows.cohorts import Cohort

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "imbalanced-learn", "SimpleITK", "torch")


def train_model(
    name: str,
    cohort: Cohort,
    output: Path,
    options: Mapping[str, str],
    *,
    test_fraction: float | None = None,
    public_ids: bool = False,
    device: str = "cpu",
    seed: int = 0,
    overwrite: bool = False,
) -> tuple[dict[str, Estimate], list[str]]:
    """Cross-validate a method, fit it on all the cases, and write its directory.

    Return the metrics and the summary lines. With `test_fraction`, one split by patient replaces the folds.
    """
    method_class = get_classifier_class(name)
    check_output_directory(output, CARD_FILE, overwrite=overwrite)
    check_output_file(get_cases_path(output), overwrite=overwrite, inputs=cohort.paths)
    cases = cohort.read(method_class, [options["label"]] if "label" in options else [], used=["fold"])
    method = method_class.from_options(cases, resolve_follow_up_options(cases, options)).to_device(device)
    examples = require_examples(method.examples(cases, labelled=True), cohort.paths)
    folds = assign_folds(examples.cases, examples.labels, seed=seed)
    test_splits = list_fold_splits(folds)
    if test_fraction:
        groups = group_matched_patients(examples.cases)
        test_splits = [split_hold_out(groups, examples.labels, test_fraction, seed)]
        folds = np.zeros_like(folds)
    result = cross_validate(method, examples, test_splits, seed)
    tested = examples.take(result.rows)
    test = score_predictions(method.task, tested, result.predicted, seed)
    if method.scores_slices:
        test.figures.update(_compute_slice_metrics(examples, result.models, test_splits, seed))
    model = method.fit(examples, seed)
    by_fold = dict(zip(np.unique(folds).tolist(), result.models, strict=True))
    extra = model.evaluate_folds(result.models, [examples.take(rows) for _, rows in test_splits])
    performance = describe_performance(test, "tested" if test_fraction else "cross-validated by patient")
    risks = None
    training: dict[str, Any] = count_examples(examples) | {"folds": len(result.models), "seed": seed}
    if method.config.time:
        lost = method.read_lost_examples(cases)
        risks = predict_fold_risks(method.config, examples, lost, test_splits, result)
        test.figures.update(risks.estimate_metrics(seed))
        performance += f" {risks.describe_c_index(test.figures)}"
        training |= {RISK_OFFSET: fit_risk_offset(method.config, examples, lost)}
    sections = [
        *([risks.build_section()] if risks else []),
        *extra.sections,
        *model.build_report_sections(examples, result.models, seed),
        *_build_settings_sections(model, by_fold, examples),
    ]

    required_metrics = {metrics.get_primary_metric(method.task), "slice_auc"} & test.figures.keys()
    beats_chance = all(test.figures[metric].low > metrics.CHANCE[metric] for metric in required_metrics)
    with stage_outputs(output) as directory:
        model.save(directory)
        card = ModelCard(
            method=name,
            info=ModelInfo(
                version=__version__,
                sha256=hash_files(directory, model.files),
                performance=f"{performance} {extra.performance}".strip(),
                experimental=model.always_experimental or not (beats_chance and examples.by_patient),
            ),
            settings=model.settings,
            tuned=model.get_tuned_settings(),
            selected=model.get_selected_features(),
            training=training,
            versions={"pcadetect": __version__} | {library: version(library) for library in _LIBRARIES},
            figures=test.figures | dict(extra.metrics),
            public_ids=public_ids,
            seen=compute_training_hashes(examples, public_ids=public_ids),
        )
        card.write(directory)
        status = ["The model is experimental."] if card.info.experimental else []
        summary = " ".join([card.info.performance, *status, *model.remarks])
        write_report(directory, method.task.label, summary, test, sections)
    with stage_outputs(get_cases_path(output).parent) as directory:
        columns = {"patient": np.array(tested.patients), "fold": folds[result.rows], "label": tested.labels}
        rows = build_case_rows(method.task, tested, result.predicted, **columns)
        rows = risks.merge_case_rows(rows) if risks else rows
        untested = examples.take(np.setdiff1d(np.arange(len(examples)), result.rows)).cases
        rows += [{"case": case.case, "patient": case.patient, "note": "not tested"} for case in untested]
        write_csv(directory / get_cases_path(output).name, rows)
    locations = (
        f"The model and its report are in {output}. "
        f"Its cases, not for sharing, are in {get_cases_path(output)}."
    )
    return test.figures, [*describe_examples(tested), summary, locations]


def _compute_slice_metrics(
    examples: Examples, models: Sequence[Method], test_splits: Splits, seed: int
) -> dict[str, Estimate]:
    """Score the slices of each test fold's patients, unless the rows are those slices already."""
    parts = [
        model.expand_to_slices(examples.take(test))
        for model, (_, test) in zip(models, test_splits, strict=True)
    ]
    if not any(map(len, parts)) or not any(case.point for case in examples.cases):
        return {}
    scores = np.concatenate(
        [
            model.predict(part).probabilities[:, 1]
            for model, part in zip(models, parts, strict=True)
            if len(part)
        ]
    )
    labels, patients = (
        np.concatenate([part.labels for part in parts]),
        [patient for part in parts for patient in part.patients],
    )
    return {
        "slice_auc": bootstrap_interval(
            lambda rows: metrics.compute_roc_auc(labels[rows], scores[rows]), patients, seed=seed
        )
    }


def _build_settings_sections(
    model: Method, by_fold: Mapping[int, Method], examples: Examples
) -> list[Section]:
    """Describe the hyperparameters and features that the model and its fold models selected."""
    fitted = {"All cases": model} | {f"Fold {fold}": fitted_model for fold, fitted_model in by_fold.items()}
    tuned = [
        {"Fitted for": name, "Chosen on its inner folds": _format_settings(fitted_model.get_tuned_settings())}
        for name, fitted_model in fitted.items()
    ]
    sections = [
        Section("Settings", _format_settings(model.settings), tuned if model.get_tuned_settings() else [])
    ]
    if model.get_selected_features():
        selections = [fitted_model.get_selected_features() for fitted_model in by_fold.values()]
        sections.insert(
            0, build_stability_section(model.get_selected_features(), selections, len(examples.names))
        )
    return sections


def _format_settings(settings: Mapping[str, Any]) -> str:
    texts = {
        name: "+".join(map(str, value)) if isinstance(value, list) else value
        for name, value in settings.items()
    }
    return ", ".join(f"{name} = {text}" for name, text in texts.items() if text is not None)

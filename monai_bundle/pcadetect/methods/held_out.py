"""Scoring a classifier's predictions for patients outside its training set."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation import metrics
from pcadetect.evaluation.accounting import TRAINING_PATIENT, Accounting
from pcadetect.evaluation.case_rows import NO_IDS_WARNING, build_case_rows, describe_examples
from pcadetect.evaluation.examples import Examples, Failure, Predictions, Task
from pcadetect.evaluation.page import Section
from pcadetect.evaluation.report import HeldOutResult, write_report
from pcadetect.methods.base import Evaluation
from pcadetect.methods.card import ModelCard
from pcadetect.methods.config import MethodConfig
from pcadetect.methods.follow_up import RISK_OFFSET, Risks
from pcadetect.methods.training_patients import find_training_rows, read_training_patients


def evaluate_classifier(
    task: Task,
    cases: Sequence[Case],
    examples: Examples,
    predict: Callable[[Examples], Predictions],
    card: ModelCard,
    *,
    skip_seen: bool,
    seed: int,
    follow_up: tuple[MethodConfig, Examples | None] | None = None,
) -> Evaluation:
    """Score `predict` on `examples`. Training patients are an InputError, or with `skip_seen` excluded.

    `follow_up` has the config of a censored label, and the examples that were lost before its horizon.
    """
    config, lost = follow_up or (None, None)
    subsets = [examples, lost] if lost else [examples]
    patients = {patient for subset in subsets for patient in subset.patients}
    training_patients = [
        *{
            patient
            for subset in subsets
            for patient in compress(subset.patients, find_training_rows(card, subset))
        }
    ]
    is_training_row, training_patient_count = (
        np.isin(examples.patients, training_patients),
        len(training_patients),
    )
    if is_training_row.all() or (training_patients and not skip_seen):
        raise InputError(
            f"The model was trained on {training_patient_count} of the "
            f"{len(patients)} patients of {examples.cases[0].table}, "
            "going by their ids or images, so its figures on them would be no test. "
            + (
                "Its own report has the cross-validated figures. "
                if is_training_row.all()
                else "Leave them out with --skip-seen. "
            )
            + "If other men only share their ids, add a prefix in `patient`."
        )
    left_out = [
        Failure(case, TRAINING_PATIENT)
        for subset in subsets
        for case in compress(subset.cases, np.isin(subset.patients, training_patients))
    ]
    examples = examples.take(np.flatnonzero(~is_training_row))
    test = score_predictions(task, examples, predict(examples), seed)
    summary = describe_performance(test, "tested") + (
        f" {training_patient_count} training patients were left out." if training_patient_count else ""
    )
    rows = build_case_rows(task, examples, test.predicted, label=examples.labels)[: len(examples)]
    scored, failures, sections = (
        examples.cases,
        examples.failures,
        [Section("In training", card.info.performance)],
    )
    if config:
        parts = [(examples, test.predicted)]
        if lost is not None:
            failures = failures + lost.failures
            if lost := lost.take(np.flatnonzero(~np.isin(lost.patients, training_patients))):
                parts.append((lost, predict(lost)))
        risks = Risks.from_predictions(config, parts, card.training[RISK_OFFSET])
        test.figures.update(risks.estimate_metrics(seed))
        summary += f" {risks.describe_c_index(test.figures)}"
        rows, scored, sections = risks.merge_case_rows(rows), risks.cases, [risks.build_section(), *sections]
    accounting = Accounting(cases, scored, failures, left_out)
    by_id = examples.by_patient and (card.public_ids or bool(read_training_patients(card)))
    if not by_id:
        summary += (
            " The ids could not be checked: these cases have none, or the model's table of cases is not "
            "beside it or has none. So a training patient is known only by identical images. "
            "Make sure that these are other men."
        )
    counts = count_examples(examples)
    counts |= {"training_patients_left_out": training_patient_count, "checked_by_id": by_id}
    return Evaluation(
        summary,
        test.figures,
        counts,
        rows,
        partial(
            write_report,
            title=f"{task.label}: a test",
            summary=summary,
            test=test,
            extra_sections=sections,
            accounting=accounting,
        ),
        accounting,
        describe_examples(examples),
    )


def score_predictions(task: Task, examples: Examples, predicted: Predictions, seed: int) -> HeldOutResult:
    estimates = metrics.estimate_metrics(task, examples.labels, predicted, examples.patients, seed=seed)
    return HeldOutResult(task, examples, predicted, estimates)


def count_examples(examples: Examples) -> dict[str, int]:
    return {
        "cases": len(set(examples.cases)),
        "patients": len(set(examples.patients)),
        "failed": len(examples.failures),
        "unlabelled": examples.unlabelled,
    }


def describe_performance(test: HeldOutResult, protocol: str) -> str:
    name, counts = metrics.get_primary_metric(test.task), count_examples(test.examples)
    metric_text = f"{metrics.TITLES[name]} {test.figures[name]}"
    if not test.examples.by_patient:
        return f"{metric_text} on {counts['cases']} cases. {NO_IDS_WARNING}"
    slices = f" For single slices, {test.figures['slice_auc']}." if "slice_auc" in test.figures else ""
    rows_are_slices = len(test.examples) > counts["cases"] and test.examples.inputs.dtype == object
    size = f"{len(test.examples)} slices" if rows_are_slices else f"{counts['cases']} cases"
    return f"{metric_text}, {protocol} on {size} of {counts['patients']} men.{slices}"

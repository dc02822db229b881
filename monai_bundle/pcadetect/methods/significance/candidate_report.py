"""The nested test of what a run delivers: an ensemble's candidates, and their probabilities."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from pcadetect.evaluation.intervals import Estimate, bootstrap_interval, bootstrap_mean, format_metric_rows
from pcadetect.evaluation.page import Section
from pcadetect.methods.detector.inference import HIT_RATE
from pcadetect.methods.interface import ExtraResults
from pcadetect.methods.significance.candidates import (
    Detections,
    compute_candidate_weights,
    score_candidates,
    select_studies,
)

_TITLE = "On the detector's own candidates"
_FALSE_LESIONS = "False lesions per whole study"
_BIN_EDGES = (0, 0.15, 0.35, 0.6, 1)


class HeldOutFold(NamedTuple):
    """A test fold's detections, with the threshold and the stacking model of the other folds."""

    detections: list[Detections]
    threshold: float
    combine_scores: Callable[[float, float], float]


def evaluate_candidates(folds: Sequence[HeldOutFold], false_lesions_per_study: float) -> ExtraResults:
    cancers = [
        (row.case.patient, row.is_hit(fold.threshold))
        for fold in folds
        for row in fold.detections
        if row.case.point and row.case.significant
    ]
    studies = [
        (row.case.patient, int((row.list_false_peaks() >= fold.threshold).sum()))
        for fold in folds
        for row in select_studies(fold.detections)
    ]
    scored = [
        (candidate, fold.combine_scores(candidate.peak, candidate.radiomics))
        for fold in folds
        for candidate in score_candidates(fold.detections, fold.threshold)
    ]
    if not (cancers and studies and scored):
        return ExtraResults(sections=[Section(_TITLE, "The test folds have no candidates in whole studies.")])
    candidates, probabilities = [row[0] for row in scored], np.array([row[1] for row in scored])
    labels = np.array([candidate.is_cancer for candidate in candidates])
    patients = np.array([candidate.patient for candidate in candidates])
    patient_count = len({row.case.patient for fold in folds for row in fold.detections})
    weights = compute_candidate_weights(candidates, patient_count, false_lesions_per_study)

    def estimate_mean(values: np.ndarray, mask: np.ndarray, weights: np.ndarray = weights) -> Estimate:
        return bootstrap_interval(
            lambda rows: np.average(values[mask][rows], weights=weights[mask][rows]), patients[mask].tolist()
        )

    def estimate(statistic: Callable[..., float], scores: np.ndarray) -> Estimate:
        return bootstrap_interval(
            lambda rows: (
                statistic(labels[rows], scores[rows], sample_weight=weights[rows])
                if 0 < labels[rows].mean() < 1
                else np.nan
            ),
            patients.tolist(),
            resample_count=300,
        )

    everything = np.ones(len(labels), bool)
    metrics = {
        HIT_RATE: _estimate_row_mean(cancers),
        _FALSE_LESIONS: _estimate_row_mean(studies),
        "AUC on candidates": estimate(roc_auc_score, probabilities),
        "AUC on candidates, of the peak alone": estimate(
            roc_auc_score, np.array([c.peak for c in candidates])
        ),
        "Calibration slope on candidates": estimate(_fit_slope, probabilities),
        "Mean probability of candidates": estimate_mean(probabilities, everything),
        "Fraction of candidates that is cancer": estimate_mean(labels, everything),
    }
    groups = {
        f"Probability {low:g} to {high:g}": ((probabilities > low) & (probabilities <= high), weights)
        for low, high in pairwise(_BIN_EDGES)
    }
    groups["In whole studies"] = np.array([c.is_in_study for c in candidates]), np.ones(len(labels))
    rows = [
        {
            "Candidates": name,
            "Count": int(mask.sum()),
            "Mean probability": str(estimate_mean(probabilities, mask, group_weights)),
            "Share that is cancer": str(estimate_mean(labels, mask, group_weights)),
        }
        for name, (mask, group_weights) in groups.items()
        if mask.any()
    ]
    performance = (
        f"On {len(labels)} of the detector's own candidates, AUC {metrics['AUC on candidates']} and "
        f"calibration slope {metrics['Calibration slope on candidates']}."
    )
    text = (
        "A test fold is scored by an ensemble of detectors, a threshold and a calibration that never saw it. "
        f"There are {len(cancers)} significant findings, {len(studies)} whole studies and {len(labels)} "
        "candidates. False candidates away from findings are weighted to their rate in whole studies."
    )
    sections = [
        Section(_TITLE, text, format_metric_rows(metrics)),
        Section("Calibration on candidates", "In a calibrated model, each line's two figures agree.", rows),
    ]
    return ExtraResults(metrics, performance, sections)


def _estimate_row_mean(rows: Sequence[tuple[str | None, float]]) -> Estimate:
    return bootstrap_mean(np.array([value for _, value in rows]), [str(patient) for patient, _ in rows])


def _fit_slope(labels: np.ndarray, probabilities: np.ndarray, sample_weight: np.ndarray) -> float:
    model = LogisticRegression(C=1000).fit(logit(probabilities)[:, None], labels, sample_weight)
    return float(model.coef_[0, 0])

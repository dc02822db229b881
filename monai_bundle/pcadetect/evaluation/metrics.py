"""Classification metrics. Each is NaN where undefined, and fast enough to bootstrap."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit, logit

from pcadetect.evaluation.examples import Predictions, Task, average_by_patient
from pcadetect.evaluation.intervals import Estimate, bootstrap_interval

Statistic = Callable[[np.ndarray], float]
"""Maps row indices to the value of a metric on those rows."""

TITLES = {
    "auc": "AUC",
    "quadratic_kappa": "Quadratic kappa",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "accuracy": "Accuracy",
    "kappa": "Kappa",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "c_index": "C-index",
    "gleason_c_index": "C-index of the Gleason score alone",
    "c_index_gain": "C-index less the Gleason score's",
    "slice_auc": "AUC of single slices",
    "patient_auc": "AUC of patients' mean scores",
    "patient_quadratic_kappa": "Quadratic kappa of patients' mean scores",
}
CHANCE = {"auc": 0.5, "slice_auc": 0.5, "quadratic_kappa": 0.0}


def get_primary_metric(task: Task) -> str:
    """Return the name of the metric that ranks the models of `task`."""
    return "auc" if task.binary else "quadratic_kappa"


def compute_roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve, for labels of 0 and 1. A tie counts half."""
    positive = np.asarray(labels, dtype=bool)
    cases, controls = np.asarray(scores)[positive], np.sort(np.asarray(scores)[~positive])
    if not cases.size or not controls.size:
        return np.nan
    below = np.searchsorted(controls, cases, "left") + np.searchsorted(controls, cases, "right")
    return float(below.sum() / (2 * cases.size * controls.size))


def compute_confusion_matrix(labels: np.ndarray, decisions: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Count the rows by true class (axis 0) and predicted class (axis 1)."""
    cells = np.searchsorted(classes, labels) * len(classes) + np.searchsorted(classes, decisions)
    return np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)


def compute_kappa(counts: np.ndarray, *, quadratic: bool = False) -> float:
    """Return Cohen's kappa of a confusion matrix."""
    steps = np.subtract.outer(*[np.arange(len(counts))] * 2)
    cost = steps**2 if quadratic else steps != 0
    expected_cost = (cost * np.outer(counts.sum(1), counts.sum(0))).sum() / counts.sum()
    return float(1 - (cost * counts).sum() / expected_cost) if expected_cost else np.nan


def compute_net_benefit(labels: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return (true positives - false positives * odds) / row count, for each of `thresholds`."""
    is_positive = probabilities >= thresholds[:, None]
    true_rate, false_rate = ((is_positive & (labels == label)).mean(1) for label in (1, 0))
    return true_rate - false_rate * thresholds / (1 - thresholds)


def compute_calibration_slope(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the slope of a logistic regression of the labels on the logits. Below 1 is overconfident."""
    x = np.column_stack([logit(probabilities.clip(1e-6, 1 - 1e-6)), np.ones(len(labels))])
    weights = np.zeros(2)
    for _ in range(25):  # Newton's method
        fitted = expit(x @ weights)
        hessian = x.T * (fitted * (1 - fitted)) @ x
        if np.linalg.det(hessian) < 1e-9:  # The classes are separated, or the probabilities all the same.
            break
        weights += (step := np.linalg.solve(hessian, x.T @ (labels - fitted)))
        if np.abs(step).max() < 1e-4:
            return float(weights[0])
    return np.nan


def build_calibration_statistics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, Statistic]:
    errors = probabilities - labels
    return {
        "Brier score": lambda rows: (errors[rows] ** 2).mean(),
        "Calibration slope": lambda rows: compute_calibration_slope(labels[rows], probabilities[rows]),
        "Predicted minus observed": lambda rows: errors[rows].mean(),
    }


def build_statistics(task: Task, labels: np.ndarray, predicted: Predictions) -> dict[str, Statistic]:
    """Return each metric as a function of row indices.

    With more than two classes, one-vs-rest metrics are averaged over the classes in `labels`.
    """
    truth = labels[:, None] == np.array(task.classes)
    class_indices = [1] if task.binary else np.flatnonzero(truth.any(0)).tolist()

    def count_confusion(rows: np.ndarray) -> np.ndarray:
        return compute_confusion_matrix(labels[rows], predicted.decisions[rows], task.classes)

    def build_rate(formula: Callable[..., tuple[np.ndarray, np.ndarray]]) -> Statistic:
        def compute_rate(rows: np.ndarray) -> float:
            table = count_confusion(rows)
            hits, true, positive = table.diagonal(), table.sum(1), table.sum(0)
            numerator, denominator = formula(hits, true, positive, len(rows))
            return _average_defined(
                [numerator[index] / denominator[index] for index in class_indices if denominator[index]]
            )

        return compute_rate

    def compute_auc(rows: np.ndarray) -> float:
        return _average_defined(
            [
                compute_roc_auc(truth[rows, index], predicted.probabilities[rows, index])
                for index in class_indices
            ]
        )

    errors = (predicted.probabilities - truth) ** 2
    functions: dict[str, Statistic] = {
        "quadratic_kappa": lambda rows: compute_kappa(count_confusion(rows), quadratic=True),
        "auc": compute_auc,
        "sensitivity": build_rate(lambda hits, true, positive, total: (hits, true)),
        "specificity": build_rate(
            lambda hits, true, positive, total: (total - true - positive + hits, total - true)
        ),
        "precision": build_rate(lambda hits, true, positive, total: (hits, positive)),
        "f1": build_rate(lambda hits, true, positive, total: (2 * hits, true + positive)),
        "accuracy": lambda rows: np.mean(labels[rows] == predicted.decisions[rows]),
        "kappa": lambda rows: compute_kappa(count_confusion(rows)),
        "brier": lambda rows: errors[rows, 1].mean() if task.binary else errors[rows].sum(1).mean(),
        "calibration_slope": lambda rows: compute_calibration_slope(
            labels[rows], predicted.probabilities[rows, 1]
        ),
    }
    del functions["quadratic_kappa" if task.binary else "calibration_slope"]
    return functions


def estimate_metrics(
    task: Task, labels: np.ndarray, predicted: Predictions, patients: Sequence[str], *, seed: int = 0
) -> dict[str, Estimate]:
    """Return every metric with its interval from a bootstrap over patients."""
    functions = build_statistics(task, labels, predicted)
    estimates = {
        name: bootstrap_interval(statistic, patients, seed=seed) for name, statistic in functions.items()
    }
    if task.pools_patients and len(set(patients)) < len(patients):
        order = np.argsort(-labels)
        names, first_indices = np.unique(np.asarray(patients)[order], return_index=True)
        rows, metric = order[first_indices], get_primary_metric(task)
        means = average_by_patient(predicted.probabilities, patients)[rows]
        pooled = Predictions(means, np.array(task.classes)[means.argmax(axis=1)])
        statistic = build_statistics(task, labels[rows], pooled)[metric]
        estimates[f"patient_{metric}"] = bootstrap_interval(statistic, names.tolist(), seed=seed)
    return estimates


def _average_defined(values: Sequence[float]) -> float:
    defined = [value for value in values if not np.isnan(value)]
    return sum(defined) / len(defined) if defined else np.nan

"""A model's report. It names no case and no file, so it can be shared with the model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pcadetect.datasets.tables import write_csv
from pcadetect.evaluation import plots
from pcadetect.evaluation.accounting import Accounting
from pcadetect.evaluation.examples import Examples, Failure, Predictions, Task
from pcadetect.evaluation.feature_statistics import ALPHA, compute_feature_statistics
from pcadetect.evaluation.intervals import RESAMPLE_COUNT, Estimate, format_metric_rows
from pcadetect.evaluation.metrics import TITLES, build_statistics, compute_confusion_matrix
from pcadetect.evaluation.page import Section, write_page

_BY_CLASS = ("precision", "sensitivity", "accuracy", "f1", "kappa")


@dataclass(frozen=True)
class HeldOutResult:
    """Predictions for patients outside the model's training set."""

    task: Task
    examples: Examples
    predicted: Predictions
    figures: dict[str, Estimate]


def write_report(
    directory: Path,
    title: str,
    summary: str,
    test: HeldOutResult,
    extra_sections: Sequence[Section] = (),
    accounting: Accounting | None = None,
) -> None:
    """Write `report.html`, its plots and `statistics.csv`."""
    examples = test.examples
    counts = ", ".join(
        f"{count} of class {name}" for name, count in sorted(Counter(examples.labels.tolist()).items())
    )
    metrics_section = Section(
        "Figures",
        " ".join([summary, f"There are {counts}.", *examples.remarks])
        + f" Intervals come from {RESAMPLE_COUNT} resamplings of the patients. "
        + (
            "The confusion matrix shows the model's own decisions."
            if test.task.binary
            else "AUC, sensitivity, specificity, precision and F1 are means of each class against the rest."
        ),
        format_metric_rows({TITLES[name]: estimate for name, estimate in test.figures.items()}),
    )
    sections = [
        metrics_section,
        _build_plots_section(test),
        *extra_sections,
        accounting.build_section()
        if accounting
        else build_failures_section(examples.failures, examples.unlabelled),
    ]
    if not test.task.binary:
        sections.insert(1, build_class_section("Each class", test.task, examples.labels, test.predicted))
    if examples.names:
        rows = compute_feature_statistics(examples.names, examples.inputs, examples.labels)
        write_csv(directory / "statistics.csv", rows)
        sections.append(_build_statistics_section(rows, np.unique(examples.labels)))
    write_page(directory, title, sections)


def build_class_section(title: str, task: Task, labels: np.ndarray, predicted: Predictions) -> Section:
    """Tabulate each class against the rest."""
    rows = []
    for name in np.unique(labels).tolist():
        decided = (predicted.decisions == name).astype(int)
        functions = build_statistics(
            Task(label=""), (labels == name).astype(int), Predictions(np.eye(2)[decided], decided)
        )
        values = {metric: functions[metric](np.arange(len(labels))) for metric in _BY_CLASS}
        cells = {
            TITLES[metric]: "" if np.isnan(value) else f"{value:.2f}" for metric, value in values.items()
        }
        rows.append({"Class": name, "Rows": int((labels == name).sum())} | cells)
    return Section(title, "Each class against the rest. Sensitivity is recall.", rows)


def build_stability_section(
    final: Sequence[str], by_fold: Sequence[Sequence[str]], feature_count: int
) -> Section:
    """Show which features the model kept, and how often the folds' models did."""
    fold_counts = Counter(name for names in by_fold for name in names)
    index = compute_selection_stability(by_fold, feature_count)
    rows = [
        {
            "Feature": name,
            "In the model": "yes" if name in final else "",
            "Folds": f"{fold_counts[name]} of {len(by_fold)}",
        }
        for name in sorted({*final, *fold_counts}, key=lambda name: (-fold_counts[name], name))
    ]
    text = f"The model keeps {len(final)} of {feature_count} features."
    if not np.isnan(index):
        text += f" Stability across the folds: {index:.2f} (1 is the same set each time, 0 is chance)."
    return Section("Selected features", text, rows)


def compute_selection_stability(by_fold: Sequence[Sequence[str]], feature_count: int) -> float:
    """Return Nogueira's index: 1 - (selection variance) / (variance of random selection)."""
    frequencies = np.array(list(Counter(name for names in by_fold for name in names).values())) / len(by_fold)
    selected_fraction = frequencies.sum() / feature_count
    variance = (frequencies * (1 - frequencies)).sum() / feature_count * len(by_fold) / (len(by_fold) - 1)
    return (
        float(1 - variance / (selected_fraction * (1 - selected_fraction)))
        if 0 < selected_fraction < 1
        else np.nan
    )


def build_failures_section(failures: Sequence[Failure], unlabelled: int) -> Section:
    """Count the cases that are excluded from the metrics, by cause."""
    causes = Counter(failure.cause for failure in failures)
    return Section(
        "Cases left out",
        f"{len(failures)} failed, and {unlabelled} have no label for this task."
        + (" The table of cases names those that failed." if failures else ""),
        [{"Cause": cause, "Cases": count} for cause, count in causes.most_common()],
    )


def _build_plots_section(test: HeldOutResult) -> Section:
    task, labels, probabilities = test.task, test.examples.labels, test.predicted.probabilities
    truth = labels[:, None] == np.array(task.classes)
    if task.binary:
        curves = {"Model": (truth[:, 1], probabilities[:, 1])}
        calibration = plots.plot_calibration(truth[:, 1], probabilities[:, 1])
    else:
        curves = {
            f"{name} against the rest": (truth[:, i], probabilities[:, i])
            for i, name in enumerate(task.classes)
        }
        calibration = plots.plot_calibration(truth.ravel(), probabilities.ravel())
    counts = compute_confusion_matrix(labels, test.predicted.decisions, task.classes)
    images = {
        "roc": plots.plot_roc(curves),
        "calibration": calibration,
        "confusion": plots.plot_confusion_matrix(counts, task.classes),
    }
    if task.binary:
        images["decision"] = plots.plot_decision_curve(labels, probabilities[:, 1])
    return Section(
        "Plots", "" if task.binary else "Calibration pools the probabilities of all classes.", plots=images
    )


def _build_statistics_section(rows: Sequence[Mapping[str, Any]], classes: np.ndarray) -> Section:
    def format_p_value(value: float) -> str:
        return "" if np.isnan(value) else f"{value:.2g}{' *' if value < ALPHA else ''}"

    def format_number(value: float) -> str:
        return "" if np.isnan(value) else np.format_float_positional(value, 3, fractional=False, trim="-")

    def format_quartiles(row: Mapping[str, Any], label: int) -> str:
        median, low, high = (format_number(row[f"{name}_{label}"]) for name in ("median", "q1", "q3"))
        return median and f"{median} ({low} to {high})"

    return Section(
        "Statistics of the features",
        f"Median and quartiles by class. The p-values have Holm's correction; * is below {ALPHA}. "
        "The tests take each row as independent. They played no part in selection.",
        [
            {"Feature": row["feature"]}
            | {f"Class {label}": format_quartiles(row, label) for label in classes}
            | {
                "Kruskal-Wallis p": format_p_value(row["kruskal_p_holm"]),
                "Spearman ρ": format_number(round(row["spearman_rho"], 2) + 0.0),
                "Spearman p": format_p_value(row["spearman_p_holm"]),
            }
            for row in rows
        ],
    )

"""The reports' plots, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binomtest
from sklearn.metrics import roc_curve

from pcadetect.evaluation.metrics import compute_net_benefit, compute_roc_auc

Curves = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""Maps a curve's name to its binary labels and its scores."""

CALIBRATION_BINS = 5
_MAX_CORRELATION_COLUMNS = 25


def plot_roc(curves: Curves) -> bytes:
    """Draw each curve that has both classes."""
    axes = _create_unit_axes("ROC", "1 − specificity", "Sensitivity")
    for name, (labels, scores) in curves.items():
        if not np.isnan(auc := compute_roc_auc(labels, scores)):
            axes.plot(*roc_curve(labels, scores)[:2], label=f"{name}: {auc:.2f}".replace("$", r"\$"))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(
            title="AUC", loc="upper center", bbox_to_anchor=(0.5, -0.15), fontsize="small", frameon=False
        )
    return _encode_png(axes)


def plot_survival(
    curves: Mapping[str, Any], censoring_times: Mapping[str, np.ndarray], time_name: str
) -> bytes:
    """Draw SciPy's Kaplan-Meier survival functions, with a tick at each censored row."""
    axes = _create_axes("Kaplan-Meier", time_name.replace("$", r"\$"), "Fraction without the event")
    for name, curve in curves.items():
        [line] = axes.step([0, *curve.quantiles], [1, *curve.probabilities], where="post", label=name)
        axes.plot(censoring_times[name], curve.evaluate(censoring_times[name]), "|", color=line.get_color())
    axes.set(xlim=(0, None), ylim=(0, 1.02))
    axes.legend(title="Predicted risk", loc="lower left", frameon=False)
    return _encode_png(axes)


def plot_froc(points: Sequence[tuple[float, ...]]) -> bytes:
    """Draw lesion sensitivity against false positives per study."""
    axes = _create_axes("FROC", "False lesions a study", "Sensitivity")
    axes.step(*np.transpose([(0, 0), *points]), where="post")
    axes.set(xlim=(0, 5), ylim=(0, 1.02))
    return _encode_png(axes)


def plot_calibration(labels: np.ndarray, probabilities: np.ndarray, title: str = "Calibration") -> bytes:
    """Draw the observed against the predicted fraction, in bins of equal size, with Wilson intervals."""
    axes = _create_unit_axes(title, "Predicted probability", "Observed share")
    groups = np.array_split(np.argsort(probabilities, kind="stable"), min(CALIBRATION_BINS, len(labels)))
    predicted = [probabilities[rows].mean() for rows in groups]
    bounds = [binomtest(int(labels[rows].sum()), len(rows)).proportion_ci(method="wilson") for rows in groups]
    axes.vlines(predicted, *np.transpose(bounds), alpha=0.5)
    axes.plot(predicted, [labels[rows].mean() for rows in groups], "o-")
    return _encode_png(axes)


def plot_confusion_matrix(counts: np.ndarray, classes: Sequence[int]) -> bytes:
    """Draw the counts, shaded by their fraction of the true class."""
    axes = _create_axes("Confusion", "Decided", "True")
    fractions = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    names = ["no", "yes"] if len(classes) == 2 else list(map(str, classes))
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if fractions[row, column] > 0.55 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    return _encode_png(axes)


def plot_decision_curve(labels: np.ndarray, probabilities: np.ndarray) -> bytes:
    """Draw the net benefit of the model, of treating all and of treating none."""
    axes, thresholds = (
        _create_axes("Decision curve", "Threshold probability", "Net benefit"),
        np.linspace(0.02, 0.6, 59),
    )
    axes.plot(thresholds, compute_net_benefit(labels, probabilities, thresholds), label="Model")
    axes.plot(
        thresholds, compute_net_benefit(labels, np.ones(len(labels)), thresholds), "--", label="Everybody"
    )
    axes.axhline(0, color="grey", linestyle=":", label="Nobody")
    axes.set_ylim(-0.2 * labels.mean() - 0.01, 1.1 * labels.mean() + 0.01)
    axes.legend(fontsize="small", frameon=False)
    return _encode_png(axes)


def plot_learning_curves(runs: Sequence[Sequence[Mapping[str, float]]], metric: str) -> bytes:
    """Draw the training and held-out `metric` against the epoch, as the mean over `runs`."""
    axes = _create_axes(metric.capitalize(), "Epoch", "")
    for split in ("training", "held-out"):
        if values := [
            [epoch[key] for epoch in run] for run in runs if (key := f"{split} {metric}") in run[0]
        ]:
            axes.plot(np.arange(len(values[0])) + 1, np.mean(values, axis=0), label=split.capitalize())
    axes.legend(fontsize="small", frameon=False)
    return _encode_png(axes)


def plot_importance(names: Sequence[str], values: np.ndarray) -> bytes:
    """Draw a bar for each feature, the first at the top."""
    axes = _create_axes("Importance", "", "", height=8)
    axes.barh(names[::-1], values[::-1])
    axes.tick_params(labelsize=7)
    axes.margins(y=0.01)
    return _encode_png(axes)


def plot_correlation(names: Sequence[str], values: np.ndarray) -> bytes:
    """Draw a correlation heat map of the columns that correlate most with the last one."""
    table = pd.DataFrame(values)
    selected = sorted(table.corrwith(table.iloc[:, -1]).abs().nlargest(_MAX_CORRELATION_COLUMNS).index)
    correlations, titles = (
        table[selected].corr().to_numpy(),
        [names[index][:24].replace("$", r"\$") for index in selected],
    )
    axes = _create_axes("Correlation", "", "")
    axes.figure.colorbar(axes.imshow(correlations, cmap="RdBu_r", vmin=-1, vmax=1), shrink=0.7)
    axes.set_xticks(range(len(selected)), titles, rotation=90, fontsize=7)
    axes.set_yticks(range(len(selected)), titles, fontsize=7)
    for (row, column), value in np.ndenumerate(correlations if len(selected) <= 8 else np.empty((0, 0))):
        colour = "white" if abs(value) > 0.6 else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=7, color=colour)
    return _encode_png(axes)


def _create_axes(title: str, x_label: str, y_label: str, height: float = 4) -> Axes:
    return Figure(figsize=(4, height)).add_subplot(title=title, xlabel=x_label, ylabel=y_label)


def _create_unit_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = _create_axes(title, x_label, y_label)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return axes


def _encode_png(axes: Axes) -> bytes:
    stream = io.BytesIO()
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    figure.savefig(stream, format="png", dpi=110, bbox_inches="tight")
    return stream.getvalue()

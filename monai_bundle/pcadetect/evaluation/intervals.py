"""95% intervals from a bootstrap over patients."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from pydantic import BaseModel

RESAMPLE_COUNT = 1000
_MAX_UNDEFINED_FRACTION = 0.2
"""At least 25% of the draws omit any one patient, and at most 14% omit both of any two."""


class Estimate(BaseModel):
    """A metric with its 95% interval. An undefined metric is NaN, and so are the bounds of no interval."""

    model_config = {"ser_json_inf_nan": "strings"}

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "not defined"
        if np.isinf(self.value):
            return "unbounded"
        interval = "no interval" if np.isnan(self.low) else f"{self.low:.2f} to {self.high:.2f}"
        return f"{self.value:.2f} ({interval})"


def resample_rows(patients: Sequence[str], resample_count: int, seed: int) -> Iterator[np.ndarray]:
    """Draw patients with replacement, and yield the row indices of each draw."""
    _, patient_indices = np.unique(np.asarray(patients), return_inverse=True)
    rows, count = np.arange(len(patient_indices)), patient_indices.max() + 1
    generator = np.random.default_rng(seed)
    for _ in range(resample_count):
        draws = np.bincount(generator.integers(count, size=count), minlength=count)
        yield np.repeat(rows, draws[patient_indices])


def bootstrap_interval(
    statistic: Callable[[np.ndarray], float],
    patients: Sequence[str],
    *,
    seed: int = 0,
    resample_count: int = RESAMPLE_COUNT,
) -> Estimate:
    """Return a statistic of row indices with its percentile interval. A patient's rows stay together.

    The statistic returns NaN where it is not defined (an AUC of one class); those draws are left out.
    A statistic that rests on one patient, such as the sensitivity for one cancer, gets no interval.
    """
    value = float(statistic(np.arange(len(patients))))
    draws = np.array([statistic(rows) for rows in resample_rows(patients, resample_count, seed)], dtype=float)
    if len(set(patients)) < 2 or np.isnan(draws).mean() > _MAX_UNDEFINED_FRACTION:
        return Estimate(value=value, low=np.nan, high=np.nan)
    # Interpolating between two infinite draws would give NaN.
    low, high = np.nanpercentile(draws, [2.5, 97.5], method="nearest" if np.isinf(draws).any() else "linear")
    return Estimate(value=value, low=low, high=high)


def bootstrap_mean(values: np.ndarray, patients: Sequence[str]) -> Estimate:
    """Return the mean of one value a row, with its interval."""
    return bootstrap_interval(lambda rows: values[rows].mean(), patients)


def format_metric_rows(metrics: Mapping[str, Estimate]) -> list[dict[str, str]]:
    """Format `metrics`, keyed by title, as table rows for HTML or the terminal."""
    return [{"Figure": title, "Value (95% interval)": str(estimate)} for title, estimate in metrics.items()]

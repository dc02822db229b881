"""The onset, wash-in and wash-out of a signal curve. No pharmacokinetic model is fitted."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MIN_PEAK_PERCENT = 10
"""A curve with a lower peak does not enhance."""
_MIN_PEAK_TO_NOISE = 6
_TANGENT_SPAN_S = 6
"""A slope is fitted to time points that span at least this long."""
_LATE_PHASE_DELAY_S, _MIN_LATE_PHASE_S = 45, 30
"""The late phase starts this long after the onset, and is measured if it lasts this long."""


class Curve(NamedTuple):
    """See `findings.enhancement_schema.CurveMetrics`."""

    baseline: float
    peak_percent: float
    onset_s: float | None = None
    wash_in_percent_per_s: float | None = None
    wash_out_percent_per_min: float | None = None


def count_baseline_points(signal: np.ndarray) -> int:
    """Return the number of time points before `signal`, the gland's mean, starts to rise. At least 1."""
    rise = signal - signal[0]
    half_index = int(np.argmax(rise >= rise.max() / 2))
    # The last flat point is left out, since a lesion enhances before the gland as a whole.
    return max(1, int(np.flatnonzero(rise[: half_index + 1] <= 0.05 * rise.max())[-1]))


def measure_curve(seconds: np.ndarray, signal: np.ndarray, baseline_count: int) -> Curve:
    """Measure `signal`, whose first `baseline_count` values precede the contrast agent and exceed 0."""
    baseline = float(signal[:baseline_count].mean())
    percent = 100 * (signal / baseline - 1)
    peak = float(percent.max())
    # The median of second differences is unaffected by the curve's own rise.
    noise = float(np.median(np.abs(np.diff(percent, 2)))) / (0.6745 * 6**0.5) if len(percent) > 9 else 0
    if peak < max(MIN_PEAK_PERCENT, _MIN_PEAK_TO_NOISE * noise):
        return Curve(baseline, peak)

    width = min(int(np.ceil(_TANGENT_SPAN_S / np.median(np.diff(seconds)))) + 1, len(seconds))
    times, values = sliding_window_view(seconds, width), sliding_window_view(percent, width)
    centred = times - times.mean(axis=1, keepdims=True)
    slopes = (centred * values).sum(axis=1) / (centred**2).sum(axis=1)
    # Only windows that start in the lower half of the rise count, so that a late spike is no wash-in.
    index = int(np.argmax(slopes[: max(1, int(np.argmax(percent >= peak / 2)))]))
    if (wash_in := float(slopes[index])) <= 0:
        return Curve(baseline, peak)
    onset = max(0.0, float(times[index].mean() - values[index].mean() / wash_in))

    is_late = seconds >= onset + _LATE_PHASE_DELAY_S
    if is_late.sum() < 3 or np.ptp(seconds[is_late]) < _MIN_LATE_PHASE_S:
        return Curve(baseline, peak, onset, wash_in)
    return Curve(
        baseline, peak, onset, wash_in, -60 * float(np.polyfit(seconds[is_late], percent[is_late], 1)[0])
    )

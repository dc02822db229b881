"""How a lesion's `enhancement` is plotted and worded, in the report and in Slicer alike."""

from collections.abc import Mapping, Sequence
from typing import Any

REFERENCE_LABELS = {"PZ": "Normal peripheral zone", "TZ": "Normal transition zone"}
CURVE_HEADINGS = ("Onset", "Wash-in", "Peak", "Wash-out")
CURVE_CAPTION = (
    "Signal above the baseline, in percent. The curves support the reader's DCE score, and score nothing."
)


def convert_to_percent(signal: Sequence[float], baseline: float) -> list[float]:
    return [100 * (value / baseline - 1) for value in signal]


def format_curve_metrics(metrics: Mapping[str, Any]) -> list[str]:
    """Return a cell for each of CURVE_HEADINGS, from `lesion_metrics` or `reference_metrics`."""
    formats = {
        "onset_s": "{:.0f} s",
        "wash_in_percent_per_s": "{:.1f}%/s",
        "peak_percent": "{:.0f}%",
        "wash_out_percent_per_min": "{:.0f}%/min",
    }
    cells = ["–" if metrics[key] is None else text.format(metrics[key]) for key, text in formats.items()]
    if (wash_out := metrics["wash_out_percent_per_min"]) is not None and wash_out < 0.5:
        cells[-1] = "none"
    return cells

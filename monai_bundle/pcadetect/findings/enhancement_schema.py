"""The entries of `result.json` that describe dynamic contrast enhancement (DCE)."""

from typing import Literal

from pydantic import BaseModel

from pcadetect.imaging.study import DynamicAcquisition
from pcadetect.request import Point


class CurveMetrics(BaseModel):
    """Percentages are of `baseline`. A curve that does not enhance has no onset, wash-in or wash-out."""

    baseline: float
    """The mean signal before the contrast agent arrives."""
    peak_percent: float
    onset_s: float | None = None
    """Where the steepest tangent meets the baseline."""
    wash_in_percent_per_s: float | None = None
    """The slope of that tangent."""
    wash_out_percent_per_min: float | None = None
    """The rate of decline in the late phase. It is negative if the signal still rises."""


class LesionEnhancement(BaseModel):
    """The mean signal of a lesion, and of normal tissue in its zone, at each time point."""

    seconds: list[float]
    lesion: list[float]
    reference: list[float]
    reference_zone: Literal["PZ", "TZ"]
    lesion_metrics: CurveMetrics
    reference_metrics: CurveMetrics


class DynamicScan(BaseModel):
    """The dynamic series that a result stores."""

    acquisition: DynamicAcquisition
    baseline_count: int
    """The number of time points before the contrast agent reaches the gland."""
    subtraction_s: tuple[float, float] | None
    """The first and last time point of the early subtraction image. None if the gland does not enhance."""
    movement_mm: list[float]
    """Each time point's displacement from the median position, before it was corrected."""
    shift_mm: Point | None = None
    """The LPS translation that registered the series to the T2."""

"""The eleven features of a region, and the grey levels that they are measured on."""

from typing import NamedTuple

import numpy as np

from pcadetect.features import cooccurrence, histogram

NAMES = histogram.NAMES + cooccurrence.NAMES
TITLES = {
    name: name.replace("_log", " (log").replace("_", " ").capitalize() + (")" if "_log" in name else "")
    for name in NAMES
}
LEVELS = 128
MINIMUM_VOXELS = 64
MINIMUM_SIGNAL_FRACTION = 0.5


class FeatureExtractionError(Exception):
    """A region's features cannot be computed. The message names no file and no patient."""


class Scale(NamedTuple):
    """The fixed bounds between which a sequence's grey levels lie."""

    low: float
    high: float
    relative: bool
    """True when the bounds are in percent of a reference median, for images in arbitrary units."""
    level_count: int = LEVELS
    per_region: bool = False
    """True when each region's own extremes take the place of the bounds."""

    @property
    def level_width(self) -> float:
        return (self.high - self.low) / self.level_count


SCALES = {"t2": Scale(0, 384, True), "adc": Scale(0, 3200, False), "hbv": Scale(0, 640, True)}


def has_signal(values: np.ndarray) -> np.ndarray:
    """Return a mask that excludes padding and masked background, which are exactly 0."""
    return np.isfinite(values) & (values != 0)


def compute_reference_median(values: np.ndarray) -> float:
    """Return the median that relative intensities are measured against."""
    measured = values[has_signal(values)]
    median = float(np.median(measured)) if measured.size else 0.0
    if median <= 0:
        raise FeatureExtractionError("the image has no positive signal in the reference region")
    return median


def get_valid_mask(values: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the part of a region that has signal, if that is enough to measure."""
    size = np.count_nonzero(region)
    if size < MINIMUM_VOXELS:
        raise FeatureExtractionError(f"too small: {size} voxels, and texture needs {MINIMUM_VOXELS}")
    valid_mask = region & has_signal(values)
    if np.count_nonzero(valid_mask) < max(MINIMUM_SIGNAL_FRACTION * size, MINIMUM_VOXELS):
        raise FeatureExtractionError("the image has signal in too little of the region")
    return valid_mask


def quantise_region(values: np.ndarray, region: np.ndarray, scale: Scale) -> np.ndarray:
    """Quantise a region to levels from 1, with 0 around it. Values outside `scale` are clipped."""
    valid_mask = get_valid_mask(values, region)
    if scale.per_region:
        low, high = float(values[valid_mask].min()), float(values[valid_mask].max())
        if low == high:
            raise FeatureExtractionError("the region has one grey level")
        scale = scale._replace(low=low, high=high)
    # The margin keeps a value that lies on an edge in one level, whatever rounding the resampling brought.
    steps = np.floor((values[valid_mask] - scale.low) / scale.level_width + 1e-3)
    if not scale.per_region and np.mean((steps < 0) | (steps >= scale.level_count)) > 0.5:
        raise FeatureExtractionError(f"most values lie outside the bounds {scale.low:g} to {scale.high:g}")
    inside = np.clip(steps, 0, scale.level_count - 1) + 1
    if inside.min() == inside.max():
        raise FeatureExtractionError("the region has one grey level")
    levels = np.zeros(values.shape, dtype=np.min_scalar_type(scale.level_count))
    levels[valid_mask] = inside
    return levels


def compute_texture_features(levels: np.ndarray) -> dict[str, float]:
    """Return the eleven features of a quantised 2D or 3D region."""
    features = histogram.compute_histogram_features(levels) | cooccurrence.compute_cooccurrence_features(
        levels
    )
    if np.isnan(features["contrast"]):
        raise FeatureExtractionError("no two voxels of the region touch")
    return features

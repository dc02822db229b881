"""Extraction of lesion candidates from a likelihood map."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

DEFAULT_PEAK_FRACTION = 0.5
"""For a detector whose outlines were not fitted to reference masks."""

Index = tuple[int, int, int]


@dataclass
class Candidate:
    peak: float
    index: Index
    """Of the peak, as [slice, row, column]."""
    mask: np.ndarray


def find_candidates(
    likelihood: np.ndarray, threshold: float, peak_fraction: float = DEFAULT_PEAK_FRACTION
) -> list[Candidate]:
    """Return the regions of `likelihood` whose peak is at least `threshold`, highest first.

    A region is connected, and in it the map is at least `peak_fraction` of its peak. A lower peak is a
    separate candidate only if its region holds no higher one.
    So a lower `threshold` adds candidates, and never changes the existing ones.
    """
    candidates = []
    remaining = likelihood.copy()
    while (peak := float(remaining.max(initial=0))) >= threshold and peak > 0:
        index = _find_peak_index(remaining)
        component = _select_component(likelihood >= peak_fraction * peak, index)
        if likelihood[component].max() <= peak:
            candidates.append(Candidate(peak, index, component))
        remaining[component] = 0
    return candidates


def _find_peak_index(values: np.ndarray) -> Index:
    slice_index, row, column = np.unravel_index(values.argmax(), values.shape)
    return int(slice_index), int(row), int(column)


def _select_component(mask: np.ndarray, index: Index) -> np.ndarray:
    labels, _ = ndimage.label(mask)
    return labels == labels[index]

"""Regions of a mask, with the images around them, on the standard grid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from pcadetect.features.grids import SPACING_MM, Grid, Spacing, build_bounding_grid, find_label_corners
from pcadetect.features.texture import FeatureExtractionError, Scale, compute_reference_median


@dataclass(frozen=True)
class Sample:
    """One label of a mask."""

    mask: sitk.Image
    label: int
    grid: Grid
    region: np.ndarray
    values: dict[str, np.ndarray]
    """Each sequence on the grid, in its own units."""


def sample_regions(
    images: Mapping[str, sitk.Image],
    mask: sitk.Image,
    *,
    margin_mm: float = 0,
    spacing_mm: Spacing = SPACING_MM,
) -> list[Sample]:
    """Sample each label. The mask and the images may lie on any grids; the first image gives the axes."""
    first = next(iter(images.values()))
    samples = []
    for label, corners in find_label_corners(mask).items():
        grid = build_bounding_grid(corners, mask, first, margin_mm=margin_mm, spacing_mm=spacing_mm)
        values = {sequence: grid.sample_values(image) for sequence, image in images.items()}
        samples.append(Sample(mask, label, grid, grid.sample_labels(mask) == label, values))
    return samples


class Normaliser:
    """Converts each sequence to the units of its scale, with one reference for all regions of a study."""

    def __init__(
        self,
        reference: Iterable[Sample],
        scales: Mapping[str, Scale],
        missing_reason: str = "the reference region is empty",
    ) -> None:
        self.scales = scales
        self._reference = list(reference)
        self._missing_reason = missing_reason
        self._factors: dict[str, float] = {}

    def __call__(self, sequence: str, values: np.ndarray) -> np.ndarray:
        """Return the values in percent of the reference's median, unless their scale is absolute."""
        if not self.scales[sequence].relative:
            return values
        if not self._reference:
            raise FeatureExtractionError(self._missing_reason)
        if sequence not in self._factors:
            inside = [sample.values[sequence][sample.region] for sample in self._reference]
            self._factors[sequence] = 100 / compute_reference_median(np.concatenate(inside))
        return values * self._factors[sequence]

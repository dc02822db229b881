"""A lesion's enhancement curve, beside that of normal tissue in its zone."""

from typing import Literal

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pcadetect.findings.enhancement_schema import CurveMetrics, LesionEnhancement
from pcadetect.findings.zones import PERIPHERAL, TRANSITION
from pcadetect.imaging.dynamic.curves import measure_curve
from pcadetect.imaging.geometry import (
    compute_bounding_box,
    convert_indices_to_lps,
    convert_lps_to_indices,
    find_voxel_indices,
)
from pcadetect.imaging.study import TimeSeries

_MIN_COVERAGE = 0.8
_LESION_MARGIN_MM = 3
"""Tissue nearer to a lesion, within its slice, is not taken as normal."""
_REFERENCE_SLICE_MM = 6
"""Normal tissue is taken up to this far above and below the lesion."""
_MIN_REFERENCE_ML = 0.1


class CurveSampler:
    """Samples `series` under masks. `zones` and `labels`, the lesion label map, share a grid."""

    def __init__(
        self, series: TimeSeries, baseline_count: int, zones: sitk.Image, labels: sitk.Image
    ) -> None:
        self._series, self._baseline_count = series, baseline_count
        box = compute_bounding_box(
            sitk.GetArrayViewFromImage(zones) | (sitk.GetArrayViewFromImage(labels) > 0)
        )
        self._grid = zones[box[::-1]]
        self._labels = sitk.GetArrayViewFromImage(labels)[box].copy()
        width = 2 * round(_LESION_MARGIN_MM / zones.GetSpacing()[0]) + 1
        is_near_lesion = ndimage.maximum_filter(self._labels > 0, (1, width, width))
        self._normal_zones = np.where(is_near_lesion, 0, sitk.GetArrayViewFromImage(self._grid))

    def measure_lesion(self, lesion_id: int, zone: Literal["PZ", "TZ"]) -> LesionEnhancement | None:
        """Return None if the series does not cover the lesion, or its zone has no normal tissue."""
        voxels = find_voxel_indices(self._labels == lesion_id)
        normal = np.argwhere(self._normal_zones == (PERIPHERAL if zone == "PZ" else TRANSITION))
        margin = _REFERENCE_SLICE_MM / self._grid.GetSpacing()[2]
        normal = normal[
            (normal[:, 0] >= voxels[:, 0].min() - margin) & (normal[:, 0] <= voxels[:, 0].max() + margin)
        ]
        (lesion, count), (reference, reference_count) = map(self._average_signal, (voxels, normal))
        if (
            count < _MIN_COVERAGE * len(voxels)
            or reference_count * np.prod(self._grid.GetSpacing()) < 1000 * _MIN_REFERENCE_ML
            or min(signal[: self._baseline_count].mean() for signal in (lesion, reference)) <= 0
        ):
            return None
        return LesionEnhancement(
            seconds=self._series.acquisition.seconds,
            lesion=list(map(_round_value, lesion)),
            reference=list(map(_round_value, reference)),
            reference_zone=zone,
            lesion_metrics=self._measure_signal(lesion),
            reference_metrics=self._measure_signal(reference),
        )

    def _average_signal(self, voxels: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the mean at each time point, and how many of `voxels` the series covers.

        Slices are interpolated linearly, since those of the T2 can lie midway between the series'.
        """
        values, grid = self._series.values, self._series.grid
        positions = convert_lps_to_indices(convert_indices_to_lps(voxels, self._grid), grid)
        shape = values.shape[1:]
        positions = positions[((positions >= -0.5) & (positions + 0.5 <= shape)).all(axis=1)]
        lower_slices, fractions = np.divmod(positions[:, 0], 1)
        rows, columns = np.tile(np.rint(positions[:, 1:]).T, 2).astype(int)
        slices = np.concatenate([lower_slices, lower_slices + 1]).astype(int)
        weights = np.bincount(
            np.ravel_multi_index((slices, rows, columns), shape, mode="clip"),
            np.concatenate([1 - fractions, fractions]) / max(len(positions), 1),
        )
        flat = np.flatnonzero(weights)
        return values.reshape(len(values), -1)[:, flat] @ weights[flat], len(positions)

    def _measure_signal(self, signal: np.ndarray) -> CurveMetrics:
        curve = measure_curve(np.array(self._series.acquisition.seconds), signal, self._baseline_count)
        return CurveMetrics.model_validate(
            {name: value and _round_value(value) for name, value in curve._asdict().items()}
        )


def _round_value(value: float) -> float:
    return float(f"{value:.4g}")

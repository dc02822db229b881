"""From a dynamic series as acquired to one that lies still on the T2's gland, and its early subtraction."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import special

from pcadetect.imaging.dynamic.curves import count_baseline_points, measure_curve
from pcadetect.imaging.dynamic.movement import correct_movement, measure_movement
from pcadetect.imaging.dynamic.series import DynamicSeriesError
from pcadetect.imaging.geometry import (
    compute_bounding_box,
    convert_indices_to_lps,
    create_image_like,
    find_voxel_indices,
    resample_image,
)
from pcadetect.imaging.quality.alignment import translate_image
from pcadetect.imaging.quality.registration import compute_edge_field, create_pelvis_grid, match_edge_fields
from pcadetect.imaging.study import TimeSeries
from pcadetect.request import Point

_STORED_MARGIN_MM, _MOVEMENT_MARGIN_MM = 15, 25
_MIN_Z_SCORE = 10
"""Of the match between the series and the T2. With less, the headers' positions are trusted."""
_MIN_SHIFT_MM = 2
_SHIFT_FRACTIONS = (0, 0.25, 0.5, 0.75, 1)
_HISTOGRAM_BINS = 24
_EARLY_PHASE_S = (8, 20)
"""After the gland's onset."""


@dataclass(frozen=True)
class PreparedSeries:
    series: TimeSeries
    """Cropped around the gland."""
    subtraction: sitk.Image | None
    """None if the gland does not enhance."""
    subtraction_s: tuple[float, float] | None
    baseline_count: int
    movement_mm: list[float]
    shift_mm: Point | None


def prepare_series(series: TimeSeries, t2: sitk.Image, zones: sitk.Image) -> PreparedSeries:
    """Correct `series` in place, and crop it. Raises DynamicSeriesError if it misses the gland."""
    values, grid, seconds = series.values, sitk.Image(series.grid), np.array(series.acquisition.seconds)
    spacing_mm = np.array(grid.GetSpacing()[::-1])

    def locate_gland(margin_mm: float) -> tuple[np.ndarray, tuple[slice, ...]]:
        gland = sitk.GetArrayFromImage(resample_image(zones, grid, is_label_map=True)) > 0
        if not (gland.any() and values[0][gland].mean() > 0):
            raise DynamicSeriesError("dce_outside_gland")
        return gland, compute_bounding_box(gland, tuple(np.ceil(margin_mm / spacing_mm)))

    _, box = locate_gland(_MOVEMENT_MARGIN_MM)
    shifts = measure_movement(values[:, *box], spacing_mm)
    correct_movement(values, shifts, spacing_mm)
    if shift_mm := find_shift_to_t2(create_image_like(values.mean(axis=0), grid), t2, zones):
        grid.SetOrigin(np.add(grid.GetOrigin(), shift_mm).tolist())

    gland, box = locate_gland(_STORED_MARGIN_MM)
    signal = values[:, gland].mean(axis=1, dtype=float)
    baseline_count, subtraction, subtraction_s = count_baseline_points(signal), None, None
    if (onset_s := measure_curve(seconds, signal, baseline_count).onset_s) is not None:
        first, stop = np.searchsorted(seconds, np.add(onset_s, _EARLY_PHASE_S))
        first = min(first, len(seconds) - 1)
        early = slice(first, max(stop, first + 1))
        difference = values[early].mean(axis=0) - values[:baseline_count].mean(axis=0)
        subtraction, subtraction_s = (
            create_image_like(difference, grid),
            (seconds[early][0], seconds[early][-1]),
        )
    return PreparedSeries(
        TimeSeries(_narrow_type(values[:, *box]), grid[box[::-1]], series.acquisition),
        subtraction,
        subtraction_s,
        baseline_count,
        np.linalg.norm(shifts * spacing_mm, axis=1).round(1).tolist(),
        shift_mm,
    )


def find_shift_to_t2(image: sitk.Image, t2: sitk.Image, zones: sitk.Image) -> Point | None:
    """Return the LPS translation that registers `image` to `t2`, or None if the gland needs none.

    The pelvis has the edges to measure it by, but the gland can follow the pelvis partly or not at all.
    The result is the fraction of the pelvis's translation with the highest mutual information in the gland.
    """
    centre = convert_indices_to_lps(find_voxel_indices(sitk.GetArrayViewFromImage(zones)).mean(axis=0), zones)
    grid = create_pelvis_grid(t2, tuple(centre))
    match = match_edge_fields(compute_edge_field(t2, grid), compute_edge_field(image, grid))
    min_shift_mm = max(_MIN_SHIFT_MM, match.precision_mm)
    if match.z_score < _MIN_Z_SCORE or np.linalg.norm(match.shift) < min_shift_mm:
        return None
    shifts = np.outer(_SHIFT_FRACTIONS, match.shift).round(2)
    x, y, z = shifts[np.argmax(_score_gland_shifts(image, t2, zones, shifts))].tolist()
    return (x, y, z) if np.linalg.norm((x, y, z)) >= min_shift_mm else None


def _score_gland_shifts(
    image: sitk.Image, t2: sitk.Image, zones: sitk.Image, shifts: np.ndarray
) -> list[float]:
    """Return the mutual information with `t2` after each of `shifts`, where all of them cover the gland."""
    grid = zones[compute_bounding_box(sitk.GetArrayViewFromImage(zones) > 0)[::-1]]
    fixed = sitk.GetArrayFromImage(resample_image(t2, grid))
    moving = np.array(
        [sitk.GetArrayFromImage(resample_image(translate_image(image, shift), grid)) for shift in shifts]
    )
    mask = (sitk.GetArrayViewFromImage(grid) > 0) & moving.all(axis=0)
    return [_compute_mutual_information(fixed[mask], values[mask]) for values in moving]


def _compute_mutual_information(first: np.ndarray, second: np.ndarray) -> float:
    """In nats; 0 for empty arrays."""
    joint = np.histogram2d(first, second, _HISTOGRAM_BINS)[0] / max(len(first), 1)
    return float(special.rel_entr(joint, np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum())


def _narrow_type(values: np.ndarray) -> np.ndarray:
    """Halve the stored size, if rounding to integers loses nothing that matters."""
    return values.round().astype(np.int16) if 100 < np.abs(values).max() < 2**15 - 1 else values.copy()

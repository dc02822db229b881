"""A lesion's curve is sampled at the lesion's position in the dynamic series."""

import numpy as np
import pytest
import SimpleITK as sitk
from pcadetect.findings.enhancement import CurveSampler
from pcadetect.imaging.study import DynamicAcquisition, TimeSeries


def measure_lesion(origin_mm):
    """The lesion lies at z = 6 mm. Slice k of the series, at `origin_mm` + 3 k, has the signal 100 + 10 k."""
    labels = np.zeros((5, 30, 30), np.uint8)
    labels[2, 4:8, 4:8] = 1
    zones, labels, grid = map(sitk.GetImageFromArray, (np.ones_like(labels), labels, labels))
    for image in (zones, labels, grid):
        image.SetSpacing((1, 1, 3))
    grid.SetOrigin((0, 0, origin_mm))
    values = np.broadcast_to(100 + 10 * np.arange(5.0)[:, None, None], (4, 5, 30, 30))
    acquisition = DynamicAcquisition(
        seconds=[0, 10, 20, 30],
        series_numbers=[],
        pixel_mm=(1, 1),
        slice_thickness_mm=3,
        fat_suppressed=False,
    )
    return CurveSampler(TimeSeries(values, grid, acquisition), 1, zones, labels).measure_lesion(1, "PZ")


@pytest.mark.parametrize(("origin_mm", "expected"), [(0, 120), (1.5, 115), (-1.5, 125), (7, 100), (-7, 140)])
def test_the_signal_is_interpolated_between_slices(origin_mm, expected):
    assert measure_lesion(origin_mm).lesion == pytest.approx([expected] * 4)


@pytest.mark.parametrize("origin_mm", [8, -8, 100])
def test_a_lesion_beyond_the_series_has_no_curve(origin_mm):
    assert measure_lesion(origin_mm) is None

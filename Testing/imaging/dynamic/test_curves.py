"""The curve metrics and the movement estimate, on simulations whose true values are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.imaging.dynamic.curves import count_baseline_points, measure_curve
from pcadetect.imaging.dynamic.movement import correct_movement, measure_movement
from scipy import ndimage


def simulate_curve(seconds, onset, wash_in, rise_s, wash_out):
    """A baseline of 200, a linear rise for `rise_s`, and a linear decline."""
    peak = wash_in * rise_s
    percent = np.interp(
        seconds, (onset, onset + rise_s, onset + rise_s + 600), (0, peak, peak - 10 * wash_out)
    )
    return 200 * (1 + percent / 100)


@settings(derandomize=True, max_examples=60)
@given(
    interval=st.floats(2, 10),
    onset=st.floats(25, 50),
    wash_in=st.floats(3, 10),
    rise_s=st.floats(22, 40),
    wash_out=st.floats(-15, 15),
    seed=st.integers(0, 1000),
)
def test_the_metrics_of_a_noisy_curve_are_its_parameters(interval, onset, wash_in, rise_s, wash_out, seed):
    seconds = np.arange(0, 200, interval)
    signal = simulate_curve(seconds, onset, wash_in, rise_s, wash_out)
    signal += np.random.default_rng(seed).normal(0, 1, len(seconds))
    baseline_count = count_baseline_points(signal)
    curve = measure_curve(seconds, signal, baseline_count)
    assert seconds[baseline_count - 1] <= onset + 1
    assert curve.baseline == pytest.approx(200, abs=3)
    assert curve.onset_s == pytest.approx(onset, abs=1.5)
    assert curve.wash_in_percent_per_s == pytest.approx(wash_in, rel=0.1)
    assert curve.wash_out_percent_per_min == pytest.approx(wash_out, abs=1)


@pytest.mark.parametrize("noise", [0, 2, 20])
def test_a_curve_that_does_not_enhance_has_no_onset(noise):
    signal = 200 + np.random.default_rng(0).normal(0, noise, 45)
    curve = measure_curve(3.5 * np.arange(45), signal, count_baseline_points(signal))
    assert curve[2:] == (None, None, None)


def test_a_series_that_ends_early_has_no_wash_out():
    seconds = np.arange(0, 80, 4.0)
    curve = measure_curve(seconds, simulate_curve(seconds, 20, 5, 20, 10), 4)
    assert curve.onset_s == pytest.approx(20) and curve.wash_out_percent_per_min is None


@pytest.mark.parametrize("shift", [(0, 0, 0), (0, 2.5, 0), (0, -1, 3), (1, 0, 0), (-0.7, 1.5, 0)])
def test_movement_is_found_and_undone_while_the_centre_enhances(shift):
    rng, spacing = np.random.default_rng(0), np.array([3, 1.5, 1.5])
    tissue, uptake = (ndimage.gaussian_filter(rng.random((22, 76, 76)), (0.6, 1, 1)) for _ in range(2))
    uptake[:, :26] = uptake[:, 50:] = uptake[..., :26] = uptake[..., 50:] = 0
    still = np.array([tissue + min(index / 3, 1) * uptake for index in range(10)], np.float32)
    moved = still.copy()
    moved[7:] = ndimage.shift(still[7:], (0, *shift))
    still, moved = (values[:, 3:-3, 6:-6, 6:-6] for values in (still, moved))
    moved += rng.normal(0, 0.01, moved.shape)

    shifts = measure_movement(moved, spacing)
    assert np.abs((shifts - np.outer(np.arange(10) >= 7, shift)) * spacing).max() < 0.6
    correct_movement(moved, shifts, spacing)
    assert np.abs(moved - still)[7:, 2:-2, 4:-4, 4:-4].mean() < 0.025

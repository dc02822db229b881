from types import SimpleNamespace

import numpy as np
import pytest
from pcadetect.datasets.cohort import Case
from pcadetect.methods.detector.outline_sizes import OutlineComparison
from small_cohort import build_volume


def compare_outlines(reference_levels):
    """Each map is a cone, and its reference mask is where it exceeds that fraction of the peak."""
    likelihood = (1 - np.hypot(*np.ogrid[-24:24, -24:24]) / 20).clip(0)[None]
    grid = build_volume(likelihood, spacing=(1, 1, 3))
    cases = [
        Case(case=str(index), patient=str(index), fold=index % 2, significant=1)
        for index in range(len(reference_levels))
    ]
    examples = [
        SimpleNamespace(is_whole_study=False, lesion_mask=likelihood >= level, grid=grid)
        for level in reference_levels
    ]
    return OutlineComparison.from_maps(cases, examples, [likelihood] * len(cases))


def test_the_fitted_level_removes_a_planted_bias():
    comparison = compare_outlines([0.3] * 20)
    metrics = {name: metric.value for name, metric in comparison.estimate_metrics().items()}
    assert comparison.fit_peak_fraction() == 0.3
    assert metrics["Diameter bias at half the peak, mm"] == pytest.approx(-8, abs=0.5)
    assert (metrics["Diameter bias, mm"], metrics["Outline Dice"]) == (0, 1)


def test_a_fold_is_measured_at_the_level_of_the_other_folds():
    metrics = compare_outlines([0.3, 0.6] * 10).estimate_metrics()
    assert metrics["Absolute diameter error, mm"].value == pytest.approx(12, abs=0.5)


@pytest.mark.parametrize("count", [0, 3])
def test_too_few_outlines_leave_the_default_level(count):
    comparison = compare_outlines([0.3] * count)
    assert (comparison.fit_peak_fraction(), comparison.estimate_metrics()) == (0.5, {})

"""ComBat (Johnson, Li and Rabinovic, 2007): removing each centre's offset and scale from a feature table.

It is fitted inside `Method.fit`, so on a fold's training rows alone. It never sees the label, which a new
case would not have.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from pcadetect.datasets.cell_values import normalise_category
from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError

Harmonisation = Literal["none", "combat"]
MIN_CENTRE_ROWS = 5
"""A centre with fewer training rows is left as it is, like one that training never saw."""
_CENTRES, _SLOPES, _INTERCEPTS = "combat.centres", "combat.slopes", "combat.intercepts"
_ITERATION_COUNT = 50


def check_centres(cases: Sequence[Case]) -> None:
    """Raise InputError unless every case has a centre, and there are two."""
    centres = _read_centres(cases)
    if "" in centres or len(set(centres)) < 2:
        raise InputError(
            f"harmonise = combat needs a `centre` in every row of {cases[0].table}, and two or more centres."
        )


def fit_combat(features: np.ndarray, cases: Sequence[Case]) -> dict[str, np.ndarray]:
    """Return each centre's linear map of each column, as arrays to store. NaN is a missing value."""
    centres = _read_centres(cases)
    names, counts = np.unique(centres, return_counts=True)
    names = names[counts >= MIN_CENTRE_ROWS]
    slopes, intercepts = np.ones((len(names), features.shape[1])), np.zeros((len(names), features.shape[1]))
    groups = [np.ma.masked_invalid(features[centres == name]) for name in names]
    if len(groups) > 1:
        # An indicator, or a column that is constant in some centre, has no scale to estimate.
        is_continuous = np.all(
            [[len(set(column.compressed())) > 2 for column in group.T] for group in groups], 0
        )
        if is_continuous.any():
            maps = _estimate_maps([group[:, is_continuous].filled(np.nan) for group in groups])
            slopes[:, is_continuous], intercepts[:, is_continuous] = maps
    return {_CENTRES: names, _SLOPES: slopes, _INTERCEPTS: intercepts}


def apply_combat(features: np.ndarray, cases: Sequence[Case], arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the harmonised features, or `features` if `arrays` are of a model without ComBat."""
    if _CENTRES not in arrays:
        return features
    harmonised, centres = features.astype(float), _read_centres(cases)
    for name, slope, intercept in zip(arrays[_CENTRES], arrays[_SLOPES], arrays[_INTERCEPTS], strict=True):
        harmonised[centres == name] = features[centres == name] * slope + intercept
    return harmonised


def describe_harmonisation(cases: Sequence[Case], arrays: Mapping[str, np.ndarray]) -> list[dict[str, str]]:
    """Return, for each row of a prediction, whether the model knew its centre."""
    if _CENTRES not in arrays:
        return [{}] * len(cases)
    return [{"harmonised": "yes" if name in arrays[_CENTRES] else "no"} for name in _read_centres(cases)]


def _read_centres(cases: Sequence[Case]) -> np.ndarray:
    return np.array([normalise_category(case.columns.get("centre", "")) for case in cases])


def _estimate_maps(groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return slopes and intercepts as [centre, column], by parametric empirical Bayes."""
    mean = np.nanmean(np.vstack(groups), axis=0)
    scale = np.sqrt(
        np.nanmean(np.vstack([group - np.nanmean(group, axis=0) for group in groups]) ** 2, axis=0)
    )
    offsets, variances = np.array([_shrink_moments((group - mean) / scale) for group in groups]).swapaxes(
        0, 1
    )
    slopes = variances**-0.5
    return slopes, mean - (mean + offsets * scale) * slopes


def _shrink_moments(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shrink one centre's means and variances towards their averages over the columns."""
    counts = np.isfinite(scores).sum(axis=0)
    means, variances = np.nanmean(scores, axis=0), np.nanvar(scores, axis=0, ddof=1)
    if len(means) < 2 or not variances.var():
        return means, variances
    # The priors are a normal and an inverse gamma distribution, by the method of moments.
    prior_mean, prior_variance = means.mean(), means.var(ddof=1)
    shape = 2 + variances.mean() ** 2 / variances.var(ddof=1)
    rate = variances.mean() * (shape - 1)
    for _ in range(_ITERATION_COUNT):
        weight = counts * prior_variance
        offsets = (weight * means + variances * prior_mean) / (weight + variances)
        variances = (rate + np.nansum((scores - offsets) ** 2, axis=0) / 2) / (counts / 2 + shape - 1)
    return offsets, variances

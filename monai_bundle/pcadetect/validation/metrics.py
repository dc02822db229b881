"""A cohort's metrics. A failed study takes the worst value in each, so that no failure improves one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pcadetect.datasets.cohort import Case
from pcadetect.evaluation.intervals import Estimate, bootstrap_interval
from pcadetect.evaluation.metrics import Statistic, build_calibration_statistics, compute_roc_auc
from pcadetect.methods.calibration import LESION, OUTPUT_TITLES
from pcadetect.validation.references import REGIONS, get_label
from pcadetect.validation.study_scores import StudyScore

FALSE_LESION_RATES = (0.25, 0.5, 1.0)
"""The points of the FROC curve that are reported as metrics."""


class ScoredStudy(NamedTuple):
    case: Case
    score: StudyScore


class Metric(NamedTuple):
    """A statistic of indices into `studies`, which has a study once for each of its observations."""

    title: str
    statistic: Statistic
    studies: Sequence[ScoredStudy]

    def estimate(self, seed: int) -> Estimate:
        """A few equal observations, such as three hits of three, give no interval rather than a point."""
        patients = [str(study.case.patient) for study in self.studies]
        estimate = bootstrap_interval(self.statistic, patients, seed=seed)
        is_point = estimate.low == estimate.high
        return Estimate(value=estimate.value, low=np.nan, high=np.nan) if is_point else estimate


class Observations(NamedTuple):
    studies: list[ScoredStudy]
    labels: np.ndarray
    values: np.ndarray


class DetectionCurve:
    """The candidates of `studies`, as picai_eval ranks them.

    A failed study misses its cancers. It also gets as many false lesions as any study has, and at least
    one, at confidence 1; otherwise it would lower the false lesions a study.
    """

    def __init__(self, studies: Sequence[ScoredStudy]) -> None:
        self.studies = [study for study in studies if study.score.cancer_count is not None]
        scores = [study.score for study in self.studies]
        max_false_count = max([1, *(len(score.false_confidences) for score in scores)])
        candidates = [
            (confidence, is_hit, index)
            for index, score in enumerate(scores)
            for is_hit, confidences in (
                (1, score.hit_confidences),
                (0, [1.0] * max_false_count if score.has_failed else score.false_confidences),
            )
            for confidence in confidences
        ]
        confidences, self._is_hit, indices = np.reshape(sorted(candidates, reverse=True), (-1, 3)).T
        self._study_indices = indices.astype(int)
        self._threshold_ends = np.flatnonzero(np.diff(confidences, append=-1))
        self.thresholds = np.r_[np.inf, confidences[self._threshold_ends]]
        self.cancer_counts = np.array([score.cancer_count for score in scores], dtype=int)

    def count_candidates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the hits and the false lesions of the studies at `rows`, at each of `thresholds`."""
        weights = np.bincount(rows, minlength=len(self.studies))[self._study_indices]
        hits, false = (
            np.concatenate([[0], np.cumsum(weights * flags)[self._threshold_ends]])
            for flags in (self._is_hit, 1 - self._is_hit)
        )
        return hits, false

    def compute_sensitivity(self, rows: np.ndarray, max_false_rate: float = np.inf) -> float:
        hits, false = self.count_candidates(rows)
        return self._divide_by_cancers(hits[false <= max_false_rate * len(rows)][-1], rows)

    def compute_false_rate(self, rows: np.ndarray) -> float:
        return self.count_candidates(rows)[1][-1] / len(rows)

    def compute_average_precision(self, rows: np.ndarray) -> float:
        hits, false = self.count_candidates(rows)
        return self._divide_by_cancers(np.diff(hits) @ (hits / (hits + false).clip(1))[1:], rows)

    def build_froc_rows(self) -> list[dict[str, float]]:
        if not self.cancer_counts.any():
            return []
        hits, false = self.count_candidates(np.arange(len(self.studies)))
        return [
            {
                "threshold": round(float(threshold), 3),
                "false_lesions_per_study": float(false_count / len(self.studies)),
                "sensitivity": float(hit_count / self.cancer_counts.sum()),
            }
            for threshold, false_count, hit_count in zip(
                self.thresholds[1:], false[1:], hits[1:], strict=True
            )
        ]

    def _divide_by_cancers(self, value: float, rows: np.ndarray) -> float:
        return value / count if (count := self.cancer_counts[rows].sum()) else np.nan


def build_metrics(studies: Sequence[ScoredStudy]) -> list[Metric]:
    """Return each metric that is defined on `studies`.

    A bias or a calibration has no worst value, so it is omitted if a study that it would need has failed.
    """
    builders = (
        _build_region_metrics,
        _build_detection_metrics,
        _build_patient_metrics,
        _build_calibration_metrics,
    )
    return [
        metric
        for build in builders
        for metric in build(studies)
        if metric.studies and not np.isnan(metric.statistic(np.arange(len(metric.studies))))
    ]


def collect_patient_scores(studies: Sequence[ScoredStudy]) -> dict[str, Observations]:
    """Return the run's score and each baseline, on the labelled studies that have it."""
    labelled = [study for study in studies if get_label(study.case) is not None]
    with_psa = [study for study in labelled if study.case.psa]
    densities = np.array([_get_psa_density(study) for study in with_psa], dtype=float)
    if np.isnan(densities).all():
        with_psa, densities = [], np.empty(0)
    else:  # A study must not leave the comparison because its run measured no volume.
        densities[np.isnan(densities)] = np.nanmedian(densities)
    with_pirads = [study for study in labelled if study.case.pirads]
    return {
        name: Observations(subset, np.array([get_label(study.case) for study in subset]), np.array(values))
        for name, subset, values in (
            ("score", labelled, [*map(_get_patient_score, labelled)]),
            ("PI-RADS", with_pirads, [study.case.pirads for study in with_pirads]),
            ("PSA density", with_psa, densities),
        )
        if subset
    }


def collect_probabilities(studies: Sequence[ScoredStudy]) -> dict[str, Observations]:
    """Return the delivered probabilities that have an outcome, by key of OUTPUT_TITLES."""
    rows: dict[str, list[tuple[ScoredStudy, int, float]]] = {output: [] for output in OUTPUT_TITLES}
    for study in studies:
        rows[LESION] += [(study, int(lesion.is_cancer), lesion.probability) for lesion in study.score.lesions]
        if (label := get_label(study.case)) is not None:
            for name in study.score.risks.keys() & rows.keys():
                rows[name].append((study, label, study.score.risks[name]))
    return {
        output: Observations(
            [row[0] for row in items], *(np.array([row[i] for row in items]) for i in (1, 2))
        )
        for output, items in rows.items()
        if items
    }


def _build_region_metrics(studies: Sequence[ScoredStudy]) -> Iterator[Metric]:
    def summarise(function: Callable[[np.ndarray], float], values: np.ndarray) -> Statistic:
        return lambda rows: function(values[rows])

    for region in REGIONS:
        if subset := [study for study in studies if region in study.score.regions]:
            dice, distances, errors = np.transpose([study.score.regions[region] for study in subset])
            yield Metric(f"Dice, {region}", summarise(np.mean, dice), subset)
            yield Metric(f"Median HD95 in mm, {region}", summarise(np.median, distances), subset)
            yield Metric(f"Median absolute volume error, {region}", summarise(np.median, abs(errors)), subset)
            if np.isfinite(errors).all():
                yield Metric(f"Volume bias, {region}", summarise(np.mean, errors), subset)


def _build_detection_metrics(studies: Sequence[ScoredStudy]) -> Iterator[Metric]:
    curve = DetectionCurve(studies)
    subset, labels = curve.studies, curve.cancer_counts > 0
    yield Metric("Lesion sensitivity at the shipped threshold", curve.compute_sensitivity, subset)
    yield Metric("False lesions a study at the shipped threshold", curve.compute_false_rate, subset)
    for rate in FALSE_LESION_RATES:
        title = f"Lesion sensitivity, at most {rate:g} false a study"
        yield Metric(title, partial(curve.compute_sensitivity, max_false_rate=rate), subset)
    yield Metric("AP, detection maps", curve.compute_average_precision, subset)
    maxima = [
        _get_worst_score(label) if score.has_failed else score.max_confidence
        for (_, score), label in zip(subset, labels, strict=True)
    ]
    yield Metric("AUROC, detection maps", _build_auroc(labels, np.array(maxima)), subset)


def _build_patient_metrics(studies: Sequence[ScoredStudy]) -> Iterator[Metric]:
    for name, (subset, labels, values) in collect_patient_scores(studies).items():
        yield Metric(f"Patient AUROC, {name}", _build_auroc(labels, values), subset)
        if name != "score":
            scores = np.array([*map(_get_patient_score, subset)])
            yield Metric(
                f"Patient AUROC, score minus {name}", _build_auroc_gain(labels, scores, values), subset
            )


def _build_calibration_metrics(studies: Sequence[ScoredStudy]) -> Iterator[Metric]:
    failed = [study for study in studies if study.score.has_failed]
    for output, (subset, labels, values) in collect_probabilities(studies).items():
        if not any(
            score.cancer_count is not None if output == LESION else get_label(case) is not None
            for case, score in failed
        ):
            for title, statistic in build_calibration_statistics(labels, values).items():
                yield Metric(f"{title}, {OUTPUT_TITLES[output]}", statistic, subset)


def _build_auroc(labels: np.ndarray, values: np.ndarray) -> Statistic:
    return lambda rows: compute_roc_auc(labels[rows], values[rows])


def _build_auroc_gain(labels: np.ndarray, scores: np.ndarray, baseline: np.ndarray) -> Statistic:
    return lambda rows: (
        compute_roc_auc(labels[rows], scores[rows]) - compute_roc_auc(labels[rows], baseline[rows])
    )


def _get_worst_score(label: int | None) -> float:
    """Return a value beyond every probability, on the wrong side."""
    return -1.0 if label else 2.0


def _get_patient_score(study: ScoredStudy) -> float:
    score = study.score.score
    return _get_worst_score(get_label(study.case)) if score is None else score


def _get_psa_density(study: ScoredStudy) -> float | None:
    case = study.case
    return case.psa / case.volume_ml if case.psa and case.volume_ml else study.score.psa_density

"""The detector's candidates in a cohort's slices and whole studies, scored as a run scores them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from pcadetect.datasets.cohort import Case
from pcadetect.evaluation.detection import HIT_DISTANCE_MM, find_detection_threshold
from pcadetect.features.patches import Scan, find_interior_point
from pcadetect.features.texture import FeatureExtractionError
from pcadetect.findings.candidates import Candidate, find_candidates
from pcadetect.imaging.geometry import compute_distance_map, create_image_like
from pcadetect.methods.case_scans import read_preprocessed_scan
from pcadetect.methods.detector.examples import DetectorCase
from pcadetect.methods.detector.inference import OperatingPoint, predict_likelihood
from pcadetect.methods.detector.method import MIN_CANDIDATE_PEAK, compute_target_mask
from pcadetect.methods.significance.base_models import BaseModelFactory, BaseModels
from pcadetect.networks.device import SliceInferer


@dataclass(frozen=True)
class ScoredCandidate:
    patient: str
    peak: float
    radiomics: float
    is_cancer: bool
    is_at_finding: bool
    """Whether a radiologist marked this position. Slices hold all such candidates, and few of the others."""
    is_in_study: bool


@dataclass(frozen=True)
class Detections:
    """One row's candidates, from base models that were not trained on its patient."""

    case: Case
    stack: DetectorCase
    base_models: BaseModels
    candidates: list[Candidate]

    @classmethod
    def from_case(cls, case: Case, base_models: BaseModels, factory: BaseModelFactory) -> Self:
        stack, fraction = factory.stacks[case], OperatingPoint(**factory.detector_card.fitted).peak_fraction
        likelihood = predict_likelihood(stack.stack, base_models.detector, SliceInferer(factory.device))
        return cls(case, stack, base_models, find_candidates(likelihood, MIN_CANDIDATE_PEAK, fraction))

    @property
    def is_labelled(self) -> bool:
        """Whether each candidate is known to be true or false."""
        return bool(self.stack.true_positive_mask.any() or not self.case.significant)

    def list_false_peaks(self) -> np.ndarray:
        truth = self.stack.true_positive_mask
        return np.array([candidate.peak for candidate in self.candidates if not truth[candidate.index]])

    def is_hit(self, threshold: float) -> bool:
        target = compute_target_mask(self.case, self.stack)
        return any(target[candidate.index] for candidate in self.candidates if candidate.peak >= threshold)


def select_studies(detections: Sequence[Detections]) -> list[Detections]:
    """Return one row for each labelled whole study, whose findings may have a row each."""
    studies = [row for row in detections if row.stack.is_whole_study and row.is_labelled]
    return list({tuple(row.case.get_source_fields().items()): row for row in reversed(studies)}.values())


def fit_threshold(detections: Sequence[Detections], false_lesions_per_study: float) -> float:
    if not (studies := select_studies(detections)):
        return MIN_CANDIDATE_PEAK
    false_peaks = [study.list_false_peaks() for study in studies]
    return find_detection_threshold(false_peaks, false_lesions_per_study, MIN_CANDIDATE_PEAK)


def score_candidates(detections: Sequence[Detections], threshold: float) -> list[ScoredCandidate]:
    """Add the radiomics probability to each candidate with a peak of at least `threshold`.

    A patient's whole study stands for his slices, and a candidate that two slices share counts once.
    """
    studies = select_studies(detections)
    with_study = {study.case.patient for study in studies}
    slices = [
        row
        for row in detections
        if not row.stack.is_whole_study and row.is_labelled and row.case.patient not in with_study
    ]
    scored: list[ScoredCandidate] = []
    positions: dict[str, list[np.ndarray]] = {}
    for row in studies + slices:
        patient, stack, head = str(row.case.patient), row.stack, row.base_models.radiomics
        findings = [other.case.point for other in detections if other.case.patient == patient]
        for candidate in (candidate for candidate in row.candidates if candidate.peak >= threshold):
            mask = create_image_like(candidate.mask.astype(np.uint8), stack.grid)
            point, is_cancer = find_interior_point(mask), bool(stack.true_positive_mask[candidate.index])
            if not stack.is_whole_study:
                others = positions.setdefault(patient, [])
                # An outline in a row that is not significant has no certain label.
                is_unlabelled = stack.lesion_mask[candidate.index] and not is_cancer
                if is_unlabelled or any(np.linalg.norm(point - other) <= HIT_DISTANCE_MM for other in others):
                    continue
                others.append(point)
            is_at_finding = is_cancer or any(
                compute_distance_map(finding, stack.grid)[candidate.mask].min() <= HIT_DISTANCE_MM
                for finding in filter(None, findings)
            )
            with suppress(FeatureExtractionError):  # A run then gives the detector's probability alone.
                scan = _read_scan(row.case, head.config.sequences, head.config.anatomy)
                radiomics = float(head.predict_finding(scan, point, mask).probabilities[0, 1])
                scored.append(
                    ScoredCandidate(
                        patient, candidate.peak, radiomics, is_cancer, is_at_finding, stack.is_whole_study
                    )
                )
    return scored


def compute_candidate_weights(
    candidates: Sequence[ScoredCandidate], patient_count: int, false_lesions_per_study: float
) -> np.ndarray:
    """Weight the false candidates away from findings, so that a patient has as many as a whole study has."""
    is_unmarked = np.array([not candidate.is_at_finding for candidate in candidates], bool)
    marked_count = sum(candidate.is_at_finding and not candidate.is_cancer for candidate in candidates)
    missing_count = false_lesions_per_study * patient_count - marked_count
    return np.where(is_unmarked, max(missing_count / max(is_unmarked.sum(), 1), 1), 1.0)


@lru_cache(maxsize=16)
def _read_scan(case: Case, sequences: tuple[str, ...], anatomy: bool) -> Scan:
    return read_preprocessed_scan(case, sequences, anatomy=anatomy)[0]

"""`detector` as a method: predicting and scoring a cohort's cases."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.detection import HIT_DISTANCE_MM
from pcadetect.evaluation.examples import Failure
from pcadetect.evaluation.intervals import bootstrap_interval, bootstrap_mean
from pcadetect.evaluation.metrics import compute_roc_auc
from pcadetect.findings.candidates import DEFAULT_PEAK_FRACTION, Candidate, find_candidates
from pcadetect.imaging.geometry import (
    compute_bounding_box,
    compute_distance_map,
    create_image_like,
    resample_image,
)
from pcadetect.methods.detector.examples import DetectorCase, create_case_reader, has_inputs
from pcadetect.methods.detector.inference import (
    HIT_RATE,
    OperatingPoint,
    predict_likelihood,
)
from pcadetect.methods.segmentation.method import NetworkMethod, Validation
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import DetectorNet

MIN_PEAK = 0.01
MIN_CANDIDATE_PEAK = 0.1
"""Weaker peaks are so wide that picai_eval would merge them with their neighbours."""


class DetectorMethod(NetworkMethod[DetectorNet, DetectorCase]):
    name = "detector"
    network_class = DetectorNet
    reference_columns = ("significant",)

    @staticmethod
    def is_testable(case: Case) -> bool:
        return case.significant is not None and has_inputs(case)

    @staticmethod
    def create_reader(cases: Sequence[Case], device: str) -> Callable[[Case], DetectorCase]:
        return create_case_reader(cases, device)

    def score_examples(self, cases: list[Case], examples: list[DetectorCase]) -> Validation:
        """Score whole studies as PI-CAI does, and findings at their points."""
        from pcadetect.evaluation.picai import PicaiEvaluator

        inferer, fraction = SliceInferer(self.device), OperatingPoint(**self.fitted).peak_fraction
        rows, challenge, findings, metrics = [], PicaiEvaluator(), [], {}
        left_out = []
        for case, example in zip(cases, examples, strict=True):
            likelihood = predict_likelihood(example.stack, self.select_network(case), inferer)
            candidates = find_candidates(likelihood, MIN_PEAK, fraction)
            rows.append(build_case_row(case, example, likelihood, candidates))
            if case.point:
                findings.append((str(case.patient), case.significant, rows[-1]["peak"], rows[-1]["hit_peak"]))
            elif example.is_whole_study and (
                scored := _build_challenge_masks(case, example, likelihood, fraction)
            ):
                challenge.add(str(case.patient), *scored)
            else:
                rows.pop()
                left_out.append(
                    Failure(case, "it has no point, and is no whole study with its cancer outlined")
                )
        if not (findings or challenge.patients):
            raise InputError(
                "No case has a point, or is a whole study with outlines. Add `lesions`, or x, y and z."
            )
        if findings:
            patients, labels, peaks, hits = map(np.array, zip(*findings, strict=True))
            metrics["AUC at the finding"] = bootstrap_interval(
                lambda indices: compute_roc_auc(labels[indices], peaks[indices]), patients.tolist()
            )
            if labels.any():
                hit = hits[labels == 1] >= self.fitted["threshold"]
                metrics[HIT_RATE] = bootstrap_mean(hit, patients[labels == 1].tolist())
        metrics = challenge.estimate_metrics() | metrics
        metric_text = "; ".join(f"{label} {estimate}" for label, estimate in metrics.items())
        performance = (
            f"On {len(challenge.patients)} whole studies and {len(findings)} findings: {metric_text}. "
            "This scores the detector's own peak; `evaluate pipeline` scores what a run delivers."
        )
        return Validation(
            performance,
            metrics,
            rows,
            plots=challenge.render_plots(),
            froc=challenge.compute_froc(),
            left_out=left_out,
        )

    def predict_case(self, case: Case) -> dict[str, float]:
        """Return the probability at the case's point or, with none, at the map's maximum."""
        if not has_inputs(case):
            raise InputError("The detector needs ADC, high-b, and a T2 or zones.")
        example = create_case_reader([], self.device)(case)
        network, inferer = self.select_network(case), SliceInferer(self.device)
        likelihood = predict_likelihood(example.stack, network, inferer)
        return {
            "probability": OperatingPoint(**self.fitted).calibrate_peak(
                get_finding_peak(case, example, likelihood)
            )
        }


def compute_target_mask(case: Case, example: DetectorCase) -> np.ndarray:
    """Return where a candidate's peak hits a row's finding or, with no point, any of its cancers."""
    return (
        _compute_hit_mask(case, example) | example.lesion_mask if case.point else example.true_positive_mask
    )


def build_case_row(
    case: Case, example: DetectorCase, likelihood: np.ndarray, candidates: list[Candidate]
) -> dict[str, Any]:
    target = compute_target_mask(case, example)
    return {
        "case": case.case,
        "fold": case.fold,
        "significant": case.significant,
        "peak": get_finding_peak(case, example, likelihood),
        "hit_peak": max((candidate.peak for candidate in candidates if target[candidate.index]), default=0.0),
    }


def _build_challenge_masks(
    case: Case, example: DetectorCase, likelihood: np.ndarray, peak_fraction: float = DEFAULT_PEAK_FRACTION
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the detection map and the truth on the mask's grid, so that a lesion off the gland counts."""
    truth = np.zeros(likelihood.shape, bool)
    if case.significant:
        if example.lesions is None:
            return None
        mask = _pad_to_cover(example.lesions, example.grid)
        truth = sitk.GetArrayFromImage(mask) > 0
        likelihood = sitk.GetArrayFromImage(resample_image(create_image_like(likelihood, example.grid), mask))
    box = compute_bounding_box(truth | (likelihood > 0))
    detected = np.zeros_like(likelihood[box])
    for candidate in reversed(find_candidates(likelihood[box], MIN_CANDIDATE_PEAK, peak_fraction)):
        detected[candidate.mask] = candidate.peak
    return detected, truth[box]


def get_finding_peak(case: Case, example: DetectorCase, likelihood: np.ndarray) -> float:
    """Return the map's peak at a row's finding or, with no point, anywhere."""
    return float(
        likelihood[_compute_hit_mask(case, example)].max(initial=0) if case.point else likelihood.max()
    )


def _compute_hit_mask(case: Case, example: DetectorCase) -> np.ndarray:
    assert case.point
    return compute_distance_map(case.point, example.grid) <= HIT_DISTANCE_MM


def _pad_to_cover(mask: sitk.Image, grid: sitk.Image) -> sitk.Image:
    """The mask is cropped to its lesions, and the false candidates beyond it must still count."""
    edges = itertools.product(*((-0.5, size - 0.5) for size in grid.GetSize()))
    points = map(grid.TransformContinuousIndexToPhysicalPoint, edges)
    corners = np.array([mask.TransformPhysicalPointToIndex(point) for point in points])
    lower, upper = -corners.min(axis=0), corners.max(axis=0) + 1 - mask.GetSize()
    return sitk.ConstantPad(mask, lower.clip(0).tolist(), upper.clip(0).tolist())

"""The lesions: the detector's candidates, joined with the reader's masks, points and decisions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pcadetect.contract.layout import LESIONS
from pcadetect.contract.notices import Notice, create_notice
from pcadetect.entries import LesionEntry
from pcadetect.errors import InputError
from pcadetect.findings.candidates import find_candidates
from pcadetect.findings.measurements import measure_lesions
from pcadetect.findings.outlines import MAX_COMPONENT_GAP_MM, MAX_ID, LesionLabelMap, read_labels
from pcadetect.findings.result import Lesion, Result, sort_by_probability
from pcadetect.imaging.geometry import compute_bounding_box, compute_distance_map, create_image_like
from pcadetect.request import Request
from pcadetect.stages import cache
from pcadetect.stages.evidence import predict_candidate_probabilities
from pcadetect.stages.models import ModelStore
from pcadetect.stages.outputs import Anatomy, Detection, Inputs, Quality, Segmentation
from pcadetect.stages.state import Stage, State


@dataclass
class FindLesions(Stage):
    models: ModelStore

    name, label, starts_at = "lesions", "Measuring lesions", 0.7

    def run(self, state: State) -> Segmentation:
        inputs, anatomy, quality = state[Inputs], state[Anatomy], state[Quality]
        reading, adc = inputs.reading, None if quality.diffusion_problem else quality.study.adc
        notices: list[Notice] = []
        label_map, new_peaks = _build_label_map(inputs, state[Detection], notices)
        if len(new_peaks) > 1:
            self._number_by_rank(state, label_map, new_peaks)
        for point in inputs.request.points:
            label_map.add_point(point, anatomy.zones, adc)
        _apply_requested_review(label_map, inputs.request)

        labels = create_image_like(label_map.labels, inputs.study.t2)
        lesions = measure_lesions(labels, anatomy.gland, adc)
        for lesion in lesions:
            lesion.source = "reader" if lesion.id in reading.drawn else "model"
            lesion.outlined = lesion.id not in reading.points
        peaks = _set_probabilities(lesions, label_map.labels, state[Detection], notices)
        kept = sort_by_probability(lesion for lesion in lesions if lesion.id not in reading.rejected)
        rejected = sort_by_probability(lesion for lesion in lesions if lesion.id in reading.rejected)
        notices += [
            create_notice("lesion_not_measured", lesion_id=lesion.id)
            for lesion in kept
            if lesion.get_size_mm(reading.scores[lesion.id]) is None
        ]
        return Segmentation(kept, rejected, labels, peaks, notices=notices)

    def _number_by_rank(self, state: State, label_map: LesionLabelMap, new_peaks: dict[int, float]) -> None:
        """Permute the ids of `new_peaks`, which nothing refers to yet, into the order of suspicion."""
        labels = create_image_like(label_map.labels, label_map.grid)
        probabilities = predict_candidate_probabilities(self.models, state, labels, new_peaks)
        lookup_table = np.arange(MAX_ID + 1, dtype=np.uint8)
        lookup_table[sorted(new_peaks, key=lambda lesion_id: -probabilities[lesion_id])] = sorted(new_peaks)
        label_map.labels = lookup_table[label_map.labels]


def _apply_requested_review(label_map: LesionLabelMap, request: Request) -> None:
    """Merge the request's decisions and scores into the stored ones."""
    reading = label_map.reading
    rejected = {*(reading.rejected if request.rejected is None else request.rejected)}
    scores = reading.scores | {
        lesion_id: reading.scores.get(lesion_id, LesionEntry()).merge_set_fields(entry)
        for lesion_id, entry in request.scores.items()
    }
    label_map.apply_review(
        {*reading.accepted} - {*request.undecide, *request.reject, *(request.rejected or ())}
        | {*request.accept},
        rejected - {*request.accept} | {*request.reject},
        scores,
    )


def _build_label_map(
    inputs: Inputs, detection: Detection, notices: list[Notice]
) -> tuple[LesionLabelMap, dict[int, float]]:
    """Join the stored lesions, the reader's mask and the candidates. Also return new peaks by id."""
    request, reading, t2 = inputs.request, inputs.reading, inputs.study.t2
    edited_path = inputs.existing.find_edited_mask(LESIONS) if inputs.existing else None
    path = request.lesions or edited_path
    requested_ids = {*request.scores, *(request.rejected or ()), *request.reject, *request.accept}
    reviewed_ids = reading.reviewed_ids | requested_ids | {*filter(None, [reading.findings.index_lesion])}
    if not (existing := cache.find_lesion_result(inputs, has_reader_input=bool(path or reviewed_ids))):
        reading.last_id = 0

    label_map = LesionLabelMap(np.zeros(t2.GetSize()[::-1], dtype=np.uint8), t2, reading)
    if existing and not edited_path:
        label_map.labels = read_labels(existing.directory / LESIONS, t2)
    if path:
        labels = read_labels(path, t2, inputs.study.origin, notices.append, last_id=reading.last_id)
        if existing:
            _check_ids(labels, path, existing.result, inputs)
        label_map.replace(labels)
    if detection.likelihood is None or detection.operating_point is None:
        label_map.drop_unreviewed_lesions(reviewed_ids)
        return label_map, {}

    # A candidate that the reader was shown and has deleted stays deleted. A new one is added.
    likelihood = sitk.GetArrayViewFromImage(detection.likelihood)
    threshold, box = detection.operating_point.threshold, compute_bounding_box(likelihood > 0)
    was_shown = np.full(likelihood[box].shape, bool(path and not existing))
    if existing and existing.likelihood is not None:
        was_shown = sitk.GetArrayViewFromImage(existing.likelihood)[box] >= threshold
    omitted_count, new_peaks = 0, {}
    for candidate in find_candidates(likelihood[box], threshold, detection.operating_point.peak_fraction):
        if label_map.labels[box][candidate.mask].any():
            continue
        if was_shown[candidate.mask].any():
            omitted_count += 1
        else:
            label_map.labels[box][candidate.mask] = lesion_id = label_map.allocate_id()
            new_peaks[lesion_id] = float(likelihood[box][candidate.mask].max())
    if omitted_count:
        reading.lesions_edited = True
        notices.append(create_notice("candidates_omitted", count=omitted_count))
    return label_map, new_peaks


def _check_ids(labels: np.ndarray, path: Path, existing_result: Result, inputs: Inputs) -> None:
    """A mask that numbers its lesions differently would assign one lesion's scores to another."""
    for lesion in existing_result.lesions + existing_result.rejected_lesions:
        if lesion.id in inputs.reading.reviewed_ids and (mask := labels == lesion.id).any():
            distance = compute_distance_map(lesion.center_lps_mm, inputs.study.t2)[mask].min()
            if distance > max(lesion.diameter_mm / 2, MAX_COMPONENT_GAP_MM):
                raise InputError(
                    f"In {path}, lesion {lesion.id} lies {distance:.0f} mm from the lesion {lesion.id} that "
                    "you have scored or decided on. Keep each lesion's number; give a new one a new number."
                )


def _set_probabilities(
    lesions: list[Lesion], labels: np.ndarray, detection: Detection, notices: list[Notice]
) -> dict[int, float]:
    """Calibrate the likelihood's peak in each lesion, whoever segmented it. Return the peaks."""
    if detection.likelihood is None or detection.operating_point is None:
        return {}
    likelihood = sitk.GetArrayViewFromImage(detection.likelihood)
    peaks = {0: float(likelihood.max())}
    for lesion in lesions:
        if peak := float(likelihood[labels == lesion.id].max()):
            peaks[lesion.id] = peak
            lesion.probability = round(detection.operating_point.calibrate_peak(peak), 3)
        else:
            notices.append(create_notice("lesion_outside_gland", lesion_id=lesion.id))
    return peaks

"""Scoring one study's result directory against its row, as a worker does it."""

import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from monai.metrics import compute_hausdorff_distance

from pcadetect.contract import layout
from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.accounting import Outcome
from pcadetect.evaluation.picai import picai_eval
from pcadetect.evaluation.segmentation import compute_dice
from pcadetect.findings.result import ModelInfo, Result
from pcadetect.imaging.geometry import compute_bounding_box, compute_image_fingerprint, create_image_like
from pcadetect.imaging.image_io import write_image
from pcadetect.imaging.study import Origin
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.methods.calibration import MIN_PROBABILITY
from pcadetect.methods.card import hash_identifier
from pcadetect.storage.stored import StoredResult
from pcadetect.validation import references

MIN_IOU = 0.1
"""picai_eval's hit criterion."""
MAP_SUFFIX = "_detection_map.nii.gz"
"""picai_eval's `evaluate_folder` finds a detection map by this suffix."""


class RegionScore(NamedTuple):
    """The defaults are the scores of a study with no result."""

    dice: float = 0.0
    hd95_mm: float = np.inf
    volume_error: float = np.inf
    """The delivered volume over the reference volume, minus 1."""


class LesionScore(NamedTuple):
    id: int
    probability: float
    is_cancer: bool


@dataclass(frozen=True)
class StudyScore:
    """It holds no image, so that a cohort's scores take little memory."""

    outcome: Outcome
    regions: dict[str, RegionScore] = field(default_factory=dict)
    cancer_count: int | None = None
    """None if the row cannot test detection."""
    hit_confidences: list[float] = field(default_factory=list)
    false_confidences: list[float] = field(default_factory=list)
    max_confidence: float = 0.0
    lesions: list[LesionScore] = field(default_factory=list)
    result_status: str = ""
    score: float | None = None
    psa_density: float | None = None
    risks: dict[str, float] = field(default_factory=dict)
    """The clinical risks, by model."""
    image_hashes: dict[str, str] = field(default_factory=dict)
    """By sequence, in the form of a model card's `seen`."""
    models: dict[str, ModelInfo] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return self.outcome.status == "failed"

    @property
    def miss_count(self) -> int:
        return (self.cancer_count or 0) - len(self.hit_confidences)


class StudyTask(NamedTuple):
    case: Case
    result_directory: Path
    error: str = ""
    """Why the study has no result."""


class StudyMasks(NamedTuple):
    """On the grid of `t2`, in its own axis order."""

    t2: sitk.Image
    origin: Origin | None
    labels: np.ndarray
    """The delivered lesions, by id."""
    delivered: dict[str, np.ndarray]
    reference: dict[str, np.ndarray]


def score_study(task: StudyTask, map_directory: Path) -> StudyScore:
    """Score `task`, and write its detection map into `map_directory` if lesions were looked for."""
    if task.error:
        return score_failure(task.case, "the run gave no result", task.error)
    try:
        stored = StoredResult(task.result_directory)
        if stored.has_corrections():
            detail = f"A reader has worked on {task.result_directory}. Move it away, and run again."
            return score_failure(task.case, "the result is no longer the models' own", detail)
        return _score_result(task.case, stored, map_directory)
    except InputError as error:
        return score_failure(task.case, "a mask or a result file could not be used", str(error))


def score_failure(case: Case, cause: str, detail: str) -> StudyScore:
    """Return the worst score for each reference that the row has."""
    try:
        cancer_count = references.count_cancers(case)
    except InputError:
        cancer_count = 1
    regions = [*references.list_anatomy_regions(case), *(["lesions"] if cancer_count else [])]
    return StudyScore(Outcome("failed", cause, detail), dict.fromkeys(regions, RegionScore()), cancer_count)


def read_study_masks(case: Case, stored: StoredResult) -> StudyMasks:
    t2, identity = read_volume(stored.directory / "t2.nrrd"), stored.find_identity()
    zones, labels = (
        sitk.GetArrayFromImage(read_volume(stored.directory / name)).astype(np.uint8)
        for name in (layout.ZONES, layout.LESIONS)
    )
    origin = identity.origin if identity else None
    delivered = references.split_zones(zones) | {"lesions": labels > 0}
    return StudyMasks(t2, origin, labels, delivered, references.read_reference_masks(case, t2, origin))


def compute_best_iou(mask: np.ndarray, components: np.ndarray) -> float:
    """Return the highest IoU of `mask` with a label of `components`."""
    labels, overlaps = np.unique(components[mask & (components > 0)], return_counts=True)
    return max(
        (
            overlap / np.count_nonzero(mask | (components == label))
            for label, overlap in zip(labels, overlaps, strict=True)
        ),
        default=0.0,
    )


def _score_result(case: Case, stored: StoredResult, map_directory: Path) -> StudyScore:
    result, masks = stored.result, read_study_masks(case, stored)
    spacing = masks.t2.GetSpacing()[::-1]
    images = {
        name: read_volume(stored.directory / f"{name}.nrrd") for name in result.inputs.keys() & {"adc", "hbv"}
    }
    score = StudyScore(
        Outcome("scored"),
        {name: _score_region(masks.delivered[name], mask, spacing) for name, mask in masks.reference.items()},
        references.count_cancers(case, masks.t2, masks.origin),
        result_status="partly_assessed" if result.partly_assessed else result.status,
        score=result.score,
        psa_density=result.psa_density,
        risks={prediction.model: prediction.value for prediction in result.predictions},
        image_hashes={
            name: hash_identifier(compute_image_fingerprint(image))
            for name, image in (images | {"t2": masks.t2}).items()
        },
        models=result.models,
    )
    if result.status != "assessed":
        if score.cancer_count is None and references.get_label(case) is None:
            return score
        cause = f"lesions were not looked for ({result.status.replace('_', ' ')})"
        return replace(score, outcome=Outcome("failed", cause, result.summary))
    detection_map = _build_detection_map(result, masks.labels)
    path = map_directory / f"{stored.directory.name}{MAP_SUFFIX}"
    write_image(create_image_like(detection_map, masks.t2), path, compress=True)
    return score if score.cancer_count is None else _match_lesions(score, result, masks, detection_map)


def _score_region(delivered: np.ndarray, reference: np.ndarray, spacing: tuple[float, ...]) -> RegionScore:
    if not delivered.any():
        return RegionScore(volume_error=-1.0)
    box = compute_bounding_box(delivered | reference, margin=1)
    delivered, reference = delivered[box], reference[box]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of MONAI's own arguments.
        distance = compute_hausdorff_distance(
            delivered[None, None], reference[None, None], True, percentile=95, spacing=spacing
        )
    volume_error = np.count_nonzero(delivered) / np.count_nonzero(reference) - 1
    return RegionScore(float(compute_dice(delivered, reference)), distance.item(), float(volume_error))


def _build_detection_map(result: Result, labels: np.ndarray) -> np.ndarray:
    """Fill each lesion with its probability. Lesions that touch are one candidate, with the highest."""
    components, count = references.label_components(labels > 0)
    confidences = np.zeros(count + 1, np.float32)
    for lesion in result.lesions:
        indices = np.unique(components[labels == lesion.id])
        confidences[indices] = confidences[indices].clip(min=max(lesion.probability or 0, MIN_PROBABILITY))
    return confidences[components]


def _match_lesions(
    score: StudyScore, result: Result, masks: StudyMasks, detection_map: np.ndarray
) -> StudyScore:
    cancer = masks.reference.get("lesions", np.zeros(masks.labels.shape, bool))
    if not (detection_map > 0).any():
        return score
    box = compute_bounding_box(cancer | (detection_map > 0))
    cancer, labels = cancer[box], masks.labels[box]
    matches = picai_eval.eval.evaluate_case(detection_map[box], cancer, min_overlap=MIN_IOU)[0]
    components, component_count = references.label_components(cancer)

    def is_cancer(mask: np.ndarray) -> bool:
        return bool(cancer[mask].mean() >= 0.5 or compute_best_iou(mask, components) >= MIN_IOU)

    return replace(
        score,
        cancer_count=max(score.cancer_count or 0, component_count),  # Resampling can split one.
        max_confidence=float(detection_map.max()),
        hit_confidences=[float(confidence) for is_hit, confidence, _ in matches if is_hit and confidence],
        false_confidences=[float(confidence) for is_hit, confidence, _ in matches if not is_hit],
        lesions=[
            LesionScore(lesion.id, lesion.probability, is_cancer(labels == lesion.id))
            for lesion in result.lesions
            if lesion.probability is not None
        ],
    )

"""Both stages on one slide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcadetect.evaluation.examples import Predictions, Task
from pcadetect.methods.histology.detection import Nuclei, ProgressCallback
from pcadetect.methods.histology.method import MIN_NUCLEUS_COUNT, Histology
from pcadetect.methods.histology.nuclei import NucleiMethod
from pcadetect.methods.histology.reader import Slide
from pcadetect.methods.histology.tissue import Tissue, find_tissue

type Progress = Callable[[str, float], None]
"""Takes a step's label and the finished fraction of the whole analysis."""


class SlideScore(NamedTuple):
    task: Task
    prediction: Predictions
    """One row, which equals that of `predict` for the slide."""
    patch_count: int
    cells: np.ndarray
    """The result of `Histology.compute_score_map`."""


@dataclass(frozen=True)
class SlideAnalysis:
    slide: Slide
    tissue: Tissue
    nuclei: Nuclei
    score: SlideScore | None
    warnings: list[str]


def analyse_slide(
    slide: Slide, detector: NucleiMethod, scorer: Histology | None, progress: Progress
) -> SlideAnalysis:
    progress("Finding the tissue", 0)
    tissue = find_tissue(slide)
    nuclei = detector.detect_nuclei(
        slide, tissue, _create_step_callback(progress, "Finding nuclei", 0.05, 0.7)
    )
    warnings, score = list(filter(None, [slide.scale_warning])), None
    if len(nuclei.points) < MIN_NUCLEUS_COUNT:
        warnings.append(
            f"Only {len(nuclei.points)} nuclei were found, too few for a score. Check the stain, the focus "
            "and the scale."
        )
    elif scorer:
        probabilities = scorer.score_patches(scorer.read_patches(slide, tissue, nuclei.points))
        cells = scorer.compute_score_map(
            slide, tissue, nuclei.points, _create_step_callback(progress, "Scoring", 0.7, 0.95)
        )
        prediction = scorer.decide_classes(probabilities.mean(axis=0, keepdims=True))
        score = SlideScore(scorer.task, prediction, len(probabilities), cells)
    return SlideAnalysis(slide, tissue, nuclei, score, warnings)


def _create_step_callback(progress: Progress, label: str, start: float, end: float) -> ProgressCallback:
    return lambda done, total: progress(f"{label}: {done} of {total}", start + (end - start) * done / total)

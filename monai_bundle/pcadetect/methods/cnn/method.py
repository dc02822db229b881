"""The base class of the methods on ImageNet backbones, which pools image scores into predictions."""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import SimpleITK as sitk

from pcadetect.datasets.class_directories import is_slice_image
from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Predictions, Task
from pcadetect.evaluation.folds import assign_folds_by_patient
from pcadetect.features.patches import Scan
from pcadetect.methods.case_scans import is_majority, is_t2_equalised, list_sequences
from pcadetect.methods.cnn.examples import (
    GlandSlices,
    ImageConfig,
    SliceInput,
    expand_training_samples,
    extract_finding_views,
    read_image_examples,
)
from pcadetect.methods.interface import LesionMethod
from pcadetect.networks.device import SliceInferer

Focus = tuple[float, float] | np.ndarray | None
"""The part of an image to score: a position as fractions of the height and width, a gland mask, or all."""

INNER_FOLDS = 3
STUDY_SLICES = 16
"""The typical number of slices through a gland."""
FINDING_DEFAULTS = {"centre": "finding", "adjacent_slices": False, "pooling": "centre", "size": 96}
"""The defaults on diffusion of the methods that classify a frozen backbone's features."""


@dataclass(frozen=True)
class ImageMethod[ConfigT: ImageConfig](LesionMethod):
    input_type: ClassVar[str] = "pictures"
    title: ClassVar[str]
    config_class: ClassVar[type[ImageConfig]]
    diffusion_defaults: ClassVar[Mapping[str, Any]]
    """Replace the config's defaults, which are the paper's, if the input is diffusion alone."""
    prefers_findings: ClassVar[bool] = True
    """Whether the default input is a patch around the finding, not a whole slice, if a table has points."""

    config: ConfigT
    inferer: SliceInferer = field(default_factory=SliceInferer)
    use_cache: bool = True
    """Whether features may be cached. In a run they are not, so that no patient data stays on disk."""

    @classmethod
    def from_options(cls, cases: Sequence[Case], options: Mapping[str, str]) -> Self:
        defaults: dict[str, Any] = {}
        if is_majority([is_slice_image(case) for case in cases]):
            defaults["centre"] = "picture"
            if options.keys() & {"sequences", "centre"}:
                raise InputError(
                    "`sequences` and `centre` do not apply to PNG and JPEG slices. Leave them out."
                )
        else:
            has_points = is_majority([case.point is not None for case in cases])
            if is_majority([_prefers_diffusion(case) for case in cases]):
                defaults["sequences"] = "adc+hbv"
            if cls.prefers_findings and has_points:
                defaults["centre"] = "finding"
            config = cls.config_class.from_options(defaults | dict(options))
            if "t2" not in config.sequences and cls._accepts_diffusion_defaults(config, options):
                defaults |= cls.diffusion_defaults
        return cls(cls.config_class.from_options(defaults | dict(options)))  # type: ignore[arg-type]

    @classmethod
    def _accepts_diffusion_defaults(cls, config: ImageConfig, options: Mapping[str, str]) -> bool:
        return config.centre == cls.diffusion_defaults["centre"]

    @abstractmethod
    def predict_probabilities(self, images: np.ndarray, foci: Sequence[Focus]) -> np.ndarray:
        """Score each of `images`, with a column for each of the task's classes."""

    def decide_classes(self, probabilities: np.ndarray) -> np.ndarray:
        return np.array(self.task.classes)[probabilities.argmax(1)]

    @property
    def task(self) -> Task:
        if self.config.task == "grade":
            return Task(label=f"Grade group, by {self.title}", classes=(1, 2, 3, 4, 5), column="grade_group")
        return Task(label=f"{self.config.subject}, by {self.title}")

    @property
    def examples_key(self) -> object:
        key_fields = set(ImageConfig.model_fields) - (set() if self.config.centre == "picture" else {"size"})
        return self.config.model_dump_json(include=key_fields)

    @property
    def run_incompatibility(self) -> str | None:
        return "learned from pictures that have no scale" if self.config.centre == "picture" else None

    def to_device(self, device: str) -> Self:
        return replace(self, inferer=SliceInferer(device))

    def examples(self, cases: Sequence[Case], *, labelled: bool) -> Examples:
        return read_image_examples(cases, self.config, labelled=labelled)

    def expand_to_slices(self, examples: Examples) -> Examples:
        return expand_training_samples(examples)

    def predict(self, examples: Examples) -> Predictions:
        return self._predict_inputs(list(examples.inputs))

    def predict_finding(self, scan: Scan, point: np.ndarray, mask: sitk.Image) -> Predictions:
        scan = scan.select_sequences(self.config.sequences)
        slice_input = (
            extract_finding_views(scan, point, self.config)
            if self.config.centre == "finding"
            else GlandSlices(scan, self.config).extract_at_point(point)
        )
        return replace(self, use_cache=False)._predict_inputs([slice_input])

    def measure_study_seconds(self, examples: Examples) -> float:
        count = len(examples.inputs[0].views) if self.config.centre == "finding" else STUDY_SLICES
        views = np.stack([examples.inputs[row % len(examples)].views[0] for row in range(count)])
        start = time.perf_counter()
        replace(self, use_cache=False).predict_probabilities(views, [None] * count)
        return time.perf_counter() - start

    def _predict_inputs(self, rows: Sequence[SliceInput]) -> Predictions:
        foci: list[Focus] = []
        for row in rows:
            foci += row.glands if row.glands else [row.focus] * len(row.views)
        scores = self.predict_probabilities(np.concatenate([row.views for row in rows]), foci)
        parts = np.split(scores, np.cumsum([len(row.views) for row in rows])[:-1])
        pooled = np.array(
            [
                part[part[:, -1].argmax()] if row.whole_study and self.task.binary else part.mean(0)
                for row, part in zip(rows, parts, strict=True)
            ]
        )
        return Predictions(pooled, self.decide_classes(pooled))


def _prefers_diffusion(case: Case) -> bool:
    sequences = list_sequences(case)
    return {"adc", "hbv"} <= {*sequences} or "t2" not in sequences or is_t2_equalised(case)


def collect_training_samples(examples: Examples, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the training images, their classes, and their inner folds by patient."""
    samples = expand_training_samples(examples)
    count = min(INNER_FOLDS, len(set(samples.patients)))
    folds = assign_folds_by_patient(samples.patients, samples.labels, fold_count=count, seed=seed)
    return np.concatenate([row.views for row in samples.inputs]), samples.labels, folds

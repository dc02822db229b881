"""The method `histology`: stage 2, which scores patches around nuclei and averages them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import nn

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Predictions, Task, average_by_patient
from pcadetect.methods.base import CasePredictions
from pcadetect.methods.card import ModelCard
from pcadetect.methods.config import MethodConfig
from pcadetect.methods.histology import patches
from pcadetect.methods.histology.cases import read_slide_examples
from pcadetect.methods.histology.detection import ProgressCallback
from pcadetect.methods.histology.nuclei import WEIGHTS_FILE, NucleiMethod
from pcadetect.methods.histology.reader import Slide
from pcadetect.methods.histology.stain import GLASS_INTENSITY, normalise_pixels
from pcadetect.methods.histology.tissue import Tissue
from pcadetect.methods.interface import Method
from pcadetect.methods.model_storage import read_card
from pcadetect.networks.backbone_files import require_backbone
from pcadetect.networks.backbones import Backbone, PooledBackbone
from pcadetect.networks.batch_norm_fusion import fuse_batch_norm
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.slide_nets import FEATURE_COUNT, PatchNet

MIN_NUCLEUS_COUNT = 5
"""A slide with fewer gets no score."""


class HistologyConfig(MethodConfig):
    task: Literal["significant", "grade", "grade-2", "grade-3", "grade-4+"] = "significant"
    network: Literal["resnet18", "cnn"] = "resnet18"
    """A frozen ImageNet network with a logistic head, or a small CNN that is trained for `steps`."""
    normalise: bool = True
    """Whether the patches' stain is normalised. Stage 1 always normalises."""
    placement: Literal["nuclei", "random"] = "nuclei"
    patches: int = Field(default=256, ge=1, le=4096)
    """The maximum number of patches from one slide."""
    steps: int = Field(default=2000, ge=1, le=1_000_000)


class PatchSet(NamedTuple):
    """One slide's patches."""

    values: np.ndarray
    """8-bit RGB for `cnn`, and otherwise the backbone's features."""
    normalisation: np.ndarray


@dataclass(frozen=True)
class Histology(Method):
    name = "histology"
    files = (WEIGHTS_FILE,)
    calibrated = False

    config: HistologyConfig
    network: nn.Module | None = None
    device: str = "cpu"

    @classmethod
    def from_options(cls, cases: Sequence[Case], options: Mapping[str, str]) -> Self:
        config = HistologyConfig.from_options(options)
        if "steps" in options and config.network != "cnn":
            raise InputError(
                f"steps does not apply to {config.network}. Leave it out, or add --set network=cnn."
            )
        return cls(config)

    @classmethod
    def load(cls, directory: Path, settings: Mapping[str, Any]) -> Self:
        untrained = cls(HistologyConfig(**settings))
        state = torch.load(directory / WEIGHTS_FILE, "cpu", weights_only=True)
        class_count, is_cnn = len(untrained.task.classes), untrained.config.network == "cnn"
        if not is_cnn:
            require_backbone(untrained.config.network)  # Before the slow search for nuclei.
        network = PatchNet(class_count) if is_cnn else nn.Linear(FEATURE_COUNT, class_count)
        network.load_state_dict(state)
        return replace(untrained, network=network)

    def save(self, directory: Path) -> None:
        assert self.network is not None
        torch.save(
            {name: value.cpu() for name, value in self.network.state_dict().items()}, directory / WEIGHTS_FILE
        )

    def to_device(self, device: str) -> Self:
        return replace(self, device=str(SliceInferer(device).device))

    @property
    def task(self) -> Task:
        if self.config.task == "grade":
            label = self.config.label or "Grade group"
            return Task(label=label, classes=(1, 2, 3, 4, 5), column="grade", pools_patients=True)
        label = self.config.subject if self.config.task == "significant" else self.config.task.capitalize()
        return Task(label=label, column="score", pools_patients=True)

    @property
    def examples_key(self) -> object:
        return self.name, self.config.model_dump_json(exclude={"steps"})

    def examples(self, cases: Sequence[Case], *, labelled: bool) -> Examples:
        label_by_case = dict(zip(cases, self.config.read_labels(cases), strict=True)) if labelled else {}
        selected = [case for case in cases if not labelled or label_by_case[case] is not None]
        if self.config.network != "cnn":
            require_backbone(self.config.network)  # A missing one is an error of the command, not of a case.
        detector = NucleiMethod.from_card(read_card("nuclei")).to_device(self.device)
        examples = read_slide_examples(
            selected,
            lambda _, slide, tissue: self.read_patches(
                slide, tissue, detector.detect_nuclei(slide, tissue).points
            ),
        )
        labels = np.array([label_by_case[case] for case in examples.cases] if labelled else [], dtype=int)
        unlabelled_count = sum(
            label is None and not (self.config.time and self.config.read_outcome(case))
            for case, label in label_by_case.items()
        )
        return replace(examples, labels=labels, unlabelled=unlabelled_count)

    def read_patches(self, slide: Slide, tissue: Tissue, nuclei: np.ndarray) -> PatchSet:
        """Read the patches whose mean is the slide's score. `nuclei` are rows of (x, y) in µm."""
        if len(nuclei) < MIN_NUCLEUS_COUNT:
            raise InputError(f"{slide.path} has {len(nuclei)} nuclei; a score needs {MIN_NUCLEUS_COUNT}.")
        points = patches.sample_rows(nuclei, self.config.patches)
        if self.config.placement == "random":
            points = patches.sample_tissue_points(slide, tissue, len(points))
        blocks = [pixels for _, pixels in patches.generate_patches(slide, points)]
        return self.encode_patches(np.concatenate(blocks), tissue.normalisation)

    def encode_patches(self, pixels: np.ndarray, normalisation: np.ndarray) -> PatchSet:
        if self.config.network == "cnn":
            return PatchSet(pixels, normalisation)
        images = torch.exp(-self.prepare_input(pixels, normalisation)).clamp(max=1) * (GLASS_INTENSITY / 255)
        features = SliceInferer(self.device)(images, _load_backbone(self.config.network))
        return PatchSet(features.numpy(), normalisation)

    def prepare_input(self, pixels: np.ndarray, normalisation: np.ndarray) -> torch.Tensor:
        return normalise_pixels(pixels, normalisation if self.config.normalise else np.eye(3))

    def fit(self, examples: Examples, seed: int) -> Self:
        from pcadetect.methods.histology.training import patch_fitting  # It imports the training libraries.

        if self.config.network != "cnn":
            return replace(self, network=patch_fitting.fit_feature_head(examples, self.task.classes))
        network = patch_fitting.fit_patch_network(
            examples,
            self.task.classes,
            self.prepare_input,
            steps=self.config.steps,
            seed=seed,
            device=torch.device(self.device),
        )
        return replace(self, network=network)

    @cached_property
    def _fused_network(self) -> nn.Module:
        assert self.network is not None
        return fuse_batch_norm(self.network)

    def score_patches(self, patch_set: PatchSet) -> np.ndarray:
        """Return each patch's probability of each class."""
        if self.config.network == "cnn":
            logits = SliceInferer(self.device)(self.prepare_input(*patch_set), self._fused_network)
        else:
            logits = self._fused_network(torch.from_numpy(patch_set.values)).detach()
        return logits.double().softmax(dim=1).numpy()

    def decide_classes(self, probabilities: np.ndarray) -> Predictions:
        return Predictions(probabilities, np.array(self.task.classes)[probabilities.argmax(axis=1)])

    def predict(self, examples: Examples) -> Predictions:
        return self.decide_classes(
            np.array([self.score_patches(row).mean(axis=0) for row in examples.inputs])
        )

    def predict_cases(self, cases: Sequence[Case], card: ModelCard) -> CasePredictions:
        """Add each patient's prediction, which is the mean over his slides."""
        result, task = super().predict_cases(cases, card), self.task
        probabilities = np.array(
            [
                [1 - row[task.column], row[task.column]]
                if task.binary
                else [row[f"probability_{name}"] for name in task.classes]
                for _, row in result.rows
            ]
        )
        patients = [case.patient or f"\0{case.case}" for case, _ in result.rows]
        pooled = self.decide_classes(average_by_patient(probabilities, patients))
        for index, (_, row) in enumerate(result.rows):
            row[f"patient_{task.column}"] = pooled.to_table_row(index, task)[task.column]
        return result

    def compute_score_map(
        self, slide: Slide, tissue: Tissue, nuclei: np.ndarray, on_progress: ProgressCallback
    ) -> np.ndarray:
        """Return the expected class on a grid of MAP_SPACING, which is NaN where a cell holds no nucleus."""
        scores = np.full(slide.get_grid_size(patches.MAP_SPACING)[::-1], np.nan, np.float32)
        points, finished_count = patches.select_map_nuclei(nuclei), 0
        for indices, pixels in patches.generate_patches(slide, points):
            columns, rows = (points[indices] // patches.MAP_SPACING).astype(int).T
            scores[rows, columns] = (
                self.score_patches(self.encode_patches(pixels, tissue.normalisation)) @ self.task.classes
            )
            on_progress(finished_count := finished_count + len(indices), len(points))
        return scores


@cache
def _load_backbone(name: str) -> nn.Module:
    return PooledBackbone(Backbone(name, require_backbone(name), stages=True))

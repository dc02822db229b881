"""`deep-stack`: pooled ImageNet features, a reduction, and ordinary classifiers or their stack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from pcadetect.evaluation.examples import Examples
from pcadetect.evaluation.page import Section
from pcadetect.heads.stored import StoredHead
from pcadetect.methods.cnn.deep_features import DeepFeatureExtractor, Pooling, get_feature_extractor
from pcadetect.methods.cnn.examples import ImageConfig
from pcadetect.methods.cnn.method import FINDING_DEFAULTS, Focus, ImageMethod, collect_training_samples
from pcadetect.methods.config import ListParser
from pcadetect.transforms.slice_images import rotate_and_flip

Backbones = Literal["vgg16", "vgg19", "resnet50", "resnet50v2", "resnet18"]
Heads = Literal["logistic", "tree", "bayes", "knn", "lda", "svm", "forest", "stack", "best"]
_PLOTTED_FEATURE_COUNT = 50


class DeepStackConfig(ImageConfig):
    task: Literal["significant"] = "significant"
    backbone: Annotated[tuple[Backbones, ...], ListParser, Field(min_length=1)] = ("resnet50",)
    """The features of several are joined, and the reduction chooses among them."""
    pooling: Pooling = "global"
    reduction: Literal["forest", "information", "rfe", "autoencoder", "none"] = "forest"
    head: Heads = "stack"
    balance: Literal["oversample", "undersample", "none"] = "oversample"
    views: int = Field(2, ge=1, le=8)
    """The number of augmented views: the image, its mirror image, then both at 10, -10 and 20 degrees."""


@dataclass(frozen=True)
class DeepStack(ImageMethod[DeepStackConfig]):
    name: ClassVar[str] = "deep-stack"
    title: ClassVar[str] = "deep features"
    files: ClassVar[tuple[str, ...]] = ("head.npz",)
    config_class: ClassVar[type[ImageConfig]] = DeepStackConfig
    diffusion_defaults: ClassVar[Mapping[str, Any]] = FINDING_DEFAULTS | {
        "views": 1,
        "reduction": "none",
        "head": "logistic",
        "balance": "none",
    }

    head: StoredHead | None = None
    selected_head: str = ""

    def fit(self, examples: Examples, seed: int) -> Self:
        from pcadetect.heads.stack import StackHead

        config = self.config
        images, labels, folds = collect_training_samples(examples, seed)
        features = np.vstack(
            [self._extract_features(rotate_and_flip(images, view)) for view in range(config.views)]
        )
        head = StackHead(config.head, config.reduction, config.balance, seed)
        head.fit(features, np.tile(labels, config.views), np.tile(folds, config.views))
        hashes = [extractor.sha256 for extractor in self._get_extractors()]
        return replace(
            self, head=StoredHead(head.stored_.arrays | {"backbones": hashes}), selected_head=head.chosen_
        )

    def predict_probabilities(self, images: np.ndarray, foci: Sequence[Focus]) -> np.ndarray:
        assert self.head
        return self.head.predict_probabilities(self._extract_features(images))

    def decide_classes(self, probabilities: np.ndarray) -> np.ndarray:
        assert self.head
        return self.head.decide_classes(probabilities)

    def get_tuned_settings(self) -> dict[str, Any]:
        return {"head": self.selected_head} if self.config.head == "best" else {}

    def build_report_sections(self, examples: Examples, folds: Sequence[Self], seed: int) -> list[Section]:
        from pcadetect.evaluation.plots import plot_importance

        assert self.head
        arrays = self.head.arrays
        if "importance" not in arrays:
            return []
        names = [
            f"{extractor.name} stage {stage}, channel {channel}"
            for extractor in self._get_extractors()
            for stage, width in enumerate(extractor.network.backbone.widths, start=1)
            for channel in range(width)
        ]
        plot = plot_importance(
            [names[index] for index in arrays["columns"][:_PLOTTED_FEATURE_COUNT]],
            arrays["importance"][:_PLOTTED_FEATURE_COUNT],
        )
        text = f"The reduction keeps {len(arrays['columns'])} of {len(names)} features."
        return [
            Section(f"The {_PLOTTED_FEATURE_COUNT} most important features", text, plots={"importance": plot})
        ]

    def save(self, directory: Path) -> None:
        assert self.head
        self.head.save(directory / self.files[0])

    @classmethod
    def load(cls, directory: Path, settings: Mapping[str, Any]) -> Self:
        return cls(DeepStackConfig.model_validate(settings), head=StoredHead.load(directory / cls.files[0]))

    def _get_extractors(self) -> list[DeepFeatureExtractor]:
        training_hashes = self.head.arrays["backbones"] if self.head else None
        return [
            get_feature_extractor(name, stages=True, pooling=self.config.pooling, trained_on=training_hashes)
            for name in self.config.backbone
        ]

    def _extract_features(self, images: np.ndarray) -> np.ndarray:
        return np.hstack(
            [
                backbone.extract_features(images, self.config.size, self.inferer, use_cache=self.use_cache)
                for backbone in self._get_extractors()
            ]
        )

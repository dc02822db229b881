"""`fuzzy-knn`: EfficientNet-B3 and co-occurrence features of a finding, and a tuned fuzzy k-NN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from pcadetect.evaluation.examples import Examples
from pcadetect.evaluation.page import Section
from pcadetect.features import cooccurrence
from pcadetect.features.quantisation import quantise_lloyd_max
from pcadetect.heads.scorers import compute_scores, get_member_arrays
from pcadetect.heads.stored import StoredHead
from pcadetect.methods.cnn.deep_features import DeepFeatureExtractor, Pooling, get_feature_extractor
from pcadetect.methods.cnn.examples import ImageConfig
from pcadetect.methods.cnn.method import FINDING_DEFAULTS, Focus, ImageMethod, collect_training_samples
from pcadetect.transforms.slice_images import FINDING_PIXELS, crop_centre

BACKBONE = "efficientnet-b3"
TEXTURE_PIXELS, LEVELS = 21, 32
COMPONENTS = 16


class FuzzyKnnConfig(ImageConfig):
    centre: Literal["finding", "picture"] = "finding"
    size: int = Field(FINDING_PIXELS, ge=32, le=512)
    pooling: Pooling = "global"
    """The paper's average of the last map, or centre pooling of every stage."""
    texture_weight: float = Field(1, gt=0, le=10)
    """The weight of a texture feature in the distance, against the average principal component."""
    head: Literal["fuzzy", "forest", "tree"] = "fuzzy"
    search: Literal["krill", "random"] = "krill"
    objective: Literal["brier", "auc"] = "brier"
    """What the search optimises on the inner folds. The Brier score favours a small k, which ranks worse."""
    dense: bool = False
    """Whether the dense head, and not principal components, reduces the backbone's features."""


@dataclass(frozen=True)
class FuzzyKnnMethod(ImageMethod[FuzzyKnnConfig]):
    name: ClassVar[str] = "fuzzy-knn"
    title: ClassVar[str] = "fuzzy k-NN"
    files: ClassVar[tuple[str, ...]] = ("head.npz",)
    config_class: ClassVar[type[ImageConfig]] = FuzzyKnnConfig
    diffusion_defaults: ClassVar[Mapping[str, Any]] = FINDING_DEFAULTS | {
        "objective": "auc",
        "texture_weight": 0.25,
    }
    calibrated: ClassVar[bool] = False

    arrays: Mapping[str, Any] = field(default_factory=dict)
    search_results: Mapping[str, tuple[dict[str, Any], float]] = field(default_factory=dict)
    """For each search, its best hyperparameters on the inner folds, and their cost."""

    def fit(self, examples: Examples, seed: int) -> Self:
        from pcadetect.heads import fuzzy
        from pcadetect.heads.stack import fit_member

        images, labels, folds = collect_training_samples(examples, seed)
        features = self._extract_features(images)
        projection, search_results = self._fit_projection(features, labels, seed), {}
        projected = _project_features(projection, features)
        if self.config.head == "fuzzy":
            parts = []
            for test in (folds == fold for fold in np.unique(folds)):
                inner = _project_features(
                    self._fit_projection(
                        [feature_block[~test] for feature_block in features], labels[~test], seed
                    ),
                    features,
                )
                parts.append((inner[~test], labels[~test], inner[test], labels[test]))
            search_results = {
                name: fuzzy.search_hyperparameters(parts, name, seed, self.config.objective)
                for name in fuzzy.SEARCHES
            }
            head = fuzzy.FuzzyKnn(**search_results[self.config.search][0]).fit(projected, labels).to_arrays()
        else:
            head = fit_member(self.config.head, projected, labels, seed)
        metadata: dict[str, Any] = {
            "classes": np.unique(labels),
            "backbones": [self._get_extractor().sha256],
        }
        if self.task.binary and self.config.objective == "auc":
            metadata["cuts"] = [labels.mean()]  # With a large k, a rare class never has the majority.
        return replace(
            self, arrays=StoredHead(projection | head | metadata).arrays, search_results=search_results
        )

    def predict_probabilities(self, images: np.ndarray, foci: Sequence[Focus]) -> np.ndarray:
        return self._score_features(self._extract_features(images))

    def decide_classes(self, probabilities: np.ndarray) -> np.ndarray:
        if "cuts" in self.arrays:
            return StoredHead(self.arrays).decide_classes(probabilities)
        return super().decide_classes(probabilities)

    def get_tuned_settings(self) -> dict[str, Any]:
        return self.search_results[self.config.search][0] if self.search_results else {}

    def build_report_sections(self, examples: Examples, folds: Sequence[Self], seed: int) -> list[Section]:
        from pcadetect.heads.fuzzy import EVALUATION_BUDGET

        rows = [
            {"Training set": number}
            | {name.capitalize(): f"{cost:.4f}" for name, (_, cost) in model.search_results.items()}
            for number, model in enumerate(folds, start=1)
            if model.search_results
        ]
        cost_name = {"brier": "Brier score", "auc": "1 - AUC"}[self.config.objective]
        text = f"Each search's lowest {cost_name} on the inner folds, in {EVALUATION_BUDGET} evaluations."
        return [Section("Krill herd against random search", text, rows)] if rows else []

    def save(self, directory: Path) -> None:
        StoredHead(self.arrays).save(directory / self.files[0])

    @classmethod
    def load(cls, directory: Path, settings: Mapping[str, Any]) -> Self:
        arrays = StoredHead.read(directory / cls.files[0]).arrays
        return cls(FuzzyKnnConfig.model_validate(settings), arrays=arrays)

    def _score_features(self, features: Sequence[np.ndarray]) -> np.ndarray:
        scores = compute_scores(self.arrays, _project_features(self.arrays, features))
        scores = scores if scores.ndim == 2 else np.column_stack([1 - scores, scores])
        return scores @ np.equal.outer(self.arrays["classes"], self.task.classes)

    def _get_extractor(self) -> DeepFeatureExtractor:
        pooling = self.config.pooling
        return get_feature_extractor(
            BACKBONE, stages=pooling == "centre", pooling=pooling, trained_on=self.arrays.get("backbones")
        )

    def _extract_features(self, images: np.ndarray) -> list[np.ndarray]:
        """Return the backbone's features of the whole patch, and the texture features of its centre."""
        backbone = self._get_extractor()
        pixels = round(TEXTURE_PIXELS * images.shape[-1] / FINDING_PIXELS)
        texture = [
            [
                value
                for patch in image
                for value in cooccurrence.compute_cooccurrence_features(
                    quantise_lloyd_max(patch, LEVELS)
                ).values()
            ]
            for image in crop_centre(images, pixels)
        ]
        return [
            backbone.extract_features(images, self.config.size, self.inferer, use_cache=self.use_cache),
            np.array(texture),
        ]

    def _fit_projection(
        self, features: Sequence[np.ndarray], labels: np.ndarray, seed: int
    ) -> dict[str, Any]:
        """Standardise and reduce, so that 1,536 deep features do not dominate the few texture features."""
        from sklearn.decomposition import PCA

        from pcadetect.heads.dense import fit_dense
        from pcadetect.heads.reductions import fit_standardisation

        deep, texture = (fit_standardisation(feature_block) for feature_block in features)
        texture["scale"] = texture["scale"] / self.config.texture_weight
        if self.config.dense:
            deep |= fit_dense(StoredHead(deep).transform_features(features[0]), labels, seed)
        values = StoredHead(deep).transform_features(features[0])
        pca = PCA(min(COMPONENTS, *values.shape), random_state=seed).fit(values)
        components = pca.components_.T / max(pca.explained_variance_.mean(), 1e-12) ** 0.5
        blocks = {"deep": deep, "texture": texture}
        projection = {
            f"{block}.{name}": array for block, arrays in blocks.items() for name, array in arrays.items()
        }
        return projection | {"components": components.astype(np.float32)}


def _project_features(projection: Mapping[str, Any], features: Sequence[np.ndarray]) -> np.ndarray:
    deep, texture = (
        StoredHead(get_member_arrays(projection, block)).transform_features(feature_block)
        for block, feature_block in zip(("deep", "texture"), features, strict=True)
    )
    return np.hstack([deep @ projection["components"], texture])

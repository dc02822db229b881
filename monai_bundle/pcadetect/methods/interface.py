"""What a classifier must do for `train`, `predict`, `evaluate` and `compare` to work with it."""

import operator
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import SimpleITK as sitk

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.case_rows import build_case_rows, require_examples
from pcadetect.evaluation.examples import Examples, Predictions, Task
from pcadetect.evaluation.intervals import Estimate
from pcadetect.evaluation.page import Section
from pcadetect.features.patches import Scan
from pcadetect.methods.base import BaseMethod, CasePredictions, Evaluation
from pcadetect.methods.card import ModelCard
from pcadetect.methods.config import MethodConfig
from pcadetect.methods.follow_up import apply_risk_offset
from pcadetect.methods.registry import METHODS, get_method_class
from pcadetect.methods.training_patients import find_training_rows

__all__ = ["METHODS", "ExtraResults", "LesionMethod", "Method", "get_classifier_class"]


class ExtraResults(NamedTuple):
    """A method's cross-validated results beyond the predictions for its rows."""

    metrics: Mapping[str, Estimate] = {}
    performance: str = ""
    """A sentence that follows the card's own."""
    sections: Sequence[Section] = ()


class Method(BaseMethod):
    """A classifier: a config and, after `fit` or `load`, a model."""

    calibrated: ClassVar[bool] = True
    """Whether its probabilities may be shown as such, and not only as scores."""

    config: MethodConfig

    @classmethod
    @abstractmethod
    def from_options(cls, cases: Sequence[Case], options: Mapping[str, str]) -> Self:
        """Create the untrained method from the user's `options` and the columns of `cases`."""

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @abstractmethod
    def examples(self, cases: Sequence[Case], *, labelled: bool) -> Examples:
        """Read the cases. This happens before the folds are split, so it must learn nothing across cases."""

    @abstractmethod
    def fit(self, examples: Examples, seed: int) -> Self:
        """Return a new model. All scaling, selection, resampling and tuning happen in here."""

    @abstractmethod
    def predict(self, examples: Examples) -> Predictions: ...

    @abstractmethod
    def save(self, directory: Path) -> None: ...

    @classmethod
    @abstractmethod
    def load(cls, directory: Path, settings: Mapping[str, Any]) -> Self: ...

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        method = cls.load(card.directory, card.settings)
        # Settings with other columns than the head was fitted on would silently give wrong results.
        if method.get_selected_features() != card.selected:
            raise InputError(
                f"The card in {card.directory} is damaged or was changed. Copy or train it again."
            )
        return method

    def predict_cases(self, cases: Sequence[Case], card: ModelCard) -> CasePredictions:
        examples = require_examples(self.examples(cases, labelled=False), [cases[0].table])
        rows = build_case_rows(self.task, examples, apply_risk_offset(self.predict(examples), card))
        explained_rows = map(operator.or_, rows, self.explain_predictions(examples))
        remarks = examples.remarks
        if overlap_count := int(find_training_rows(card, examples).sum()):
            remarks.append(
                f"{overlap_count} cases are of its training patients, "
                "so their predictions look better than they are."
            )
        return CasePredictions(
            list(zip(examples.cases, explained_rows, strict=True)), examples.failures, remarks
        )

    def evaluate_cases(
        self, cases: Sequence[Case], card: ModelCard, *, skip_seen: bool, seed: int
    ) -> Evaluation:
        from pcadetect.methods.held_out import evaluate_classifier  # It imports the training libraries.

        examples = require_examples(self.examples(cases, labelled=True), [cases[0].table])
        follow_up = (self.config, self.read_lost_examples(cases)) if self.config.time else None
        return evaluate_classifier(
            self.task,
            cases,
            examples,
            self.predict,
            card,
            skip_seen=skip_seen,
            seed=seed,
            follow_up=follow_up,
        )

    def read_lost_examples(self, cases: Sequence[Case]) -> Examples | None:
        """Read the cases that were lost before the horizon of a censored label. None if there is none."""
        labels = zip(cases, self.config.read_labels(cases), strict=True)
        lost = [case for case, label in labels if label is None and self.config.read_outcome(case)]
        return self.examples(lost, labelled=False) if lost else None

    @property
    def label_columns(self) -> Sequence[str]:
        return [column for column in (self.config.label, self.config.time) if column]

    @property
    def settings(self) -> dict[str, Any]:
        """The config as JSON values, from which `load` restores it."""
        return self.config.model_dump(mode="json")

    @property
    def always_experimental(self) -> bool:
        """There are too few high grades to learn from."""
        return self.config.task.startswith("grade")

    @property
    def scores_slices(self) -> bool:
        """Whether a run shows its score for each slice, which then needs a metric of its own."""
        return False

    @property
    def examples_key(self) -> object:
        """Methods with equal keys load the same examples, so a comparison loads them once."""
        return self.config.model_dump_json()

    @property
    def fit_cache_key(self) -> object:
        """Methods with equal keys share cached work when they are fitted consecutively on the same rows."""
        return self.config.model_dump_json(exclude={"head"})

    @property
    def remarks(self) -> list[str]:
        """Sentences to append to the training summary."""
        return []

    def monitor_examples(self, examples: Examples) -> Self:
        """Return the method set to record training curves on `examples`, which must not affect fitting."""
        return self

    def expand_to_slices(self, examples: Examples) -> Examples:
        """Return a row for each training slice of `examples`."""
        return examples

    def explain_predictions(self, examples: Examples) -> list[dict[str, str]]:
        """Return further columns for each row of `predict`, which explain the prediction."""
        return [{}] * len(examples)

    def get_selected_features(self) -> list[str]:
        """Name the features that a fitted model uses, if it selects any."""
        return []

    def get_tuned_settings(self) -> dict[str, Any]:
        """Return the hyperparameters that `fit` selected."""
        return {}

    def build_report_sections(self, examples: Examples, folds: Sequence[Self], seed: int) -> list[Section]:
        """Return a newly fitted model's own report sections. `folds` are the cross-validation models."""
        return []

    def evaluate_folds(self, folds: Sequence[Self], test_sets: Sequence[Examples]) -> ExtraResults:
        """Return further results of the cross-validation models `folds`, each on its own test set."""
        return ExtraResults()

    def measure_study_seconds(self, examples: Examples) -> float:
        """Time a fitted model on as much input as one study gives it."""
        start = time.perf_counter()
        self.predict(examples.take(np.arange(1)))
        return time.perf_counter() - start


class LesionMethod(Method):
    """A method that can make an auxiliary prediction for a lesion during a run."""

    @property
    def run_incompatibility(self) -> str | None:
        """Why the model cannot be applied to a run's images, or None if it can."""
        return None

    @abstractmethod
    def predict_finding(self, scan: Scan, point: np.ndarray, mask: sitk.Image) -> Predictions:
        """Predict one lesion, or raise FeatureExtractionError."""


def get_classifier_class(name: str) -> type[Method]:
    """Look a method up by its name, or raise InputError if it is no classifier."""
    if not issubclass(method_class := get_method_class(name), Method):
        raise InputError(
            f"{name} is no classifier. Use `pcadetect train {name}` or `pcadetect evaluate {name}`."
        )
    return method_class

"""`significance`: one calibrated probability for a lesion, from the detector and the radiomics head.

The stacking model learns from out-of-fold outputs, at radiologists' findings and the detector's candidates.
Validation is nested: a test fold is scored as a run is, by the ensemble of the inner folds' detectors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from torch import nn

from pcadetect.contract.methods import WEIGHTS_BY_NETWORK
from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Failure, Predictions, Task, to_object_array
from pcadetect.evaluation.folds import assign_folds, list_fold_splits
from pcadetect.heads.stored import StoredHead
from pcadetect.methods.config import MethodConfig
from pcadetect.methods.detector.inference import compute_peak_logit, predict_likelihood
from pcadetect.methods.interface import ExtraResults, Method
from pcadetect.methods.model_storage import load_model, read_card
from pcadetect.methods.radiomics.method import Radiomics
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import DetectorNet

if TYPE_CHECKING:
    from pcadetect.methods.detector.examples import DetectorCase
    from pcadetect.methods.significance.base_models import BaseModelFactory, BaseModels
    from pcadetect.methods.significance.candidates import Detections


class SignificanceConfig(MethodConfig):
    task: Literal["significant"] = "significant"
    label: None = None
    steps: int = Field(ge=1)
    """Of each detector that training makes. By default, those of the detector that it is for."""
    feeders: dict[str, str]
    """The hashes of the `detector` and the `radiomics` model that it is for."""


class Finding(NamedTuple):
    stack: "DetectorCase"
    features: np.ndarray


class TrainingState(NamedTuple):
    """What a newly fitted model needs to score patients outside `examples`."""

    examples: Examples
    seed: int
    detector: DetectorNet
    """The ensemble of the inner folds' detectors."""
    threshold: float


@dataclass(frozen=True)
class Significance(Method):
    name: ClassVar[str] = "significance"
    files: ClassVar[tuple[str, ...]] = ("head.npz",)

    config: SignificanceConfig
    head: StoredHead | None = None
    paths: Mapping[str, Path] = field(default_factory=dict)
    """The directories `detector` and `radiomics`, if they are not the shipped ones, and `checkpoints`."""
    device: str = "auto"
    factory: "BaseModelFactory | None" = None
    training_state: TrainingState | None = None

    @classmethod
    def from_options(cls, cases: Sequence[Case], options: Mapping[str, str]) -> Self:
        names = options.keys() & {"detector", "radiomics", "checkpoints"}
        directories = {name: Path(options[name]) for name in names}
        card = read_card(directories.get("detector", "detector"), "detector")
        hashes = {"detector": card.info.sha256, "radiomics": _load_radiomics(directories)[1]}
        other_options = {name: value for name, value in options.items() if name not in directories}
        config = SignificanceConfig.from_options(
            {"steps": card.training["steps"], **other_options, "feeders": hashes}
        )
        return cls(config, paths=directories)._attach_factory(cases)

    @property
    def task(self) -> Task:
        return Task(label="Significant cancer, by the detector and radiomics together")

    def to_device(self, device: str) -> Self:
        method = replace(self, device=device)
        return method._attach_factory(self.factory.cases) if self.factory else method

    def examples(self, cases: Sequence[Case], *, labelled: bool) -> Examples:
        """A row is a finding with a point. Whole studies without one give candidates, and train detectors."""
        from pcadetect.methods.significance.base_models import read_stacks

        point_cases = [case for case in cases if case.point]
        radiomics_examples = _load_radiomics(self.paths)[0].examples(point_cases, labelled=labelled)
        stacks = self.factory.stacks if self.factory else read_stacks(radiomics_examples.cases)
        rows = np.flatnonzero([case in stacks for case in radiomics_examples.cases])
        failures = radiomics_examples.failures + [
            Failure(case, "the detector needs ADC, high-b and zones")
            for case in radiomics_examples.cases
            if case not in stacks
        ]
        failures += [
            Failure(case, "the case has no point") for case in cases if not (case.point or self.factory)
        ]
        radiomics_examples = radiomics_examples.take(rows)
        findings = [
            Finding(stacks[case], row)
            for case, row in zip(radiomics_examples.cases, radiomics_examples.inputs, strict=True)
        ]
        return replace(radiomics_examples, inputs=to_object_array(findings), names=[], failures=failures)

    def fit(self, examples: Examples, seed: int) -> Self:
        from pcadetect.methods.significance import candidates

        assert self.factory
        outputs, detections = np.empty((len(examples), 2)), []
        members: list[nn.Module] = []
        for train, test in list_fold_splits(assign_folds(examples.cases, examples.labels, seed=seed)):
            base_models = self.factory.train_base_models(examples.take(train), seed)
            outputs[test] = self._predict_base_logits(base_models, examples.take(test))
            detections += self._detect_candidates(base_models, examples.take(train), examples.take(test))
            members += base_models.detector.members
        rate = self.factory.task.false_lesions_per_study
        threshold = candidates.fit_threshold(detections, rate)
        scored = candidates.score_candidates(detections, threshold)
        candidate_outputs = np.reshape([(row.peak, row.radiomics) for row in scored], (-1, 2))
        candidate_weights = candidates.compute_candidate_weights(scored, len(set(examples.patients)), rate)
        head = _fit_head(
            np.vstack([outputs, compute_peak_logit(candidate_outputs)]),
            np.array([*examples.labels, *(row.is_cancer for row in scored)]),
            np.concatenate([np.ones(len(examples)), candidate_weights]),
        )
        state = TrainingState(examples, seed, DetectorNet.from_members(members), threshold)
        return replace(self, head=head, training_state=state)

    def predict(self, examples: Examples) -> Predictions:
        assert self.head
        probabilities = self.head.predict_probabilities(
            self._predict_base_logits(self.get_base_models(), examples)
        )
        return Predictions(probabilities, self.head.decide_classes(probabilities))

    def combine_scores(self, peak: float, radiomics: float) -> float:
        """Combine the detector's `peak` and the `radiomics` probability of one lesion."""
        assert self.head
        return float(self.head.predict_probabilities(compute_peak_logit(np.array([[peak, radiomics]])))[0, 1])

    def get_base_models(self) -> "BaseModels":
        """Return the detector and the radiomics head whose outputs this model joins."""
        from pcadetect.methods.significance.base_models import BaseModels

        if self.factory and (state := self.training_state):
            return BaseModels(state.detector, self.factory.train_head(state.examples, state.seed))
        card, (radiomics, digest) = read_card("detector"), _load_radiomics({})
        if self.config.feeders != {"detector": card.info.sha256, "radiomics": digest}:
            raise InputError(
                "This model is for another detector or radiomics model than the shipped ones. "
                "Use the three together in `pcadetect run`, with --model."
            )
        return BaseModels(DetectorNet().load(card.directory / WEIGHTS_BY_NETWORK["detector"]), radiomics)

    def get_tuned_settings(self) -> dict[str, Any]:
        assert self.head
        weights = (self.head.arrays["weights"] / self.head.arrays["scale"]).round(3).tolist()
        return dict(zip(("detector's weight", "radiomics' weight"), weights, strict=True))

    def evaluate_folds(self, folds: Sequence[Self], test_sets: Sequence[Examples]) -> ExtraResults:
        from pcadetect.methods.significance.candidate_report import HeldOutFold, evaluate_candidates

        assert self.factory
        held_out = [
            HeldOutFold(
                self._detect_candidates(model.get_base_models(), state.examples, test),
                state.threshold,
                model.combine_scores,
            )
            for model, test in zip(folds, test_sets, strict=True)
            if (state := model.training_state)
        ]
        return evaluate_candidates(held_out, self.factory.task.false_lesions_per_study)

    def save(self, directory: Path) -> None:
        assert self.head
        self.head.save(directory / self.files[0])

    @classmethod
    def load(cls, directory: Path, settings: Mapping[str, Any]) -> Self:
        return cls(SignificanceConfig.model_validate(settings), StoredHead.load(directory / cls.files[0], 2))

    def _attach_factory(self, cases: Sequence[Case]) -> Self:
        from pcadetect.methods.significance.base_models import BaseModelFactory

        card = read_card(self.paths.get("detector", "detector"), "detector")
        radiomics, checkpoints = _load_radiomics(self.paths)[0], self.paths.get("checkpoints")
        factory = BaseModelFactory(cases, card, radiomics, self.config.steps, self.device, checkpoints)
        return replace(self, factory=factory)

    def _detect_candidates(
        self, base_models: "BaseModels", training: Examples, test: Examples
    ) -> list["Detections"]:
        """Apply the base models of the split `training` to the images of the split `test`."""
        from pcadetect.methods.significance.candidates import Detections

        assert self.factory
        training_cases = set(self.factory.select_cases(training))
        return [
            Detections.from_case(case, base_models, self.factory)
            for case in self.factory.select_cases(test)
            if case not in training_cases and self.factory.stacks[case].sections
        ]

    def _predict_base_logits(self, base_models: "BaseModels", examples: Examples) -> np.ndarray:
        from pcadetect.methods.detector.method import get_finding_peak

        inferer, peaks = SliceInferer(self.device), []
        for case, finding in zip(examples.cases, examples.inputs, strict=True):
            likelihood = predict_likelihood(finding.stack.stack, base_models.detector, inferer)
            peaks.append(get_finding_peak(case, finding.stack, likelihood))
        radiomics_predictions = base_models.radiomics.predict_rows(
            np.array([finding.features for finding in examples.inputs])
        )
        return compute_peak_logit(np.column_stack([peaks, radiomics_predictions.probabilities[:, 1]]))


def _fit_head(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> StoredHead:
    """Fit a logistic regression on `logits`, in which radiomics weighs no more than the detector.

    Most rows are slices through findings, on which radiomics does better than elsewhere in a gland.
    """
    from sklearn.linear_model import LogisticRegression

    mean, std = logits.mean(0), logits.std(0).clip(1e-6)
    model = LogisticRegression(C=0.3).fit((logits - mean) / std, labels, weights)
    coefficients = model.coef_[0]
    if coefficients[1] / std[1] > coefficients[0] / std[0]:
        model.fit((logits - mean).sum(axis=1, keepdims=True), labels, weights)
        coefficients = model.coef_[0] * std
    arrays = {"columns": [0, 1], "fill": mean, "mean": mean, "scale": std, "classes": [0, 1]}
    arrays |= {"weights": coefficients, "intercept": model.intercept_[0], "link": [1.0, 0.0]}
    return StoredHead(arrays | {"cuts": [np.average(labels, weights=weights)]})


def _load_radiomics(directories: Mapping[str, Path]) -> tuple[Radiomics, str]:
    method, card = load_model(directories.get("radiomics", "radiomics"))
    if not isinstance(method, Radiomics) or method.config.task != "significant" or method.config.label:
        raise InputError(
            f"{directories['radiomics']} is no radiomics model of significance. Name one that is."
        )
    return method, card.info.sha256

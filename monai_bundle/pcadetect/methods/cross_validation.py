"""Cross-validation by patient, for any method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Predictions
from pcadetect.methods.interface import Method

MIN_PATIENTS_PER_CLASS = 3
"""Two classes must each have this many in every training set: one for each inner fold."""

Splits = Sequence[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class OutOfFold:
    """Each tested row's prediction, by a model that was not trained on its patient."""

    rows: np.ndarray
    predicted: Predictions
    models: list[Method]

    @classmethod
    def from_parts(cls, parts: Sequence["OutOfFold"]) -> "OutOfFold":
        """Join the results of several splits, in the order of the rows."""
        rows = np.concatenate([part.rows for part in parts])
        predicted = Predictions(
            np.vstack([part.predicted.probabilities for part in parts]),
            np.concatenate([part.predicted.decisions for part in parts]),
        )
        models = [model for part in parts for model in part.models]
        return cls(np.sort(rows), predicted.take(np.argsort(rows)), models)


def cross_validate(method: Method, examples: Examples, splits: Splits, seed: int) -> OutOfFold:
    """Fit a model on each split's training rows, and predict its test rows."""
    parts = [(examples.take(train), examples.take(test)) for train, test in splits]
    for train, test in parts:
        if set(train.patients) & set(test.patients):
            raise ValueError("A split has a patient on both sides.")
        check_duplicate_images(train, test)
        _check_classes(train, examples)
    models = [method.monitor_examples(test).fit(train, seed) for train, test in parts]
    return OutOfFold.from_parts(
        [
            OutOfFold(rows, model.predict(test), [model])
            for model, (_, test), (_, rows) in zip(models, parts, splits, strict=True)
        ]
    )


def check_duplicate_images(train: Examples, test: Examples) -> None:
    training_case_by_fingerprint = dict(zip(train.fingerprints, train.cases, strict=False))
    for fingerprint, case in zip(test.fingerprints, test.cases, strict=False):
        if fingerprint and (duplicate := training_case_by_fingerprint.get(fingerprint)):
            raise InputError(
                f"Cases {duplicate.case} and {case.case} of {case.table} have the same images but not the "
                "same patient, so a man would be tested on himself. Give both one `patient`."
            )


def _check_classes(train: Examples, all_examples: Examples) -> None:
    patients = np.array(train.patients)
    counts = {
        int(label): len(set(patients[train.labels == label])) for label in np.unique(all_examples.labels)
    }
    if sum(count >= MIN_PATIENTS_PER_CLASS for count in counts.values()) < 2:
        class_counts = ", ".join(f"{count} of class {label}" for label, count in counts.items())
        raise InputError(
            f"{all_examples.cases[0].table} has too few patients to learn from: a training set has "
            f"{class_counts}, and two classes need {MIN_PATIENTS_PER_CLASS} each. "
            f"{len(all_examples.failures)} cases failed. Add or correct cases."
        )

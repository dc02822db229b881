"""The examples that methods read from a cohort, and their predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from pcadetect.datasets.cohort import Case


class Task(BaseModel, frozen=True):
    """A classification task. Two classes are 0 and 1; more are ordinal."""

    label: str
    """Shown beside a prediction."""
    classes: tuple[int, ...] = (0, 1)
    column: str = "probability"
    """The heading of the prediction in a table."""
    pools_patients: bool = False
    """Whether the mean of a patient's rows is a prediction too, whose label is the highest of theirs."""

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2


@dataclass(frozen=True)
class Failure:
    """A case that gave no example."""

    case: Case
    cause: str
    """It names no file and no patient, so it may go into a report that is shared."""
    detail: str = ""


@dataclass(frozen=True)
class Examples:
    """A row for each thing to classify. A case may give several, and a patient several cases."""

    cases: list[Case]
    inputs: np.ndarray
    """The method's input data, with rows along axis 0."""
    labels: np.ndarray
    """Empty if labels were not requested."""
    names: list[str] = field(default_factory=list)
    """The columns' names, when the inputs are a table of features."""
    fingerprints: list[str] = field(default_factory=list)
    """A digest of each row's images, where a method has one, to identify a patient under another id."""
    notes: list[str] = field(default_factory=list)
    """For each row, a caveat on its prediction, or "". It is shown to the user."""
    failures: list[Failure] = field(default_factory=list)
    unlabelled: int = 0

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def patients(self) -> list[str]:
        return [case.patient or case.case for case in self.cases]

    @property
    def by_patient(self) -> bool:
        """Whether the patients are known, so that a split can group rows by patient."""
        return all(case.identified for case in self.cases)

    @property
    def remarks(self) -> list[str]:
        """One summary sentence for each distinct note."""
        return [
            f"In {count} of {len(self)} rows, {note}." for note, count in Counter(self.notes).items() if note
        ]

    def take(self, rows: np.ndarray) -> Self:
        """Return the subset at the indices `rows`."""
        return replace(
            self,
            cases=[self.cases[row] for row in rows],
            inputs=self.inputs[rows],
            labels=self.labels[rows] if self.labels.size else self.labels,
            fingerprints=[self.fingerprints[row] for row in rows if self.fingerprints],
            notes=[self.notes[row] for row in rows if self.notes],
        )


@dataclass(frozen=True)
class Predictions:
    """For each row, a probability of each of the task's classes, and the class that the model decides on."""

    probabilities: np.ndarray
    decisions: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        """Return the subset at the indices `rows`."""
        return replace(self, probabilities=self.probabilities[rows], decisions=self.decisions[rows])

    def to_table_row(self, row: int, task: Task) -> dict[str, float]:
        """Return one row's columns for a table."""
        if task.binary:
            return {task.column: float(self.probabilities[row, 1])}
        probabilities = zip(task.classes, self.probabilities[row].tolist(), strict=True)
        return {task.column: int(self.decisions[row])} | {
            f"probability_{name}": probability for name, probability in probabilities
        }


def average_by_patient(values: np.ndarray, patients: Sequence[str]) -> np.ndarray:
    """Replace each row of the 2D array `values` with the mean of its patient's rows."""
    _, indices, counts = np.unique(np.asarray(patients), return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), values.shape[1]))
    np.add.at(sums, indices, values)
    return (sums / counts[:, None])[indices]


def to_object_array(rows: Sequence[object]) -> np.ndarray:
    """Return non-tabular inputs as a 1D object array, with one element for each of `rows`."""
    return np.fromiter(rows, dtype=object, count=len(rows))

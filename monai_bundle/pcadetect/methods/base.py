"""The interface through which the commands load, apply and evaluate any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from pcadetect.datasets.cohort import Case
from pcadetect.evaluation.accounting import Accounting
from pcadetect.evaluation.examples import Failure
from pcadetect.evaluation.intervals import Estimate
from pcadetect.methods.card import ModelCard


class CasePredictions(NamedTuple):
    rows: list[tuple[Case, dict[str, Any]]]
    """At least one table row, each with its case. A case may have several."""
    failures: Sequence[Failure]
    remarks: Sequence[str] = ()


class Evaluation(NamedTuple):
    summary: str
    metrics: Mapping[str, Estimate]
    counts: Mapping[str, int]
    """Further keys of `metrics.json`."""
    rows: list[dict[str, Any]]
    """The rows of `cases.csv` for the scored cases."""
    write_report: Callable[[Path], None]
    """Writes `report.html` and the method's own tables and plots into a directory."""
    accounting: Accounting
    remarks: Sequence[str] = ()


class BaseMethod(ABC):
    """`interface.Method` implements this for classifiers, and `NetworkMethod` for segmentation networks."""

    name: ClassVar[str]
    files: ClassVar[tuple[str, ...]]
    """The model's files besides its card. Loading them must not be able to execute code."""
    input_type: ClassVar[str] = "volumes"
    """`pictures` also accepts class directories, and `records` also accepts tables without ids."""

    @classmethod
    @abstractmethod
    def from_card(cls, card: ModelCard) -> Self:
        """Load the model in `card.directory`."""

    @abstractmethod
    def predict_cases(self, cases: Sequence[Case], card: ModelCard) -> CasePredictions:
        """Predict unlabelled cases, or raise InputError if none is usable."""

    @abstractmethod
    def evaluate_cases(
        self, cases: Sequence[Case], card: ModelCard, *, skip_seen: bool, seed: int
    ) -> Evaluation:
        """Compute metrics on labelled cases. No case may be scored by weights trained on its patient."""

    @property
    def columns(self) -> Sequence[str]:
        """The table's columns that a `records` method reads."""
        return ()

    @property
    def label_columns(self) -> Sequence[str]:
        """The further columns that `evaluate_cases` requires."""
        return ()

    def to_device(self, device: str) -> Self:
        """Return the method with its networks, if any, on `device`."""
        return self

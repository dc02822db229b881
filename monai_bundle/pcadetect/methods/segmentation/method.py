"""Loading, applying and evaluating a segmentation network."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from rich.console import Console
from rich.progress import track
from torch import nn

from pcadetect.contract.methods import WEIGHTS_BY_NETWORK
from pcadetect.datasets.cohort import Case
from pcadetect.datasets.tables import write_csv
from pcadetect.errors import InputError
from pcadetect.evaluation.accounting import TRAINING_PATIENT, Accounting
from pcadetect.evaluation.examples import Failure
from pcadetect.evaluation.intervals import Estimate, format_metric_rows
from pcadetect.methods.base import BaseMethod, CasePredictions, Evaluation
from pcadetect.methods.card import ModelCard
from pcadetect.methods.segmentation.lineage import FOLD_WEIGHTS_FILE, NO_FOLD, Lineage
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import Ensemble
from pcadetect.paths import hash_file


@dataclass
class Validation:
    """The metrics of out-of-fold predictions, and a table row for each case."""

    performance: str
    metrics: dict[str, Estimate]
    cases: list[dict[str, Any]]
    fitted: dict[str, float] = field(default_factory=dict)
    experimental: bool = False
    plots: dict[str, bytes] = field(default_factory=dict)
    froc: list[dict[str, float]] = field(default_factory=list)
    left_out: list[Failure] = field(default_factory=list)
    """The cases that were read, but that no metric includes."""


@dataclass(frozen=True)
class NetworkMethod[NetworkT: Ensemble, ExampleT](BaseMethod):
    """A trained network or ensemble. A subclass reads and scores the cases."""

    network_class: ClassVar[type[Any]]
    reference_columns: ClassVar[tuple[str, ...]]
    """A test case needs one of these columns."""

    network: NetworkT
    lineage: Lineage
    fitted: dict[str, float]
    device: str = "auto"
    fold_networks: NetworkT | None = None
    """The cross-validation networks, if `network` is a further one that was trained on all folds."""

    @staticmethod
    @abstractmethod
    def is_testable(case: Case) -> bool: ...

    @staticmethod
    @abstractmethod
    def create_reader(cases: Sequence[Case], device: str) -> Callable[[Case], ExampleT]:
        """Return a function that reads one of `cases` as an example, or raises InputError."""

    @abstractmethod
    def score_examples(self, cases: list[Case], examples: list[ExampleT]) -> Validation:
        """Score each case with `select_network`, and fit nothing."""

    @abstractmethod
    def predict_case(self, case: Case) -> dict[str, float]:
        """Return a case's columns for `predict`, or raise InputError."""

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        network = cls.network_class().load(card.directory / WEIGHTS_BY_NETWORK[cls.name])
        lineage, path = Lineage.from_card(card), card.directory / FOLD_WEIGHTS_FILE
        if len(network.members) > 1:
            return cls(network, lineage, card.fitted)
        if not path.is_file():
            return cls(network, lineage.discard_folds(), card.fitted)
        if hash_file(path) != card.training.get("folds_sha256"):
            raise InputError(f"{path} is damaged or belongs to another model. Restore or remove it.")
        return cls(network, lineage, card.fitted, fold_networks=cls.network_class().load(path))

    @property
    def fold_members(self) -> Sequence[nn.Module]:
        """Member k was not trained on fold k. Empty for a single network without its private/ directory."""
        if self.fold_networks:
            return list(self.fold_networks.members)
        return list(self.network.members) if len(self.network.members) > 1 else []

    @classmethod
    def read_examples(
        cls, cases: Sequence[Case], device: str
    ) -> tuple[list[Case], list[ExampleT], list[Failure]]:
        """Return the readable cases, their examples, and the failures."""
        read_case, readable_cases, examples, failures = cls.create_reader(cases, device), [], [], []
        for case in track(cases, "Reading", console=Console(stderr=True), transient=True):
            try:
                examples.append(read_case(case))
            except InputError as error:
                failures.append(Failure(case, "a file could not be used", str(error)))
            else:
                readable_cases.append(case)
        if not readable_cases:
            raise InputError(f"No case can be used. Case {cases[0].case}: {failures[0].detail}")
        return readable_cases, examples, failures

    @property
    def label_columns(self) -> Sequence[str]:
        return self.reference_columns if len(self.reference_columns) == 1 else ()

    def to_device(self, device: str) -> Self:
        return replace(self, device=str(SliceInferer(device).device))

    def select_network(self, case: Case) -> NetworkT:
        """Return a training patient's out-of-fold member if there is one, or else the model's own network."""
        member = self.lineage.get_out_of_fold_member(case)
        if member is None or member == NO_FOLD:
            return self.network
        return self.network.from_members([self.fold_members[member]])

    def predict_cases(self, cases: Sequence[Case], card: ModelCard) -> CasePredictions:
        method, rows, failures = replace(self, lineage=self.lineage.match_images(cases)), [], []
        for case in cases:
            try:
                rows.append((case, {"case": case.case} | method.predict_case(case)))
            except InputError as error:
                failures.append(Failure(case, str(error)))
        if not rows:
            raise InputError(
                f"No case of {cases[0].table} can be used. Case {cases[0].case} failed: {failures[0].cause}"
            )
        count = sum(method.lineage.get_out_of_fold_member(case) == NO_FOLD for case, _ in rows)
        remarks = [f"The model was trained on {count} of these cases, so they are no test of it."]
        return CasePredictions(rows, failures, remarks if count else [])

    def evaluate_cases(
        self, cases: Sequence[Case], card: ModelCard, *, skip_seen: bool, seed: int
    ) -> Evaluation:
        from pcadetect.evaluation.page import Section, write_page

        testable = list(filter(self.is_testable, cases))
        method = replace(self, lineage=self.lineage.match_images(testable))
        members = {case.patient: method.lineage.get_out_of_fold_member(case) for case in testable}
        training_patients = {patient for patient, member in members.items() if member is not None}
        excluded_patients = {
            patient for patient in training_patients if skip_seen or members[patient] == NO_FOLD
        }
        skipped = [Failure(case, TRAINING_PATIENT) for case in testable if case.patient in excluded_patients]
        selected = [case for case in testable if case.patient not in excluded_patients]
        if not selected:
            labels = " or ".join(f"`{name}`" for name in self.reference_columns)
            hint = f" The model's cross-validated figures: {card.info.performance}" if skipped else ""
            raise InputError(
                f"{cases[0].table} has nothing to test on. Of its {len(cases)} rows, {len(skipped)} are of "
                f"training patients, and {len(cases) - len(skipped)} lack images or labels ({labels}).{hint}"
            )
        tested, examples, failures = self.read_examples(selected, self.device)
        result, patients = method.score_examples(tested, examples), {case.patient for case in tested}
        accounting = Accounting(cases, tested, failures, [*skipped, *result.left_out])
        sentences = [result.performance]
        if overlap_count := len(patients & training_patients):
            sentences.append(
                f"{overlap_count} men were in its training, "
                "and each was tested by the one member that never saw him."
            )
        if failures:
            sentences.append(f"Cases that failed, and are left out: {len(failures)}.")
        sentences += filter(None, [self.lineage.caveat])
        keys = "id and by identical images" if self.lineage.member_by_image_hash else "id"
        sentences.append(
            f"Training patients are known by {keys} only, so make sure that the others are other men."
        )
        summary = " ".join(sentences)

        def write_report(directory: Path) -> None:
            if result.froc:
                write_csv(directory / "froc.csv", result.froc)
            sections = [
                Section("Figures", summary, format_metric_rows(result.metrics), result.plots),
                accounting.build_section(),
            ]
            write_page(directory, f"{self.name.capitalize()}: a test", sections)

        counts = {
            "cases": len(tested),
            "patients": len(patients),
            "failed": len(failures),
            "training_patients_tested_blind": overlap_count,
        }
        return Evaluation(summary, result.metrics, counts, result.cases, write_report, accounting=accounting)

"""The base models of `significance`, a detector and a radiomics head, trained for any set of patients."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples
from pcadetect.methods.card import ModelCard
from pcadetect.methods.detector.examples import DetectorCase, create_case_reader, has_inputs, has_only_masks
from pcadetect.methods.detector.method import DetectorMethod
from pcadetect.methods.detector.training import DetectorTask
from pcadetect.methods.model_storage import read_card
from pcadetect.methods.radiomics.method import Radiomics
from pcadetect.methods.segmentation.lineage import hash_case_files
from pcadetect.methods.segmentation.training import read_training_config
from pcadetect.networks.device import choose_device
from pcadetect.networks.ensembles import DetectorNet


@dataclass(frozen=True)
class BaseModels:
    detector: DetectorNet
    radiomics: Radiomics


def read_stacks(cases: Sequence[Case]) -> dict[Case, DetectorCase]:
    """Read the cases that the detector can use."""
    read_case = create_case_reader(cases)
    stacks: dict[Case, DetectorCase] = {}
    for case in cases:
        if has_inputs(case) or has_only_masks(case):
            with suppress(InputError):  # The row is then listed as one that the detector cannot use.
                stacks[case] = read_case(case)
    return stacks


@dataclass
class BaseModelFactory:
    """Trains the base models once for each set of patients, which nested folds request repeatedly."""

    cases: Sequence[Case]
    detector_card: ModelCard
    radiomics: Radiomics
    steps: int
    device: str
    checkpoint_directory: Path | None = None
    """Keeps the detectors, so that an interrupted training resumes."""

    def __post_init__(self) -> None:
        parser = read_training_config("detector", device=self.device, steps=self.steps)
        self.task: DetectorTask = parser.get_parsed_content("task")
        self._fitter = parser.get_parsed_content("fitter")
        # The anatomy network gives whole studies their zones, so a checkpoint depends on it too.
        self._checkpoint_suffix = _hash_json(
            [read_card("anatomy").info.sha256, parser.get("loss"), parser.get("optimizer")]
        )
        self._detectors: dict[frozenset[str], nn.Module] = {}
        self._heads: dict[frozenset[str], Radiomics] = {}

    @cached_property
    def stacks(self) -> dict[Case, DetectorCase]:
        """All the labelled rows: findings, whole studies and masks alone."""
        return read_stacks([case for case in self.cases if case.get_checked("significant") is not None])

    def select_cases(self, findings: Examples) -> list[Case]:
        """Return the rows, of any table, that belong to the same split as `findings`.

        A patient with no finding follows his `fold`. Without one he belongs to every split.
        """
        patients, folds = set(findings.patients), {None, *(case.fold for case in findings.cases)}
        with_findings = {case.patient for case in self.stacks if case.point}
        return [
            case
            for case in self.stacks
            if case.patient in patients or (case.patient not in with_findings and case.fold in folds)
        ]

    def train_base_models(self, findings: Examples, seed: int) -> BaseModels:
        """Return base models that were trained on no row outside the split of `findings`."""
        return BaseModels(
            DetectorNet.from_members([self.train_detector(findings, seed)]), self.train_head(findings, seed)
        )

    def train_head(self, findings: Examples, seed: int) -> Radiomics:
        if (patients := frozenset(findings.patients)) not in self._heads:
            rows = np.array([finding.features for finding in findings.inputs])
            self._heads[patients] = self.radiomics.fit(Examples(findings.cases, rows, findings.labels), seed)
        return self._heads[patients]

    def train_detector(self, findings: Examples, seed: int) -> nn.Module:
        if (patients := frozenset(findings.patients)) not in self._detectors:
            cases = self.select_cases(findings)
            self._detectors[patients] = self._find_member(cases) or self._fit_member(cases, seed)
        return self._detectors[patients]

    @cached_property
    def _detector(self) -> DetectorMethod:
        return DetectorMethod.from_card(self.detector_card)

    def _find_member(self, cases: list[Case]) -> nn.Module | None:
        """Return the detector's own member that was trained on none of the other rows, if there is one."""
        lineage, others = self._detector.lineage, self.stacks.keys() - set(cases)
        indices = {lineage.get_out_of_fold_member(case) for case in others}
        members = dict(enumerate(self._detector.network.members))
        return members.get(index) if len(indices) == 1 and (index := indices.pop()) is not None else None

    def _fit_member(self, cases: list[Case], seed: int) -> nn.Module:
        sampler = self.task.create_sampler([self.stacks[case] for case in cases])
        with torch.random.fork_rng(devices=[]), tempfile.TemporaryDirectory() as temporary_directory:
            directory = self.checkpoint_directory or Path(temporary_directory)
            directory.mkdir(parents=True, exist_ok=True)
            # Each split has its own initial weights, so that an ensemble of them is as diverse as a detector.
            digest = self._hash_training(cases, seed)
            torch.manual_seed(split_seed := int(digest, 16))
            return self._fitter.fit(
                DetectorNet.build_member(),
                sampler,
                seed=[split_seed],
                device=choose_device(self.device),
                checkpoint=directory / f"detector-{digest}-{self._checkpoint_suffix}.pt",
            )

    def _hash_training(self, cases: list[Case], seed: int) -> str:
        rows = [(case.case, case.significant, case.point, hash_case_files(case)) for case in cases]
        settings = [repr(self.task), self.steps, self._fitter.batch_size, seed]
        return _hash_json([settings, rows])


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]

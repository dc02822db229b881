"""Cross-validating a network. The folds' networks form the ensemble, unless a subclass adds a final one."""

import copy
import hashlib
import json
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from monai.bundle import ConfigParser
from rich.console import Console
from torch import nn

from pcadetect import __version__
from pcadetect.contract.methods import WEIGHTS_BY_NETWORK
from pcadetect.datasets.cohort import Case
from pcadetect.datasets.layouts import read_cohorts
from pcadetect.datasets.tables import write_csv
from pcadetect.errors import InputError
from pcadetect.evaluation.case_rows import build_failure_rows
from pcadetect.evaluation.folds import assign_folds
from pcadetect.findings.result import ModelInfo
from pcadetect.methods.card import ModelCard, hash_identifier
from pcadetect.methods.model_storage import read_card
from pcadetect.methods.segmentation.distributed import join_process_group
from pcadetect.methods.segmentation.lineage import (
    FOLD_WEIGHTS_FILE,
    NO_FOLD,
    PATIENTS_FILE,
    Lineage,
    check_duplicate_patients,
    hash_case_files,
    hash_case_image,
)
from pcadetect.methods.segmentation.method import NetworkMethod, Validation
from pcadetect.networks.device import SliceInferer, choose_device
from pcadetect.networks.ensembles import save_half_precision
from pcadetect.paths import get_bundle_root, hash_file, parse_config_path

if TYPE_CHECKING:
    from pcadetect.methods.segmentation.fitting import Fitter, Sampler

CONFIGS = {"anatomy": "train.yaml", "detector": "train_detector.yaml"}
_CHECKPOINTS = Path("private", "checkpoints")


class TrainingTask(Protocol):
    """The part of training that differs between the networks."""

    method_class: ClassVar[type[NetworkMethod[Any, Any]]]

    def is_usable(self, case: Case) -> bool: ...

    def create_sampler(self, examples: list[Any], initial_network: Any = None) -> "Sampler":
        """Return a patch sampler for one fold's training examples, or raise InputError if too few."""

    def validate(
        self, cases: list[Case], examples: list[Any], out_of_fold_networks: list[Any], inferer: SliceInferer
    ) -> Validation:
        """Score each case with its out-of-fold network, and fit the inference parameters."""


class TrainingJob(NamedTuple):
    """One network to train."""

    name: str
    initial_member: nn.Module | None
    examples: list[Any]


def read_training_config(name: str, *, device: str, **settings: Any) -> ConfigParser:
    """Read a network's training config, with those of these settings that are not None."""
    parser = ConfigParser()
    parser.read_config(get_bundle_root() / "configs" / CONFIGS[name])
    choose_device(device)
    parser.update({"device": device} | {key: value for key, value in settings.items() if value is not None})
    return parser


@dataclass
class CrossValidation:
    """Trains a member for each fold, scores it on that fold, and writes the model directory."""

    task: TrainingTask
    fitter: "Fitter"
    output_dir: Path
    device: str
    seed: int
    cohorts: Sequence[Path] | Path = ()
    start_from: Path | str | None = None
    """A model directory, or `shipped`, to fine-tune."""
    public_ids: bool = False

    def run(self) -> None:
        method_class, output = self.task.method_class, parse_config_path(self.output_dir, "output_dir")
        name = method_class.name
        settings: dict[str, Any] = {
            "steps": self.fitter.steps,
            "batch_size": self.fitter.batch_size,
            "seed": self.seed,
        }
        initial_card = initial = None
        if self.start_from is not None:
            is_shipped = self.start_from in (name, "shipped")
            initial_card = read_card(name if is_shipped else Path(self.start_from), name)
            initial = method_class.from_card(initial_card)
            settings["started_from"] = initial_card.info.sha256
        if getattr(self.task, "register_masks", False):
            settings["reseat_masks"] = True
        with join_process_group() as processes:
            console = Console(markup=False, highlight=False, quiet=processes.rank > 0)
            device, cases = processes.select_device(self.device), self.read_cases(console)
            fold_count = (len(initial.fold_members) or None) if initial else None
            folds = (
                initial.lineage.match_images(cases).assign_member_folds(cases, fold_count, self.seed)
                if initial
                else assign_folds(cases, seed=self.seed)
            )
            fold_by_case = dict(zip(cases, folds.tolist(), strict=True))
            cases, examples, failures = method_class.read_examples(cases, str(device))
            cases = [replace(case, fold=fold_by_case[case]) for case in cases]
            folds = np.array([case.fold for case in cases])
            for failure in failures:
                console.print(f"Case {failure.case.case} is left out: {failure.detail}")
            if len(set(folds)) < 2 and NO_FOLD not in folds:
                raise InputError("The cases that can be used are all in one fold. Correct the others.")
            # A fine-tuned member keeps its index even if its fold is empty.
            fold_ids = list(range(fold_count)) if fold_count else sorted(set(folds.tolist()) - {NO_FOLD})
            jobs = self.list_jobs(examples, folds, fold_ids, initial)
            if processes.rank == 0:
                _create_checkpoint_directory(output, {"method": name, **settings}, cases, folds)
            processes.wait_at_barrier()

            checkpoints = [output / _CHECKPOINTS / f"{job.name}.pt" for job in jobs]
            for index in range(processes.rank, len(jobs), processes.count):
                self.fit_member(jobs[index], index, device, checkpoints[index])
            processes.wait_at_barrier()
        if processes.rank > 0:
            return
        console.print("Measuring each fold's network on the patients that it has not seen.")
        network_class, weights = method_class.network_class, output / WEIGHTS_BY_NETWORK[name]
        members = [self.fitter.restore_checkpoint(network_class.build_member(), path) for path in checkpoints]
        indices = [NO_FOLD if fold == NO_FOLD else fold_ids.index(fold) for fold in folds]
        settings |= self.save_weights(members, examples, indices, weights)
        result = Validation("Not measured, since its starting model knew all of its patients.", {}, [])
        if rows := [row for row, index in enumerate(indices) if index != NO_FOLD]:
            # The metrics are those of the stored, half-precision weights.
            stored = network_class().load(
                weights if len(jobs) == len(fold_ids) else output / FOLD_WEIGHTS_FILE
            )
            result = self.task.validate(
                [cases[row] for row in rows],
                [examples[row] for row in rows],
                [network_class.from_members([stored.members[indices[row]]]) for row in rows],
                SliceInferer(self.device),
            )
            write_csv(output / "private" / "cases.csv", result.cases + build_failure_rows(failures))
        lineage = initial.lineage if initial else Lineage({}, {}, 0)
        self._write_card(
            weights, result, cases, indices, settings, lineage, initial_card.seen if initial_card else ()
        )
        for label, metric in result.metrics.items():
            console.print(f"{label}: {metric}")
        if NO_FOLD in indices:
            console.print(
                f"Not measured, since the starting model knows them: {indices.count(NO_FOLD)} cases."
            )
        console.print(f"The model is in {output}. Leave out private/ when you share it.")

    def list_jobs(
        self,
        examples: list[Any],
        folds: np.ndarray,
        fold_ids: list[int],
        initial: NetworkMethod[Any, Any] | None,
    ) -> list[TrainingJob]:
        """Return a job for each of `fold_ids`. `folds` holds each example's fold."""
        initial_members: Sequence[nn.Module | None] = [None] * len(fold_ids)
        if initial:
            initial_members = initial.fold_members or [initial.network.members[0]] * len(fold_ids)
        return [
            TrainingJob(f"fold-{fold}", member, [examples[row] for row in np.flatnonzero(folds != fold)])
            for fold, member in zip(fold_ids, initial_members, strict=True)
        ]

    def fit_member(self, job: TrainingJob, index: int, device: torch.device, checkpoint: Path) -> nn.Module:
        """Train a job's network. `index` and `seed` determine its random numbers."""
        network_class = self.task.method_class.network_class
        torch.manual_seed(1000 * self.seed + index)
        if job.initial_member is None:
            member, initial_network, seed = network_class.build_member(), None, [self.seed, index]
        else:
            member = copy.deepcopy(job.initial_member)
            initial_network, seed = network_class.from_members([member]), [self.seed, index, 1]
        sampler = self.task.create_sampler(job.examples, initial_network)
        return self.fitter.fit(member, sampler, seed=seed, device=device, checkpoint=checkpoint)

    def save_weights(
        self, members: list[nn.Module], examples: list[Any], member_indices: list[int], path: Path
    ) -> dict[str, Any]:
        """Store the jobs' networks, and return further entries for the card's `training`."""
        save_half_precision(self.task.method_class.network_class.from_members(members), path)
        return {}

    def read_cohort_cases(self, required_columns: Sequence[str]) -> list[Case]:
        return read_cohorts(parse_cohort_paths(self.cohorts, "cohorts"), required_columns)

    def read_cases(self, console: Console) -> list[Case]:
        """Read the cohorts, and return the cases that have the task's images and labels."""
        name, columns = self.task.method_class.name, self.task.method_class.reference_columns
        all_cases = self.read_cohort_cases(("patient", *columns) if len(columns) == 1 else ("patient",))
        if not (cases := list(filter(self.task.is_usable, all_cases))):
            labels = " or ".join(f"`{column}`" for column in columns)
            raise InputError(f"No case has the images and the {labels} that {name} learns from.")
        check_duplicate_patients(cases)
        console.print(f"Reading {len(cases)} cases; {len(all_cases) - len(cases)} lack images or labels.")
        return cases

    def _write_card(
        self,
        weights: Path,
        result: Validation,
        cases: list[Case],
        member_indices: list[int],
        settings: dict[str, Any],
        lineage: Lineage,
        public_hashes: Container[str],
    ) -> None:
        """Write the card, and the private table of the patients' hashes. `lineage` is the initial model's."""
        hashes = (hash_identifier(str(case.patient)) for case in cases)
        members = dict(sorted(zip(hashes, member_indices, strict=True)))
        images = {
            key: index
            for case, index in zip(cases, member_indices, strict=True)
            if (key := hash_case_image(case))
        }
        public_members = {
            key: index for key, index in lineage.member_by_patient_hash.items() if key in public_hashes
        }
        total = lineage.patient_count + len(members.keys() - lineage.member_by_patient_hash.keys())
        ModelCard(
            method=self.task.method_class.name,
            info=ModelInfo(
                version=__version__,
                sha256=hash_file(weights),
                performance=f"{result.performance} {lineage.caveat}".strip(),
                experimental=result.experimental,
            ),
            settings={},
            training={**settings, "cases": len(cases), "patients": len(members), "patients_ever": total},
            figures=result.metrics,
            fitted=result.fitted,
            seen=public_members | (members if self.public_ids else {}),
            seen_images=dict(sorted((lineage.member_by_image_hash | images).items())),
        ).write(weights.parent)
        rows = [{"hash": f"#{key}", "member": index} for key, index in (lineage.private | members).items()]
        write_csv(weights.parent / PATIENTS_FILE, rows)


def parse_cohort_paths(value: Sequence[Path] | Path, config_id: str) -> list[Path]:
    """Return the paths of a config id that holds one path or a list."""
    return [
        parse_config_path(path, config_id) for path in (value if isinstance(value, list | tuple) else [value])
    ]


def _create_checkpoint_directory(
    output: Path, settings: dict[str, Any], cases: list[Case], folds: np.ndarray
) -> None:
    """Create it, or raise InputError if `output` holds anything but a run with these settings and cases."""
    rows = json.dumps(
        [[(case.columns, hash_case_files(case)) for case in cases], folds.tolist()], sort_keys=True
    )
    fingerprint = json.dumps({**settings, "cases": hashlib.sha256(rows.encode()).hexdigest()})
    checkpoints = output / _CHECKPOINTS
    marker = checkpoints / "run.json"
    is_empty = not output.exists() or (output.is_dir() and not any(output.iterdir()))
    if not is_empty and not (marker.is_file() and marker.read_text() == fingerprint):
        raise InputError(
            f"{output} holds something other than this training run. To resume, give the same tables, steps, "
            "seed and files; otherwise choose a new folder."
        )
    checkpoints.mkdir(parents=True, exist_ok=True)
    marker.write_text(fingerprint)

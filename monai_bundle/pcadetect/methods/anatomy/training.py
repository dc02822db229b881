"""Training the anatomy network: one for each fold, to give the metrics, and a final one on all folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import nn

from pcadetect.datasets.cohort import Case
from pcadetect.datasets.layouts import read_cohorts
from pcadetect.errors import InputError
from pcadetect.methods.anatomy.corrections import fit_logit_offset, measure_volume_errors, register_mask
from pcadetect.methods.anatomy.method import LABEL_SOURCE_COLUMN, AnatomyMethod, score_anatomy
from pcadetect.methods.segmentation.lineage import FOLD_WEIGHTS_FILE, NO_FOLD
from pcadetect.methods.segmentation.method import NetworkMethod, Validation
from pcadetect.methods.segmentation.training import CrossValidation, TrainingJob, parse_cohort_paths
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import AnatomyNet, save_half_precision
from pcadetect.paths import hash_file
from pcadetect.transforms.anatomy_patches import AnatomyExample, AnatomyPatches, Augmentation


@dataclass
class AnatomyTask:
    """Learns from whole studies and from crops around the gland, with `zones` or `gland` masks."""

    patch_size: int
    expert_weight: float
    augmentation: Augmentation | None = None
    register_masks: bool = False
    """Register each model-labelled training mask to the initial member's segmentation."""

    method_class: ClassVar[type[NetworkMethod[Any, Any]]] = AnatomyMethod
    is_usable = staticmethod(AnatomyMethod.is_testable)

    def create_sampler(
        self, examples: list[AnatomyExample], initial_network: AnatomyNet | None = None
    ) -> AnatomyPatches:
        if initial_network is None and not any(example.masks[1:].any() for example in examples):
            raise InputError(
                "A fold's training cases have no `zones` mask, so the zones cannot be learned. "
                "Add some, or fine-tune with --from shipped."
            )
        if initial_network and self.register_masks:
            inferer = SliceInferer()
            examples = [
                example if example.is_expert else register_mask(example, initial_network, inferer)
                for example in examples
            ]
        return AnatomyPatches(
            examples, size=self.patch_size, expert_weight=self.expert_weight, augmentation=self.augmentation
        )

    def validate(
        self,
        cases: list[Case],
        examples: list[AnatomyExample],
        out_of_fold_networks: list[AnatomyNet],
        inferer: SliceInferer,
    ) -> Validation:
        return score_anatomy(cases, examples, out_of_fold_networks, inferer)


@dataclass
class AnatomyCohorts:
    """The training cases. The tables are read when the training starts."""

    cohorts: Sequence[Path] | Path
    expert_cohorts: Sequence[Path] | Path
    """Further cohorts, whose masks experts drew."""

    def read_cases(self, required_columns: Sequence[str]) -> list[Case]:
        expert_paths = parse_cohort_paths(self.expert_cohorts, "expert_cohorts")
        paths = [path for path in parse_cohort_paths(self.cohorts, "cohorts") if path not in expert_paths]
        expert_tables = {case.table for path in expert_paths for case in read_cohorts([path])}
        return [
            replace(case, columns=case.columns | {LABEL_SOURCE_COLUMN: "expert"})
            if case.table in expert_tables
            else case
            for case in read_cohorts([*paths, *expert_paths], required_columns)
        ]


@dataclass(kw_only=True)
class AnatomyTraining(CrossValidation):
    """Stores one network that is trained on all folds, and the folds' networks in private/."""

    dataset: AnatomyCohorts
    max_epochs: int = 1
    """An epoch is `fitter.steps` random batches."""

    def __post_init__(self) -> None:
        self.fitter = replace(self.fitter, steps=self.fitter.steps * self.max_epochs)

    def read_cohort_cases(self, required_columns: Sequence[str]) -> list[Case]:
        return self.dataset.read_cases(required_columns)

    def list_jobs(
        self,
        examples: list[Any],
        folds: np.ndarray,
        fold_ids: list[int],
        initial: NetworkMethod[Any, Any] | None,
    ) -> list[TrainingJob]:
        """The last job trains on all folds. Of an ensemble, it starts from the first member."""
        final_job = TrainingJob("all-folds", initial.network.members[0] if initial else None, examples)
        return [*super().list_jobs(examples, folds, fold_ids, initial), final_job]

    def save_weights(
        self, members: list[nn.Module], examples: list[Any], member_indices: list[int], path: Path
    ) -> dict[str, Any]:
        """Remove the volume's bias first. A fold's offset is fitted without that fold, which measures it."""
        *fold_networks, final_network = (AnatomyNet.from_members([member]) for member in members)
        inferer = SliceInferer(self.device)
        errors = [
            (index, measure_volume_errors(example, fold_networks[index], inferer))
            for example, index in zip(examples, member_indices, strict=True)
            if index != NO_FOLD
        ]
        for index, network in enumerate(fold_networks):
            network.shift_gland_logit(fit_logit_offset([error for fold, error in errors if fold != index]))
        final_network.shift_gland_logit(offset := fit_logit_offset([error for _, error in errors]))
        save_half_precision(final_network, path)
        if not fold_networks:
            return {}
        save_half_precision(AnatomyNet.from_members(members[:-1]), path.parent / FOLD_WEIGHTS_FILE)
        return {"gland_logit_offset": offset, "folds_sha256": hash_file(path.parent / FOLD_WEIGHTS_FILE)}

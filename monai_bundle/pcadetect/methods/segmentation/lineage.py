"""A network's training patients, which must not leak into a test fold of evaluation or fine-tuning."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from pcadetect.datasets.cohort import PATH_COLUMNS, Case
from pcadetect.datasets.tables import read_table
from pcadetect.errors import InputError
from pcadetect.evaluation.folds import assign_folds, assign_folds_by_patient
from pcadetect.imaging.geometry import compute_image_fingerprint
from pcadetect.imaging.reader import read_study
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.methods.card import ModelCard, hash_identifier
from pcadetect.paths import hash_file
from pcadetect.request import Source

PATIENTS_FILE = Path("private", "patients.csv")
FOLD_WEIGHTS_FILE = Path("private", "folds.pt")
"""The cross-validation networks of a model whose own network was trained on all folds."""
NO_FOLD = -1
"""The member index of a patient on whom every available network was trained."""


def hash_case_image(case: Case) -> str | None:
    """Return a hash of the voxels of a row's T2, or else of its ADC map. None if it cannot be read."""
    path = case.t2 or case.adc
    try:
        image = read_volume(path) if path else read_study(Source.checked(**case.get_source_fields())).t2
    except InputError:
        return None
    return hash_identifier(compute_image_fingerprint(image))


def hash_case_files(case: Case) -> dict[str, str]:
    """Return a hash of each of a row's files."""
    return {name: _hash_path(path) for name in PATH_COLUMNS if (path := getattr(case, name))}


def _hash_patient(case: Case) -> str:
    """`predict` accepts rows without a patient, which must not share one hash."""
    return hash_identifier(str(case.patient or case.case))


def _hash_path(path: Path) -> str:
    """Return a file's hash, or a directory's path."""
    return hash_file(path) if path.is_file() else str(path)


def check_duplicate_patients(cases: Sequence[Case]) -> None:
    """Refuse one image, or one id in two spellings, under two patients."""
    case_by_key: dict[object, Case] = {}
    for case in (case for case in cases if case.patient):
        path = case.dicom or case.t2 or case.adc or case.zones
        image = path and _hash_path(path), *case.get_filled_cells("study_uid").values()
        for key, cause in (
            (image, "the same images"),
            (hash_identifier(str(case.patient)), "ids that differ only in case"),
        ):
            if (duplicate := case_by_key.setdefault(key, case)).patient != case.patient:
                raise InputError(
                    f"Cases {duplicate.case} and {case.case} have {cause}, "
                    "so a man would be tested on himself. Give both one `patient`."
                )


@dataclass(frozen=True)
class Lineage:
    member_by_patient_hash: dict[str, int]
    """For each known training patient, the one member that was not trained on that patient, or `NO_FOLD`."""
    private: dict[str, int]
    """The entries that are stored outside the card, because their ids are not public."""
    patient_count: int
    """The number of training patients, with those of the models that it was fine-tuned from."""
    member_by_image_hash: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        path = card.directory / PATIENTS_FILE
        rows = read_table(path, ["hash", "member"]) if path.is_file() else []
        private = {row.cells["hash"].removeprefix("#"): int(row.cells["member"]) for row in rows}
        patient_count = card.training.get("patients_ever", card.training["patients"])
        return cls(card.member_by_patient_hash | private, private, patient_count, card.seen_images)

    def discard_folds(self) -> Self:
        """Return the lineage of a network that was trained on all folds, and has no fold networks."""
        return replace(
            self,
            member_by_patient_hash=dict.fromkeys(self.member_by_patient_hash, NO_FOLD),
            private=dict.fromkeys(self.private, NO_FOLD),
            member_by_image_hash=dict.fromkeys(self.member_by_image_hash, NO_FOLD),
        )

    def match_images(self, cases: Sequence[Case]) -> Self:
        """Return a lineage that also knows the ids under which `cases` hold a training image."""
        members = dict(self.member_by_patient_hash)
        for case in cases if self.member_by_image_hash else ():
            member = self.member_by_image_hash.get(hash_case_image(case) or "")
            if member is not None and members.setdefault(key := _hash_patient(case), member) != member:
                members[key] = NO_FOLD
        return replace(self, member_by_patient_hash=members)

    @property
    def caveat(self) -> str:
        if count := self.patient_count - len(self.member_by_patient_hash):
            return f"The model's private/ folder lacks {count} training patients, who may be among these."
        return ""

    def get_out_of_fold_member(self, case: Case) -> int | None:
        """Return the member that was not trained on the patient, or `NO_FOLD`; None for a new patient."""
        return self.member_by_patient_hash.get(_hash_patient(case))

    def assign_member_folds(self, cases: Sequence[Case], count: int | None, seed: int) -> np.ndarray:
        """Return each case's fold for fine-tuning `count` fold networks, or one network if `count` is None.

        A training patient keeps his fold, which is `NO_FOLD` if he can only be trained on.
        """
        folds = np.full(len(cases), NO_FOLD)
        if rows := [row for row, case in enumerate(cases) if self.get_out_of_fold_member(case) != NO_FOLD]:
            cases = [cases[row] for row in rows]
            folds[rows] = self._assign_folds(cases, count, seed) if count else assign_folds(cases, seed=seed)
        return folds

    def _assign_folds(self, cases: Sequence[Case], count: int, seed: int) -> np.ndarray:
        if all(case.fold is None for case in cases):
            default_folds = assign_folds_by_patient(
                [str(case.patient) for case in cases], fold_count=count, seed=seed
            )
            members = (self.get_out_of_fold_member(case) for case in cases)
            cases = [
                replace(case, fold=int(fold) if member is None else member)
                for case, fold, member in zip(cases, default_folds, members, strict=True)
            ]
        folds = assign_folds(cases)
        if folds.max() >= count:
            raise InputError(
                f"The model has {count} members, so `fold` must be 0 to {count - 1}, or left out."
            )
        for case, fold in zip(cases, folds, strict=True):
            if (member := self.get_out_of_fold_member(case)) not in (None, fold):
                raise InputError(
                    f"The model has learned from patient {case.patient}, who can be tested only in fold "
                    f"{member}. Correct `fold`, or remove the column."
                )
        return folds

"""Cross-validation folds grouped by patient."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pcadetect.errors import InputError

FOLD_COUNT = 5


class Foldable(Protocol):
    """The attributes that fold assignment needs."""

    @property
    def patient(self) -> str | None: ...

    @property
    def fold(self) -> int | None: ...

    @property
    def pair(self) -> str | None: ...


def assign_folds(cases: Sequence[Foldable], labels: np.ndarray | None = None, *, seed: int = 0) -> np.ndarray:
    """Return each case's fold: the table's when it has them, else five seeded folds by patient.

    The patients of a matched pair share a fold.
    """
    patients = [case.patient for case in cases if case.patient]
    if len(patients) < len(cases):
        raise InputError(
            "Some cases have no patient. Fill in `patient`, so that folds can be grouped by patient."
        )
    table_folds = [case.fold for case in cases if case.fold is not None]
    if not table_folds:
        return assign_folds_by_patient(group_matched_patients(cases), labels, seed=seed)
    if len(table_folds) < len(cases):
        raise InputError("Only some cases have a fold. Fill in `fold` for every case, or remove the column.")
    fold_by_patient: dict[str, int] = {}
    for patient, fold in zip(patients, table_folds, strict=True):
        if fold_by_patient.setdefault(patient, fold) != fold:
            raise InputError(
                f"Patient {patient} is in folds {fold_by_patient[patient]} and {fold}. "
                "Give all of a patient's cases one `fold`, or remove the column."
            )
    fold_by_pair: dict[str, int] = {}
    for case, fold in zip(cases, table_folds, strict=True):
        if case.pair and fold_by_pair.setdefault(case.pair, fold) != fold:
            raise InputError(
                f"Pair {case.pair} is in folds {fold_by_pair[case.pair]} and {fold}. "
                "Give a matched pair one `fold`, or remove the column."
            )
    if len(set(table_folds)) < 2:
        raise InputError("All cases are in one fold. Give `fold` at least two values, or remove the column.")
    return np.array(table_folds)


def group_matched_patients(cases: Sequence[Foldable]) -> list[str]:
    """Return for each case the lowest id among the patients that are linked to its patient through `pair`."""
    patients = [str(case.patient) for case in cases]
    groups, first_patient_by_pair = DisjointSet(patients), dict[str, str]()
    for case, patient in zip(cases, patients, strict=True):
        if case.pair:
            groups.merge(patient, first_patient_by_pair.setdefault(case.pair, patient))
    return [min(groups.subset(patient)) for patient in patients]


def assign_folds_by_patient(
    patients: Sequence[str] | np.ndarray,
    labels: np.ndarray | None = None,
    *,
    fold_count: int = FOLD_COUNT,
    seed: int = 0,
) -> np.ndarray:
    """Assign shuffled patients to folds round-robin, stratified by each patient's highest label."""
    names, patient_indices = np.unique(np.asarray(patients), return_inverse=True)
    if len(names) < fold_count:
        raise InputError(
            f"{fold_count} folds need at least {fold_count} patients, and there are {len(names)}. Add more."
        )
    strata = np.zeros(len(names), dtype=int)
    if labels is not None:
        np.maximum.at(strata, patient_indices, np.unique(labels, return_inverse=True)[1])
    order = np.lexsort((np.random.default_rng(seed).permutation(len(names)), strata))
    folds = np.empty(len(names), dtype=int)
    folds[order] = np.arange(len(names)) % fold_count
    return folds[patient_indices]


def list_fold_splits(folds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and the test rows of each fold."""
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]


def split_hold_out(
    patients: Sequence[str], labels: np.ndarray, test_fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test rows of a stratified split, with `test_fraction` of patients in test."""
    ranks = assign_folds_by_patient(patients, labels, fold_count=len(set(patients)), seed=seed)
    is_test = np.floor((ranks + 1) * test_fraction + 0.5) > np.floor(ranks * test_fraction + 0.5)
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)

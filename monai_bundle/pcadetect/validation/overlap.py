"""Recognising the patients on whom any model of a run was trained."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pcadetect.contract.methods import CALIBRATION, WEIGHTS_BY_NETWORK
from pcadetect.datasets.cohort import Case
from pcadetect.methods.card import hash_identifier
from pcadetect.methods.model_storage import read_card
from pcadetect.methods.segmentation.lineage import Lineage
from pcadetect.methods.training_patients import read_training_patients

SCORED_MODELS = (
    "anatomy",
    "detector",
    "radiomics",
    "significance",
    "clinical",
    "clinical-pirads",
    CALIBRATION,
)
"""The models behind the outputs that are scored."""


def read_training_hashes(own_models: Mapping[str, Path]) -> dict[str, set[str]]:
    """Return the hashes of each model's training ids and images. `own_models` replace the shipped ones."""
    hashes = {}
    for name in SCORED_MODELS:
        if name == CALIBRATION and name not in own_models:
            continue
        card = read_card(own_models.get(name, name), name)
        hashes[name] = {*card.seen, *card.seen_images, *map(hash_identifier, read_training_patients(card))}
        if name in WEIGHTS_BY_NETWORK:
            hashes[name] |= Lineage.from_card(card).private.keys()
    return hashes


def find_training_patients(
    image_hashes: Mapping[Case, Collection[str]], training_hashes: Mapping[str, set[str]]
) -> dict[str, set[str]]:
    """Return the names of the models that know each patient, by id or by any image of any row."""
    models_by_patient: dict[str, set[str]] = {}
    for case, hashes in image_hashes.items():
        keys = {hash_identifier(str(case.patient)), *hashes}
        if names := {name for name, known in training_hashes.items() if keys & known}:
            models_by_patient.setdefault(str(case.patient), set()).update(names)
    return models_by_patient

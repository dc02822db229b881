"""A site's calibration model: a logistic map for each probability that a run delivers."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field, ValidationError
from scipy.special import expit, logit

from pcadetect.contract.methods import CALIBRATION, CALIBRATION_FILE
from pcadetect.errors import InputError
from pcadetect.findings.result import ModelInfo
from pcadetect.methods.model_storage import read_card

LESION = "lesion"
OUTPUT_TITLES = {
    LESION: "lesion probability",
    "clinical": "clinical risk",
    "clinical-pirads": "clinical risk with PI-RADS",
}
"""The outputs that can be recalibrated. All but LESION are named after their model."""
MIN_PROBABILITY = 1e-3
"""Results store three decimals."""


class LogisticMap(BaseModel, allow_inf_nan=False):
    slope: float = Field(gt=0)
    intercept: float
    patient_count: int = 0
    base_models: dict[str, str] = {}
    """The SHA-256 of each model behind the probabilities that it was fitted on."""

    def map_probabilities(self, probabilities: ArrayLike) -> np.ndarray:
        mapped = expit(self.intercept + self.slope * compute_logits(probabilities))
        return np.clip(mapped, MIN_PROBABILITY, 1 - MIN_PROBABILITY)


class Calibration(BaseModel):
    """The content of CALIBRATION_FILE."""

    maps: dict[str, LogisticMap]
    """By key of OUTPUT_TITLES."""


def compute_logits(probabilities: ArrayLike) -> np.ndarray:
    return logit(np.clip(np.asarray(probabilities), MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def select_base_models(output: str, models: Mapping[str, ModelInfo]) -> dict[str, str]:
    """Return the hashes of those of a result's `models` that determine `output`."""
    names = ("detector", "radiomics", "significance") if output == LESION else (output,)
    return {name: models[name].sha256 for name in names if name in models}


def load_calibration(directory: Path) -> tuple[Calibration, ModelInfo]:
    card = read_card(directory)
    if card.method != CALIBRATION:
        raise InputError(
            f"{directory} holds a {card.method} model. Name one that `pcadetect recalibrate` wrote."
        )
    try:
        return Calibration.model_validate_json((directory / CALIBRATION_FILE).read_bytes()), card.info
    except ValidationError:
        raise InputError(f"{directory} is damaged or from another version. Recalibrate again.") from None

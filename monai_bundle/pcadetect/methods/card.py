"""The model card. A segmentation network stores it as `<name>.json`, any other model as `model.json`."""

import hashlib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationInfo, model_validator

from pcadetect.contract.methods import WEIGHTS_BY_NETWORK
from pcadetect.evaluation.intervals import Estimate
from pcadetect.findings.result import ModelInfo

CARD_FILE = "model.json"
_NETWORK_KEYS = {"format_version", "info", "training", "figures", "fitted"}


class ModelCard(BaseModel):
    """What a model was trained on and with, and its cross-validated metrics."""

    format_version: Literal[1] = 1
    method: str
    info: ModelInfo
    settings: dict[str, Any]
    tuned: dict[str, Any] = {}
    selected: list[str] = []
    training: dict[str, Any]
    versions: dict[str, str] = {}
    figures: dict[str, Estimate]
    fitted: dict[str, float] = {}
    """A network's inference parameters besides its weights, fitted on out-of-fold predictions."""
    public_ids: bool = False
    seen: list[str] | dict[str, int]
    """Hashes of the training images and, only if they are public, of the patients' ids.

    An id has so few digits that its hash can be reversed. A network maps each hash to the index of
    the ensemble member that was not trained on that patient.
    """
    seen_images: dict[str, int] = {}
    """A network's hashes of its training images, mapped like `seen`, whose keys are then only ids."""
    directory: Path = Field(default=Path(), exclude=True)
    """The model directory, which `read_card` sets."""

    @model_validator(mode="before")
    @classmethod
    def _complete_network_card(cls, data: Any, info: ValidationInfo) -> Any:
        """`<name>.json` states its method only in its file name, which is passed as the context."""
        if info.context and isinstance(data, dict):
            return {"settings": {}, "seen": {}} | data | {"method": info.context}
        return data

    @property
    def member_by_patient_hash(self) -> dict[str, int]:
        return self.seen if isinstance(self.seen, dict) else {}

    def write(self, directory: Path) -> None:
        """Write the card in its method's layout."""
        if self.method in WEIGHTS_BY_NETWORK:
            keys = {*_NETWORK_KEYS, "seen", "seen_images"} if self.seen_images else {*_NETWORK_KEYS, "seen"}
            text = self.model_dump_json(indent=1, include=keys)
        else:
            text = self.model_dump_json(indent=1, exclude={"fitted", "seen_images"})
        get_card_path(directory, self.method).write_text(text + "\n", encoding="utf-8")


def get_card_path(directory: Path, method: str | None) -> Path:
    return directory / (f"{method}.json" if method in WEIGHTS_BY_NETWORK else CARD_FILE)


def hash_identifier(text: str) -> str:
    """Return the truncated SHA-256 that a model stores for a patient id or an image fingerprint."""
    return hashlib.sha256(text.casefold().encode()).hexdigest()[:12]

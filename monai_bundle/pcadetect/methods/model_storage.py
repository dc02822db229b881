"""Reading a model directory: a card and the method's own files. It holds no pickle and no patient id."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from pcadetect.contract.methods import CALIBRATION, CALIBRATION_FILE, SHIPPED_MODELS, WEIGHTS_BY_NETWORK
from pcadetect.errors import InputError
from pcadetect.methods.base import BaseMethod
from pcadetect.methods.card import ModelCard, get_card_path
from pcadetect.methods.registry import get_method_class
from pcadetect.paths import get_bundle_root


class Model(NamedTuple):
    method: BaseMethod
    card: ModelCard


def hash_files(directory: Path, names: Iterable[str]) -> str:
    """Return the SHA-256 of the files' bytes, one after another."""
    return hashlib.sha256(b"".join((directory / name).read_bytes() for name in names)).hexdigest()


def read_card(model: str | Path, name: str | None = None) -> ModelCard:
    """Read a model's card, and check the hash of the model's files.

    `model` is a directory or, as a str, a shipped model's name. `name` is the expected method. It selects
    the card, since two networks can share a directory.
    """
    directory = Path(model)
    if isinstance(model, str) and model in SHIPPED_MODELS:
        directory = get_bundle_root() / "models" / ("" if model in WEIGHTS_BY_NETWORK else model)
        name = model
    name = name or next((key for key in WEIGHTS_BY_NETWORK if get_card_path(directory, key).is_file()), None)
    path, network = get_card_path(directory, name), name if name in WEIGHTS_BY_NETWORK else None
    try:
        card = ModelCard.model_validate_json(path.read_bytes(), context=network)
        # A network's method class imports the training modules, which a run does not need.
        file = (WEIGHTS_BY_NETWORK | {CALIBRATION: CALIBRATION_FILE}).get(card.method)
        files = [file] if file else get_method_class(card.method).files
        if hash_files(directory, files) != card.info.sha256:
            raise InputError(f"The model in {directory} is damaged or was changed. Copy or train it again.")
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be read. Name a shipped model ({', '.join(SHIPPED_MODELS)}), "
            "or a folder that `pcadetect train` wrote."
        ) from None
    except ValidationError as error:
        raise _build_schema_error(path, error) from None
    return card.model_copy(update={"directory": directory})


def load_model(model: str | Path, name: str | None = None) -> Model:
    """Load a model of any method. The parameters are those of `read_card`."""
    card = read_card(model, name)
    try:
        return Model(get_method_class(card.method).from_card(card), card)
    except ValidationError as error:
        raise _build_schema_error(get_card_path(card.directory, card.method), error) from None


def _build_schema_error(path: Path, error: ValidationError) -> InputError:
    first_error = error.errors()[0]
    return InputError(
        f"{path} is damaged or from another version ({'.'.join(map(str, first_error['loc']))}: "
        f"{first_error['msg']}). Update pcadetect, or train the model again."
    )

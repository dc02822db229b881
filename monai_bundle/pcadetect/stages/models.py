"""Model directories, kept in memory between studies."""

from pathlib import Path

from pcadetect.contract.display import format_percent
from pcadetect.contract.methods import METHOD_BY_SHIPPED_MODEL
from pcadetect.errors import InputError
from pcadetect.findings.result import ModelInfo, Prediction
from pcadetect.methods.interface import LesionMethod, Method
from pcadetect.methods.model_storage import Model, load_model
from pcadetect.stages.outputs import Inputs
from pcadetect.stages.state import State


class ModelStore:
    """Loads the shipped model of a name, or the user's own in its place."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._cache: dict[str, tuple[object, Model]] = {}

    def load[M: Method](self, state: State, name: str, expected_class: type[M]) -> tuple[M, ModelInfo]:
        """Return the model, on the study's device. A stage that uses it lists it in its output."""
        directory = state[Inputs].request.models.get(name, self.directory / name)
        fingerprint = (
            directory,
            [(path.name, path.stat().st_mtime_ns) for path in sorted(directory.glob("*.*"))],
        )
        if self._cache.get(name, (None,))[0] != fingerprint:
            self._cache[name] = fingerprint, load_model(Path(directory))
        (method, card), expected = self._cache[name][1], METHOD_BY_SHIPPED_MODEL[name]
        if card.method != expected or not isinstance(method, expected_class):
            raise InputError(
                f"{directory} holds a {card.method} model. Name one that `pcadetect train {expected}` wrote."
            )
        if method.config.time:
            raise InputError(
                f"{directory} predicts {method.config.subject}, which is no output of a run. "
                "Apply it with `pcadetect predict`."
            )
        if isinstance(method, LesionMethod) and method.run_incompatibility:
            raise InputError(
                f"{directory} {method.run_incompatibility}, so a run cannot use it. Train it on other input."
            )
        return method.to_device(str(state.inferer.device)), card.info


def build_prediction(name: str, method: Method, value: float, basis: str = "") -> Prediction:
    """Format a model's output. Only a calibrated one is a percentage, and none is 0 or 100."""
    if not method.task.binary:
        text = str(value)
    else:
        text = format_percent(value) if method.calibrated else f"score {value:.2f}"
    return Prediction(model=name, label=method.task.label, value=round(value, 3), text=text, basis=basis)

"""Application-wide settings, stored in `QSettings`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import qt
from pcadetect.contract.methods import AUXILIARY_METHODS

TEXT_MODEL = "report-text"
"""The key of `Settings.models` that scores pasted text and is not used in an analysis."""
_KEY = "PcaDetection/Settings1"


@dataclass
class Settings:
    device: str = "auto"
    python: str = ""
    """An outside interpreter; empty for Slicer's own."""
    results: str = ""
    """Where results are kept; empty for the default."""
    rules: str = ""
    models: dict[str, str] = field(default_factory=dict)
    opinions: list[str] = field(default_factory=list)
    """The enabled members of `AUXILIARY_METHODS`."""
    backbones: str = ""
    """Where ImageNet weights are kept; empty for the default."""
    feature_maps: bool = False
    experimental: bool = False
    blinded: bool = False
    reader: str = ""
    """The name under which the last read was signed."""
    pacs_host: str = ""
    pacs_port: str = ""
    called_ae: str = ""
    calling_ae: str = "PCADETECT"
    accepted_licence: str = ""
    """The hash of the licence text that the user agreed to."""
    verified_environments: dict[str, str] = field(default_factory=dict)
    """Extra to the fingerprint of the Python in which its packages were last imported."""

    def __post_init__(self) -> None:
        self.results_override: Path | None = None
        """Overrides `results` during the self-test, and is never saved."""

    @classmethod
    def load(cls) -> Self:
        stored = json.loads(qt.QSettings().value(_KEY, "{}"))
        # Version 0.2.0 stored a flag per method.
        enabled = stored.get("opinions", [name.replace("_", "-") for name in stored if stored[name] is True])
        stored["opinions"] = [name for name in AUXILIARY_METHODS if name in enabled]
        return cls(**{name: value for name, value in stored.items() if name in cls.__dataclass_fields__})

    def save(self) -> None:
        qt.QSettings().setValue(_KEY, json.dumps(asdict(self)))

    def get_results_path(self) -> Path:
        """The default is not under Documents, which is often synchronised with a cloud service."""
        if self.results_override:
            return self.results_override
        return (
            Path(self.results).expanduser().absolute()
            if self.results
            else Path.home() / "PcaDetection-results"
        )

    def ensure_results_directory(self) -> Path:
        """Return the results directory, creating it with owner-only permissions if it is missing."""
        self.get_results_path().mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.get_results_path()

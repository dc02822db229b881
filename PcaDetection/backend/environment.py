"""The worker's Python: what it has installed, what it needs, and whether that can be imported."""

import hashlib
import json
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from slicer.i18n import tr as _

from PcaDetection.backend.directories import RESOURCES, ROOT
from PcaDetection.backend.process import run_to_completion
from PcaDetection.backend.task import Steps
from PcaDetection.errors import UserError

PIPELINE_MODULES = ["pcadetect.cli.main", "pcadetect.analysis"]
_MIN_PYTHON = [3, 12]
_PROBE = str(RESOURCES / "probe.py")
_MODULE_NAMES = {
    "openslide-python": "openslide",
    "pillow": "PIL",
    "python-gdcm": "gdcm",
    "pyyaml": "yaml",
    "scikit-image": "skimage",
    "simpleitk": "SimpleITK",
}
"""Distribution name to module name, where they differ."""


@dataclass(frozen=True)
class ImportFailure:
    module: str
    error: str
    origin: str
    """The distribution whose code failed; empty if it is not known."""
    details: str


@dataclass(frozen=True)
class Environment:
    """Distribution names are canonical throughout."""

    markers: dict[str, str]
    has_radiomics: bool
    versions: dict[str, str]
    dependencies: dict[str, list[str]]

    @property
    def is_intel_mac(self) -> bool:
        return (self.markers["sys_platform"], self.markers["platform_machine"]) == ("darwin", "x86_64")

    def select_applicable(self, requirements: list[Requirement]) -> list[Requirement]:
        """Evaluate environment markers for this Python, which need not be Slicer's."""
        return [item for item in requirements if not item.marker or item.marker.evaluate(self.markers)]

    def find_unmet(self, requirements: list[Requirement]) -> list[Requirement]:
        """Return the requirements that are not installed, or are installed at an excluded version."""
        return [
            requirement
            for requirement in requirements
            if (version := self.versions.get(get_name(requirement))) is None
            or not requirement.specifier.contains(version, prereleases=True)
        ]

    def find_coupled(self, names: Iterable[str]) -> set[str]:
        """Return `names`, and recursively the distributions whose versions may have to change with theirs.

        Another release of torch needs other releases of triton and of the CUDA libraries, which it pins
        through extras. A dependency of an extra is included only if it is pinned.
        """
        coupled, queue = set(), list(names)
        while queue:
            if (name := queue.pop()) in coupled:
                continue
            coupled.add(name)
            for line in self.dependencies.get(name, []):
                with suppress(InvalidRequirement):
                    dependency = Requirement(line)
                    if "extra" not in str(dependency.marker) or "==" in str(dependency.specifier):
                        queue.append(get_name(dependency))
        return coupled

    def compute_fingerprint(self, python: str) -> str:
        return hashlib.sha256(
            json.dumps([python, self.markers, self.versions], sort_keys=True).encode()
        ).hexdigest()


def get_name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def read_requirements(extra: str) -> list[Requirement]:
    """Return the requirements of an extra in `pyproject.toml`, or its dependencies if `extra` is empty."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return list(
        map(Requirement, project["optional-dependencies"][extra] if extra else project["dependencies"])
    )


def probe_environment(python: str) -> Steps[Environment]:
    _status, lines, errors = yield from run_to_completion(
        python, [_PROBE], _("Checking the installed packages")
    )
    records = _parse_records(lines)
    if not records or records[0]["python"] < _MIN_PYTHON:
        message = _(
            "This Python could not be run. Choose Python 3.12 or later as “Outside Python” under Settings."
        )
        raise UserError(message, errors)
    record = records[0]
    return Environment(
        markers=record["markers"],
        has_radiomics=record["has_radiomics"],
        versions={canonicalize_name(name): version for name, version in record["versions"].items()},
        dependencies={canonicalize_name(name): lines for name, lines in record["dependencies"].items()},
    )


def find_import_failures(python: str, requirements: list[Requirement]) -> Steps[list[ImportFailure]]:
    """Import `requirements` and then the pipeline in a new process of `python`."""
    names = {_MODULE_NAMES.get(name, name.replace("-", "_")): name for name in map(get_name, requirements)}
    _status, lines, errors = yield from run_to_completion(
        python, [_PROBE, *names, *PIPELINE_MODULES], _("Loading the installed packages")
    )
    last_records = {record["module"]: record for record in _parse_records(lines)}
    return [
        ImportFailure(
            module=module,
            error=record["error"],
            origin=canonicalize_name(record["origin"] or names.get(module, "")),
            details=record["details"] or errors,
        )
        for module, record in last_records.items()
        if record["error"]
    ]


def _parse_records(lines: list[str]) -> list[dict[str, Any]]:
    return [json.loads(line)["probe"] for line in lines if line.startswith('{"probe"')]

"""Licence consent and installation of the worker's packages. Every download needs confirmation."""

import hashlib
import tempfile
from pathlib import Path

import slicer
from packaging.requirements import Requirement
from slicer.i18n import tr as _

from PcaDetection.backend import environment
from PcaDetection.backend.directories import BUNDLE
from PcaDetection.backend.environment import Environment, ImportFailure, get_name
from PcaDetection.backend.process import run_to_completion
from PcaDetection.backend.settings import Settings
from PcaDetection.backend.task import Steps
from PcaDetection.backend.worker import Worker
from PcaDetection.dialogs import confirm_action
from PcaDetection.errors import UserError

PYRADIOMICS = "pyradiomics-bhklab"
NO_EXTRA, DEEP_EXTRA, SLIDES_EXTRA = "", "deep", "slides"
TORCH_INSTALLER = "https://github.com/Slicer/light-the-torch/archive/main.zip"
"""The wrapper of pip that the PyTorch extension uses to select a build for the graphics driver."""
_TORCH_INSTALLER_VARIABLES = {"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_LIGHT_THE_TORCH": "0.8.0"}
"""The archive has no version control data from which its build could derive a version."""
_BUNDLED = {
    "highdicom",
    "numpy",
    "packaging",
    "pillow",
    "pip",
    "pydicom",
    "pyjpegls",
    "scipy",
    "setuptools",
    "simpleitk",
    "typing-extensions",
}


class Installer:
    def __init__(self, settings: Settings, worker: Worker) -> None:
        self._settings = settings
        self._worker = worker
        self._has_worker_failed = False
        self._verified: set[tuple[str, str]] = set()
        """The pairs of interpreter and extra that need no further check in this process."""

    @property
    def is_licence_accepted(self) -> bool:
        return slicer.app.testingEnabled() or self._settings.accepted_licence == _read_licence()[1]

    def invalidate(self) -> None:
        """Import every package before the next job, after an unexpected failure of the worker."""
        self._has_worker_failed = True
        self._verified.clear()
        self._settings.verified_environments = {}
        self._settings.save()

    def is_ready(self) -> Steps[bool]:
        """Tell whether the worker can start, without asking or installing."""
        key = (self._settings.python, NO_EXTRA)
        if self.is_licence_accepted and key not in self._verified:
            installed = yield from self._probe()
            requirements = installed.select_applicable(environment.read_requirements(NO_EXTRA))
            if not installed.find_unmet(requirements) and self._was_imported(installed, NO_EXTRA):
                self._verified.add(key)
        return self.is_licence_accepted and key in self._verified

    def ensure_ready(self) -> Steps[str]:
        """Ask for what is missing or broken and install it. Returns a note for the reader, usually empty."""
        if is_first_use := not self.is_licence_accepted:
            self._ask_licence()
        has_installed = yield from self._ensure_requirements(NO_EXTRA)
        if (is_first_use or has_installed) and not (yield from self._probe()).has_radiomics:
            try:
                return (yield from self.offer_pyradiomics())
            except UserError as error:
                return str(error)
        return ""

    def ensure_deep_extra(self) -> Steps[None]:
        """Ask for and install the packages of the second opinions."""
        yield from self._ensure_requirements(DEEP_EXTRA)

    def ensure_slides_extra(self) -> Steps[None]:
        """Ask for and install the packages that read slides."""
        yield from self._ensure_requirements(SLIDES_EXTRA)

    def offer_pyradiomics(self) -> Steps[str]:
        installed = yield from self._probe()
        if installed.has_radiomics:
            return _("PyRadiomics is already installed.")
        question = _(
            "Download and install PyRadiomics ({package}) with pip?\n\n"
            "It adds the full panel of radiomics features. The predictions work without it. "
            "The SlicerRadiomics extension provides it too."
        ).format(package=PYRADIOMICS)
        if slicer.app.testingEnabled() or not confirm_action(question, _("Install packages")):
            return ""
        try:
            yield from self._run_pip(["-m", "pip", "install", PYRADIOMICS], installed.versions)
        except UserError as error:
            message = _(
                "PyRadiomics could not be installed; pip may need a C compiler for it. "
                "Install the SlicerRadiomics extension instead, or go on without it."
            )
            raise UserError(message, error.details) from None
        return _("PyRadiomics was installed.")

    def _ask_licence(self) -> None:
        text, digest = _read_licence()
        question = _("PcaDetection's trained models are for non-commercial use. Do you accept their licence?")
        if not confirm_action(f"{question}\n\n{text}", _("Licence of the models")):
            raise UserError(_("The models were not used, because their licence was not accepted."))
        self._settings.accepted_licence = digest
        self._settings.save()

    def _ensure_requirements(self, extra: str) -> Steps[bool]:
        """Make the requirements of `extra` importable. Returns whether missing ones were installed."""
        python = self._settings.python
        if (python, extra) in self._verified:
            return False
        installed = yield from self._probe()
        requirements = installed.select_applicable(environment.read_requirements(extra))
        if unmet := installed.find_unmet(requirements):
            installed = yield from self._install_unmet(unmet, installed)
        if not self._was_imported(installed, extra):
            # The worker has to load anyway, so its start is a free check. It does not import the extras.
            if unmet or extra or self._has_worker_failed or not (yield from self._try_start_worker()):
                if failures := (yield from environment.find_import_failures(python, requirements)):
                    installed = yield from self._repair(failures, requirements, installed)
                self._has_worker_failed = False
            self._settings.verified_environments[extra] = installed.compute_fingerprint(python)
            self._settings.save()
        self._verified.add((python, extra))
        return bool(unmet)

    def _try_start_worker(self) -> Steps[bool]:
        try:
            yield from self._worker.run_job(_("Loading the models"), "warm")
        except UserError:
            return False
        return True

    def _was_imported(self, installed: Environment, extra: str) -> bool:
        """Importing takes seconds, so it is repeated only when the set of installed versions has changed."""
        fingerprint = installed.compute_fingerprint(self._settings.python)
        return self._settings.verified_environments.get(extra) == fingerprint

    def _install_unmet(self, unmet: list[Requirement], installed: Environment) -> Steps[Environment]:
        names = set(map(get_name, unmet))
        if outdated := sorted(names & self._get_protected(installed)):
            message = _(
                "Slicer's own {names} will not do, and replacing it could break Slicer. "
                "Use Slicer 5.12 or later, or choose an outside Python under Settings."
            )
            raise UserError(message.format(names=", ".join(outdated)))
        if installed.is_intel_mac and "torch" in names:
            raise UserError(
                _(
                    "PyTorch has no recent release for Intel programs on macOS, and this Python is one. "
                    "On an Apple silicon Mac, choose an outside Python for arm64 under Settings."
                )
            )
        titles = [
            _("{requirement} (replaces {version})").format(
                requirement=_format_requirement(item), version=version
            )
            if (version := installed.versions.get(get_name(item)))
            else _format_requirement(item)
            for item in unmet
        ]
        question = _(
            "PcaDetection needs these Python packages:\n\n{packages}\n\n"
            "Download them and install them into {python}? With PyTorch this can be several gigabytes. "
            "No images or patient details are sent."
        ).format(packages=", ".join(titles), python=self._describe_python())
        if not confirm_action(question, _("Install packages")):
            raise UserError(_("Nothing was installed. PcaDetection cannot analyse without its packages."))
        installed = yield from self._install(unmet, installed, [])
        if remaining := installed.find_unmet(unmet):
            message = _("These packages are still missing after the installation: {packages}.")
            raise UserError(message.format(packages=", ".join(map(_format_requirement, remaining))))
        return installed

    def _repair(
        self, failures: list[ImportFailure], requirements: list[Requirement], installed: Environment
    ) -> Steps[Environment]:
        """Install missing dependencies. If that is not enough, reinstall the distributions that failed."""
        python = self._settings.python
        question = _(
            "{failure}\n\nRepair it with pip? That can download packages again, with PyTorch several "
            "gigabytes. No images or patient details are sent."
        ).format(failure=self._describe_failure(failures[0]))
        if confirm_action(question, _("Repair packages")):
            yield from self._run_pip(
                ["-m", "pip", "install", *map(_format_requirement, requirements)], installed.versions
            )
            installed = yield from self._probe()
            failures = yield from environment.find_import_failures(python, requirements)
            origins = {failure.origin for failure in failures} & installed.versions.keys()
            if origins := origins - self._get_protected(installed):
                # An exact version, since one that pip selects with --no-deps might not fit the others.
                pinned = [f"{name}=={installed.versions[name].partition('+')[0]}" for name in sorted(origins)]
                options = ["--force-reinstall", "--no-deps"]
                installed = yield from self._install(list(map(Requirement, pinned)), installed, options)
                failures = yield from environment.find_import_failures(python, requirements)
        if failures:
            message = _(
                "{failure}\nPcaDetection cannot analyse until that is repaired. Make a new virtual "
                "environment and choose its Python as “Outside Python” under Settings, or reinstall Slicer."
            ).format(failure=self._describe_failure(failures[0]))
            raise UserError(message, "\n".join(dict.fromkeys(failure.details for failure in failures)))
        return installed

    def _install(
        self, requirements: list[Requirement], installed: Environment, options: list[str]
    ) -> Steps[Environment]:
        """Install `requirements`, holding every unrelated distribution at its version."""
        by_name = {get_name(requirement): requirement for requirement in requirements}
        if "torch" in by_name and "torchvision" in installed.versions and "--no-deps" not in options:
            by_name.setdefault("torchvision", Requirement("torchvision"))  # It is compiled for one torch.
        replaceable = installed.find_coupled(by_name) - self._get_protected(installed)
        constraints = {
            name: version for name, version in installed.versions.items() if name not in replaceable
        }
        if "torch" in by_name and not self._settings.python and hasattr(slicer.modules, "pytorchutils"):
            yield from self._install_torch(by_name.pop("torch"), installed, constraints, options)
            by_name.pop("torchvision", None)
            constraints |= {"torch": (yield from self._probe()).versions["torch"]}
        if by_name:
            yield from self._run_pip(
                ["-m", "pip", "install", *options, *map(_format_requirement, by_name.values())], constraints
            )
        return (yield from self._probe())

    def _install_torch(
        self,
        requirement: Requirement,
        installed: Environment,
        constraints: dict[str, str],
        options: list[str],
    ) -> Steps[None]:
        """Run the PyTorch extension's command in a child process.

        Its `installTorch` blocks the event loop for minutes, and then imports torch into Slicer.
        """
        import PyTorchUtils

        if "light-the-torch" not in installed.versions:
            yield from self._run_pip(
                ["-m", "pip", "install", TORCH_INSTALLER], {}, _TORCH_INSTALLER_VARIABLES
            )
        arguments = PyTorchUtils.PyTorchUtilsLogic._getPipInstallArguments(None, str(requirement.specifier))
        if "--no-deps" in options:
            arguments = [argument for argument in arguments if not argument.startswith("torchvision")]
        yield from self._run_pip(["-m", "light_the_torch", *arguments, *options], constraints)

    def _run_pip(
        self, arguments: list[str], constraints: dict[str, str], variables: dict[str, str] | None = None
    ) -> Steps[None]:
        self._worker.stop()  # Windows locks a loaded library.
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "constraints.txt")
            path.write_text("".join(f"{name}=={version}\n" for name, version in constraints.items()), "utf-8")
            options = ["--no-input", "--disable-pip-version-check", "--constraint", str(path)]
            status, _lines, errors = yield from run_to_completion(
                self._settings.python, [*arguments, *options], _("Installing"), echo=True, variables=variables
            )
        if status:
            message = _(
                "The packages could not be installed. Check the network connection and the free disk space. "
                "If another module has loaded PyTorch, restart Slicer first."
            )
            raise UserError(message, errors)

    def _probe(self) -> Steps[Environment]:
        return environment.probe_environment(self._settings.python)

    def _get_protected(self, installed: Environment) -> set[str]:
        """Return the distributions that must not be replaced."""
        return set() if self._settings.python else _BUNDLED & installed.versions.keys()

    def _describe_python(self) -> str:
        return self._settings.python or _("Slicer's Python")

    def _describe_failure(self, failure: ImportFailure) -> str:
        return _("The package {module} cannot be imported in {python}: {error}").format(
            module=failure.module, python=self._describe_python(), error=failure.error
        )


def _format_requirement(requirement: Requirement) -> str:
    return str(requirement).partition(";")[0].strip()


def _read_licence() -> tuple[str, str]:
    text = (BUNDLE / "models" / "LICENSE").read_text(encoding="utf-8")
    return text, hashlib.sha256(text.encode()).hexdigest()

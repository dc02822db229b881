"""Analyses waiting studies in a worker process of its own. It never touches the scene."""

import itertools
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from slicer.i18n import tr as _

from PcaDetection.backend import directories
from PcaDetection.backend.settings import Settings
from PcaDetection.backend.task import Runner, Steps, to_user_error
from PcaDetection.backend.worker import Worker
from PcaDetection.errors import UserError
from PcaDetection.mrml import identity
from PcaDetection.mrml.result_directory import compute_inputs_key, read_result
from PcaDetection.mrml.result_settings import ResultSettings
from PcaDetection.mrml.worklist.catalog import Catalog, Row

NICENESS = 10
_MAX_PROBED_FILES = 20


def find_studies(directory: Path) -> Steps[list[Row]]:
    """Return a row for each subdirectory and zip file, or one for `directory` if it is a single study."""
    rows = []
    for path in sorted(directory.iterdir()):
        if not path.name.startswith((".", "__MACOSX")) and (path.is_dir() or path.suffix.lower() == ".zip"):
            yield _("Listing the studies"), None
            rows.append(Row(path, "waiting", False, _probe_identity(path)))
    uids = [row.identity.study_uid for row in rows if row.identity.study_uid]
    holds_series = len(uids) > 1 and len({*uids}) == 1 and all(row.path.is_dir() for row in rows)
    if holds_series or not rows:
        return [Row(directory, "waiting", False, _probe_identity(directory))]
    return rows


def _probe_identity(directory: Path) -> identity.Identity:
    """Read one DICOM header, for display until the study is analysed."""
    paths = (parent / name for parent, _directories, names in directory.walk() for name in names)
    with suppress(OSError, ValueError):
        for path in itertools.islice(paths, _MAX_PROBED_FILES):
            if (found := identity.read_from_file(str(path))).study_uid:
                return found
    return identity.Identity()


class BackgroundQueue:
    def __init__(self, settings: Settings, catalog: Catalog, on_change: Callable[[], None]) -> None:
        self._settings, self._catalog, self._on_change = settings, catalog, on_change
        self.worker = Worker(settings)
        self._runner = Runner(lambda _progress: None, lambda _error: self.worker.stop())
        self._jobs: dict[tuple[Path, Path], Row] = {}
        """The waiting and the failed studies, by output directory and source."""

    @property
    def waiting_count(self) -> int:
        return sum(row.status == "waiting" for row in self._jobs.values())

    def get_rows(self, output_directory: Path) -> list[Row]:
        return [row for (directory, _source), row in self._jobs.items() if directory == output_directory]

    def add_studies(self, rows: list[Row], output_directory: Path) -> None:
        self._jobs |= {(output_directory, row.path): row for row in rows}
        if not self._runner.is_busy:
            self._runner.start(self._run_jobs())

    def cancel(self) -> None:
        self._runner.cancel()
        self._jobs = {key: row for key, row in self._jobs.items() if row.status != "waiting"}

    def _run_jobs(self) -> Steps[None]:
        while key := next((key for key, row in self._jobs.items() if row.status == "waiting"), None):
            try:
                yield from self._analyse_study(*key)
            except Exception as error:
                self._jobs[key] = replace(self._jobs[key], status="failed", problem=str(to_user_error(error)))
            else:
                del self._jobs[key]
            self._on_change()

    def _analyse_study(self, output_directory: Path, source: Path) -> Steps[None]:
        """Add the result of `source`, unless there is one of the same images and patient."""
        fields = {"study": source, "rules": self._settings.rules or None}
        with directories.create_temporary_directory(self.worker.get_temporary_directory()) as job_directory:
            self._lower_priority()
            reply = yield from self.worker.run_job("", "identify", **fields)
            key, patient = compute_inputs_key(reply["inputs"]), identity.Identity(**reply["identity"])
            if self._has_result(output_directory, key, patient):
                return
            options = ResultSettings.from_panel(self._settings).build_changes(
                ResultSettings(), ResultSettings()
            )
            # Outside `output_directory`, where the panel would wait for the lock of an unfinished result.
            result = job_directory / "result"
            yield from self.worker.run_job("", "analyse", output_dir=result, **fields | options)
            if compute_inputs_key(read_result(result)["inputs"]) != key:
                raise UserError(_("Its files changed during the analysis. Add it again."))
            if not self._has_result(output_directory, key, patient):
                target = directories.find_unused_path(output_directory, key)
                with directories.create_staging_directory(target) as staging_directory:
                    shutil.copytree(result, staging_directory / key).rename(target)

    def _has_result(self, output_directory: Path, key: str, patient: identity.Identity) -> bool:
        rows = self._catalog.iterate_rows(output_directory)
        return any(row.inputs_key == key and (not row.identity or row.identity == patient) for row in rows)

    def _lower_priority(self) -> None:
        if sys.platform != "win32" and self.worker.pid:
            with suppress(OSError):  # Slicer itself runs at a lower priority.
                os.setpriority(os.PRIO_PGRP, self.worker.pid, NICENESS)

"""The Slicer side of `pcadetect worker`: one warm process, and jobs as JSON lines."""

import itertools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from PcaDetection.backend.directories import create_private_directory
from PcaDetection.backend.notices import format_notice
from PcaDetection.backend.process import ChildProcess
from PcaDetection.backend.settings import Settings
from PcaDetection.backend.task import Progress, Steps
from PcaDetection.errors import UserError


class Worker:
    """Starts on demand, and again after a crash, a cancel or a change of device, Python or backbones."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._job_ids = itertools.count(1)
        self._child: ChildProcess | None = None
        self._launch_settings = ("", "", "")
        self._temporary_directory: Path | None = None
        self.on_unexpected_failure: Callable[[], None] = lambda: None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def get_temporary_directory(self) -> Path:
        """Return the private temporary directory, which is removed when the worker or Slicer exits."""
        self._ensure_process()
        assert self._temporary_directory
        self._temporary_directory.mkdir(mode=0o700, exist_ok=True)
        return self._temporary_directory

    def warm_up(self) -> None:
        """Start loading the models in the worker, without waiting for the reply."""
        self._send("warm", {})

    def run_job(self, label: str, job: str, **arguments: Any) -> Steps[dict[str, Any]]:
        """Yield the progress of `job`, and return its reply. Closing the generator ends the process."""
        child, job_id = self._send(job, arguments)
        progress: Progress = (label, None)
        try:
            while True:
                status = child.exit_status
                for reply in (json.loads(line) for line in child.read_lines() if line.startswith('{"id"')):
                    if reply["id"] != job_id:
                        continue
                    if reply["event"] == "done":
                        return reply
                    if reply["event"] == "failed":
                        if reply["details"]:
                            self.on_unexpected_failure()
                        codes = tuple(notice["code"] for notice in reply.get("notices", ()))
                        raise UserError(_format_error(reply, arguments), reply["details"], codes)
                    progress = (reply["label"], reply["fraction"])
                if status is not None:
                    raise self._handle_crash(child, status)
                yield progress
        except GeneratorExit:
            self.stop()
            raise

    def stop(self) -> None:
        if self._child:
            self._child.terminate()
        if self._temporary_directory:
            shutil.rmtree(self._temporary_directory, ignore_errors=True)
        self._child = self._temporary_directory = None

    def _send(self, job: str, arguments: dict[str, Any]) -> tuple[ChildProcess, int]:
        self.get_temporary_directory()
        child, job_id = self._ensure_process(), next(self._job_ids)
        child.send(json.dumps({"id": job_id, "job": job, "arguments": arguments}, default=str))
        return child, job_id

    def _ensure_process(self) -> ChildProcess:
        launch_settings = (self._settings.python, self._settings.device, self._settings.backbones)
        if (
            self._child is None
            or self._child.exit_status is not None
            or launch_settings != self._launch_settings
        ):
            self.stop()
            self._temporary_directory = create_private_directory()
            options = ["--device", self._settings.device, "--scratch", str(self._temporary_directory)]
            command = ["-m", "pcadetect", "worker", *options]
            # Python's tempfile reads TMPDIR first on every system.
            variables = {"TMPDIR": str(self._temporary_directory)}
            if backbones := self._settings.backbones:
                variables["PCADETECT_BACKBONES"] = str(Path(backbones).expanduser().absolute())
            self._child = ChildProcess(self._settings.python, command, variables)
            self._launch_settings = launch_settings
        return self._child

    def _handle_crash(self, child: ChildProcess, status: int) -> UserError:
        details = child.read_stderr()
        self.on_unexpected_failure()
        self.stop()
        message = _(
            "The analysis process ended unexpectedly (status {status}). The scene was not changed. "
            "Lack of memory is a common cause: close other programs and try again."
        )
        return UserError(message.format(status=status), details)


def _format_error(reply: dict[str, Any], arguments: dict[str, Any]) -> str:
    """Return the message of a `failed` reply, with titles in place of temporary paths in `arguments`."""
    message = " ".join(map(format_notice, reply["notices"])) if "notices" in reply else reply["message"]
    titles = {
        "t2": _("the T2 volume"),
        "adc": _("the ADC volume"),
        "hbv": _("the high-b volume"),
        "zones": _("the outline of the zones"),
        "lesions": _("the outline of the lesions"),
    }
    for name in titles.keys() & arguments.keys():
        path, title = str(arguments[name]), titles[name]
        if message.startswith(path):
            message = title[0].upper() + title[1:] + message.removeprefix(path)
        message = message.replace(path, title)
    return message

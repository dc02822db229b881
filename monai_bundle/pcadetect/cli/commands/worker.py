"""`pcadetect worker`: the process that a viewer keeps warm. One JSON object a line, in and out.

In:  {"id": 1, "job": "analyse", "arguments": {the fields of a Request}}
Out: any number of {"id": 1, "event": "progress", "label": ..., "fraction": ...}, then either
     {"id": 1, "event": "done", ...} or {"id": 1, "event": "failed", "message": ..., "details": ...}.
     After an InputError, "failed" also has "notices", from which the viewer words the message itself.
"""

import json
import os
import queue
import shutil
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from pcadetect.contract.sample_study import LESION_CENTRES
from pcadetect.errors import InputError
from pcadetect.filesystem.locking import lock_directory, lock_file
from pcadetect.filesystem.transaction import recover
from pcadetect.paths import get_bundle_root, hash_file
from pcadetect.startup import load_analyser

if TYPE_CHECKING:
    from pcadetect.analysis import Analyser

Progress = Callable[[str, float], None]
Payload = dict[str, Any]

_TEMPORARY_PREFIX, _WORKER_LOCK_FILE = "PcaDetection-scratch-", "worker.lock"


class Jobs:
    """Each method is the job of its name."""

    def __init__(self, device: str) -> None:
        self._device = device

    @cached_property
    def _analyser(self) -> "Analyser":
        return load_analyser(self._device)

    def warm(self, arguments: Payload, progress: Progress) -> Payload:
        """Load the pipeline ahead of the first study."""
        _ = self._analyser
        return {"bundle": str(get_bundle_root())}

    def sample(self, arguments: Payload, progress: Progress) -> Payload:
        """Write the synthetic study into `folder`."""
        from pcadetect.datasets.synthetic import write_synthetic_study

        write_synthetic_study(
            Path(arguments["folder"]), lesion=None, extra_lesions=LESION_CENTRES, with_dce=True
        )
        return {}

    def identify(self, arguments: Payload, progress: Progress) -> Payload:
        """Return a Source's patient identity, and the provenance of the images selected for analysis."""
        from pcadetect.imaging.reader import read_study
        from pcadetect.request import Source

        study = read_study(Source.checked(**arguments))
        inputs = {name: provenance.model_dump() for name, provenance in study.inputs.items()}
        return {
            "identity": study.identity.model_dump(include={"name", "patient_id", "study_date"}),
            "inputs": inputs,
        }

    def export_t2(self, arguments: Payload, progress: Progress) -> Payload:
        """Write a Source's T2 to `path`, for a reader who draws the zones."""
        import SimpleITK as sitk

        from pcadetect.imaging.reader import read_study
        from pcadetect.request import Source

        path = arguments.pop("path")
        study = read_study(Source.checked(**arguments))
        sitk.WriteImage(study.t2, path)
        return {"inputs": {name: provenance.model_dump() for name, provenance in study.inputs.items()}}

    def send(self, arguments: Payload, progress: Progress) -> Payload:
        """Send the DICOM objects of `output_dir` to `destination`, if it still matches `expected_sha256`."""
        from pcadetect.export.pacs import Destination, send_result

        directory = Path(arguments["output_dir"])
        with lock_directory(directory):
            _check_hashes(directory, arguments["expected_sha256"])
            outcomes = send_result(directory, Destination(**arguments["destination"]))
            return {"outcomes": [outcome._asdict() for outcome in outcomes]}

    def series(self, arguments: Payload, progress: Progress) -> Payload:
        """List a Source's series: number, description, what it is used as, and why."""
        from pcadetect.imaging.dicom.load import open_series_selection
        from pcadetect.request import Source

        with open_series_selection(Source.checked(**arguments)) as selection:
            rows = [
                [
                    "" if subseries.series.number is None else str(subseries.series.number),
                    subseries.first_frame.name,
                    ", ".join(role for role, used in selection.list_used_subseries() if used is subseries),
                    selection.get_reason(subseries),
                ]
                for subseries in selection.all_subseries
            ]
        return {"rows": rows}

    def others(self, arguments: Payload, progress: Progress) -> Payload:
        """Write a Source's other series into `folder`, if its T2 still has the hash `t2_sha256`."""
        from pcadetect.export.auxiliary_series import write_auxiliary_series
        from pcadetect.request import Source

        directory, t2_sha256 = Path(arguments.pop("folder")), arguments.pop("t2_sha256")
        series, problems = write_auxiliary_series(Source.checked(**arguments), t2_sha256, directory)
        return {"series": series, "problems": problems}

    def backbones(self, arguments: Payload, progress: Progress) -> Payload:
        """Return the `methods` whose backbone is missing. With `download`, fetch those first."""
        from pcadetect.contract.methods import BACKBONE_BY_METHOD
        from pcadetect.networks.backbone_files import download_backbone, get_backbone_path

        for method in arguments["methods"] if arguments.get("download") else ():
            download_backbone(BACKBONE_BY_METHOD[method])
        return {
            "missing": [
                method
                for method in arguments["methods"]
                if not get_backbone_path(BACKBONE_BY_METHOD[method]).is_file()
            ]
        }

    def text(self, arguments: Payload, progress: Progress) -> Payload:
        """Score a pasted `text` with the report-text model in the folder `model`."""
        from pcadetect.methods.tabular.report_text import score_text

        return score_text(Path(arguments["model"]), arguments["text"])

    def slide(self, arguments: Payload, progress: Progress) -> Payload:
        """Analyse the H&E `image` into `output_dir`, and return its summary. See slide.yaml for the keys."""
        from pcadetect.workflows.slides import run_slide_config

        paths = {
            name: Path(arguments[name])
            for name in ("image", "output_dir", "model", "nuclei_model")
            if arguments.get(name)
        }
        scale = arguments.get("microns_per_pixel")
        return run_slide_config(
            progress,
            **paths,
            microns_per_pixel=None if scale is None else float(scale),
            overwrite=bool(arguments.get("overwrite")),
            device=self._device,
        )

    def analyse(self, arguments: Payload, progress: Progress) -> Payload:
        """Run a Request, which writes its result to `output_dir`.

        `expected_sha256` maps file names to the hashes of what the viewer shows. If another writer has
        changed one of them, the request is refused, so that nothing unseen is signed or overwritten.
        """
        from pcadetect.request import Request

        expected_sha256 = arguments.pop("expected_sha256", {})
        request = Request.checked(**arguments)
        analyser, directory = self._analyser, request.output_dir
        with lock_directory(directory) if expected_sha256 else nullcontext():
            recover(directory)
            _check_hashes(directory, expected_sha256)
            analyser.run(request, progress=progress)
        return {}


def _check_hashes(directory: Path, expected_sha256: dict[str, str]) -> None:
    for name, digest in expected_sha256.items():
        if not (directory / name).is_file() or hash_file(directory / name) != digest:
            raise InputError(
                f"Another program has changed {directory / name}, so nothing was written, signed or sent. "
                "Open the result again to see that change."
            )


def worker(
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    scratch: Annotated[
        Path | None, typer.Option(help="The parent's temporary folder, to remove if it dies.")
    ] = None,
) -> None:
    """Answer jobs from standard input until it closes, as it does when the parent ends."""
    incoming, outgoing = _detach_standard_streams()
    lines: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_read_input_lines, args=(incoming, lines, scratch), daemon=True).start()
    jobs = Jobs(device)
    with lock_file(scratch / _WORKER_LOCK_FILE, timeout=-1) if scratch else nullcontext():
        if scratch:
            _remove_abandoned_siblings(scratch)
        while True:
            _handle_message(jobs, lines.get(), outgoing)


def _remove_abandoned_siblings(scratch: Path) -> None:
    """Remove the siblings of `scratch` whose worker was killed together with its parent."""
    for lock_path in scratch.parent.glob(f"{_TEMPORARY_PREFIX}*/{_WORKER_LOCK_FILE}"):
        if lock_path.parent != scratch:
            with suppress(OSError):  # That includes the timeout on the lock of a running worker.
                with lock_file(lock_path, timeout=0):
                    pass
                shutil.rmtree(lock_path.parent)


def _detach_standard_streams() -> tuple[TextIO, TextIO]:
    """Move the protocol to duplicates of file descriptors 0 and 1.

    Then a library's `print` cannot garble it, and on Windows loading a DLL does not wait for the read.
    """
    incoming = os.fdopen(os.dup(0), encoding="utf-8")
    outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8")
    with Path(os.devnull).open() as null_device:
        os.dup2(null_device.fileno(), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def _read_input_lines(incoming: TextIO, lines: "queue.Queue[str]", scratch: Path | None) -> None:
    """End the process as soon as the parent is gone, even in the middle of a job."""
    try:
        for line in incoming:
            lines.put(line)
    finally:
        if scratch and scratch.name.startswith(_TEMPORARY_PREFIX):
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def _handle_message(jobs: Jobs, line: str, outgoing: TextIO) -> None:
    job_id = None

    def send_event(event: str, **fields: Any) -> None:
        print(json.dumps({"id": job_id, "event": event, **fields}), file=outgoing, flush=True)

    try:
        message = json.loads(line)
        job_id = message["id"]
        reply = getattr(jobs, message["job"])(
            message["arguments"],
            lambda label, fraction: send_event("progress", label=label, fraction=fraction),
        )
    except InputError as error:
        send_event("failed", message=str(error), details="", notices=list(map(asdict, error.notices)))
    except Exception as error:
        send_event("failed", message=_describe_error(error), details=traceback.format_exc())
    else:
        send_event("done", **reply)


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Close other programs and try again."
    if isinstance(error, ImportError):
        return f"A Python package is missing or damaged: {error}. Install it again in {sys.executable}."
    return f"The analysis stopped on an unexpected error: {type(error).__name__}: {error}"

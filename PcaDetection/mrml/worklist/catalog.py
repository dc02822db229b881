"""A summary of each result in a directory. It is held in memory only, since it names the patients."""

import csv
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pcadetect.contract import layout
from slicer.i18n import tr as _

from PcaDetection.backend.directories import get_draft_path
from PcaDetection.errors import UserError
from PcaDetection.mrml.identity import Identity, read_from_result
from PcaDetection.mrml.recovery import is_being_written
from PcaDetection.mrml.result_directory import compute_inputs_key, read_result
from PcaDetection.mrml.revisions import get_latest_revision

type Status = Literal["waiting", "new", "draft", "signed", "amended", "failed"]

_BATCH_SUMMARY = "summary.csv"
_REVIEW_KEYS = ("accepted", "rejected", "zones_edited", "lesions_edited", "matches")


@dataclass(frozen=True)
class Row:
    path: Path
    """The result directory or, without `is_result`, what a result is still to be made from."""
    status: Status
    is_result: bool = True
    identity: Identity = field(default_factory=Identity)
    birth_date: str = ""
    inputs_key: str = ""
    t2_sha256: str = ""
    category: int | None = None
    score: float | None = None
    is_fully_assessed: bool = True
    problem: str = ""

    def get_patient_fields(self) -> dict[str, str]:
        """Return the argument of `contract.priors.compare_patients`."""
        identity = self.identity
        return {"name": identity.name, "patient_id": identity.patient_id, "birth_date": self.birth_date}


class Catalog:
    """Reads a result again only if one of its files has changed."""

    def __init__(self) -> None:
        self._cache: dict[Path, tuple[object, Row]] = {}

    def iterate_rows(self, directory: Path) -> Iterator[Row]:
        """Yield the results in `directory`, then the cases that a batch has no result for."""
        names = sorted(name for name in os.listdir(directory) if not name.startswith("."))  # noqa: PTH208
        failures = _read_batch_failures(directory)
        causes = {case["folder"]: case["cause"] for case in failures}
        for name in names:
            if not name.endswith(".edits.npz") and (row := self.read_row(directory / name)):
                yield replace(row, problem=causes[name]) if name in causes else row
        for case in (case for case in failures if not case["folder"]):
            yield Row(directory / case["case"].replace("/", " "), "failed", False, problem=case["cause"])

    def read_row(self, directory: Path) -> Row | None:
        """Return None unless `directory` holds a result."""
        stamps = [_get_stamp(directory, name) for name in (layout.RESULT, layout.READING, layout.IDENTITY)]
        cached_stamps, row = self._cache.get(directory, (None, None))
        if stamps[0] is None:
            if not ((row or stamps[1]) and is_being_written(directory)):
                return None
            return row or Row(directory, "failed", problem=_("It is being written, or that was interrupted."))
        if row is None or stamps != cached_stamps:
            try:
                row = _parse_result(directory)
            except UserError as error:
                return Row(directory, "failed", problem=str(error))
            except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
                return Row(directory, "failed", problem=_("It cannot be read: {cause}").format(cause=error))
            self._cache[directory] = stamps, row
        return replace(row, status="draft") if get_draft_path(directory).exists() else row


def _get_stamp(directory: Path, name: str) -> tuple[int, int] | None:
    try:
        status = os.stat(f"{directory}/{name}")  # noqa: PTH116  Building a Path takes longer than the call.
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _parse_result(directory: Path) -> Row:
    result = read_result(directory)
    name = layout.IDENTITY if result.get("study_key") else layout.REPORT
    files = {name: (directory / name).read_bytes()} if (directory / name).is_file() else {}
    reading = json.loads((directory / layout.READING).read_bytes())
    revision = get_latest_revision(result)
    status: Status = "draft" if revision or _has_review(reading) else "new"
    if result.get("signed_off"):
        status = "amended" if revision > 1 else "signed"
    patient = json.loads(files[layout.IDENTITY])["identity"] if layout.IDENTITY in files else {}
    return Row(
        directory,
        status,
        identity=read_from_result(files),
        birth_date=patient.get("birth_date", ""),
        inputs_key=compute_inputs_key(result["inputs"]),
        t2_sha256=result["inputs"]["t2"]["sha256"],
        category=result.get("pirads"),
        score=None if result.get("score") is None else float(result["score"]),
        is_fully_assessed=result["status"] == "assessed" and not result.get("partly_assessed"),
    )


def _has_review(reading: dict[str, Any]) -> bool:
    """Tell whether a reader has entered anything. PSA, age, history and `pirads` can come from a batch."""
    groups = [reading.get("findings", {}), *reading.get("scores", {}).values()]
    return any(map(reading.get, _REVIEW_KEYS)) or any(any(group.values()) for group in groups)


def _read_batch_failures(directory: Path) -> list[dict[str, str]]:
    """Return `case`, `folder` and `cause` of each row of a batch's summary that has a cause."""
    if not (path := directory / _BATCH_SUMMARY).is_file():
        return []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        delimiter = max(",;\t", key=stream.readline().count)  # A spreadsheet may have saved it.
        stream.seek(0)
        return [
            {name: cells.get(name) or "" for name in ("case", "folder", "cause")}
            for cells in csv.DictReader(stream, delimiter=delimiter)
            if cells.get("case") and cells.get("cause")
        ]

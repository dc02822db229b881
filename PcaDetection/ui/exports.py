"""Exports from the panel: the reports, a copy of the result directory, and DICOM objects."""

import fnmatch
import shutil
from pathlib import Path
from typing import Any

import pydicom
import slicer
from pcadetect.contract import layout
from pcadetect.contract.display import DRAFT
from slicer.i18n import tr as _

from PcaDetection.backend import directories
from PcaDetection.backend.settings import Settings
from PcaDetection.backend.task import Steps
from PcaDetection.dialogs import confirm_action
from PcaDetection.errors import UserError
from PcaDetection.logic import Logic
from PcaDetection.mrml import identity
from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.edits import hash_file
from PcaDetection.mrml.recovery import BOOKKEEPING_PATTERN
from PcaDetection.mrml.result_directory import compute_editable_hashes, is_in_sync
from PcaDetection.mrml.revisions import Signature

_MAX_PORT, _PACS_TIMEOUT_SECONDS = 65535, 30


def find_report(logic: Logic, analysis: Analysis, name: str) -> Path:
    directory = logic.get_measured_directory(analysis)
    # Windows cannot replace a file that a viewer holds open, so its successor has a numbered name.
    if (
        name in (outdated_names := analysis.result.get("outdated_files", []))
        or not (directory / name).is_file()
    ):
        pattern = Path(name).with_stem(f"{Path(name).stem}-[0-9]*").name
        current_names = analysis.result.get("file_sha256", {}).keys() - outdated_names
        name = next(iter(fnmatch.filter(current_names, pattern)), name)
    if not (directory / name).is_file():
        raise UserError(
            _("This result has no {name}. Under More, Settings, press “Apply to this result”.").format(
                name=name
            )
        )
    return directory / name


def save_copy(logic: Logic, analysis: Analysis, parent: Path, *, is_anonymous: bool) -> Steps[Path]:
    """Copy the result directory into `parent`, under an unused name."""
    source, target = (
        logic.get_measured_directory(analysis),
        directories.find_unused_path(parent, "PcaDetection-result"),
    )
    if target.resolve().is_relative_to(source.resolve()):
        raise UserError(_("A result cannot be saved inside itself. Choose another folder."))
    if is_anonymous:
        yield from logic.run(source, {"update": True, "no_identity": True, "copy_to": target})
        return target
    with directories.create_staging_directory(target) as staging_directory:
        copy = shutil.copytree(
            source, staging_directory / target.name, ignore=shutil.ignore_patterns(BOOKKEEPING_PATTERN)
        )
        # A writer removes result.json before it replaces any other file.
        if not is_in_sync(analysis):
            raise UserError(_("Another program changed the result while it was copied. Nothing was saved."))
        return copy.rename(target)


def _get_dicom_hashes(analysis: Analysis) -> dict[str, str]:
    return analysis.result.get("dicom_sha256", {})


def _has_dicom_source(analysis: Analysis) -> bool:
    return analysis.result["inputs"]["t2"]["series_number"] is not None


def _explain_missing_source() -> str:
    return _(
        "DICOM objects cannot be made, because this T2 is tied to no DICOM series. Analyse the study from "
        "its folder or from the DICOM database, or from its volumes as that database loads them."
    )


def _ensure_dicom_objects(logic: Logic, analysis: Analysis) -> Steps[None]:
    """Unchanged objects keep their UIDs, so that a second click adds no duplicates to a database."""
    logic.save_edits(analysis)
    directory, objects = logic.ensure_directory(analysis), _get_dicom_hashes(analysis)
    if (
        analysis.is_pending
        or not objects
        or any(hash_file(directory / name) != digest for name, digest in objects.items())
    ):
        yield from logic.update(analysis, dicom=True)


def send_to_pacs(logic: Logic, analysis: Analysis) -> Steps[str]:
    """Send the DICOM objects of the latest edits after confirmation, and return the outcome."""
    destination = _build_destination(logic.settings)
    logic.check_not_superseded(analysis)
    if not _has_dicom_source(analysis):
        raise UserError(_explain_missing_source())
    yield from _ensure_dicom_objects(logic, analysis)
    signature = Signature.from_files(analysis.files)
    paragraphs = [
        _("Send this read to the PACS?"),
        analysis.describe_patient(),
        signature.describe()
        if signature and analysis.result["signed_off"]
        else _("It is not signed, and every object says {draft}.").format(draft=DRAFT),
        _("{count} DICOM objects go unencrypted to {called_ae} at {host}, port {port}.").format(
            count=len(_get_dicom_hashes(analysis)), **destination
        ),
    ]
    if not confirm_action("\n\n".join(paragraphs), _("Send to PACS")):
        raise UserError(_("Nothing was sent."))
    reply = yield from logic.worker.run_job(
        _("Sending"),
        "send",
        output_dir=logic.get_measured_directory(analysis),
        expected_sha256=compute_editable_hashes(analysis),
        destination=destination,
    )
    outcomes = reply["outcomes"]
    failures = [f"{outcome['file']}: {outcome['text']}" for outcome in outcomes if not outcome["stored"]]
    summary = _("{stored} of {count} objects were stored in {called_ae}.").format(
        stored=len(outcomes) - len(failures), count=len(outcomes), **destination
    )
    if failures:
        raise UserError("\n".join([f"{summary} {_('Sending again is safe.')}", *failures]))
    warnings = [
        f"{outcome['file']}: {outcome['text']}" for outcome in outcomes if outcome["text"] != "stored"
    ]
    return "\n".join([summary, *warnings])


def _build_destination(settings: Settings) -> dict[str, Any]:
    port = int(settings.pacs_port) if settings.pacs_port.isdecimal() else 0
    if not (settings.pacs_host and settings.called_ae and settings.calling_ae and 0 < port <= _MAX_PORT):
        message = _(
            "Under More, Settings, enter the PACS's address, its port (1 to {port}) and both AE titles."
        )
        raise UserError(message.format(port=_MAX_PORT))
    return {
        "host": settings.pacs_host,
        "port": port,
        "called_ae": settings.called_ae,
        "calling_ae": settings.calling_ae,
        "timeout": _PACS_TIMEOUT_SECONDS,
    }


def export_dicom(logic: Logic, analysis: Analysis) -> Steps[str]:
    """Write the DICOM objects and the surfaces of the latest edits, and return the status of each."""
    logic.check_not_superseded(analysis)
    if not _has_dicom_source(analysis):
        yield from logic.update(analysis, surfaces=True)
        return (
            f"{_('The surfaces and the target table are in the result folder.')} {_explain_missing_source()}"
        )
    yield from _ensure_dicom_objects(logic, analysis)
    if not identity.has_database():
        message = _(
            "The objects are in {folder}, but Slicer has no DICOM database. Make one in the DICOM module."
        )
        raise UserError(message.format(folder=analysis.directory / layout.DICOM))
    from DICOMLib import DICOMUtils

    # A copy, since the next update replaces these files.
    DICOMUtils.importDicom(str(analysis.directory / layout.DICOM), slicer.dicomDatabase, copyFiles=True)
    lines, missing = [], False
    for name in _get_dicom_hashes(analysis):
        header = pydicom.dcmread(analysis.directory / name, stop_before_pixels=True)
        stored = bool(slicer.dicomDatabase.fileForInstance(header.SOPInstanceUID))
        outcome = _("in the DICOM database") if stored else _("not imported")
        lines.append(f"{header.SeriesDescription}: {outcome}")
        missing |= not stored
    if missing:
        raise UserError(
            "\n".join([*lines, _("All are in {folder}.").format(folder=analysis.directory / layout.DICOM)])
        )
    return "\n".join(lines)

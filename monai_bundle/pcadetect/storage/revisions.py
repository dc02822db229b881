"""`revisions/N/`: the files of each signed read. No command changes or removes them."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import pydicom

from pcadetect.contract import layout, priors
from pcadetect.entries import StudyEntry
from pcadetect.findings.result import Reading
from pcadetect.storage.identity import ReportReference
from pcadetect.storage.stored import StoredResult


def copy_into_revision(source: Path, names: Iterable[str], revision_directory: Path) -> None:
    """Copy all but the study's image volumes, which `result.json` identifies by their hashes."""
    for name in names:
        is_of_prior = name.startswith(f"{priors.DIRECTORY}/")
        if (is_of_prior or not layout.is_volume(name)) and not layout.is_in_revision(name):
            (revision_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, revision_directory / name)


def archive_signed_read(stored: StoredResult, staging_directory: Path, *, reading_is_signed: bool) -> None:
    """Stage the files that the signed read's revision lacks or holds changed. A result of 0.2.0 lacks all.

    `reading_is_signed` says that `reading.json` holds the signed entries, even if it was saved again.
    """
    if not stored.result.signed_off:
        return
    revision = layout.get_revision_directory(stored.result.revision)
    current = [name for name in stored.result.file_sha256 if name not in stored.result.outdated_files]
    names = {layout.RESULT, *filter(stored.is_intact, current)}
    if reading_is_signed:
        names.add(layout.READING)
    if f"{revision}/{layout.RESULT}" in stored.result.file_sha256:
        paths = {name: f"{revision}/{name}" for name in names}
        names = {
            name
            for name, path in paths.items()
            if path in stored.result.file_sha256 and not stored.is_intact(path)
        }
    revision_directory = staging_directory / revision
    copy_into_revision(stored.directory, names, revision_directory)
    has_reading = layout.READING in names or stored.is_intact(f"{revision}/{layout.READING}")
    if not has_reading and (signature := stored.last_revision):
        # The signed entries were edited before this update. The reports still show them.
        reading = Reading(
            findings=StudyEntry(reader=signature.reader), signed_off=True, signed_at=signature.signed_at
        )
        text = reading.model_dump_json(indent=1, exclude_unset=True)
        (revision_directory / layout.READING).write_text(text + "\n", encoding="utf-8")


def find_next_number(stored: StoredResult | None) -> int:
    """Return a number above every revision, even if an older `result.json` was put back."""
    if stored is None:
        return 1
    names = [path.name for path in (stored.directory / layout.REVISIONS).glob("*")]
    return max([stored.result.revision, *(int(name) for name in names if name.isdecimal())]) + 1


def read_report_reference(stored: StoredResult) -> dict[int, ReportReference]:
    """Return the UIDs of the current signed read's SR by its revision number, if it has an SR."""
    if not (path := stored.find_signed_file(layout.STRUCTURED_REPORT)):
        return {}
    report = pydicom.dcmread(path)
    reference = ReportReference(
        study_uid=report.StudyInstanceUID,
        series_uid=report.SeriesInstanceUID,
        sop_class_uid=report.SOPClassUID,
        sop_instance_uid=report.SOPInstanceUID,
    )
    return {stored.result.revision: reference}

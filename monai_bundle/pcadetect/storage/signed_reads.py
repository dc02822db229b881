"""Finding the results in a directory, and reading the latest signed revision of each."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from pcadetect.contract import layout
from pcadetect.errors import InputError
from pcadetect.findings.result import Reading, Result
from pcadetect.imaging.study import Identity
from pcadetect.storage.revisions import find_next_number
from pcadetect.storage.stored import StoredResult

SEQUENCES = ("t2", "adc", "hbv")


@dataclass(frozen=True, eq=False)
class SignedRead:
    directory: Path
    """The result directory, which has the images."""
    result: Result
    reading: Reading
    identity: Identity
    files: dict[str, Path]
    """The signed copy of each of `layout.MASKS`."""

    @property
    def study_date(self) -> date | None:
        try:
            return date.fromisoformat(self.identity.study_date)
        except ValueError:
            return None


def find_result_directories(root: Path) -> list[Path]:
    """Return the results at any depth under `root`, which can be one itself. A result is not searched."""
    directories = []
    for directory, subdirectories, files in root.walk():
        if {layout.RESULT, layout.READING} & {*files}:
            directories.append(directory)
            subdirectories.clear()
    return sorted(directories)


def load_signed_read(directory: Path) -> SignedRead | None:
    """Return None if nothing was signed. A draft amendment is ignored; a changed file raises InputError."""
    stored = StoredResult(directory)
    # An older `result.json` that was put back does not know of the later revisions.
    if find_next_number(stored) - 1 > stored.result.revision:
        raise InputError(f"{directory / layout.RESULT} is older than its latest revision.")
    if not stored.result.revision:
        return None
    files = {name: _find_signed_file(stored, name) for name in (layout.RESULT, layout.READING, *layout.MASKS)}
    result = Result.model_validate_json(files.pop(layout.RESULT).read_bytes())
    result.revision = stored.result.revision
    if any(
        provenance.sha256 != getattr(stored.result.inputs.get(name), "sha256", "")
        for name, provenance in result.inputs.items()
    ):
        raise InputError(f"{directory} was analysed again on other images after it was signed.")
    reading = Reading.model_validate_json(files.pop(layout.READING).read_text(encoding="utf-8-sig"))
    stored.load_study()  # It checks that the images are those that were analysed.
    return SignedRead(directory, result, reading, stored.load_identity().identity, files)


def _find_signed_file(stored: StoredResult, name: str) -> Path:
    archived_name = f"{layout.get_revision_directory(stored.result.revision)}/{name}"
    if stored.is_intact(archived_name):
        return stored.directory / archived_name
    if path := stored.find_signed_file(name):
        return path
    if name == layout.RESULT and stored.result.signed_off:  # It cannot hold its own hash.
        return stored.directory / name
    raise InputError(f"{stored.directory / archived_name} is missing or was changed after signing.")

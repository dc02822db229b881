"""Reading a result directory, and checking that its files belong together."""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydantic import ValidationError

from pcadetect.contract import layout
from pcadetect.contract.notices import PLAIN_TEXT, create_notice
from pcadetect.errors import InputError
from pcadetect.filesystem.locking import lock_directory
from pcadetect.filesystem.temporary import remove_abandoned_directories
from pcadetect.filesystem.transaction import is_empty, is_relative_name, recover
from pcadetect.findings.result import FORMAT_VERSION, READING_VERSION, Reading, Result, Revision
from pcadetect.imaging.geometry import reorient_image
from pcadetect.imaging.study import Study
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.paths import hash_file
from pcadetect.request import Request, describe_validation_error
from pcadetect.storage.identity import IdentityRecord
from pcadetect.storage.migrations import LegacyResult, derive_notices, recover_legacy_write
from pcadetect.storage.settings import Settings

_RESTORE_ADVICE = create_notice("restore_file")


class StoredResult:
    """An existing result. One of version 0.2.0 is migrated in memory."""

    def __init__(self, directory: Path, *, is_read_only: bool = False) -> None:
        if not is_read_only:
            recover(directory)
        self.directory = directory
        self.result = result = read_result(directory)
        self.editable_sha256 = {
            name: hash_file(directory / name)
            for name in layout.EDITABLE_FILES
            if (directory / name).is_file()
        }
        """Taken before the files are read, so that any later edit is noticed."""
        self.reading = read_reading(directory)
        self._legacy = None if result.study_key else LegacyResult(directory, result)
        if self._legacy:
            result.file_sha256, result.revision = self._legacy.derive_file_hashes(), int(result.signed_off)
        result.file_sha256 = {
            name: digest for name, digest in result.file_sha256.items() if is_relative_name(name)
        }
        if self._has_foreign_reading():
            raise InputError(
                f"{directory / layout.READING} was written for another study or patient, so nothing was "
                "changed. Restore this result's own file, or analyse the study into a new directory."
            )
        self._check_revisions()
        self._complete_reading()

    @cached_property
    def settings(self) -> Settings:
        if self._legacy:
            return self._legacy.derive_settings()
        path = self.directory / layout.SETTINGS
        try:
            return Settings.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError):
            raise InputError(
                f"{path} is missing or damaged, so the models and options of this result are unknown. "
                "Restore it, or analyse the study into a new directory."
            ) from None

    def find_identity(self) -> IdentityRecord | None:
        """Return None if the file that holds it is missing or was changed."""
        if self._legacy:
            return self._legacy.derive_identity()
        if layout.IDENTITY not in self.result.file_sha256:
            return IdentityRecord()
        is_intact = self.is_intact(layout.IDENTITY)
        path = self.directory / layout.IDENTITY if is_intact else self.find_signed_file(layout.IDENTITY)
        return IdentityRecord.model_validate_json(path.read_bytes()) if path else None

    def load_identity(self) -> IdentityRecord:
        if record := self.find_identity():
            return record
        path = self.directory / (layout.REPORT if self._legacy else layout.IDENTITY)
        raise InputError(f"{path} is missing or was changed, so the patient is unknown.", _RESTORE_ADVICE)

    def load_study(self) -> Study:
        """Read the volumes, without the identity. Raises InputError unless they are as analysed."""
        result = self.result
        volumes = {name: self._load_volume(f"{name}.nrrd") for name in result.inputs}
        if self.likelihood is not None:
            self._check_volume(layout.LIKELIHOOD, self.likelihood)
        notice_by_text = dict(zip(result.warnings, result.notices, strict=True))
        return Study(
            volumes,
            inputs=result.inputs,
            age=None if self.reading.age else result.age,
            synthetic=result.synthetic,
            notes=[
                notice_by_text.get(text, create_notice(PLAIN_TEXT, text=text))
                for text in result.input_warnings
            ],
        )

    @cached_property
    def likelihood(self) -> sitk.Image | None:
        """The stored map in LPS order, if lesions were looked for."""
        path = self.directory / layout.LIKELIHOOD
        is_stored = layout.LIKELIHOOD in self.result.file_sha256 and path.exists()
        return self.read_overlay(layout.LIKELIHOOD) if is_stored else None

    def read_overlay(self, name: str) -> sitk.Image:
        return reorient_image(read_volume(self.directory / name))

    @cached_property
    def last_revision(self) -> Revision | None:
        """The signature of the latest signed revision."""
        return self.find_revision(self.result.revision)

    def find_revision(self, number: int) -> Revision | None:
        """Return the signature of revision `number`, or None if no file records it."""
        name = f"{layout.get_revision_directory(number)}/{layout.READING}"
        if self.is_intact(name):
            reading = read_reading((self.directory / name).parent)
        elif number != self.result.revision or not self.result.signed_off:
            return None
        elif self.is_intact(layout.READING):
            reading = self.reading
        else:
            return self._legacy.derive_signature() if self._legacy else None
        return Revision(
            number=number, reader=reading.findings.reader, signed_at=reading.signed_at, reason=reading.reason
        )

    def find_signed_file(self, name: str) -> Path | None:
        """Return an unchanged copy of a file of the current signed read. A draft has none."""
        candidates = [f"{layout.get_revision_directory(self.result.revision)}/{name}"]
        if name not in self.result.outdated_files:
            candidates.append(name)
        paths = (self.directory / candidate for candidate in candidates if self.is_intact(candidate))
        return next(paths, None) if self.result.signed_off else None

    def load_signed_result(self) -> Result:
        """Return the current signed read's Result. The revision's overrides an edited `result.json`."""
        path = self.find_signed_file(layout.RESULT)
        result = read_result(path.parent) if path else self.result
        return result.model_copy(update={"revision": self.result.revision}, deep=True)

    def is_intact(self, name: str) -> bool:
        """Tell whether `name` is a file that an analysis wrote, and is unchanged."""
        path, expected = self.directory / name, self.result.file_sha256.get(name)
        return bool(expected) and path.is_file() and hash_file(path) == expected

    def find_edited_mask(self, mask: str) -> Path | None:
        """Return a mask's path if someone has saved over it."""
        digest = self.editable_sha256.get(mask)
        return self.directory / mask if digest and digest != self.result.mask_sha256.get(mask) else None

    def has_corrections(self) -> bool:
        """Tell whether the reader has worked on the masks, or has judged the study."""
        reading = self.reading
        edited = reading.zones_edited or reading.lesions_edited or reading.reviewed_ids or reading.findings
        signed = reading.signed_off or self.result.revision
        return bool(edited or signed or any(map(self.find_edited_mask, layout.MASKS)))

    def has_pending_edits(self) -> bool:
        """Tell whether the exports lag behind the reading or the masks."""
        return not self.is_intact(layout.READING) or any(map(self.find_edited_mask, layout.MASKS))

    def list_exports(self, subdirectory: str) -> list[str]:
        return [name for name in self.result.exports if name.startswith(f"{subdirectory}/")]

    def _load_volume(self, name: str) -> sitk.Image:
        if not (path := self.directory / name).is_file():
            raise InputError(f"{path} is missing.", _RESTORE_ADVICE)
        image = read_volume(path)
        self._check_volume(name, image)
        return image

    def _check_volume(self, name: str, image: sitk.Image) -> None:
        digest = compute_volume_hash(image)
        if self.result.volume_sha256.setdefault(name, digest) != digest:
            raise InputError(f"{self.directory / name} is not the volume that was analysed.", _RESTORE_ADVICE)

    def _check_revisions(self) -> None:
        """Raise InputError if a revision was copied in from another study's result."""
        for path in sorted((self.directory / layout.REVISIONS).glob(f"*/{layout.RESULT}")):
            try:
                inputs = read_result(path.parent).inputs
            except InputError:  # A damaged file names no study.
                continue
            if inputs["t2"].sha256 != self.result.inputs["t2"].sha256:
                raise InputError(
                    f"{path.parent} is a signed read of another study or patient, so nothing was changed. "
                    "Move it out of this result."
                )

    def _complete_reading(self) -> None:
        """Derive from the result who made each mask, which a `reading.json` typed from scratch omits."""
        reading, lesions = self.reading, self.result.lesions + self.result.rejected_lesions
        drawn_ids = sorted(lesion.id for lesion in lesions if lesion.source == "reader")
        derived_fields = {
            "zones_edited": self.result.gland.source == "reader",
            "lesions_edited": bool(drawn_ids),
            "drawn": drawn_ids,
            "points": {lesion.id: lesion.center_lps_mm for lesion in lesions if not lesion.outlined},
        }
        for name in derived_fields.keys() - reading.model_fields_set:
            setattr(reading, name, derived_fields[name])
        reading.last_id = max([reading.last_id, *(lesion.id for lesion in lesions)])

    def _has_foreign_reading(self) -> bool:
        reading, result = self.reading, self.result
        digest = self.editable_sha256[layout.READING]
        if digest in result.file_sha256.values():
            return False
        if reading.study_key:
            return reading.study_key != result.study_key
        if not self._legacy:  # A file that was typed by hand has neither; one of version 0.2.0 has `last_id`.
            return bool(reading.signed_at) or "last_id" in reading.model_fields_set
        if not reading.signed_at:
            return False
        signature = self._legacy.derive_signature()
        return not signature or signature.signed_at != reading.signed_at.replace(second=0)


def compute_volume_hash(image: sitk.Image) -> str:
    """Hash the voxels and the grid, so that a viewer that saves the same volume does not change the hash."""
    image = reorient_image(image)
    grid = np.array([*image.GetSize(), *image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()])
    # The irrational offset keeps common values, such as 0.625, off the rounding boundaries.
    digest = hashlib.sha256(np.rint(grid * 100 + math.pi / 10).astype("<i8").tobytes())
    digest.update(sitk.GetArrayViewFromImage(image).astype("<f4", copy=False).data)
    return digest.hexdigest()


@contextmanager
def lock_result(directory: Path) -> Iterator[None]:
    """Clean up after killed commands, and exclude other writers. A new directory is locked when written."""
    remove_abandoned_directories()
    recover_legacy_write(directory.resolve())
    with lock_directory(directory) if directory.is_dir() and os.access(directory, os.W_OK) else nullcontext():
        recover(directory)
        yield


def open_destination(request: Request) -> StoredResult | None:
    """Check, before any work, that the request may write its directory. Return the result that is there."""
    directory = request.output_dir
    images = [path for path in (request.study, request.t2, request.adc, request.hbv, request.dwi) if path]
    if request.copy_to:
        _check_copy(request, request.copy_to)
    if request.update:
        if images:
            raise InputError("An update works from the result's own volumes. Name no images, or run anew.")
        return StoredResult(directory)
    if is_empty(directory):
        return None
    stored = StoredResult(directory)
    if not request.overwrite:
        raise InputError(f"{directory} already holds a result. Choose a new folder, or add --overwrite.")
    for path in images:
        if path.resolve().parent == directory.resolve() and path.name in stored.result.file_sha256:
            raise InputError(
                f"{path} would be replaced by its own result. Use `pcadetect update`, or a new folder."
            )
    return stored


def _check_copy(request: Request, destination: Path) -> None:
    if not (request.update and request.no_identity):
        raise InputError("-o writes a copy without identity, so it needs `update` and --no-identity.")
    if request.sign_off:
        raise InputError("A copy cannot be signed off. Sign the result itself, then make the copy.")
    if destination.resolve().is_relative_to(request.output_dir.resolve()):
        raise InputError(f"{destination} lies inside the result. Choose a directory outside it for the copy.")
    recover(destination)
    if not is_empty(destination):
        raise InputError(f"{destination} is not empty. Choose a new directory for the copy.")


def read_result(directory: Path) -> Result:
    try:
        result = Result.model_validate_json((directory / layout.RESULT).read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{directory} is not a PcaDetection result that this version can read, and is left alone. "
            "Choose another folder."
        ) from None
    if result.format_version > FORMAT_VERSION:
        raise _create_version_error(directory)
    result.notices = derive_notices(result)
    return result


def read_reading(directory: Path) -> Reading:
    path = directory / layout.READING
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > READING_VERSION:
            raise _create_version_error(directory)
        reading = Reading.model_validate(fields)
    except (OSError, ValueError) as error:
        cause = describe_validation_error(error) if isinstance(error, ValidationError) else f"{error}."
        raise InputError(f"{path} cannot be used. {cause} Repair it, or choose a new folder.") from None
    reading.format_version = READING_VERSION  # Each version only adds entries.
    return reading


def _create_version_error(directory: Path) -> InputError:
    return InputError(f"{directory} was written by a newer PcaDetection. Upgrade, or choose a new folder.")

"""Priors: read from another result without changing it, and stored in `priors/KEY/`."""

import hashlib
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pydicom
import SimpleITK as sitk

from pcadetect.contract import layout
from pcadetect.contract.notices import create_notice
from pcadetect.contract.priors import KEY_LENGTH, RECORD, REGISTERED_LESIONS, TRANSFORM, get_prior_path
from pcadetect.errors import InputError
from pcadetect.filesystem.transaction import TRANSACTION_DIRECTORY
from pcadetect.findings.comparison import PriorComparison, PriorRecord
from pcadetect.findings.priors.changes import build_lesion_prior, summarise_study
from pcadetect.findings.priors.registration import find_crop_region
from pcadetect.findings.result import Reading, Result
from pcadetect.imaging.geometry import reorient_image, resample_image
from pcadetect.imaging.image_io import open_image, write_image
from pcadetect.paths import hash_file
from pcadetect.storage.identity import IdentityRecord, PriorIdentity, derive_tracking_uid
from pcadetect.storage.stored import StoredResult, compute_volume_hash, read_reading, read_result

T2, DIFFUSION_FILES = "t2.nrrd", ("adc.nrrd", "hbv.nrrd")
_MARGIN_MM = 22.0
_MAX_DIFFUSION_PIXEL_MM = 1.1
"""A result's diffusion images were interpolated from about 2 mm, so binning them to this loses little."""


@dataclass(frozen=True)
class Prior:
    """An earlier study. Its images are cropped around the gland, in its own patient space and LPS order."""

    record: PriorRecord
    identity: PriorIdentity
    images: Mapping[str, sitk.Image]
    """By file name: T2, the two masks, and those of DIFFUSION_FILES that it has."""
    source: str
    """Where it was read from, for error messages."""
    interval_days: int | None = None
    is_identity_verified: bool = False
    stored_paths: Mapping[str, Path] = field(default_factory=dict)
    """By file name, the stored files that it was read from."""


def import_priors(directory: Path) -> list[Prior]:
    """Return the result in `directory` as a prior, after its own priors. Nothing there is written.

    The intervals of its own priors are still relative to it.
    """
    try:
        if (directory / TRANSACTION_DIRECTORY).exists():
            raise InputError("It is being written, or a write was interrupted. Wait, or update it first.")
        if not (directory / layout.RESULT).is_file():
            raise InputError("It is no result directory. Analyse the earlier study first.")
        if directory.resolve().parent.name == layout.REVISIONS:
            raise InputError("Name the result directory itself. Its latest signed revision is used.")
        stored = StoredResult(directory, is_read_only=True)
        result = _read_latest_revision(stored)
        record = stored.load_identity()
        if path := _find_file(stored, result, layout.IDENTITY):
            signed_record = IdentityRecord.model_validate_json(path.read_bytes())
            record.priors, record.tracking_uids = signed_record.priors, signed_record.tracking_uids
        own_priors = [
            load_stored_prior(stored, result, comparison, record, f"A prior of {directory}")
            for comparison in result.priors
        ]
        return [*own_priors, _import_study(stored, result, record)]
    except (InputError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else str(error)
        raise InputError(create_notice("prior_unreadable", source=str(directory), cause=cause)) from None


def load_stored_prior(
    stored: StoredResult, result: Result, comparison: PriorComparison, record: IdentityRecord, source: str
) -> Prior:
    """Read one of `result.priors` from `stored`, whose `identity.json` holds `record`."""
    paths = {}
    for name in (RECORD, T2, *layout.MASKS, *DIFFUSION_FILES):
        relative_path = get_prior_path(comparison.key, name)
        if path := _find_file(stored, result, relative_path):
            paths[name] = path
        elif name not in DIFFUSION_FILES or relative_path in result.file_sha256:
            raise InputError(create_notice("prior_damaged", path=str(stored.directory / relative_path)))
    return Prior(
        PriorRecord.model_validate_json(paths[RECORD].read_bytes()),
        record.priors.get(comparison.key, PriorIdentity()),
        {name: _read_image(path) for name, path in paths.items() if name != RECORD},
        source,
        comparison.interval_days,
        comparison.is_identity_verified,
        paths,
    )


def find_registered_lesions(stored: StoredResult, key: str) -> sitk.Image | None:
    path = _find_file(stored, stored.result, get_prior_path(key, REGISTERED_LESIONS))
    return _read_image(path) if path else None


def write_prior(
    prior: Prior, comparison: PriorComparison, registered_lesions: sitk.Image, result_directory: Path
) -> None:
    directory = result_directory / get_prior_path(prior.record.key, "")
    directory.mkdir(parents=True)
    for name, path in prior.stored_paths.items():
        shutil.copyfile(path, directory / name)
    if not prior.stored_paths:
        (directory / RECORD).write_text(prior.record.model_dump_json(indent=1) + "\n", encoding="utf-8")
        for name, image in prior.images.items():
            write_image(image, directory / name, compress=True)
    write_image(registered_lesions, directory / REGISTERED_LESIONS, compress=True)
    rows = comparison.registration.rigid_matrix[:3]
    transform = sitk.AffineTransform([value for row in rows for value in row[:3]], [row[3] for row in rows])
    sitk.WriteTransform(transform, str(directory / TRANSFORM))


def inherit_tracking_uids(priors: Sequence[Prior], result: Result) -> dict[int, str]:
    """Return, by lesion id, the UID from the latest prior that has the lesion.

    A UID names one segment, so in a split or a merge it passes from the largest lesion to the largest.
    """
    uids: dict[int, str] = {}
    volumes = {lesion.id: lesion.volume_ml for lesion in result.lesions}
    for prior, comparison in reversed([*zip(priors, result.priors, strict=True)]):
        for match in (match for match in comparison.matches if match.ids and match.prior_ids):
            uid = prior.identity.tracking_uids.get(build_lesion_prior(match, comparison.study).id)
            if uid and uid not in uids.values():
                uids.setdefault(max(match.ids, key=volumes.__getitem__), uid)
    return uids


def _read_latest_revision(stored: StoredResult) -> Result:
    """Return the latest signed read, even if a draft amends it. Without one, return the draft."""
    number = stored.result.revision
    name = f"{layout.get_revision_directory(number)}/{layout.RESULT}"
    if stored.is_intact(name):
        return read_result((stored.directory / name).parent).model_copy(update={"revision": number})
    if name in stored.result.file_sha256 or (number and not stored.result.signed_off):
        raise InputError(f"{name} is missing or was changed. Restore it.")
    # The first results had no hash of reading.json.
    if not number and stored.result.reading_sha256 and stored.has_pending_edits():
        raise InputError("It has edits that were not applied. Update it first.")
    return stored.result


def _find_file(stored: StoredResult, result: Result, name: str) -> Path | None:
    """Return a file as it was written for `result`, from the directory or from its revision."""
    archived_name = f"{layout.get_revision_directory(result.revision)}/{name}"
    expected = result.file_sha256.get(name)
    if result is not stored.result:  # The result.json of a revision from version 0.2.0 has no hashes.
        expected = expected or stored.result.file_sha256.get(archived_name)
    paths = (stored.directory / candidate for candidate in (name, archived_name) if expected)
    return next((path for path in paths if path.is_file() and hash_file(path) == expected), None)


def _import_study(stored: StoredResult, result: Result, identity: IdentityRecord) -> Prior:
    reading_path = _find_file(stored, result, layout.READING)
    if not reading_path and result.study_key:
        raise InputError(f"Its signed {layout.READING} is missing or was changed. Restore it.")
    reading = read_reading(reading_path.parent) if reading_path else Reading()
    images = _crop_images(stored, result)
    record = PriorRecord(
        key=result.inputs["t2"].sha256[:KEY_LENGTH],
        revision=result.revision,
        study=summarise_study(result, reading),
        corrections={
            comparison.key: {
                lesion_id: match.prior_ids
                for match in comparison.matches
                if match.source == "reader"
                for lesion_id in match.ids
            }
            for comparison in result.priors
        },
    )
    digest = hashlib.sha256(record.model_dump_json().encode())
    for name in layout.MASKS:
        digest.update(sitk.GetArrayViewFromImage(images[name]).data)
    record.sha256 = digest.hexdigest()

    prior_identity = PriorIdentity.from_origin(identity.identity, identity.origin)
    if identity.origin:
        prior_identity.tracking_uids = {
            lesion.id: derive_tracking_uid(identity.origin, lesion.id) for lesion in result.lesions
        }
    prior_identity.tracking_uids |= identity.tracking_uids | _read_exported_uids(stored, result)
    return Prior(record, prior_identity, images, str(stored.directory))


def _crop_images(stored: StoredResult, result: Result) -> dict[str, sitk.Image]:
    """A draft can have replaced the diffusion images of the signed read. Those are left out."""
    volumes = {}
    for name in (T2, *(() if result.diffusion_problem else DIFFUSION_FILES)):
        if name.removesuffix(".nrrd") in result.inputs and (stored.directory / name).is_file():
            image = _read_image(stored.directory / name)
            if result.volume_sha256.get(name) in (None, compute_volume_hash(image)):
                volumes[name] = image
    mask_paths = {name: path for name in layout.MASKS if (path := _find_file(stored, result, name))}
    if missing_names := {T2, *layout.MASKS} - {*volumes, *mask_paths}:
        raise InputError(f"Its {min(missing_names)} is missing or was changed. Restore it.")
    zones, labels = (
        sitk.Cast(
            resample_image(_read_image(mask_paths[name]), volumes[T2], is_label_map=True), sitk.sitkUInt8
        )
        for name in (layout.ZONES, layout.LESIONS)
    )
    labels = sitk.ChangeLabel(labels, {lesion.id: 0 for lesion in result.rejected_lesions})
    region = find_crop_region(
        (sitk.GetArrayViewFromImage(zones) | sitk.GetArrayViewFromImage(labels)) > 0, zones, _MARGIN_MM
    )
    images = {T2: volumes[T2][region], layout.ZONES: zones[region], layout.LESIONS: labels[region]}
    factors = [max(1, int(_MAX_DIFFUSION_PIXEL_MM / spacing)) for spacing in zones.GetSpacing()]
    for name in volumes.keys() - {T2}:
        images[name] = sitk.BinShrink(resample_image(volumes[name], images[T2]), factors)
    return images


def _read_exported_uids(stored: StoredResult, result: Result) -> dict[int, str]:
    """Return the tracking UIDs of its DICOM SEG by lesion id. Earlier versions drew them at random."""
    name = f"{layout.DICOM}/seg.dcm"
    path = _find_file(stored, result, name)
    if not path and result.signed_off:  # It was first exported after signing.
        path = stored.find_signed_file(name)
    segments = pydicom.dcmread(path, specific_tags=["SegmentSequence"]).SegmentSequence if path else ()
    return {
        int(match[1]): str(segment.TrackingUID)
        for segment in segments
        if (match := re.search(r"Lesion (\d+)", segment.TrackingID))
    }


def _read_image(path: Path) -> sitk.Image:
    """Read a result's own volume in LPS order, without its header text, which could name the patient."""
    try:
        image = reorient_image(open_image(path, "NrrdImageIO").Execute())
    except RuntimeError:
        raise InputError(f"{path} is damaged. Restore it.") from None
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    return image

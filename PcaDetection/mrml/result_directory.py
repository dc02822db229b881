"""Reading a result directory, and writing one again from the scene."""

import glob
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import SimpleITK as sitk
import slicer
from pcadetect.contract import layout, priors
from slicer.i18n import tr as _

from PcaDetection.backend.directories import compute_key, create_staging_directory, get_draft_path
from PcaDetection.errors import UserError
from PcaDetection.mrml import entries, segments
from PcaDetection.mrml.analysis import SEGMENTATION_ROLES, T2_FILE, Analysis
from PcaDetection.mrml.edits import hash_file
from PcaDetection.mrml.identity import read_from_result
from PcaDetection.mrml.recovery import is_being_written
from PcaDetection.mrml.result_settings import ResultSettings
from PcaDetection.mrml.revisions import Signature, get_latest_revision, get_reading_name
from PcaDetection.mrml.volumes import Volume, write_image

RESULT_FORMAT = 1
IMAGES = (T2_FILE, "adc.nrrd", "hbv.nrrd")
_EMBEDDED_SUFFIXES = (".json", ".csv", ".html", ".pdf", ".txt", ".seg.nrrd", ".yaml")
_EMBEDDED_VOLUMES = (layout.DCE, layout.SUBTRACTION)
"""They are not on the T2's grid, so a scene holds their files."""
_EDITABLE_FILES = (layout.RESULT, *layout.EDITABLE_FILES)
_REQUIRED = {"inputs", "models", "status", "summary", "gland", "lesions", "rejected_lesions", "overlays"}


@dataclass
class ResultContents:
    """The contents of a result directory, read completely before the scene is modified."""

    result: dict[str, Any]
    files: dict[str, bytes]
    fingerprints: dict[str, str]
    """File name to the size and modification time of each volume."""
    volumes: dict[str, Volume]
    """The volumes whose fingerprint differs from that of the loaded version."""
    masks: dict[str, list[segments.SegmentMask]]

    @classmethod
    def read(cls, directory: Path, loaded_fingerprints: dict[str, str]) -> Self:
        result = read_result(directory)
        optional = {*IMAGES, layout.LIKELIHOOD, *(overlay["file"] for overlay in result["overlays"])}
        paths = {
            name: directory / name
            for name in sorted(optional)
            if _is_contained_path(name) and (directory / name).is_file()
        }
        fingerprints = {
            name: f"{path.stat().st_size} {path.stat().st_mtime_ns}" for name, path in paths.items()
        }
        fingerprints.setdefault(T2_FILE, "")
        files = {path.name: path.read_bytes() for path in directory.iterdir() if _is_embedded(path)}
        files |= {
            path.relative_to(directory).as_posix(): path.read_bytes()
            for name in (layout.REVISIONS, priors.DIRECTORY)
            for path in (directory / name).rglob("*")
            if path.is_file()
        }
        _check_files(directory, result, files)
        return cls(
            result=result,
            files=files,
            fingerprints=fingerprints,
            volumes={
                name: Volume.read(directory / name)
                for name, value in fingerprints.items()
                if loaded_fingerprints.get(name) != value
            },
            masks={
                role: segments.split_label_map(Volume.read(directory / f"{role}.seg.nrrd"))
                for role in SEGMENTATION_ROLES
            },
        )


def read_result(directory: Path) -> dict[str, Any]:
    path = directory / layout.RESULT
    if not path.is_file() and is_being_written(directory):
        raise UserError(
            _("Another program is writing {folder}. Try again in a moment.").format(folder=directory)
        )
    if not path.is_file():
        message = _("{folder} holds no result.json. Choose a folder that PcaDetection wrote.")
        raise UserError(message.format(folder=directory))
    try:
        result = json.loads(path.read_bytes())
        version = result["format_version"]
    except (KeyError, TypeError, ValueError):
        version = None
    if version not in (None, RESULT_FORMAT):
        message = _("{file} has format version {version}. Update this extension to open it.")
        raise UserError(message.format(file=path, version=version))
    if version is None or not result.keys() >= _REQUIRED:
        raise UserError(
            _("{file} is damaged, or not PcaDetection's. Analyse the study again.").format(file=path)
        )
    return result


def compute_inputs_key(inputs: dict[str, Any]) -> str:
    return compute_key(f"{name} {inputs[name]['sha256']}" for name in sorted(inputs))


def compute_editable_hashes(analysis: Analysis) -> dict[str, str]:
    """Return the SHA-256 of each file that another writer could change, as this scene holds it."""
    return {
        name: hashlib.sha256(analysis.files[name]).hexdigest()
        for name in _EDITABLE_FILES
        if name in analysis.files
    }


def has_changed_images(directory: Path, result: dict[str, Any]) -> bool:
    recorded = result.get("file_sha256", {})
    return any(hash_file(directory / name) != recorded[name] for name in IMAGES if name in recorded)


def is_in_sync(analysis: Analysis) -> bool:
    """Tell whether the result directory is writable and unchanged since this scene last used it."""
    directory = analysis.directory
    identity_file = layout.IDENTITY if analysis.result.get("study_key") else layout.REPORT
    required = [name for name in analysis.files if name == identity_file or layout.is_in_revision(name)]
    return (
        all((directory / name).is_file() for name in [*required, *analysis.state.volumes])
        and all(
            hash_file(directory / name) == digest
            for name, digest in compute_editable_hashes(analysis).items()
        )
        and hash_file(get_draft_path(directory)) == analysis.state.draft
        and os.access(directory.parent, os.W_OK)
    )


def check_not_superseded(analysis: Analysis, results_directory: Path) -> None:
    """Refuse an analysis whose study has a later signature in a directory that it shares a history with."""
    own_signature = Signature.from_files(analysis.files)
    own_order = (own_signature.number, own_signature.signed_at) if own_signature else (0, "")
    siblings = results_directory.glob(f"{glob.escape(Path(analysis.state.key).name)}*/")
    for directory in (analysis.directory, *map(Path, analysis.state.previous_directories), *siblings):
        signature = None
        with suppress(UserError, OSError, ValueError):
            signature = _read_signature(directory, analysis.result["inputs"]["t2"]["sha256"])
        if signature and (signature.number, signature.signed_at) > own_order:
            message = _(
                "{folder} holds a later signed read of this study, which this scene lacks. {signature} "
                "Open that folder as an “Earlier result”, and continue there."
            )
            raise UserError(message.format(folder=directory, signature=signature.describe()))


def _read_signature(directory: Path, t2_sha256: str) -> Signature | None:
    result = read_result(directory)
    if result["inputs"]["t2"]["sha256"] != t2_sha256 or not (number := get_latest_revision(result)):
        return None
    return Signature.from_reading(number, json.loads((directory / get_reading_name(result)).read_bytes()))


def write_from_scene(analysis: Analysis, directory: Path) -> None:
    """Recreate the result in `directory`, for a scene that was saved elsewhere or earlier."""
    with create_staging_directory(directory) as temporary:
        staged = temporary / directory.name
        staged.mkdir()
        for name in filter(_is_contained_path, analysis.files):
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_bytes(analysis.files[name])
        grid = sitk.ReadImage(str(staged / layout.ZONES))
        for name in filter(_is_contained_path, analysis.state.volumes):
            if (node := analysis.get_node(name)) is None:
                message = _(
                    "“{name}” was deleted from the scene, and the result folder is gone. Analyse again."
                )
                raise UserError(message.format(name=name))
            image = Volume(slicer.util.arrayFromVolume(node), np.array(analysis.state.ijk_to_ras)).to_image()
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            write_image(sitk.Resample(image, grid, interpolator=sitk.sitkNearestNeighbor), staged / name)
        staged.rename(directory)


def _check_files(directory: Path, result: dict[str, Any], files: dict[str, bytes]) -> None:
    """Refuse files that the panel could not show, or that belong to another study."""
    for name, parse in (
        (layout.READING, entries.read_entries),
        (layout.IDENTITY, read_from_result),
        (layout.SETTINGS, ResultSettings.from_files),
        (layout.REVISIONS, Signature.from_files),
    ):
        try:
            parse(files)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            message = _("{file} cannot be read ({cause}). Repair it in a text editor.")
            raise UserError(message.format(file=directory / name, cause=error)) from None
    if json.loads(files.get(layout.READING, b"{}")).get("study_key") not in (
        None,
        "",
        result.get("study_key"),
    ):
        message = _("{file} belongs to another study. Put this result's own file back.")
        raise UserError(message.format(file=directory / layout.READING))


def _is_embedded(path: Path) -> bool:
    is_listed = path.name.endswith(_EMBEDDED_SUFFIXES) or path.name in _EMBEDDED_VOLUMES
    return is_listed and not path.name.startswith(".") and path.is_file()


def _is_contained_path(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts

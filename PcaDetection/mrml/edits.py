"""The reader's changes since the last measurement, as a draft file for crash recovery and as a request."""

import hashlib
import json
import stat
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from slicer.i18n import tr as _

from PcaDetection.backend.directories import create_staging_directory
from PcaDetection.errors import UserError
from PcaDetection.mrml.clinical_fields import parse_clinical
from PcaDetection.mrml.entries import build_entry_fields
from PcaDetection.mrml.segments import SegmentMask
from PcaDetection.mrml.volumes import Volume

FORMAT_VERSION = 1
ZONE_LABELS = {"peripheral zone": 1, "transition zone": 2}


@dataclass
class Edits:
    t2_sha256: str
    """Identifies the study that the edits belong to."""
    shape: tuple[int, ...]
    ijk_to_ras: list[list[float]]
    next_id: int
    masks: dict[str, dict[str, SegmentMask]] = field(default_factory=dict)
    """Role, then segment id, to mask: all segments of each segmentation in which any has changed."""
    points: list[list[float]] = field(default_factory=list)
    """LPS."""
    rejected: list[int] | None = None
    clinical: dict[str, str] = field(default_factory=dict)
    """The changed fields, as typed. The same holds for `entered`."""
    entered: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.masks or self.points or self.rejected is not None or self.clinical or self.entered)

    def build_request(self, job_directory: Path) -> dict[str, Any]:
        """Return the fields of a request that makes these changes. New segments get their labels here."""
        fields: dict[str, Any] = {
            "points": self.points,
            "rejected": self.rejected,
            **parse_clinical(self.clinical),
            **build_entry_fields(self.entered),
        }
        for role, masks in self.masks.items():
            for segment in masks.values():
                segment.label = segment.label or self._assign_label(role, segment)
            labels = Volume(self._build_label_map(list(masks.values())), np.array(self.ijk_to_ras))
            fields[role] = labels.write(job_directory / f"{role}.nrrd")
        return fields

    def save(self, path: Path, mode: int) -> None:
        """Replace the file in one step, so that a crash leaves the old edits or the new.

        `mode` holds the permission bits that the file may have at most.
        """
        segments = [
            (role, key, segment) for role, group in self.masks.items() for key, segment in group.items()
        ]
        header = {name: value for name, value in vars(self).items() if name != "masks"} | {
            "format_version": FORMAT_VERSION,
            "outlines": list(self.masks),
            "segments": [
                [role, key, segment.name, segment.label, segment.start] for role, key, segment in segments
            ],
        }
        with create_staging_directory(path) as directory:
            masks = (segment.mask for _role, _key, segment in segments)
            np.savez_compressed(directory / path.name, *masks, header=json.dumps(header))
            if (default_mode := stat.S_IMODE((directory / path.name).stat().st_mode)) & ~mode:
                (directory / path.name).chmod(default_mode & mode)
            (directory / path.name).replace(path)

    @classmethod
    def load(cls, path: Path, t2_sha256: str) -> Self | None:
        """Return the edits in `path`, or None if it is missing or its study is not `t2_sha256`."""
        if not path.exists():
            return None
        try:
            with np.load(path, allow_pickle=False) as stored:
                header = json.loads(str(stored["header"]))
                if header.pop("format_version") != FORMAT_VERSION:
                    raise ValueError
                header["masks"] = {role: {} for role in header.pop("outlines")}
                for index, (role, key, name, label, start) in enumerate(header.pop("segments")):
                    header["masks"][role][key] = SegmentMask(
                        name, label, tuple(start), stored[f"arr_{index}"]
                    )
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile):
            message = _(
                "The edits in {file} are damaged or from a newer version. Move that file away to go on."
            )
            raise UserError(message.format(file=path)) from None
        return cls(**header) if header["t2_sha256"] == t2_sha256 else None

    def _assign_label(self, role: str, segment: SegmentMask) -> int:
        if role == "lesions":
            self.next_id += 1
            return self.next_id - 1
        if (label := ZONE_LABELS.get(segment.name.strip().casefold())) is None:
            message = _(
                "The zones hold a segment “{name}”. Delete it, or name it “Peripheral zone” or "
                "“Transition zone”. A new lesion belongs under Edit lesions."
            )
            raise UserError(message.format(name=segment.name))
        return label

    def _build_label_map(self, masks: list[SegmentMask]) -> np.ndarray:
        labels = np.zeros(self.shape, np.uint16)
        for segment in masks:
            existing = labels[segment.box][segment.mask]
            if (clash := existing[(existing > 0) & (existing != segment.label)]).size:
                other = next(candidate for candidate in masks if candidate.label == clash[0])
                message = _("“{one}” and “{other}” overlap. Erase the overlap from one of them.")
                raise UserError(message.format(one=other.name, other=segment.name))
            labels[segment.box][segment.mask] = segment.label or 0
        return labels


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, or an empty string if it is missing."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""

"""One analysis in the scene: its nodes, and a record node that holds its state and embedded files."""

import base64
import hashlib
import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import slicer
from pcadetect.contract import layout
from slicer.i18n import tr as _

from PcaDetection.mrml import blinding, entries, segments
from PcaDetection.mrml.clinical_fields import format_clinical
from PcaDetection.mrml.edits import Edits
from PcaDetection.mrml.identity import Identity
from PcaDetection.mrml.result_settings import ResultSettings
from PcaDetection.mrml.volumes import SWAP_RAS_LPS, Node, get_ijk_to_ras, get_transform

FORMAT_VERSION = 1
SEGMENTATION_ROLES = ("zones", "lesions")
PRIOR_SITE_ROLES = ("prior sites", "prior site labels")
ANNOTATION_ROLES = (*SEGMENTATION_ROLES, "findings", "missed", *PRIOR_SITE_ROLES)
"""The roles of the nodes that are drawn over the images."""
T2_FILE = "t2.nrrd"
_ATTRIBUTE = "PcaDetection.State"


@dataclass
class AnalysisState:
    name: str
    directory: str = field(metadata={"key": "folder"})
    key: str
    """A hash that identifies the study's images."""
    identity: dict[str, str]
    format_version: int = FORMAT_VERSION
    ijk_to_ras: list[list[float]] = field(default_factory=list)
    """The geometry of the T2 in the result directory, unaffected by later transforms of its node."""
    volumes: dict[str, str] = field(default_factory=dict)
    """File name to the fingerprint of the version that is loaded in the scene."""
    measured: dict[str, dict[str, tuple[int, str]]] = field(default_factory=dict)
    """Role, then segment id, to the label and digest of the segment as last measured."""
    rejected: list[int] = field(default_factory=list)
    clinical: dict[str, str] = field(default_factory=dict)
    entered: dict[str, str] = field(default_factory=dict)
    """Scores and findings as typed since the last measurement."""
    auxiliary_titles: dict[str, str] = field(default_factory=dict, metadata={"key": "others"})
    """Role to title, for each auxiliary series."""
    draft: str = ""
    """The SHA-256 of the draft file that this scene last wrote."""
    previous_directories: list[str] = field(default_factory=list, metadata={"key": "previous_folders"})
    """Former result directories, abandoned because they were missing or modified elsewhere."""
    has_changed_images: bool = False
    """Whether an image file differed from its recorded hash on loading. The next update examines it."""
    is_blinded: bool = False
    """Whether the model's lesions are withheld from the panel and the scene."""


_KEYS = {item.name: item.metadata.get("key", item.name) for item in fields(AnalysisState)}
"""Field of `AnalysisState` to its key in a saved scene. A renamed field keeps its key."""


class Analysis:
    """Nodes are found by role: a volume's file name, `zones`, `lesions`, `findings`, `missed` and so on."""

    def __init__(self, record: Node, state: AnalysisState) -> None:
        self.record = record
        self.state = state
        self.files: dict[str, bytes] = {}
        """The result directory with its signed revisions and without the volumes, by POSIX path."""
        self.result: dict[str, Any] = {}
        self.is_pending = False
        """Whether the last call of `collect_edits` found a change."""
        self.baseline_settings = ResultSettings()
        """The panel's settings when this was loaded or last measured. Only later changes apply to it."""

    @classmethod
    def find_all(cls) -> list[Self]:
        analyses = []
        for record in slicer.util.getNodesByClass("vtkMRMLTextNode"):
            stored = json.loads(record.GetAttribute(_ATTRIBUTE) or "{}")
            if stored.get("format_version") == FORMAT_VERSION:
                analysis = cls(
                    record,
                    AnalysisState(**{name: stored[key] for name, key in _KEYS.items() if key in stored}),
                )
                packed = json.loads(record.GetText())
                analysis._set_files({name: base64.b64decode(text) for name, text in packed.items()})
                analyses.append(analysis)
        return [analysis for analysis in analyses if analysis.is_in_scene()]

    @property
    def directory(self) -> Path:
        return Path(self.state.directory)

    @property
    def identity(self) -> Identity:
        return Identity(**self.state.identity)

    @property
    def t2(self) -> Node:
        return self.get_node(T2_FILE)

    @property
    def visible_result(self) -> dict[str, Any]:
        """What may be displayed of `result`."""
        return blinding.redact_result(self.result) if self.state.is_blinded else self.result

    @property
    def is_signed(self) -> bool:
        """Whether the result is signed off and has no unmeasured edit."""
        return bool(self.result.get("signed_off")) and not self.is_pending

    def describe_patient(self) -> str:
        return str(self.identity) if self.identity else _("The patient is not identified.")

    def get_title(self) -> str:
        return f"{self.state.name}: {self.identity or self.directory.name}"

    def get_node(self, role: str) -> Node:
        """Return the node, or None if there is none or the reader deleted it."""
        return self.record.GetNodeReference(encode_role(role))

    def is_in_scene(self) -> bool:
        return bool(slicer.mrmlScene.IsNodePresent(self.record)) and self.t2 is not None

    def save_state(self) -> None:
        self.record.SetAttribute(
            _ATTRIBUTE, json.dumps({_KEYS[name]: value for name, value in vars(self.state).items()})
        )

    def store_files(self, files: dict[str, bytes]) -> None:
        self._set_files(files)
        packed = {name: base64.b64encode(data).decode() for name, data in files.items()}
        self.record.SetText(json.dumps(packed))

    def get_lesions(self) -> list[dict[str, Any]]:
        """Return every measured lesion that may be displayed: the reported ones, then the rejected ones."""
        result = self.visible_result
        return result["lesions"] + result["rejected_lesions"]

    def get_entries(self) -> dict[str, str]:
        return entries.read_entries(self.files) | self.state.entered

    def set_entry(self, key: str, text: str) -> None:
        self.state.entered[key] = text
        self.save_state()

    def get_measured_rejections(self) -> list[int]:
        return sorted(lesion["id"] for lesion in self.result["rejected_lesions"])

    def find_segment_id(self, role: str, label: int | None) -> str | None:
        return next(
            (key for key, (value, _digest) in self.state.measured[role].items() if value == label), None
        )

    def to_local(self, lps: list[float]) -> list[float]:
        """Convert `lps` from the result's coordinates to those of the T2 node."""
        return (self._get_lps_to_node() @ [*lps, 1])[:3].tolist()

    def to_world(self, lps: list[float]) -> list[float]:
        return list(get_transform(self.t2, None).TransformPoint(self.to_local(lps)))

    def get_missed_points(self) -> dict[str, list[float]]:
        """Return the reader's placed points by their ids, in the result directory's LPS."""
        node, points = self.get_node("missed"), {}
        to_t2, to_result = get_transform(None, self.t2), np.linalg.inv(self._get_lps_to_node())
        for index in range(node.GetNumberOfControlPoints() if node else 0):
            if node.GetNthControlPointPositionStatus(index) == node.PositionDefined:
                local = to_t2.TransformPoint(tuple(node.GetNthControlPointPositionWorld(index)))
                points[node.GetNthControlPointID(index)] = (to_result @ [*local, 1])[:3].tolist()
        return points

    def collect_edits(self) -> Edits:
        """Return all that the reader has changed since the last measurement."""
        measured_clinical, measured_entries = format_clinical(self.result), entries.read_entries(self.files)
        edits = Edits(
            t2_sha256=self.result["inputs"]["t2"]["sha256"],
            shape=self.t2.GetImageData().GetDimensions()[::-1],
            ijk_to_ras=self.state.ijk_to_ras,
            next_id=self._get_last_id() + 1,
            points=list(self.get_missed_points().values()),
            rejected=None
            if self.state.rejected == self.get_measured_rejections()
            else list(self.state.rejected),
            clinical={
                key: text for key, text in self.state.clinical.items() if text != measured_clinical[key]
            },
            entered={
                key: text for key, text in self.state.entered.items() if text != measured_entries.get(key, "")
            },
        )
        for role in filter(self.get_node, SEGMENTATION_ROLES):
            measured, masks = (
                self.state.measured[role],
                segments.read_from_scene(self.get_node(role), self.t2),
            )
            if {key: segment.compute_digest() for key, segment in masks.items()} != {
                key: record[1] for key, record in measured.items()
            }:
                for key in masks.keys() & measured.keys():
                    masks[key].label = measured[key][0]
                edits.masks[role] = masks
        self.is_pending = bool(edits) or self.state.has_changed_images or self._was_edited_elsewhere()
        return edits

    def _get_last_id(self) -> int:
        """Return the highest lesion id ever used. A deleted lesion's id may be in a signed revision."""
        reading = json.loads(self.files.get(layout.READING, b"{}"))
        return max([reading.get("last_id", 0), *(lesion["id"] for lesion in self.get_lesions())])

    def _was_edited_elsewhere(self) -> bool:
        """Tell whether the reading, a mask or the identity differs from the hash that the result records."""
        written = self.result.get("mask_sha256", {}) | {layout.READING: self.result.get("reading_sha256")}
        written[layout.IDENTITY] = self.result.get("file_sha256", {}).get(layout.IDENTITY)
        return any(
            digest and hashlib.sha256(self.files.get(name, b"")).hexdigest() != digest
            for name, digest in written.items()
        )

    def _set_files(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.result = json.loads(files[layout.RESULT])

    def _get_lps_to_node(self) -> np.ndarray:
        return get_ijk_to_ras(self.t2) @ np.linalg.inv(self.state.ijk_to_ras) @ SWAP_RAS_LPS


def encode_role(role: str) -> str:
    """Escape `role` for a scene file, where spaces, colons and semicolons are separators."""
    return "".join(
        letter if letter.isascii() and letter.isalnum() else f"_{ord(letter):x}" for letter in role
    )

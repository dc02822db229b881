"""Zones that the reader draws on a T2 in which the network found no prostate."""

from pathlib import Path

import slicer
from slicer.i18n import tr as _

from PcaDetection.mrml import segments
from PcaDetection.mrml.edits import ZONE_LABELS, Edits
from PcaDetection.mrml.identity import ORIGIN
from PcaDetection.mrml.volumes import Node, Volume, get_ijk_to_ras
from PcaDetection.views import display

_STUDY_KEY = "PcaDetection.ManualZones"
_T2_ROLE = "t2"
_COLOURS = ((0.35, 0.7, 0.9), (0.95, 0.9, 0.25))


def list_nodes() -> list[Node]:
    nodes = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    return [node for node in nodes if node.GetAttribute(_STUDY_KEY) and get_t2(node)]


def find_node(study_key: str) -> Node | None:
    return next((node for node in list_nodes() if node.GetAttribute(_STUDY_KEY) == study_key), None)


def get_t2(node: Node) -> Node:
    return node.GetNodeReference(_T2_ROLE)


def create_node(study_key: str, volume: Volume) -> Node:
    """Add the T2 `volume`, and a segmentation with an empty segment for each zone."""
    t2 = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", _("T2 for own zones"))
    t2.SetAttribute(ORIGIN, study_key)
    volume.copy_to_node(t2)
    display.style_image(t2, "t2.nrrd", [])
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", _("Own zones"))
    node.SetAttribute(_STUDY_KEY, study_key)
    node.SetNodeReferenceID(_T2_ROLE, t2.GetID())
    node.SetReferenceImageGeometryParameterFromVolumeNode(t2)
    display.style_segmentation(node, "zones")
    for name, colour in zip(ZONE_LABELS, _COLOURS, strict=True):
        node.GetSegmentation().AddEmptySegment(name.split()[0], name.capitalize(), colour)
    return node


def write_mask(node: Node, job_directory: Path) -> Path | None:
    """Write the zones as a label map, and return its path. Return None if nothing is drawn."""
    t2 = get_t2(node)
    if not (masks := segments.read_from_scene(node, t2)):
        return None
    shape, ijk_to_ras = t2.GetImageData().GetDimensions()[::-1], get_ijk_to_ras(t2).tolist()
    return Edits("", shape, ijk_to_ras, 0, {"zones": masks}).build_request(job_directory)["zones"]


def hide_nodes() -> None:
    for node in list_nodes():
        node.SetDisplayVisibility(False)


def remove_node(node: Node) -> None:
    for item in (get_t2(node), node):
        slicer.mrmlScene.RemoveNode(item)

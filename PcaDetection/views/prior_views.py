"""A prior in the scene: its images below the current ones, and its lesions' sites in the current study."""

import json
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer
from pcadetect.contract import layout, priors
from slicer.i18n import tr as _

from PcaDetection.errors import UserError
from PcaDetection.mrml import segments
from PcaDetection.mrml.analysis import PRIOR_SITE_ROLES, Analysis
from PcaDetection.mrml.identity import ORIGIN
from PcaDetection.mrml.nodes import ensure_node, remove_with_dependents
from PcaDetection.mrml.result_directory import IMAGES
from PcaDetection.mrml.volumes import SWAP_RAS_LPS, Node, Volume, get_ijk_to_ras
from PcaDetection.views import display, reading_views
from PcaDetection.views.layout import PRIOR_LAYOUT_ID, PRIOR_VIEWS, SLICE_VIEWS, UNLINKED_VIEW_GROUP
from PcaDetection.views.prior_table import Comparison

_SITES, _SITE_LABELS = PRIOR_SITE_ROLES
_LESIONS = "prior lesions"
_IMAGE_ROLES = tuple(f"prior {name}" for name in IMAGES)
_VERSION = "PcaDetection.Prior"
"""The attribute that identifies what a node was built from."""
_COLOUR = (0.85, 0.5, 1.0)


def update_sites(analysis: Analysis, comparison: Comparison | None) -> None:
    """Outline, in the current study, each of the prior's lesions that no current lesion continues."""
    unmatched = [match for match in comparison["matches"] if not match["ids"]] if comparison else []
    positions = {
        prior_id: comparison["positions_lps_mm"][str(prior_id)]
        for match in unmatched
        for prior_id in match["prior_ids"]
        if comparison and str(prior_id) in comparison["positions_lps_mm"]
    }
    version = json.dumps([_get_version(comparison), positions])
    if not _remove_outdated(analysis, PRIOR_SITE_ROLES, version) or not (comparison and positions):
        return
    masks = segments.split_label_map(_read_volume(analysis, comparison, priors.REGISTERED_LESIONS))
    masks = [mask for mask in masks if mask.label in positions]
    _create_outlines(analysis, _SITES, masks, analysis.t2).SetAttribute(_VERSION, version)
    points, _is_new = ensure_node(analysis, _SITE_LABELS, "vtkMRMLMarkupsFiducialNode", _("prior sites"))
    display.style_points(points, locked=True)
    points.GetDisplayNode().SetSelectedColor(*_COLOUR)
    for prior_id, position in positions.items():
        points.AddControlPointWorld(analysis.to_world(position), _("Prior {id}").format(id=prior_id))


def show_prior(analysis: Analysis, comparison: Comparison) -> None:
    """Switch to the layout with the prior's images below the current ones, which must be in their views."""
    _load_images(analysis, comparison)
    slicer.app.layoutManager().setLayout(PRIOR_LAYOUT_ID)
    current_view = slicer.mrmlScene.GetSingletonNode(SLICE_VIEWS[0], "vtkMRMLSliceNode")
    group = UNLINKED_VIEW_GROUP if comparison["registration"]["problem"] else current_view.GetViewGroup()
    logics = _get_logics()
    for logic, node in zip(logics, map(analysis.get_node, _IMAGE_ROLES), strict=True):
        composite_node, view = logic.GetSliceCompositeNode(), logic.GetSliceNode()
        composite_node.SetDoPropagateVolumeSelection(False)
        composite_node.SetBackgroundVolumeID(node.GetID() if node else None)
        composite_node.SetForegroundVolumeID(None)
        composite_node.SetLabelVolumeID(None)
        composite_node.SetLinkedControl(True)
        composite_node.SetHotLinkedControl(True)
        view.SetViewGroup(group)
        view.SetOrientationMarkerType(view.OrientationMarkerTypeAxes)
        view.SetOrientationMarkerSize(view.OrientationMarkerSizeSmall)
    outlines = analysis.get_node(_LESIONS).GetDisplayNode()
    outlines.SetViewNodeIDs([logic.GetSliceNode().GetID() for logic in logics])
    outlines.SetVisibility(True)


def clear_views(analyses: list[Analysis]) -> None:
    """Empty the prior's views, so that they never show one patient below another."""
    for logic in _get_logics():
        logic.GetSliceCompositeNode().SetBackgroundVolumeID(None)
    for node in filter(None, (analysis.get_node(_LESIONS) for analysis in analyses)):
        node.SetDisplayVisibility(False)


def is_layout_active() -> bool:
    manager = slicer.app.layoutManager()
    return bool(manager) and manager.layout == PRIOR_LAYOUT_ID


def _get_logics() -> list[Node]:
    return list(filter(None, map(slicer.app.applicationLogic().GetSliceLogicByLayoutName, PRIOR_VIEWS)))


def _get_version(comparison: Comparison | None) -> str:
    return json.dumps(comparison and [comparison["sha256"], comparison["registration"]])


def _remove_outdated(analysis: Analysis, roles: tuple[str, ...], version: str) -> bool:
    """Remove the nodes of `roles` and return True, unless the first one is of `version`."""
    if (node := analysis.get_node(roles[0])) and node.GetAttribute(_VERSION) == version:
        return False
    for node in filter(None, map(analysis.get_node, roles)):
        remove_with_dependents(node)
    return True


def _load_images(analysis: Analysis, comparison: Comparison) -> None:
    """Load the prior in the current study's space, or after a failed registration at the gland's centre."""
    if not _remove_outdated(analysis, (_LESIONS, *_IMAGE_ROLES), _get_version(comparison)):
        return
    zones = _read_volume(analysis, comparison, layout.ZONES)
    if comparison["registration"]["problem"]:
        prior_centre = zones.ijk_to_ras @ [*np.argwhere(zones.voxels).mean(axis=0)[::-1], 1]
        to_node = np.eye(4)
        to_node[:3, 3] = reading_views.get_gland_extent(analysis)[0] - prior_centre[:3]
    else:
        to_current = SWAP_RAS_LPS @ np.linalg.inv(comparison["registration"]["rigid_matrix"]) @ SWAP_RAS_LPS
        to_node = get_ijk_to_ras(analysis.t2) @ np.linalg.inv(analysis.state.ijk_to_ras) @ to_current
    titles = _("prior T2"), _("prior ADC"), _("prior high-b")
    for name, role, title in zip(IMAGES, _IMAGE_ROLES, titles, strict=True):
        if name != IMAGES[0] and priors.get_prior_path(comparison["key"], name) not in analysis.files:
            continue
        volume = _read_volume(analysis, comparison, name)
        node, _is_new = ensure_node(analysis, role, "vtkMRMLScalarVolumeNode", title)
        # As another study's volume, it gets no current outlines and cannot be analysed with current images.
        node.SetAttribute(ORIGIN, f"prior {comparison['key']}")
        Volume(volume.voxels, to_node @ volume.ijk_to_ras).copy_to_node(node)
        gland = sitk.Resample(zones.to_image(), volume.to_image(), interpolator=sitk.sitkNearestNeighbor)
        display.style_image(
            node, name, segments.split_label_map(Volume(sitk.GetArrayFromImage(gland), volume.ijk_to_ras))
        )
    masks = segments.split_label_map(_read_volume(analysis, comparison, layout.LESIONS))
    outlines = _create_outlines(analysis, _LESIONS, masks, analysis.get_node(_IMAGE_ROLES[0]))
    outlines.SetAttribute(_VERSION, _get_version(comparison))


def _create_outlines(analysis: Analysis, role: str, masks: list[segments.SegmentMask], grid: Node) -> Node:
    title = _("prior lesions") if role == _LESIONS else _("prior outlines")
    node, _is_new = ensure_node(analysis, role, "vtkMRMLSegmentationNode", title)
    node.SetHideFromEditors(True)  # An edit of it would not be measured.
    display.style_segmentation(node, "lesions")
    for mask in masks:
        mask.name, mask.colour = _("Prior lesion {id}").format(id=mask.label), _COLOUR
        segments.write_mask(node, f"prior-{mask.label}", mask, grid)
        segments.set_metadata(node, f"prior-{mask.label}", mask)
    return node


def _read_volume(analysis: Analysis, comparison: Comparison, name: str) -> Volume:
    """Read a prior's file as the scene holds it, since the result directory may be gone."""
    relative_path = priors.get_prior_path(comparison["key"], name)
    if relative_path not in analysis.files:
        message = _("{file} is missing. Add that prior again.")
        raise UserError(message.format(file=analysis.directory / relative_path))
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / name).write_bytes(analysis.files[relative_path])
        return Volume.read(path)

"""An H&E slide's overview with its nuclei and score map, in a view of its own."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
from pcadetect.contract import slide_layout
from slicer.i18n import tr as _

from PcaDetection.errors import UserError
from PcaDetection.mrml.identity import ORIGIN
from PcaDetection.mrml.nodes import remove_with_dependents
from PcaDetection.mrml.volumes import Node, Volume
from PcaDetection.views import display
from PcaDetection.views.layout import SLIDE_LAYOUT_ID, SLIDE_VIEW, SLIDE_VIEW_GROUP, register_layout

OVERVIEW, NUCLEI, SCORE_MAP, _COLOURS = "overview", "nuclei", "score map", "colours"
_ROLE = "PcaDetection.Slide"
_MARKER_RADIUS_MICRONS = 1.2
_MAP_OPACITY = 0.5


def find_node(role: str) -> Node | None:
    return next((node for node in slicer.mrmlScene.GetNodes() if node.GetAttribute(_ROLE) == role), None)


def load_slide(directory: Path, summary: dict[str, Any]) -> None:
    """Replace the scene's slide with the one in `directory`, whose `slide.json` holds `summary`."""
    spacing, score = summary["overview_microns_per_pixel"], summary["score"]
    overview = _read_pixels(directory / slide_layout.OVERVIEW)
    cells = _read_pixels(directory / slide_layout.SCORE_MAP) if score else None
    markers = np.zeros(overview.shape[:2], np.uint8)
    if summary["nucleus_count"]:
        points = np.loadtxt(directory / slide_layout.NUCLEI, delimiter=",", skiprows=1, ndmin=2)[:, :2]
        _draw_markers(markers, points * summary["microns_per_pixel"] / spacing, spacing)
    for node in filter(None, map(find_node, (OVERVIEW, NUCLEI, SCORE_MAP, _COLOURS))):
        remove_with_dependents(node)

    node = _create_volume(OVERVIEW, "vtkMRMLVectorVolumeNode", _("Slide"), overview, spacing)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetAutoWindowLevel(False)
    node.GetDisplayNode().SetWindowLevelMinMax(0, 255)

    colours = _create_node(_COLOURS, "vtkMRMLColorTableNode", _("Slide colours"))
    colours.SetTypeToUser()
    colours.SetNumberOfColors(2)
    colours.SetColor(0, _("Background"), 0, 0, 0, 0)
    colours.SetColor(1, _("Nucleus"), 0, 1, 0.3, 1)
    node = _create_volume(NUCLEI, "vtkMRMLLabelMapVolumeNode", _("Slide nuclei"), markers, spacing)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetAndObserveColorNodeID(colours.GetID())

    if cells is not None:
        low, high = score["classes"][0], score["classes"][-1]
        cells = np.nan_to_num(cells, nan=low - 1)  # Below the threshold, so that it is transparent.
        spacing = score["map_microns_per_pixel"]
        node = _create_volume(SCORE_MAP, "vtkMRMLScalarVolumeNode", _("Slide score"), cells, spacing)
        display.set_window(node, low, high).SetThreshold(low - 0.5, high + 0.5)
        node.GetDisplayNode().SetInterpolate(False)
        display.colour_overlay(node, score["label"])


def show_slide() -> None:
    """Switch to the slide's layout, and fit the view to it."""
    if (manager := slicer.app.layoutManager()) and (overview := find_node(OVERVIEW)):
        register_layout()
        manager.setLayout(SLIDE_LAYOUT_ID)
        logic = slicer.app.applicationLogic().GetSliceLogicByLayoutName(SLIDE_VIEW)
        logic.GetSliceCompositeNode().SetDoPropagateVolumeSelection(False)
        logic.GetSliceCompositeNode().SetBackgroundVolumeID(overview.GetID())
        logic.GetSliceNode().SetViewGroup(SLIDE_VIEW_GROUP)
        logic.GetSliceNode().SetOrientationToAxial()
        logic.GetSliceNode().SetUseLabelOutline(False)
        logic.FitSliceToAll()


def set_overlays(*, shows_nuclei: bool, shows_map: bool) -> None:
    if logic := slicer.app.applicationLogic().GetSliceLogicByLayoutName(SLIDE_VIEW):
        composite_node = logic.GetSliceCompositeNode()
        nuclei = find_node(NUCLEI) if shows_nuclei else None
        score_map = find_node(SCORE_MAP) if shows_map else None
        composite_node.SetLabelVolumeID(nuclei.GetID() if nuclei else None)
        composite_node.SetForegroundVolumeID(score_map.GetID() if score_map else None)
        composite_node.SetForegroundOpacity(_MAP_OPACITY)
        display.move_legend(find_node(SCORE_MAP), score_map)


def _read_pixels(path: Path) -> np.ndarray:
    try:
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path)))
    except RuntimeError:
        raise UserError(_("{file} is missing or damaged.").format(file=path)) from None


def _draw_markers(markers: np.ndarray, points: np.ndarray, microns_per_pixel: float) -> None:
    """Set a square around each of `points`, which are (x, y) from the top left corner of `markers`."""
    columns, rows = np.floor(points).astype(int).T
    radius = int(_MARKER_RADIUS_MICRONS / microns_per_pixel)
    for row_offset in range(-radius, radius + 1):
        for column_offset in range(-radius, radius + 1):
            markers[
                np.clip(rows + row_offset, 0, markers.shape[0] - 1),
                np.clip(columns + column_offset, 0, markers.shape[1] - 1),
            ] = 1


def _create_node(role: str, class_name: str, name: str) -> Node:
    node = slicer.mrmlScene.AddNewNodeByClass(class_name, name)
    node.SetAttribute(_ROLE, role)
    node.SetAttribute(ORIGIN, _ROLE)  # It is neither guessed as an MRI input nor given MRI outlines.
    return node


def _create_volume(role: str, class_name: str, name: str, pixels: np.ndarray, microns: float) -> Node:
    """Put the top left corner at the origin. In an axial view, x runs against R, and y against A."""
    ijk_to_ras = np.diag([-microns / 1000, -microns / 1000, 1, 1])
    ijk_to_ras[:2, 3] = -microns / 2000
    node = _create_node(role, class_name, name)
    Volume(pixels[None], ijk_to_ras).copy_to_node(node)
    return node

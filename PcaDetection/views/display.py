"""Display properties of an analysis's nodes."""

import numpy as np
import slicer

from PcaDetection.mrml.analysis import ANNOTATION_ROLES, Analysis
from PcaDetection.mrml.segments import SegmentMask
from PcaDetection.mrml.volumes import Node

_ADC_RANGE = (200, 2400)
"""um²/s. It is fixed, so that the same grey means the same ADC in every patient."""
_MIN_THRESHOLD_FRACTION = 0.85
"""The likelihood map is shown from this fraction of the detector's threshold, so that near misses appear."""
_TITLE = "PcaDetection.Title"
_POINT_COLOUR = (1.0, 1.0, 1.0)
_MISSED_COLOUR = (0.3, 1.0, 0.5)


def style_image(node: Node, name: str, zones: list[SegmentMask]) -> None:
    """Window for the gland, not for the air and fat around it."""
    voxels = slicer.util.arrayFromVolume(node)
    gland = np.concatenate([voxels[zone.box][zone.mask] for zone in zones]) if zones else voxels
    if name == "adc.nrrd":
        low, high = map(float, _ADC_RANGE)
    elif name == "hbv.nrrd":
        low, high = 0.0, max(2.5 * float(np.median(gland)), 1.1 * float(np.percentile(gland, 99.9)))
    else:
        low, high = 0.0, 1.15 * float(np.percentile(gland, 99.5))
    set_window(node, low, high)


def style_overlay(node: Node, title: str, threshold: float | None) -> None:
    """Colour the likelihood map, which comes with the detector's threshold, or a feature map."""
    voxels = slicer.util.arrayFromVolume(node)
    if threshold is not None:
        display = set_window(node, _MIN_THRESHOLD_FRACTION * threshold, 1)
        display.SetThreshold(_MIN_THRESHOLD_FRACTION * threshold, 1)
    else:
        # A feature map is 0, to within rounding, where it was not computed. There it must be transparent.
        computed = np.abs(voxels) > 1e-9
        values = voxels[computed]
        low, high = np.percentile(values, [1, 99]) if values.size else (0, 1)
        display = set_window(node, float(low), float(high))
        lowest, highest = (float(values.min()), float(values.max())) if values.size else (1.0, 1.0)
        display.SetThreshold(lowest, highest)
        display.SetInterpolate(False)  # Blending with the zeros would draw a false rim of low values.
        if lowest < 0 < highest:
            voxels[~computed] = np.nan
            slicer.util.arrayFromVolumeModified(node)
    colour_overlay(node, title)


def colour_overlay(node: Node, title: str) -> None:
    """Colour a map that has a window and a threshold. `title` is that of its legend."""
    node.GetDisplayNode().SetApplyThreshold(True)
    node.GetDisplayNode().SetAndObserveColorNodeID("vtkMRMLColorTableNodeIron")
    node.SetAttribute(_TITLE, title)


def move_legend(old_overlay: Node | None, new_overlay: Node | None) -> None:
    """Recreate the legend: a view that was opened after a legend was created would not draw it."""
    colours = slicer.modules.colors.logic()
    for node in filter(None, (old_overlay, new_overlay)):
        if node.GetAttribute(_TITLE) and (legend := colours.GetColorLegendDisplayNode(node)):
            slicer.mrmlScene.RemoveNode(legend)
    if new_overlay:
        legend = colours.AddDefaultColorLegendDisplayNode(new_overlay)
        legend.SetTitleText("")  # It would overlap the labels, and the panel names the overlay.
        legend.SetLabelFormat("%.2g")
        legend.SetNumberOfLabels(3)
        # A strip along the top edge, in the margin that `reading_views.frame_gland` leaves.
        legend.SetOrientation(legend.Horizontal)
        legend.SetPosition(0.5, 1)
        legend.SetSize(0.07, 0.6)  # Its short side, then its long side.
        legend.GetLabelTextProperty().SetFontSize(11)
        legend.Modified()


def style_segmentation(node: Node, role: str) -> None:
    """Outlines only: a fill would hide the signal that the reader judges."""
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.SetOpacity2DFill(0)
    display.SetSliceIntersectionThickness(1 if role == "zones" else 2)
    display.SetOpacity3D(0.25 if role == "zones" else 1)
    # Slicer's default smoothing shrinks a lesion that is one thick slice high until it vanishes.
    node.GetSegmentation().SetConversionParameter("Smoothing factor", "0.5" if role == "zones" else "0.2")


def style_points(node: Node, locked: bool) -> None:
    node.CreateDefaultDisplayNodes()
    node.SetLocked(locked)
    display = node.GetDisplayNode()
    display.SetGlyphType(display.Cross2D)
    display.SetGlyphScale(2)
    display.SetTextScale(3)
    display.SetSelectedColor(*(_POINT_COLOUR if locked else _MISSED_COLOUR))
    display.SetPropertiesLabelVisibility(False)


def show_rejections(analysis: Analysis) -> None:
    """Hide the outlines and points of rejected lesions, and show those of the others."""
    if lesions := analysis.get_node("lesions"):
        for key, (label, _digest) in analysis.state.measured["lesions"].items():
            if lesions.GetSegmentation().GetSegment(key):
                lesions.GetDisplayNode().SetSegmentVisibility(key, label not in analysis.state.rejected)
    if points := analysis.get_node("findings"):
        rejected = set(map(str, analysis.state.rejected))
        for index in range(points.GetNumberOfControlPoints()):
            points.SetNthControlPointVisibility(index, points.GetNthControlPointLabel(index) not in rejected)


def set_visible(analysis: Analysis, visible: bool) -> None:
    for node in filter(None, map(analysis.get_node, ANNOTATION_ROLES)):
        node.SetDisplayVisibility(visible)


def set_window(node: Node, low: float, high: float) -> Node:
    """Set the window before the display node is attached, which avoids its automatic histogram."""
    display = node.GetDisplayNode()
    if display is None:
        display = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeDisplayNode")
        display.SetAutoWindowLevel(False)
        display.SetAndObserveColorNodeID("vtkMRMLColorTableNodeGrey")
        node.SetAndObserveDisplayNodeID(display.GetID())
    display.SetWindowLevelMinMax(low, high if high > low else low + 1)
    return display


def orient_view(view: Node, volume: Node, plane: str) -> None:
    """Show the plane of `volume` that is nearest to `plane`, with the patient's right on the screen's left.

    The sector map and the report use that convention, whatever the view's presets are.
    """
    view.SetOrientation(plane.capitalize())
    view.RotateToVolumePlane(volume)
    matrix = view.GetSliceToRAS()
    if matrix.GetElement(0, 0) > 0.5:  # In a sagittal view it is about 0.
        for row in range(3):
            matrix.SetElement(row, 0, -matrix.GetElement(row, 0))
        view.UpdateMatrices()

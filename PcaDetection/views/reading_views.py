"""What the reading views show: T2, ADC and high-b side by side in the T2's own plane, and 3D."""

from typing import Any

import numpy as np
import slicer

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.result_directory import IMAGES
from PcaDetection.mrml.volumes import Node
from PcaDetection.views import display, slice_plot
from PcaDetection.views.enhancement import SUBTRACTION
from PcaDetection.views.layout import (
    AUXILIARY_VIEW,
    LAYOUT_ID,
    PRIOR_VIEWS,
    SLICE_VIEWS,
    SLIDE_VIEW,
    THREE_D_VIEW,
    register_layout,
)

_OVERLAY_OPACITY = 0.35
_MIN_FIELD_MM = 90


def show_analysis(analysis: Analysis, overlay: Node | None, lesion: dict[str, Any] | None) -> None:
    """Switch to the reading layout and frame the gland, on the slice of `lesion`."""
    if slicer.app.layoutManager():
        open_reading_layout([analysis.get_node(name) for name in IMAGES])
        set_overlay(overlay)
        frame_gland(analysis, lesion)
        _frame_3d(*get_gland_extent(analysis))


def open_reading_layout(volumes: list[Node | None]) -> None:
    """Switch to the reading layout, with a T2, an ADC map and a high-b image. Only the T2 is required."""
    register_layout()
    slicer.app.layoutManager().setLayout(LAYOUT_ID)
    show_volumes(volumes)
    # The views of other layouts get the T2 too, or they would go on showing the previous patient.
    t2: Node = volumes[0]
    application = slicer.app.applicationLogic()
    application.GetSelectionNode().SetActiveVolumeID(t2.GetID())
    application.PropagateBackgroundVolumeSelection()


def frame_gland(analysis: Analysis, lesion: dict[str, Any] | None) -> None:
    """Centre the slice views on the gland, at the slice of `lesion`, with a margin for the legend."""
    centre, width = get_gland_extent(analysis)
    for logic in _get_axial_logics(analysis):
        view = logic.GetSliceNode()
        columns, rows, _slices = view.GetDimensions()
        scale = _get_field_mm(width) / max(1, min(columns, rows))
        view.SetFieldOfView(columns * scale, rows * scale, view.GetFieldOfView()[2])
        view.JumpSliceByCentering(*centre)
        if lesion:
            view.JumpSliceByOffsetting(*analysis.to_world(lesion["center_lps_mm"]))
        logic.SnapSliceOffsetToIJK()


def _get_field_mm(gland_width_mm: float) -> float:
    return max(_MIN_FIELD_MM, 1.5 * gland_width_mm)


def get_gland_extent(analysis: Analysis) -> tuple[np.ndarray, float]:
    """Return the centre and the largest side of the gland's bounding box."""
    bounds = [0.0] * 6
    (analysis.get_node("zones") or analysis.t2).GetRASBounds(bounds)
    corners = np.reshape(bounds, (3, 2))
    return corners.mean(axis=1), float(np.ptp(corners, axis=1).max())


def _get_axial_logics(analysis: Analysis) -> list[Node]:
    """Return the logics of the reading views, and of the view that shows the subtraction image."""
    auxiliary = slicer.app.applicationLogic().GetSliceLogicByLayoutName(AUXILIARY_VIEW)
    subtraction = analysis.get_node(SUBTRACTION)
    is_axial = auxiliary and subtraction and auxiliary.GetBackgroundLayer().GetVolumeNode() is subtraction
    return [*_get_slice_logics(), *([auxiliary] if is_axial else [])]


def show_volumes(volumes: list[Node | None]) -> None:
    """Put a T2, an ADC and a high-b image into the reading views, if those exist, in the T2's plane."""
    set_overlay(None)
    slice_plot.show_plot(None)
    for logic, volume in zip(_get_slice_logics(), volumes, strict=False):
        composite_node = logic.GetSliceCompositeNode()
        composite_node.SetBackgroundVolumeID(volume.GetID() if volume else None)
        composite_node.SetForegroundVolumeID(None)
        composite_node.SetLabelVolumeID(None)
        composite_node.SetLinkedControl(True)
        composite_node.SetHotLinkedControl(True)
        # Otherwise the next loaded volume, possibly another patient's, would appear under the segments.
        composite_node.SetDoPropagateVolumeSelection(False)
        view = logic.GetSliceNode()
        view.SetOrientationMarkerType(view.OrientationMarkerTypeAxes)
        view.SetOrientationMarkerSize(view.OrientationMarkerSizeSmall)
        if volumes[0]:
            display.orient_view(view, volumes[0], "axial")
            logic.FitSliceToAll()


def set_overlay(overlay: Node | None) -> None:
    for logic in _get_slice_logics()[:1]:
        composite_node, previous = logic.GetSliceCompositeNode(), logic.GetForegroundLayer().GetVolumeNode()
        composite_node.SetForegroundVolumeID(overlay.GetID() if overlay else None)
        composite_node.SetForegroundOpacity(composite_node.GetForegroundOpacity() or _OVERLAY_OPACITY)
        display.move_legend(previous, overlay)


def get_overlay_id() -> str | None:
    return next(
        (logic.GetSliceCompositeNode().GetForegroundVolumeID() for logic in _get_slice_logics()), None
    )


def get_background_ids() -> list[str | None]:
    """Return the node id of each reading view's volume, in any active layout."""
    return [logic.GetSliceCompositeNode().GetBackgroundVolumeID() for logic in _get_slice_logics()]


def is_showing(analysis: Analysis) -> bool:
    """Tell whether each reading view shows the volume of this analysis that its label names."""
    return get_background_ids() == [node.GetID() if node else None for node in map(analysis.get_node, IMAGES)]


def jump_to_point(analysis: Analysis, lps: list[float]) -> None:
    """Centre the views on a point of the result. One that frames the whole gland only changes its slice."""
    world, (centre, width) = analysis.to_world(lps), get_gland_extent(analysis)
    logics = _get_axial_logics(analysis)
    axial_views = [logic.GetSliceNode() for logic in logics]
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        if view.GetLayoutName() == SLIDE_VIEW:
            continue
        frames_gland = view in axial_views and min(view.GetFieldOfView()[:2]) >= width
        view.JumpSliceByCentering(*(centre if frames_gland else world))
        view.JumpSliceByOffsetting(*world)
    for logic in logics:
        logic.SnapSliceOffsetToIJK()
    align_prior_views()
    if camera := _get_camera():
        camera.SetPosition(*np.add(camera.GetPosition(), np.subtract(world, camera.GetFocalPoint())))
        camera.SetFocalPoint(*world)
        camera.ResetClippingRange()


def align_prior_views() -> None:
    """Give each view of a prior the plane, centre and scale of the current view above it."""
    for logic, name in zip(_get_slice_logics(), PRIOR_VIEWS, strict=False):
        if view := slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode"):
            source = logic.GetSliceNode()
            scale = source.GetFieldOfView()[0] / max(1, source.GetDimensions()[0])
            columns, rows, _slices = view.GetDimensions()
            view.GetSliceToRAS().DeepCopy(source.GetSliceToRAS())
            view.SetXYZOrigin(*source.GetXYZOrigin())
            view.SetFieldOfView(columns * scale, rows * scale, source.GetFieldOfView()[2])
            view.UpdateMatrices()


def _get_slice_logics() -> list[Node]:
    logics = [slicer.app.applicationLogic().GetSliceLogicByLayoutName(name) for name in SLICE_VIEWS]
    return logics if all(logics) else []


def _get_camera() -> Node | None:
    view = slicer.mrmlScene.GetSingletonNode(THREE_D_VIEW, "vtkMRMLViewNode")
    return slicer.modules.cameras.logic().GetViewActiveCameraNode(view) if view else None


def _frame_3d(centre: np.ndarray, width: float) -> None:
    """Look from the feet, as in the slices, so that left is on the same side in all four views."""
    if camera := _get_camera():
        view = slicer.mrmlScene.GetSingletonNode(THREE_D_VIEW, "vtkMRMLViewNode")
        view.SetBoxVisible(False)
        view.SetAxisLabelsVisible(False)
        view.SetOrientationMarkerType(view.OrientationMarkerTypeAxes)
        view.SetBackgroundColor(0.08, 0.09, 0.11)
        view.SetBackgroundColor2(0.16, 0.18, 0.22)
        camera.SetFocalPoint(*centre)
        camera.SetPosition(*(centre + np.array([0, 0.9, -3.0]) * width))
        camera.SetViewUp(0, 1, 0.3)
        camera.ResetClippingRange()

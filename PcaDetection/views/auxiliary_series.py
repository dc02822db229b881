"""The study's other series in the scene, in a view of their own. A dynamic scan becomes a sequence."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.nodes import ensure_node
from PcaDetection.mrml.volumes import Node, Volume
from PcaDetection.views import display
from PcaDetection.views.layout import AUXILIARY_VIEW

_PLANE = "PcaDetection.Plane"


def add_series(analysis: Analysis, series_list: list[dict[str, Any]]) -> None:
    """Load `series_list`. Each item has a `title`, a `plane` and `files`, one per time point."""
    for series in series_list:
        role, volumes = f"other {series['title']}", [Volume.read(Path(file)) for file in series["files"]]
        if analysis.get_node(role):
            continue
        node, _is_new = ensure_node(analysis, role, "vtkMRMLScalarVolumeNode", series["title"])
        volumes[0].copy_to_node(node)
        node.SetAttribute(_PLANE, series["plane"])
        # One window serves all time points, or enhancement could not be judged.
        display.set_window(node, 0, float(np.percentile(volumes[-1].voxels[:, ::2, ::2], 99.5)))
        if len(volumes) > 1:
            _create_sequence(analysis, role, node, volumes)
        analysis.state.auxiliary_titles[role] = series["title"]
    analysis.save_state()


def _create_sequence(analysis: Analysis, role: str, proxy_node: Node, volumes: list[Volume]) -> None:
    title = _("{title} time points").format(
        title=proxy_node.GetName().removeprefix(f"{analysis.state.name} ")
    )
    sequence, _is_new = ensure_node(analysis, f"{role} sequence", "vtkMRMLSequenceNode", title)
    sequence.SetIndexName("time point")
    sequence.SetIndexUnit("")
    for number, volume in enumerate(volumes, start=1):
        frame = slicer.vtkMRMLScalarVolumeNode()
        # The proxy node takes a time point's attributes with its voxels.
        for name in proxy_node.GetAttributeNames():
            frame.SetAttribute(name, proxy_node.GetAttribute(name))
        volume.copy_to_node(frame)
        sequence.SetDataNodeAtValue(frame, str(number))
    browser, _is_new = ensure_node(analysis, f"{role} browser", "vtkMRMLSequenceBrowserNode", title)
    browser.AddProxyNode(proxy_node, sequence, False)
    browser.SetOverwriteProxyName(sequence, False)
    browser.SetSelectedItemNumber(0)


def show_volume(volume: Node | None, center_node: Node | None = None) -> None:
    if not (logic := slicer.app.applicationLogic().GetSliceLogicByLayoutName(AUXILIARY_VIEW)):
        return
    composite_node, view = logic.GetSliceCompositeNode(), logic.GetSliceNode()
    composite_node.SetDoPropagateVolumeSelection(False)
    composite_node.SetBackgroundVolumeID(volume.GetID() if volume else None)
    if volume:
        display.orient_view(view, volume, volume.GetAttribute(_PLANE) or "axial")
        view.SetOrientationMarkerType(view.OrientationMarkerTypeAxes)
        view.SetOrientationMarkerSize(view.OrientationMarkerSizeSmall)
        logic.FitSliceToAll()
        bounds = [0.0] * 6
        (center_node or volume).GetRASBounds(bounds)
        view.JumpSliceByCentering(*np.reshape(bounds, (3, 2)).mean(axis=1))
        logic.SnapSliceOffsetToIJK()

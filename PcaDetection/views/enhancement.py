"""The early subtraction image, and a lesion's enhancement curve beside normal tissue."""

from typing import Any

import numpy as np
import slicer
from pcadetect.contract import enhancement, layout
from slicer.i18n import tr as _

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.nodes import ensure_node, remove_node
from PcaDetection.mrml.volumes import Volume
from PcaDetection.views import auxiliary_series, display, slice_plot
from PcaDetection.views.layout import DCE_LAYOUT_ID, register_layout

SUBTRACTION, CHART = "subtraction", "enhancement plot"
_TABLE = "enhancement table"
_COLOURS = {"lesion": (0.85, 0.2, 0.15), "reference": (0.23, 0.43, 0.65)}


def load_subtraction(analysis: Analysis, has_changed: bool) -> None:
    """Create, update or remove the subtraction volume, to match the result directory."""
    if layout.SUBTRACTION not in analysis.files:
        remove_node(analysis, SUBTRACTION)
    elif has_changed or not analysis.get_node(SUBTRACTION):
        volume = Volume.read(analysis.directory / layout.SUBTRACTION)
        node, _is_new = ensure_node(analysis, SUBTRACTION, "vtkMRMLScalarVolumeNode", _("early subtraction"))
        volume.copy_to_node(node)
        display.set_window(node, 0, float(np.percentile(volume.voxels, 99.99)))


def update_plot(analysis: Analysis, lesion: dict[str, Any] | None) -> None:
    """Plot the curves of `lesion`. Without any, remove the plot, so that none of another lesion stays."""
    if not (lesion and (curves := lesion.get("enhancement"))):
        for role in (CHART, *(f"{name} curve" for name in _COLOURS), _TABLE):
            remove_node(analysis, role)
        return
    columns = {"seconds": curves["seconds"]} | {
        name: enhancement.convert_to_percent(curves[name], curves[f"{name}_metrics"]["baseline"])
        for name in _COLOURS
    }
    table = slice_plot.fill_plot_table(analysis, _TABLE, _("enhancement"), columns)
    chart, _is_new = ensure_node(analysis, CHART, "vtkMRMLPlotChartNode", _("enhancement plot"))
    titles = _("Lesion {id}").format(**lesion), enhancement.REFERENCE_LABELS[curves["reference_zone"]]
    for index, ((name, colour), title) in enumerate(zip(_COLOURS.items(), titles, strict=True)):
        series, _is_new = ensure_node(analysis, f"{name} curve", "vtkMRMLPlotSeriesNode", title)
        series.SetName(title)  # The legend shows the node's name.
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetXColumnName("seconds")
        series.SetYColumnName(name)
        series.SetPlotType(series.PlotTypeScatter)
        series.SetColor(*colour)
        chart.SetAndObserveNthPlotSeriesNodeID(index, series.GetID())
    chart.SetTitle(titles[0])
    chart.SetXAxisTitle(_("Seconds"))
    chart.SetYAxisTitle(_("Signal above baseline, %"))


def show_views(analysis: Analysis) -> None:
    """Switch to the layout with the subtraction image and the plot, at the T2 view's position."""
    if manager := slicer.app.layoutManager():
        register_layout()
        manager.setLayout(DCE_LAYOUT_ID)
    auxiliary_series.show_volume(analysis.get_node(SUBTRACTION))
    slice_plot.set_chart(analysis.get_node(CHART))


def format_metrics(lesion: dict[str, Any]) -> str:
    """Return the lesion's curve metrics, each with that of normal tissue in brackets."""
    if not (curves := lesion.get("enhancement")):
        return ""
    cells = (enhancement.format_curve_metrics(curves[f"{name}_metrics"]) for name in _COLOURS)
    parts = [
        f"{heading.lower()} {value} ({reference})"
        for heading, value, reference in zip(enhancement.CURVE_HEADINGS, *cells, strict=True)
    ]
    return _("DCE (normal {zone}): {metrics}.").format(
        zone=curves["reference_zone"], metrics=", ".join(parts)
    )


def is_layout_active() -> bool:
    manager = slicer.app.layoutManager()
    return bool(manager) and manager.layout == DCE_LAYOUT_ID

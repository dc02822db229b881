"""A result's slice scores, as one of Slicer's plots."""

import slicer
import vtk
from slicer.i18n import tr as _

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.nodes import ensure_node, remove_node
from PcaDetection.mrml.volumes import Node
from PcaDetection.views import formatting
from PcaDetection.views.layout import PLOT_LAYOUT_ID, PLOT_VIEW, register_layout

CHART = "slice plot"
_SERIES, _TABLE = "slice series", "slice table"


def update_plot(analysis: Analysis) -> None:
    """Create or update the table, the series and the chart; or remove them if no slice was scored."""
    if not (slice_scores := analysis.visible_result.get("slice_scores")):
        for role in (CHART, _SERIES, _TABLE):
            remove_node(analysis, role)
        return
    scores = slice_scores[0]
    names = {"slice": _("Slice"), "score": _("Score")}
    columns = {name: [row[key] for row in scores["slices"]] for key, name in names.items()}
    values = fill_plot_table(analysis, _TABLE, _("slice scores"), columns)

    series, _is_new = ensure_node(analysis, _SERIES, "vtkMRMLPlotSeriesNode", _("slice score series"))
    series.SetAndObserveTableNodeID(values.GetID())
    series.SetXColumnName(_("Slice"))
    series.SetYColumnName(_("Score"))
    series.SetPlotType(series.PlotTypeScatter)
    series.SetColor(0.23, 0.43, 0.65)

    chart, _is_new = ensure_node(analysis, CHART, "vtkMRMLPlotChartNode", _("slice plot"))
    chart.SetAndObservePlotSeriesNodeID(series.GetID())
    chart.SetTitle(formatting.format_label(analysis.result, scores))
    chart.SetXAxisTitle(_("Slice, from the apex to the base"))
    chart.SetYAxisTitle(_("Score"))
    chart.SetYAxisRangeAuto(False)
    chart.SetYAxisRange(0, 1)
    chart.SetLegendVisibility(False)


def show_plot(analysis: Analysis | None) -> None:
    """Show the plot of `analysis` instead of the 3D view. With None, clear the plot view."""
    if analysis and (manager := slicer.app.layoutManager()):
        register_layout()
        manager.setLayout(PLOT_LAYOUT_ID)
    set_chart(analysis.get_node(CHART) if analysis else None)


def set_chart(chart: Node | None) -> None:
    if view := slicer.mrmlScene.GetSingletonNode(PLOT_VIEW, "vtkMRMLPlotViewNode"):
        view.SetPlotChartNodeID(chart.GetID() if chart else None)


def fill_plot_table(analysis: Analysis, role: str, title: str, columns: dict[str, list[float]]) -> Node:
    table = vtk.vtkTable()
    for name, values in columns.items():
        column = vtk.vtkDoubleArray()
        column.SetName(name)
        for value in values:
            column.InsertNextValue(value)
        table.AddColumn(column)
    node, _is_new = ensure_node(analysis, role, "vtkMRMLTableNode", title)
    node.SetAndObserveTable(table)
    node.SetLocked(True)
    return node

"""The arrangement of the reading views."""

import slicer

LAYOUT_ID, PLOT_LAYOUT_ID, AUXILIARY_LAYOUT_ID, DCE_LAYOUT_ID = 7431, 7432, 7433, 7434
SLICE_VIEWS = ("PcaT2", "PcaAdc", "PcaHighB")
THREE_D_VIEW, PLOT_VIEW, AUXILIARY_VIEW = "Pca3D", "PcaPlot", "PcaOther"
PRIOR_LAYOUT_ID, SLIDE_LAYOUT_ID = 7435, 7436
PRIOR_VIEWS, SLIDE_VIEW = ("PcaPriorT2", "PcaPriorAdc", "PcaPriorHighB"), "PcaSlide"
_VIEW_GROUP, UNLINKED_VIEW_GROUP, SLIDE_VIEW_GROUP = 74, 75, 76
"""Slicer links only the views of one group."""


def _build_slice_view(tag: str, label: str, colour: str) -> str:
    return f"""<item><view class="vtkMRMLSliceNode" singletontag="{tag}">
      <property name="orientation" action="default">Axial</property>
      <property name="viewlabel" action="default">{label}</property>
      <property name="viewcolor" action="default">{colour}</property>
      <property name="viewgroup" action="default">{_VIEW_GROUP}</property>
    </view></item>"""


def _build_view(class_name: str, tag: str, label: str) -> str:
    return f"""<item><view class="{class_name}" singletontag="{tag}">
      <property name="viewlabel" action="default">{label}</property>
      <property name="viewgroup" action="default">{_VIEW_GROUP}</property>
    </view></item>"""


def _build_layout(*rows: list[str]) -> str:
    items = "".join(f'<item><layout type="horizontal">{"".join(row)}</layout></item>' for row in rows)
    return f'<layout type="vertical" split="true">{items}</layout>'


def register_layout() -> None:
    """Register the layouts. A saved scene can restore one only if it is registered."""
    if manager := slicer.app.layoutManager():
        node = manager.layoutLogic().GetLayoutNode()
        t2, adc, dwi = map(
            _build_slice_view, SLICE_VIEWS, ("T2", "ADC", "DWI"), ("#C9A66B", "#7FA8C9", "#8FBF9A")
        )
        plot = _build_view("vtkMRMLPlotViewNode", PLOT_VIEW, "P")
        auxiliary = _build_view("vtkMRMLSliceNode", AUXILIARY_VIEW, "+")
        labels = ("Prior T2", "Prior ADC", "Prior DWI")
        prior = [*map(_build_slice_view, PRIOR_VIEWS, labels, ["#B0B0B0"] * len(labels))]
        for layout_id, rows in {
            LAYOUT_ID: ([t2, adc], [dwi, _build_view("vtkMRMLViewNode", THREE_D_VIEW, "3D")]),
            PLOT_LAYOUT_ID: ([t2, adc], [dwi, plot]),
            AUXILIARY_LAYOUT_ID: ([t2, adc], [dwi, auxiliary]),
            DCE_LAYOUT_ID: ([t2, adc, dwi], [auxiliary, plot]),
            PRIOR_LAYOUT_ID: ([t2, adc, dwi], prior),
            SLIDE_LAYOUT_ID: ([_build_slice_view(SLIDE_VIEW, "HE", "#C98FB8")],),
        }.items():
            if not node.IsLayoutDescription(layout_id):
                node.AddLayoutDescription(layout_id, _build_layout(*rows))

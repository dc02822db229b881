"""The controls for what the views show: the overlay, the slice plot and the DCE layout."""

from typing import Any

from slicer.i18n import tr as _

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.ui.widgets import Ui, fill_combo, get_combo_key
from PcaDetection.views import display, enhancement, reading_views, scene, slice_plot


class ViewControls:
    def __init__(self, ui: Ui) -> None:
        self._ui = ui
        self._analysis: Analysis | None = None
        self._lesion: dict[str, Any] | None = None
        self._overlay_titles: dict[str, str] = {}
        ui.overlayCombo.connect("currentIndexChanged(int)", lambda _index: self._apply_overlay())
        ui.viewsButton.connect("clicked()", self.reset_views)
        ui.slicesButton.connect("clicked()", self._show_slice_scores)
        ui.dceButton.connect("clicked()", self._show_enhancement)

    @property
    def analysis(self) -> Analysis:
        assert self._analysis is not None
        return self._analysis

    def show(self, analysis: Analysis | None) -> None:
        is_same, self._analysis = analysis is self._analysis, analysis
        titles = scene.get_overlay_titles(analysis) if analysis else {}
        if not is_same or titles != self._overlay_titles:
            self._overlay_titles = titles
            self._select_overlay(get_combo_key(self._ui.overlayCombo) if is_same else "")
        self._ui.dceButton.visible = bool(analysis and analysis.result.get("dce"))

    def set_lesion(self, lesion: dict[str, Any] | None) -> None:
        """Set the lesion that the views open on, and plot its enhancement."""
        self._lesion = lesion
        enhancement.update_plot(self.analysis, lesion)
        if enhancement.is_layout_active():
            slice_plot.set_chart(self.analysis.get_node(enhancement.CHART))

    def reset_views(self) -> None:
        display.set_visible(self.analysis, True)
        reading_views.show_analysis(self.analysis, self._get_overlay(), self._lesion)

    def ensure_views(self) -> None:
        if not reading_views.is_showing(self.analysis):
            self.reset_views()

    def jump_to_lesion(self) -> None:
        if self._lesion:
            self.ensure_views()
            reading_views.jump_to_point(self.analysis, self._lesion["center_lps_mm"])

    def sync_overlay(self) -> None:
        """Set the overlay box to what the views show, as after opening a saved scene."""
        if reading_views.is_showing(self.analysis):
            names = {
                node.GetID(): name for name in self._overlay_titles if (node := self.analysis.get_node(name))
            }
            self._select_overlay(names.get(reading_views.get_overlay_id(), ""))
            self._apply_overlay()

    def _select_overlay(self, name: str) -> None:
        fill_combo(self._ui.overlayCombo, {"": _("None")} | self._overlay_titles, name)

    def _apply_overlay(self) -> None:
        reading_views.set_overlay(self._get_overlay())

    def _get_overlay(self) -> Any:
        name = get_combo_key(self._ui.overlayCombo)
        return self.analysis.get_node(name) if name else None

    def _show_slice_scores(self) -> None:
        self.ensure_views()
        self._select_overlay(self.analysis.result["slice_scores"][0]["overlay"])
        self._apply_overlay()
        slice_plot.show_plot(self.analysis)

    def _show_enhancement(self) -> None:
        self.ensure_views()
        enhancement.show_views(self.analysis)
        reading_views.frame_gland(self.analysis, self._lesion)

"""The collapsed sections with the models' outputs: predictions, radiomics and technique."""

from typing import Any

from slicer.i18n import tr as _

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.result_settings import ResultSettings
from PcaDetection.ui.widgets import Ui, fill_table, show_text
from PcaDetection.views import formatting, slice_plot


class DetailsPanel:
    def __init__(self, ui: Ui) -> None:
        self._ui = ui
        self._analysis: Analysis | None = None
        ui.featuresSection.connect("contentsCollapsed(bool)", lambda _collapsed: self._show_features())

    def show(self, analysis: Analysis | None) -> None:
        ui = self._ui
        self._analysis = analysis if analysis and not analysis.state.is_blinded else None
        ui.predictionsSection.visible = ui.saveSection.visible = self._analysis is not None
        ui.techniqueSection.visible = bool(analysis and analysis.result["technique"])
        self._show_features()
        if analysis is None:
            ui.experimentalSection.visible = False
            return
        result = analysis.visible_result
        show_text(ui.patientScoreLabel, formatting.format_provenance(result))
        show_text(ui.modelsLabel, formatting.format_model_metrics(result, experimental=False))
        own_models = ", ".join(ResultSettings.from_files(analysis.files).models)
        show_text(ui.resultModelsLabel, own_models and _("Own models: {names}").format(names=own_models))
        ui.techniqueLabel.text = formatting.format_technique(result)
        ui.slicesButton.visible = analysis.get_node(slice_plot.CHART) is not None

    def show_predictions(self, result: dict[str, Any], lesion: dict[str, Any] | None) -> None:
        ui = self._ui
        show_text(ui.predictionsLabel, formatting.format_predictions(result, lesion, experimental=False))
        paragraphs = [
            formatting.format_predictions(result, lesion, experimental=True),
            formatting.format_model_metrics(result, experimental=True),
        ]
        ui.experimentalLabel.text = "\n\n".join(filter(None, paragraphs))
        ui.experimentalSection.visible = any(paragraphs)

    def _show_features(self) -> None:
        """Fill the table only while its section is expanded."""
        rows = formatting.read_features_table(self._analysis.files) if self._analysis else []
        self._ui.featuresSection.visible = bool(rows)
        if rows and not self._ui.featuresSection.collapsed:
            header, *features = formatting.transpose_features(rows)
            fill_table(self._ui.featuresTable, header, features)

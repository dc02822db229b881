"""The panel's current study, to which the findings, the PSA and the views always belong."""

import json
from collections.abc import Callable

from slicer.i18n import tr as _

from PcaDetection.errors import UserError
from PcaDetection.logic import Logic
from PcaDetection.mrml import identity
from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.clinical_fields import BLANK
from PcaDetection.mrml.identity import Identity
from PcaDetection.mrml.selection import SEQUENCES, Selection
from PcaDetection.mrml.volumes import Node
from PcaDetection.ui.inputs_panel import InputsPanel
from PcaDetection.ui.reading.findings_panel import FindingsPanel
from PcaDetection.views import display, manual_zones, reading_views

_CLINICAL = "PcaDetection.Clinical"


class CurrentStudy:
    """Synchronises inputs, findings and views with one study, and stores that on the parameter node."""

    def __init__(
        self, logic: Logic, inputs: InputsPanel, findings: FindingsPanel, parameters: Callable[[], Node]
    ) -> None:
        self._logic = logic
        self._inputs = inputs
        self._findings = findings
        self._get_parameter_node = parameters
        self._study_id = ""
        self.analysis: Analysis | None = None
        self.identity = Identity()
        self.selection_error: UserError | None = None
        """Why the chosen volumes cannot be analysed together."""

    def sync_selection(self) -> None:
        """Show the analysis of the selected images if the scene has one, and hide all others."""
        selection = self._inputs.get_selection()
        analyses = reversed(self._logic.get_analyses())
        analysis = next((other for other in analyses if self._matches_selection(other, selection)), None)
        if analysis is None and selection.get_study_id() != self._study_id:
            self._inputs.set_clinical(BLANK)
        if analysis is None or analysis is not self.analysis:
            self._set_analysis(analysis)
            if analysis:
                self._findings.views.reset_views()
            else:
                nodes = {} if self.selection_error else selection.get_nodes()
                reading_views.show_volumes([nodes.get(name) for name in SEQUENCES])
        self.store()

    def select_analysis(self, analysis: Analysis) -> None:
        """Show `analysis` and select its inputs. The views are reset only if they show something else."""
        is_new = analysis is not self.analysis
        self._inputs.set_selection(Selection.from_node(analysis.record))
        self._set_analysis(analysis)
        if is_new or not reading_views.is_showing(analysis):
            self._findings.views.reset_views()
        self.store()

    def show_measurement(self, analysis: Analysis) -> None:
        """Show the new measurement of `analysis` if it is the current one. The views stay as they are."""
        if analysis is self.analysis:
            self.identity = analysis.identity
            self._inputs.set_clinical(analysis.state.clinical, keeps_typing=True)
            self._findings.show(analysis)
            self.store()

    def sync_clinical(self) -> None:
        if self.analysis:
            self.analysis.state.clinical = self._inputs.get_clinical()
            self.analysis.save_state()
            self._logic.autosave.schedule(self.analysis)
        self.store()

    def check_identity(self, patient_identity: Identity) -> None:
        """Raise UserError if `patient_identity`, just read from the files, is not the one displayed."""
        if self.identity and patient_identity != self.identity:
            self.reset_study()
            raise UserError(_("This folder now holds another study. Check whose it is, then press Analyse."))
        self.sync_selection()

    def reset_study(self) -> None:
        """Treat the selection as a new study, even if its path is unchanged."""
        self._study_id = ""
        self.sync_selection()

    def store(self) -> None:
        node = self._get_parameter_node()
        self._inputs.get_selection().store(node)
        node.SetAttribute(_CLINICAL, json.dumps(self._inputs.get_clinical()))
        node.SetNodeReferenceID("analysis", self.analysis.record.GetID() if self.analysis else None)

    def load(self) -> None:
        """Restore the state from the parameter node after a scene was opened or closed."""
        node = self._get_parameter_node()
        self._logic.rescan_scene()
        self._inputs.set_selection(Selection.from_node(node))
        self._inputs.set_clinical(json.loads(node.GetAttribute(_CLINICAL) or "null") or BLANK)
        record = node.GetNodeReference("analysis")
        self._set_analysis(
            next((analysis for analysis in self._logic.get_analyses() if analysis.record is record), None)
        )

    def get_caption(self) -> str:
        """Return the patient and study as text, or a note that they are unknown."""
        selection = self._inputs.get_selection()
        if self.selection_error or not (self.analysis or selection.is_complete()):
            return ""
        unnamed = [
            node.GetName() for node in selection.get_nodes().values() if not identity.read_from_node(node)
        ]
        if self.identity and unnamed:
            message = _("{whose}\nNo patient details in: {names}. Check that they are of this study.")
            return message.format(whose=self.identity, names=", ".join(unnamed))
        if self.identity:
            return str(self.identity)
        if selection.source_type == "folder" and not (
            self.analysis or self._logic.sources.get_cached_study(selection)
        ):
            return _("This study has not been read yet.")
        return _("These images carry no patient details. Check that they are of one study.")

    def _matches_selection(self, analysis: Analysis, selection: Selection) -> bool:
        if not selection.is_complete() or Selection.from_node(analysis.record) != selection:
            return False
        if selection.source_type != "folder":
            return True
        study = self._logic.sources.get_cached_study(selection)
        # The key is of the pixels alone, so it stays the same when the patient's name or id is corrected.
        return study is not None and (study.key, study.identity) == (analysis.state.key, analysis.identity)

    def _set_analysis(self, analysis: Analysis | None) -> None:
        selection = self._inputs.get_selection()
        if analysis and analysis is not self.analysis:
            analysis.collect_edits()
        # A directory is not read again at each change of series, and its patient stays until it is.
        is_same_study = selection.get_study_id() == self._study_id
        fallback = self.identity if selection.source_type == "folder" and is_same_study else Identity()
        if not is_same_study:
            self._inputs.show_series([])
        self.analysis, self._study_id, self.selection_error = analysis, selection.get_study_id(), None
        try:
            self.identity = analysis.identity if analysis else self._read_identity(selection) or fallback
        except UserError as error:
            self.identity, self.selection_error = Identity(), error
        if analysis:
            self._inputs.set_clinical(analysis.state.clinical)
        for other in self._logic.get_analyses():
            display.set_visible(other, other is analysis)
        manual_zones.hide_nodes()
        self._findings.show(analysis)

    def _read_identity(self, selection: Selection) -> Identity:
        if selection.source_type == "database" and selection.location:
            return identity.read_from_database(selection.location)
        study = self._logic.sources.get_cached_study(selection)
        return study.identity if study else identity.read_from_nodes(list(selection.get_nodes().values()))

"""The top-level panel: its buttons start tasks, and its state is synchronised with the scene."""

from collections.abc import Callable
from pathlib import Path

import qt
import slicer
import vtk
from pcadetect.contract import layout
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin

from PcaDetection.backend.directories import RESOURCES
from PcaDetection.backend.task import Progress, Runner, Steps, to_user_error
from PcaDetection.errors import UserError
from PcaDetection.logic import Logic
from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.selection import Selection
from PcaDetection.mrml.volumes import Node
from PcaDetection.ui import exports
from PcaDetection.ui.auto_update import AutoUpdater
from PcaDetection.ui.auxiliary_panel import AuxiliaryPanel
from PcaDetection.ui.current_study import CurrentStudy
from PcaDetection.ui.follow_up_panel import FollowUpPanel
from PcaDetection.ui.inputs_panel import InputsPanel
from PcaDetection.ui.reading.findings_panel import FindingsPanel
from PcaDetection.ui.reading.signing import SignOffPanel, confirm_signature
from PcaDetection.ui.segment_editor import AutoShowGuard, deselect_other_study, open_editor
from PcaDetection.ui.settings_panel import SettingsPanel
from PcaDetection.ui.slide_panel import SlidePanel
from PcaDetection.ui.text_panel import TextPanel
from PcaDetection.ui.widgets import Ui, fill_combo, get_combo_key, show_text
from PcaDetection.ui.worklist.worklist_panel import WorklistPanel
from PcaDetection.views import manual_zones, reading_views
from PcaDetection.views.view_filter import ViewFilter


class Panel(VTKObservationMixin):
    def __init__(self, logic: Logic, parameters: Callable[[], Node]) -> None:
        super().__init__()
        self.logic = logic
        self.widget = slicer.util.loadUI(str(RESOURCES / "UI" / "PcaDetection.ui"))
        self.ui = ui = slicer.util.childWidgetVariables(self.widget)
        self.runner = Runner(self._show_progress, self._show_error)
        self._warm_up_runner = Runner(lambda _progress: None, lambda _error: None)
        self._error: UserError | None = None
        self.view_filter = ViewFilter()
        self._auto_show_guard = AutoShowGuard()
        self._is_replacing = self._is_analysing = False
        self._shown_analysis: Analysis | None = None
        self.auto_updater = AutoUpdater(logic, lambda: self.runner.is_busy, self._on_auto_update)
        self.refresh_callbacks: list[Callable[[], None]] = []
        """Called whenever the current study or the busy state may have changed."""
        self.inputs = InputsPanel(
            ui, self._on_selection_changed, self.open_path, lambda: self.current.sync_clinical()
        )
        self._sign_off_panel = SignOffPanel(ui, logic.settings)
        self.findings = FindingsPanel(ui, self._sign_off_panel, self._on_edited, logic.autosave.schedule)
        self._auxiliary_panel = AuxiliaryPanel(ui)
        self.current = CurrentStudy(logic, self.inputs, self.findings, parameters)
        self._settings = SettingsPanel(ui, logic.settings, self._show_error)
        self._text = TextPanel(ui, logic, self.start_task, self.ensure_ready)
        self.worklist = WorklistPanel(self)
        self.follow_up = FollowUpPanel(self)
        self.slide = SlidePanel(self)
        logic.on_saved = lambda error: self._show_error(error) if error else self._refresh()
        logic.autosave.on_edit = self.auto_updater.schedule

        ui.analyseButton.connect("clicked()", lambda: self.start_task(self._analyse()))
        ui.updateButton.connect("clicked()", lambda: self.start_task(self._update()))
        ui.sampleButton.connect("clicked()", self.use_sample)
        ui.pyradiomicsButton.connect("clicked()", lambda: self.start_task(self._install_pyradiomics()))
        ui.seriesButton.connect("clicked()", lambda: self.start_task(self._list_series()))
        ui.cancelButton.connect("clicked()", self._cancel_tasks)
        ui.signButton.connect("clicked()", lambda: self.start_task(self._sign_off()))
        ui.applySettingsButton.connect("clicked()", lambda: self.start_task(self._apply_settings()))
        ui.othersButton.connect("clicked()", lambda: self.start_task(self._load_auxiliary_series()))
        ui.reportButton.connect("clicked()", lambda: self.start_task(self._open_report(layout.REPORT)))
        ui.pdfButton.connect("clicked()", lambda: self.start_task(self._open_report(layout.PDF)))
        ui.exportButton.connect("clicked()", lambda: self.start_task(self._export(exports.export_dicom)))
        ui.sendButton.connect("clicked()", lambda: self.start_task(self._export(exports.send_to_pacs)))
        ui.revealButton.connect("clicked()", lambda: self.start_task(self._reveal_lesions()))
        ui.drawZonesButton.connect("clicked()", lambda: self.start_task(self._draw_zones()))
        ui.loadZonesButton.connect("clicked()", self._load_zones)
        ui.saveButton.connect("clicked()", lambda: self.start_task(self._save_result()))
        ui.studySection.connect("contentsCollapsed(bool)", lambda _collapsed: self._refresh())
        ui.analysisCombo.connect("currentIndexChanged(int)", lambda _index: self._on_analysis_selected())

        # A volume has its name and its patient only a moment after it is added.
        self._scene_timer = qt.QTimer()
        self._scene_timer.setSingleShot(True)
        self._scene_timer.connect("timeout()", self._sync_with_scene)
        scene = slicer.mrmlScene
        for event in (scene.StartCloseEvent, scene.StartImportEvent):
            self.addObserver(scene, event, lambda *_event: self._on_scene_replacing())
        # The volume selectors rebuild their lists on these events, and lose their choice. Run after them.
        for event in (scene.EndCloseEvent, scene.EndImportEvent):
            self.addObserver(scene, event, lambda *_event: self._on_scene_replaced(), priority=-1)
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent):
            self.addObserver(scene, event, lambda *_event: self._scene_timer.start(100))
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._on_node_removing)
        self._volumes: set[str] = set()
        self._is_reopened = False
        self._on_scene_replaced()

    def add_section(self, section: Ui) -> None:
        """Put a collapsed section under More, above the result folder and the settings."""
        sections = self.ui.moreSection.layout()
        sections.insertWidget(sections.indexOf(self.ui.saveSection), section)

    def exit(self) -> None:
        self.auto_updater.set_paused(True)

    def enter(self) -> None:
        self.widget.setFocus()
        self.auto_updater.set_paused(False)
        self.logic.autosave.flush()
        if self.inputs.get_selection().source_type == "database" and not self.runner.is_busy:
            self.inputs.list_studies()
        self._sync_with_scene()
        self.warm_up()

    def close(self) -> None:
        self.findings.shortcuts.close()
        self.removeObservers()
        self.view_filter.set_analysis(None)
        self._auto_show_guard.set_active(False)
        self._scene_timer.stop()
        self.runner.cancel()
        self.auto_updater.cancel()
        self._warm_up_runner.cancel()
        self.follow_up.close()
        self.logic.close()
        self.worklist.close()

    def use_sample(self) -> None:
        self.start_task(self._use_sample())

    def open_path(self, source_type: str, path: str) -> None:
        """Select a DICOM directory or zip (`source_type` "folder"), or open a result ("result")."""
        if source_type == "result":
            self._run_action(
                lambda: self.current.select_analysis(self.logic.open_result(Path(path).absolute()))
            )
            self.warm_up()
        else:
            self.start_task(self._read_directory(path))

    def start_task(self, steps: Steps[None]) -> None:
        """Run `steps` once the background update has ended: the worker takes one job at a time."""

        def wait_and_run() -> Steps[None]:
            while self.auto_updater.is_running:
                yield _("Measuring your edits"), None
            yield from steps

        self._run_action(lambda: self.runner.start(wait_and_run()))
        self._show_progress((_("Starting"), None))

    def _cancel_tasks(self) -> None:
        if self.auto_updater.is_running:  # The foreground task is waiting for it.
            self.auto_updater.cancel()
        self.runner.cancel()

    def _run_action(self, action: Callable[[], None]) -> None:
        show_text(self.ui.noteLabel, "")
        try:
            action()
        except Exception as error:
            self._show_error(to_user_error(error))
        else:
            self._show_error(None)

    def ensure_ready(self) -> Steps[None]:
        self._warm_up_runner.cancel()
        if note := (yield from self.logic.installer.ensure_ready()):
            show_text(self.ui.noteLabel, note)

    def warm_up(self) -> None:
        """Start the worker in advance, if that needs no confirmation or installation."""

        def steps() -> Steps[None]:
            if (yield from self.logic.installer.is_ready()) and not self.runner.is_busy:
                self.logic.worker.warm_up()

        if not self._warm_up_runner.is_busy and (
            self.current.analysis or self.inputs.get_selection().is_complete()
        ):
            self._warm_up_runner.start(steps())

    def _use_sample(self) -> Steps[None]:
        yield from self.ensure_ready()
        yield from self._read_directory(str((yield from self.logic.write_sample())))

    def _read_directory(self, path: str) -> Steps[None]:
        self.logic.sources.clear_cache()
        self.inputs.set_selection(Selection("folder", location=path))
        self.current.reset_study()
        self._refresh()
        yield from self.ensure_ready()
        yield from self._identify()
        self.logic.worker.warm_up()

    def _identify(self) -> Steps[None]:
        study = yield from self.logic.sources.identify(self.inputs.get_selection())
        self.current.check_identity(study.identity)

    def _list_series(self) -> Steps[None]:
        yield from self.ensure_ready()
        self.inputs.show_series((yield from self.logic.sources.list_series(self.inputs.get_selection())))

    def _analyse(self, zones: Path | None = None) -> Steps[None]:
        selection = self.inputs.get_selection()
        yield from self.ensure_ready()
        clinical = self.inputs.get_clinical()
        yield from self.logic.ensure_backbones()
        if selection.source_type == "folder":
            yield from self._identify()
        self._is_analysing = True  # A new analysis can renumber the lesions, so none may be scored meanwhile.
        try:
            self._refresh()
            self.current.select_analysis((yield from self.logic.analyse(selection, clinical, zones)))
        finally:
            self._is_analysing = False

    def _draw_zones(self) -> Steps[None]:
        node = yield from self.logic.prepare_manual_zones(self.inputs.get_selection())
        t2 = manual_zones.get_t2(node)
        reading_views.open_reading_layout([t2, None, None])
        node.SetDisplayVisibility(True)
        self._refresh()
        open_editor(node, t2, node.GetSegmentation().GetNthSegmentID(0))
        show_text(self.ui.noteLabel, _("Outline both zones in Segment Editor, come back, and press Analyse."))

    def _load_zones(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(self.widget, _("A mask of the zones")):
            self.start_task(self._analyse(Path(path)))

    def _reveal_lesions(self) -> Steps[None]:
        yield _("Loading the lesions"), None
        self.logic.reveal_lesions(self.findings.analysis)
        self.current.show_measurement(self.findings.analysis)

    def _update(self) -> Steps[None]:
        analysis = self.findings.analysis
        yield from self._ensure_models()
        self.auto_updater.errors.pop(analysis, None)
        yield from self.logic.update(analysis)
        self.current.show_measurement(analysis)

    def _measure_pending_edits(self) -> Steps[None]:
        analysis = self.findings.analysis
        self.logic.check_not_superseded(analysis)
        self.logic.save_edits(analysis)
        if analysis.is_pending:
            yield from self._update()

    def _apply_settings(self) -> Steps[None]:
        self.logic.adopt_settings(self.findings.analysis)
        yield from self._update()

    def _sign_off(self) -> Steps[None]:
        """Measure first, so that the reader confirms the categories that will be signed."""
        analysis = self.findings.analysis
        reader, reason = self._sign_off_panel.get_signer()
        self.logic.check_not_superseded(analysis)
        yield from self._update()
        if analysis.result["signed_off"]:
            raise UserError(_("This read is signed off already, and has not changed since."))
        self._refresh()
        confirm_signature(analysis, reader, reason)
        yield from self.logic.sign(analysis, reader, reason)
        self._sign_off_panel.remember_reader(reader)
        self.current.show_measurement(analysis)

    def _ensure_models(self) -> Steps[None]:
        yield from self.ensure_ready()
        yield from self.logic.ensure_backbones(self.findings.analysis)

    def _load_auxiliary_series(self) -> Steps[None]:
        analysis = self.findings.analysis
        yield from self.ensure_ready()
        errors = yield from self.logic.load_auxiliary_series(analysis)
        if analysis.state.auxiliary_titles:
            self._refresh()
            self._auxiliary_panel.show_in_view()
        elif not errors:
            errors = [_("The study has no other series.")]
        show_text(self.ui.noteLabel, "\n".join(errors))

    def _export(self, export: Callable[[Logic, Analysis], Steps[str]]) -> Steps[None]:
        analysis = self.findings.analysis
        yield from self._ensure_models()
        try:
            show_text(self.ui.noteLabel, (yield from export(self.logic, analysis)))
        finally:
            if analysis.is_in_scene():
                self.current.show_measurement(analysis)

    def _install_pyradiomics(self) -> Steps[None]:
        show_text(self.ui.noteLabel, (yield from self.logic.installer.offer_pyradiomics()))

    def _open_report(self, name: str) -> Steps[None]:
        yield from self._measure_pending_edits()
        report = exports.find_report(self.logic, self.findings.analysis, name)
        if not qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(report))):
            raise UserError(_("No program could open {file}.").format(file=report))

    def _save_result(self) -> Steps[None]:
        analysis, anonymous = self.findings.analysis, self.ui.anonymousBox.checked
        if parent := qt.QFileDialog.getExistingDirectory(self.widget, _("Save the result folder in")):
            yield from self._measure_pending_edits()
            if anonymous:
                yield from self._ensure_models()
            target = yield from exports.save_copy(self.logic, analysis, Path(parent), is_anonymous=anonymous)
            show_text(self.ui.noteLabel, _("Saved as {folder}").format(folder=target))

    def _on_selection_changed(self) -> None:
        if not (self._is_replacing or slicer.mrmlScene.IsBatchProcessing()):
            self._run_action(self.current.sync_selection)
            self.warm_up()

    def _on_edited(self, analysis: Analysis) -> None:
        self.logic.autosave.watch(self.logic.get_analyses())
        self.logic.autosave.schedule(analysis)
        self.logic.autosave.flush()

    def _on_auto_update(self, measured: Analysis | None) -> None:
        if measured:
            if measured is self.current.analysis:  # An earlier refusal no longer describes this read.
                self._error = None
            self.current.show_measurement(measured)
        if not self._is_replacing:
            self._refresh()

    def _on_analysis_selected(self) -> None:
        for analysis in self.logic.get_analyses():
            if analysis.record.GetID() == get_combo_key(self.ui.analysisCombo):
                self.current.select_analysis(analysis)
        show_text(self.ui.noteLabel, "")
        self._show_error(None)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_removing(self, _scene: Node, _event: str, node: Node) -> None:
        self.inputs.deselect_node(node)

    def _on_scene_replacing(self) -> None:
        self._is_replacing = True
        self.runner.cancel()
        self.auto_updater.cancel()
        self.logic.autosave.flush()

    def _on_scene_replaced(self) -> None:
        self.logic.sources.clear_cache()
        self._run_action(self.current.load)
        self._is_replacing = False
        self._volumes, self._is_reopened = set(), True
        self._scene_timer.start(100)

    def _sync_with_scene(self) -> None:
        """Handle a reopened scene's views, a deleted analysis, and newly added volumes."""
        if self.runner.is_busy or slicer.mrmlScene.IsBatchProcessing():
            self._scene_timer.start(100)
            return
        volumes = {node.GetID() for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")}
        added, self._volumes = volumes - self._volumes, volumes
        analysis = self.current.analysis
        if self._is_reopened and analysis and analysis.is_in_scene():
            self.findings.views.sync_overlay()
        self._is_reopened = False
        was_deleted = analysis and not analysis.is_in_scene()
        if was_deleted or (added and not analysis and self.inputs.guess_volumes()):
            self._on_selection_changed()
        else:
            self._refresh()

    def _show_error(self, error: UserError | None) -> None:
        self._error = error
        self._refresh()

    def _show_progress(self, progress: Progress) -> None:
        label, fraction = progress
        self.ui.stageLabel.text = label
        self.ui.progressBar.maximum = 0 if fraction is None else 100
        self.ui.progressBar.value = round(100 * (fraction or 0))

    def _refresh(self) -> None:
        ui, current, is_idle = self.ui, self.current, not self.runner.is_busy
        selection, analyses = self.inputs.get_selection(), self.logic.get_analyses()
        analysis = current.analysis if current.analysis in analyses else None
        self.view_filter.set_analysis(analysis)
        self._auto_show_guard.set_active(analysis is not None or any(reading_views.get_background_ids()))
        auto_error = self.auto_updater.errors.get(analysis) if analysis and analysis.is_pending else None
        error = self._error or current.selection_error or auto_error
        show_text(ui.patientLabel, current.get_caption())
        self._text.refresh(current.get_caption(), is_idle)
        show_text(ui.problemLabel, str(error or ""))
        ui.zonesBox.visible = error is not None and "no_prostate" in error.codes
        ui.detailsText.plainText = error.details if error else ""
        ui.detailsSection.visible = bool(error and error.details)
        ui.progressBox.visible = not is_idle
        for box in (ui.inputsBox, ui.overridesBox, ui.highBEdit, ui.analysesBox, ui.pyradiomicsButton):
            box.enabled = is_idle
        ui.findingsSection.enabled = not self._is_analysing
        ui.clinicalBox.enabled = is_idle or (analysis is not None and not self._is_analysing)
        if analysis is not self._shown_analysis:
            if analysis:
                deselect_other_study(analysis)
                self.widget.setFocus()  # Collapsing the section would move the focus into the PSA field.
            self._shown_analysis, ui.studySection.collapsed = analysis, analysis is not None
        ui.analyseButton.visible = selection.source_type != "result" and not (
            analysis and ui.studySection.collapsed
        )
        ui.analyseButton.enabled = is_idle and selection.is_complete() and not current.selection_error
        ui.seriesButton.enabled = selection.is_complete()
        for name in ("update", "sign", "report", "pdf", "export", "send", "save", "others", "reveal"):
            getattr(ui, f"{name}Button").enabled = is_idle
        self._auxiliary_panel.show(analysis, can_load=selection.source_type in ("folder", "database"))
        is_scheduled = self.auto_updater.is_scheduled(analysis)
        is_blinded = analysis is not None and analysis.state.is_blinded
        ui.pendingBox.visible = (
            bool(analysis and analysis.is_pending) and is_idle and not (is_scheduled or is_blinded)
        )
        ui.activityLabel.text = _("Measuring…") if is_scheduled and analysis and analysis.is_pending else ""
        ui.applySettingsButton.enabled = is_idle and analysis is not None
        self._sign_off_panel.show_status()
        ui.unpointButton.visible = bool(analysis and analysis.get_missed_points())
        ui.keptEdit.text = str(analysis.directory) if analysis else ""

        titles = {other.record.GetID(): other.get_title() for other in analyses}
        prompt = {} if analysis else {"": _("Choose an analysis")}
        fill_combo(ui.analysisCombo, prompt | titles, analysis.record.GetID() if analysis else "")
        ui.analysesBox.visible = any(other is not analysis for other in analyses)
        for callback in self.refresh_callbacks:
            callback()

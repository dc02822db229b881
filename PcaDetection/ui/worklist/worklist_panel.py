"""The worklist: a directory's results, Next patient, background analysis and deletion."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import qt
import slicer
from pcadetect.contract import layout
from slicer.i18n import tr as _

from PcaDetection.backend.directories import RESOURCES
from PcaDetection.backend.task import Steps, to_user_error
from PcaDetection.errors import UserError
from PcaDetection.mrml import nodes
from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.selection import Selection
from PcaDetection.mrml.worklist.catalog import Catalog, Row
from PcaDetection.mrml.worklist.claims import RENEWAL_SECONDS
from PcaDetection.mrml.worklist.deletion import delete_result
from PcaDetection.ui.widgets import detach_widget, show_text
from PcaDetection.ui.worklist.background import BackgroundQueue, find_studies
from PcaDetection.ui.worklist.claim_keeper import ClaimKeeper
from PcaDetection.ui.worklist.table import WorklistTable, get_status_labels

if TYPE_CHECKING:
    from PcaDetection.ui.panel import Panel


class WorklistPanel:
    def __init__(self, panel: "Panel") -> None:
        self._panel, self._logic = panel, panel.logic
        self.section = slicer.util.loadUI(str(RESOURCES / "UI" / "Worklist.ui"))
        self.ui = ui = slicer.util.childWidgetVariables(self.section)
        self.directory: Path | None = None
        self.catalog = Catalog()
        self.queue = BackgroundQueue(self._logic.settings, self.catalog, self.scan_directory)
        self.claim_keeper = ClaimKeeper(panel, ui.claimLabel)
        self.table = WorklistTable(ui.worklistTable, ui.searchEdit, self._show_selection)
        self._rows: list[Row] = []
        self._readers: dict[Path, str] = {}
        self._opened: list[Analysis] = []
        """The analyses that this list loaded, and removes from the scene again."""
        self._visited_paths: set[Path] = set()
        self._open_errors: dict[Path, str] = {}
        self._shown_state: object = None

        panel.ui.studySection.layout().insertWidget(0, self.section)
        main_layout = panel.widget.layout()
        main_layout.insertWidget(
            main_layout.indexOf(panel.ui.patientLabel) + 1, detach_widget(ui.claimLabel, self.section)
        )
        panel.ui.exportLayout.addWidget(detach_widget(ui.nextAfterSigningButton, self.section))
        for button in (ui.nextButton, ui.nextAfterSigningButton):
            button.connect("clicked()", lambda: self._start_action(self._open_next))
        ui.openButton.connect("clicked()", self._open_selected)
        ui.worklistTable.connect("cellDoubleClicked(int,int)", lambda _row, _column: ui.openButton.click())
        ui.deleteButton.connect("clicked()", self._delete_selected)
        ui.directoryButton.connect("clicked()", self._choose_directory)
        ui.addButton.connect("clicked()", lambda: panel.start_task(self._add_studies()))
        ui.stopButton.connect("clicked()", self._stop_queue)
        self.section.connect("contentsCollapsed(bool)", self._on_collapsed)
        panel.ui.blindedBox.connect("toggled(bool)", lambda _checked: self._refresh())
        panel.refresh_callbacks.append(self._refresh)
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", lambda: self.scan_directory() if self._is_on_screen() else None)
        self._timer.start(1000 * RENEWAL_SECONDS)

    def close(self) -> None:
        self._timer.stop()
        self.queue.cancel()
        self.claim_keeper.close()

    def open_directory(self, directory: Path | None) -> None:
        self.directory, self._visited_paths, self._open_errors = directory, set(), {}
        self.ui.directoryEdit.text, self.ui.searchEdit.text = str(directory or ""), ""
        self.ui.nextAfterSigningButton.visible = directory is not None
        self.scan_directory()

    def scan_directory(self) -> None:
        self._rows, self._readers, problem = [], {}, ""
        if directory := self.directory:
            try:
                rows = [*self.catalog.iterate_rows(directory)] if directory.exists() else []
                self._readers = self.claim_keeper.claims.find_other_readers(directory)
            except Exception as error:
                rows, problem = [], str(to_user_error(error))
            self._rows = [
                replace(row, status="failed", problem=self._open_errors[row.path])
                if row.path in self._open_errors
                else row
                for row in (*rows, *self.queue.get_rows(directory))
            ]
        counts, labels = Counter[str](row.status for row in self._rows), get_status_labels()
        summary = ", ".join(f"{labels[name]}: {counts[name]}" for name in labels if name in counts)
        self.ui.countLabel.text = problem or summary or _("This folder holds no results.")
        self.ui.stopButton.visible = self.queue.waiting_count > 0
        self.table.set_rows(self._rows, self._readers, is_blinded=self._is_blinded())

    def _is_blinded(self) -> bool:
        analyses = self._logic.get_analyses()
        return self._logic.settings.blinded or any(analysis.state.is_blinded for analysis in analyses)

    def _is_on_screen(self) -> bool:
        return not (self.section.collapsed or self._panel.ui.studySection.collapsed)

    def _refresh(self) -> None:
        is_idle = not self._panel.runner.is_busy
        self.section.enabled = self.ui.nextAfterSigningButton.enabled = is_idle
        analysis = self._panel.current.analysis
        # Each measurement replaces `analysis.result`.
        state = self._is_on_screen(), self._is_blinded(), analysis and id(analysis.result)
        if state != self._shown_state:
            self._shown_state = state
            if self._is_on_screen():
                self.scan_directory()

    def _on_collapsed(self, is_collapsed: bool) -> None:
        if not is_collapsed and self.directory is None:
            self.open_directory(self._logic.settings.get_results_path())
        self._refresh()

    def _show_selection(self) -> None:
        row, lines = self.table.selected, []
        self.ui.openButton.enabled = self.ui.deleteButton.enabled = bool(row and row.is_result)
        if row:
            lines = [str(row.identity) if row.identity else row.path.name, row.problem]
            if not row.is_fully_assessed:
                lines.append(_("⚠ Not fully assessed, so a lesion can be hidden."))
            if row.path in self._readers:
                lines.append(_("In use by {reader}.").format(reader=self._readers[row.path]))
        show_text(self.ui.selectionLabel, "\n".join(filter(None, lines)))

    def _choose_directory(self) -> None:
        if path := qt.QFileDialog.getExistingDirectory(self.section, _("A folder of results, or a batch")):
            self.open_directory(Path(path).absolute())

    def _start_action(self, action: Callable[[], None]) -> None:
        """Run `action` as a task, so that a running measurement ends first."""

        def steps() -> Steps[None]:
            yield from ()
            action()

        self._panel.start_task(steps())

    def _open_selected(self) -> None:
        if row := self.table.selected:
            self._start_action(lambda: self._open_result(row.path))

    def _open_next(self) -> None:
        """Open the next new or draft result in the displayed order. Those not yet opened come first."""
        self.scan_directory()
        analysis, rows = self._panel.current.analysis, self.table.rows
        own_paths = (
            {analysis.directory, *map(Path, analysis.state.previous_directories)} if analysis else set()
        )
        start = next((index for index, row in enumerate(rows) if row.path in own_paths), 0)
        candidates = [
            row.path
            for row in rows[start:] + rows[:start]
            if row.status in ("new", "draft")
            and not (row.problem or row.path in own_paths or row.path in self._readers)
        ]
        if candidates:
            self._open_result(min(candidates, key=self._visited_paths.__contains__))
        elif any(row.status == "waiting" for row in rows):
            raise UserError(_("The next study is still being analysed."))
        else:
            message = _("No other new or draft result is free. {counts}.")
            if self.ui.searchEdit.text.strip():
                message = _("No other new or draft result that matches the search is free. {counts}.")
            show_text(self._panel.ui.noteLabel, message.format(counts=self.ui.countLabel.text.rstrip(".")))

    def _open_result(self, directory: Path) -> None:
        """Replace the list's previous result in the scene. If its edits cannot be saved, it stays open."""
        analyses = self._logic.get_analyses()
        previous = [analysis for analysis in self._opened if analysis in analyses]
        for analysis in analyses:
            self._logic.save_edits(analysis)
        for analysis in previous:
            if not (analysis.directory / layout.RESULT).is_file():  # The scene holds the only copy.
                self._logic.ensure_directory(analysis)
        try:
            opened = self._logic.open_result(directory)
        except Exception as error:
            self._open_errors[directory] = str(user_error := to_user_error(error))
            self.scan_directory()
            raise user_error from None
        self._open_errors.pop(directory, None)
        self._visited_paths.add(directory)
        self._panel.current.select_analysis(opened)
        self._opened = [opened] if opened in previous or opened not in analyses else []
        notes = [row.problem for row in self._rows if row.path == directory and row.status != "failed"]
        for analysis in (analysis for analysis in previous if analysis is not opened):
            if analysis.state.previous_directories:
                message = _("The previous result was changed elsewhere, so your read of it is in {folder}.")
                notes.append(message.format(folder=analysis.directory))
            self._remove_analysis(analysis)
        show_text(self._panel.ui.noteLabel, "\n".join(filter(None, notes)))
        self.table.select_path(directory)
        self._panel.warm_up()

    def _remove_analysis(self, analysis: Analysis) -> None:
        with slicer.util.RenderBlocker():
            nodes.remove_analysis(analysis)
        self._logic.rescan_scene()

    def _delete_selected(self) -> None:
        if row := self.table.selected:
            self._start_action(lambda: self._delete_result(row.path))

    def _delete_result(self, directory: Path) -> None:
        self._logic.autosave.flush()
        try:
            if not delete_result(directory, self.claim_keeper.claims):
                return
            # An analysis that stayed in the scene would write the result again at its next edit.
            for analysis in self._logic.get_analyses():
                if analysis.directory.resolve() == directory.resolve():
                    if analysis is self._panel.current.analysis:
                        self._panel.inputs.set_selection(Selection("result"))
                        self._panel.current.sync_selection()
                    self._remove_analysis(analysis)
        finally:
            self.scan_directory()

    def _add_studies(self) -> Steps[None]:
        caption = _("A folder with a subfolder or zip file for each study")
        if not (path := qt.QFileDialog.getExistingDirectory(self.section, caption)):
            return
        assert self.directory
        if (source := Path(path).absolute()) == self.directory:
            raise UserError(_("That is the folder of results. Choose the one that holds the DICOM studies."))
        yield from self._panel.ensure_ready()
        yield from self._logic.ensure_backbones()
        rows = yield from find_studies(source)
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.queue.add_studies([row for row in rows if row.path != self.directory], self.directory)
        self.scan_directory()

    def _stop_queue(self) -> None:
        self.queue.cancel()
        self.scan_directory()

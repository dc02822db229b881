"""The findings: the summary, the lesion list, and the reader's decisions and corrections."""

from collections.abc import Callable
from functools import partial

import qt
import slicer
from pcadetect.contract.pirads import CATEGORY_COLOURS

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.entries import ACCEPTED, INDEX_LESION, STUDY, YES
from PcaDetection.ui.reading.details_panel import DetailsPanel
from PcaDetection.ui.reading.entry_fields import bind_study_fields
from PcaDetection.ui.reading.lesion_card import LesionCard
from PcaDetection.ui.reading.shortcuts import FocusAwareShortcuts, create_shortcut
from PcaDetection.ui.reading.signing import SignOffPanel
from PcaDetection.ui.reading.view_controls import ViewControls
from PcaDetection.ui.segment_editor import open_editor
from PcaDetection.ui.widgets import Ui, block_signals, fill_table, show_text
from PcaDetection.views import display, formatting, scene
from PcaDetection.views.live_reading import LesionReading, LiveReading

_MAX_VISIBLE_ROWS = 4
_LESION_TAB, _STUDY_TAB = range(2)
_SECTOR_COLUMN, _CATEGORY_COLUMN = 1, 5


class FindingsPanel:
    def __init__(
        self,
        ui: Ui,
        sign_off: SignOffPanel,
        on_edit: Callable[[Analysis], None],
        on_typing: Callable[[Analysis], None],
    ) -> None:
        """`on_edit` is called after a discrete change of the analysis, `on_typing` after each entry."""
        self._ui, self._sign_off = ui, sign_off
        self._on_edit, self._on_typing = on_edit, on_typing
        self._analysis: Analysis | None = None
        self._selected_id: int | None = None
        self._selects_new_lesion = False
        self.reading = LiveReading([], None, None)
        self.views = ViewControls(ui)
        self.card = LesionCard(ui, self._set_entry)
        self._details = DetailsPanel(ui)
        self._study_fields = bind_study_fields(
            ui, lambda name, text: self._set_entry(f"{STUDY}.{name}", text)
        )
        ui.lesionTable.connect("itemSelectionChanged()", self._on_row_selected)
        ui.lesionTable.connect("cellClicked(int,int)", lambda _row, _column: self._on_row_selected())
        ui.rejectButton.connect("clicked()", self._toggle_rejection)
        ui.acceptButton.connect("clicked()", self._toggle_acceptance)
        ui.pointButton.connect("clicked()", self._place_point)
        ui.unpointButton.connect(
            "clicked()", lambda: self.analysis.get_node("missed").RemoveAllControlPoints()
        )
        ui.editLesionsButton.connect("clicked()", lambda: self._open_editor("lesions"))
        ui.editZonesButton.connect("clicked()", lambda: self._open_editor("zones"))
        self.shortcuts = FocusAwareShortcuts(ui.findingsSection, self._get_key_actions(), ui.lesionTable)
        self._sign_shortcut = create_shortcut(
            ui.findingsSection,
            "Ctrl+Return",
            lambda: ui.signButton.click() if ui.signButton.visible else None,
        )

    @property
    def analysis(self) -> Analysis:
        assert self._analysis is not None
        return self._analysis

    @property
    def selected(self) -> LesionReading | None:
        return self.reading.find_lesion(self._selected_id)

    def show(self, analysis: Analysis | None) -> None:
        ui, previous_ids = self._ui, {lesion.id for lesion in self.reading.lesions}
        if self._analysis and analysis is not self._analysis:
            _cancel_placement()
        is_same, self._analysis = analysis is self._analysis, analysis
        ui.findingsSection.visible = analysis is not None
        self.views.show(analysis)
        self._details.show(analysis)
        if analysis is None:
            self.reading = LiveReading([], None, None)
            self._sign_off.show(None, self.reading)
            return
        result, is_blinded = analysis.visible_result, analysis.state.is_blinded
        ui.summaryLabel.text = result["summary"]
        show_text(ui.warningsLabel, formatting.format_warnings(result))
        ui.measurementsLabel.text = formatting.format_measurements(result)
        ui.revealButton.visible = is_blinded
        ui.entryTabs.visible = ui.signBox.visible = ui.editLesionsButton.visible = not is_blinded

        self.reading = LiveReading.from_analysis(analysis)
        new_ids = [lesion.id for lesion in self.reading.lesions if lesion.id not in previous_ids]
        if not (is_same and self.selected):
            self._selected_id, self._selects_new_lesion = None, False
            self._select_lesion(self._find_undecided() or next(iter(self.reading.lesions), None))
        elif new_ids and self._selects_new_lesion:
            self._select_lesion(self.reading.find_lesion(new_ids[-1]))
        else:
            self._show_selection()

    def _show_selection(self) -> None:
        lesion = self.selected.measured if self.selected else None
        self.views.set_lesion(lesion)
        self._details.show_predictions(self.analysis.visible_result, lesion)
        self._show_entries()

    def _show_entries(self) -> None:
        analysis = self.analysis
        self.reading, entries = LiveReading.from_analysis(analysis), analysis.get_entries()
        self._show_table()
        self._ui.entryTabs.setTabEnabled(_LESION_TAB, self.selected is not None)
        self.card.show(analysis, self.selected, self.reading.index_id)
        self._study_fields.show(analysis, lambda name: entries.get(f"{STUDY}.{name}", ""))
        self._sign_off.show(analysis, self.reading)

    def _show_table(self) -> None:
        table, lesions = self._ui.lesionTable, self.reading.lesions
        rows = [formatting.build_lesion_row(lesion, self.reading.index_id) for lesion in lesions]
        table.visible = bool(rows)
        with block_signals(table):
            fill_table(table, formatting.get_lesion_columns(), rows)
            table.horizontalHeader().setSectionResizeMode(_SECTOR_COLUMN, qt.QHeaderView.Stretch)
            row_height = table.horizontalHeader().sizeHint.height()
            for row, lesion in enumerate(lesions):
                table.setRowHeight(row, row_height)
                table.item(row, _SECTOR_COLUMN).setToolTip(", ".join(lesion.sectors))
                if lesion.category.value and not lesion.is_rejected:
                    cell = table.item(row, _CATEGORY_COLUMN)
                    cell.setBackground(qt.QBrush(qt.QColor(CATEGORY_COLOURS[lesion.category.value])))
                    cell.setForeground(qt.QBrush(qt.QColor("black")))
                if lesion.id == self._selected_id:
                    table.setCurrentCell(row, 0)
            visible_height = table.rowHeight(0) * min(len(rows), _MAX_VISIBLE_ROWS)
            table.setFixedHeight(row_height + visible_height + 2 * table.frameWidth)

    def _set_entry(self, key: str, text: str) -> None:
        if self._analysis:
            self._selects_new_lesion = False
            self._analysis.set_entry(key, text)
            self._on_typing(self._analysis)
            self._show_entries()

    def _select_lesion(self, lesion: LesionReading | None) -> None:
        self._selected_id, self._selects_new_lesion = lesion.id if lesion else None, False
        self._show_selection()
        self._ui.entryTabs.currentIndex = _LESION_TAB if lesion else _STUDY_TAB

    def _go_to_lesion(self, lesion: LesionReading) -> None:
        self._select_lesion(lesion)
        self.views.jump_to_lesion()

    def _on_row_selected(self) -> None:
        if (row := self._ui.lesionTable.currentRow()) >= 0:
            self._go_to_lesion(self.reading.lesions[row])

    def _move_selection(self, step: int) -> None:
        if self.selected:
            lesions = self.reading.lesions
            self._go_to_lesion(lesions[(lesions.index(self.selected) + step) % len(lesions)])

    def _find_undecided(self) -> LesionReading | None:
        """Return the next undecided lesion after the selected one, wrapping around."""
        undecided = [lesion for lesion in self.reading.lesions if not lesion.is_decided]
        return min(undecided, key=lambda lesion: lesion.id <= (self._selected_id or 0), default=None)

    def _toggle_rejection(self) -> None:
        assert self.selected
        self._record_decision(is_accepted=False, is_rejected=not self.selected.is_rejected)

    def _toggle_acceptance(self) -> None:
        assert self.selected
        self._record_decision(is_accepted=not self.selected.is_accepted, is_rejected=False)

    def _record_decision(self, *, is_accepted: bool, is_rejected: bool) -> None:
        """Store the decision on the selected lesion, and go on to the next one or to the study's entries."""
        analysis, lesion_id = self.analysis, self._selected_id
        assert lesion_id is not None
        others = set(analysis.state.rejected) - {lesion_id}
        analysis.state.rejected = sorted(others | {lesion_id} if is_rejected else others)
        if is_rejected and analysis.get_entries().get(INDEX_LESION) == str(lesion_id):
            analysis.set_entry(INDEX_LESION, "")
        self._set_entry(f"{lesion_id}.{ACCEPTED}", YES if is_accepted else "")
        display.show_rejections(analysis)
        if is_accepted or is_rejected:
            if lesion := self._find_undecided():
                self._go_to_lesion(lesion)
            elif all(lesion.category.value for lesion in self.reading.kept):
                self._ui.entryTabs.currentIndex = _STUDY_TAB
        self._on_edit(analysis)

    def _place_point(self) -> None:
        self.views.ensure_views()
        points = scene.ensure_points_node(self.analysis)
        self._on_edit(self.analysis)
        self._selects_new_lesion = True
        application = slicer.app.applicationLogic()
        application.GetSelectionNode().SetReferenceActivePlaceNodeClassName(points.GetClassName())
        application.GetSelectionNode().SetActivePlaceNodeID(points.GetID())
        application.GetInteractionNode().SwitchToSinglePlaceMode()

    def _open_editor(self, role: str) -> None:
        self.views.ensure_views()
        node = self.analysis.get_node(role)
        if node is None:
            node = scene.ensure_segmentation(self.analysis, role)
            self._on_edit(self.analysis)
        segment_id = self.analysis.find_segment_id(role, self._selected_id) if role == "lesions" else None
        open_editor(node, self.analysis.t2, segment_id)

    def _get_key_actions(self) -> dict[str, Callable[[], None]]:
        actions: dict[str, Callable[[], None]] = {
            "N": partial(self._move_selection, 1),
            "P": partial(self._move_selection, -1),
            "M": lambda: None if self.analysis.is_signed else self._place_point(),
        }
        set_score = self.card.set_lesion_entry
        card_actions = {
            "A": partial(self._record_decision, is_accepted=True, is_rejected=False),
            "D": partial(self._record_decision, is_accepted=False, is_rejected=True),
            "+": partial(set_score, "dce", "positive"),
            "-": partial(set_score, "dce", "negative"),
            **{key: partial(set_score, "dwi", key) for key in "12345X"},
            **{f"Alt+{key}": partial(set_score, "t2", key) for key in "12345X"},
        }
        return actions | {key: partial(self._run_on_card, action) for key, action in card_actions.items()}

    def _run_on_card(self, action: Callable[[], None]) -> None:
        """A key changes only a card that is on screen, and does not start the amendment of a signed read."""
        if self.selected and self._ui.lesionTab.visible and not self.analysis.is_signed:
            action()


def _cancel_placement() -> None:
    """Leave place mode, or a click on the next patient's images would add a lesion to the previous one."""
    application = slicer.app.applicationLogic()
    application.GetInteractionNode().SwitchToViewTransformMode()
    application.GetSelectionNode().SetActivePlaceNodeID(None)

"""The follow-up section: choosing priors, comparing with one, correcting matches and assigning PRECISE."""

import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qt
import slicer
from pcadetect.contract import layout, priors
from pcadetect.contract.choices import STUDY_ENTRIES
from slicer.i18n import tr as _

from PcaDetection.backend.directories import RESOURCES
from PcaDetection.backend.task import Runner, Steps
from PcaDetection.dialogs import confirm_action
from PcaDetection.errors import UserError
from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.entries import STUDY
from PcaDetection.mrml.worklist.catalog import Row
from PcaDetection.ui.reading.entry_fields import BLANK, EntryFields
from PcaDetection.ui.widgets import detach_widget, fill_combo, fill_table, get_combo_key, show_text
from PcaDetection.ui.worklist.table import get_status_labels
from PcaDetection.views import prior_table, prior_views, reading_views
from PcaDetection.views.prior_table import Comparison

if TYPE_CHECKING:
    from PcaDetection.ui.panel import Panel

_RESULTS_PER_STEP = 100
_CHANGE_COLUMN = 3


class FollowUpPanel:
    def __init__(self, panel: "Panel") -> None:
        self._panel = panel
        self.section = slicer.util.loadUI(str(RESOURCES / "UI" / "FollowUp.ui"))
        self.ui = ui = slicer.util.childWidgetVariables(self.section)
        self._analysis: Analysis | None = None
        """None during a blinded read too: a match, a site or a change would reveal the model's lesions."""
        self._result: dict[str, Any] | None = None
        self._offers: list[Row] = []
        self._rows: list[prior_table.TableRow] = []
        self.search_runner = Runner(lambda _progress: None, lambda _error: None)
        self._fields = EntryFields(self._set_entry)
        choices = {str(score): label for score, label in STUDY_ENTRIES["precise"].choices.items()}
        self._fields.bind_combo("precise", ui.preciseCombo, BLANK | choices)
        ui.repeatabilityLabel.text = prior_table.describe_repeatability()

        panel.ui.moreSection.layout().insertWidget(0, self.section)
        panel.ui.viewsLayout.addWidget(detach_widget(ui.priorsButton, self.section))
        ui.priorsButton.connect("clicked()", self._open_section)
        ui.addOfferButton.connect("clicked()", lambda: self._add_prior(get_combo_key(ui.offerCombo)))
        ui.addOtherButton.connect("clicked()", self._choose_prior)
        ui.removeButton.connect(
            "clicked()", lambda: self._start_update(remove_priors=[get_combo_key(ui.priorCombo)])
        )
        ui.compareButton.connect("clicked()", lambda: panel.start_task(self._compare_views(None)))
        ui.priorCombo.connect("currentIndexChanged(int)", lambda _index: self._show_comparison())
        ui.changesTable.connect("cellClicked(int,int)", lambda row, _column: self._on_row_clicked(row))
        ui.lesionCombo.connect("currentIndexChanged(int)", lambda _index: self._show_match())
        ui.matchCombo.connect("activated(int)", lambda _index: self._correct_match())
        self.section.connect("contentsCollapsed(bool)", lambda _collapsed: self._start_search())
        panel.refresh_callbacks.append(self._refresh)

    @property
    def analysis(self) -> Analysis:
        assert self._analysis
        return self._analysis

    def close(self) -> None:
        self.search_runner.cancel()

    def _get_comparisons(self) -> list[Comparison]:
        return self._analysis.result.get("priors", []) if self._analysis else []

    def _get_comparison(self) -> Comparison | None:
        key = get_combo_key(self.ui.priorCombo)
        return next((comparison for comparison in self._get_comparisons() if comparison["key"] == key), None)

    def _refresh(self) -> None:
        panel, analyses = self._panel, self._panel.logic.get_analyses()
        analysis = panel.current.analysis
        if analysis and (analysis not in analyses or analysis.state.is_blinded):
            analysis = None
        self.section.visible = analysis is not None
        self.section.enabled = self.ui.priorsButton.enabled = not panel.runner.is_busy
        is_new, result = analysis is not self._analysis, analysis.result if analysis else None
        self._analysis = analysis
        if is_new:
            self._offers = []
            self._start_search()
        if is_new or result is not self._result:
            self._result = result
            self._show_priors(None if is_new else get_combo_key(self.ui.priorCombo))
        if analysis:
            entries = analysis.get_entries()
            self._fields.show(analysis, lambda name: entries.get(f"{STUDY}.{name}", ""))
            self._show_match()

    def _start_search(self) -> None:
        self.search_runner.cancel()
        if self._analysis:
            self.search_runner.start(self._find_offers(self._analysis))

    def _find_offers(self, analysis: Analysis) -> Steps[None]:
        """Find the same patient's earlier results: beside this one, in the worklist and in the default."""
        worklist, rows = self._panel.worklist, []
        patient = json.loads(analysis.files.get(layout.IDENTITY, b"{}")).get("identity", {})
        patient |= {"name": analysis.identity.name, "patient_id": analysis.identity.patient_id}
        if not (date := priors.parse_date(analysis.identity.study_date)):
            return
        parents = analysis.directory.parent, worklist.directory, self._panel.logic.settings.get_results_path()
        for parent in {parent.resolve() for parent in parents if parent}:
            with suppress(OSError):
                for batch in itertools.batched(worklist.catalog.iterate_rows(parent), _RESULTS_PER_STEP):
                    rows += [
                        row
                        for row in batch
                        if (priors.parse_date(row.identity.study_date) or date) < date
                        and priors.compare_patients(row.get_patient_fields(), patient)
                    ]
                    yield "", None
        rows.sort(key=lambda row: (row.identity.format_date(), row.status in ("signed", "amended")))
        self._offers = rows[::-1]
        self._show_offers()

    def _show_offers(self) -> None:
        ui, labels = self.ui, get_status_labels()
        keys = {comparison["key"] for comparison in self._get_comparisons()}
        offers = {
            str(row.path): f"{row.identity.format_date()}, {labels[row.status].lower()} ({row.path.name})"
            for row in self._offers
            if row.t2_sha256[: priors.KEY_LENGTH] not in keys
        }
        fill_combo(ui.offerCombo, offers or {"": _("No other result found")}, get_combo_key(ui.offerCombo))
        ui.offerCombo.enabled = ui.addOfferButton.enabled = bool(offers)
        ui.priorsButton.visible = bool(offers or keys)
        ui.priorsButton.text = _("Priors ({count} more)").format(count=len(offers)) if offers else _("Priors")

    def _show_priors(self, selected_key: str | None) -> None:
        comparisons, titles = self._get_comparisons(), {}
        record = json.loads(self.analysis.files.get(layout.IDENTITY, b"{}")) if comparisons else {}
        for index, comparison in reversed([*enumerate(comparisons)]):
            fields = record.get("priors", {}).get(comparison["key"], {}).get("identity", {})
            parts = (
                priors.format_prior_role(index, len(comparisons)).capitalize(),
                priors.parse_date(fields.get("study_date", "")),
                priors.format_interval(comparison["interval_days"]),
            )
            titles[comparison["key"]] = ", ".join(map(str, filter(None, parts)))
        fill_combo(self.ui.priorCombo, titles, selected_key)
        self._show_offers()
        self._show_comparison(is_same_study=selected_key is not None)

    def _show_comparison(self, *, is_same_study: bool = True) -> None:
        ui, comparison = self.ui, self._get_comparison()
        ui.comparisonBox.visible = comparison is not None
        self._show_table(comparison)
        ids = sorted(i for match in comparison["matches"] for i in match["ids"]) if comparison else []
        lesions = {str(lesion_id): _("Lesion {id}").format(id=lesion_id) for lesion_id in ids}
        fill_combo(ui.lesionCombo, lesions, get_combo_key(ui.lesionCombo) if is_same_study else None)
        ui.lesionCombo.visible = ui.matchCombo.visible = bool(lesions)
        self._show_match()
        text = prior_table.describe_comparison(comparison) if comparison else ""
        prior_views.clear_views(self._panel.logic.get_analyses())
        try:
            if self._analysis:
                prior_views.update_sites(self._analysis, comparison)
            if comparison and prior_views.is_layout_active() and reading_views.is_showing(self.analysis):
                prior_views.show_prior(self.analysis, comparison)
                reading_views.align_prior_views()
        except UserError as error:
            text = f"{text} {error}"
        self._panel.view_filter.set_analysis(self._panel.current.analysis)
        show_text(ui.comparisonLabel, text)

    def _show_table(self, comparison: Comparison | None) -> None:
        table, self._rows = self.ui.changesTable, prior_table.build_rows(comparison) if comparison else []
        header = ["", _("Prior"), _("Now"), _("Change"), _("Repeatability")]
        table.clearSpans()
        # Headings are set after the columns are sized, since they span them all.
        cells = [row.cells if len(row.cells) > 1 else [""] * len(header) for row in self._rows]
        fill_table(table, header, cells)
        font = qt.QFont(table.font)
        font.setBold(True)
        for index, row in enumerate(self._rows):
            if len(row.cells) == 1:
                table.setSpan(index, 0, 1, len(header))
                table.item(index, 0).setText(row.cells[0])
                table.item(index, 0).setFont(font)
            elif row.exceeds_repeatability:
                table.item(index, _CHANGE_COLUMN).setFont(font)
        table.resizeColumnToContents(_CHANGE_COLUMN)

    def _show_match(self) -> None:
        comparison, lesion_key = self._get_comparison(), get_combo_key(self.ui.lesionCombo)
        if not (comparison and lesion_key):
            return
        reading = json.loads(self.analysis.files[layout.READING])
        correction = reading.get("matches", {}).get(comparison["key"], {}).get(lesion_key)
        match = next(match for match in comparison["matches"] if int(lesion_key) in match["ids"])
        choices = prior_table.build_match_choices(comparison, correction or match["prior_ids"])
        fill_combo(self.ui.matchCombo, choices, prior_table.format_match_choice(correction))

    def _open_section(self) -> None:
        self._panel.ui.moreSection.collapsed = self.section.collapsed = False
        if self._get_comparison():
            self._panel.start_task(self._compare_views(None))

    def _on_row_clicked(self, index: int) -> None:
        comparison, match = self._get_comparison(), self._rows[index].match
        if not (comparison and match):
            return
        if match["ids"]:
            self.ui.lesionCombo.currentIndex = self.ui.lesionCombo.findData(str(match["ids"][0]))
            point = next(
                lesion["center_lps_mm"]
                for lesion in self.analysis.get_lesions()
                if lesion["id"] == match["ids"][0]
            )
        else:
            point = comparison["positions_lps_mm"].get(str(match["prior_ids"][0]))
        self._panel.start_task(self._compare_views(point))

    def _compare_views(self, point: list[float] | None) -> Steps[None]:
        """Show both studies at the LPS `point`, or else at the selected lesion."""
        yield from ()
        if (comparison := self._get_comparison()) and slicer.app.layoutManager():
            findings, is_shown = self._panel.findings, prior_views.is_layout_active()
            is_shown &= reading_views.is_showing(self.analysis)
            findings.views.ensure_views()
            prior_views.show_prior(self.analysis, comparison)
            if not (is_shown and point):
                reading_views.frame_gland(
                    self.analysis, findings.selected.measured if findings.selected else None
                )
            if point:
                reading_views.jump_to_point(self.analysis, point)
            reading_views.align_prior_views()

    def _choose_prior(self) -> None:
        self._add_prior(qt.QFileDialog.getExistingDirectory(self.section, _("An earlier study's result")))

    def _add_prior(self, path: str) -> None:
        if not path:
            return
        catalog = self._panel.worklist.catalog
        prior, current = catalog.read_row(Path(path)), catalog.read_row(self.analysis.directory)
        question = "\n\n".join(
            [
                _("It cannot be checked that this is the same patient. Do you vouch for it?"),
                _("Current: {patient}").format(patient=self.analysis.describe_patient()),
                _("Prior: {patient}").format(patient=(prior and prior.identity) or path),
            ]
        )
        patient = current.get_patient_fields() if current else {}
        # The worker refuses another patient, and a directory that is no result.
        is_unverified = prior and priors.compare_patients(prior.get_patient_fields(), patient) is None
        if not is_unverified or confirm_action(question, _("Add prior")):
            self._start_update(priors=[path])

    def _correct_match(self) -> None:
        ui = self.ui
        links = {get_combo_key(ui.lesionCombo): prior_table.parse_match_choice(get_combo_key(ui.matchCombo))}
        self._start_update(matches={get_combo_key(ui.priorCombo): links})

    def _start_update(self, **fields: Any) -> None:
        self._panel.start_task(self._update_result(self.analysis, fields))

    def _update_result(self, analysis: Analysis, fields: dict[str, Any]) -> Steps[None]:
        question = _("This read is signed. Start an amendment?")
        if analysis.result.get("signed_off") and not confirm_action(question, _("Amend the read")):
            return
        yield from self._panel.ensure_ready()
        yield from self._panel.logic.ensure_backbones(analysis)
        yield from self._panel.logic.update(analysis, **fields)
        self._panel.current.show_measurement(analysis)

    def _set_entry(self, name: str, text: str) -> None:
        self.analysis.set_entry(f"{STUDY}.{name}", text)
        self._panel.logic.autosave.schedule(self.analysis)

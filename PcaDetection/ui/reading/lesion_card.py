"""The selected lesion's card: its scores, category, sectors, and its role in the report."""

from collections.abc import Callable
from functools import partial

from pcadetect.contract import pirads
from pcadetect.contract.targets import is_biopsy_target
from slicer.i18n import tr as _

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.entries import INDEX_LESION, NO, YES
from PcaDetection.ui.reading.entry_fields import EntryFields, get_presence_labels
from PcaDetection.ui.reading.sector_map import SectorMap, toggle_sector
from PcaDetection.ui.widgets import Ui, show_text
from PcaDetection.views import enhancement, formatting
from PcaDetection.views.live_reading import LesionReading

SCORES = {"t2": tuple("12345X"), "dwi": tuple("12345X"), "dce": ("negative", "positive", "X")}
_CHECKED_STYLE = "QToolButton:checked { background: #2f6fc0; color: white; border: 1px solid #1d4a85; }"


class LesionCard:
    def __init__(self, ui: Ui, set_entry: Callable[[str, str], None]) -> None:
        self._ui, self._set_entry = ui, set_entry
        self._lesion: LesionReading | None = None
        self.score_buttons = {
            (name, score): getattr(ui, f"{name}Score{score.capitalize()}Button")
            for name, scores in SCORES.items()
            for score in scores
        }
        for (name, score), button in self.score_buttons.items():
            button.styleSheet = _CHECKED_STYLE
            button.connect("clicked(bool)", partial(self._on_score_clicked, name, score))
        self._fields = EntryFields(self.set_lesion_entry)
        self._fields.bind_combo("extension", ui.extensionCombo, get_presence_labels())
        zones = {"": _("Automatic"), "PZ": _("Peripheral"), "TZ": _("Transition")}
        self._fields.bind_combo("zone", ui.rulesCombo, zones)
        self._fields.bind_text("caliper_mm", ui.caliperEdit)
        self._fields.bind_text("sectors", ui.sectorsEdit)
        self.sector_map = SectorMap(ui.sectorMapLabel, self._on_sector_clicked)
        ui.indexBox.connect("clicked(bool)", self._on_index_clicked)
        ui.targetBox.connect("clicked(bool)", self._on_target_clicked)

    def show(self, analysis: Analysis, lesion: LesionReading | None, index_id: int | None) -> None:
        ui, self._lesion = self._ui, lesion
        entries = analysis.get_entries()

        def get_entry(name: str) -> str:
            return entries.get(f"{lesion.id}.{name}", "") if lesion else ""

        self._fields.show((analysis, lesion and lesion.id), get_entry)
        for (name, score), button in self.score_buttons.items():
            button.checked = get_entry(name) == score
        colour = pirads.CATEGORY_COLOURS[lesion.category.value if lesion else None]
        self.sector_map.show(lesion.sectors if lesion else [], colour)
        ui.categoryLabel.text = ui.categoryLabel.toolTip = (
            formatting.format_category(lesion) if lesion else ""
        )
        ui.categoryLabel.styleSheet = f"QLabel {{ background: {colour}; color: black; padding: 2px; }}"
        ui.sectorsEdit.placeholderText = ", ".join(lesion.measured.get("sectors", [])) if lesion else ""
        show_text(ui.lesionNoteLabel, enhancement.format_metrics(lesion.measured) if lesion else "")
        ui.rejectButton.text = _("Restore") if lesion and lesion.is_rejected else _("Reject")
        ui.acceptButton.text = _("Undo accept") if lesion and lesion.is_accepted else _("Accept")
        ui.indexBox.enabled = ui.targetBox.enabled = lesion is not None and not lesion.is_rejected
        ui.indexBox.checked = lesion is not None and lesion.id == index_id
        ui.targetBox.checked = lesion is not None and lesion.is_target

    def set_lesion_entry(self, name: str, text: str) -> None:
        if self._lesion:
            self._set_entry(f"{self._lesion.id}.{name}", text)

    def _on_score_clicked(self, name: str, score: str, is_checked: bool) -> None:
        self.set_lesion_entry(name, score if is_checked else "")

    def _on_sector_clicked(self, sector: str) -> None:
        assert self._lesion
        self._ui.sectorsEdit.text = ", ".join(toggle_sector(self._lesion.sectors, sector))

    def _on_index_clicked(self, is_checked: bool) -> None:
        assert self._lesion
        self._set_entry(INDEX_LESION, str(self._lesion.id) if is_checked else "")

    def _on_target_clicked(self, is_checked: bool) -> None:
        """A choice that equals the default is not stored, so that it follows a later change of category."""
        assert self._lesion
        is_default = is_checked == is_biopsy_target(self._lesion.category.value, None)
        self.set_lesion_entry("target", "" if is_default else YES if is_checked else NO)

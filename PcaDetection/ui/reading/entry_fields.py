"""Binds combo boxes and text fields to the entries of one lesion, or of the study."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pcadetect.contract.choices import STUDY_ENTRIES
from slicer.i18n import tr as _

from PcaDetection.ui.widgets import Ui, block_signals, fill_combo, get_combo_key, set_field_text

BLANK = {"": "–"}


def get_presence_labels() -> dict[str, str]:
    return BLANK | {"absent": _("Absent"), "equivocal": _("Equivocal"), "present": _("Present")}


class EntryFields:
    def __init__(self, on_edit: Callable[[str, str], None]) -> None:
        """`on_edit` receives the entry's name and its new text."""
        self._on_edit = on_edit
        self._combos: dict[str, tuple[Any, list[str]]] = {}
        self._text_fields: dict[str, tuple[Any, str]] = {}
        self._owner: object = None

    def bind_combo(self, name: str, combo: Any, labels: Mapping[str, str]) -> None:
        fill_combo(combo, dict(labels), "")
        self._combos[name] = combo, list(labels)
        combo.connect("currentIndexChanged(int)", lambda _index: self._on_edit(name, get_combo_key(combo)))

    def bind_text(self, name: str, field: Any, text_property: str = "text") -> None:
        self._text_fields[name] = field, text_property
        signal = "textChanged(QString)" if text_property == "text" else "textChanged()"
        field.connect(signal, lambda: self._on_edit(name, getattr(field, text_property)))

    def show(self, owner: object, get_entry: Callable[[str], str]) -> None:
        """Show the entries of `owner`, which identifies the analysis and the lesion."""
        is_same_owner, self._owner = owner == self._owner, owner
        for name, (combo, keys) in self._combos.items():
            with block_signals(combo):
                combo.currentIndex = keys.index(key) if (key := get_entry(name)) in keys else 0
        for name, (field, text_property) in self._text_fields.items():
            set_field_text(field, get_entry(name), text_property, keeps_typing=is_same_owner)


def bind_study_fields(ui: Ui, on_edit: Callable[[str, str], None]) -> EntryFields:
    fields = EntryFields(on_edit)
    combos = {
        "biopsy_history": ui.biopsyCombo,
        "pi_qual": ui.qualityCombo,
        "t_stage": ui.stageCombo,
        "right_bundle": ui.rightBundleCombo,
        "left_bundle": ui.leftBundleCombo,
        "seminal_vesicles": ui.vesiclesCombo,
        "bladder_neck": ui.bladderNeckCombo,
        "nodes": ui.nodesCombo,
        "bone": ui.boneCombo,
        "haemorrhage": ui.haemorrhageCombo,
    }
    for name, combo in combos.items():
        spec = STUDY_ENTRIES[name]
        # The box is narrow, and its caption already says what the prefix does.
        texts = {
            str(key): text.removeprefix("Previous biopsy").strip(" :") for key, text in spec.choices.items()
        }
        if "none" in texts:
            texts["none"] = _("None")
        fields.bind_combo(
            name, combo, BLANK | {key: text[0].upper() + text[1:] for key, text in texts.items()}
        )
        combo.toolTip = combo.toolTip or spec.label
        _widen_popup(combo)
    fields.bind_combo(
        "pirads", ui.overallCombo, {"": _("Automatic")} | {number: number for number in "12345"}
    )
    fields.bind_text("urethra_mm", ui.urethraEdit)
    fields.bind_text("text", ui.commentText, "plainText")
    for name in ("indication", "recommendation"):
        edit, combo = getattr(ui, f"{name}Edit"), getattr(ui, f"{name}Combo")
        fields.bind_text(name, edit)
        fill_combo(combo, {"": _("Pick")} | {text: text for text in STUDY_ENTRIES[name].suggestions}, "")
        combo.connect("currentIndexChanged(int)", partial(_append_suggestion, edit, combo))
        _widen_popup(combo)
    return fields


def _widen_popup(combo: Any) -> None:
    combo.view().minimumWidth = combo.view().sizeHintForColumn(0) + 30


def _append_suggestion(edit: Any, combo: Any, _index: int) -> None:
    edit.text = f"{edit.text} {get_combo_key(combo)}".strip()
    with block_signals(combo):
        combo.currentIndex = 0

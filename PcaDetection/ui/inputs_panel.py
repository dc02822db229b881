"""The panel's Study and Series choice sections."""

from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from PcaDetection.mrml import identity, volume_roles
from PcaDetection.mrml.clinical_fields import get_history_labels
from PcaDetection.mrml.selection import SEQUENCES, SOURCE_TYPES, Selection
from PcaDetection.mrml.volumes import Node
from PcaDetection.ui.widgets import Ui, block_signals, fill_combo, fill_table, get_combo_key, set_field_text


class InputsPanel:
    def __init__(
        self,
        ui: Ui,
        on_selection: Callable[[], None],
        on_path: Callable[[str, str], None],
        on_clinical: Callable[[], None],
    ) -> None:
        """`on_path` receives the source type and the path of a selected directory, zip or result."""
        self._ui = ui
        self._on_selection = on_selection
        self._on_path = on_path
        self._selectors = {name: getattr(ui, f"{name}Selector") for name in SEQUENCES}
        self._t2: Node | None = None
        self._paths = {"folder": ui.folderEdit, "result": ui.resultEdit}
        self._options = {"high_b": ui.highBEdit, "study_uid": ui.studyUidEdit}
        self._options |= {f"{name}_series": getattr(ui, f"{name}SeriesEdit") for name in (*SEQUENCES, "dwi")}

        for selector in self._selectors.values():
            selector.setMRMLScene(slicer.mrmlScene)
        fill_combo(ui.historyCombo, get_history_labels(), "")
        ui.sourceCombo.connect("currentIndexChanged(int)", lambda _index: self._on_source_changed())
        ui.studyCombo.connect("currentIndexChanged(int)", lambda _index: self._on_study_changed())
        ui.t2Selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda _node: self._on_t2_changed())
        for selector in (ui.adcSelector, ui.hbvSelector):
            selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda _node: on_selection())
        for edit in self._options.values():
            edit.connect("textChanged(QString)", lambda _text: on_selection())
        ui.folderButton.connect(
            "clicked()", lambda: self._pick_directory("folder", _("A folder of DICOM files"))
        )
        ui.resultButton.connect("clicked()", lambda: self._pick_directory("result", _("A result folder")))
        ui.zipButton.connect("clicked()", self._pick_zip)
        ui.psaEdit.connect("textChanged(QString)", lambda _text: on_clinical())
        ui.ageEdit.connect("textChanged(QString)", lambda _text: on_clinical())
        ui.historyCombo.connect("currentIndexChanged(int)", lambda _index: on_clinical())

    def get_selection(self) -> Selection:
        source_type = SOURCE_TYPES[self._ui.sourceCombo.currentIndex]
        option_names = {
            "volumes": {"high_b"},
            "database": self._options.keys() - {"study_uid"},
            "folder": self._options,
        }
        texts = {name: self._options[name].text.strip() for name in sorted(option_names.get(source_type, ()))}
        options = {name: text for name, text in texts.items() if text}
        if source_type == "volumes":
            nodes = {name: selector.currentNode() for name, selector in self._selectors.items()}
            return Selection(
                source_type, {name: node.GetID() for name, node in nodes.items() if node}, "", options
            )
        location = (
            get_combo_key(self._ui.studyCombo) if source_type == "database" else self._paths[source_type].text
        )
        return Selection(source_type, {}, location, options)

    def set_selection(self, selection: Selection) -> None:
        ui, nodes = self._ui, selection.get_nodes()
        with block_signals(ui.sourceCombo, *self._selectors.values(), *self._options.values()):
            ui.sourceCombo.currentIndex = SOURCE_TYPES.index(selection.source_type)
            for name, selector in self._selectors.items():
                selector.setCurrentNode(nodes.get(name))
            for source_type, edit in self._paths.items():
                edit.text = selection.location if source_type == selection.source_type else ""
            for name, edit in self._options.items():
                edit.text = selection.options.get(name, "")
        self._t2 = ui.t2Selector.currentNode()
        self.list_studies(selection.location)
        self._show_source()

    def show_series(self, rows: list[list[str]]) -> None:
        header = [_("Series"), _("Description"), _("Automatic\nchoice"), _("Why")]
        fill_table(self._ui.seriesTable, header, rows)
        self._ui.seriesTable.visible = bool(rows)

    def get_clinical(self) -> dict[str, str]:
        ui = self._ui
        return {
            "psa": ui.psaEdit.text.strip(),
            "age": ui.ageEdit.text.strip(),
            "history": get_combo_key(ui.historyCombo),
        }

    def set_clinical(self, clinical: dict[str, str], *, keeps_typing: bool = False) -> None:
        ui = self._ui
        set_field_text(ui.psaEdit, clinical["psa"], keeps_typing=keeps_typing)
        set_field_text(ui.ageEdit, clinical["age"], keeps_typing=keeps_typing)
        if get_combo_key(ui.historyCombo) != clinical["history"]:
            fill_combo(ui.historyCombo, get_history_labels(), clinical["history"])

    def list_studies(self, current: str | None = None) -> None:
        """Read the DICOM database, but only while it is the source: it can be large."""
        combo = self._ui.studyCombo
        is_database = SOURCE_TYPES[self._ui.sourceCombo.currentIndex] == "database"
        studies = (
            {study.study_uid: str(study) for study in identity.list_database_studies()} if is_database else {}
        )
        prompt = _("Choose a study") if studies else _("No studies: import one in the DICOM module")
        fill_combo(combo, {"": prompt} | studies, get_combo_key(combo) if current is None else current)

    def guess_volumes(self) -> bool:
        """Fill the empty volume selectors from the scene, and tell whether any was filled."""
        previous = self.get_selection()
        if previous.source_type == "volumes" and (
            t2 := previous.get_nodes().get("t2") or volume_roles.guess_t2()
        ):
            with block_signals(*self._selectors.values()):
                self._t2 = t2
                self._ui.t2Selector.setCurrentNode(t2)
                for name in {"adc", "hbv"} - previous.node_ids.keys():
                    self._selectors[name].setCurrentNode(volume_roles.guess_diffusion_volume(name, t2))
        return self.get_selection() != previous

    def deselect_node(self, node: Node) -> None:
        """Deselect `node` before it is deleted; otherwise its selector would select another volume."""
        for selector in self._selectors.values():
            if selector.currentNode() is node:
                selector.setCurrentNode(None)

    def _show_source(self) -> None:
        ui, source_type = self._ui, SOURCE_TYPES[self._ui.sourceCombo.currentIndex]
        for name in SOURCE_TYPES:
            getattr(ui, f"{name}Box").visible = name == source_type
        ui.seriesSection.visible = source_type != "result"
        ui.overridesBox.visible = source_type != "volumes"
        ui.studyUidEdit.enabled = source_type == "folder"

    def _clear_options(self) -> None:
        """Clear the series overrides and the b-value, which apply to one study only."""
        with block_signals(*self._options.values()):
            for edit in self._options.values():
                edit.text = ""

    def _on_source_changed(self) -> None:
        self._clear_options()
        self.list_studies()
        self._show_source()
        self.guess_volumes()
        self._on_selection()

    def _on_study_changed(self) -> None:
        self._clear_options()
        self._on_selection()

    def _on_t2_changed(self) -> None:
        """Replace the ADC and high-b selections, which may belong to another patient."""
        t2 = self._ui.t2Selector.currentNode()
        if t2 is self._t2:  # A selector signals too when the same volume only moves up its list.
            return
        self._t2 = t2
        for name in ("adc", "hbv"):
            with block_signals(self._selectors[name]):
                self._selectors[name].setCurrentNode(
                    volume_roles.guess_diffusion_volume(name, t2) if t2 else None
                )
        self._on_study_changed()

    def _pick_directory(self, source_type: str, title: str) -> None:
        if path := qt.QFileDialog.getExistingDirectory(self._ui.studySection, title):
            self._on_path(source_type, path)

    def _pick_zip(self) -> None:
        title, name_filter = _("A zip of DICOM files"), _("Zip files") + " (*.zip)"
        if path := qt.QFileDialog.getOpenFileName(self._ui.studySection, title, "", name_filter):
            self._on_path("folder", path)

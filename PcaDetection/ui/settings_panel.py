"""The panel's Settings section."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import qt
from pcadetect.contract.methods import AUXILIARY_METHODS, WEIGHTS_BY_NETWORK
from slicer.i18n import tr as _

from PcaDetection.backend.settings import Settings
from PcaDetection.errors import UserError
from PcaDetection.ui.widgets import Ui

DEVICES = ("auto", "cpu", "cuda")


class SettingsPanel:
    def __init__(self, ui: Ui, settings: Settings, on_error: Callable[[UserError | None], None]) -> None:
        self._ui = ui
        self._settings = settings
        self._on_error = on_error
        ui.deviceCombo.currentIndex = DEVICES.index(settings.device)
        ui.deviceCombo.connect(
            "currentIndexChanged(int)", lambda index: self._set_value("device", DEVICES[index])
        )
        ui.resultsEdit.placeholderText = str(Settings().get_results_path())
        self._bind_path(
            "python", lambda: qt.QFileDialog.getOpenFileName(ui.settingsSection, _("A Python program"))
        )
        self._bind_path(
            "rules", lambda: qt.QFileDialog.getOpenFileName(ui.settingsSection, _("Naming rules"))
        )
        self._bind_path("results", lambda: self._pick_directory(_("Keep results in")))
        self._bind_path("backbones", lambda: self._pick_directory(_("A folder of backbones")))
        self.opinion_boxes = {method: self._add_opinion_box(method) for method in AUXILIARY_METHODS}
        self._bind_box("feature_maps", ui.featureMapsBox)
        self._bind_box("experimental", ui.experimentalBox)
        self._bind_box("blinded", ui.blindedBox)
        self._bind_text("pacs_host", ui.pacsHostEdit)
        self._bind_text("pacs_port", ui.pacsPortEdit)
        self._bind_text("called_ae", ui.calledAeEdit)
        self._bind_text("calling_ae", ui.callingAeEdit)
        ui.addModelButton.connect("clicked()", self._add_model)
        ui.clearModelsButton.connect("clicked()", lambda: self._set_models({}, None))
        self._show_models()

    def _set_value(self, name: str, value: object) -> None:
        setattr(self._settings, name, value)
        self._settings.save()
        self._show_models()

    def _bind_text(self, name: str, edit: Ui) -> None:
        edit.text = getattr(self._settings, name)
        # Windows's "Copy as path" puts quotes around it.
        edit.connect("textChanged(QString)", lambda text: self._set_value(name, text.strip().strip('"')))

    def _bind_path(self, name: str, pick: Callable[[], str]) -> None:
        edit = getattr(self._ui, f"{name}Edit")
        self._bind_text(name, edit)
        getattr(self._ui, f"{name}Button").connect("clicked()", lambda: edit.setText(pick() or edit.text))

    def _bind_box(self, name: str, box: Ui) -> None:
        box.checked = getattr(self._settings, name)
        box.connect("toggled(bool)", lambda checked: self._set_value(name, checked))

    def _add_opinion_box(self, method: str) -> Ui:
        title = {"deep-stack": _("deep features"), "fuzzy-knn": _("fuzzy k-NN")}.get(method, method)
        box = qt.QCheckBox(_("Second opinion from {method}").format(method=title))
        box.toolTip = _("Its ImageNet network is downloaded once, after asking.")
        box.checked = method in self._settings.opinions
        box.connect("toggled(bool)", lambda _checked: self._store_opinions())
        self._ui.opinionsBox.layout().addWidget(box)
        return box

    def _store_opinions(self) -> None:
        self._set_value("opinions", [method for method, box in self.opinion_boxes.items() if box.checked])

    def _pick_directory(self, title: str) -> str:
        return qt.QFileDialog.getExistingDirectory(self._ui.settingsSection, title)

    def _add_model(self) -> None:
        if not (directory := self._pick_directory(_("A model folder"))):
            return
        methods = [name for name in WEIGHTS_BY_NETWORK if Path(directory, f"{name}.json").is_file()]
        with suppress(KeyError, OSError, TypeError, ValueError):
            methods.append(str(json.loads(Path(directory, "model.json").read_bytes())["method"]))
        message = _("{folder} holds no model. Choose a folder that pcadetect train wrote.")
        error = None if methods else UserError(message.format(folder=directory))
        self._set_models(self._settings.models | dict.fromkeys(methods, directory), error)

    def _set_models(self, models: dict[str, str], error: UserError | None) -> None:
        self._set_value("models", models)
        self._on_error(error)

    def _show_models(self) -> None:
        models = self._settings.models
        self._ui.ownModelsLabel.text = "\n".join(
            f"{name}: {Path(path).name}" for name, path in models.items()
        ) or _("None")
        self._ui.ownModelsLabel.toolTip = "\n".join(models.values())
        self._ui.clearModelsButton.enabled = bool(models)

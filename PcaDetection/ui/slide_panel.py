"""The section for an H&E tile or slide. It is independent of the MRI study."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qt
import slicer
from pcadetect.contract import slide_layout
from slicer.i18n import tr as _

from PcaDetection.backend.directories import RESOURCES, find_unused_path
from PcaDetection.backend.task import Steps
from PcaDetection.errors import UserError
from PcaDetection.mrml.clinical_fields import parse_number
from PcaDetection.ui.widgets import show_text
from PcaDetection.views import slide_view

if TYPE_CHECKING:
    from PcaDetection.ui.panel import Panel

_FORMAT_VERSION = 1


class SlidePanel:
    def __init__(self, panel: "Panel") -> None:
        self._panel = panel
        self.section = slicer.util.loadUI(str(RESOURCES / "UI" / "Slide.ui"))
        self.ui = ui = slicer.util.childWidgetVariables(self.section)
        self._directory: Path | None = None
        self._overview: Any = None
        panel.add_section(self.section)
        ui.imageButton.connect("clicked()", self._choose_image)
        ui.modelButton.connect("clicked()", self._choose_model)
        ui.analyseButton.connect("clicked()", lambda: panel.start_task(self._analyse_slide()))
        ui.openButton.connect("clicked()", lambda: panel.start_task(self._open_result()))
        ui.showButton.connect("clicked()", self._show_slide)
        ui.reportButton.connect("clicked()", lambda: panel.start_task(self._open_report()))
        for box in (ui.nucleiBox, ui.mapBox):
            box.connect("toggled(bool)", lambda _checked: self._apply_overlays())
        panel.refresh_callbacks.append(self._refresh)

    def _refresh(self) -> None:
        self.section.enabled = not self._panel.runner.is_busy
        self.ui.resultBox.visible = bool(self._overview and slicer.mrmlScene.IsNodePresent(self._overview))

    def _choose_image(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(self.section, _("An H&E tile or slide")):
            self.ui.imageEdit.text, self.ui.scaleEdit.text = path, ""  # The scale was another image's.

    def _choose_model(self) -> None:
        if path := qt.QFileDialog.getExistingDirectory(self.section, _("A histology model")):
            self.ui.modelEdit.text = path

    def _analyse_slide(self) -> Steps[None]:
        ui, logic = self.ui, self._panel.logic
        if not (image := ui.imageEdit.text):
            raise UserError(_("Choose a tile or a slide first."))
        arguments = {
            "image": image,
            "model": ui.modelEdit.text.strip().strip('"'),
            "microns_per_pixel": parse_number(ui.scaleEdit.text, _("The scale")),
        }
        yield from self._panel.ensure_ready()
        yield from logic.installer.ensure_slides_extra()
        directory = find_unused_path(logic.settings.ensure_results_directory(), "slide")
        try:
            yield from logic.worker.run_job(
                _("Reading the slide"), "slide", output_dir=directory, **arguments
            )
        except UserError as error:
            message = str(error).replace("--microns-per-pixel", _("the field “µm per pixel”"))
            raise UserError(message, error.details) from None
        self._load_result(directory, Path(image).name)

    def _open_result(self) -> Steps[None]:
        yield from ()
        if path := qt.QFileDialog.getExistingDirectory(self.section, _("A slide's result folder")):
            self._load_result(Path(path), Path(path).name)

    def _load_result(self, directory: Path, title: str) -> None:
        try:
            summary = json.loads((directory / slide_layout.SUMMARY).read_bytes())
            if summary["format_version"] != _FORMAT_VERSION:
                raise ValueError(summary["format_version"])
            text = _describe_slide(summary, title, directory)
            slide_view.load_slide(directory, summary)
        except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
            message = _("{folder} holds no slide result that this version can read.")
            raise UserError(message.format(folder=directory), repr(error)) from None
        self._directory, self._overview = directory, slide_view.find_node(slide_view.OVERVIEW)
        show_text(self.ui.summaryLabel, text)
        self.ui.mapBox.visible = bool(summary["score"])
        self._show_slide()

    def _show_slide(self) -> None:
        slide_view.show_slide()
        self._apply_overlays()
        self._panel.view_filter.set_analysis(self._panel.current.analysis)

    def _apply_overlays(self) -> None:
        slide_view.set_overlays(shows_nuclei=self.ui.nucleiBox.checked, shows_map=self.ui.mapBox.checked)

    def _open_report(self) -> Steps[None]:
        yield from ()
        assert self._directory
        report = self._directory / slide_layout.REPORT
        if not qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(report))):
            raise UserError(_("No program could open {file}.").format(file=report))


def _describe_slide(summary: dict[str, Any], title: str, directory: Path) -> str:
    lines = [
        _("{title}: {nucleus_count:,} nuclei in {tissue_mm2:.3g} mm² of tissue.").format(
            title=title, **summary
        ),
        _describe_score(summary["score"], summary["models"]["histology"]) if summary["score"] else "",
        *summary["warnings"],
        _("Kept in {folder}").format(folder=directory),
    ]
    return "\n".join(filter(None, lines))


def _describe_score(score: dict[str, Any], model: dict[str, Any]) -> str:
    score_text = (
        _("{label}: score {value:.2f}, from {patch_count} patches. It is not a risk.")
        if len(score["classes"]) == 2
        else _("{label}: grade {value}, from {patch_count} patches.")
    )
    model_text = (
        _("The model is experimental: {performance}")
        if model["experimental"]
        else _("The model: {performance}")
    )
    return f"{score_text.format(**score)} {model_text.format(**model)}"

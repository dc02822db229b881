"""The module's operations: analyse, update, sign and open. They use the scene, but no widget."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import slicer
from pcadetect.contract import layout
from slicer.i18n import tr as _

from PcaDetection.backend import directories
from PcaDetection.backend.installer import Installer
from PcaDetection.backend.settings import Settings
from PcaDetection.backend.task import Steps, to_user_error
from PcaDetection.backend.worker import Worker
from PcaDetection.dialogs import confirm_action
from PcaDetection.errors import UserError
from PcaDetection.mrml import result_directory
from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.autosave import Autosave
from PcaDetection.mrml.clinical_fields import parse_clinical
from PcaDetection.mrml.edits import Edits, hash_file
from PcaDetection.mrml.recovery import recover_results
from PcaDetection.mrml.result_settings import ResultSettings
from PcaDetection.mrml.selection import Selection
from PcaDetection.mrml.sources import Sources, Study
from PcaDetection.mrml.volumes import Node, Volume
from PcaDetection.views import auxiliary_series, manual_zones, scene


def _withhold_blinded_points(analysis: Analysis, edits: Edits) -> Edits:
    """A measured point would take the outline and the id of a model's lesion at its position."""
    return replace(edits, points=[]) if analysis.state.is_blinded else edits


class Logic:
    """Methods that return steps are run by a `task.Runner`. None changes the scene before its last step."""

    def __init__(self) -> None:
        self.settings = Settings.load()
        self.worker = Worker(self.settings)
        self.installer = Installer(self.settings, self.worker)
        self.worker.on_unexpected_failure = self.installer.invalidate
        self.sources = Sources(self.settings, self.worker)
        self.autosave = Autosave(self._save_and_notify)
        self.on_saved: Callable[[UserError | None], None] = lambda error: None
        self._analyses: list[Analysis] = []
        self._running_analysis: Analysis | None = None
        directories.remove_stale_temporary()
        with suppress(OSError, UserError):  # Analyse reports an unusable directory or Python.
            self._recover_all()

    def get_analyses(self) -> list[Analysis]:
        return [analysis for analysis in self._analyses if analysis.is_in_scene()]

    def rescan_scene(self) -> None:
        """Find the analyses of a scene that was opened or closed."""
        by_record = {analysis.record: analysis for analysis in self.get_analyses()}
        self._analyses = [by_record.get(analysis.record, analysis) for analysis in Analysis.find_all()]
        for analysis in self._analyses:
            if analysis.record not in by_record:
                analysis.baseline_settings = ResultSettings.from_panel(self.settings)
        self.autosave.watch(self._analyses)

    def close(self) -> None:
        self.autosave.flush()
        self.autosave.watch([])
        self.worker.stop()

    def write_sample(self) -> Steps[Path]:
        directory = self.settings.ensure_results_directory() / "synthetic-study"
        yield from self.worker.run_job(_("Writing the sample study"), "sample", folder=directory)
        return directory

    def ensure_backbones(self, analysis: Analysis | None = None) -> Steps[None]:
        """Download, after confirmation, the missing backbones of `analysis` or of a new analysis."""
        methods = self.settings.opinions
        if analysis:
            stored_methods = sorted(ResultSettings.from_files(analysis.files).opinions)
            methods = self._build_settings_fields(analysis).get("opinions", stored_methods)
        if not methods:
            return
        yield from self.installer.ensure_deep_extra()
        label = _("Looking for the backbones")
        if not (missing := (yield from self.worker.run_job(label, "backbones", methods=methods))["missing"]):
            return
        question = _(
            "Download the ImageNet network of {methods} from Hugging Face?\n\n"
            "It is fetched once, and is 50 to 100 MB for each. No images or patient details are sent."
        )
        if not confirm_action(question.format(methods=", ".join(missing)), _("Second opinions")):
            raise UserError(
                _(
                    "Nothing was downloaded. Under Settings, turn the second opinions off "
                    "or choose a folder of backbones."
                )
            )
        yield from self.worker.run_job(_("Downloading"), "backbones", methods=missing, download=True)

    def analyse(
        self, selection: Selection, clinical: dict[str, str], zones: Path | None = None
    ) -> Steps[Analysis]:
        """Analyse `selection`, keeping the reader's earlier edits of the same images.

        `zones`, or else those that the reader drew after `prepare_manual_zones`, replace the network's.
        """
        fields = parse_clinical({name: text for name, text in clinical.items() if text}) | {"overwrite": True}
        with self._create_job_directory() as job_directory:
            study = yield from self.sources.prepare(selection, job_directory)
            fields |= study.fields
            drawn_zones = manual_zones.find_node(study.key)
            if zones := zones or (drawn_zones and manual_zones.write_mask(drawn_zones, job_directory)):
                fields["zones"] = zones
            analysis = {analysis.state.key: analysis for analysis in self.get_analyses()}.get(study.key)
            if "study" in fields and (
                analysis or any(self.settings.get_results_path().glob(f"{study.key}*"))
            ):
                # Another disc at the same path would replace the existing result, and take its PSA.
                self.sources.clear_cache()
                if (yield from self.sources.identify(selection)) != study:
                    self.sources.reject_changed_images()
            if analysis:
                fields = self._build_settings_fields(analysis, is_analysis=True) | fields
                yield from self._remeasure(analysis, fields, job_directory)
            else:
                analysis = yield from self._create_analysis(study, fields, job_directory)
        selection.store(analysis.record)
        if drawn_zones := manual_zones.find_node(study.key):
            manual_zones.remove_node(drawn_zones)
        return analysis

    def prepare_manual_zones(self, selection: Selection) -> Steps[Node]:
        """Return the segmentation in which the reader draws the zones of a study that has no result."""
        with self._create_job_directory() as job_directory:
            study = yield from self.sources.prepare(selection, job_directory)
            if node := manual_zones.find_node(study.key):
                return node
            path = job_directory / "t2-for-zones.nrrd"
            reply = yield from self.worker.run_job(
                _("Reading the study"), "export_t2", path=path, **study.fields
            )
            if "study" in study.fields and result_directory.compute_inputs_key(reply["inputs"]) != study.key:
                self.sources.reject_changed_images()
            return manual_zones.create_node(study.key, Volume.read(path))

    def reveal_lesions(self, analysis: Analysis) -> None:
        """End the blinded read: load the model's lesions, and schedule the reader's points."""
        self.ensure_directory(analysis)
        edits = analysis.collect_edits()
        analysis.state.is_blinded = False
        self._refresh_scene(analysis, Edits(edits.t2_sha256, edits.shape, edits.ijk_to_ras, edits.next_id))
        self.autosave.schedule(analysis)

    def can_update_automatically(self, analysis: Analysis) -> bool:
        """Return whether there are edits to measure without being asked.

        Entries, clinical values and decisions on a signed read are left unmeasured, so that they can be
        undone before they become an amendment. A newly enabled second opinion may need a download,
        which needs consent.
        """
        edits = _withhold_blinded_points(analysis, analysis.collect_edits())
        if analysis.result.get("signed_off"):
            edits = replace(edits, entered={}, clinical={}, rejected=None)
        return bool(edits) and "opinions" not in self._build_settings_fields(analysis)

    def update(self, analysis: Analysis, **fields: Any) -> Steps[None]:
        """Measure the reader's segments, points, scores and decisions. `fields` extend the request."""
        with self._create_job_directory() as job_directory:
            fields = {"update": True} | self._build_settings_fields(analysis) | fields
            yield from self._remeasure(analysis, fields, job_directory)

    def adopt_settings(self, analysis: Analysis) -> None:
        """Make the next update replace all of the result's own settings with the panel's."""
        analysis.baseline_settings = ResultSettings.from_files(analysis.files)

    def sign(self, analysis: Analysis, reader: str, reason: str) -> Steps[None]:
        """Sign the read as it was last measured. An unmeasured edit, or another writer's, is refused."""
        if not result_directory.is_in_sync(analysis):
            message = _("Nothing was signed, because another program has changed {folder}. Open it again.")
            raise UserError(message.format(folder=analysis.directory))
        self.get_measured_directory(analysis)
        fields = {"update": True, "sign_off": True, "findings": {"reader": reader}, "reason": reason}
        with self._create_job_directory() as job_directory:
            yield from self._remeasure(analysis, fields, job_directory)

    def load_auxiliary_series(self, analysis: Analysis) -> Steps[list[str]]:
        """Load the study's auxiliary series, and return a message for each unreadable one."""
        fields = self.sources.build_dicom_fields(Selection.from_node(analysis.record))
        fields["t2_sha256"] = analysis.result["inputs"]["t2"]["sha256"]
        with self._create_job_directory() as job_directory:
            reply = yield from self.worker.run_job(
                _("Reading the other series"), "others", folder=job_directory, **fields
            )
            if analysis.is_in_scene():
                with slicer.util.RenderBlocker():
                    auxiliary_series.add_series(analysis, reply["series"])
        return reply["problems"]

    def open_result(self, directory: Path) -> Analysis:
        """Load the result in `directory` with its unmeasured edits, without the worker."""
        if self._running_analysis and self._running_analysis.directory == directory:
            return self._running_analysis
        recover_results(self.settings.python, [directory])
        for analysis in self.get_analyses():
            if analysis.directory == directory and result_directory.is_in_sync(analysis):
                return analysis
        inputs = result_directory.read_result(directory)["inputs"]
        draft = Edits.load(directories.get_draft_path(directory), inputs["t2"]["sha256"])
        with slicer.util.RenderBlocker():
            analysis = scene.add_analysis(
                directory,
                directories.compute_key([str(directory)]),
                draft=draft,
                is_blinded=self.settings.blinded,
            )
        Selection("result", location=str(directory)).store(analysis.record)
        self._register_analysis(analysis)
        return analysis

    def save_edits(self, analysis: Analysis) -> Edits:
        """Write the unmeasured edits beside the result directory, and return them."""
        self.autosave.unschedule(analysis)
        edits = analysis.collect_edits()
        if edits or analysis.state.draft:
            self._write_draft(analysis, edits)
        analysis.save_state()
        return edits

    def ensure_directory(self, analysis: Analysis) -> Path:
        """Return the result directory; write a new one if it is missing or newer than this scene."""
        if analysis is self._running_analysis:
            return analysis.directory
        if not result_directory.is_in_sync(analysis):
            recover_results(self.settings.python, [analysis.directory])
        if not result_directory.is_in_sync(analysis):
            directory = directories.find_unused_path(
                self.settings.ensure_results_directory(), Path(analysis.state.key).name
            )
            result_directory.write_from_scene(analysis, directory)
            analysis.state.previous_directories.append(analysis.state.directory)
            analysis.state.directory, analysis.state.draft = str(directory), ""
            analysis.save_state()
        return analysis.directory

    def check_not_superseded(self, analysis: Analysis) -> None:
        result_directory.check_not_superseded(analysis, self.settings.get_results_path())

    def get_measured_directory(self, analysis: Analysis) -> Path:
        self.check_not_superseded(analysis)
        self.save_edits(analysis)
        if analysis.is_pending:
            raise UserError(_("The read was edited meanwhile, so nothing was done. Try again."))
        return self.ensure_directory(analysis)

    def _create_analysis(self, study: Study, fields: dict[str, Any], job_directory: Path) -> Steps[Analysis]:
        self._recover_all()
        directory = directories.find_result_directory(self.settings.ensure_results_directory(), study.key)
        if is_new := not directory.exists():
            draft = None
        else:
            t2_sha256 = result_directory.read_result(directory)["inputs"]["t2"]["sha256"]
            draft = Edits.load(directories.get_draft_path(directory), t2_sha256)
        stored = ResultSettings.from_files(
            {path.name: path.read_bytes() for path in directory.glob(layout.SETTINGS)}
        )
        fields = ResultSettings.from_panel(self.settings).build_changes(ResultSettings(), stored) | fields
        marks = None
        if draft and draft.points and self.settings.blinded:  # Measuring them would end the blinded read.
            marks = Edits(draft.t2_sha256, draft.shape, draft.ijk_to_ras, draft.next_id, points=draft.points)
            draft.points = []
        yield from self.run(directory, (draft.build_request(job_directory) if draft else {}) | fields)
        inputs = result_directory.read_result(directory)["inputs"]
        if "study" in fields and result_directory.compute_inputs_key(inputs) != study.key:
            if is_new:
                shutil.rmtree(directory)
            self.sources.reject_changed_images()
        directories.get_draft_path(directory).unlink(missing_ok=True)
        with slicer.util.RenderBlocker():
            analysis = scene.add_analysis(
                directory, study.key, study.identity.study_uid, draft=marks, is_blinded=self.settings.blinded
            )
        self._register_analysis(analysis)
        if marks:
            self.autosave.schedule(analysis)
            self.save_edits(analysis)
        return analysis

    def _remeasure(self, analysis: Analysis, fields: dict[str, Any], job_directory: Path) -> Steps[None]:
        directory = self.ensure_directory(analysis)
        sent = _withhold_blinded_points(analysis, self.save_edits(analysis))
        settings = ResultSettings.from_panel(self.settings)
        expected = {"expected_sha256": result_directory.compute_editable_hashes(analysis)}
        self._running_analysis = analysis
        try:
            yield from self.run(directory, sent.build_request(job_directory) | expected | fields)
            if "sign_off" not in fields:
                analysis.baseline_settings = settings
            if not analysis.is_in_scene():
                message = _("The analysis was deleted from the scene meanwhile. Its result is in {folder}.")
                raise UserError(message.format(folder=directory))
            self._refresh_scene(analysis, sent)
            self.save_edits(analysis)
        finally:
            self._running_analysis = None

    def _refresh_scene(self, analysis: Analysis, sent: Edits) -> None:
        self.autosave.watch([])  # The changes that follow are not the reader's edits.
        try:
            with slicer.util.RenderBlocker():
                scene.refresh_analysis(analysis, sent)
        finally:
            self.autosave.watch(self.get_analyses())

    def run(self, directory: Path, fields: dict[str, Any]) -> Steps[None]:
        try:
            yield from self.worker.run_job(_("Loading the models"), "analyse", output_dir=directory, **fields)
        except BaseException:
            self.sources.clear_cache()
            recover_results(self.settings.python, [directory, fields.get("copy_to", directory)])
            raise

    def _build_settings_fields(self, analysis: Analysis, *, is_analysis: bool = False) -> dict[str, Any]:
        """Return the settings that the reader has changed. Analyse also applies all that are turned on."""
        current, stored = ResultSettings.from_panel(self.settings), ResultSettings.from_files(analysis.files)
        changes = current.build_changes(analysis.baseline_settings, stored)
        if is_analysis:
            return current.build_changes(ResultSettings(), stored) | changes | {"models": current.models}
        if layout.SETTINGS not in analysis.files:  # Version 0.2.0 did not record where a model is.
            return changes | {"models": current.models}
        return changes

    def _create_job_directory(self) -> AbstractContextManager[Path]:
        return directories.create_temporary_directory(self.worker.get_temporary_directory())

    def _recover_all(self) -> None:
        directory = self.settings.get_results_path()
        directories.remove_stale_staging(directory)
        recover_results(self.settings.python, directory.glob("*/"))

    def _register_analysis(self, analysis: Analysis) -> None:
        analysis.baseline_settings = ResultSettings.from_panel(self.settings)
        analysis.state.draft = hash_file(directories.get_draft_path(analysis.directory))
        analysis.save_state()
        self._analyses.append(analysis)
        self.autosave.watch(self.get_analyses())

    def _write_draft(self, analysis: Analysis, edits: Edits) -> None:
        path = directories.get_draft_path(self.ensure_directory(analysis))
        if edits:
            # The edits lie outside the result directory, and must be as private as its files.
            modes = [
                item.stat().st_mode for item in (analysis.directory, *analysis.directory.glob(layout.READING))
            ]
            edits.save(path, 0o600 | (modes[0] & modes[-1]))
        else:
            path.unlink(missing_ok=True)
        analysis.state.draft = hash_file(path)

    def _save_and_notify(self, analysis: Analysis) -> None:
        try:
            self.save_edits(analysis)
        except Exception as error:
            cause = to_user_error(error)
            self.on_saved(
                UserError(_("Your edits could not be saved. {cause}").format(cause=cause), cause.details)
            )
        else:
            self.on_saved(None)

"""Conversion of a `Selection` to the input fields of a request."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from slicer.i18n import tr as _

from PcaDetection.backend.directories import compute_key
from PcaDetection.backend.settings import Settings
from PcaDetection.backend.task import Steps
from PcaDetection.backend.worker import Worker
from PcaDetection.errors import UserError
from PcaDetection.mrml import identity
from PcaDetection.mrml.clinical_fields import parse_number
from PcaDetection.mrml.identity import Identity
from PcaDetection.mrml.result_directory import compute_inputs_key
from PcaDetection.mrml.selection import Selection
from PcaDetection.mrml.volumes import Volume


@dataclass
class Study:
    """A study that is ready to be analysed."""

    key: str
    """A hash of the selected images, by which an existing result of them is found."""
    identity: Identity
    fields: dict[str, Any]


class Sources:
    def __init__(self, settings: Settings, worker: Worker) -> None:
        self._settings = settings
        self._worker = worker
        self._identified_selection: Selection | None = None
        self._identified: Study | None = None

    def clear_cache(self) -> None:
        """Discard the cached study: the same path can hold another disc at the next use."""
        self._identified = None

    def reject_changed_images(self) -> NoReturn:
        self.clear_cache()
        raise UserError(_("The images in the folder changed after it was chosen. Choose it again."))

    def get_cached_study(self, selection: Selection) -> Study | None:
        """Return the study that `identify` found for `selection`, if it is cached."""
        return self._identified if selection == self._identified_selection else None

    def identify(self, selection: Selection) -> Steps[Study]:
        fields = self.build_dicom_fields(selection)
        if self._identified is None or self._identified.fields != fields:
            self.clear_cache()
            reply = yield from self._worker.run_job(_("Reading the study"), "identify", **fields)
            self._identified = Study(
                compute_inputs_key(reply["inputs"]), Identity(**reply["identity"]), fields
            )
        self._identified_selection = selection
        return self._identified

    def list_series(self, selection: Selection) -> Steps[list[list[str]]]:
        """Return a row for each series of a DICOM study, with the choice that is made without overrides."""
        options = {name: text for name, text in selection.options.items() if name == "study_uid"}
        fields = self.build_dicom_fields(
            Selection(selection.source_type, location=selection.location, options=options)
        )
        return (yield from self._worker.run_job(_("Reading the study"), "series", **fields))["rows"]

    def prepare(self, selection: Selection, job_directory: Path) -> Steps[Study]:
        if selection.source_type == "folder":
            return (yield from self.identify(selection))
        if selection.source_type == "database":
            fields = self.build_dicom_fields(selection)
            key = compute_key([selection.location, *fields["files"], repr(sorted(selection.options.items()))])
            return Study(key, identity.read_from_database(selection.location), fields)

        nodes = selection.get_nodes()
        patient_identity = identity.read_from_nodes(list(nodes.values()))
        series = identity.find_database_series(nodes["t2"])
        fields = _parse_high_b(selection) | (
            {"t2_source": series} if series else _build_identity_fields(patient_identity)
        )
        digests = []
        for name, node in nodes.items():
            yield _("Handing over the volumes"), None
            volume = Volume.from_node(node)
            fields[name] = volume.write(job_directory / f"{name}.nrrd")
            digests.append(f"{name} {volume.compute_digest()}")
        return Study(compute_key([*digests, repr(fields["high_b"])]), patient_identity, fields)

    def build_dicom_fields(self, selection: Selection) -> dict[str, Any]:
        """Return the request fields that locate a study in a directory or in the DICOM database."""
        is_directory = selection.source_type == "folder"
        source = (
            {"study": selection.location}
            if is_directory
            else {"files": identity.list_study_files(selection.location)}
        )
        return selection.options | _parse_high_b(selection) | {"rules": self._settings.rules or None} | source


def _build_identity_fields(patient_identity: Identity) -> dict[str, Any]:
    fields = {
        "patient_name": patient_identity.format_name(),
        "patient_id": patient_identity.patient_id,
        "study_date": patient_identity.format_date(),
    }
    return {name: text for name, text in fields.items() if text}


def _parse_high_b(selection: Selection) -> dict[str, Any]:
    return {"high_b": parse_number(selection.options.get("high_b", ""), _("The b-value"))}

"""The first stage: the images, the patient's identity, and the reader's stored entries."""

from dataclasses import replace

from pcadetect.contract import layout
from pcadetect.contract.choices import FREE_TEXT_ENTRIES
from pcadetect.contract.notices import Notice, create_notice
from pcadetect.errors import InputError
from pcadetect.findings.result import Reading
from pcadetect.imaging.geometry import get_orientation_code, reorient_image
from pcadetect.imaging.reader import read_study
from pcadetect.imaging.study import Identity
from pcadetect.request import Request
from pcadetect.stages import cache
from pcadetect.stages.outputs import Inputs
from pcadetect.stages.prior_selection import select_priors
from pcadetect.stages.settings import apply_settings, merge_settings
from pcadetect.stages.state import Stage, State
from pcadetect.storage.identity import IdentityRecord, apply_requested_identity, mentions_patient
from pcadetect.storage.stored import StoredResult, open_destination


class ReadStudy(Stage):
    name, label, starts_at = "read", "Reading the study", 0.0

    def run(self, state: State) -> Inputs:
        request = state.original_request
        if request.reason and not request.sign_off:
            raise InputError("--reason is recorded with a signature. Add --sign-off, or leave it out.")
        destination = None if state.study else open_destination(request)
        settings = merge_settings(request, destination)
        study = state.study or (
            destination.load_study() if destination and request.update else read_study(request, with_dce=True)
        )
        axes, study = get_orientation_code(study.t2), study.replace_images(t2=reorient_image(study.t2))

        existing, reading = None, Reading()
        if destination and destination.result.inputs["t2"].sha256 == study.inputs["t2"].sha256:
            existing, reading = destination, destination.reading.model_copy(deep=True)
        elif destination:
            _check_can_overwrite(destination, request)
        for entry in {"psa", "age", "history", "pirads"} & request.model_fields_set:
            setattr(reading, entry, getattr(request, entry))
        reading.findings = reading.findings.merge_set_fields(request.findings)

        inputs = Inputs(request, settings, study, axes, reading, destination, existing)
        notices: list[Notice] = []
        is_same_identity = _resolve_identity(inputs, notices)
        if reading.history is None:
            notices.append(create_notice("history_missing"))
        inputs = replace(inputs, export_directories=_select_export_directories(inputs), notices=notices)
        inputs = select_priors(inputs)
        if is_same_identity:
            inputs = cache.restore_signed_read(inputs)
        return replace(
            inputs, request=apply_settings(request, settings, runs_models=not inputs.signed_result)
        )


def _resolve_identity(inputs: Inputs, notices: list[Notice]) -> bool:
    """Set the identity of `inputs.study`. Return False if the existing result has another one."""
    request, study, existing, settings = inputs.request, inputs.study, inputs.existing, inputs.settings
    record: IdentityRecord | None = None
    if existing:
        is_required = request.update and not settings.no_identity
        record = existing.load_identity() if is_required else existing.find_identity()
    if record and request.update:
        study.identity, study.origin = record.identity, record.origin
    elif record and study.origin is None and study.identity == Identity():
        study.identity = record.identity  # Volume files of the same T2 do not say that it has changed.
    apply_requested_identity(study, request)
    if existing and request.update and existing.settings.no_identity and not settings.no_identity:
        raise InputError(
            f"{existing.directory} holds no identity. Analyse the study with --overwrite --identity."
        )

    if settings.no_identity:
        _check_identity_can_be_removed(inputs)
        return True
    if not existing or (record and record.matches(study)):
        return True
    if record and record.identity not in (study.identity, Identity()):
        notices.append(create_notice("identity_changed"))
    return False


def _check_identity_can_be_removed(inputs: Inputs) -> None:
    request, destination = inputs.request, inputs.destination
    if request.copy_to:
        return
    if destination and destination.result.revision and not destination.settings.no_identity:
        raise InputError(
            f"{destination.directory} holds a signed revision, which names the patient and is never changed. "
            "Write a copy without identity: update RESULT --no-identity -o COPY."
        )
    texts = [getattr(inputs.reading.findings, name) for name in FREE_TEXT_ENTRIES]
    if mentions_patient(" ".join([*texts, request.reason]), inputs.study.identity):
        raise InputError(
            "The reader's comment, indication or recommendation has the patient's name, id or a date of the "
            "study. Remove that from `findings`, or write a copy with `update --no-identity -o COPY`, which "
            "omits those texts."
        )


def _select_export_directories(inputs: Inputs) -> frozenset[str]:
    """Exports that the result has are written again, so that none is out of date after an edit."""
    request, study, existing = inputs.request, inputs.study, inputs.existing
    dicom, surfaces = (
        bool(existing and existing.list_exports(subdirectory)) if requested is None else requested
        for requested, subdirectory in ((request.dicom, layout.DICOM), (request.surfaces, layout.SURFACES))
    )
    surfaces |= bool(request.dicom) and request.surfaces is None
    if request.copy_to and not request.dicom:
        dicom = False
    if inputs.settings.no_identity and dicom:
        raise InputError(
            "DICOM objects name the patient, so they do not go with --no-identity. Add --no-dicom, or "
            "restore the identity by analysing the DICOM study again with --overwrite --identity."
        )
    if dicom and not (study.origin and study.origin.attributes["StudyInstanceUID"]):
        was_dicom = request.update and study.inputs["t2"].series_number is not None
        raise InputError(create_notice("dicom_origin_not_stored" if was_dicom else "dicom_origin_missing"))
    return frozenset(name for name, is_set in ((layout.DICOM, dicom), (layout.SURFACES, surfaces)) if is_set)


def _check_can_overwrite(other_result: StoredResult, request: Request) -> None:
    """Raise InputError if replacing the result of another study would lose a reader's entries."""
    if other_result.has_corrections():
        raise InputError(
            f"{request.output_dir} holds a reader's corrections to another T2 series or study. "
            "Choose a new folder, so that they are not lost."
        )
    if other_result.reading.is_treated and "history" not in request.model_fields_set:
        raise InputError(
            f"{request.output_dir} holds a result after {other_result.reading.history}, of another T2 series "
            "or study. Give --history again, or choose a new folder."
        )

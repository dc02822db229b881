"""The sign-off. It makes a new revision; without it, a read that was computed again is a draft."""

import hashlib
from datetime import datetime

import SimpleITK as sitk

from pcadetect.contract.notices import create_notice
from pcadetect.errors import InputError
from pcadetect.export.report.appendix import select_reported_models
from pcadetect.findings.result import ModelInfo
from pcadetect.findings.sign_off_rules import Coverage, find_sign_off_errors
from pcadetect.stages.outputs import Anatomy, Detection, Evidence, Inputs, Quality, Segmentation, Signature
from pcadetect.stages.state import Stage, State
from pcadetect.storage.revisions import find_next_number

_SIGNED_ENTRIES = {"psa", "history", "pirads", "scores", "findings", "accepted", "rejected", "matches"}


class SignOff(Stage):
    name, label, starts_at = "signing", "Checking the sign-off", 0.84

    def run(self, state: State) -> Signature:
        inputs = state[Inputs]
        reading, request, existing = inputs.reading, inputs.request, inputs.existing
        was_signed = bool(existing and existing.result.signed_off)
        # `signed_off` beside a signing time is left from a previous signature; alone, it was typed.
        is_typed = reading.signed_off and not (was_signed or reading.signed_at or request.copy_to)
        if request.sign_off or is_typed:
            return _sign_read(state)
        if was_signed and not _names_reader(inputs):
            reading.findings = reading.findings.model_copy(update={"reader": ""})
        reading.signed_off, reading.signed_at, reading.reason = False, None, ""
        notices = [create_notice("signature_invalidated")] if was_signed else []
        return Signature(existing.result.revision if existing else 0, notices=notices)


def compute_signed_hash(
    inputs: Inputs, zones: sitk.Image, labels: sitk.Image, models: dict[str, ModelInfo]
) -> str:
    """Hash the entries, inputs, shown models, priors and masks. Stored signatures need this encoding."""
    reading = inputs.reading
    digest = hashlib.sha256(reading.model_dump_json(include=_SIGNED_ENTRIES, exclude_defaults=True).encode())
    hashes = sorted(provenance.sha256 for provenance in inputs.study.inputs.values())
    shown = select_reported_models(models, experimental=inputs.settings.experimental)
    hashes += sorted(info.sha256 for info in shown.values())
    hashes += [
        f"{prior.record.sha256} {prior.interval_days} {prior.is_identity_verified}" for prior in inputs.priors
    ]
    digest.update(repr([hashes, float(reading.age or inputs.study.age or 0)]).encode())
    for mask in (zones, labels):
        digest.update(sitk.GetArrayViewFromImage(mask).data)
    return digest.hexdigest()


def _sign_read(state: State) -> Signature:
    inputs = state[Inputs]
    reading, request, revision = inputs.reading, inputs.request, find_next_number(inputs.existing)
    if revision > 1 and not (_names_reader(inputs) and request.reason):
        raise InputError(create_notice("amendment_incomplete", revision=revision - 1))
    if errors := find_sign_off_errors(reading, state[Evidence].kept, _get_coverage(state)):
        raise InputError("The read cannot be signed off.", *errors)
    reading.signed_off, reading.reason = True, request.reason
    reading.signed_at = datetime.now().replace(microsecond=0)
    sha256 = compute_signed_hash(inputs, state[Anatomy].zones, state[Segmentation].labels, state.models)
    return Signature(revision, sha256)


def _names_reader(inputs: Inputs) -> bool:
    return "reader" in inputs.request.findings.model_fields_set


def _get_coverage(state: State) -> Coverage:
    quality = state[Quality]
    if quality.study.adc is None and quality.study.hbv is None:
        return "t2_only"
    is_usable = state[Detection].status in ("assessed", "withheld") and quality.diffusion_problem is None
    return "complete" if is_usable and not quality.limitations else "incomplete"

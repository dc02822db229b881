"""The blinded read: what may be shown of a result before the reader has marked their own lesions."""

import json
from typing import Any

from pcadetect.contract import imaging_texts, layout, prior_texts
from slicer.i18n import tr as _

from PcaDetection.mrml.edits import Edits
from PcaDetection.mrml.entries import STUDY

_VISIBLE_KEYS = ("inputs", "status", "gland", "psa_density", "technique", "dce")
"""An allowlist, so that a key that a later version adds is hidden."""
_VISIBLE_NOTICE_CODES = {
    *imaging_texts.NOTES,
    *imaging_texts.WARNINGS,
    *{*prior_texts.NOTES, *prior_texts.WARNINGS} - {"precise_conflict"},
    "anatomy_uncertain",
    "diffusion_not_measured",
    "gland_truncated",
    "gland_volume_unknown",
    "history_missing",
    "identity_changed",
    "psa_density_undefined",
    "psa_missing",
    "psa_uncorrected",
    "zones_swapped",
}
"""Also an allowlist: a notice about a model or its calibration can occur only if there is a lesion."""
_EMPTY_LISTS = ("lesions", "rejected_lesions", "predictions", "overlays", "slice_scores")


def is_unreviewed(files: dict[str, bytes], draft: Edits | None) -> bool:
    """Return whether no reader has signed the result, or edited, scored or decided on one of its lesions."""
    reading = json.loads(files.get(layout.READING, b"{}").decode("utf-8-sig"))
    has_draft_review = draft is not None and (
        "lesions" in draft.masks or draft.rejected or any(not key.startswith(STUDY) for key in draft.entered)
    )
    is_signed = reading.get("signed_off") or any(map(layout.is_in_revision, files))
    return not (reading.get("lesions_edited") or reading.get("rejected") or is_signed or has_draft_review)


def redact_result(result: dict[str, Any]) -> dict[str, Any]:
    """Return `result` without anything that depends on the model's lesions, their absence included."""
    notices = [
        (text, notice)
        for text, notice in zip(result["warnings"], result.get("notices", []), strict=False)
        if notice["code"] in _VISIBLE_NOTICE_CODES and "lesion_id" not in notice["parameters"]
    ]
    summary = _("Blinded read. Mark each lesion with Add lesion, then show the model's.")
    if result["status"] != "assessed":
        summary = result["summary"]
    elif result.get("partly_assessed"):
        summary = _("Partly assessed: see the warnings. {summary}").format(summary=summary)
    return (
        {key: result[key] for key in _VISIBLE_KEYS if key in result}
        | {key: [] for key in _EMPTY_LISTS}
        | {"summary": summary, "score": None, "models": {}}
        | {"warnings": [text for text, _notice in notices], "notices": [notice for _text, notice in notices]}
    )

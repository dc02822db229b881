"""The reader's scores and findings as text, under keys such as `2.dwi` and `study.bone`."""

import json
from typing import Any

from pcadetect.contract import layout

STUDY = "study"
INDEX_LESION = f"{STUDY}.index_lesion"
YES, NO = "yes", "no"
ACCEPTED = "accepted"
"""A lesion's field, which is YES or blank."""


def read_entries(files: dict[str, bytes]) -> dict[str, str]:
    """Return the entries of a result directory's `reading.json` that are not blank."""
    reading = json.loads(files.get(layout.READING, b"{}").decode("utf-8-sig"))
    study = reading.get("findings", {}) | {"pirads": reading.get("pirads")}
    entries = {
        f"{owner}.{name}": _format_value(value)
        for owner, fields in (reading.get("scores", {}) | {STUDY: study}).items()
        for name, value in fields.items()
        if value or value is False
    }
    return entries | {f"{lesion_id}.{ACCEPTED}": YES for lesion_id in reading.get("accepted", [])}


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return YES if value else NO
    if isinstance(value, float):
        return f"{value:.10g}"
    return ", ".join(value) if isinstance(value, list) else str(value)


def build_entry_fields(changes: dict[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"scores": {}, "findings": {}, "accept": [], "undecide": []}
    for key, text in changes.items():
        owner, name = key.split(".")
        if name == "pirads":
            fields[name] = text or None
        elif name == ACCEPTED:
            fields["accept" if text else "undecide"].append(owner)
        else:
            (fields["findings"] if owner == STUDY else fields["scores"].setdefault(owner, {}))[name] = text
    return fields

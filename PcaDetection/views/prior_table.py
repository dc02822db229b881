"""The texts of a comparison with a prior. Each takes one item of a result's `priors`."""

import json
from functools import cache
from typing import Any, NamedTuple

from pcadetect.contract import priors
from slicer.i18n import tr as _

from PcaDetection.backend.directories import BUNDLE

type Comparison = dict[str, Any]

AUTOMATIC, NEW = "auto", "new"


class TableRow(NamedTuple):
    cells: list[str]
    """A single cell is a heading."""
    match: dict[str, Any] | None
    exceeds_repeatability: bool = False


def build_rows(comparison: Comparison) -> list[TableRow]:
    """Return the changes of each match under a heading, then those of the whole study."""
    rows, lesions = [], {lesion["id"]: lesion for lesion in comparison["study"]["lesions"]}
    for match in comparison["matches"]:
        rows.append(TableRow([_describe_match(match, lesions)], match))
        changes = match["changes"]
        if not match["ids"]:
            lesion = lesions[match["prior_ids"][0]]
            changes = {name: {"before": lesion[name]} for name in priors.QUANTITIES if name in lesion}
        rows += _build_change_rows(changes, match)
    return [*rows, TableRow([_("Whole study")], None), *_build_change_rows(comparison["changes"], None)]


def _build_change_rows(changes: dict[str, Any], match: dict[str, Any] | None) -> list[TableRow]:
    rows = []
    for name, change in changes.items():
        before, after, limit = map(change.get, ("before", "after", "repeatability"))
        if name == "probability" or (before is None and after is None):
            continue
        is_beyond = bool(change.get("exceeds_repeatability"))
        cells = [
            priors.QUANTITIES[name][0],
            priors.format_quantity(name, before).split()[0],
            priors.format_quantity(name, after),
            priors.format_difference(name, before, after) + "*" * is_beyond,
            _format_limit(name, before, after, limit),
        ]
        rows.append(TableRow(cells, match, is_beyond))
    return rows


def _format_limit(name: str, before: float | None, after: float | None, limit: float | None) -> str:
    if before is None or after is None:
        return "–"
    if limit is None:
        return _("unknown")
    return priors.format_difference(name, before, before + limit).removeprefix("+")


def _describe_match(match: dict[str, Any], prior_lesions: dict[int, Any]) -> str:
    values = {
        "ids": _join_ids(match["ids"]),
        "prior_ids": _join_ids(match["prior_ids"]),
        "status": priors.MATCH_STATUSES[match["status"]],
    }
    if not match["ids"]:
        sector = prior_lesions[match["prior_ids"][0]]["sector"]
        return _("Prior lesion {prior_ids}, {sector}: {status}").format(sector=sector, **values)
    template = _("Lesion {ids}: {status} from prior {prior_ids}")
    text = (template if match["prior_ids"] else _("Lesion {ids}: {status}")).format(**values)
    return _("{match} (reader)").format(match=text) if match["source"] == "reader" else text


def _join_ids(ids: list[int]) -> str:
    return ", ".join(map(str, ids))


def describe_comparison(comparison: Comparison) -> str:
    revision, problem = comparison["revision"], comparison["registration"]["problem"]
    lines = [
        _("Signed revision {number}.").format(number=revision) if revision else _("Never signed."),
        _("Its PRECISE score: {precise}.").format(**comparison["study"])
        if comparison["study"]["precise"]
        else "",
        "" if comparison["is_identity_verified"] else _("Its identity could not be checked."),
        _("Registration failed: {cause}. The views are not linked, and only your matches count.").format(
            cause=priors.REGISTRATION_PROBLEMS[problem]
        )
        if problem
        else _("Registered, with gland Dice {dice:.2f}.").format(**comparison["registration"]),
    ]
    return " ".join(filter(None, lines))


@cache
def describe_repeatability() -> str:
    message = _(
        "* Beyond repeatability, which comes from repeated scans of only {patient_count} patients. A smaller "
        "change can be noise, and a larger one does not prove progression."
    )
    return message.format(**json.loads((BUNDLE / "models" / "repeatability.json").read_bytes()))


def build_match_choices(comparison: Comparison, current_ids: list[int]) -> dict[str, str]:
    """Return the label of AUTOMATIC, NEW and each list of prior ids that a lesion can continue.

    `current_ids` are those that it continues now. A merge is entered by adding one id at a time.
    """
    sectors = {lesion["id"]: lesion["sector"] for lesion in comparison["study"]["lesions"]}
    choices = {AUTOMATIC: _("Automatic"), NEW: _("Is new")}
    for prior_id, sector in sectors.items():
        choices[str(prior_id)] = _("Continues prior {id}, {sector}").format(id=prior_id, sector=sector)
    for prior_id in sectors if current_ids else ():
        if len(ids := sorted({*current_ids, prior_id})) > 1:
            choices[_join_ids(ids)] = _("Merges priors {ids}").format(ids=_join_ids(ids))
    return choices


def parse_match_choice(choice: str) -> list[int] | None:
    """Convert a key of `build_match_choices` to its value in a request's `matches`."""
    return None if choice == AUTOMATIC else [] if choice == NEW else list(map(int, choice.split(",")))


def format_match_choice(prior_ids: list[int] | None) -> str:
    return AUTOMATIC if prior_ids is None else _join_ids(prior_ids) or NEW

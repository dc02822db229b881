"""The files, choices and texts of a comparison with earlier studies, for every user interface."""

import re
from collections.abc import Mapping
from datetime import date

DIRECTORY = "priors"
RECORD, TRANSFORM, REGISTERED_LESIONS = "prior.json", "rigid.tfm", "registered-lesions.seg.nrrd"
KEY_LENGTH = 12
"""A prior's key is this many leading digits of its `inputs.t2.sha256`."""
LATEST, ALL = "latest", "all"
"""In a request, these stand for the key of the latest prior, and for every key."""

PRECISE_SCORES = {
    "1": "resolved",
    "2": "reduced",
    "3-V": "stable, with a visible lesion",
    "3-NonV": "stable, with no visible lesion",
    "4": "increased",
    "5": "progression to stage T3a or beyond",
    "X": "not assessable",
}
"""PRECISE v2 (doi:10.1016/j.eururo.2024.03.014). Only the reader assigns it."""

MATCH_STATUSES = {
    "continued": "continued",
    "split": "split",
    "merged": "merged",
    "regrouped": "split and merged",
    "new": "new",
    "no_longer_seen": "no longer seen",
    "undetermined": "not matched",
}

QUANTITIES = {
    "diameter_mm": ("Axial diameter", "mm", ".1f"),
    "caliper_mm": ("Caliper", "mm", ".1f"),
    "volume_ml": ("Volume", "mL", ".2f"),
    "adc_mean": ("Mean ADC", "µm²/s", ".0f"),
    "pirads": ("PI-RADS", "", ".0f"),
    "probability": ("Probability", "", ".0%"),
    "gland_ml": ("Gland volume", "mL", ".1f"),
    "psa": ("PSA", "ng/mL", "g"),
    "psa_density": ("PSA density", "ng/mL²", ".3f"),
}
"""The label, unit and number format of each compared quantity."""
ABSOLUTE_QUANTITIES = ("diameter_mm", "caliper_mm", "probability")
"""Their changes are differences. Those of the other measurements are ratios."""

REGISTRATION_PROBLEMS = {
    "gland_volume": "the gland volumes differ too much",
    "gland_overlap": "the gland outlines do not fit each other",
    "rotation": "the rotation is implausibly large",
    "deformation": "the deformation is implausibly large",
    "t2_correlation": "the T2 images do not show the same structures",
}

DAYS_PER_MONTH = 365.25 / 12


def get_prior_path(key: str, name: str) -> str:
    """Return the path of a stored prior's file, relative to the result directory."""
    return f"{DIRECTORY}/{key}/{name}"


def parse_precise(raw_value: object) -> str | None:
    """Return the key of PRECISE_SCORES that `raw_value` spells, or None for a blank. Raises ValueError."""
    text = re.sub(r"[\s_\u2010-\u2015-]|precise", "", "" if raw_value is None else str(raw_value).lower())
    scores = {score.lower().replace("-", ""): score for score in PRECISE_SCORES} | {"": None, "none": None}
    if text not in scores:
        raise ValueError(f"a PRECISE score is one of {', '.join(PRECISE_SCORES)}")
    return scores[text]


def parse_date(text: str) -> date | None:
    """Parse a DICOM or an ISO date. Return None for any other text, whose field order is unknown."""
    try:
        return date.fromisoformat(text.strip().replace(".", "-"))
    except ValueError:
        return None


def compare_patients(first: Mapping[str, str], second: Mapping[str, str]) -> bool | None:
    """Tell whether two `identity` entries of `identity.json` name one patient.

    Returns False if any field that both have differs, True if both have the same `patient_id` or the same
    name and birth date, and otherwise None.
    """
    names = [sorted(re.findall(r"\w+", fields.get("name", "").casefold())) for fields in (first, second)]
    shorter, longer = sorted(names, key=len)
    is_equal = {
        field: first[field].strip() == second[field].strip()
        for field in ("patient_id", "birth_date")
        if first.get(field, "").strip() and second.get(field, "").strip()
    }
    if shorter:  # A middle name or a title can be absent from one of them.
        is_equal["name"] = {*shorter} <= {*longer}
    if not all(is_equal.values()):
        return False
    return True if "patient_id" in is_equal or is_equal.keys() >= {"name", "birth_date"} else None


def format_interval(days: int | None) -> str:
    if days is None:
        return "interval unknown"
    if days < 3 * DAYS_PER_MONTH:
        return "1 day earlier" if days == 1 else f"{days} days earlier"
    return f"{days / DAYS_PER_MONTH:.0f} months earlier"


def format_prior_role(index: int, count: int) -> str:
    """Name the prior at `index` of `count` priors, which are sorted oldest first."""
    if index == count - 1:
        return "previous study"
    return "baseline" if index == 0 else f"follow-up {index}"


def format_quantity(name: str, value: float | None) -> str:
    _, unit, number_format = QUANTITIES[name]
    return "–" if value is None else f"{value:{number_format}} {unit}".strip()


def format_repeatability(name: str, limit: float) -> str:
    """Format a limit of `repeatability.json`: a difference for ABSOLUTE_QUANTITIES, and otherwise a ratio."""
    before = 0 if name in ABSOLUTE_QUANTITIES else 1
    return format_difference(name, before, limit).removeprefix("+")


def format_difference(name: str, before: float | None, after: float | None) -> str:
    """Format the change of a quantity: a difference for lengths, categories and probabilities, else in %."""
    if before is None or after is None:
        return "–"
    if name == "pirads":
        return f"{after - before:+.0f}" if after != before else "same"
    if name == "probability":
        points = round(100 * (after - before))
        return f"{points:+} point{'' if abs(points) == 1 else 's'}"
    if name.endswith("_mm"):
        return f"{after - before:+z.1f} mm"
    return f"{after / before - 1:+z.0%}" if before else "–"

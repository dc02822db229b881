"""The PI-RADS v2.1 rules, from a reader's scores to categories. Nothing here changes a score."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from pcadetect.contract.notices import Notice, create_notice

Zone = Literal["PZ", "TZ"]
Score = Literal[1, 2, 3, 4, 5, "X"] | None
LARGE_MM = 15
"""From this size on, or with definite extension, a finding that would score 4 scores 5."""
MAX_REPORTED_LESIONS = 4
TITLES = {1: "very low", 2: "low", 3: "intermediate", 4: "high", 5: "very high"}
MIN_SUSPICIOUS_CATEGORY = 3
CATEGORY_COLOURS: dict[int | None, str] = {
    None: "#c3b8e6",
    1: "#b5dcc0",
    2: "#8fcfa5",
    3: "#ffdf5e",
    4: "#ff9f4a",
    5: "#f2615a",
}
"""Backgrounds for black text. None is a lesion without a category."""


class LesionScores(Protocol):
    """The fields of a reader's entry that the rules read."""

    t2: Score
    dwi: Score
    dce: Literal["positive", "negative", "X"] | None
    extension: Literal["absent", "equivocal", "present"] | None


class Category(NamedTuple):
    value: int | None
    basis: str
    """The rule that determined `value`, or the reason why it is None."""


class IndexRank(NamedTuple):
    """What selects the index lesion, in order of precedence. A missing category or size is 0."""

    category: int
    has_extension: bool
    size_mm: float


def get_sector_zone(sector: str) -> Zone | None:
    """Return the zone whose rules apply. Elsewhere, as in the anterior stroma, the reader chooses."""
    return "PZ" if " PZ" in sector else "TZ" if " TZ" in sector else None


def infer_zone(main_sector: str, mask_zone: str, *, is_reader_sector: bool) -> Zone | None:
    """Return the zone of `main_sector`. An estimated one must agree with `mask_zone`, the lesion's `zone`."""
    zone = get_sector_zone(main_sector)
    return zone if is_reader_sector or zone == mask_zone else None


def select_index_lesion(ranks: Mapping[int, IndexRank], reader_choice: int | None) -> int | None:
    """Return `reader_choice` if `ranks` has that id, or else the highest once each lesion has a category."""
    if reader_choice in ranks:
        return reader_choice
    is_complete = all(rank.category for rank in ranks.values())
    return max(ranks, key=ranks.__getitem__, default=None) if is_complete else None


def compute_category(entry: LesionScores, zone: Zone | None) -> Category:
    """Apply the rules of `zone`. If it is None, there is a category only if both zones' rules agree."""
    if entry.dwi == "X":
        if entry.dce not in ("positive", "negative"):
            return Category(None, "without DWI and DCE, v2.1 allows staging only")
        return _apply_dominant_score(
            entry.t2, "T2", "by T2 and DCE, as DWI is inadequate", entry.dce == "positive"
        )
    if zone is None:
        peripheral, transition = compute_category(entry, "PZ").value, compute_category(entry, "TZ").value
        if peripheral and peripheral == transition:
            return Category(peripheral, "by either zone's rules")
        return Category(
            None, "choose the zone whose rules apply" if peripheral or transition else "not scored"
        )
    if zone == "PZ":
        return _apply_dominant_score(
            entry.dwi, "DWI", "by the peripheral zone's rules", entry.dce == "positive"
        )
    basis = "by the transition zone's rules"
    if entry.t2 in (2, 3):
        if entry.dwi is None:
            return Category(None, "DWI is not scored")
        return Category(entry.t2 + (entry.dwi >= entry.t2 + 2), basis)
    return _apply_dominant_score(entry.t2, "T2", basis, enhances=False)


def _apply_dominant_score(score: int | str | None, sequence: str, basis: str, enhances: bool) -> Category:
    if isinstance(score, int):
        return Category(4 if score == 3 and enhances else score, basis)
    return Category(None, f"{sequence} is {'inadequate' if score else 'not scored'}")


def compute_overall_category(categories: Sequence[int | None], study_category: int | None) -> int | None:
    """Return the study's category. While a lesion has none, a lower one would be a false reassurance."""
    highest = max(filter(None, [*categories, study_category]), default=None)
    return highest if highest == 5 or all(categories) else None


def find_size_conflict(lesion_id: int, entry: LesionScores, size_mm: float | None) -> Notice | None:
    """Return a notice if a score of 4 or 5 conflicts with `size_mm` and the extension."""
    if entry.extension == "present":
        is_four = 4 in (entry.t2, entry.dwi)
        return create_notice("score_4_with_extension", lesion_id=lesion_id) if is_four else None
    if size_mm and size_mm >= LARGE_MM and 4 in (entry.t2, entry.dwi):
        return create_notice("score_4_too_large", lesion_id=lesion_id, size_mm=size_mm)
    if size_mm and size_mm < LARGE_MM and 5 in (entry.t2, entry.dwi):
        return create_notice("score_5_too_small", lesion_id=lesion_id, size_mm=size_mm, min_mm=LARGE_MM)
    return None

"""The conditions for a new signature: the read is complete, and does not contradict itself."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pcadetect.contract import pirads
from pcadetect.contract.choices import STUDY_ENTRIES
from pcadetect.contract.notices import Notice, create_notice
from pcadetect.contract.sectors import SIDES
from pcadetect.entries import LesionEntry
from pcadetect.findings.result import Lesion, Reading

type Coverage = Literal["complete", "incomplete", "t2_only"]
"""Whether the images allow the whole gland to be assessed."""

LOCAL_TREATMENTS = ("radiotherapy", "focal therapy", "prostatectomy")
"""Histories after which PI-RADS does not apply to the whole gland. A 5-ARI is not among them."""
MAX_NEGATIVE_CATEGORY = 2
MIN_FOCAL_CATEGORY = 4
EXTRAPROSTATIC_STAGES = ("T3a", "T3b", "T4")
_STAGE_BY_INVASION = {
    "seminal_vesicles": "T3b",
    "right_bundle": "T3a",
    "left_bundle": "T3a",
    "bladder_neck": "T3a",
}
"""The lowest T stage with each definite invasion. Apart from TX, stages sort as text."""


def find_sign_off_errors(
    reading: Reading, lesions: Sequence[Lesion], coverage: Coverage
) -> list[str | Notice]:
    """Return one message for each broken rule. `lesions` are scored, and exclude the rejected ones."""
    errors: list[str | Notice] = []
    if not any(character.isalnum() for character in reading.findings.reader):
        errors.append(create_notice("reader_missing"))
    if undecided_ids := sorted(lesion.id for lesion in lesions if not lesion.accepted):
        # The remaining rules depend on which lesions are reported.
        return [*errors, f"Accept or reject lesion {', '.join(map(str, undecided_ids))}."]
    errors += [
        f"Lesion {lesion.id} is outlined mainly on the patient's {lesion.side}, and its main sector is on "
        f"the other side. Correct the outline, or name a {lesion.side} sector first."
        for lesion in lesions
        if lesion.has_sectors_of_the_other_side
    ]
    if (index_id := reading.findings.index_lesion) and index_id not in {lesion.id for lesion in lesions}:
        errors.append(create_notice("index_lesion_absent", lesion_id=index_id))
    errors += _check_bundle_sides(reading, lesions)
    errors += _check_t_stage(reading, lesions)
    if reading.findings.pi_qual == 1 and coverage == "complete":
        coverage = "incomplete"
    if reading.history == "prostatectomy":
        if reading.pirads or any(lesion.pirads for lesion in lesions):
            errors.append(
                "PI-RADS does not apply after a prostatectomy. Clear the study's category and the lesions' "
                "scores, and describe the findings in the comment."
            )
        return errors
    for lesion in lesions:
        errors += _check_lesion(lesion, reading, coverage)
    errors += _check_study_category(reading, lesions, coverage)
    errors += _check_negative_category(reading, lesions, coverage)
    return errors


def _check_bundle_sides(reading: Reading, lesions: Sequence[Lesion]) -> Iterator[str]:
    for side in SIDES:
        invasion = getattr(reading.findings, f"{side}_bundle")
        has_lesion = any(lesion.bilateral or lesion.side == side for lesion in lesions)
        if invasion in ("present", "equivocal") and not has_lesion:
            yield (
                f"Invasion of the {side} neurovascular bundle is {invasion}, and no accepted lesion lies on "
                f"the patient's {side}. Correct the side, or mark the lesion."
            )


def _check_t_stage(reading: Reading, lesions: Sequence[Lesion]) -> Iterator[str]:
    findings = reading.findings
    if (stage := findings.t_stage) is None or stage == "TX":
        return
    extensions = {lesion.id: reading.scores[lesion.id].extension for lesion in lesions}
    conflicts = [
        f"{STUDY_ENTRIES[name].label.lower()} is present"
        for name, min_stage in _STAGE_BY_INVASION.items()
        if getattr(findings, name) == "present" and stage < min_stage
    ]
    conflicts += [
        f"lesion {lesion_id} extends beyond the gland"
        for lesion_id, extension in extensions.items()
        if extension == "present" and stage < "T3a"
    ]
    has_invasion = any(getattr(findings, name) in ("present", "equivocal") for name in _STAGE_BY_INVASION)
    if stage == "T3a" and not has_invasion and {*extensions.values()} <= {"absent"}:
        conflicts.append("no accepted lesion extends beyond the gland")
    if stage == "T3b" and findings.seminal_vesicles == "absent":
        conflicts.append("seminal vesicle invasion is absent")
    if stage == "T1c" and any((lesion.pirads or 0) >= MIN_FOCAL_CATEGORY for lesion in lesions):
        conflicts.append(f"a lesion of PI-RADS {MIN_FOCAL_CATEGORY} or more is visible")
    for conflict in conflicts:
        yield f"The stage is {stage}, and {conflict}. Correct the stage or the finding."


def _check_lesion(lesion: Lesion, reading: Reading, coverage: Coverage) -> Iterator[str]:
    entry = reading.scores[lesion.id]
    if coverage == "t2_only" and isinstance(entry.dwi, int):
        yield (
            f"Lesion {lesion.id} has a DWI score of {entry.dwi}, and the study has no diffusion images. "
            "Score DWI as X."
        )
    if lesion.pirads is None:
        if reading.history not in LOCAL_TREATMENTS and not _is_category_impossible(lesion, entry):
            yield (
                f"Lesion {lesion.id} has no PI-RADS category: {lesion.pirads_basis}. "
                "Score it, with X for a sequence that is inadequate or absent."
            )
    elif _contradicts_invasion(lesion.pirads, entry.extension):
        yield (
            f"Lesion {lesion.id} is PI-RADS {lesion.pirads}, and its extension beyond the gland is "
            f"{entry.extension}. Correct the scores or the extension."
        )


def _is_category_impossible(lesion: Lesion, entry: LesionEntry) -> bool:
    """Return whether an inadequate sequence, and not a blank entry, leaves the lesion without a category."""
    if entry.dwi == "X":
        return entry.t2 == "X" or entry.dce not in ("positive", "negative")
    return entry.t2 == "X" and (entry.zone or pirads.get_sector_zone(lesion.sectors[0])) == "TZ"


def _contradicts_invasion(category: int, invasion: str | None) -> bool:
    return (invasion == "present" and category <= MAX_NEGATIVE_CATEGORY) or (
        invasion == "equivocal" and category == 1
    )


def _check_study_category(
    reading: Reading, lesions: Sequence[Lesion], coverage: Coverage
) -> Iterator[str | Notice]:
    """Compare the category that the reader gave the study with the lesions' categories."""
    if reading.pirads is None:
        if not lesions and coverage == "complete" and reading.history not in LOCAL_TREATMENTS:
            yield create_notice("study_category_missing")
        return
    if not lesions:
        if reading.pirads >= MIN_FOCAL_CATEGORY:
            yield (
                f"The study is PI-RADS {reading.pirads}, and has no accepted lesion. "
                "Mark and score the lesion, or correct the category."
            )
        return
    max_category = max(lesion.pirads or 0 for lesion in lesions)
    all_scored = all(lesion.pirads for lesion in lesions)
    if reading.pirads < max_category or (all_scored and reading.pirads > max_category):
        yield (
            f"The study was given PI-RADS {reading.pirads}, and its lesions' scores give {max_category}. "
            "Correct the scores, or correct or clear the study's category."
        )
    elif not all_scored and reading.pirads <= MAX_NEGATIVE_CATEGORY:
        yield (
            f"The study was given PI-RADS {reading.pirads}, and an accepted lesion has no category. "
            "Clear the study's category, or score or reject the lesion."
        )


def _check_negative_category(
    reading: Reading, lesions: Sequence[Lesion], coverage: Coverage
) -> Iterator[str]:
    """Refuse an overall category of 1 or 2 that the staging, the images or the history do not support."""
    category = pirads.compute_overall_category([lesion.pirads for lesion in lesions], reading.pirads)
    if category is None or category > MAX_NEGATIVE_CATEGORY:
        return
    for name in _STAGE_BY_INVASION:
        if _contradicts_invasion(category, invasion := getattr(reading.findings, name)):
            yield (
                f"The study is PI-RADS {category}, and {STUDY_ENTRIES[name].label.lower()} is {invasion}. "
                "Correct the category or the finding."
            )
    if (stage := reading.findings.t_stage) in EXTRAPROSTATIC_STAGES:
        yield f"The study is PI-RADS {category}, and the stage is {stage}. Correct the category or the stage."
    if lesions and category > 1:  # A 2 that follows from scores describes those lesions, and is reportable.
        return
    remedy = "Reject the lesions that score 1" if lesions else "Clear the study's category"
    if coverage != "complete":
        yield (
            f"PI-RADS {category} states that the whole gland was assessed, and this study was not, or only "
            f"partly, or is PI-QUAL 1. {remedy}: such a study is signed without a category."
        )
    elif reading.history in LOCAL_TREATMENTS:
        yield (
            f"PI-RADS {category} cannot rule out cancer after {reading.history}. "
            f"{remedy}: a treated gland is signed without a category."
        )

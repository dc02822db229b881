"""Reading the cohort of `evaluate pipeline`, and deciding which of its rows are left out."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pcadetect.batch.jobs import JOB_COLUMNS
from pcadetect.datasets.cohort import Case, check_patient_spellings, read_cohort
from pcadetect.datasets.column_mapping import report_table_note
from pcadetect.datasets.layouts import DATASET_NAMES, read_layout, remove_prostatex_duplicates
from pcadetect.errors import InputError
from pcadetect.evaluation.accounting import TRAINING_PATIENT, Outcome
from pcadetect.request import TREATED_HISTORIES, Request
from pcadetect.validation import references
from pcadetect.validation.overlap import find_training_patients
from pcadetect.validation.study_scores import StudyScore

type TrainingPatientPolicy = Literal["refuse", "skip", "allow"]

_REFERENCE_COLUMNS = (
    "patient",
    "gland",
    "zones",
    "lesions",
    "volume_ml",
    "centre",
    *references.OUTCOME_COLUMNS,
)


def read_study_cases(cohort: Path) -> list[Case]:
    if not cohort.is_dir():
        cases = read_cohort(cohort, ["patient"], used=(*JOB_COLUMNS, *_REFERENCE_COLUMNS))
    elif not (cases := remove_prostatex_duplicates(read_layout(cohort) or [])):
        raise InputError(f"{cohort} is a folder. Give a cohort table, or a download of {DATASET_NAMES}.")
    if not all(case.patient for case in cases):
        raise InputError(f"Some cases of {cohort} have no patient. Fill in `patient` for every case.")
    check_patient_spellings(cases)
    case_by_source: dict[object, Case] = {}
    for case in cases:
        if (
            case.significant is not None
            and case.grade_group is not None
            and case.significant != (case.grade_group >= 2)
        ):
            report_table_note(f"  Case {case.case}: significant contradicts grade_group, and is used.")
        source = tuple(case.get_source_fields().items())
        if (case.dicom or case.t2) and (first := case_by_source.setdefault(source, case)) is not case:
            raise InputError(
                f"Cases {first.case} and {case.case} of {cohort} name the same images. The pipeline is "
                "scored by study: give each one row, with its highest grade and a mask of all its cancers."
            )
    return cases


def find_exclusion(case: Case) -> str:
    """Return why a row takes no part, or "". It depends on the table alone, and never on a result."""
    try:
        history = Request.checked(output_dir="", **case.get_filled_cells("history")).history
    except InputError as error:
        raise InputError(f"{case.table}, case {case.case}: {error}") from None
    if history in TREATED_HISTORIES:
        return "the patient was treated, and the models are for untreated men"
    return "" if references.has_reference(case) else "it has no mask and no outcome to score against"


def exclude_study(cause: str, detail: str = "") -> StudyScore:
    return StudyScore(Outcome("left_out", cause, detail))


def exclude_training_patients(
    image_hashes: Mapping[Case, Collection[str]],
    training_hashes: Mapping[str, set[str]],
    policy: TrainingPatientPolicy,
) -> dict[Case, StudyScore]:
    models_by_patient = find_training_patients(image_hashes, training_hashes)
    cases = [case for case in image_hashes if case.patient in models_by_patient]
    if cases and policy == "refuse":
        names = ", ".join(sorted(set().union(*models_by_patient.values())))
        raise InputError(
            f"Patients of {cases[0].table} who trained the models ({names}), going by their ids or images: "
            f"{len(models_by_patient)}. The first is in case {cases[0].case}. Figures on them would be no "
            "test. Leave them out with --skip-seen, or score them all the same with --allow-seen. "
            "If other men only share their ids, add a prefix in `patient`."
        )
    return dict.fromkeys(cases if policy == "skip" else (), exclude_study(TRAINING_PATIENT))


def exclude_duplicates(scores: Mapping[Case, StudyScore]) -> dict[Case, StudyScore]:
    """Keep one row of each T2: a failed one if there is one, or else the first."""
    case_by_hash: dict[str, Case] = {}
    return {
        case: exclude_study("its T2 repeats another row's", f"Its T2 is that of case {first.case}.")
        for case, score in sorted(scores.items(), key=lambda item: not item[1].has_failed)
        if score.image_hashes
        and (first := case_by_hash.setdefault(score.image_hashes["t2"], case)) is not case
    }


def require_studies(cases: Sequence[Case], scores: Mapping[Case, StudyScore]) -> None:
    if all(case in scores and scores[case].outcome.status == "left_out" for case in cases):
        causes = "; ".join(sorted({score.outcome.cause for score in scores.values()}))
        raise InputError(f"All {len(cases)} rows of {cases[0].table} are left out: {causes}.")

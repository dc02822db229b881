"""The files that `evaluate pipeline` writes from the scores of its studies."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pcadetect import __version__
from pcadetect.datasets.cohort import Case
from pcadetect.datasets.tables import write_csv
from pcadetect.evaluation.accounting import Accounting
from pcadetect.methods.calibration import OUTPUT_TITLES
from pcadetect.validation import references
from pcadetect.validation.gallery import write_gallery
from pcadetect.validation.layout import (
    CASES_FILE,
    LESIONS_FILE,
    MODEL_LABELLED,
    get_risk_column,
)
from pcadetect.validation.metrics import DetectionCurve, ScoredStudy
from pcadetect.validation.overlap import SCORED_MODELS
from pcadetect.validation.report import GroupMetrics, estimate_centres, estimate_group, write_report
from pcadetect.workflows.evaluation import METRICS_FILE

OPTIONAL_FILES = ("froc.csv", "froc.png", "roc.png", *(f"calibration-{name}.png" for name in OUTPUT_TITLES))
"""A renewed evaluation removes those of these that it does not write."""


class PipelineEvaluation(NamedTuple):
    overall: GroupMetrics
    accounting: Accounting
    remarks: list[str]


def write_outputs(
    directory: Path,
    all_studies: Sequence[ScoredStudy],
    result_directories: Mapping[Case, Path],
    training_patients: Collection[str],
    cohort_hash: str,
    seed: int,
) -> PipelineEvaluation:
    accounting = Accounting([study.case for study in all_studies], ())
    accounting.outcomes |= {case: score.outcome for case, score in all_studies}
    studies = [study for study in all_studies if study.score.outcome.status != "left_out"]
    overall, centres = estimate_group(studies, seed), estimate_centres(studies, seed)
    models = {
        name: info for _, score in studies for name, info in score.models.items() if name in SCORED_MODELS
    }
    seen_count = len({case.patient for case, _ in studies} & {*training_patients})
    remarks = _build_remarks(studies, seen_count)
    record = {
        "format_version": 1,
        "model": {"method": "pipeline", "version": __version__},
        "models": {name: info.model_dump() for name, info in models.items()},
        "cohort_sha256": cohort_hash,
        **accounting.count_rows(),
        "patients": len({case.patient for case, _ in studies}),
        "training_patients_scored": seen_count,
        "remarks": remarks,
        **overall.to_json(),
        "centres": {name: group.to_json() for name, group in centres.items()},
    }
    (directory / METRICS_FILE).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    write_csv(directory / CASES_FILE, _build_case_rows(all_studies, result_directories, training_patients))
    write_csv(
        directory / LESIONS_FILE,
        [
            {
                "case": case.case,
                "lesion": lesion.id,
                "probability": lesion.probability,
                "cancer": int(lesion.is_cancer),
            }
            for case, score in studies
            for lesion in score.lesions
        ],
        ("case", "lesion", "probability", "cancer"),
    )
    if froc_rows := DetectionCurve(studies).build_froc_rows():
        write_csv(directory / "froc.csv", froc_rows)
    write_gallery(directory, studies, result_directories)
    write_report(directory, studies, accounting, overall, centres, models, remarks)
    return PipelineEvaluation(overall, accounting, remarks)


def _build_remarks(studies: Sequence[ScoredStudy], training_patient_count: int) -> list[str]:
    counts = {
        "THIS IS NO TEST ON NEW PATIENTS. Patients on whom a model was trained: {}.": training_patient_count,
        "Failed studies, which take the worst value in every figure: {}.": sum(
            score.has_failed for _, score in studies
        ),
        "Partly assessed studies, which are scored as delivered: {}.": sum(
            score.result_status == "partly_assessed" for _, score in studies
        ),
        "Significant studies with no cancer mask, which lesion figures omit but may be misses: {}.": sum(
            bool(references.get_label(case)) and score.cancer_count is None for case, score in studies
        ),
        "Studies with a model-labelled reference mask, which flatters overlap and sensitivity: {}.": sum(
            any(
                MODEL_LABELLED in case.columns.get(f"{name}_source", "") and region in score.regions
                for name, region in (("zones", "gland"), ("lesions", "lesions"))
            )
            for case, score in studies
        ),
    }
    return [template.format(count) for template, count in counts.items() if count]


def _build_case_rows(
    studies: Sequence[ScoredStudy],
    result_directories: Mapping[Case, Path],
    training_patients: Collection[str],
) -> list[dict[str, Any]]:
    """Patients are numbered, since `patient` can be a record number."""
    patient_numbers: dict[str | None, int] = {}
    rows = []
    for case, score in studies:
        is_detection_scored = score.cancer_count is not None and not score.has_failed
        row: dict[str, Any] = {
            "case": case.case,
            "patient_number": patient_numbers.setdefault(case.patient, len(patient_numbers) + 1),
            "centre": case.columns.get("centre"),
            **score.outcome.to_table_row(),
            "result_status": score.result_status,
            "folder": result_directories[case].name if score.result_status else "",
            "training_patient": int(case.patient in training_patients),
            "t2_hash": f"#{score.image_hashes['t2']}" if score.image_hashes else "",
            "significant": references.get_label(case),
            "pirads": case.pirads,
            "score": score.score,
            "psa_density": score.psa_density,
            "cancers": score.cancer_count,
            "hits": None if score.cancer_count is None else len(score.hit_confidences),
            "false_lesions": len(score.false_confidences) if is_detection_scored else None,
        }
        row |= {get_risk_column(name): risk for name, risk in score.risks.items()}
        for region, region_score in score.regions.items():
            row |= {f"{region}_{name}": value for name, value in region_score._asdict().items()}
        rows.append(row)
    return rows

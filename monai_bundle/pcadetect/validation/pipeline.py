"""`evaluate pipeline`: a batch over a cohort, and the scores of exactly what it delivered."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pcadetect.batch.jobs import build_case_jobs
from pcadetect.batch.run import run_jobs
from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.export.batch_summary import FINGERPRINT_DIRECTORY
from pcadetect.filesystem.outputs import stage_outputs
from pcadetect.filesystem.transaction import is_empty, recover
from pcadetect.request import Request
from pcadetect.validation.layout import (
    DETECTION_MAPS,
    RESULTS,
)
from pcadetect.validation.metrics import ScoredStudy
from pcadetect.validation.outputs import OPTIONAL_FILES, PipelineEvaluation, write_outputs
from pcadetect.validation.overlap import find_training_patients, read_training_hashes
from pcadetect.validation.selection import (
    TrainingPatientPolicy,
    exclude_duplicates,
    exclude_study,
    exclude_training_patients,
    find_exclusion,
    read_study_cases,
    require_studies,
)
from pcadetect.validation.study_scores import MAP_SUFFIX, StudyScore, StudyTask, score_failure, score_study
from pcadetect.workers import WorkerDiedError, Workers, open_worker_pool
from pcadetect.workflows.evaluation import METRICS_FILE


@dataclass(frozen=True)
class PipelineOptions:
    request_fields: dict[str, Any] = field(default_factory=dict)
    """Fields of every study's Request, with absolute paths."""
    training_patients: TrainingPatientPolicy = "refuse"
    worker_count: int | None = None
    scheduler: str | None = None
    device: str = "auto"
    seed: int = 0
    overwrite: bool = False


def evaluate_pipeline(
    cohort: Path,
    output_directory: Path,
    options: PipelineOptions,
    progress: Callable[[int, int], None] = lambda completed_count, total: None,
) -> PipelineEvaluation:
    """Analyse the studies that have no result yet, then score them all and write the report."""
    cases, output_directory = read_study_cases(cohort), output_directory.absolute()
    cohort_hash = hashlib.sha256(repr([case.columns for case in cases]).encode()).hexdigest()
    _check_output_directory(output_directory, cohort_hash, overwrite=options.overwrite)
    request = Request.checked(**options.request_fields, output_dir=output_directory)
    training_hashes = read_training_hashes(request.models)
    jobs = dict(zip(cases, build_case_jobs(cases), strict=True))

    scores = {case: exclude_study(cause) for case in cases if (cause := find_exclusion(case))}
    candidates = {case: () for case in cases if case not in scores}
    scores |= exclude_training_patients(candidates, training_hashes, options.training_patients)
    require_studies(cases, scores)
    selected = [case for case in cases if case not in scores]
    directories = {case: output_directory / RESULTS / jobs[case].directory_name for case in selected}

    with open_worker_pool(options.worker_count, options.scheduler, tasks=len(selected)) as pool:
        rows = run_jobs(
            [jobs[case] for case in selected],
            output_directory / RESULTS,
            options.request_fields,
            lambda task_count: nullcontext(pool),
            device=options.device,
            overwrite=options.overwrite,
            progress=progress,
        )
        _check_batch(rows, output_directory)
        tasks = [
            StudyTask(case, directories[case], row.get("cause", ""))
            for case, row in zip(selected, rows, strict=True)
        ]
        existing_maps = [
            f"{DETECTION_MAPS}/{path.name}"
            for path in (output_directory / DETECTION_MAPS).glob(f"*{MAP_SUFFIX}")
        ]
        with stage_outputs(output_directory, [*OPTIONAL_FILES, *existing_maps]) as directory:
            scores |= _score_studies(pool, tasks, directory / DETECTION_MAPS)
            image_hashes = {case: scores[case].image_hashes.values() for case in cases if case in candidates}
            training_patients = find_training_patients(image_hashes, training_hashes)
            scores |= exclude_duplicates({case: scores[case] for case in selected})
            scores |= exclude_training_patients(image_hashes, training_hashes, options.training_patients)
            require_studies(cases, scores)
            for case in selected:
                if scores[case].outcome.status == "left_out":
                    (directory / DETECTION_MAPS / f"{directories[case].name}{MAP_SUFFIX}").unlink(
                        missing_ok=True
                    )
            studies = [ScoredStudy(case, scores[case]) for case in cases]
            return write_outputs(
                directory, studies, directories, training_patients, cohort_hash, options.seed
            )


def _check_output_directory(directory: Path, cohort_hash: str, *, overwrite: bool) -> None:
    """The same table resumes, and renews the report. Another table needs `overwrite`."""
    recover(directory)
    if is_empty(directory):
        return
    if not (directory / RESULTS / FINGERPRINT_DIRECTORY).is_dir():
        raise InputError(f"{directory} holds something that this command did not write. Name a new folder.")
    path = directory / METRICS_FILE
    if not overwrite and path.is_file() and cohort_hash.encode() not in path.read_bytes():
        raise InputError(
            f"{directory} holds the evaluation of another table. Name a new folder, or replace the report "
            "with --overwrite, which analyses only the studies that have changed."
        )


def _check_batch(rows: Sequence[Mapping[str, Any]], output_directory: Path) -> None:
    if outdated_count := sum(row["status"] == "outdated" for row in rows):
        raise InputError(
            f"Results in {output_directory} that are of other images, values, options or models: "
            f"{outdated_count}. Add --overwrite, or name a new folder."
        )
    if all(row["status"] == "failed" for row in rows):
        raise InputError(f"None of the {len(rows)} studies could be analysed. The first: {rows[0]['cause']}")


def _score_studies(pool: Workers, tasks: Sequence[StudyTask], map_directory: Path) -> dict[Case, StudyScore]:
    map_directory.mkdir()
    return {
        tasks[index].case: score_failure(tasks[index].case, "its worker died", str(score))
        if isinstance(score, WorkerDiedError)
        else score
        for index, score in pool.iterate_completed(score_study, tasks, map_directory)
    }

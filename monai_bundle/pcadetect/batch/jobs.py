"""The jobs of a directory or a cohort table, each with a unique result directory name."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydicom.misc import is_dicom

from pcadetect.datasets.cohort import SOURCE_COLUMNS, Case, read_cohort, resolve_cell_path
from pcadetect.errors import InputError

JOB_COLUMNS = ("case", *SOURCE_COLUMNS, "history", "psa", "age", "pirads")
_OTHER_ARCHIVES = (".7z", ".gz", ".iso", ".rar", ".tar", ".tgz", ".xz")
_VOLUME = re.compile(r"(?:.*[\W_])?(t2|adc|hbv)w?\.(?:nii|nii\.gz|nrrd|nhdr|mha|mhd)", re.IGNORECASE)
_RESERVED = re.compile(r"summary\.csv|index\.html|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    case: str
    fields: dict[str, Any]
    """The study's fields of a Request."""
    error: str = ""
    """Why it cannot be analysed, if that is known already."""
    directory_name: str = ""
    priors: tuple[Path, ...] = ()


def find_jobs(source: Path, output_directory: Path, depth: int) -> list[Job]:
    if not source.is_dir():
        cases = read_cohort(source, used=JOB_COLUMNS)
        return _add_priors(build_case_jobs(cases), cases, output_directory)
    jobs = [
        build_job_from_path(path, source)
        for path in _find_study_paths(source, output_directory.resolve(), depth)
    ]
    if not jobs:
        depth_text = f" {depth} levels down" if depth > 1 else ""
        raise InputError(
            f"{source} holds no folder or zip file{depth_text}. Give a "
            "folder with one for each study, or a cohort table. For a single study, use `pcadetect run`."
        )
    return _assign_directory_names(jobs)


def build_case_jobs(cases: Sequence[Case]) -> list[Job]:
    """Return a job for each of `cases`, whose cells in JOB_COLUMNS must be valid."""
    if duplicates := [name for name, count in Counter(case.case for case in cases).items() if count > 1]:
        raise InputError(
            f"{cases[0].table} has several rows of {duplicates[0]}. Name each exam in a column `case`."
        )
    return _assign_directory_names(list(map(_build_job_from_case, cases)))


def _add_priors(jobs: list[Job], cases: Sequence[Case], output_directory: Path) -> list[Job]:
    """A `prior` cell has other cases of the table, or result directories, separated by semicolons."""
    directories = {job.case: (output_directory / job.directory_name).resolve() for job in jobs}

    def add_case_priors(job: Job, case: Case) -> Job:
        cell = case.get_filled_cells("prior").get("prior", "")
        entries = [cell] if cell in directories else filter(None, map(str.strip, cell.split(";")))
        try:
            paths = [
                directories.get(entry) or resolve_cell_path("prior", entry, case.table) for entry in entries
            ]
        except ValueError as error:
            return replace(job, error=f"{error}.")
        return replace(job, priors=tuple(paths))

    return list(map(add_case_priors, jobs, cases))


def _assign_directory_names(jobs: list[Job]) -> list[Job]:
    name_counts = Counter(job.case.casefold() for job in jobs)
    return [
        Job(
            job.case,
            job.fields,
            job.error,
            _build_directory_name(job.case, name_counts[job.case.casefold()] == 1),
        )
        for job in jobs
    ]


def _find_study_paths(directory: Path, output_directory: Path, depth: int) -> list[Path]:
    try:
        paths = sorted(path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX")))
    except OSError:
        return [directory]  # Its job fails, and reports the cause.
    study_paths = []
    for path in (path for path in paths if path.resolve() != output_directory):
        if path.is_dir() and depth > 1:
            study_paths += _find_study_paths(path, output_directory, depth - 1) or [path]
        elif path.is_dir() or (
            path.suffix.lower() in (".zip", *_OTHER_ARCHIVES) and not _VOLUME.fullmatch(path.name)
        ):
            study_paths.append(path)
    return study_paths


def build_job_from_path(path: Path, root: Path) -> Job:
    if path.is_file() and path.suffix.lower() in _OTHER_ARCHIVES:
        return Job(path.relative_to(root).as_posix(), {}, "Only folders and zip files are read. Unpack it.")
    is_zip = path.is_file() and not path.with_suffix("").exists()
    case = (path.with_suffix("") if is_zip else path).relative_to(root).as_posix()
    volumes = [
        (match[1].lower(), file.absolute())
        for file in path.glob("*")
        if (match := _VOLUME.fullmatch(file.name)) and not file.name.startswith(".")
    ]
    if not volumes or any(file.is_file() and is_dicom(file) for file in path.rglob("*")):
        return Job(case, {"study": path.absolute()})
    error = "It has several files of one sequence. Name the right ones in a table."
    return Job(case, dict(volumes), error if len(dict(volumes)) < len(volumes) else "")


def _build_job_from_case(case: Case) -> Job:
    """A table's masks and points are labels, which an analysis must not see."""
    fields = (
        case.get_source_fields()
        | case.get_filled_cells("history")
        | {"psa": case.psa, "age": case.age, "pirads": case.pirads}
    )
    rescaled = case.intensities not in (None, "raw")
    return Job(
        case.case,
        {name: value for name, value in fields.items() if value is not None},
        "Its images were rescaled, and an analysis needs them as the scanner wrote them." if rescaled else "",
    )


def _build_directory_name(case: str, is_unique: bool) -> str:
    """Return `case` if it is unique and valid on every file system, or else sanitise it and add a hash."""
    sanitised = re.sub(r'[\x00-\x1f\ud800-\udfff<>:"/\\|?*]', "_", case).strip(". ")[:60]
    if sanitised == case and is_unique and not _RESERVED.fullmatch(case):
        return case
    return f"{sanitised.replace('.', '_')}-{hashlib.sha256(case.encode(errors='replace')).hexdigest()[:8]}"

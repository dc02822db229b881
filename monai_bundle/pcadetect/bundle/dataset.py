"""What `dataset_dir` holds: one DICOM study, one study's volume files, or a directory for each case."""

from contextlib import suppress
from pathlib import Path

from pcadetect.batch.jobs import Job, build_job_from_path, find_jobs
from pcadetect.errors import InputError
from pcadetect.imaging.dicom.files import File
from pcadetect.imaging.dicom.frames import read_header, translate_parse_errors


def find_case_jobs(directory: Path, output_directory: Path) -> list[Job]:
    """Return a job for each case in `directory`, or none if it is one study."""
    if not directory.is_dir() or _find_study_uid(directory, "*"):
        return []
    try:
        jobs = find_jobs(directory, output_directory, depth=1)
    except InputError:  # It has no subdirectory and no zip.
        return []
    paths = [job.fields["study"] for job in jobs if "study" in job.fields]
    study_uids = {_find_study_uid(path, "**/*") for path in paths} - {None}
    volume_count, zip_count = sum("t2" in job.fields for job in jobs), sum(path.is_file() for path in paths)
    if study_uids:  # A study's directories are its series, and one can hold volume files made from them.
        return jobs if len(study_uids) > 1 or volume_count > 1 else []
    return jobs if (volume_count or zip_count) and not find_volume_fields(directory) else []


def find_volume_fields(directory: Path) -> dict[str, Path]:
    """Return the fields `t2`, `adc` and `hbv` of a directory of volume files, or none of any other path."""
    if not directory.is_dir():
        return {}
    job = build_job_from_path(directory, directory)
    if job.error:
        raise InputError(
            f"{directory} has several files of one sequence. Name them with --t2, --adc and --hbv."
        )
    return {} if "study" in job.fields else job.fields


def list_t2_images(dataset_dir: str | Path | None) -> list[dict[str, str]]:
    """Return the items of the config's `dataset`: for each study, the path that holds its T2."""
    if dataset_dir is None:
        return []
    directory = Path(dataset_dir)
    studies = [job.fields for job in find_case_jobs(directory, directory)] or [find_volume_fields(directory)]
    return [{"image": str(fields.get("t2") or fields.get("study") or directory)} for fields in studies]


def _find_study_uid(directory: Path, pattern: str) -> str | None:
    """Return the study of the first MR image among the files that match `pattern`."""
    for path in directory.glob(pattern):
        if path.is_file() and not path.name.lower().endswith((".gz", ".nii", ".nrrd", ".mha", ".zip")):
            with suppress(InputError), translate_parse_errors(file := File(str(path), str(path))):
                if (header := read_header(file)).get("Modality") == "MR":
                    return str(header.StudyInstanceUID)
    return None

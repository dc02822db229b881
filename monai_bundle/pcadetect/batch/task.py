"""The batch job of one study, as a worker runs it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pcadetect.batch.fingerprint import hash_contents, hash_metadata
from pcadetect.batch.jobs import Job
from pcadetect.batch.priors import has_current_priors
from pcadetect.contract.layout import READING
from pcadetect.errors import InputError
from pcadetect.export.batch_summary import (
    FINGERPRINT_DIRECTORY,
    hash_result_inputs,
    matches_fingerprint,
    read_fingerprint,
    read_result,
)
from pcadetect.filesystem.transaction import recover, write_atomically
from pcadetect.findings.result import Result
from pcadetect.request import Request
from pcadetect.startup import load_analyser
from pcadetect.storage.stored import StoredResult

_CLINICAL_FIELDS = frozenset(("psa", "age", "history", "pirads"))
_analyser = cache(load_analyser)


def analyse_on_device(device: str, request: Request) -> Result:
    """Run the shipped pipeline, which each process loads once."""
    return _analyser(device).run(request)


def get_job_state(
    job: Job, output_directory: Path, options: dict[str, Any]
) -> Literal["missing", "outdated", "done"]:
    """A result is outdated if it is of other images, values, options or models."""
    result_directory, fields = output_directory / job.directory_name, _get_hashed_fields(job, options)
    recover(result_directory)
    if not (result_directory / "result.json").is_file():
        return "missing"
    fingerprint = read_fingerprint(result_directory)
    if (result := read_result(result_directory)) and not (
        matches_fingerprint(result, fingerprint) and has_current_priors(result, job)
    ):
        return "outdated"
    with suppress(OSError, InputError):  # Unreadable input is not known to be the result's.
        if (metadata_hash := hash_metadata(fields)) in fingerprint:
            return "done"
        if hash_contents(fields) in fingerprint:  # The files were moved or copied.
            retained_tokens = {token for token in fingerprint if not token.startswith("metadata=")}
            with suppress(InputError):  # It only saves reading them again.
                _write_fingerprint(result_directory, retained_tokens | {metadata_hash})
            return "done"
    return "outdated"


def run_job(
    job: Job, output_directory: Path, options: dict[str, Any], analyse: Callable[[Request], Result]
) -> str:
    """Analyse the study of `job`. Return the error message, or an empty string on success."""
    result_directory, fields = output_directory / job.directory_name, options | job.fields
    try:
        if not (output_directory / FINGERPRINT_DIRECTORY).is_dir():
            raise InputError(
                f"A worker cannot see {output_directory}. All must share the images and the output folder."
            )
        if (
            state := get_job_state(job, output_directory, options)
        ) == "done":  # By a worker that died before it reported.
            return ""
        # Clear values that an earlier batch set and this one omits. A reader's values are kept.
        cleared_fields = dict.fromkeys(_CLINICAL_FIELDS & read_fingerprint(result_directory))
        existing = read_result(result_directory)
        stored_keys = {comparison.key for comparison in existing.priors} if existing else set()
        batch_keys = {
            key
            for key in stored_keys
            if _format_value_token("prior", key) in read_fingerprint(result_directory)
        }
        request = Request.checked(
            **cleared_fields | fields,
            priors=job.priors,
            remove_priors=sorted(batch_keys),
            output_dir=result_directory,
            overwrite=True,
        )
        if state == "outdated":
            _check_reader_values(request)
        fingerprint = {
            hash_fields(_get_hashed_fields(job, options)) for hash_fields in (hash_metadata, hash_contents)
        }
        for name in _CLINICAL_FIELDS & fields.keys():
            fingerprint |= {name, _format_value_token(name, getattr(request, name))}
        if state == "missing":  # Write first, so that a killed job leaves no result without a fingerprint.
            _write_fingerprint(result_directory, fingerprint)
        result = analyse(request)
        added_keys = {comparison.key for comparison in result.priors} - (stored_keys - batch_keys)
        fingerprint |= {_format_value_token("prior", key) for key in added_keys}
        _write_fingerprint(result_directory, fingerprint | {hash_result_inputs(result)})
    except InputError as error:
        return str(error)
    except OSError as error:
        return f"{error.filename or result_directory} cannot be read or written: {error.strerror}."
    except Exception as error:
        return f"An unexpected error stopped it: {type(error).__name__}: {error}"
    return ""


def _get_hashed_fields(job: Job, options: dict[str, Any]) -> dict[str, Any]:
    """Priors count by name, so that a result stays current after its priors have moved."""
    return options | job.fields | ({"priors": [path.name for path in job.priors]} if job.priors else {})


def _check_reader_values(request: Request) -> None:
    """Raise InputError if `request` would replace a value that the batch is not known to have written."""
    reading, fingerprint = StoredResult(request.output_dir).reading, read_fingerprint(request.output_dir)
    for name in sorted(_CLINICAL_FIELDS & request.model_fields_set):
        value, new_value = getattr(reading, name), getattr(request, name)
        is_from_batch = (
            _format_value_token(name, value) in fingerprint if name in fingerprint else value is None
        )
        if value != new_value and not is_from_batch:
            raise InputError(
                f"Its {name} is {value or 'blank'} in {request.output_dir.name}/{READING} and "
                f"{new_value or 'blank'} in this batch, so it was left unchanged. Correct one of them, "
                "and run again."
            )


def _format_value_token(name: str, value: object) -> str:
    return f"{name}={value}".replace(" ", "_")


def _write_fingerprint(result_directory: Path, tokens: set[str]) -> None:
    with write_atomically(result_directory.parent / FINGERPRINT_DIRECTORY) as transaction:
        fingerprint_path = transaction.staging_directory / result_directory.name
        fingerprint_path.write_text(" ".join(sorted(tokens)), encoding="ascii")

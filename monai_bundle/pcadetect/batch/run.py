"""Runs a batch's pending jobs, and writes `summary.csv` and `index.html`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from filelock import Timeout

from pcadetect.batch.jobs import Job, find_jobs
from pcadetect.batch.priors import iterate_ready_jobs
from pcadetect.batch.task import analyse_on_device, get_job_state, run_job
from pcadetect.errors import InputError
from pcadetect.export.batch_summary import FINGERPRINT_DIRECTORY, OUTDATED, build_row, write_summary
from pcadetect.filesystem.locking import lock_directory, lock_file
from pcadetect.filesystem.transaction import recover
from pcadetect.findings.result import Result
from pcadetect.request import Request
from pcadetect.workers import Workers, open_worker_pool

RUN_LOCK_FILE = ".run.lock"
"""Held for the whole batch. The directory's own lock stays free, so that cases can be signed meanwhile."""
_STATES = {
    "done": ("", ""),
    "missing": ("not_run", "The batch was interrupted. Run the same command again."),
    "outdated": OUTDATED,
}
"""The summary's status and cause for each job state."""


def run_batch(
    source: Path,
    output_directory: Path,
    options: dict[str, Any],
    *,
    worker_count: int | None = None,
    scheduler: str | None = None,
    depth: int = 1,
    device: str = "auto",
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda completed_count, total: None,
) -> list[dict[str, Any]]:
    """Return the summary's rows. `options` are fields of every study's Request."""
    return run_jobs(
        find_jobs(source, output_directory, depth),
        output_directory,
        options,
        lambda task_count: open_worker_pool(worker_count, scheduler, tasks=task_count),
        device=device,
        overwrite=overwrite,
        progress=progress,
    )


def run_jobs(
    jobs: list[Job],
    output_directory: Path,
    options: dict[str, Any],
    open_pool: Callable[[int], AbstractContextManager[Workers]],
    *,
    device: str = "auto",
    overwrite: bool,
    progress: Callable[[int, int], None],
    analyse: Callable[[Request], Result] | None = None,
) -> list[dict[str, Any]]:
    """Return a summary row for each of `jobs`. `open_pool` takes the number of pending jobs, if any.

    `analyse` replaces the shipped pipeline on `device`.
    """
    analyse = analyse or partial(analyse_on_device, device)
    Request.checked(**options, output_dir=output_directory)
    output_directory = output_directory.absolute()
    with _claim_directory(output_directory):
        states = {
            job.directory_name: ("failed", job.error)
            if job.error
            else _STATES[get_job_state(job, output_directory, options)]
            for job in jobs
        }
        pending_statuses = ("not_run", "outdated") if overwrite else ("not_run",)
        pending = [job for job in jobs if states[job.directory_name][0] in pending_statuses]
        groups = [*iterate_ready_jobs(pending, output_directory)]
        progress(len(jobs) - len(pending), len(jobs))
        try:
            if pending:
                with open_pool(len(pending)) as pool:
                    finished = (
                        (group[index], cause)
                        for group in groups
                        for index, cause in pool.iterate_completed(
                            run_job, group, output_directory, options, analyse
                        )
                    )
                    for completed_count, (job, cause) in enumerate(
                        finished, start=len(jobs) - len(pending) + 1
                    ):
                        states[job.directory_name] = ("failed", str(cause)) if cause else _STATES["done"]
                        progress(completed_count, len(jobs))
        finally:
            with lock_directory(output_directory):
                rows = [
                    build_row(job.case, output_directory / job.directory_name, *states[job.directory_name])
                    for job in jobs
                ]
                write_summary(output_directory, rows)
    return rows


@contextmanager
def _claim_directory(output_directory: Path) -> Iterator[None]:
    """Hold the batch's lock on `output`, and turn a failed file operation into an InputError."""
    try:
        names = {path.name for path in output_directory.iterdir()} if output_directory.exists() else set()
        if names and FINGERPRINT_DIRECTORY not in names:
            raise InputError(
                f"{output_directory} holds something that `batch` did not write. Name a new folder."
            )
        (output_directory / FINGERPRINT_DIRECTORY).mkdir(parents=True, exist_ok=True)
        with lock_file(output_directory / FINGERPRINT_DIRECTORY / RUN_LOCK_FILE, timeout=0):
            recover(output_directory / FINGERPRINT_DIRECTORY)
            yield
    except Timeout:
        raise InputError(
            f"Another batch is writing to {output_directory}. Wait for it to finish, or name another folder."
        ) from None
    except OSError as error:
        raise InputError(
            f"{error.filename or output_directory} cannot be written: {error.strerror or error}. "
            "Finished results are kept. Check the free disk space and your access, and run the same "
            "command again."
        ) from error

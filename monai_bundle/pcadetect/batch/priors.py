"""The priors of a batch's jobs: the order that they impose, and whether a result still has them."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from pcadetect.batch.jobs import Job
from pcadetect.contract.priors import KEY_LENGTH
from pcadetect.errors import InputError
from pcadetect.export.batch_summary import read_result
from pcadetect.findings.result import Result


def iterate_ready_jobs(jobs: Sequence[Job], output_directory: Path) -> Iterator[list[Job]]:
    """Yield `jobs` in groups, each after the groups that write its priors."""
    job_by_directory = {(output_directory / job.directory_name).resolve(): job for job in jobs}
    sorter = TopologicalSorter(
        {path: job_by_directory.keys() & job.priors for path, job in job_by_directory.items()}
    )
    try:
        sorter.prepare()
    except CycleError as error:
        names = " -> ".join(job_by_directory[path].case for path in error.args[1])
        raise InputError(
            f"The column prior makes a case its own prior: {names}. Correct the table."
        ) from None
    while paths := set(sorter.get_ready()):
        yield [job for path, job in job_by_directory.items() if path in paths]
        sorter.done(*paths)


def has_current_priors(result: Result, job: Job) -> bool:
    """Return False if a prior is another study now, or has been signed again. One that has moved is kept."""
    revisions = {comparison.key: comparison.revision for comparison in result.priors}
    return all(
        revisions.get(prior.inputs["t2"].sha256[:KEY_LENGTH]) == prior.revision
        for prior in filter(None, map(read_result, job.priors))
    )

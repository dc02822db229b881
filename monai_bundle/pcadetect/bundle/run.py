"""The entry point of `configs/inference.yaml`."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from monai.bundle import ConfigParser
from monai.transforms import Compose

from pcadetect import analysis
from pcadetect.batch.jobs import Job
from pcadetect.batch.run import run_jobs
from pcadetect.bundle.dataset import find_case_jobs, find_volume_fields
from pcadetect.bundle_arguments import build_request
from pcadetect.errors import InputError, exit_on_input_error
from pcadetect.export.batch_summary import SUMMARY, summarise_statuses
from pcadetect.findings.result import Result
from pcadetect.networks.device import choose_device
from pcadetect.request import Request
from pcadetect.workers import IN_PROCESS

_SHARED_FIELDS = {
    "history", "high_b", "rules", "dicom", "surfaces", "no_identity", "models", "opinions", "experimental",
    "feature_maps", "radiomics_params",
}  # fmt: skip
"""The fields of a Request that can hold for every case. The others describe one patient."""


@dataclass
class BundleRun:
    pipeline: Compose
    device: str
    parser: ConfigParser

    def run(self) -> Result | list[dict[str, Any]]:
        """Return the study's Result, or the summary's rows of many. Bad input exits with status 2."""
        with exit_on_input_error():
            request = build_request(self.parser)
            analyse = partial(analysis.analyse_study, self.pipeline, choose_device(str(self.device)))
            if request.study and not request.study_uid:
                if jobs := find_case_jobs(request.study, request.output_dir):
                    return _analyse_cases(jobs, request, analyse)
                if not (request.t2 or request.adc or request.hbv) and (
                    paths := find_volume_fields(request.study)
                ):
                    request = request.model_copy(update={"study": None, **paths})
            result = analyse(request)
        print(result.summary)
        return result


def _analyse_cases(jobs: list[Job], request: Request, analyse: Any) -> list[dict[str, Any]]:
    """Run a batch in this process, on the config's own pipeline."""
    names = request.model_fields_set - {"study", "output_dir"}
    if patient_fields := names - _SHARED_FIELDS - {"overwrite"}:
        raise InputError(
            f"{request.study} holds {len(jobs)} cases, and --{min(patient_fields)} describes one. "
            "Give that case's directory, or list the cases in a table for `pcadetect batch`."
        )
    rows = run_jobs(
        jobs,
        request.output_dir,
        {name: getattr(request, name) for name in names & _SHARED_FIELDS},
        lambda task_count: nullcontext(IN_PROCESS),
        analyse=analyse,
        overwrite=request.overwrite,
        progress=lambda completed_count, total: print(f"{completed_count} of {total} studies"),
    )
    if all(row["status"] == "failed" for row in rows):
        raise InputError(f"No study could be analysed. The first cause: {rows[0]['cause']}")
    print(summarise_statuses(rows), f"See {request.output_dir / SUMMARY}.")
    return rows

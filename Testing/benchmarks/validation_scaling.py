"""CPU time and peak memory of `evaluate pipeline`, with one Dask worker, against the number of studies.

    python Testing/benchmarks/validation_scaling.py [COUNT ...]

The studies are small, and their results are planned ones that are written beforehand. So it measures what
the evaluation adds to a batch: resuming, scoring, resampling, the gallery and the report.
"""

import importlib
import resource
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from pcadetect.batch import run, task
from pcadetect.validation import pipeline
from pcadetect.workers import IN_PROCESS, open_worker_pool

sys.path.insert(0, str(Path(__file__).parents[1]))
from small_results import PlannedAnalyser, write_random_cohort


def measure_process():
    """Return the CPU seconds and the peak megabytes so far, with the imports done."""
    importlib.import_module("pcadetect.validation.study_scores")
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_processes(pool):
    return np.array([measure_process(), *pool.client.run(measure_process).values()]).T


def measure_evaluation(pool, directory, count):
    write_random_cohort(directory, count)
    cohort, output = directory / "cohort.csv", directory / "validation"
    run.run_batch(cohort, output / "results", {})
    start, _ = measure_processes(pool)
    evaluation = pipeline.evaluate_pipeline(cohort, output, pipeline.PipelineOptions())
    end, megabytes = measure_processes(pool)
    assert evaluation.accounting.count_rows()["scored"] == count
    seconds = (end - start).sum()
    print(f"{count} studies: {seconds:.1f} s of CPU; peak MB of command and worker: {megabytes.round()}")


if __name__ == "__main__":
    task._analyser = lambda device: PlannedAnalyser()
    run.open_worker_pool = lambda *_, **__: nullcontext(IN_PROCESS)
    with open_worker_pool(1, None, tasks=1) as pool:
        pipeline.open_worker_pool = lambda *_, **__: nullcontext(pool)
        for count in sorted(map(int, sys.argv[1:] or (20, 100, 200))):
            with tempfile.TemporaryDirectory() as directory:
                measure_evaluation(pool, Path(directory), count)

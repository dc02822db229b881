import contextlib
import functools

import pytest
from pcadetect.batch import task
from pcadetect.cli.main import app
from pcadetect.evaluation.intervals import bootstrap_interval
from pcadetect.validation import gallery, metrics, pipeline
from pcadetect.workers import IN_PROCESS
from small_results import PlannedAnalyser, write_random_cohort
from typer.testing import CliRunner


@pytest.fixture(scope="module")
def planned_analyser():
    """Evaluate in this process, with few resamplings and a short gallery."""
    analyser = PlannedAnalyser()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "open_worker_pool", lambda *_, **__: contextlib.nullcontext(IN_PROCESS))
        patch.setattr(task, "_analyser", lambda device: analyser)
        patch.setattr(metrics, "bootstrap_interval", functools.partial(bootstrap_interval, resample_count=20))
        patch.setattr(gallery, "_STUDIES_PER_SECTION", 1)
        yield analyser


@pytest.fixture(scope="session")
def invoke():
    return lambda *words: CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).output


@pytest.fixture(scope="module")
def evaluated_cohort(planned_analyser, invoke, tmp_path_factory):
    """A directory with `cohort.csv` and its evaluation in `validation`, and the table's rows."""
    directory = tmp_path_factory.mktemp("cohort")
    rows = write_random_cohort(directory, 50)
    invoke("evaluate", "pipeline", directory / "cohort.csv", "-o", directory / "validation")
    return directory, rows

"""`evaluate`, for any method."""

import json
from pathlib import Path

from pcadetect.datasets.tables import write_csv
from pcadetect.errors import InputError
from pcadetect.filesystem.outputs import check_output_directory, stage_outputs
from pcadetect.methods.base import Evaluation
from pcadetect.methods.model_storage import load_model
from pcadetect.methods.registry import check_options, get_method_spec
from pcadetect.workflows.cohorts import Cohort

METRICS_FILE = "metrics.json"


def evaluate_model(
    model: str | Path,
    cohort: Cohort,
    output: Path,
    *,
    device: str = "cpu",
    skip_seen: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Evaluation:
    """Test a model on patients that it was not trained on, and write the metrics and the report."""
    check_output_directory(output, METRICS_FILE, overwrite=overwrite)
    method, card = load_model(model)
    check_options(
        card.method,
        get_method_spec(card.method).evaluate_options,
        {"seed": seed, "positive": cohort.positive}
        | {"patients": cohort.patients, "patient-pattern": cohort.patient_pattern},
    )
    cases = cohort.read(type(method), [*method.columns, *method.label_columns])
    if not all(case.patient for case in cases):
        raise InputError(
            f"Some cases of {cohort.paths[0]} have no patient. Fill in `patient` for every case."
        )
    evaluation = method.to_device(device).evaluate_cases(cases, card, skip_seen=skip_seen, seed=seed)
    accounting = evaluation.accounting
    rows = [row | {"status": "scored"} for row in evaluation.rows]
    rows += accounting.build_unscored_rows()
    record = {
        "format_version": 1,
        "model": {"method": card.method, **card.info.model_dump()},
        **evaluation.counts,
        **accounting.count_rows(),
        "figures": {
            name: json.loads(metric.model_dump_json()) for name, metric in evaluation.metrics.items()
        },
    }
    with stage_outputs(output, ["froc.csv", "froc.png", "roc.png"]) as directory:
        (directory / METRICS_FILE).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
        write_csv(directory / "cases.csv", rows)
        evaluation.write_report(directory)
    return evaluation

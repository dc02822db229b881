"""`recalibrate`: a calibration model from the outputs of `evaluate pipeline`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from pcadetect import __version__
from pcadetect.contract.methods import CALIBRATION, CALIBRATION_FILE
from pcadetect.datasets.tables import read_table
from pcadetect.errors import InputError
from pcadetect.evaluation.folds import assign_folds_by_patient, list_fold_splits
from pcadetect.evaluation.intervals import Estimate, bootstrap_interval
from pcadetect.evaluation.metrics import build_calibration_statistics
from pcadetect.evaluation.page import Section, write_page
from pcadetect.evaluation.plots import plot_calibration
from pcadetect.filesystem.outputs import check_output_directory, stage_outputs
from pcadetect.findings.result import ModelInfo
from pcadetect.methods.calibration import (
    LESION,
    OUTPUT_TITLES,
    Calibration,
    LogisticMap,
    compute_logits,
    select_base_models,
)
from pcadetect.methods.card import ModelCard
from pcadetect.methods.model_storage import hash_files
from pcadetect.validation.layout import CASES_FILE, LESIONS_FILE, get_risk_column
from pcadetect.workflows.evaluation import METRICS_FILE

MIN_PATIENTS = 20
"""With each outcome: ten for each of the two parameters."""
_MIN_SLOPE = 1e-3
"""A slope below this would reverse or erase the model's ranking."""
_MAX_UNSEGMENTED_FRACTION = 0.2
_BRIER_CHANGE = "Brier score, after minus before"


class Outcomes(NamedTuple):
    patients: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray


class Fit(NamedTuple):
    logistic_map: LogisticMap
    before: dict[str, Estimate]
    after: dict[str, Estimate]
    """Of out-of-fold predictions, with _BRIER_CHANGE too."""
    plots: dict[str, bytes]


class Recalibration(NamedTuple):
    rows: list[dict[str, str]]
    remarks: list[str]


def fit_calibration(
    validation_directory: Path, output_directory: Path, *, seed: int = 0, overwrite: bool = False
) -> Recalibration:
    """Fit a map for each output that has enough outcomes, and write the model and its report."""
    check_output_directory(output_directory, CALIBRATION_FILE, overwrite=overwrite)
    models = _read_models(validation_directory)
    all_cases = [row.cells for row in read_table(validation_directory / CASES_FILE, ["case", "status"])]
    cases = {
        row["case"]: row for row in all_cases if row["status"] == "scored" and row["training_patient"] == "0"
    }
    remarks = [
        f"Input rows: {len(all_cases)}. Used {len(cases)}; the other {len(all_cases) - len(cases)} failed, "
        "were left out, or are of training patients."
    ]
    fits = {}
    for output, title in OUTPUT_TITLES.items():
        outcomes = _read_outcomes(validation_directory, output, cases)
        try:
            if output == LESION:
                _check_cancer_masks(cases.values())
            fit = fits[output] = _fit_output(output, outcomes, seed)
        except InputError as error:
            remarks.append(f"The {title} is not recalibrated: {error}")
            continue
        fit.logistic_map.base_models = select_base_models(output, models)
        verdict = "is better" if fit.after[_BRIER_CHANGE].high < 0 else "is not shown to be better"
        remarks.append(
            f"The {title} is recalibrated on {len(outcomes.labels)} outcomes of "
            f"{fit.logistic_map.patient_count} patients, and {verdict} than before."
        )
    if not fits:
        raise InputError(" ".join([f"{validation_directory} gives no calibration.", *remarks]))
    result = Recalibration(_format_rows(fits), remarks)
    with stage_outputs(
        output_directory, [f"{name}-{time}.png" for name in OUTPUT_TITLES for time in ("before", "after")]
    ) as directory:
        _write_model(directory, fits, list(cases.values()), seed)
        plots = {name: png for fit in fits.values() for name, png in fit.plots.items()}
        text = " ".join(
            [*remarks, "After: each patient is predicted by a fit on the other four of five folds."]
        )
        write_page(
            directory,
            "Recalibration",
            [Section("Figures", text, result.rows), Section("Plots", "", plots=plots)],
        )
    return result


def _read_models(directory: Path) -> dict[str, ModelInfo]:
    try:
        models = json.loads((directory / METRICS_FILE).read_bytes())["models"]
        infos = {name: ModelInfo.model_validate(info) for name, info in models.items()}
    except (OSError, ValueError, KeyError):
        raise InputError(
            f"{directory} is no output of `pcadetect evaluate pipeline`. Run that on your cohort, and "
            "name its folder."
        ) from None
    if CALIBRATION in infos:
        raise InputError(
            f"{directory} was evaluated with a calibration model. Evaluate without one, and use that."
        )
    return infos


def _read_outcomes(directory: Path, output: str, cases: Mapping[str, Mapping[str, str]]) -> Outcomes:
    if output == LESION:
        lesions = (
            row.cells for row in read_table(directory / LESIONS_FILE, ["case", "probability", "cancer"])
        )
        rows = [(row["case"], row["cancer"], row["probability"]) for row in lesions if row["case"] in cases]
    else:
        rows = [
            (name, row["significant"], row.get(get_risk_column(output), "")) for name, row in cases.items()
        ]
    rows = [row for row in rows if all(row)]
    try:
        labels = np.array([("0", "1").index(label) for _, label, _ in rows], dtype=int)
        probabilities = np.array([float(text.replace(",", ".")) for *_, text in rows])
    except ValueError:
        raise InputError(
            f"A table in {directory} was edited. Run `pcadetect evaluate pipeline` again."
        ) from None
    return Outcomes(np.array([cases[name]["patient_number"] for name, *_ in rows]), labels, probabilities)


def _check_cancer_masks(cases: Iterable[Mapping[str, str]]) -> None:
    """Every study without cancer gives its false lesions, so omitting cancers would lower the probability."""
    has_mask = [bool(row["cancers"]) for row in cases if row["significant"] == "1"]
    if has_mask.count(False) > _MAX_UNSEGMENTED_FRACTION * len(has_mask):
        raise InputError(
            f"{has_mask.count(False)} of the {len(has_mask)} significant studies have no mask of "
            "their cancer, "
            f"and the limit is {_MAX_UNSEGMENTED_FRACTION:.0%}."
        )


def _fit_output(output: str, outcomes: Outcomes, seed: int) -> Fit:
    patients, labels, probabilities = outcomes
    negative_count, positive_count = (len(set(patients[labels == label])) for label in (0, 1))
    if min(negative_count, positive_count) < MIN_PATIENTS:
        raise InputError(
            f"{positive_count} patients have a positive outcome and {negative_count} a negative one, and "
            f"{MIN_PATIENTS} of each are needed."
        )
    logistic_map = _fit_map(labels, probabilities)
    if logistic_map.slope == _MIN_SLOPE:
        raise InputError("it does not rise with the outcome on these patients. Check the labels.")
    logistic_map.patient_count = len(set(patients))
    held_out = np.empty(len(labels))
    for train, test in list_fold_splits(assign_folds_by_patient(patients, labels, seed=seed)):
        held_out[test] = _fit_map(labels[train], probabilities[train]).map_probabilities(probabilities[test])
    before, after = (build_calibration_statistics(labels, values) for values in (probabilities, held_out))
    change = (held_out - labels) ** 2 - (probabilities - labels) ** 2
    after[_BRIER_CHANGE] = lambda rows: change[rows].mean()
    before_estimates, after_estimates = (
        {
            name: bootstrap_interval(statistic, patients.tolist(), seed=seed)
            for name, statistic in statistics.items()
        }
        for statistics in (before, after)
    )
    plots = {
        f"{output}-{time}": plot_calibration(labels, values, f"{time.capitalize()}: {OUTPUT_TITLES[output]}")
        for time, values in (("before", probabilities), ("after", held_out))
    }
    return Fit(logistic_map, before_estimates, after_estimates, plots)


def _fit_map(labels: np.ndarray, probabilities: np.ndarray) -> LogisticMap:
    """A weak ridge penalty keeps the slope finite when the outcomes are separated."""
    model = LogisticRegression(C=100).fit(compute_logits(probabilities)[:, None], labels)
    return LogisticMap(slope=max(model.coef_.item(), _MIN_SLOPE), intercept=model.intercept_.item())


def _format_rows(fits: Mapping[str, Fit]) -> list[dict[str, str]]:
    return [
        {
            "Output": OUTPUT_TITLES[output],
            "Figure": name,
            "Before": str(fit.before.get(name, "")),
            "After, cross-validated": str(estimate),
        }
        for output, fit in fits.items()
        for name, estimate in fit.after.items()
    ]


def _write_model(
    directory: Path, fits: Mapping[str, Fit], cases: Sequence[Mapping[str, Any]], seed: int
) -> None:
    calibration = Calibration(maps={output: fit.logistic_map for output, fit in fits.items()})
    (directory / CALIBRATION_FILE).write_text(calibration.model_dump_json(indent=1) + "\n", encoding="utf-8")
    performance = "; ".join(
        f"{OUTPUT_TITLES[output]} {fit.before['Brier score'].value:.2f} before, "
        f"{fit.after['Brier score']} after"
        for output, fit in fits.items()
    )
    ModelCard(
        method=CALIBRATION,
        info=ModelInfo(
            version=__version__,
            sha256=hash_files(directory, [CALIBRATION_FILE]),
            performance=f"Brier score on the site's own outcomes, cross-validated by patient: {performance}.",
        ),
        settings={},
        training={
            "cases": len(cases),
            "patients": len({row["patient_number"] for row in cases}),
            "seed": seed,
        },
        figures={
            f"{output}, {time}: {name}": estimate
            for output, fit in fits.items()
            for time, estimates in (("before", fit.before), ("after", fit.after))
            for name, estimate in estimates.items()
        },
        seen=sorted(row["t2_hash"].removeprefix("#") for row in cases),
    ).write(directory)

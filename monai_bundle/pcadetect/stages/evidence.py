"""Joining the evidence: one probability for each lesion, the clinical risk, and the patient's score."""

import math
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass

import SimpleITK as sitk
from scipy.special import expit, logit

from pcadetect.contract.display import format_percent
from pcadetect.contract.notices import Notice, create_notice
from pcadetect.errors import InputError
from pcadetect.features.patches import find_interior_point
from pcadetect.features.texture import FeatureExtractionError
from pcadetect.findings.result import Lesion, ModelInfo, Prediction, sort_by_probability
from pcadetect.findings.zones import measure_zone_volumes
from pcadetect.methods.interface import LesionMethod
from pcadetect.methods.significance.method import Significance
from pcadetect.methods.tabular.clinical import RUN_COLUMNS, Clinical
from pcadetect.stages.models import ModelStore, build_prediction
from pcadetect.stages.outputs import (
    Anatomy,
    Categories,
    Detection,
    Evidence,
    Inputs,
    LesionPredictions,
    Quality,
    Segmentation,
)
from pcadetect.stages.radiomics import crop_scan
from pcadetect.stages.state import Stage, State

_TEMPLATE_BY_COLUMN = {
    "psa": "PSA {:g} ng/mL",
    "volume_ml": "gland volume {:.0f} mL",
    "psa_density": "PSA density {:.2f} ng/mL²",
    "age": "age {:g}",
    "pirads": "the reader's PI-RADS {:g}",
}


@dataclass
class JoinEvidence(Stage):
    models: ModelStore

    name, label, starts_at = "evidence", "Joining the evidence", 0.83

    def run(self, state: State) -> Evidence:
        kept, rejected = deepcopy((state[Categories].kept, state[Categories].rejected))
        for lesion in kept + rejected:
            lesion.predictions = list(state[LesionPredictions].by_lesion_id.get(lesion.id, ()))
        models: dict[str, ModelInfo] = {}
        notices: list[Notice] = []
        sources: list[str] = []
        score, predictions = None, []
        if state[Detection].status == "assessed":
            models = self._combine_probabilities(state, kept + rejected, notices)
            kept, rejected = sort_by_probability(kept), sort_by_probability(rejected)
            score, sources = _compute_image_score(state, kept)
        for name in _select_clinical_models(state, notices):
            method, info = self.models.load(state, name, Clinical)
            if not (output := _predict_clinical_risk(state, name, method)):
                notices.append(create_notice("clinical_pirads_missing"))
                continue
            risk, predictors, prediction = output
            models[name] = info
            predictions.append(prediction)
            # A model of some other label says nothing of significant cancer.
            if (
                name == "clinical"
                and score is not None
                and method.config.is_significance
                and _is_included(state, info)
            ):
                score = round(compute_patient_score(score, risk, method.prevalence), 3)
                sources.append(f"with {predictors}")
        basis = f"From {', '.join(sources)}." if sources else ""
        return Evidence(kept, rejected, predictions, score, basis, models=models, notices=notices)

    def _combine_probabilities(
        self, state: State, lesions: list[Lesion], notices: list[Notice]
    ) -> dict[str, ModelInfo]:
        """Replace the detector's probabilities, and keep them as predictions. Return the model, if used."""
        if not (loaded := _load_significance(self.models, state, state.models["radiomics"], notices)):
            return {}
        method, info = loaded
        for lesion in lesions:
            values = {prediction.model: prediction.value for prediction in lesion.predictions}
            if (value := lesion.probability) is not None and "radiomics" in values:
                label, peak = "Significant cancer, by the detector", state[Segmentation].peaks[lesion.id]
                detector = Prediction(model="detector", label=label, value=value, text=format_percent(value))
                lesion.predictions.insert(0, detector)
                lesion.probability = round(method.combine_scores(peak, values["radiomics"]), 3)
        return {"significance": info}


def predict_candidate_probabilities(
    models: ModelStore, state: State, labels: sitk.Image, peaks: Mapping[int, float]
) -> dict[int, float]:
    """Return the probability that JoinEvidence will give each label of `peaks`, before it has an id."""
    operating_point = state[Detection].operating_point
    assert operating_point
    probabilities = {label: operating_point.calibrate_peak(peak) for label, peak in peaks.items()}
    radiomics, radiomics_info = models.load(state, "radiomics", LesionMethod)  # type: ignore[type-abstract]
    if loaded := _load_significance(models, state, radiomics_info, notices=[]):
        scan, cropped_labels = crop_scan(state, labels)
        for label, peak in peaks.items():
            mask = cropped_labels == label
            with suppress(FeatureExtractionError):  # PredictAuxiliary reports it.
                output = radiomics.predict_finding(scan, find_interior_point(mask), mask)
                score = output.to_table_row(0, radiomics.task)[radiomics.task.column]
                value = build_prediction("radiomics", radiomics, score).value
                probabilities[label] = loaded[0].combine_scores(peak, value)
    return probabilities


def _load_significance(
    models: ModelStore, state: State, radiomics_info: ModelInfo, notices: list[Notice]
) -> tuple[Significance, ModelInfo] | None:
    """Return the model that joins the detector and radiomics, or None if it does not apply."""
    method, info = models.load(state, "significance", Significance)
    if method.config.feeders != {
        "detector": state.models["detector"].sha256,
        "radiomics": radiomics_info.sha256,
    }:
        notices.append(create_notice("significance_model_mismatch"))
        return None
    return (method, info) if _is_included(state, info) and _is_included(state, radiomics_info) else None


def compute_patient_score(image_score: float, risk: float, prevalence: float) -> float:
    """Multiply the odds of `image_score` by the clinical likelihood ratio, as if they were independent."""
    image_score, risk = (min(max(probability, 1e-3), 1 - 1e-3) for probability in (image_score, risk))
    return float(expit(logit(image_score) + logit(risk) - logit(prevalence)))


def _is_included(state: State, info: ModelInfo) -> bool:
    """An experimental model stays out of the combined numbers unless it is requested."""
    return state[Inputs].request.experimental or not info.experimental


def _compute_image_score(state: State, lesions: list[Lesion]) -> tuple[float | None, list[str]]:
    """Return the score, and the clause that names its source."""
    operating_point = state[Detection].operating_point
    assert operating_point
    # Marking a lesion must never make a study look safer than it would with none.
    peak = min(state[Segmentation].peaks[0], operating_point.threshold)
    min_score = round(operating_point.calibrate_peak(peak), 3)
    if lesions:
        if (probability := lesions[0].probability) is None:
            return None, []
        if probability >= min_score:
            return probability, [f"lesion {lesions[0].id}, the most suspicious"]
    return min_score, ["the detector's map, where no lesion counts for more"]


def _select_clinical_models(state: State, notices: list[Notice]) -> list[str]:
    reading = state[Inputs].reading
    if reading.is_treated:
        return []
    if reading.psa is None or state[Quality].is_gland_truncated:
        notices.append(create_notice("psa_missing" if reading.psa is None else "gland_volume_unknown"))
        return []
    return ["clinical", "clinical-pirads"] if state[Categories].pirads else ["clinical"]


def _predict_clinical_risk(state: State, name: str, method: Clinical) -> tuple[float, str, Prediction] | None:
    """Return the risk, its predictors as text, and its Prediction. None if it needs a PI-RADS category."""
    if unknown_columns := [column for column in method.columns if column not in RUN_COLUMNS]:
        raise InputError(
            f"The {name} model needs {unknown_columns[0]}, which a run does not know. "
            f"Train it on some of: {', '.join(RUN_COLUMNS)}."
        )
    reading, volume = state[Inputs].reading, sum(measure_zone_volumes(state[Anatomy].zones))
    age, pirads = reading.age or state[Inputs].study.age, state[Categories].pirads
    if "pirads" in method.columns and not pirads:
        return None
    assert reading.psa
    values = {"psa": reading.psa, "volume_ml": volume, "psa_density": reading.psa / volume}
    values |= {"age": age or math.nan, "pirads": pirads or math.nan}
    predictors = ", ".join(
        template.format(values[column])
        for column, template in _TEMPLATE_BY_COLUMN.items()
        if column in method.columns and not math.isnan(values[column])
    )
    risk = float(method.predict_rows([[values[column] for column in method.columns]]).probabilities[0, 1])
    basis = f"From {predictors}."
    if "age" in method.columns and not age:
        basis += " The age is not known, so the usual one stood in."
    if reading.history == "surveillance":
        basis += " It was made for patients with no diagnosis, and is not a risk of progression."
    return risk, predictors, build_prediction(name, method, risk, basis)

"""Applying a site's calibration model to the delivered probabilities."""

from copy import deepcopy
from dataclasses import replace

from pcadetect.contract.display import format_percent
from pcadetect.contract.methods import CALIBRATION
from pcadetect.contract.notices import create_notice
from pcadetect.methods.calibration import LESION, OUTPUT_TITLES, load_calibration, select_base_models
from pcadetect.stages.outputs import Evidence, Inputs
from pcadetect.stages.state import Stage, State


class ApplyCalibration(Stage):
    """Replaces the Evidence. The maps are increasing, so the lesions keep their order; the score is kept."""

    name, label, starts_at = "calibration", "Applying the site's calibration", 0.835

    def __call__(self, state: State) -> State:
        return super().__call__(state) if CALIBRATION in state[Inputs].request.models else state

    def run(self, state: State) -> Evidence:
        calibration, info = load_calibration(state[Inputs].request.models[CALIBRATION])
        evidence, models = deepcopy(state[Evidence]), state.models
        notices = list(evidence.notices)
        lesions = [lesion for lesion in evidence.all if lesion.probability is not None]
        predictions = {prediction.model: prediction for prediction in evidence.predictions}
        for output, title in OUTPUT_TITLES.items():
            if not (lesions if output == LESION else output in predictions):
                continue
            if not (logistic_map := calibration.maps.get(output)):
                notices.append(create_notice("calibration_missing", output=title))
                continue
            if logistic_map.base_models != select_base_models(output, models):
                notices.append(create_notice("calibration_model_mismatch", output=title))
                continue
            if output == LESION:
                for lesion in lesions:
                    lesion.probability = round(
                        float(logistic_map.map_probabilities(lesion.probability or 0)), 3
                    )
            else:
                prediction = predictions[output]
                prediction.value = round(float(logistic_map.map_probabilities(prediction.value)), 3)
                prediction.text = format_percent(prediction.value)
                prediction.basis += " Recalibrated on the site's own outcomes."
            notices.append(create_notice("site_calibrated", output=title, count=logistic_map.patient_count))
        return replace(evidence, models={**evidence.models, CALIBRATION: info}, notices=notices)

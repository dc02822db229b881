"""Building the Result from the stages' outputs."""

import math

import numpy as np

from pcadetect import __version__
from pcadetect.contract.notices import create_notice
from pcadetect.findings.gland import ELLIPSOID_FACTOR
from pcadetect.findings.result import Gland, Result
from pcadetect.findings.zones import measure_zone_volumes
from pcadetect.stages.outputs import (
    Anatomy,
    Categories,
    Detection,
    Enhancement,
    Evidence,
    Inputs,
    Quality,
    Signature,
    SlicePredictions,
)
from pcadetect.stages.state import State


def build_result(state: State) -> Result:
    quality, detection, evidence = state[Quality], state[Detection], state[Evidence]
    study, reading = quality.study, state[Inputs].reading
    peripheral, transition = measure_zone_volumes(state[Anatomy].zones)
    diameters = state[Anatomy].gland.measure_diameters_mm()
    gland = Gland(
        volume_ml=round(peripheral + transition, 2),
        peripheral_ml=round(peripheral, 2),
        transition_ml=round(transition, 2),
        source="reader" if reading.zones_edited else "model",
        diameters_mm=tuple(np.round(diameters, 1)),
        ellipsoid_ml=round(ELLIPSOID_FACTOR * math.prod(diameters) / 1000, 2),
        truncated=quality.is_gland_truncated,
    )
    notices = [*study.notes, *(notice for output in state.outputs.values() for notice in output.notices)]
    density = round(reading.psa / gland.volume_ml, 4) if reading.psa and not gland.truncated else None
    if reading.history == "prostatectomy":
        density = None
        notices.append(create_notice("psa_density_undefined"))
    elif reading.history == "5-ARI" and density:
        notices.append(create_notice("psa_uncorrected"))
    for lesion in evidence.all:
        lesion.enhancement = state[Enhancement].by_lesion_id.get(lesion.id)
    return Result(
        software_version=__version__,
        synthetic=study.synthetic,
        inputs=study.inputs,
        models=state.models,
        status=detection.status,
        partly_assessed=detection.status == "assessed" and bool(quality.limitations),
        limitations=list(quality.limitations),
        summary=_format_summary(state),
        gland=gland,
        psa=reading.psa,
        age=reading.age or study.age,
        history=reading.history,
        pirads=state[Categories].pirads,
        index_lesion=state[Categories].index_lesion,
        signed_off=reading.signed_off,
        signed_sha256=state[Signature].sha256,
        revision=state[Signature].revision,
        psa_density=density,
        score=evidence.score,
        score_basis=evidence.score_basis,
        slice_scores=list(state[SlicePredictions].scores),
        lesions=evidence.kept,
        rejected_lesions=evidence.rejected,
        predictions=evidence.predictions,
        likelihood_threshold=detection.operating_point.threshold if detection.operating_point else None,
        diffusion_problem=quality.diffusion_problem,
        diffusion_shift_mm=quality.shift_mm,
        dce=state[Enhancement].scan,
        technique=list(quality.technique),
        warnings=[notice.format_text() for notice in notices],
        notices=notices,
        input_warnings=[note.format_text() for note in study.notes],
        timings=state.timings,
    )


def _format_summary(state: State) -> str:
    detection, reading, count = state[Detection], state[Inputs].reading, len(state[Evidence].kept)
    lesions = "1 lesion" if count == 1 else f"{count} lesions"
    if detection.status != "assessed":
        opening = {
            "not_assessed": "Lesions were not assessed",
            "not_assessable": "Not assessable",
            "withheld": "Lesions were not assessed, and predictions are withheld",
        }[detection.status]
        marked = f" The reader marked {lesions}." if count else ""
        return (
            f"{opening}. {detection.reason} This result says nothing about whether there is cancer.{marked}"
        )
    misses = f"On unseen patients the detector missed {detection.miss_rate} of significant findings."
    findings = f"{lesions} {'accepted by the reader' if reading.signed_off else 'to review'}"
    if limitations := state[Quality].limitations:
        reasons = "; ".join(limitation.format_text() for limitation in limitations)
        outcome = findings if count else "What can be read shows none, which does not rule out cancer"
        return f"Partly assessed: {reasons}. {outcome}. {misses}"
    if count:
        return f"{findings}. {misses}"
    return f"No suspicious lesion. This does not rule out cancer. {misses}"

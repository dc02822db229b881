"""The dynamic series: its movement, its early subtraction and each lesion's curve. It scores nothing."""

import numpy as np

from pcadetect.contract.notices import Notice, create_notice
from pcadetect.contract.pirads import get_sector_zone
from pcadetect.findings.enhancement import CurveSampler
from pcadetect.findings.enhancement_schema import DynamicScan
from pcadetect.imaging.dynamic.preparation import prepare_series
from pcadetect.imaging.dynamic.series import DynamicSeriesError
from pcadetect.imaging.study import TimeSeries
from pcadetect.stages.outputs import Anatomy, Enhancement, Evidence, Inputs, Segmentation
from pcadetect.stages.state import Stage, State
from pcadetect.storage.dynamic import DynamicVolumes, find_dynamic_volumes

MIN_REPORTED_MOVEMENT_MM = 2
_STORED_NOTICE_CODES = ("dce_outside_gland",)


class MeasureEnhancement(Stage):
    name, label, starts_at = "enhancement", "Measuring the contrast enhancement", 0.82
    runs_when_signed = True

    def run(self, state: State) -> Enhancement:
        inputs = state[Inputs]
        existing, series = inputs.existing, inputs.study.images.get("dce")
        if existing and (inputs.request.update or inputs.signed_result):
            scan = existing.result.dce
            notices = [notice for notice in existing.result.notices if notice.code in _STORED_NOTICE_CODES]
            if scan is None:
                return Enhancement(notices=notices)
            if volumes := find_dynamic_volumes(existing, is_required=not isinstance(series, TimeSeries)):
                return _measure_lesions(state, scan, volumes, is_stored=True)
        if not isinstance(series, TimeSeries):
            return Enhancement()
        try:
            prepared = prepare_series(series, inputs.study.t2, state[Anatomy].zones)
        except DynamicSeriesError as error:
            return Enhancement(notices=[error.notice])
        scan = DynamicScan(
            acquisition=series.acquisition,
            baseline_count=prepared.baseline_count,
            subtraction_s=prepared.subtraction_s,
            movement_mm=prepared.movement_mm,
            shift_mm=prepared.shift_mm,
        )
        return _measure_lesions(state, scan, DynamicVolumes(prepared.series, prepared.subtraction))


def _measure_lesions(
    state: State, scan: DynamicScan, volumes: DynamicVolumes, *, is_stored: bool = False
) -> Enhancement:
    if state[Inputs].signed_result:
        return Enhancement(scan, volumes, is_stored)
    sampler = CurveSampler(
        volumes.series, scan.baseline_count, state[Anatomy].zones, state[Segmentation].labels
    )
    curves, notices = {}, _create_notices(scan)
    for lesion in state[Evidence].all:
        entry = state[Inputs].reading.scores[lesion.id]
        zone = entry.zone or (entry.sectors and get_sector_zone(entry.sectors[0])) or lesion.zone
        curves[lesion.id] = sampler.measure_lesion(lesion.id, "TZ" if zone == "TZ" else "PZ")
    notices += [
        create_notice("dce_lesion_not_covered", lesion_id=lesion.id)
        for lesion in state[Evidence].kept
        if not curves[lesion.id]
    ]
    return Enhancement(scan, volumes, is_stored, curves, notices=notices)


def _create_notices(scan: DynamicScan) -> list[Notice]:
    notices = []
    if scan.shift_mm:
        notices.append(create_notice("dce_moved", distance_mm=round(float(np.linalg.norm(scan.shift_mm)), 1)))
    if (distance_mm := max(scan.movement_mm)) >= MIN_REPORTED_MOVEMENT_MM:
        seconds = scan.acquisition.seconds[scan.movement_mm.index(distance_mm)]
        notices.append(create_notice("dce_movement", distance_mm=distance_mm, seconds=seconds))
    if scan.subtraction_s is None:
        notices.append(create_notice("dce_no_enhancement"))
    return notices

"""The reader's scores and decisions: each lesion's category, and the index lesion."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np

from pcadetect.contract import pirads
from pcadetect.contract.notices import Notice, create_notice
from pcadetect.contract.sectors import SIDES, get_main_side
from pcadetect.contract.targets import is_biopsy_target
from pcadetect.entries import LesionEntry
from pcadetect.findings.pi_qual import check_essential_prerequisites
from pcadetect.findings.result import Lesion, Reading
from pcadetect.stages.outputs import Categories, Inputs, Quality, Segmentation
from pcadetect.stages.state import Stage, State

EVEN_SPLIT_TOLERANCE = 0.05
"""The midline is an estimate, so either side can be the main one from 45% to 55% of the volume."""


class ApplyReading(Stage):
    name, label, starts_at = "reading", "Applying the reader's scores", 0.73

    def run(self, state: State) -> Categories:
        reading, segmentation = state[Inputs].reading, state[Segmentation]
        kept, rejected = deepcopy((segmentation.kept, segmentation.rejected))
        for lesion in kept + rejected:
            _apply_entry(lesion, reading, state[Quality])
        notices = [notice for lesion in kept for notice in _find_conflicts(lesion, reading.scores[lesion.id])]

        # A category for the whole study covers the candidates that the reader has not reviewed.
        categories = [
            lesion.pirads for lesion in kept if lesion.pirads or lesion.accepted or not reading.pirads
        ]
        overall = pirads.compute_overall_category(categories, reading.pirads)
        ranks = {
            lesion.id: pirads.IndexRank(*lesion.compute_index_rank(reading.scores[lesion.id]))
            for lesion in kept
        }
        index_id = pirads.select_index_lesion(ranks, reading.findings.index_lesion)
        highest = max((rank.category for rank in ranks.values()), default=0)
        if kept and all(lesion.pirads for lesion in kept) and reading.pirads not in (None, highest):
            notices.append(create_notice("category_conflict", study=reading.pirads or 0, lesions=highest))
        if (choice := reading.findings.index_lesion) and choice not in ranks:
            notices.append(create_notice("index_lesion_absent", lesion_id=choice))
        elif choice and 0 < ranks[choice].category < highest:
            notices.append(create_notice("index_lesion_not_highest", lesion_id=choice, category=highest))
        notices += _find_pi_qual_conflicts(reading, state[Quality])
        return Categories(kept, rejected, overall, index_id, notices=notices)


def _apply_entry(lesion: Lesion, reading: Reading, quality: Quality) -> None:
    entry, lesion.accepted = reading.scores[lesion.id], lesion.id in reading.accepted
    if entry.sectors:
        _apply_reader_sectors(lesion, entry.sectors)
    zone = entry.zone or pirads.infer_zone(
        lesion.sectors[0], lesion.zone, is_reader_sector=bool(entry.sectors)
    )
    lesion.pirads, lesion.pirads_basis = pirads.compute_category(entry, zone)
    lesion.target = lesion.id not in reading.rejected and is_biopsy_target(lesion.pirads, entry.target)

    # v2.1 measures a peripheral lesion on the ADC map, and any other on the T2.
    key, inputs, t2 = lesion.measured_on, quality.study.inputs, quality.study.t2
    assert key
    column, row, _ = t2.TransformPhysicalPointToContinuousIndex(lesion.center_lps_mm)
    point = np.array(t2.TransformContinuousIndexToPhysicalPoint((column, row, key.slice - 1.0)))
    if zone == "PZ" and not quality.diffusion_problem and not inputs["adc"].computed:
        key.sequence, point = "adc", point - (quality.shift_mm or 0)
    source = inputs[key.sequence]
    key.series_number = source.series_number
    key.image = source.images.get_number_at(point) if source.images else None


def _apply_reader_sectors(lesion: Lesion, sectors: list[str]) -> None:
    """Replace the estimate. The reader also chooses the main side of a lesion that is about evenly split."""
    lesion.sectors = sectors
    lesion.bilateral |= {sector.split()[0] for sector in sectors}.issuperset(SIDES)
    assert lesion.left_fraction is not None
    if (side := get_main_side(sectors)) and abs(lesion.left_fraction - 0.5) <= EVEN_SPLIT_TOLERANCE:
        lesion.side = side


def _find_conflicts(lesion: Lesion, entry: LesionEntry) -> Iterator[Notice]:
    """Yield a notice for each of the reader's entries that contradicts the lesion's mask."""
    if conflict := pirads.find_size_conflict(lesion.id, entry, lesion.get_size_mm(entry)):
        yield conflict
    caliper_mm, mask_mm = entry.caliper_mm, lesion.get_size_mm(LesionEntry())
    if caliper_mm and mask_mm and not mask_mm / 3 <= caliper_mm <= 5 * mask_mm:
        yield create_notice("caliper_conflict", lesion_id=lesion.id, caliper_mm=caliper_mm, mask_mm=mask_mm)
    if lesion.has_sectors_of_the_other_side:
        yield create_notice("side_conflict", lesion_id=lesion.id, side=lesion.side)


def _find_pi_qual_conflicts(reading: Reading, quality: Quality) -> Iterator[Notice]:
    checks = check_essential_prerequisites(quality.study.inputs)
    unmet_items = [f"{check.item}: {check.value}" for check in checks if check.met is False]
    if unmet_items and (score := reading.findings.pi_qual or 0) > 1:
        yield create_notice("pi_qual_conflict", score=score, items="; ".join(unmet_items))

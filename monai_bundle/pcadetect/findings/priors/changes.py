"""The changes between two studies, each beside the measured repeatability."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

from pydantic import BaseModel

from pcadetect.contract.priors import ABSOLUTE_QUANTITIES
from pcadetect.findings.comparison import Change, LesionPrior, LesionSummary, Match, StudySummary
from pcadetect.findings.result import Reading, Result
from pcadetect.paths import get_bundle_root

REPEATABILITY_FILE = "repeatability.json"
MASK_MODELS = ("anatomy", "detector")
LESION_QUANTITIES = ("diameter_mm", "volume_ml", "adc_mean", "pirads", "probability")
STUDY_QUANTITIES = ("gland_ml", "psa", "psa_density", "pirads")
MIN_DIAMETER_CHANGE_MM = 2.0
"""One diffusion pixel. A smaller change is not resolved, nor is the change of volume that it causes."""


class Repeatability(BaseModel):
    """The content of REPEATABILITY_FILE, which `Testing/benchmarks/repeatability.py` writes."""

    patient_count: int
    lesion_count: int
    unmatched_count: int
    """Of `lesion_count`, those that the detector reported in one scan only."""
    model_sha256: dict[str, str]
    limits: dict[str, float]
    """By quantity, the largest disagreement between two scans of one session: a difference or a ratio."""

    def measure_change(self, name: str, before: float | None, after: float | None) -> Change:
        limit = self.limits.get(name)
        if before is None or after is None or limit is None:
            return Change(before=before, after=after)
        if name not in ABSOLUTE_QUANTITIES:
            limit = before * (limit - 1 if after >= before else 1 - 1 / limit)
        if name == "volume_ml":
            limit = max(limit, _compute_unresolved_volume_ml(before, is_growth=after >= before))
        exceeds = round(abs(after - before) - limit, 6) > 0
        return Change(
            before=before, after=after, repeatability=round(limit, 4), exceeds_repeatability=exceeds
        )


def _compute_unresolved_volume_ml(volume_ml: float, *, is_growth: bool) -> float:
    """Return what a sphere of `volume_ml` gains or loses with MIN_DIAMETER_CHANGE_MM of diameter."""
    diameter_mm = 10 * math.cbrt(6 * volume_ml / math.pi)
    diameter_mm += MIN_DIAMETER_CHANGE_MM if is_growth else -MIN_DIAMETER_CHANGE_MM
    return abs(math.pi / 6 * (max(diameter_mm, 0) / 10) ** 3 - volume_ml)


@cache
def load_repeatability() -> Repeatability:
    return Repeatability.model_validate_json((get_bundle_root() / "models" / REPEATABILITY_FILE).read_bytes())


def summarise_study(result: Result, reading: Reading) -> StudySummary:
    """Return the compared values. Rejected lesions are left out, and so are sizes that are not measured."""
    is_limited = result.partly_assessed or reading.findings.pi_qual == 1
    return StudySummary(
        is_fully_assessed=result.status == "assessed" and not is_limited,
        history=result.history,
        gland_ml=None if result.gland.truncated else result.gland.volume_ml,
        psa=result.psa,
        psa_density=result.psa_density,
        pirads=result.pirads,
        precise=reading.findings.precise,
        model_sha256={name: result.models[name].sha256 for name in MASK_MODELS if name in result.models},
        lesions=[
            LesionSummary(
                **lesion.model_dump(include={"id", "center_lps_mm", "adc_mean", "pirads", "probability"}),
                sector=lesion.sectors[0] if lesion.sectors else f"{lesion.side} {lesion.zone}",
                diameter_mm=lesion.diameter_mm if lesion.outlined else None,
                caliper_mm=entry.caliper_mm if (entry := reading.scores.get(lesion.id)) else None,
                volume_ml=lesion.volume_ml if lesion.outlined else None,
            )
            for lesion in result.lesions
        ],
    )


def combine_lesions(study: StudySummary, ids: Sequence[int]) -> dict[str, float | None]:
    """Return the lesions' summed volume, their mean ADC, and the maximum of each other quantity."""
    lesions = [lesion for lesion in study.lesions if lesion.id in ids]
    quantities: dict[str, float | None] = {}
    for name in (*LESION_QUANTITIES, "caliper_mm"):
        values = [getattr(lesion, name) for lesion in lesions]
        if not values or None in values:
            quantities[name] = None
        elif name == "adc_mean":
            weights = [lesion.volume_ml or 1e-3 for lesion in lesions]
            total = sum(value * weight for value, weight in zip(values, weights, strict=True))
            quantities[name] = round(total / sum(weights), 1)
        else:
            quantities[name] = round(sum(values), 3) if name == "volume_ml" else max(values)
    return quantities


def measure_match_changes(match: Match, prior: StudySummary, current: StudySummary) -> dict[str, Change]:
    """A caliper is compared only with a caliper, since it can be drawn in any plane and on any sequence."""
    before, after = combine_lesions(prior, match.prior_ids), combine_lesions(current, match.ids)
    names = (*LESION_QUANTITIES, *(("caliper_mm",) if before["caliper_mm"] and after["caliper_mm"] else ()))
    return _measure_changes(names, before, after)


def measure_study_changes(prior: StudySummary, current: StudySummary) -> dict[str, Change]:
    return _measure_changes(STUDY_QUANTITIES, dict(prior), dict(current))


def build_lesion_prior(match: Match, prior: StudySummary) -> LesionPrior:
    """Return the `prior` of each current lesion in `match`, which must have prior lesions."""
    volumes, volume = (
        {lesion.id: lesion.volume_ml or 0 for lesion in prior.lesions},
        match.changes["volume_ml"],
    )
    return LesionPrior(
        id=max(match.prior_ids, key=volumes.__getitem__),
        ids=match.prior_ids,
        status=match.status,
        volume_ratio=round(volume.after / volume.before, 3) if volume.after and volume.before else None,
    )


def _measure_changes(
    names: Sequence[str], before: Mapping[str, float | None], after: Mapping[str, float | None]
) -> dict[str, Change]:
    return {name: load_repeatability().measure_change(name, before[name], after[name]) for name in names}

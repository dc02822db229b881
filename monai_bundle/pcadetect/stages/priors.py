"""The comparison with each prior: registration, lesion matches and changes."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from pcadetect.contract import layout
from pcadetect.contract.notices import Notice, create_notice
from pcadetect.contract.priors import REGISTRATION_PROBLEMS, format_prior_role
from pcadetect.errors import InputError
from pcadetect.findings.comparison import Match, PriorComparison, Registration, StudySummary
from pcadetect.findings.priors import changes, matching
from pcadetect.findings.priors.registration import (
    GlandRegion,
    is_inside_grid,
    register_glands,
    warp_labels,
)
from pcadetect.findings.result import Result
from pcadetect.imaging.geometry import convert_lps_to_indices, create_image_like, resample_image
from pcadetect.stages.conclusion import build_result
from pcadetect.stages.outputs import Anatomy, Comparison, Inputs, Segmentation
from pcadetect.stages.state import Stage, State
from pcadetect.storage.priors import T2, Prior, find_registered_lesions
from pcadetect.storage.stored import compute_volume_hash


class ComparePriors(Stage):
    name, label, starts_at = "priors", "Comparing with the priors", 0.845
    runs_when_signed = True

    def __call__(self, state: State) -> State:
        return super().__call__(state) if state[Inputs].priors else state

    def run(self, state: State) -> Comparison:
        inputs, registrar = state[Inputs], _Registrar(state)
        registered = {prior.record.key: registrar.register_prior(prior) for prior in inputs.priors}
        labels = {key: warped for key, (_, warped) in registered.items()}
        if inputs.signed_result:
            return Comparison(inputs.signed_result.priors, labels)
        result = build_result(state)
        study = changes.summarise_study(result, inputs.reading)
        regions = matching.extract_regions(
            state[Segmentation].labels, [lesion.id for lesion in study.lesions]
        )
        comparisons: list[PriorComparison] = []
        for index, prior in reversed([*enumerate(inputs.priors)]):
            role = format_prior_role(index, len(inputs.priors))
            corrections = _collect_corrections(inputs, prior, role, result, comparisons)
            comparisons.insert(
                0, _compare_prior(prior, *registered[prior.record.key], study, regions, corrections)
            )
        return Comparison(comparisons, labels, notices=[*_describe_problems(comparisons, study)])


def add_comparison(result: Result, state: State) -> Result:
    """Set `result.priors`, and the `prior` of each lesion that has a match in the latest one."""
    if state[Inputs].priors:
        result.priors = list(state[Comparison].priors)
        latest = result.priors[-1]
        matches = {lesion_id: match for match in latest.matches if match.prior_ids for lesion_id in match.ids}
        for lesion in (lesion for lesion in result.lesions if lesion.id in matches):
            lesion.prior = changes.build_lesion_prior(matches[lesion.id], latest.study)
    return result


class _Registrar:
    """Registers priors to the current study, unless the existing result has done so for the same zones."""

    def __init__(self, state: State) -> None:
        self._inputs, self._zones = state[Inputs], state[Anatomy].zones
        self._zones_sha256 = compute_volume_hash(self._zones)

    @cached_property
    def _region(self) -> GlandRegion:
        return GlandRegion(self._zones, self._inputs.study.t2)

    def register_prior(self, prior: Prior) -> tuple[Registration, sitk.Image]:
        """Return the registration, and the prior's lesions on the current grid. After a failure, none."""
        existing, grid = self._inputs.existing, self._inputs.study.t2
        for stored in existing.result.priors if existing else ():
            assert existing
            is_same = (stored.sha256, stored.registration.zones_sha256) == (
                prior.record.sha256,
                self._zones_sha256,
            )
            if is_same and (labels := find_registered_lesions(existing, stored.key)) is not None:
                return stored.registration, resample_image(labels, grid, is_label_map=True)
        prior_region = GlandRegion(prior.images[layout.ZONES], prior.images[T2])
        transform, registration = register_glands(self._region, prior_region)
        registration.zones_sha256 = self._zones_sha256
        if registration.problem:
            return registration, create_image_like(np.zeros(grid.GetSize()[::-1], np.uint8), grid)
        return registration, create_image_like(
            warp_labels(prior.images[layout.LESIONS], transform, grid), grid
        )


def _collect_corrections(
    inputs: Inputs, prior: Prior, role: str, result: Result, later: Sequence[PriorComparison]
) -> matching.Links:
    """Return this reader's matches with `prior`, and those that the readers of `later` priors made."""
    key, prior_ids = prior.record.key, {lesion.id for lesion in prior.record.study.lesions}
    own = inputs.reading.matches.get(key, {})
    for lesion_id, matched_ids in own.items():
        if not 0 < lesion_id <= inputs.reading.last_id:
            raise InputError(
                create_notice("match_unknown_lesion", lesion_id=lesion_id, study="current study")
            )
        if unknown_ids := {*matched_ids} - prior_ids:
            raise InputError(create_notice("match_unknown_lesion", lesion_id=min(unknown_ids), study=role))
    inherited: dict[int, list[int]] = {}
    for comparison in later:
        links = comparison.corrections.get(key, {})
        for match in comparison.matches:
            if match.prior_ids and {*match.prior_ids} <= links.keys():
                linked_ids = {prior_id for parent_id in match.prior_ids for prior_id in links[parent_id]}
                inherited |= dict.fromkeys(match.ids, sorted(linked_ids & prior_ids))
    kept_ids = {lesion.id for lesion in result.lesions}
    return {lesion_id: ids for lesion_id, ids in (inherited | own).items() if lesion_id in kept_ids}


def _compare_prior(
    prior: Prior,
    registration: Registration,
    registered_labels: sitk.Image,
    study: StudySummary,
    regions: matching.Regions,
    corrections: matching.Links,
) -> PriorComparison:
    earlier = prior.record.study
    ids, prior_ids = ([lesion.id for lesion in summary.lesions] for summary in (study, earlier))
    prior_regions = matching.extract_regions(registered_labels, prior_ids)
    matches = matching.group_matches(
        ids, prior_ids, matching.link_lesions(regions, prior_regions, corrections)
    )
    for match in matches:
        if corrections.keys() & {*match.ids}:
            match.source = "reader"
        if match.ids and match.prior_ids:
            match.changes = changes.measure_match_changes(match, earlier, study)
        elif match.ids:
            if match.source == "reader" or _was_searched(match, prior, registration, regions):
                match.status = "new"
        elif study.is_fully_assessed and match.prior_ids[0] in prior_regions:
            match.status = "no_longer_seen"
    return PriorComparison(
        **dict(prior.record),
        interval_days=prior.interval_days,
        is_identity_verified=prior.is_identity_verified,
        registration=registration,
        positions_lps_mm={key: tuple(points.mean(axis=0).round(2)) for key, points in prior_regions.items()},
        matches=matches,
        changes=changes.measure_study_changes(earlier, study),
    )


def _was_searched(match: Match, prior: Prior, registration: Registration, regions: matching.Regions) -> bool:
    """Tell whether the prior is known to have shown no lesion where the current one lies."""
    point = np.array(registration.rigid_matrix) @ [*regions[match.ids[0]].mean(axis=0), 1]
    is_covered = is_inside_grid(convert_lps_to_indices(point[None, :3], prior.images[T2]), prior.images[T2])
    return not registration.problem and prior.record.study.is_fully_assessed and bool(is_covered[0])


def _describe_problems(comparisons: Sequence[PriorComparison], study: StudySummary) -> Iterator[Notice]:
    for index, comparison in enumerate(comparisons):
        role, hashes = format_prior_role(index, len(comparisons)), comparison.study.model_sha256
        if problem := comparison.registration.problem:
            yield create_notice("prior_registration_failed", prior=role, cause=REGISTRATION_PROBLEMS[problem])
        if any(hashes.get(name, digest) != digest for name, digest in study.model_sha256.items()):
            yield create_notice("prior_other_models", prior=role)
    categories = [lesion.pirads or 0 for lesion in study.lesions]
    if study.precise in ("1", "3-NonV") and max(categories, default=0) >= 3:
        yield create_notice("precise_conflict", score=study.precise, finding="a lesion of category 3 or more")
    elif study.precise in ("2", "3-V") and not categories:
        yield create_notice("precise_conflict", score=study.precise, finding="no lesion")

"""Matching of the current lesions with a registered prior's."""

from collections.abc import Collection, Mapping
from itertools import compress

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pcadetect.findings.comparison import Match, MatchStatus
from pcadetect.imaging.geometry import convert_indices_to_lps

TOLERANCE_MM = 2.0
MIN_OVERLAP = 0.5
"""Two lesions match if this fraction of the smaller one lies within TOLERANCE_MM of the other."""
MAX_CENTRE_DISTANCE_MM, MAX_GAP_MM = 10.0, 3.5
"""Two lesions that are left over match if their centres and their surfaces are this near."""

type Links = Mapping[int, Collection[int]]
"""By current lesion id, the ids of the prior's lesions."""
type Regions = Mapping[int, np.ndarray]
"""By lesion id, the LPS centres of its voxels."""


def extract_regions(labels: sitk.Image, ids: Collection[int]) -> Regions:
    array = sitk.GetArrayViewFromImage(labels)
    return {
        label: convert_indices_to_lps(np.argwhere(array[box] == label) + [side.start for side in box], labels)
        for label, box in enumerate(ndimage.find_objects(array), start=1)
        if box and label in ids
    }


def link_lesions(current: Regions, prior: Regions, corrections: Links) -> Links:
    """Link the lesions by position. A prior lesion that the reader has matched is linked to no other."""
    taken_ids = {prior_id for prior_ids in corrections.values() for prior_id in prior_ids}
    links: dict[int, list[int]] = {lesion_id: [] for lesion_id in current if lesion_id not in corrections}
    neighbours = []
    for prior_id in sorted(prior.keys() - taken_ids):
        for lesion_id, prior_ids in links.items():
            smaller, larger = sorted((current[lesion_id], prior[prior_id]), key=len)
            gaps = KDTree(larger).query(smaller, distance_upper_bound=MAX_GAP_MM)[0]
            distance = np.linalg.norm(smaller.mean(axis=0) - larger.mean(axis=0))
            if np.mean(gaps <= TOLERANCE_MM) >= MIN_OVERLAP:
                prior_ids.append(prior_id)
                taken_ids.add(prior_id)
            elif gaps.min() <= MAX_GAP_MM and distance <= MAX_CENTRE_DISTANCE_MM:
                neighbours.append((distance, lesion_id, prior_id))
    for _, lesion_id, prior_id in sorted(neighbours):
        if not links[lesion_id] and prior_id not in taken_ids:
            links[lesion_id].append(prior_id)
            taken_ids.add(prior_id)
    return {**links, **corrections}


def group_matches(ids: list[int], prior_ids: list[int], links: Links) -> list[Match]:
    """Put every lesion of both studies into one Match. One without a link is `undetermined`."""
    adjacency = np.zeros((len(ids) + len(prior_ids),) * 2, bool)
    for row, lesion_id in enumerate(ids):
        adjacency[row, [len(ids) + prior_ids.index(prior_id) for prior_id in links.get(lesion_id, ())]] = True
    count, components = connected_components(adjacency, directed=False)
    matches = []
    for component in range(count):
        is_member = components == component
        members = [*compress(ids, is_member)]
        prior_members = [*compress(prior_ids, is_member[len(ids) :])]
        status = _get_status(len(members), len(prior_members))
        matches.append(Match(status=status, ids=members, prior_ids=prior_members))
    return matches


def _get_status(count: int, prior_count: int) -> MatchStatus:
    if not (count and prior_count):
        return "undetermined"
    if prior_count == 1:
        return "continued" if count == 1 else "split"
    return "merged" if count == 1 else "regrouped"

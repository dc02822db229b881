"""Estimating PI-RADS v2.1 sectors from two zones.

Levels are thirds of the gland's height. Within a slice, a voxel's position is relative to that slice's
width and depth.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from pcadetect.contract.sectors import LEVELS, SECTOR_REGIONS, Side
from pcadetect.findings.gland import GlandShape
from pcadetect.findings.zones import PERIPHERAL, TRANSITION

MIN_SECTOR_FRACTION, MIN_SECTOR_ML = 0.15, 0.5
"""A further sector is named when it holds this fraction of the lesion, or this volume of it."""
MIN_BILATERAL_FRACTION, MIN_BILATERAL_MM = 0.1, 5.0
"""A lesion is bilateral when this fraction lies across the midline, or it reaches this far across."""
_STROMA_DEPTH, _CENTRAL_DEPTH, _CENTRAL_WIDTH = 0.25, 0.75, 0.5
_MEDIAL_WIDTH = 0.4
_MIN_AREA_FRACTION = 0.05
"""A slice under this fraction of the largest slice's area does not count towards the gland's height."""


class Location(NamedTuple):
    side: Side
    """The side that holds most of the volume."""
    bilateral: bool
    left_fraction: float
    sectors: list[str]
    """The first is the largest on `side`."""


def locate_lesion(voxels: np.ndarray, gland: GlandShape) -> Location:
    """Derive the side and the sectors of [slice, row, column] voxels from one midline."""
    offsets_mm = gland.measure_midline_offsets(voxels)
    is_left = offsets_mm > 0
    left_fraction = float(is_left.mean())
    side: Side = "left" if left_fraction > 0.5 else "right"
    is_across = is_left != (side == "left")
    bilateral = bool(
        is_across.mean() >= MIN_BILATERAL_FRACTION
        or np.abs(offsets_mm[is_across]).max(initial=0) >= MIN_BILATERAL_MM
    )
    # A smaller part across the midline is within the midline's uncertainty, and counts for the main side.
    sides = np.where(is_left, "left", "right") if bilateral else np.full(len(voxels), side)
    return Location(side, bilateral, left_fraction, _select_sectors(voxels, sides, side, gland))


def _select_sectors(voxels: np.ndarray, sides: np.ndarray, main_side: Side, gland: GlandShape) -> list[str]:
    """Return the main sector, every large one, and the largest of each other side and level reached."""
    labels = sitk.GetArrayViewFromImage(gland.zones)[tuple(voxels.T)]
    on_main_side = sides == main_side
    if not labels.any() and (organ := _find_adjacent_organ(voxels[on_main_side].mean(axis=0), gland)):
        ordered_sides = dict.fromkeys([main_side, *np.unique(sides).tolist()])
        return ["US"] if organ == "US" else [f"{side} {organ}" for side in ordered_sides]

    inside_counts, outside_counts = Counter[str](), Counter[str]()
    for index in np.unique(voxels[:, 0]):
        level = _get_level(index, gland)
        for side in np.unique(sides[voxels[:, 0] == index]):
            selected = (voxels[:, 0] == index) & (sides == side)
            if (inside := selected & (labels > 0)).any():
                regions = _classify_voxels(voxels[inside], labels[inside], level, gland)
                inside_counts.update(f"{side} {level} {region}" for region in regions)
            else:
                region = _classify_nearest_voxel(voxels[selected].mean(axis=0), level, gland)
                outside_counts[f"{side} {level} {region}"] += int(selected.sum())

    # Voxels outside the gland name a sector only for a side or a level that has none inside it.
    ranked = list(
        dict.fromkeys(name for name, _ in inside_counts.most_common() + outside_counts.most_common())
    )
    min_count = min(MIN_SECTOR_FRACTION * inside_counts.total(), 1000 * MIN_SECTOR_ML / gland.spacing.prod())
    sectors = [next(name for name in ranked if name.startswith(main_side))]
    for name in ranked:
        named_words = {word for sector in sectors for word in sector.split()}
        is_large = inside_counts[name] >= max(min_count, 1)
        if name not in sectors and (is_large or not named_words.issuperset(name.split()[:2])):
            sectors.append(name)
    return sectors


def describe_location(sector: str, *, bilateral: bool) -> str:
    """Return the main sector in words, and whether the lesion crosses the midline."""
    return (
        f"{describe_sector(sector)}, bilateral, crossing the midline"
        if bilateral
        else describe_sector(sector)
    )


def describe_sector(sector: str) -> str:
    *location, region = sector.split()
    return f"{' '.join(location)}{',' if len(location) > 1 else ''} {SECTOR_REGIONS[region]}".strip()


def _get_level(index: float, gland: GlandShape) -> str:
    apex, base = np.flatnonzero(gland.areas >= _MIN_AREA_FRACTION * gland.areas.max())[[0, -1]]
    return LEVELS[int(np.clip(3 * (base + 0.5 - index) // (base - apex + 1), 0, 2))]


def _classify_voxels(voxels: np.ndarray, labels: np.ndarray, level: str, gland: GlandShape) -> list[str]:
    """Return a key of `SECTOR_REGIONS` for each of `voxels`, which lie in one slice and inside the gland."""
    index = voxels[0, 0]
    voxel_range = gland.get_voxel_range(index)
    _, rows, columns = gland.voxels[voxel_range].T
    offset = voxels[:, 2] - gland.compute_local_centroid(index)[2]
    lateral_fraction = np.abs(offset) / ((np.ptp(columns) + 1) / 2)
    depth = (voxels[:, 1] - rows.min() + 0.5) / (np.ptp(rows) + 1)
    transition_rows = rows[gland.labels[voxel_range] == TRANSITION] if (labels == TRANSITION).any() else rows
    peripheral, central = labels == PERIPHERAL, lateral_fraction < _CENTRAL_WIDTH
    rules = {
        "AS": central & (depth < _STROMA_DEPTH),
        "PZa": peripheral & (depth < 0.5),
        "PZpm": peripheral & (lateral_fraction < _MEDIAL_WIDTH),
        "PZpl": peripheral,
        "CZ": central & (depth > _CENTRAL_DEPTH) & (level == "base"),
        "TZa": voxels[:, 1] < (transition_rows.min() + transition_rows.max()) / 2,
    }
    return np.select(list(rules.values()), list(rules), "TZp").tolist()


def _classify_nearest_voxel(centre: np.ndarray, level: str, gland: GlandShape) -> str:
    nearest = [np.linalg.norm((gland.voxels - centre) * gland.spacing, axis=1).argmin()]
    return _classify_voxels(gland.voxels[nearest], gland.labels[nearest], level, gland)[0]


def _find_adjacent_organ(centre: np.ndarray, gland: GlandShape) -> str | None:
    """Return `US` or `SV` for a point outside the gland that lies below it, or behind its base."""
    if centre[0] < gland.voxels[:, 0].min():
        return "US"
    if _get_level(centre[0], gland) == "base" and centre[1] > gland.compute_local_centroid(centre[0])[1]:
        return "SV"
    return None

"""The geometry and colours of the sector map: three axial sections, the seminal vesicles and the sphincter.

It is seen from the feet: x grows to the patient's left, and y grows posteriorly.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from pcadetect.contract.sectors import SIDES

type Point = tuple[float, float]

WIDTH, HEIGHT = 850, 182
_CENTRE_Y, _VESICLES_X, _SPHINCTER_X = 82, 62, 812
_SECTIONS = {"base": (235, 100, 72), "mid": (465, 104, 74), "apex": (680, 86, 66)}
"""Each level's centre x, half width and half depth."""
_OUTER_ANGLES = {"AS": (0, 42), "PZa": (42, 98), "PZpl": (98, 154), "PZpm": (154, 180)}
"""Start and end angles, in degrees from anterior."""
_INNER_ANGLES = {"TZa": (0, 90), "TZp": (90, 180)}
_BASAL_INNER_ANGLES = {"TZa": (0, 80), "TZp": (80, 135), "CZ": (135, 180)}
_ZONE_FILLS = {"PZ": "#eaf2f8", "TZ": "#f7f6f0"}
_ARC_SEGMENT_COUNT = 12


class SectorShape(NamedTuple):
    sector: str
    """A member of `sectors.SECTORS`."""
    polygon: list[Point]
    label_position: Point

    @property
    def region(self) -> str:
        return self.sector.split()[-1]

    @property
    def empty_fill(self) -> str:
        """The colour of the sector when it holds no lesion."""
        return _ZONE_FILLS.get(self.region[:2], "#eceef1")


def _sample_arc(
    centre: Point, radii: Point, start: float, end: float, segment_count: int = _ARC_SEGMENT_COUNT
) -> list[Point]:
    angles = (math.radians(start + (end - start) * step / segment_count) for step in range(segment_count + 1))
    return [(centre[0] + radii[0] * math.sin(a), centre[1] - radii[1] * math.cos(a)) for a in angles]


def _interpolate_point(start: Point, end: Point, fraction: float) -> Point:
    return start[0] + fraction * (end[0] - start[0]), start[1] + fraction * (end[1] - start[1])


def _generate_shapes() -> Iterator[SectorShape]:
    middle = _ARC_SEGMENT_COUNT // 2
    for side, sign in zip(SIDES, (-1, 1), strict=True):
        for level, (x, width, depth) in _SECTIONS.items():
            outer = (x, _CENTRE_Y), (sign * width, depth)
            inner = (x, _CENTRE_Y - 0.03 * depth), (0.62 * sign * width, 0.56 * depth)
            for region, angles in _OUTER_ANGLES.items():
                outer_arc, inner_arc = _sample_arc(*outer, *angles), _sample_arc(*inner, *angles)
                position = _interpolate_point(outer_arc[middle], inner_arc[middle], 0.5)
                yield SectorShape(f"{side} {level} {region}", outer_arc + inner_arc[::-1], position)
            for region, angles in (_BASAL_INNER_ANGLES if level == "base" else _INNER_ANGLES).items():
                arc = _sample_arc(*inner, *angles)
                position = _interpolate_point(inner[0], arc[middle], 0.66)
                yield SectorShape(f"{side} {level} {region}", [inner[0], *arc], position)
        vesicle = _VESICLES_X + 31 * sign, _CENTRE_Y
        yield SectorShape(f"{side} SV", _sample_arc(vesicle, (28, 20), 0, 360, 36), vesicle)
    sphincter = _SPHINCTER_X, _CENTRE_Y
    yield SectorShape("US", _sample_arc(sphincter, (22, 22), 0, 360, 36), sphincter)


SECTOR_SHAPES = tuple(_generate_shapes())
CAPTIONS: tuple[tuple[str, Point], ...] = (
    ("Seminal vesicles", (_VESICLES_X, 174)),
    *((level.capitalize(), (x, 174)) for level, (x, _, _) in _SECTIONS.items()),
    ("Sphincter", (_SPHINCTER_X, 174)),
)
"""Each text with the middle of its baseline; likewise `SIDE_LABELS`."""
SIDE_LABELS: tuple[tuple[str, Point], ...] = tuple(
    (text, (x + sign * (width - 8), 24))
    for x, width, _ in ((_VESICLES_X, 40, 0), *_SECTIONS.values())
    for sign, text in ((-1, "R"), (1, "L"))
)

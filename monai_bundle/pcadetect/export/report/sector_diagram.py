"""The sector map as SVG."""

from collections.abc import Sequence

from pcadetect.contract import sector_map
from pcadetect.contract.pirads import CATEGORY_COLOURS
from pcadetect.findings.result import Lesion

_STROKE_COLOUR, _LEGEND_HEIGHT, _LEGEND_STEP = "#39424e", 22, 110


def render_sector_diagram(lesions: Sequence[Lesion]) -> str:
    """Return an SVG in which each sector has its lesions' numbers, and the colour of the highest category."""
    shapes, labels = [], []
    for shape in sector_map.SECTOR_SHAPES:
        matches = [lesion for lesion in lesions if shape.sector in lesion.sectors]
        (x, y), fill = shape.label_position, shape.empty_fill
        if matches:
            # A lesion without a category outranks one that is known to be unsuspicious.
            fill = CATEGORY_COLOURS[max(matches, key=lambda lesion: lesion.pirads or 2.5).pirads]
            labels.append(
                _render_text(x, y + 11, "#" + ",".join(str(lesion.id) for lesion in matches), 14, "bold")
            )
        labels.append(_render_text(x, y + (-3 if matches else 3.5), shape.region, 10.5))
        points = " ".join(f"{point_x:.1f},{point_y:.1f}" for point_x, point_y in shape.polygon)
        shapes.append(f'<polygon data-sector="{shape.sector}" points="{points}" fill="{fill}"/>')
    labels += [_render_text(*position, text, 14) for text, position in sector_map.CAPTIONS]
    labels += [_render_text(*position, text, 15, "bold") for text, position in sector_map.SIDE_LABELS]
    categories = sorted({lesion.pirads for lesion in lesions}, key=lambda category: -(category or 0))
    for index, category in enumerate(categories):
        x, y = (
            sector_map.WIDTH / 2 + _LEGEND_STEP * (index - (len(categories) - 1) / 2),
            sector_map.HEIGHT + 2,
        )
        shapes.append(
            f'<rect x="{x - 48}" y="{y}" width="96" height="18" fill="{CATEGORY_COLOURS[category]}"/>'
        )
        labels.append(_render_text(x, y + 13.5, f"PI-RADS {category}" if category else "No category", 13))
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" '
        f'viewBox="0 0 {sector_map.WIDTH} {sector_map.HEIGHT + _LEGEND_HEIGHT}">'
        f'<g stroke="{_STROKE_COLOUR}" stroke-width="0.8" stroke-linejoin="round">{"".join(shapes)}</g>'
        '<g fill="#1c2430" text-anchor="middle" font-family="Libertinus Serif, sans-serif">'
        f"{''.join(labels)}</g></svg>"
    )


def _render_text(x: float, y: float, text: str, size: float, weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" font-weight="{weight}">{text}</text>'

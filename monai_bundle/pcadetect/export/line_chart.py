"""A small line chart as SVG. A run does not import matplotlib, which takes longer than the whole report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _BOTTOM, _LEGEND_ROW = 300, 300, 40, 10, 40, 16


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    colour: str
    is_dashed: bool = False


def draw_line_chart(lines: Sequence[Line], x_label: str, y_label: str) -> bytes:
    """Return a square chart with a legend. Both axes include 0."""
    top = _LEGEND_ROW * (len(lines) + 1) + 10
    x_ticks = _compute_ticks([value for line in lines for value in line.x])
    y_ticks = _compute_ticks([value for line in lines for value in line.y])

    def scale_x(value: float) -> str:
        return f"{np.interp(value, x_ticks[[0, -1]], (_LEFT, _WIDTH - _RIGHT)):.1f}"

    def scale_y(value: float) -> str:
        return f"{np.interp(value, y_ticks[[0, -1]], (_HEIGHT - _BOTTOM, top)):.1f}"

    def write_text(x: object, y: object, text: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" dy="4" text-anchor="{anchor}">{escape(text)}</text>'

    parts = [write_text(0, top - 14, y_label), write_text(_WIDTH - _RIGHT, _HEIGHT - 10, x_label, "end")]
    for tick in x_ticks:
        parts.append(write_text(scale_x(tick), _HEIGHT - _BOTTOM + 12, f"{tick:g}", "middle"))
    for tick in y_ticks:
        colour = "#555" if tick == 0 else "#ddd"
        parts.append(f'<path d="M{_LEFT} {scale_y(tick)}H{_WIDTH - _RIGHT}" stroke="{colour}"/>')
        parts.append(write_text(_LEFT - 5, scale_y(tick), f"{tick:g}", "end"))
    for index, line in enumerate(lines):
        points = " ".join(f"{scale_x(x)} {scale_y(y)}" for x, y in zip(line.x, line.y, strict=True))
        y, dashes = 8 + index * _LEGEND_ROW, "5 3" if line.is_dashed else "none"
        parts.append(
            f'<path d="M{points} M{_LEFT} {y}h22" fill="none" stroke="{line.colour}" stroke-width="2" '
            f'stroke-dasharray="{dashes}"/>{write_text(_LEFT + 28, y, line.label)}'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" font-size="13" '
        f'font-family="Libertinus Serif, sans-serif">{"".join(parts)}</svg>'
    ).encode()


def _compute_ticks(values: list[float]) -> np.ndarray:
    """Return up to 8 multiples of 1, 2 or 5 times a power of ten, which span 0 and `values`."""
    low, high = min(0, *values), max(0, *values) or 1
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= (high - low) / 6)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step + 0.0

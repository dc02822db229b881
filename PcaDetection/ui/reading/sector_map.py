"""The clickable sector map: an image, with a transparent button in the shape of each sector."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt
from pcadetect.contract import sector_map
from pcadetect.contract.sectors import SECTOR_REGIONS
from slicer.i18n import tr as _

_SCALE, _LEFT = 0.68, 132
"""Pixels for each unit of the contract's map, and the x at which its axial sections begin."""
_WIDTH, _HEIGHT = 434, 126
_OFFSETS = {"SV": (288, 81), "US": (-232, 78)}
"""These regions move between the captions, which leaves the whole width to the axial sections."""
_OVERSAMPLING = 2
_INK = "#39424e"


def toggle_sector(sectors: list[str], sector: str) -> list[str]:
    """Add an absent `sector`, make a present one the main sector, and remove the main one."""
    if sector not in sectors:
        return [*sectors, sector]
    others = [other for other in sectors if other != sector]
    return others if sector == sectors[0] else [sector, *others]


def to_pixels(point: sector_map.Point, region: str = "") -> tuple[float, float]:
    x_offset, y_offset = _OFFSETS.get(region, (0, 0))
    return (point[0] + x_offset - _LEFT) * _SCALE, (point[1] + y_offset) * _SCALE


def _create_polygon(shape: sector_map.SectorShape, factor: int) -> Any:
    points = (to_pixels(point, shape.region) for point in shape.polygon)
    return qt.QPolygon([qt.QPoint(round(x * factor), round(y * factor)) for x, y in points])


class SectorMap:
    def __init__(self, label: Any, on_click: Callable[[str], None]) -> None:
        self._label = label
        self._painted: tuple[list[str], str] | None = None
        self._polygons = [_create_polygon(shape, _OVERSAMPLING) for shape in sector_map.SECTOR_SHAPES]
        label.setFixedSize(_WIDTH, _HEIGHT)
        label.scaledContents = True
        label.styleSheet = (
            "QToolButton { border: none; background: transparent; }"
            "QToolButton:hover { background: rgba(40, 90, 200, 60); }"
        )
        self.buttons = {}
        hint = _("Click to add it, again to make it the main sector, and again to remove it.")
        for shape in sector_map.SECTOR_SHAPES:
            button = self.buttons[shape.sector] = qt.QToolButton(label)
            button.setGeometry(0, 0, _WIDTH, _HEIGHT)
            button.setMask(qt.QRegion(_create_polygon(shape, 1)))
            button.setFocusPolicy(qt.Qt.NoFocus)
            button.accessibleName = shape.sector
            button.toolTip = f"{shape.sector}: {SECTOR_REGIONS[shape.region]}\n{hint}"
            button.connect("clicked()", partial(on_click, shape.sector))

    def show(self, sectors: list[str], colour: str) -> None:
        """Fill `sectors` with `colour`. The first, the main sector, gets a thick outline."""
        if (sectors, colour) == self._painted:
            return
        self._painted = list(sectors), colour
        pixmap = qt.QPixmap(_WIDTH * _OVERSAMPLING, _HEIGHT * _OVERSAMPLING)
        pixmap.fill(qt.QColor("white"))
        painter = qt.QPainter(pixmap)
        try:
            painter.setRenderHint(qt.QPainter.Antialiasing)
            shapes = zip(sector_map.SECTOR_SHAPES, self._polygons, strict=True)
            for shape, polygon in sorted(shapes, key=lambda pair: pair[0].sector in sectors[:1]):
                pen = qt.QPen(qt.QColor(_INK))
                pen.setWidth(5 if shape.sector in sectors[:1] else 1)
                painter.setPen(pen)
                painter.setBrush(
                    qt.QBrush(qt.QColor(colour if shape.sector in sectors else shape.empty_fill))
                )
                painter.drawPolygon(polygon)
                text = f"{shape.sector[0].upper()} SV" if shape.region == "SV" else shape.region
                _draw_text(painter, text, to_pixels(shape.label_position, shape.region), 8)
            for text, (x, y) in (*sector_map.CAPTIONS, *sector_map.SIDE_LABELS):
                if 0 < (position := to_pixels((x, y - 6)))[0] < _WIDTH:
                    _draw_text(painter, text, position, 11)
        finally:
            painter.end()
        self._label.setPixmap(pixmap)


def _draw_text(painter: Any, text: str, centre: tuple[float, float], pixel_size: int) -> None:
    font = qt.QFont()
    font.setPixelSize(pixel_size * _OVERSAMPLING)
    painter.setFont(font)
    x, y = (round(value * _OVERSAMPLING) for value in centre)
    painter.drawText(qt.QRect(x - 100, y - 20, 200, 40), qt.Qt.AlignCenter, text)

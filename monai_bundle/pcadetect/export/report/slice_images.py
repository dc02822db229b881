"""Axial slice images in radiological convention: the patient's right on the left, anterior up."""

import io
import math
from functools import cache

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from pcadetect.imaging.geometry import compute_bounding_box

COLOURS = {"PZ": (86, 180, 233), "TZ": (240, 228, 66), "lesion": (255, 90, 60)}
HEATMAP_COLOUR, _HEATMAP_OPACITY = (255, 140, 0), 150
IMAGE_SIZE, _LABEL_SIZE = 360, 24
_ADC_BLACK, _MIN_ADC_WHITE = 300.0, 2200.0


class SliceRenderer:
    """Renders a square field of view around `region`, for images that share a grid in LPS order."""

    def __init__(self, grid: sitk.Image, region: np.ndarray, min_width_mm: float = 70) -> None:
        self.region = region
        _, rows, columns = compute_bounding_box(region)
        spacing = np.array(grid.GetSpacing()[:2])
        low, high = np.array([columns.start, rows.start]), np.array([columns.stop, rows.stop])
        self.width_mm = max(((high - low) * spacing).max() + 24, min_width_mm)
        half_size = self.width_mm / spacing / 2
        self.extent = (*((low + high) / 2 - half_size), *((low + high) / 2 + half_size))

    def compute_window(self, image: sitk.Image, headroom: float) -> tuple[float, float]:
        """Return a display window of `headroom` times the region's range up to its 99.5th percentile."""
        values = sitk.GetArrayViewFromImage(image)[self.region]
        low, high = min(float(values.min()), 0), float(np.percentile(values, 99.5))
        return low, low + (high - low) * headroom

    def compute_adc_window(self, adc: sitk.Image) -> tuple[float, float]:
        """Return a window in um²/s that ends above the normal peripheral zone, the gland's brightest part."""
        return _ADC_BLACK, max(_MIN_ADC_WHITE, round(self.compute_window(adc, 1.15)[1], -2))

    def render_slice(
        self,
        section: np.ndarray,
        window: tuple[float, float],
        masks: dict[str, np.ndarray],
        heatmap: np.ndarray | None = None,
    ) -> bytes:
        """Return `section` as JPEG data, with the contours of `masks`, side labels and a 10 mm scale bar.

        `heatmap`, from 0 to 1, is overlaid in colour.
        """
        low, high = window
        image = self._resample_view(np.clip((section - low) / ((high - low) or 1), 0, 1) * 255).convert("RGB")
        if heatmap is not None:
            image.paste(HEATMAP_COLOUR, mask=self._resample_view(np.clip(heatmap, 0, 1) * _HEATMAP_OPACITY))
        for colour, mask in masks.items():
            inside = np.asarray(self._resample_view(mask * np.uint8(255))) >= 128
            edge = _dilate_mask(_dilate_mask(inside)) & ~inside
            image.paste(COLOURS[colour], mask=Image.fromarray(edge))

        for text, x in (("R", 2), ("L", IMAGE_SIZE - _LABEL_SIZE - 2)):
            label = _render_side_label(text)
            image.paste(label, (x, (IMAGE_SIZE - _LABEL_SIZE) // 2), label)
        bar_y, bar_length = IMAGE_SIZE - 10, 10 * IMAGE_SIZE / self.width_mm
        ImageDraw.Draw(image).line([(10, bar_y), (10 + bar_length, bar_y)], "white", 3)
        # A PDF embeds JPEG data as it is, whereas a PNG is decoded and compressed again.
        stream = io.BytesIO()
        image.save(stream, "JPEG", quality=93, subsampling=0)
        return stream.getvalue()

    def _resample_view(self, section: np.ndarray) -> Image.Image:
        # `resize` is several times faster than `transform`, and needs its box inside the image. `crop` pads.
        left, top, right, bottom = map(math.floor, self.extent)
        image = Image.fromarray(section.astype(np.uint8)).crop((left - 1, top - 1, right + 2, bottom + 2))
        x_min, y_min, x_max, y_max = np.subtract(self.extent, (left - 1, top - 1) * 2)
        return image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR, (x_min, y_min, x_max, y_max))


@cache
def _render_side_label(text: str) -> Image.Image:
    label, font = Image.new("RGBA", (_LABEL_SIZE, _LABEL_SIZE)), ImageFont.load_default(20)
    centre = _LABEL_SIZE / 2, _LABEL_SIZE / 2
    ImageDraw.Draw(label).text(centre, text, "white", font, "mm", stroke_width=2, stroke_fill="black")
    return label


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    padded = np.pad(mask, 1)
    return mask | padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]

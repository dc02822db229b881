"""Drawing the nuclei and the score map on a slide's pixels."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pcadetect.evaluation.examples import Task
from pcadetect.methods.histology.analysis import SlideAnalysis, SlideScore
from pcadetect.methods.histology.patches import MAP_SPACING

NUCLEUS_COLOUR = (0, 255, 80)
FIELD_MICRONS = 192
_SCORE_COLOURS = np.array([(20, 40, 160), (30, 170, 170), (255, 235, 40)])
_IMAGE_SIDE, _LEGEND_HEIGHT = 704, 44
_BAR_MICRONS = [factor * 10**exponent for exponent in range(5) for factor in (1, 2, 5)]


def colour_scores(scores: np.ndarray, task: Task) -> np.ndarray:
    """Return 8-bit RGB, from blue at the task's lowest class to yellow at its highest."""
    stops = np.linspace(task.classes[0], task.classes[-1], len(_SCORE_COLOURS))
    channels = [np.interp(np.nan_to_num(scores), stops, channel) for channel in _SCORE_COLOURS.T]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


def draw_overview(analysis: SlideAnalysis, field: tuple[float, float]) -> bytes:
    """Draw the slide, grey where it was not analysed, with the outline of the close-up at `field`."""
    image, spacing = _resize_overview(analysis)
    tissue = analysis.tissue
    excluded = _resample_grid(np.where(tissue.mask, 0, 90), tissue.mask_spacing, image, spacing)
    image.paste((90, 90, 90), mask=excluded)
    box = [(value + offset) / spacing for offset in (0, FIELD_MICRONS) for value in field]
    ImageDraw.Draw(image).rectangle(box, outline=NUCLEUS_COLOUR, width=3)
    return _encode_with_legend(image, spacing)


def draw_score_map(analysis: SlideAnalysis, score: SlideScore) -> bytes:
    image, spacing = _resize_overview(analysis)
    image = image.convert("L").convert("RGB")
    colours = _resample_grid(colour_scores(score.cells, score.task), MAP_SPACING, image, spacing)
    opacity = _resample_grid(np.where(np.isnan(score.cells), 0, 140), MAP_SPACING, image, spacing)
    image.paste(colours, mask=opacity)
    return _encode_with_legend(image, spacing, score.task)


def choose_field(analysis: SlideAnalysis) -> tuple[float, float]:
    """Return the top left corner in µm of a close-up: on the highest score, or else on the most nuclei."""
    extent = np.array(analysis.slide.size) * analysis.slide.microns_per_pixel
    if analysis.score:
        cells = analysis.score.cells
        centre = (np.array(np.unravel_index(np.nanargmax(cells), cells.shape)[::-1]) + 0.5) * MAP_SPACING
    elif len(points := analysis.nuclei.points):
        blocks, counts = np.unique(points // FIELD_MICRONS, axis=0, return_counts=True)
        centre = (blocks[counts.argmax()] + 0.5) * FIELD_MICRONS
    else:
        centre = extent / 2
    left, top = np.clip(centre - FIELD_MICRONS / 2, 0, np.maximum(extent - FIELD_MICRONS, 0)).tolist()
    return left, top


def draw_nuclei(analysis: SlideAnalysis, field: tuple[float, float]) -> bytes:
    spacing = FIELD_MICRONS / _IMAGE_SIDE
    left, top = (round(value / spacing) for value in field)
    image = Image.fromarray(analysis.slide.read_region(left, top, _IMAGE_SIDE, _IMAGE_SIDE, spacing))
    points, canvas = analysis.nuclei.points / spacing - (left, top), ImageDraw.Draw(image)
    for point in points[((points >= 0) & (points < _IMAGE_SIDE)).all(axis=1)].tolist():
        canvas.circle(point, 4, fill=NUCLEUS_COLOUR, outline="black")
    return _encode_with_legend(image, spacing)


def _resize_overview(analysis: SlideAnalysis) -> tuple[Image.Image, float]:
    """Return the overview at the report's size, and its µm per pixel."""
    image = Image.fromarray(analysis.tissue.overview)
    factor = max(image.size) / _IMAGE_SIDE
    size = max(round(image.width / factor), 1), max(round(image.height / factor), 1)
    return image.resize(size, Image.Resampling.BILINEAR), analysis.tissue.overview_spacing * factor


def _resample_grid(grid: np.ndarray, grid_spacing: float, image: Image.Image, spacing: float) -> Image.Image:
    extent = (0, 0, image.width * spacing / grid_spacing, image.height * spacing / grid_spacing)
    return Image.fromarray(grid.astype(np.uint8)).transform(image.size, Image.Transform.EXTENT, extent)


def _encode_with_legend(image: Image.Image, spacing: float, task: Task | None = None) -> bytes:
    """Return a PNG of `image` above a scale bar and, with `task`, the colour scale."""
    page = Image.new("RGB", (_IMAGE_SIDE, image.height + _LEGEND_HEIGHT), "white")
    page.paste(image)
    canvas, font, y = ImageDraw.Draw(page), ImageFont.load_default(24), image.height + _LEGEND_HEIGHT // 2
    length = max(microns for microns in _BAR_MICRONS if microns / spacing <= _IMAGE_SIDE / 4)
    canvas.line([(0, y), (length / spacing, y)], "black", 6)
    canvas.text((length / spacing + 10, y), f"{length / 1000:g} mm", "black", font, anchor="lm")
    if task:
        ramp = colour_scores(np.tile(np.linspace(task.classes[0], task.classes[-1], 200), (20, 1)), task)
        page.paste(Image.fromarray(ramp), (_IMAGE_SIDE - 230, y - 10))
        canvas.text((_IMAGE_SIDE - 238, y), str(task.classes[0]), "black", font, anchor="rm")
        canvas.text((_IMAGE_SIDE - 22, y), str(task.classes[-1]), "black", font, anchor="lm")
    page.save(stream := io.BytesIO(), "PNG", compress_level=3)
    return stream.getvalue()

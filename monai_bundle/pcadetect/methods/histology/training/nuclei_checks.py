"""What a nuclei network is compared with: a classical detector, and itself on altered images."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import color, feature, filters, segmentation

from pcadetect.errors import InputError
from pcadetect.methods.histology.matching import compute_f1, count_matches
from pcadetect.methods.histology.nuclei import NucleiMethod
from pcadetect.methods.histology.reader import Slide, wrap_pixels
from pcadetect.methods.histology.stain import REFERENCE_STAINS, compute_optical_density
from pcadetect.methods.histology.tissue import WORKING_SPACING, find_tissue
from pcadetect.methods.histology.training.nuclei_fitting import AnnotatedTile

_BASELINE_GRID = [(sigma, distance) for sigma in (1.0, 2.0) for distance in (3.0, 4.0)]
"""The smoothing and the minimum distance between markers, in µm."""
_MIN_NUCLEUS_AREA = 10
"""In µm²."""


def detect_by_watershed(tile: AnnotatedTile, sigma: float, distance: float) -> np.ndarray:
    """Threshold the haematoxylin by Otsu's method, split it by watershed, and return the centroids in µm."""
    unmixing = tile.tissue.normalisation @ np.linalg.pinv(REFERENCE_STAINS)[:, 0]
    haematoxylin = compute_optical_density(tile.tissue.overview) @ unmixing
    smoothed = ndimage.gaussian_filter(haematoxylin, sigma / WORKING_SPACING)
    mask = ndimage.binary_fill_holes(smoothed > filters.threshold_otsu(smoothed))
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
    peaks = feature.peak_local_max(depth, round(distance / WORKING_SPACING), exclude_border=False)
    markers = np.zeros(mask.shape, int)
    markers[*peaks.T] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-depth, markers, mask=mask)
    kept = np.flatnonzero(np.bincount(labels.ravel())[1:] * WORKING_SPACING**2 >= _MIN_NUCLEUS_AREA) + 1
    return (np.reshape(ndimage.center_of_mass(mask, labels, kept), (-1, 2))[:, ::-1] + 0.5) * WORKING_SPACING


def count_baseline_matches(tiles: Sequence[AnnotatedTile], folds: np.ndarray) -> np.ndarray:
    """Score each tile with the watershed's settings that are best on the other folds."""
    counts = np.array(
        [
            [count_matches(detect_by_watershed(tile, *settings), tile.centres) for tile in tiles]
            for settings in _BASELINE_GRID
        ]
    )
    best = [np.argmax([compute_f1(rows[folds != fold]) for rows in counts]) for fold in folds]
    return counts[best, np.arange(len(tiles))]


def scale_stains(tile: AnnotatedTile, haematoxylin: float, eosin: float) -> Slide:
    """Scale each stain, unmixed by Ruifrok's fixed vectors and not by the estimate under test."""
    mixing = color.hed_from_rgb * (haematoxylin, eosin, 1) @ color.rgb_from_hed
    densities = -np.log((tile.pixels + np.float32(1)) / 256) @ mixing.astype(np.float32)
    pixels = (256 * np.exp(-densities) - 1).clip(0, 255).round().astype(np.uint8)
    return wrap_pixels(pixels, tile.slide.microns_per_pixel)


def shift_hue(tile: AnnotatedTile, degrees: float) -> Slide:
    hue, *others = Image.fromarray(tile.pixels).convert("HSV").split()
    shifted = Image.merge("HSV", [hue.point(lambda value: round(value + degrees / 360 * 255) % 255), *others])
    return wrap_pixels(np.asarray(shifted.convert("RGB")), tile.slide.microns_per_pixel)


def resample_tile(tile: AnnotatedTile, spacing: float) -> Slide:
    size = tile.slide.get_grid_size(spacing)
    return wrap_pixels(tile.slide.read_region(0, 0, *size, spacing), spacing)


ALTERATIONS: dict[str, Callable[[AnnotatedTile], Slide]] = {
    "haematoxylin x 0.6": partial(scale_stains, haematoxylin=0.6, eosin=1),
    "haematoxylin x 1.5": partial(scale_stains, haematoxylin=1.5, eosin=1),
    "eosin x 0.5": partial(scale_stains, haematoxylin=1, eosin=0.5),
    "eosin x 1.5": partial(scale_stains, haematoxylin=1, eosin=1.5),
    "both stains x 0.5": partial(scale_stains, haematoxylin=0.5, eosin=0.5),
    "hue -15°": partial(shift_hue, degrees=-15),
    "hue +15°": partial(shift_hue, degrees=15),
    "0.5 µm per pixel": partial(resample_tile, spacing=0.5),
    "1 µm per pixel": partial(resample_tile, spacing=1.0),
}


def count_altered_matches(model: NucleiMethod, tile: AnnotatedTile, name: str) -> tuple[int, int, int]:
    """Score `model` on `tile` after the alteration `name`. An image that is refused has no detections."""
    slide = ALTERATIONS[name](tile)
    try:
        points = model.detect_nuclei(slide, find_tissue(slide)).points
    except InputError:
        points = np.empty((0, 2))
    return count_matches(points, tile.centres)

"""Streaming a slide's tissue through the nuclei network, and picking the heat map's peaks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.special import expit, logit
from torch import nn

from pcadetect.methods.histology.reader import Slide
from pcadetect.methods.histology.stain import normalise_pixels
from pcadetect.methods.histology.tissue import WORKING_SPACING, Tissue
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.slide_nets import NucleiNet

HEAT_MAP_SPACING = WORKING_SPACING * NucleiNet.OUTPUT_STRIDE
MIN_DISTANCE = 3.5
"""In µm. Of two peaks that are closer, the lower is dropped."""
TILE_SIZE = 1024
_HALO = NucleiNet.RECEPTIVE_RADIUS + NucleiNet.STRIDE

type ProgressCallback = Callable[[int, int], None]
"""Takes the number of finished tiles and their total."""


class Nuclei(NamedTuple):
    points: np.ndarray
    """Rows of (x, y) in µm."""
    confidences: np.ndarray


class Tile(NamedTuple):
    """A rectangle of the working grid."""

    left: int
    top: int
    width: int
    height: int


def detect_nuclei(
    slide: Slide,
    tissue: Tissue,
    network: nn.Module,
    inferer: SliceInferer,
    threshold: float,
    *,
    tile_size: int = TILE_SIZE,
    on_progress: ProgressCallback | None = None,
) -> Nuclei:
    """Return the peaks above `threshold`, ordered by y.

    A tile is read with a halo that covers the receptive field, and also reports the peaks one pixel beyond
    its edge. So rounding differences between two tiles can only duplicate a peak, which is then suppressed.
    """
    tiles, peaks = list(generate_tiles(tissue, tile_size)), []
    for index, tile in enumerate(tiles):
        left, top = tile.left - _HALO, tile.top - _HALO
        pixels = slide.read_region(
            left, top, tile.width + 2 * _HALO, tile.height + 2 * _HALO, WORKING_SPACING
        )
        logits = inferer(normalise_pixels(pixels[None], tissue.normalisation), network)[0, 0].numpy()
        crop = _HALO // NucleiNet.OUTPUT_STRIDE - 2
        offset = np.array([left, top]) * WORKING_SPACING + crop * HEAT_MAP_SPACING
        peaks.append(find_peaks(logits[crop:-crop, crop:-crop], threshold) + np.array([*offset, 0]))
        if on_progress:
            on_progress(index + 1, len(tiles))
    return select_nuclei(np.concatenate(peaks), slide, tissue)


def generate_tiles(tissue: Tissue, tile_size: int) -> Iterator[Tile]:
    """Yield disjoint tiles that cover the tissue, each cropped to the bounding box of the tissue in it."""
    scale = round(tissue.mask_spacing / WORKING_SPACING)  # A multiple of the network's stride.
    step = max(tile_size // scale, 1)
    for row in range(0, tissue.mask.shape[0], step):
        for column in range(0, tissue.mask.shape[1], step):
            block = tissue.mask[row : row + step, column : column + step]
            if block.any():
                rows, columns = np.flatnonzero(block.any(axis=1)), np.flatnonzero(block.any(axis=0))
                bounds = column + columns[0], row + rows[0], np.ptp(columns) + 1, np.ptp(rows) + 1
                yield Tile(*(int(value) * scale for value in bounds))


def find_peaks(logits: np.ndarray, threshold: float) -> np.ndarray:
    """Return rows of x and y in µm and the confidence, for the local maxima that are not on the border."""
    inner = logits[1:-1, 1:-1]
    maxima = nn.functional.max_pool2d(torch.from_numpy(logits)[None], 3, stride=1)[0].numpy()
    rows, columns = (indices + 1 for indices in np.nonzero((inner >= maxima) & (inner > logit(threshold))))
    centre = logits[rows, columns]
    x = columns + _interpolate_peak(logits[rows, columns - 1], centre, logits[rows, columns + 1])
    y = rows + _interpolate_peak(logits[rows - 1, columns], centre, logits[rows + 1, columns])
    return np.column_stack([(x + 0.5) * HEAT_MAP_SPACING, (y + 0.5) * HEAT_MAP_SPACING, expit(centre)])


def select_nuclei(peaks: np.ndarray, slide: Slide, tissue: Tissue) -> Nuclei:
    """Keep the rows of `peaks` that are on the tissue, and have no higher one within MIN_DISTANCE."""
    extent = np.array(slide.size) * slide.microns_per_pixel
    peaks[:, :2] = np.clip(peaks[:, :2], 0, extent - slide.microns_per_pixel / 2)
    peaks = peaks[tissue.contains_points(peaks[:, :2])]
    peaks = peaks[np.lexsort((peaks[:, 0], peaks[:, 1]))]
    first, second = KDTree(peaks[:, :2]).query_pairs(MIN_DISTANCE, output_type="ndarray").T
    peaks = np.delete(peaks, np.where(peaks[first, 2] < peaks[second, 2], first, second), axis=0)
    return Nuclei(peaks[:, :2], peaks[:, 2])


def _interpolate_peak(before: np.ndarray, centre: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the offset in pixels of the vertex of the parabola through three neighbouring values."""
    return (after - before) / (2 * np.maximum(2 * centre - before - after, 1e-6))

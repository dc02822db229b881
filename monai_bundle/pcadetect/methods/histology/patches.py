"""Choosing and reading the patches that stage 2 scores."""

from collections.abc import Iterator

import numpy as np

from pcadetect.methods.histology.reader import Slide
from pcadetect.methods.histology.tissue import Tissue

PATCH_SIZE, PATCH_SPACING = 64, 1.0
"""In pixels, and in µm per pixel."""
MAP_SPACING = 32.0
"""The side in µm of a cell of the score map."""
_BLOCK_MICRONS = 512


def sample_rows(points: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` of `points`, drawn at random but the same on every call."""
    return points[np.sort(np.random.default_rng(0).permutation(len(points))[:count])]


def sample_tissue_points(slide: Slide, tissue: Tissue, count: int) -> np.ndarray:
    """Return `count` rows of (x, y) in µm, uniformly distributed over the tissue."""
    rng = np.random.default_rng(0)
    cells = np.argwhere(tissue.mask)[rng.integers(tissue.mask.sum(), size=count), ::-1]
    points = (cells + rng.random((count, 2))) * tissue.mask_spacing
    return np.minimum(points, np.array(slide.size) * slide.microns_per_pixel)


def select_map_nuclei(points: np.ndarray) -> np.ndarray:
    """Return, for each cell of the score map that holds any of `points`, the one nearest to its centre."""
    order = np.argsort(np.linalg.norm(points % MAP_SPACING - MAP_SPACING / 2, axis=1), kind="stable")
    _, first_indices = np.unique(points[order] // MAP_SPACING, axis=0, return_index=True)
    return points[order[first_indices]]


def generate_patches(slide: Slide, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield indices of `points` with the RGB patches centred on them, one block of the slide at a time."""
    _, blocks = np.unique(points[:, ::-1] // _BLOCK_MICRONS, axis=0, return_inverse=True)
    order = np.argsort(blocks, kind="stable")
    corners = np.rint(points / PATCH_SPACING).astype(int) - PATCH_SIZE // 2
    for indices in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
        (left, top), (width, height) = corners[indices].min(axis=0), np.ptp(corners[indices], axis=0)
        region = slide.read_region(left, top, width + PATCH_SIZE, height + PATCH_SIZE, PATCH_SPACING)
        offsets = corners[indices] - (left, top)
        yield indices, np.stack([region[y : y + PATCH_SIZE, x : x + PATCH_SIZE] for x, y in offsets])

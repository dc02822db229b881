"""Finding a slide's tissue on an overview, and estimating its stain."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pcadetect.errors import InputError
from pcadetect.methods.histology.reader import Slide
from pcadetect.methods.histology.stain import compute_chroma, estimate_normalisation, find_stained_pixels

WORKING_SPACING = 0.5
"""µm per pixel of the networks' input and of the stain's sample."""
MAX_OVERVIEW_SIDE = 4096
_MIN_MASK_SPACING = 4.0
_MIN_FRAGMENT_AREA = 1000
"""In µm². Smaller fragments are dust."""
_MIN_STAINED_FRACTION = 0.25
"""Of the strongly coloured pixels. It leaves room for pen marks."""
_WINDOW_SIDE, _WINDOW_COUNT = 128, 64


@dataclass(frozen=True)
class Tissue:
    overview: np.ndarray
    """RGB. Its spacing is WORKING_SPACING times a power of two."""
    overview_spacing: float
    mask: np.ndarray
    """The tissue with a margin of two pixels."""
    mask_spacing: float
    area_mm2: float
    normalisation: np.ndarray

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return which rows of (x, y) in µm lie in `mask`."""
        columns, rows = np.clip(points // self.mask_spacing, 0, np.array(self.mask.shape[::-1]) - 1).T
        return self.mask[rows.astype(int), columns.astype(int)]


def find_tissue(slide: Slide) -> Tissue:
    """Raise InputError for blank glass and for an image that is not H&E."""
    spacing = WORKING_SPACING
    while max(slide.get_grid_size(spacing)) > MAX_OVERVIEW_SIDE:
        spacing *= 2
    overview = slide.read_region(0, 0, *slide.get_grid_size(spacing), spacing)
    mask_spacing = max(spacing, _MIN_MASK_SPACING)
    stained, factor = find_stained_pixels(overview), round(mask_spacing / spacing)
    mask = _remove_small_fragments(_average_blocks(stained, factor) > 0.3, mask_spacing)
    coloured = compute_chroma(overview) > 30
    not_stained = InputError(
        f"{slide.path} does not look like H&E: it lacks the purple of haematoxylin or the pink of eosin. "
        "Only H&E in bright field is supported."
    )
    if not mask.any():
        if (coloured | (overview[..., 1] < 160)).mean() > 0.05:
            raise not_stained
        raise InputError(f"{slide.path} has no stained tissue: it looks like blank glass. Check the scan.")
    if (stained & coloured).sum() < _MIN_STAINED_FRACTION * coloured.sum():
        raise not_stained
    pixels = overview[::2, ::2] if spacing == WORKING_SPACING else _sample_windows(slide, mask, mask_spacing)
    if (normalisation := estimate_normalisation(pixels.reshape(-1, 3))) is None:
        raise not_stained
    area_mm2 = float(mask.sum() * mask_spacing**2 / 1e6)
    padded = ndimage.maximum_filter(mask, size=5)
    return Tissue(overview, spacing, padded, mask_spacing, area_mm2, normalisation)


def _average_blocks(mask: np.ndarray, factor: int) -> np.ndarray:
    padded = np.pad(mask, [(0, -side % factor) for side in mask.shape], mode="edge")
    return padded.reshape(len(padded) // factor, factor, -1, factor).mean(axis=(1, 3), dtype=np.float32)


def _remove_small_fragments(mask: np.ndarray, spacing: float) -> np.ndarray:
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    return mask & (np.bincount(labels.ravel()) * spacing**2 >= _MIN_FRAGMENT_AREA)[labels]


def _sample_windows(slide: Slide, mask: np.ndarray, mask_spacing: float) -> np.ndarray:
    """Read windows at the working scale from all over the tissue. An overview mixes the two stains."""
    indices = np.random.default_rng(0).choice(np.flatnonzero(mask), _WINDOW_COUNT)
    centres = (np.column_stack(np.unravel_index(indices, mask.shape)) + 0.5) * mask_spacing / WORKING_SPACING
    corners = (centres - _WINDOW_SIDE / 2).astype(int).tolist()
    windows = [slide.read_region(x, y, _WINDOW_SIDE, _WINDOW_SIDE, WORKING_SPACING) for y, x in corners]
    return np.stack(windows)[:, ::2, ::2]

"""Recognising H&E, and Macenko's stain normalisation with one estimate for a whole slide."""

import numpy as np
import torch
from monai.apps.pathology.transforms import ExtractHEStains

GLASS_INTENSITY = 240
REFERENCE_STAINS = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])
"""The optical densities of haematoxylin and eosin in R, G and B that every slide is mapped to."""
REFERENCE_CONCENTRATIONS = np.array([1.9705, 1.0308])
"""The 99th percentile of each stain after normalisation."""
_MAX_GAIN = 2.5
"""Keeps tissue that lacks one stain from having its noise amplified into structure."""
_MIN_CHROMA = 10
_MIN_STAIN_DEGREES, _MAX_STAIN_DEGREES = 6, 50
_MIN_PIXEL_COUNT = 200
_OPTICAL_DENSITIES = -np.log(np.minimum(np.arange(1, 257) / GLASS_INTENSITY, 1)).astype(np.float32)


def compute_optical_density(pixels: np.ndarray) -> np.ndarray:
    """Convert 8-bit RGB. Glass is 0."""
    return _OPTICAL_DENSITIES[pixels]


def normalise_pixels(pixels: np.ndarray, normalisation: np.ndarray) -> torch.Tensor:
    """Return a network's input: the optical densities of `pixels` (..., H, W, 3), as (..., 3, H, W)."""
    densities = torch.from_numpy(compute_optical_density(pixels)) @ torch.from_numpy(normalisation).float()
    return densities.movedim(-1, -3)


def compute_chroma(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)


def find_stained_pixels(pixels: np.ndarray) -> np.ndarray:
    """Return where 8-bit RGB is pink to purple. Both stains absorb green most; glass and most inks do not."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return (compute_chroma(pixels) > _MIN_CHROMA) & (green.astype(np.int16) - 3 <= np.minimum(red, blue))


def estimate_normalisation(pixels: np.ndarray) -> np.ndarray | None:
    """Return the 3 x 3 matrix that maps rows of optical densities to the reference stains.

    `pixels` are rows of 8-bit RGB from the tissue. The result is None if they do not hold both stains.
    """
    pixels = pixels[find_stained_pixels(pixels)]
    densities, extractor = compute_optical_density(pixels), ExtractHEStains(tli=GLASS_INTENSITY, beta=0.1)
    if (densities > extractor.beta).all(axis=1).sum() < _MIN_PIXEL_COUNT:
        return None
    stains = extractor(pixels).T.astype(float)
    # MONAI 1.6 returns eosin first, although it documents the opposite. Haematoxylin absorbs more red.
    stains = stains[np.argsort(-stains[:, 0])]
    degrees = np.degrees(np.arccos(min(stains[0] @ stains[1], 1)))
    is_brown = stains[0, 0] < 0.75 * stains[0, 2]  # Among red cells, haematoxylin absorbs both alike.
    if not _MIN_STAIN_DEGREES < degrees < _MAX_STAIN_DEGREES or is_brown:
        return None
    unmixing = np.linalg.pinv(stains)
    concentrations = np.percentile(densities @ unmixing, 99, axis=0)
    gains = REFERENCE_CONCENTRATIONS / np.maximum(concentrations, REFERENCE_CONCENTRATIONS / _MAX_GAIN)
    return unmixing * gains @ REFERENCE_STAINS

"""Synthetic lesions, with the positions and shapes of outlined cancers and the contrasts of imaged ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage

from pcadetect.transforms.batch_augment import BatchRandom, blur_batch

MIN_SECTION_PIXELS = 12
"""Smaller sections of a lesion or a gland are not used."""
SCALE_RANGE = (0.65, 1.1)
"""A template is scaled by the ratio of the glands' sizes, clipped to this range."""
MAX_ADC_RATIO, MIN_HIGH_B_RATIO = 0.8, 1.15
"""A planted cancer differs from the tissue that it replaces by at least these factors."""


@dataclass(frozen=True)
class GlandSection:
    """The gland in one slice. Coordinates are xy pixels."""

    pixels: np.ndarray
    centre: np.ndarray
    half_extent: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        pixels = np.argwhere(mask)[:, ::-1].astype(np.int16)
        low, high = pixels.min(axis=0), pixels.max(axis=0)
        return cls(pixels, (low + high) / 2, (high - low + 1) / 2)


@dataclass(frozen=True)
class LesionTemplate:
    """One axial section of an outlined cancer."""

    mask: np.ndarray
    """[1, row, column], cropped to the section."""
    centroid: np.ndarray
    """In xy pixels of `mask`."""
    position: np.ndarray
    """Of the centroid, from -1 to 1 across the gland's section."""
    gland_half_extent: np.ndarray
    weight: float
    """The section's fraction of its cancer's volume, so that each cancer is drawn equally often."""

    def draw_placement(self, gland: GlandSection, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the xy centroid in `gland`, on a random side, and the signed xy scale."""
        mirror = np.array([rng.choice([-1, 1]), 1])
        target = gland.centre + (self.position * mirror + rng.normal(0, 0.05, 2)) * gland.half_extent
        centroid = gland.pixels[np.square(gland.pixels - target).sum(axis=1).argmin()]
        return centroid, mirror * np.clip(gland.half_extent / self.gland_half_extent, *SCALE_RANGE)


def extract_templates(cancer: np.ndarray, gland: np.ndarray) -> list[LesionTemplate]:
    """Return the sections of each connected cancer. Both masks are [slice, row, column]."""
    labels, count = ndimage.label(cancer)
    templates = []
    for lesion in (labels == label for label in range(1, count + 1)):
        areas = lesion.sum(axis=(1, 2))
        for index in np.flatnonzero(np.minimum(areas, gland.sum(axis=(1, 2))) >= MIN_SECTION_PIXELS):
            section, pixels = GlandSection.from_mask(gland[index]), np.argwhere(lesion[index])[:, ::-1]
            low, high, centroid = pixels.min(axis=0), pixels.max(axis=0) + 1, pixels.mean(axis=0)
            templates.append(
                LesionTemplate(
                    lesion[None, index, low[1] : high[1], low[0] : high[0]].copy(),
                    centroid - low,
                    (centroid - section.centre) / section.half_extent,
                    section.half_extent,
                    areas[index] / areas.sum(),
                )
            )
    return templates


def measure_contrast(diffusion: np.ndarray, cancer: np.ndarray) -> np.ndarray:
    """Return the ADC and high-b of the core of `cancer`. `diffusion` is [slice, 2, row, column]."""
    adc, hbv = diffusion[:, 0][cancer], diffusion[:, 1][cancer]
    return np.array([np.percentile(adc, 15), np.percentile(hbv, 85)])


def plant_lesions(
    random: BatchRandom,
    diffusion: torch.Tensor,
    masks: torch.Tensor,
    contrasts: np.ndarray,
    is_mimic: np.ndarray,
) -> torch.Tensor:
    """Change the ADC and high-b of `diffusion` inside `masks` to `contrasts`, all relative to the gland.

    A mimic changes both in one direction, as fibrous tissue and T2 shine-through do, and is no cancer.
    """
    # Restricted diffusion is strongest in a lesion's core, is uneven, and is blurred by 2 mm pixels.
    profile = blur_batch(masks) ** random.draw_uniform(1, 2.5)
    profile = profile * (1 + random.draw_uniform(0.1, 0.6) * random.draw_field(random.size // 4))
    profile = profile / profile.amax(dim=(2, 3), keepdim=True).clamp_min(1e-3)
    profile = (profile * random.draw_uniform(1, 1.3)).clamp_max(1)

    logarithm = diffusion.clamp_min(0.05).log()
    total = profile.sum(dim=(2, 3), keepdim=True).clamp_min(1e-3)
    host = (logarithm * profile).sum(dim=(2, 3), keepdim=True) / total
    adc_change, hbv_change = (random.to_tensor(np.log(contrasts)[..., None, None]) - host).chunk(2, dim=1)
    adc_change = adc_change.clamp(-1.2, np.log(MAX_ADC_RATIO))
    hbv_change = hbv_change.clamp(np.log(MIN_HIGH_B_RATIO), 1.4)

    is_fibrous = random.rng.random(random.batch_size) < 0.6
    fibrous, bright = (random.to_tensor(is_mimic & flags) > 0 for flags in (is_fibrous, ~is_fibrous))
    adc_change = torch.where(bright, random.draw_uniform(0, 0.25), adc_change)
    hbv_change = torch.where(fibrous, random.draw_uniform(-0.9, -0.15), hbv_change)
    hbv_change = torch.where(bright, hbv_change.clamp_max(0.45), hbv_change)

    # The lesion replaces part of the tissue's texture with its own.
    texture = 0.08 * random.draw_field(random.size // 2, 2) - 0.5 * (logarithm - host).clamp(-0.5, 0.5)
    return diffusion * torch.exp(profile * (torch.cat([adc_change, hbv_change], dim=1) + texture))

"""Fitting the nuclei network and its threshold to annotated tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.methods.histology.cases import read_annotated_centres
from pcadetect.methods.histology.detection import HEAT_MAP_SPACING
from pcadetect.methods.histology.matching import compute_f1, count_matches
from pcadetect.methods.histology.nuclei import NucleiMethod
from pcadetect.methods.histology.reader import Slide, wrap_pixels
from pcadetect.methods.histology.stain import normalise_pixels
from pcadetect.methods.histology.tissue import MAX_OVERVIEW_SIDE, WORKING_SPACING, Tissue
from pcadetect.methods.histology.training.fitting import fit_network, jitter_stain
from pcadetect.networks.slide_nets import NucleiNet

_PATCH_MICRONS = 48
_PEAK_SIGMA = 1.8
"""In µm."""
_THRESHOLDS = (np.arange(2, 15) / 20).tolist()


@dataclass(frozen=True)
class AnnotatedTile:
    """An image in which every nucleus is marked, in memory at its full resolution."""

    pixels: np.ndarray
    slide: Slide
    tissue: Tissue
    centres: np.ndarray
    """Rows of (x, y) in µm."""


def read_annotated_tile(case: Case, slide: Slide, tissue: Tissue) -> AnnotatedTile:
    if tissue.overview_spacing > WORKING_SPACING:
        raise InputError(
            f"{slide.path} is longer than {MAX_OVERVIEW_SIDE * WORKING_SPACING:g} µm, the training limit. "
            "Cut out tiles in which every nucleus is marked."
        )
    pixels = slide.read_region(0, 0, *slide.size, slide.microns_per_pixel)
    centres = read_annotated_centres(case, slide)
    return AnnotatedTile(pixels, wrap_pixels(pixels, slide.microns_per_pixel), tissue, centres)


def fit_nuclei(
    tiles: Sequence[AnnotatedTile], *, steps: int, seed: int, device: torch.device
) -> NucleiMethod:
    """Train a network on `tiles`, and choose the threshold with the highest F1 on the same tiles."""
    images = [normalise_pixels(tile.tissue.overview, tile.tissue.normalisation) for tile in tiles]
    sampler = NucleiSampler(images, [tile.centres for tile in tiles])
    torch.manual_seed(seed)
    network = fit_network(NucleiNet(), sampler, nn.BCEWithLogitsLoss(), steps=steps, seed=seed, device=device)
    permissive = NucleiMethod(network, _THRESHOLDS[0], str(device))
    detections = [permissive.detect_nuclei(tile.slide, tile.tissue) for tile in tiles]

    def score_threshold(threshold: float) -> float:
        counts = [
            count_matches(points[confidences > threshold], tile.centres)
            for (points, confidences), tile in zip(detections, tiles, strict=True)
        ]
        return compute_f1(np.array(counts))

    return NucleiMethod(network, max(_THRESHOLDS, key=score_threshold), str(device))


@dataclass(frozen=True)
class NucleiSampler:
    images: Sequence[torch.Tensor]
    """Normalised optical densities at the working scale."""
    centres: Sequence[np.ndarray]
    """For each image, rows of (x, y) in µm."""

    def __call__(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Cut a rotated, mirrored and stretched patch. Beyond the image it is glass, as in inference."""
        index = int(rng.integers(len(self.images)))
        image = self.images[index]
        extent = np.array(image.shape[:0:-1]) * WORKING_SPACING
        angle, origin = rng.uniform(0, 2 * np.pi), rng.uniform(0, extent)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        scales = np.exp(rng.uniform(-0.15, 0.15) + rng.uniform(-0.1, 0.1, 2)) * (1, int(rng.choice([-1, 1])))
        to_image = scales[:, None] * rotation

        axis = _get_pixel_centres(WORKING_SPACING)
        positions = axis[None, :, None] * to_image[0] + axis[:, None, None] * to_image[1] + origin
        grid = torch.from_numpy(2 * positions / extent - 1).float()
        patch = nn.functional.grid_sample(image[None], grid[None], align_corners=False)
        if rng.random() < 0.2:
            patch = nn.functional.avg_pool2d(patch, 3, stride=1, padding=1, count_include_pad=False)
        points = (self.centres[index] - origin) @ np.linalg.inv(to_image)
        return jitter_stain(patch[0], rng), _draw_heat_map(points)


def _draw_heat_map(points: np.ndarray) -> torch.Tensor:
    points = points[np.abs(points).max(axis=1, initial=0) < _PATCH_MICRONS / 2 + 3 * _PEAK_SIGMA]
    offsets = points.T[..., None] - _get_pixel_centres(HEAT_MAP_SPACING)
    along_x, along_y = np.exp(-(offsets**2) / (2 * _PEAK_SIGMA**2))
    return torch.from_numpy((along_y[:, :, None] * along_x[:, None]).max(axis=0, initial=0))[None].float()


def _get_pixel_centres(spacing: float) -> np.ndarray:
    """Return the coordinates in µm along one side of a patch, relative to its centre."""
    return np.arange(spacing / 2, _PATCH_MICRONS, spacing) - _PATCH_MICRONS / 2

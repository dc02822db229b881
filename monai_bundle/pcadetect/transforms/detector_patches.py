"""Training batches for the detector. Slices are chosen on the host, and transformed on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from pcadetect.imaging.diffusion import TARGET_B
from pcadetect.transforms.batch_augment import BatchRandom, blur_batch, sample_batch, stack_padded
from pcadetect.transforms.diffusion import build_detector_input, compute_gland_medians, compute_gland_weight
from pcadetect.transforms.lesion_planting import (
    MIN_SECTION_PIXELS,
    GlandSection,
    LesionTemplate,
    extract_templates,
    measure_contrast,
    plant_lesions,
)

MIMIC_FRACTION = 0.2
"""Of the planted lesions, the fraction that are benign mimics."""


@dataclass
class DetectorExample:
    """A slice or a whole study on the network's grid. In a row of masks alone, the diffusion is 0."""

    stack: torch.Tensor
    """[slice, channel, row, column], as `build_diffusion_stack` makes it."""
    labels: torch.Tensor
    """[slice, 2, row, column]: significant cancer, and where that is known."""

    def __post_init__(self) -> None:
        self.medians = compute_gland_medians(self.stack)
        has_signal = self.stack[:, 0] > 0
        self.gland = ((self.stack[:, 2:].sum(dim=1) > 0.5) & has_signal).nonzero().numpy()
        self.cancer = ((self.labels[:, 0] > 0.5) & has_signal).nonzero().numpy()

    @cached_property
    def sections(self) -> dict[int, GlandSection]:
        """The gland in each slice in which it has signal."""
        counts, gland = np.bincount(self.gland[:, 0]), self.stack[:, 2:].sum(dim=1).numpy() > 0.5
        indices = np.flatnonzero(counts >= MIN_SECTION_PIXELS).tolist()
        return {index: GlandSection.from_mask(gland[index]) for index in indices}

    @cached_property
    def templates(self) -> list[LesionTemplate]:
        return extract_templates(self.labels[:, 0].numpy() > 0.5, self.stack[:, 2:].sum(dim=1).numpy() > 0.5)


class _Choice(NamedTuple):
    """One sample of a batch. Coordinates are xy pixels of its slice."""

    example: DetectorExample
    slice_index: int
    anchor: np.ndarray
    """A pixel that the patch contains, and the centroid of a planted lesion."""
    template_mask: np.ndarray = np.zeros((1, 1, 1), bool)
    template_centroid: np.ndarray = np.zeros(2)
    template_scale: np.ndarray = np.ones(2)


class DetectorPatches:
    """Draws (inputs, targets). Patches are offset at random, so a finding's position is uninformative."""

    def __init__(
        self, examples: Sequence[DetectorExample], *, size: int, cancer_share: float, planted_share: float
    ) -> None:
        self.size, self.cancer_fraction, self.planted_fraction = size, cancer_share, planted_share
        self.with_cancer = [example for example in examples if len(example.cancer)]
        self.slices = [(example, index) for example in examples for index in example.sections]
        # A whole study counts for more than one slice, and for less than the sum of its slices.
        areas = np.array([len(example.sections[index].pixels) for example, index in self.slices])
        slice_counts = np.array([len(example.sections) for example, _ in self.slices])
        self._slice_bounds = np.cumsum(areas**0.25 * slice_counts**-0.25)
        self.templates = [template for example in examples for template in example.templates]
        self._template_bounds = np.cumsum([template.weight for template in self.templates])
        self.contrasts = np.array([_measure_relative_contrast(example) for example in self.with_cancer])

    def draw_batch(
        self, rng: Generator, batch_size: int, device: torch.device
    ) -> tuple[torch.Tensor, torch.Tensor]:
        random = BatchRandom(rng, batch_size, self.size, device)
        choices = [self._choose_sample(rng) for _ in range(batch_size)]

        def to_vectors(values: Sequence[np.ndarray] | np.ndarray) -> torch.Tensor:
            return random.to_tensor(np.array(values)[..., None, None])

        offsets = random.draw_warp(zoom=1.35, degrees=20, bend=2)
        offsets = offsets + to_vectors(rng.uniform(-0.3, 0.3, (batch_size, 2)) * self.size)
        positions = offsets + to_vectors([choice.anchor for choice in choices])
        stacks = stack_padded(
            [choice.example.stack[choice.slice_index].numpy() for choice in choices], device
        )
        labels = stack_padded(
            [choice.example.labels[choice.slice_index].numpy() for choice in choices], device
        )
        medians = to_vectors([choice.example.medians.numpy() for choice in choices])
        diffusion, zones = sample_batch(stacks, positions).chunk(2, dim=1)
        cancer, known = sample_batch(labels, positions).chunk(2, dim=1)

        planted = sample_batch(
            stack_padded([choice.template_mask for choice in choices], device),
            offsets / to_vectors([choice.template_scale for choice in choices])
            + to_vectors([choice.template_centroid for choice in choices]),
        )
        diffusion = diffusion / medians
        planted = planted * (blur_batch(zones.sum(dim=1, keepdim=True)) > 0.2) * (diffusion[:, :1] > 0.3)
        contrasts = self.contrasts[rng.integers(len(self.contrasts), size=batch_size)]
        is_mimic = rng.random(batch_size) < MIMIC_FRACTION
        diffusion = plant_lesions(
            random, diffusion, planted, contrasts * rng.lognormal(0, 0.1, contrasts.shape), is_mimic
        )
        cancer = cancer.maximum(planted * random.to_tensor(~is_mimic))

        # The zones come from the T2, which never lies exactly on the diffusion.
        zones = sample_batch(stacks[:, 2:], positions + to_vectors(rng.normal(0, 1.2, (batch_size, 2))))
        diffusion = _simulate_scanner_variation(random, diffusion, medians[:, :1], zones, cancer)
        adc_median = medians[:, :1] * random.draw_factor(0.1)
        stacks = torch.cat([diffusion[:, :1] * adc_median, diffusion[:, 1:], zones], dim=1)
        # A slice's medians differ from those of its whole gland.
        references = torch.stack([adc_median * random.draw_factor(0.05), random.draw_factor(0.1)])[:, :, 0]
        targets = torch.cat([cancer, known * compute_gland_weight(stacks)], dim=1)
        return build_detector_input(stacks, references), targets

    def _choose_sample(self, rng: Generator) -> _Choice:
        if rng.random() < self.cancer_fraction:
            example = self.with_cancer[rng.integers(len(self.with_cancer))]
            index, row, column = example.cancer[rng.integers(len(example.cancer))]
            return _Choice(example, index, np.array([column, row]))
        example, index = self.slices[_draw_index(self._slice_bounds, rng)]
        section = example.sections[index]
        if self.templates and rng.random() < self.planted_fraction:
            template = self.templates[_draw_index(self._template_bounds, rng)]
            centroid, scale = template.draw_placement(section, rng)
            return _Choice(example, index, centroid, template.mask, template.centroid, scale)
        return _Choice(example, index, section.pixels[rng.integers(len(section.pixels))])


def _draw_index(cumulative_weights: np.ndarray, rng: Generator) -> int:
    return int(cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1]))


def _measure_relative_contrast(example: DetectorExample) -> np.ndarray:
    cancer = ((example.labels[:, 0] > 0.5) & (example.stack[:, 0] > 0)).numpy()
    return (measure_contrast(example.stack[:, :2].numpy(), cancer) / example.medians.numpy()).clip(0.3, 4)


def _simulate_scanner_variation(
    random: BatchRandom,
    diffusion: torch.Tensor,
    adc_median: torch.Tensor,
    zones: torch.Tensor,
    cancer: torch.Tensor,
) -> torch.Tensor:
    """Change the b-value, coil profile, masking, resolution and noise of `diffusion`, whose medians are 1."""
    size = random.size
    adc, hbv = diffusion.chunk(2, dim=1)
    b_change = random.to_tensor(TARGET_B - random.rng.triangular(1000, TARGET_B, 1900, random.batch_size))
    hbv = hbv * torch.exp(b_change * 1e-6 * adc_median * (adc.clamp_max(2.5) - 1))
    hbv = hbv * torch.exp(random.draw_uniform(0, 0.25) * random.draw_field(2))

    # Some scanners set weak voxels to zero, up to the gland's edge.
    depth = blur_batch(zones.sum(dim=1, keepdim=True) + 2 * cancer)
    masked = (random.draw_field(size // 5) > 0.1) & (depth < random.draw_uniform(0.3, 0.95, probability=0.2))
    kept = 1 - blur_batch(masked.float(), passes=1)
    adc, hbv = adc * kept, hbv * kept
    # Many others set none to zero.
    filled = (
        (1 - adc / 0.4).clamp_min(0) * (1 - hbv / 0.6).clamp_min(0) * (random.draw_uniform(1, 2, 0.3) > 0)
    )
    adc = adc + filled * random.draw_uniform(0.25, 0.9) * (1 + 0.6 * random.draw_field(size // 3))
    hbv = hbv + filled * random.draw_uniform(0.2, 0.7)

    floor = random.draw_uniform(0.2, 0.9, probability=0.3)  # An acquired high-b image has a noise floor.
    hbv = torch.hypot(hbv, floor) / (1 + floor**2).sqrt()
    noise = random.draw_uniform(0, 1) ** 2 * random.draw_field(size // 2, 2)
    diffusion = torch.cat([adc + 0.18 * noise[:, :1] * (adc > 0), hbv * torch.exp(0.3 * noise[:, 1:])], dim=1)
    return diffusion.lerp(blur_batch(diffusion), random.draw_uniform(0.2, 0.8, probability=0.2))

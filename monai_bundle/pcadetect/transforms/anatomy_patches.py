"""Training patches for the anatomy network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import SimpleITK as sitk
import torch
from monai.transforms import Compose
from monai.utils import convert_to_tensor
from numpy.random import Generator

from pcadetect.transforms import augment
from pcadetect.transforms.grid import PIXEL_MM, to_network_grid
from pcadetect.transforms.t2 import NEIGHBOURS, standardise_locally

WHOLE_STUDY_MM = 100
"""An image at least this wide shows the pelvis around the gland. A narrower one is a crop."""


@dataclass(frozen=True)
class AnatomyExample:
    """One labelled T2, on the network's grid."""

    t2: torch.Tensor
    """[slice, row, column], with a mean of 1 in each slice."""
    masks: torch.Tensor
    """[gland or peripheral or transition, slice, row, column], as fractions of each voxel.

    Both zones are 0 in an example that has only a gland mask.
    """
    slice_mm: float
    is_expert: bool

    @classmethod
    def from_images(cls, t2: sitk.Image, gland: sitk.Image, zones: sitk.Image, *, is_expert: bool) -> Self:
        """Resample a T2 and the masks on its grid. Where `gland` and `zones` disagree, each counts half."""
        grids = [to_network_grid(image) for image in (t2, gland, zones == 1, zones == 2)]
        image, *masks = (torch.from_numpy(sitk.GetArrayFromImage(grid)) for grid in grids)
        if (zone_union := masks[1] + masks[2]).any():
            masks[0] = (masks[0] + zone_union) / 2
        image = image - image.min()
        image = image / image.mean(dim=(1, 2), keepdim=True).clamp_min(1e-6)
        return cls(image.half(), torch.stack(masks).half(), grids[0].GetSpacing()[2], is_expert)

    @property
    def is_whole_study(self) -> bool:
        return min(self.t2.shape[1:]) * PIXEL_MM >= WHOLE_STUDY_MM

    @cached_property
    def centre(self) -> np.ndarray:
        """The gland's centroid, as (column, row)."""
        return (self.masks[0] >= self.masks[0].max() / 2).nonzero().float().mean(dim=0).numpy()[[2, 1]]

    @cached_property
    def slice_range(self) -> tuple[int, int]:
        """The start and the stop of the gland's slices."""
        indices = self.masks[0].flatten(1).any(dim=1).nonzero()
        return int(indices.min()), int(indices.max()) + 1

    def to_image(self) -> sitk.Image:
        image = sitk.GetImageFromArray(self.t2.float().numpy())
        image.SetSpacing((PIXEL_MM, PIXEL_MM, self.slice_mm))
        return image


@dataclass(frozen=True)
class Augmentation:
    zoom: float = 1.55
    """The largest factor of enlargement or reduction."""
    degrees: float = 14
    bend: float = 3.5
    """The largest elastic displacement, in pixels."""
    tumour_probability: float = 0.15
    scanner_probability: float = 0.65
    """Of another contrast, coil profile, resolution and noise."""
    transform: Compose | None = None
    """Dictionary transforms of a patch's `image` and `label`, applied before it is standardised."""


class AnatomyPatches:
    """Draws (input, target) pairs. A target holds `AnatomyExample.masks`, then the loss mask."""

    def __init__(
        self,
        examples: Sequence[AnatomyExample],
        *,
        size: int,
        expert_weight: float,
        augmentation: Augmentation | None = None,
    ) -> None:
        """An example with an expert's mask is drawn `expert_weight` times as often as another."""
        self.examples, self.size = examples, size
        self.augmentation = augmentation or Augmentation()
        self.whole_studies = [example for example in examples if example.is_whole_study]
        weights = np.array([expert_weight if example.is_expert else 1.0 for example in examples])
        self.probabilities = weights / weights.sum()

    def __call__(self, rng: Generator) -> tuple[torch.Tensor, torch.Tensor]:
        settings = self.augmentation
        warp = augment.draw_warp(
            rng, self.size, zoom=settings.zoom, degrees=settings.degrees, bend=settings.bend
        )
        example = self.examples[rng.choice(len(self.examples), p=self.probabilities)]
        # In units of the gland's height. The range includes the slices past the apex and the base.
        relative_z = rng.uniform(-0.15, 1.15) if rng.random() < 0.85 else rng.uniform(-0.7, 1.7)
        if rng.random() < 0.02:
            t2, target, valid_mask = self._draw_background(rng)
        elif example.is_whole_study:
            random_centre = rng.uniform(0, 1, 2) * example.t2.shape[:0:-1]
            centre = random_centre if rng.random() < 0.2 else example.centre + rng.normal(0, 8, 2)
            positions = warp + torch.tensor(centre).float()
            t2, target, valid_mask = self._sample_patch(rng, example, relative_z, positions)
        else:
            offsets = warp + torch.tensor(rng.normal(0, 5, 2)).float()
            t2, target, valid_mask = self._sample_crop(rng, example, relative_z, offsets)
        if rng.random() < settings.tumour_probability:
            t2 = self._simulate_tumour(rng, t2, target[0] * valid_mask)
        is_unchanged = rng.random() < 1 - settings.scanner_probability
        t2 = (
            t2.clamp_min(1e-3) if is_unchanged else augment.simulate_scanner_variation(rng, t2)
        ) * valid_mask
        if settings.transform:
            patch = settings.transform.set_random_state(int(rng.integers(2**31)))(
                {"image": t2, "label": target}
            )
            t2, target = (convert_to_tensor(patch[key]) for key in ("image", "label"))
        return standardise_locally(t2), target

    def _sample_crop(
        self, rng: Generator, crop: AnatomyExample, relative_z: float, warp: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Sample a crop, usually composited onto a whole study, so that its border is no cue."""
        t2, target, inside = self._sample_patch(rng, crop, relative_z, warp + torch.tensor(crop.centre))
        if not self.whole_studies or rng.random() < 0.3:
            return t2, target, inside
        whole_study = self.whole_studies[rng.integers(len(self.whole_studies))]
        pelvis, labels, valid_mask = self._sample_patch(
            rng, whole_study, relative_z, warp + torch.tensor(whole_study.centre)
        )
        target[-1] = inside | (valid_mask & (labels[0] + target[0] < 0.01))
        return torch.where(inside, t2, pelvis), target, inside | valid_mask

    def _sample_patch(
        self, rng: Generator, example: AnatomyExample, relative_z: float, positions: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Return the T2's slices, the target, and the mask of the positions inside the image."""
        (start, stop), first, last = example.slice_range, 0, len(example.t2) - 1
        middle = int(np.clip(start + relative_z * (stop - start), first, last))
        if rng.random() < 0.1:  # A scan that ends at this level.
            first, last = (middle, last) if rng.random() < 0.5 else (first, middle)
        levels = np.clip(middle + np.array(NEIGHBOURS) * rng.uniform(0.7, 1.5), first, last)
        lower = levels.astype(int)
        weight = torch.from_numpy(levels - lower).float()[:, None, None]
        slices = torch.lerp(
            example.t2[lower].float(), example.t2[np.minimum(lower + 1, last)].float(), weight
        )
        if rng.random() < 0.15:  # Thicker slices.
            slices = 0.6 * slices + 0.2 * (slices[[0, 0, 1, 2, 3]] + slices[[1, 2, 3, 4, 4]])
        patch, inside = augment.sample_at_positions(
            torch.cat([slices, example.masks[:, middle].float()]), positions
        )
        t2, masks = patch.split(len(NEIGHBOURS))
        return t2, torch.cat([masks, inside[None]]), inside

    def _simulate_tumour(self, rng: Generator, t2: torch.Tensor, gland: torch.Tensor) -> torch.Tensor:
        """Give part of the gland a tumour's uniform low signal, and leave its label unchanged."""
        if not (gland > 0.5).any():
            return t2
        blob = torch.sigmoid(8 * (augment.draw_smooth_field(rng, self.size, 7)[0] - 0.5)) * gland
        intensity = t2[2][gland > 0.5].mean() * rng.uniform(0.4, 0.7)
        return torch.lerp(t2, t2.minimum(0.8 * intensity + 0.2 * t2), blob)

    def _draw_background(self, rng: Generator) -> tuple[torch.Tensor, ...]:
        """Draw noise or smooth random shapes, labelled as background."""
        field = augment.draw_smooth_field(rng, self.size, int(rng.integers(3, 16)))
        field = field + rng.random() * augment.draw_smooth_field(rng, self.size, 8, len(NEIGHBOURS))
        shapes = (field * rng.uniform(1, 4)).round() if rng.random() < 0.5 else field
        t2 = (1 + 0.4 * rng.random() * shapes + 0.3 * rng.random() * augment.draw_noise(rng, field)).abs()
        target = torch.zeros(4, self.size, self.size)
        target[-1] = 1
        return t2, target, target[-1] > 0

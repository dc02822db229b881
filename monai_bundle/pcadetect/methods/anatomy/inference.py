"""`anatomy`: the gland and its two zones, from the T2."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage, special
from torch.nn import functional

from pcadetect.findings.zones import measure_zone_volumes
from pcadetect.imaging.geometry import compute_covered_grid, create_image_like, pad_to_grid, resample_image
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import AnatomyNet
from pcadetect.transforms.grid import build_crop_grid, to_network_grid
from pcadetect.transforms.t2 import NEIGHBOURS, stack_neighbours, standardise_locally

SMOOTHING_SIGMA = (0.5, 1.0, 1.0)
"""In slices and pixels. It reduces the variance between slices at the apex and the base."""
_MAX_LOCALISATION_STEP_MM = 9.5
_MIN_LOCALISATION_SLICES = 6
GLAND_THRESHOLD = 0.45
"""Dice is highest when the threshold is half the attainable Dice."""


@dataclass
class Anatomy:
    zones: sitk.Image
    """On the T2's grid: 1 = peripheral, 2 = transition."""
    certainty: float
    """Of the voxels with a gland probability over 0.2, the fraction over 0.9; near 0 with no prostate."""

    def is_prostate(self, min_certainty: float = 0.3, min_volume_ml: float = 5) -> bool:
        return self.certainty >= min_certainty and sum(measure_zone_volumes(self.zones)) >= min_volume_ml


@dataclass
class CropPrediction:
    """The network's output in a crop around the gland, as [slice, row, column] arrays."""

    grid: sitk.Image
    gland_logit: np.ndarray
    peripheral_margin: np.ndarray
    """The probability of the peripheral zone minus that of the transition zone."""

    def smooth_gland(self, logit_offset: float = 0) -> np.ndarray:
        """Return the smoothed probability of the gland's largest component, with its holes filled."""
        gland = special.expit(self.gland_logit + logit_offset)
        gland = ndimage.gaussian_filter(gland, SMOOTHING_SIGMA, mode="nearest")
        gland_mask = _keep_largest_component(gland > GLAND_THRESHOLD)
        # A dark tumour can look like a hole in the gland.
        filled = np.stack([ndimage.binary_fill_holes(section) for section in gland_mask])
        return np.where(filled & ~gland_mask, np.float32(1), gland * ndimage.binary_dilation(gland_mask))

    def compute_certainty(self) -> float:
        gland = special.expit(self.gland_logit)
        candidate_mask = _keep_largest_component(gland > 0.2)
        return float((gland[candidate_mask] > 0.9).mean()) if candidate_mask.any() else 0.0


def segment_anatomy(t2: sitk.Image, network: AnatomyNet, inferer: SliceInferer) -> Anatomy:
    """Find the gland anywhere in the field of view, then segment a crop around it."""
    return convert_to_anatomy(predict_crop(to_network_grid(t2), network, inferer), t2)


def convert_to_anatomy(prediction: CropPrediction | None, t2: sitk.Image) -> Anatomy:
    """Smooth and threshold `prediction`, on the grid of `t2`."""
    if prediction is None:
        return Anatomy(t2 != t2, 0.0)
    margin = ndimage.gaussian_filter(prediction.peripheral_margin, SMOOTHING_SIGMA, mode="nearest")
    output_grid = compute_covered_grid(prediction.grid, t2)
    gland, peripheral = (
        resample_image(create_image_like(values, prediction.grid), output_grid)
        for values in (prediction.smooth_gland(), margin)
    )
    zones = pad_to_grid((gland > GLAND_THRESHOLD) * (2 - (peripheral > 0)), t2)
    return Anatomy(zones, prediction.compute_certainty())


def predict_crop(grid: sitk.Image, network: AnatomyNet, inferer: SliceInferer) -> CropPrediction | None:
    """Run the network around the gland of a T2 on the network's grid. Return None if no gland is located."""
    coarse_mask = _locate_gland(grid, network, inferer)
    if not coarse_mask.any():
        return None
    crop = build_crop_grid(grid, coarse_mask, margin=12, min_size=80, multiple=network.STRIDE)
    slices = stack_neighbours(
        standardise_locally(torch.from_numpy(sitk.GetArrayFromImage(resample_image(grid, crop))))
    )
    logits = _predict_logits(slices, network, inferer)
    gland_logit = logits[:, 1:].logsumexp(dim=1) - logits[:, 0]
    gland_logit[~_compute_signal_mask(slices)] = -torch.inf
    probabilities = logits.softmax(dim=1).numpy()
    return CropPrediction(crop, gland_logit.numpy(), probabilities[:, 1] - probabilities[:, 2])


def _predict_logits(slices: torch.Tensor, network: AnatomyNet, inferer: SliceInferer) -> torch.Tensor:
    """Give every second member of an ensemble flipped input: flip augmentation without a second pass."""
    unflipped, flipped = (AnatomyNet.from_members(network.members[first::2]) for first in (0, 1))
    if not flipped.members:
        return inferer(slices, network)
    weight = len(flipped.members) / len(network.members)
    return torch.lerp(inferer(slices, unflipped), inferer(slices.flip(-1), flipped).flip(-1), weight)


def _locate_gland(grid: sitk.Image, network: AnatomyNet, inferer: SliceInferer) -> np.ndarray:
    """Return a coarse gland mask from a subset of the slices, distributed over the members round-robin."""
    volume = standardise_locally(torch.from_numpy(sitk.GetArrayFromImage(grid)))
    rows, columns = volume.shape[1:]
    slices = stack_neighbours(
        functional.pad(volume, (0, -columns % network.STRIDE, 0, -rows % network.STRIDE))
    )
    slice_step = min(
        int(_MAX_LOCALISATION_STEP_MM / grid.GetSpacing()[2]), len(slices) // _MIN_LOCALISATION_SLICES
    )
    slices = slices[:: max(slice_step, 1)]
    gland = torch.empty(len(slices), rows, columns)
    step = len(network.members)
    for index, member in enumerate(network.members[: len(slices)]):
        gland[index::step] = 1 - inferer(slices[index::step], member).softmax(dim=1)[:, 0, :rows, :columns]
    gland *= _compute_signal_mask(slices[..., :rows, :columns])
    return _keep_largest_component(ndimage.uniform_filter(gland.numpy(), (3, 5, 5)) > 0.5)


def _compute_signal_mask(slices: torch.Tensor) -> torch.Tensor:
    """Exclude constant padding, where the loss is masked and so the network's output is arbitrary."""
    return functional.max_pool2d(slices[:, NEIGHBOURS.index(0)].abs(), 3, stride=1, padding=1) > 0.01


def _keep_largest_component(mask: np.ndarray) -> np.ndarray:
    labels, count = ndimage.label(mask)
    return labels == np.bincount(labels.ravel())[1:].argmax() + 1 if count else mask

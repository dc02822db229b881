"""Two corrections in the anatomy network's training: of displaced masks, and of the volume's bias."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage, signal

from pcadetect.methods.anatomy.inference import GLAND_THRESHOLD, predict_crop, segment_anatomy
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import AnatomyNet
from pcadetect.transforms.anatomy_patches import AnatomyExample
from pcadetect.transforms.grid import PIXEL_MM

MIN_SHIFT_MM = 1.5
MIN_CALIBRATION_CASES = 20
LOGIT_OFFSETS = np.linspace(-2, 2, 5)
_MAX_VOLUME_ERROR = 0.3
"""Relative errors are clipped to this, so that one failed case does not determine the correction."""


def register_mask(example: AnatomyExample, network: AnatomyNet, inferer: SliceInferer) -> AnatomyExample:
    """Translate the masks onto the network's prediction, if they lie `MIN_SHIFT_MM` or more from it."""
    zones = sitk.GetArrayFromImage(segment_anatomy(example.to_image(), network, inferer).zones)
    masks = example.masks.float().numpy()
    pairs = [(zones == 1, masks[1]), (zones == 2, masks[2])] if masks[1:].any() else [(zones > 0, masks[0])]
    overlap = np.sum(
        [signal.correlate(predicted.astype(np.float32), mask, method="fft") for predicted, mask in pairs], 0
    )
    shift = np.subtract(np.unravel_index(overlap.argmax(), overlap.shape), zones.shape) + 1
    distance_mm = np.linalg.norm(shift * (example.slice_mm, PIXEL_MM, PIXEL_MM))
    if distance_mm < MIN_SHIFT_MM or overlap.max() < 0.7 * masks[0].sum():
        return example
    return replace(example, masks=torch.from_numpy(ndimage.shift(masks, (0, *shift), order=0)).half())


def measure_volume_errors(example: AnatomyExample, network: AnatomyNet, inferer: SliceInferer) -> np.ndarray:
    """Return the gland volume's relative error at each of `LOGIT_OFFSETS`."""
    prediction = predict_crop(example.to_image(), network, inferer)
    voxel_counts = [
        np.count_nonzero(prediction.smooth_gland(offset) > GLAND_THRESHOLD) if prediction else 0
        for offset in LOGIT_OFFSETS.tolist()
    ]
    return np.array(voxel_counts) / example.masks[0].float().sum().item() - 1


def fit_logit_offset(volume_errors: Sequence[np.ndarray]) -> float:
    """Return the offset at which the mean of `volume_errors` is 0; 0 if they are too few or never cross 0."""
    if len(volume_errors) < MIN_CALIBRATION_CASES:
        return 0.0
    bias = np.clip(volume_errors, -_MAX_VOLUME_ERROR, _MAX_VOLUME_ERROR).mean(axis=0)
    return float(np.interp(0, bias, LOGIT_OFFSETS, left=0, right=0))

"""`detector`: a map of how likely significant cancer is, from diffusion and the zones."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage, special

from pcadetect.findings.candidates import DEFAULT_PEAK_FRACTION
from pcadetect.imaging.geometry import create_image_like
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import DetectorNet
from pcadetect.transforms.diffusion import (
    build_detector_input,
    build_diffusion_stack,
    compute_gland_medians,
    compute_gland_weight,
)
from pcadetect.transforms.grid import build_crop_grid, to_network_grid

SMOOTHING_PIXELS = 1.0
HIT_RATE = "Significant findings hit"
"""The key of the sensitivity in a card's `figures`."""


@dataclass(frozen=True)
class OperatingPoint:
    """The peak threshold, the calibration and the outline level, fitted on out-of-fold likelihood maps."""

    threshold: float
    slope: float
    intercept: float
    peak_fraction: float = DEFAULT_PEAK_FRACTION
    """The level of a candidate's outline, as a fraction of its peak."""

    def calibrate_peak(self, peak: float) -> float:
        """Return the calibrated probability of significant cancer for a finding with this `peak`."""
        return float(special.expit(self.slope * compute_peak_logit(peak) + self.intercept))


def compute_peak_logit(peak: float | np.ndarray) -> np.ndarray:
    """Return a peak of the map on the logit scale."""
    return special.logit(np.clip(peak, 1e-3, 1 - 1e-3))


def build_detector_grid(zones: sitk.Image) -> sitk.Image:
    """Return the network's grid around the gland."""
    gland = to_network_grid(zones > 0)
    return build_crop_grid(
        gland, sitk.GetArrayViewFromImage(gland) > 0, margin=8, min_size=48, multiple=DetectorNet.STRIDE
    )


def predict_likelihood(stack: torch.Tensor, network: DetectorNet, inferer: SliceInferer) -> np.ndarray:
    """Compute the likelihood map of each slice of `stack` independently."""
    likelihood = compute_gland_weight(stack)[:, 0].numpy()
    if slice_indices := np.flatnonzero(likelihood.any(axis=(1, 2))).tolist():
        inputs = build_detector_input(stack[slice_indices], compute_gland_medians(stack))
        rows, columns = likelihood.shape[1:]
        inputs = torch.nn.functional.pad(inputs, (0, -columns % network.STRIDE, 0, -rows % network.STRIDE))
        logits = inferer.predict_with_flip(inputs, network)[:, 0, :rows, :columns].numpy()
        likelihood[slice_indices] *= special.expit(
            ndimage.gaussian_filter(logits, SMOOTHING_PIXELS, axes=(1, 2))
        )
    return likelihood


def predict_likelihood_image(
    adc: sitk.Image,
    hbv: sitk.Image,
    b_value: float | None,
    zones: sitk.Image,
    network: DetectorNet,
    inferer: SliceInferer,
) -> sitk.Image:
    """Return the likelihood map on the network's grid around the gland."""
    grid = build_detector_grid(zones)
    return create_image_like(
        predict_likelihood(build_diffusion_stack(adc, hbv, b_value, zones, grid), network, inferer), grid
    )

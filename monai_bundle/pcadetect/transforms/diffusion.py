"""The detector's input: ADC and high-b, in absolute terms and against the gland, with the zones."""

import numpy as np
import SimpleITK as sitk
import torch

from pcadetect.imaging.diffusion import TARGET_B, convert_to_b_value
from pcadetect.imaging.geometry import create_image_like, resample_image
from pcadetect.transforms.batch_augment import blur_batch, dilate_batch

GLAND_MARGIN_PIXELS = 3
"""The margin around the gland that the detector's input includes."""


def convert_to_target_b(hbv: sitk.Image, adc: sitk.Image, b_value: float | None) -> sitk.Image:
    """Convert `hbv` from `b_value` to TARGET_B. If `b_value` is None, return it unchanged."""
    if b_value is None or b_value == TARGET_B:
        return hbv
    adc = resample_image(adc, hbv)
    return create_image_like(
        convert_to_b_value(sitk.GetArrayViewFromImage(hbv), sitk.GetArrayViewFromImage(adc), b_value), hbv
    )


def build_diffusion_stack(
    adc: sitk.Image, hbv: sitk.Image, b_value: float | None, zones: sitk.Image, grid: sitk.Image
) -> torch.Tensor:
    """Return [slice, channel, row, column] on a grid: ADC, high-b, and the two zones' volume fractions."""
    adc, hbv, *fractions = (resample_image(image, grid) for image in (adc, hbv, zones == 1, zones == 2))
    channels = [
        sitk.GetArrayFromImage(image) for image in (adc, convert_to_target_b(hbv, adc, b_value), *fractions)
    ]
    return torch.from_numpy(np.stack(channels, axis=1))


def compute_gland_medians(stack: torch.Tensor) -> torch.Tensor:
    """Return the median ADC and high-b over the part of the gland that has signal."""
    gland = (stack[:, 2:].sum(dim=1) > 0.5) & (stack[:, 0] > 0)
    if not gland.any():
        return torch.ones(2)
    return torch.stack([stack[:, channel][gland].median() for channel in (0, 1)]).clamp_min(1e-20)


def compute_gland_weight(stack: torch.Tensor) -> torch.Tensor:
    """Return [slice, 1, row, column]: 1 in and just around the gland, fading to 0 beyond."""
    gland = stack[:, 2:4].sum(dim=1, keepdim=True)
    return blur_batch(dilate_batch(gland, GLAND_MARGIN_PIXELS), passes=1)


def build_detector_input(stack: torch.Tensor, medians: torch.Tensor) -> torch.Tensor:
    """Normalise a stack. Nothing depends on the high-b scale, or on what lies away from the gland."""
    adc, hbv = stack[:, 0], stack[:, 1]
    contrasts = [
        (adc.clamp(0, 2500) - 1300) / 400,
        ((adc / medians[0]).clamp(0, 2) - 1) * 3,
        (hbv / medians[1]).clamp(0.25, 4).log() * 3,
    ]
    return torch.cat([torch.stack(contrasts, dim=1) * compute_gland_weight(stack), stack[:, 2:4]], dim=1)

"""The detector's loss. A candidate is scored by its peak, so the peaks are trained as well as the pixels."""

import torch
from torch.nn import functional

from pcadetect.networks.losses import LesionLoss
from pcadetect.transforms.batch_augment import blur_batch, dilate_batch

MARGIN_PIXELS = 4
"""A peak this close to a cancer does not count as false."""
_EXCLUDED_LOGIT = -30.0


class PeakLoss(LesionLoss):
    """Adds the cross-entropy of each patch's highest logit inside cancer, and of the highest away from it.

    A small cancer then weighs as much as a large one.
    """

    def __init__(self, cancer_weight: float, peak_weight: float) -> None:
        super().__init__(cancer_weight)
        self.peak_weight = peak_weight

    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        cancer, is_known = target[:, :1], target[:, 1:] > 0.5
        smoothed = blur_batch(logits.float(), passes=1).float()
        dilated = dilate_batch(cancer, MARGIN_PIXELS)
        inside, outside = is_known & (cancer > 0.5), is_known & (dilated < 0.1)
        true_peak, false_peak = (
            smoothed.masked_fill(~mask, _EXCLUDED_LOGIT).amax(dim=(1, 2, 3)) for mask in (inside, outside)
        )
        has_cancer = inside.sum(dim=(1, 2, 3)) >= 12
        peak_loss = functional.softplus(-true_peak) * has_cancer + functional.softplus(false_peak)
        return super().forward(logits, target) + self.peak_weight * peak_loss.mean()

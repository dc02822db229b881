"""Losses for partly labelled patches."""

import torch
from torch import nn


class ZoneLoss(nn.Module):
    """Cross-entropy plus Dice, for targets with the channels gland, peripheral, transition and loss mask.

    The gland and its division into zones are separate terms, so a target without zones trains the gland.
    """

    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        background, peripheral, transition = logits.float().unbind(dim=1)
        gland_logit = torch.logaddexp(peripheral, transition) - background
        zone_logit = peripheral - transition
        true_gland, true_peripheral, true_transition, loss_mask = target.unbind(dim=1)
        true_zones = true_peripheral + true_transition
        cross_entropy = nn.functional.binary_cross_entropy_with_logits
        entropy = cross_entropy(gland_logit, true_gland, loss_mask, reduction="sum") + cross_entropy(
            zone_logit, true_peripheral / true_zones.clamp_min(1e-6), loss_mask * true_zones, reduction="sum"
        )
        gland = gland_logit.sigmoid()
        zone_loss_mask = loss_mask * (true_zones.amax(dim=(1, 2), keepdim=True) > 0)
        return (
            entropy / loss_mask.sum().clamp_min(1)
            + _compute_dice_loss(gland, true_gland, loss_mask)
            + _compute_dice_loss(gland * zone_logit.sigmoid(), true_peripheral, zone_loss_mask) / 3
            + _compute_dice_loss(gland * (-zone_logit).sigmoid(), true_transition, zone_loss_mask) / 3
        )


def _compute_dice_loss(predicted: torch.Tensor, target: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Return 1 - Dice over the whole batch; 0 if `weight` is 0 everywhere."""
    error = (weight * (predicted - target).square()).sum()
    return error / ((weight * (predicted.square() + target.square())).sum() + 1)


class LesionLoss(nn.Module):
    """Binary cross-entropy, for targets of two channels: cancer, and the loss mask."""

    def __init__(self, cancer_weight: float) -> None:
        super().__init__()
        self.cancer_weight = cancer_weight

    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        cancer, loss_mask = target[:, :1], target[:, 1:]
        weight = loss_mask * (1 + (self.cancer_weight - 1) * cancer)
        total = nn.functional.binary_cross_entropy_with_logits(
            logits.float(), cancer, weight, reduction="sum"
        )
        return total / weight.sum().clamp_min(1)

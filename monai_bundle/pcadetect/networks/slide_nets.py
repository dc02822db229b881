"""The networks for H&E. Both take optical densities in R, G and B."""

import torch
from torch import nn

FEATURE_COUNT = 1024
"""The channels of the five stages of ResNet-18, which can take the place of PatchNet."""


class NucleiNet(nn.Module):
    """A small U-Net. It gives the logits of a heat map of nuclear centres, at half its input's resolution."""

    STRIDE = 8
    OUTPUT_STRIDE = 2
    RECEPTIVE_RADIUS = 48
    """No output depends on an input pixel that is further away than this."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_build_block(3, 16, kernel_size=4, stride=2), _build_block(16, 16))
        self.middle = nn.Sequential(_build_block(16, 32, stride=2), _build_block(32, 32))
        self.coarse = nn.Sequential(
            _build_block(32, 64, stride=2),
            _build_block(64, 64),
            _build_block(64, 64),
            nn.Conv2d(64, 32, 1),
            nn.Upsample(scale_factor=2),
        )
        self.decoder = nn.Sequential(_build_block(32, 32), nn.Conv2d(32, 16, 1), nn.Upsample(scale_factor=2))
        self.head = nn.Sequential(_build_block(16, 16), nn.Conv2d(16, 1, 3, padding=1))
        nn.init.constant_(self.head[-1].bias, -2)  # type: ignore[arg-type]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        fine = self.fine(images)
        middle = self.middle(fine)
        return self.head(fine + self.decoder(middle + self.coarse(middle)))


class PatchNet(nn.Sequential):
    """A patch in; a logit for each of `class_count` classes out."""

    def __init__(self, class_count: int) -> None:
        super().__init__(
            _build_block(3, 16, kernel_size=4, stride=2),
            _build_block(16, 32, stride=2),
            _build_block(32, 32),
            _build_block(32, 48, stride=2),
            _build_block(48, 64, stride=2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, class_count),
        )


def _build_block(input_count: int, output_count: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_count, output_count, kernel_size, stride, padding=1, bias=False),
        nn.BatchNorm2d(output_count),
        nn.ReLU(inplace=True),
    )

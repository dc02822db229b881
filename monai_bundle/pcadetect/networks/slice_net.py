"""PRADHC, and the five networks that its paper compares it with."""

import itertools
from pathlib import Path

import torch
from monai.networks.nets import EfficientNetBN
from torch import nn

from pcadetect.networks.backbones import Backbone

BACKBONES = {
    "pradhc": "efficientnet-b0",
    "efficientnet": "efficientnet-b0",
    "cnn": None,
    "resnet": "resnet18",
    "mobilenet": "mobilenet",
    "nasnet": "nasnet",
}
EFFICIENTNET_STAGES = 7
_BLOCK_COUNT, _BOTTLENECK_CHANNELS = 2, 64


class SliceNet(nn.Module):
    """Gives a coarse map of logits, which is pooled to the slice's logit.

    The classifier is linear, so applying it before the global pooling changes nothing. It also makes
    the map, minus the bias and clipped at 0, the Grad-CAM of the last block, with no backward pass.
    """

    def __init__(self, network: str, weights: Path | None = None, stages: int = EFFICIENTNET_STAGES) -> None:
        """`weights` are the backbone's, from ImageNet. An EfficientNet ends after `stages` stages."""
        super().__init__()
        self.trunk, width = _build_trunk(network, weights, stages)
        blocks = [_Bottleneck(width) for _ in range(_BLOCK_COUNT if network == "pradhc" else 0)]
        self.blocks = nn.Sequential(nn.BatchNorm2d(width), *blocks)
        self.classifier = nn.Conv2d(width, 1, 1)
        nn.init.zeros_(self.classifier.weight)

    def head(self, features: torch.Tensor) -> torch.Tensor:
        """Apply the blocks and the classifier to the trunk's `features`."""
        return self.classifier(nn.functional.dropout2d(self.blocks(features), 0.3, self.training))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.trunk(images))


class _Bottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_build_conv_block(width, _BOTTLENECK_CHANNELS, 1),
            *_build_conv_block(_BOTTLENECK_CHANNELS, _BOTTLENECK_CHANNELS, 3),
            nn.Conv2d(_BOTTLENECK_CHANNELS, width, 1),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.branch(features)


class _EfficientNet(nn.Sequential):
    """MONAI's EfficientNet-B0, padded as timm's is. With it a run need not import timm."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, stages: int) -> None:
        network = EfficientNetBN("efficientnet-b0", pretrained=False, norm=("batch", {"eps": 1e-5}))
        for name, module in list(network.named_modules()):
            if isinstance(module, nn.Conv2d):
                module.padding = (module.kernel_size[0] // 2,) * 2
            elif name.endswith("_padding"):
                network.set_submodule(name, nn.Identity())
            elif name.endswith("_swish"):
                network.set_submodule(name, nn.SiLU())
        top = [network._conv_head, network._bn1, nn.SiLU()] if stages == EFFICIENTNET_STAGES else []
        super().__init__(network._conv_stem, network._bn0, nn.SiLU(), network._blocks[:stages], *top)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406])[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225])[:, None, None], persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return super().forward((images - self.mean) / self.std)


def _build_trunk(network: str, weights: Path | None, stages: int) -> tuple[nn.Module, int]:
    name = BACKBONES[network]
    if name is None:
        pairs = itertools.pairwise((3, 16, 32, 64, 64))
        return nn.Sequential(
            *(module for pair in pairs for module in _build_conv_block(*pair, 3, stride=2))
        ), 64
    if name != "efficientnet-b0":
        backbone = Backbone(name, weights)
        return backbone, backbone.widths[0]
    trunk = _EfficientNet(stages)
    if weights:  # The two libraries name the layers differently, and list them in the same order.
        values = Backbone(name, weights).state_dict().values()
        trunk.load_state_dict(dict(zip(trunk.state_dict(), values, strict=stages == EFFICIENTNET_STAGES)))
    return trunk, [layer for layer in trunk.modules() if isinstance(layer, nn.Conv2d)][-1].out_channels


def _build_conv_block(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
    ]

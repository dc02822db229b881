"""The two networks. A weights file holds one member, or one for each cross-validation fold."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

import torch
from monai.networks.nets import UNet
from torch import nn


class Ensemble(nn.Module):
    """Averages its members' logits. Of several members, member k was not trained on fold k."""

    def __init__(self, members: int = 5) -> None:
        super().__init__()
        self.members = nn.ModuleList(self.build_member() for _ in range(members))

    @staticmethod
    def build_member() -> nn.Module:
        """Build one untrained member."""
        raise NotImplementedError

    @classmethod
    def from_members(cls, members: Iterable[nn.Module]) -> Self:
        """Join trained members, ready for inference."""
        ensemble = cls(0)
        ensemble.members.extend(members)
        return ensemble.eval()

    def forward(self, slices: torch.Tensor) -> torch.Tensor:
        return torch.stack([member(slices) for member in self.members]).mean(dim=0)

    def load(self, path: Path) -> Self:
        """Load the weights and the member count from `path`. Loading cannot execute code."""
        state = torch.load(path, map_location="cpu", weights_only=True)
        count = len({key.split(".")[1] for key in state})
        del self.members[count:]
        self.members.extend(self.build_member() for _ in range(count - len(self.members)))
        self.load_state_dict(state)
        return self.eval().to(memory_format=torch.channels_last)


def save_half_precision(network: nn.Module, path: Path) -> None:
    """Write a half-precision state dict."""
    state = network.state_dict()
    torch.save({k: (v.half() if v.is_floating_point() else v).cpu() for k, v in state.items()}, path)


class AnatomyNet(Ensemble):
    """Five T2 slices in; logits of background, peripheral zone and transition zone out."""

    STRIDE = 16

    def __init__(self, members: int = 1) -> None:
        super().__init__(members)

    @staticmethod
    def build_member() -> nn.Module:
        return _build_unet((32, 48, 64, 96, 96), feature_count=16, class_count=3)

    @torch.no_grad()
    def shift_gland_logit(self, offset: float) -> None:
        """Add `offset` to the log-odds of the gland, by lowering the background's bias."""
        for member in self.members:
            member.get_parameter("1.bias")[0] -= offset


class DetectorNet(Ensemble):
    """One slice of diffusion and zones in; the logit of significant cancer out."""

    STRIDE = 4

    @staticmethod
    def build_member() -> nn.Module:
        network = _build_unet((16, 24, 32), feature_count=8, class_count=1)
        nn.init.constant_(network[-1].bias, -3)  # type: ignore[arg-type]
        return network


def _build_unet(channels: tuple[int, ...], feature_count: int, class_count: int) -> nn.Sequential:
    """MONAI's UNet applies ReLU to its output, so a 1x1 convolution follows it to give logits."""
    strides = (2,) * (len(channels) - 1)
    body = UNet(2, 5, feature_count, channels, strides, num_res_units=2, norm="batch", act="relu")
    return nn.Sequential(body, nn.Conv2d(feature_count, class_count, 1))

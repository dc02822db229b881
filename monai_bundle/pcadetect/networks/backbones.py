"""ImageNet networks from timm, as feature extractors. They take [image, 3, row, column] from 0 to 1."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from pcadetect.errors import InputError
from pcadetect.networks.backbone_files import TIMM_NAMES
from pcadetect.networks.batch_norm_fusion import fuse_batch_norm

_PRE_ACTIVATION_BACKBONES = ("resnet50v2", "nasnet")
CENTRE_SIGMA_FRACTION = 0.2
"""The sigma of the Gaussian that weights centre pooling, as a fraction of the image's width."""


class Backbone(nn.Module):
    """Gives the last feature map or, with `stages`, the map of every resolution."""

    def __init__(self, name: str, weights: Path | None, *, stages: bool = False) -> None:
        """Without `weights` it is randomly initialised, for a caller that loads its own."""
        import timm

        super().__init__()
        self.name, self.stages = name, stages
        options: dict[str, Any] = {"features_only": True} if stages else {"num_classes": 0}
        if stages and name.startswith("efficientnet"):  # timm's default logs a warning of the unused top.
            options["feature_cls"] = "getter"
        try:
            self.model = timm.create_model(
                TIMM_NAMES[name],
                pretrained=weights is not None,
                pretrained_cfg_overlay={"file": str(weights)} if weights else None,
                **options,
            )
        except Exception as error:  # safetensors and torch each raise their own.
            raise InputError(
                f"{weights} does not hold {name}'s weights. Delete it, and fetch it again."
            ) from error
        for key in ("mean", "std"):
            values = torch.tensor(self.model.pretrained_cfg[key])  # type: ignore[index]
            self.register_buffer(key, values[:, None, None], persistent=False)

    @property
    def widths(self) -> list[int]:
        """The channels of each map."""
        return self.model.feature_info.channels() if self.stages else [self.model.num_features]  # type: ignore

    def forward(self, images: torch.Tensor) -> torch.Tensor | list[torch.Tensor]:
        images = (images - self.mean) / self.std  # type: ignore[operator]
        return self.model(images) if self.stages else self.model.forward_features(images)  # type: ignore


class PooledBackbone(nn.Module):
    """The average of each of a backbone's maps, joined.

    With `centred`, the average is weighted towards the centre, and covers the image and its mirror image.
    """

    def __init__(self, backbone: Backbone, *, centred: bool = False) -> None:
        super().__init__()
        self.centred = centred
        self.backbone = (
            backbone.eval() if backbone.name in _PRE_ACTIVATION_BACKBONES else fuse_batch_norm(backbone)
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.backbone(torch.cat([images, images.flip(-1)]) if self.centred else images)
        features = torch.cat([*map(self._pool_map, maps if self.backbone.stages else [maps])], dim=1)
        return torch.stack(features.chunk(2)).mean(dim=0) if self.centred else features

    def _pool_map(self, feature_map: torch.Tensor) -> torch.Tensor:
        if not self.centred:
            return feature_map.mean(dim=(2, 3))
        cell_count = feature_map.shape[-1]
        offsets = (torch.arange(cell_count, device=feature_map.device) + 0.5) / cell_count - 0.5
        weights = torch.softmax(-0.5 * (offsets / CENTRE_SIGMA_FRACTION) ** 2, dim=0)
        return (feature_map * torch.outer(weights, weights)).sum(dim=(2, 3))

"""The config and the training loop of PRADHC and its comparison networks."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import nn

from pcadetect.errors import InputError
from pcadetect.methods.cnn.examples import ImageConfig, TrainingSample, hash_slice_image
from pcadetect.networks.backbone_files import require_backbone
from pcadetect.networks.batch_norm_fusion import fuse_batch_norm
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.slice_net import BACKBONES, EFFICIENTNET_STAGES, SliceNet
from pcadetect.transforms.slice_images import distort_randomly, distort_with_targets, to_rgb_tensor

FROZEN_VIEWS = {"slice": 6, "lesion": 16}
"""A fully frozen backbone gets this many fixed augmentations of each image, so its output can be cached."""
_BACKGROUND_LOGIT = -3.0
"""The initial bias with `supervision=lesion`, where most cells are negative. Grad-CAM is the excess."""


class PradhcConfig(ImageConfig):
    """The defaults suit T2 on a CPU. `configs/train_pradhc.yaml` has the paper's."""

    task: Literal["significant"] = "significant"
    network: Literal["pradhc", "efficientnet", "cnn", "resnet", "mobilenet", "nasnet"] = "pradhc"
    stages: int = Field(EFFICIENTNET_STAGES, ge=1, le=EFFICIENTNET_STAGES)
    """The number of EfficientNet's stages that are kept. Fewer give a finer map."""
    supervision: Literal["slice", "lesion"] = "slice"
    """The mean of the logit map learns the slice's class, or each cell learns whether it is cancer."""
    size: int = Field(160, ge=32, le=512)
    frozen: float = Field(1, ge=0, le=1)
    """The fraction of the backbone's layers, from the first, that keep their ImageNet weights."""
    epochs: int = Field(15, ge=1, le=1000)
    learning_rate: float = Field(1e-4, gt=0, le=1)
    batch_size: int = Field(64, ge=2, le=4096)


def fit_slice_net(
    config: PradhcConfig,
    samples: Sequence[TrainingSample],
    held_out: Sequence[TrainingSample],
    inferer: SliceInferer,
    seed: int,
) -> tuple[SliceNet, list[dict[str, float]]]:
    """Return the network and each epoch's metrics. An epoch draws both classes equally often.

    The images of `samples` and `held_out` are preprocessed.
    """
    is_dense, labels = config.supervision == "lesion", np.array([sample.label for sample in samples])
    if is_dense and any(sample.regions is None for sample in samples):
        raise InputError(
            "supervision=lesion needs centre=gland and no --label. Change those, or set supervision=slice."
        )
    backbone, device, rng = BACKBONES[config.network], inferer.device, np.random.default_rng(seed)
    weights = require_backbone(backbone) if backbone else None
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        network = (
            SliceNet(config.network, weights, config.stages).to(device).to(memory_format=torch.channels_last)
        )
        if is_dense:
            nn.init.constant_(network.get_parameter("classifier.bias"), _BACKGROUND_LOGIT)
        layers = [
            layer
            for layer in network.trunk.modules()
            if next(layer.parameters(recurse=False), None) is not None
        ]
        frozen = layers[: round(config.frozen * len(layers))] if weights else []
        for layer in frozen:
            layer.requires_grad_(False)
        trunk_cache = _TrunkCache(network, weights, config, inferer) if weights and frozen == layers else None
        optimizer = torch.optim.AdamW(
            [parameter for parameter in network.parameters() if parameter.requires_grad], config.learning_rate
        )
        scaler = torch.GradScaler(device.type, enabled=device.type == "cuda")

        def evaluate_batch(
            batch: Sequence[TrainingSample], views: Sequence[int]
        ) -> tuple[torch.Tensor, torch.Tensor]:
            inputs, regions = (
                trunk_cache.get_features(batch, views)
                if trunk_cache
                else _augment_samples(batch, views, config)
            )
            with torch.autocast(device.type, enabled=device.type == "cuda"):
                maps = (network.head if trunk_cache else network)(
                    inputs.to(device, memory_format=torch.channels_last)
                )
            maps, target = (
                maps.float(),
                torch.tensor([sample.label for sample in batch], device=device).float(),
            )
            if is_dense:
                logits, loss = maps.amax(dim=(1, 2, 3)), _compute_region_loss(maps, regions.to(device))
            else:
                logits = maps.mean(dim=(1, 2, 3))
                loss = nn.functional.binary_cross_entropy_with_logits(logits, target)
            return loss, ((logits > 0) == target).float().mean()

        sampling_weights = 1 / np.bincount(labels)[labels]
        shape = (-(-len(labels) // config.batch_size), config.batch_size)
        curves: list[dict[str, float]] = []
        for epoch in range(config.epochs):
            if is_dense:
                optimizer.param_groups[0]["lr"] = config.learning_rate * (1 - epoch / config.epochs)
            network.train()
            for layer in frozen:
                layer.eval()
            batch_metrics = []
            for rows in rng.choice(len(labels), shape, p=sampling_weights / sampling_weights.sum()):
                views = rng.integers(
                    FROZEN_VIEWS[config.supervision] if trunk_cache else 2**31, size=len(rows)
                )
                loss, accuracy = evaluate_batch([samples[int(row)] for row in rows], views.tolist())
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                batch_metrics.append((loss.item(), accuracy.item()))
            curves.append(
                dict(zip(("training loss", "training accuracy"), np.mean(batch_metrics, 0), strict=True))
            )
            if held_out:
                network.eval()
                parts = np.array_split(np.arange(len(held_out)), -(-len(held_out) // config.batch_size))
                with torch.no_grad():
                    held_out_metrics = [
                        [*map(float, evaluate_batch([held_out[int(row)] for row in rows], [0] * len(rows)))]
                        for rows in parts
                    ]
                curves[-1] |= dict(
                    zip(
                        ("held-out loss", "held-out accuracy"),
                        np.mean(held_out_metrics, 0).tolist(),
                        strict=True,
                    )
                )
    # Round to float16, so that the evaluated weights are the saved ones.
    return network.cpu().half().float().eval(), curves


def _compute_region_loss(maps: torch.Tensor, regions: torch.Tensor) -> torch.Tensor:
    """Return the cross-entropy of logit maps against the three `regions` of each sample.

    Each region counts equally, whatever its area. The highest cell of other tissue counts once more,
    since a slice's score is its maximum.
    """
    fractions = nn.functional.adaptive_avg_pool2d(regions.float(), maps.shape[-1])
    losses = nn.functional.softplus(torch.cat([-maps, maps, maps], dim=1)) * fractions
    region_losses = losses.sum(dim=(2, 3)) / fractions.sum(dim=(2, 3)).clamp_min(0.25)
    return (region_losses.sum(dim=1) + 0.5 * losses[:, 2].amax(dim=(1, 2))).mean()


def _augment_samples(
    samples: Sequence[TrainingSample], views: Sequence[int], config: PradhcConfig
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the network's inputs and, for `supervision=lesion`, the regions at a quarter of their size.

    View 0 is the unchanged image. Any other is an augmentation seeded by its index and the image.
    """
    images, region_maps = [], []
    for (image, _, regions, _), view in zip(samples, views, strict=True):
        rng = np.random.default_rng([view, int(hash_slice_image(image)[:8], 16)])
        if regions is None or config.supervision == "slice":
            image, regions = distort_randomly(image, rng) if view else image, np.zeros((3, 1, 1))
        elif view:
            image, regions = distort_with_targets(image, regions, rng)
        images.append(image)
        region_maps.append(regions)
    stacked_regions = torch.from_numpy(np.array(region_maps, dtype=np.float32))
    side = min(stacked_regions.shape[-1], config.size // 4)
    return to_rgb_tensor(np.stack(images), config.size), nn.functional.adaptive_avg_pool2d(
        stacked_regions, side
    )


class _TrunkCache:
    """Caches a frozen trunk's output for each view of each sample. Folds and networks share the cache."""

    def __init__(self, network: SliceNet, weights: Path, config: PradhcConfig, inferer: SliceInferer) -> None:
        self._trunk = network.trunk.eval() if config.network == "nasnet" else fuse_batch_norm(network.trunk)
        self._config, self._inferer = config, inferer
        self._outputs = _get_output_cache(
            weights, weights.stat().st_mtime_ns, config.size, config.stages, config.supervision
        )
        self._sample_keys: dict[int, str] = {}

    def get_features(
        self, samples: Sequence[TrainingSample], views: Sequence[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return what `_augment_samples` does, with the trunk applied to the inputs."""
        keys = [(self._hash_sample(sample), view) for sample, view in zip(samples, views, strict=True)]
        if missing := {
            key: sample for key, sample in zip(keys, samples, strict=True) if key not in self._outputs
        }:
            inputs, regions = _augment_samples(
                [*missing.values()], [view for _, view in missing], self._config
            )
            outputs = self._inferer(inputs, self._trunk).half().permute(0, 2, 3, 1)
            self._outputs.update(zip(missing, zip(outputs, regions, strict=True), strict=True))
        features, regions = map(torch.stack, zip(*(self._outputs[key] for key in keys), strict=True))
        return features.float().permute(0, 3, 1, 2), regions

    def _hash_sample(self, sample: TrainingSample) -> str:
        if id(sample) not in self._sample_keys:
            arrays = [sample.image] if sample.regions is None else [sample.image, sample.regions]
            self._sample_keys[id(sample)] = "".join(map(hash_slice_image, arrays))
        return self._sample_keys[id(sample)]


@functools.lru_cache(maxsize=1)
def _get_output_cache(*trunk_key: object) -> dict[tuple[str, int], tuple[torch.Tensor, torch.Tensor]]:
    return {}

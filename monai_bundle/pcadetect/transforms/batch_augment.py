"""Random distortions of [batch, channel, row, column] tensors on any device.

All random numbers come from a numpy generator, so a batch does not depend on the device.
"""

from functools import cache, reduce

import numpy as np
import torch
from numpy.random import Generator
from torch.nn import functional


class BatchRandom:
    """Draws a value or an image for each sample of a batch of square patches."""

    def __init__(self, rng: Generator, batch_size: int, size: int, device: torch.device) -> None:
        self.rng, self.batch_size, self.size, self.device = rng, batch_size, size, device

    def to_tensor(self, values: np.ndarray) -> torch.Tensor:
        """Copy `values` to the device. A vector becomes [batch, 1, 1, 1]."""
        tensor = torch.from_numpy(np.asarray(values, np.float32)).to(self.device, non_blocking=True)
        return tensor.view(-1, 1, 1, 1) if tensor.ndim == 1 else tensor

    def draw_uniform(self, low: float, high: float, probability: float = 1.0) -> torch.Tensor:
        """Draw a value from `low` to `high` with `probability`, and otherwise 0."""
        is_active = self.rng.random(self.batch_size) < probability
        return self.to_tensor(self.rng.uniform(low, high, self.batch_size) * is_active)

    def draw_factor(self, log_std: float) -> torch.Tensor:
        """Draw a log-normal factor with median 1."""
        return self.to_tensor(self.rng.lognormal(0, log_std, self.batch_size))

    def draw_field(self, knot_count: int, channels: int = 1) -> torch.Tensor:
        """Draw smooth images with values of about -1 to 1."""
        coarse = self.to_tensor(self.rng.uniform(-1, 1, (self.batch_size, channels, knot_count, knot_count)))
        return functional.interpolate(coarse, (self.size, self.size), mode="bilinear", align_corners=True)

    def draw_warp(self, *, zoom: float, degrees: float, bend: float) -> torch.Tensor:
        """Draw [batch, xy, row, column] offsets from the centre: a flip, rotation, scaling and bend."""
        rng, count = self.rng, self.batch_size
        angle = np.radians(rng.uniform(-degrees, degrees, count))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        scale = zoom ** rng.triangular(-1, 0, 1, count) * np.exp(rng.uniform(-0.08, 0.08, (2, count)))
        scale[0] *= rng.choice([-1, 1], count)
        matrices = self.to_tensor((rotation * scale).transpose(2, 0, 1))
        coordinates = torch.arange(self.size, device=self.device) - (self.size - 1) / 2
        offsets = torch.stack(torch.meshgrid(coordinates, coordinates, indexing="xy"))
        elastic = self.draw_uniform(0, bend) * self.draw_field(4, 2)
        return torch.einsum("bij,jrc->birc", matrices, offsets) + elastic


def stack_padded(images: list[np.ndarray], device: torch.device) -> torch.Tensor:
    """Stack [channel, row, column] arrays, padded with zeros after their last row and column."""
    batch = np.zeros((len(images), *np.max([image.shape for image in images], axis=0)), np.float32)
    for padded, image in zip(batch, images, strict=True):
        padded[:, : image.shape[1], : image.shape[2]] = image
    return torch.from_numpy(batch).to(device, non_blocking=True)


def sample_batch(images: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Sample `images` at [batch, xy, row, column] pixel `positions`. Positions outside give 0."""
    x, y = (2 * positions + 1).unbind(dim=1)
    grid = torch.stack([x / images.shape[-1], y / images.shape[-2]], dim=-1) - 1
    return functional.grid_sample(images, grid, align_corners=False)


def blur_batch(images: torch.Tensor, passes: int = 2) -> torch.Tensor:
    """Apply a 3 x 3 box filter `passes` times. Matrix products are far faster than pooling on a CPU."""
    rows, columns = (_build_blur_matrix(size, passes, images.device) for size in images.shape[-2:])
    return rows @ images @ columns.T


@cache
def _build_blur_matrix(size: int, passes: int, device: torch.device) -> torch.Tensor:
    band = torch.ones(size, size).triu(-1).tril(1)
    return (band / band.sum(dim=1, keepdim=True)).matrix_power(passes).to(device)


def dilate_batch(masks: torch.Tensor, radius: int) -> torch.Tensor:
    """Return the maximum of non-negative `masks` in a square window, as `max_pool2d` does more slowly."""
    padded, width = functional.pad(masks, (radius,) * 4), 2 * radius + 1
    for axis in (-2, -1):
        windows = padded.unfold(axis, width, 1).unbind(-1)
        padded = reduce(torch.maximum, windows)
    return padded

"""8-bit slice images, the input of the ImageNet methods in training and inference.

An image is [sequence, row, column], in radiological orientation.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import SimpleITK as sitk
import torch
from numpy.random import Generator
from PIL import Image, ImageOps
from scipy import ndimage
from torch.nn import functional

from pcadetect.imaging.geometry import reorient_image, resample_image
from pcadetect.transforms import augment

PIXEL_MM = 0.5
GLAND_PIXELS = 129
FINDING_PIXELS = 65
CHUNK_SIZE = 64
ADC_WINDOW_MAX = 3000
"""ADC has a unit, so its grey scale is fixed."""
TISSUE_ADC_WINDOW = (400, 2000)
TISSUE_RATIO_WINDOW = (0, 3)
"""The windows for scaling by the gland: ADC in um²/s, and other sequences in multiples of its median."""

Window = tuple[float, float] | None


def build_window_grid(image: sitk.Image, centre: np.ndarray, *, keep_inside: bool) -> sitk.Image:
    """Return a square of all the image's slices around an LPS point, or as near to it as fits inside."""
    image = reorient_image(image)
    size, spacing = np.array(image.GetSize()[:2]), np.array(image.GetSpacing()[:2])
    half_width = (GLAND_PIXELS - 1) / 2 * PIXEL_MM / spacing
    index = np.array(image.TransformPhysicalPointToContinuousIndex(centre.tolist())[:2])
    if keep_inside:
        max_offset = np.maximum((size - 1) / 2 - half_width, 0)
        index = np.clip(index, (size - 1) / 2 - max_offset, (size - 1) / 2 + max_offset)
    grid = sitk.Image(GLAND_PIXELS, GLAND_PIXELS, image.GetDepth(), sitk.sitkUInt8)
    grid.SetSpacing((PIXEL_MM, PIXEL_MM, image.GetSpacing()[2]))
    grid.SetDirection(image.GetDirection())
    grid.SetOrigin(image.TransformContinuousIndexToPhysicalPoint([*(index - half_width).tolist(), 0]))
    return grid


def compute_gland_windows(images: Mapping[str, sitk.Image], gland: sitk.Image | None) -> dict[str, Window]:
    """Return a window for each sequence that all slices share, so that their grey values are comparable.

    Without a `gland`, the central half of the image's width and height takes its role.
    """
    windows: dict[str, Window] = {"adc": TISSUE_ADC_WINDOW}
    for sequence in images.keys() - windows.keys():
        image = reorient_image(images[sequence])
        voxels = sitk.GetArrayViewFromImage(image)
        values = np.empty(0)
        if gland is not None:
            values = voxels[sitk.GetArrayFromImage(resample_image(gland, image, is_label_map=True)) > 0]
        if not values.size:
            rows, columns = (slice(size // 4, size - size // 4) for size in voxels.shape[1:])
            values = voxels[:, rows, columns]
        low, high = np.multiply(TISSUE_RATIO_WINDOW, np.median(values))
        windows[sequence] = low, high
    return windows


def extract_slice_images(
    grid: sitk.Image, images: Mapping[str, sitk.Image], windows: Mapping[str, Window]
) -> np.ndarray:
    """Return an image for each of the grid's slices. Past an image's edge, the edge is repeated."""
    channels = []
    for sequence, image in images.items():
        resampled = sitk.Resample(
            image, grid, outputPixelType=sitk.sitkFloat32, useNearestNeighborExtrapolator=True
        )
        channels.append(scale_to_uint8(sitk.GetArrayFromImage(resampled), windows.get(sequence)))
    return np.stack(channels, axis=1)


def scale_to_uint8(slices: np.ndarray, window: Window = None) -> np.ndarray:
    """Map each slice's 1st to 99.5th percentile, or a fixed `window`, to 0 to 255."""
    low, high = window or np.percentile(slices, (1, 99.5), axis=(-2, -1), keepdims=True)
    return np.rint(255 * np.clip((slices - low) / np.where(high > low, high - low, 1), 0, 1)).astype(np.uint8)


def crop_centre(slice_images: np.ndarray, pixels: int) -> np.ndarray:
    """Return the central square with sides of `pixels`."""
    start = (slice_images.shape[-1] - pixels) // 2
    return slice_images[..., start : start + pixels, start : start + pixels]


def filter_and_equalise(slice_images: np.ndarray, equalised_channels: Sequence[int]) -> np.ndarray:
    """PRADHC's preprocessing: a Gaussian filter, then histogram equalisation of `equalised_channels`."""
    smooth = (
        ndimage.gaussian_filter(slice_images.astype(np.float32), 0.6, axes=(-2, -1)).round().astype(np.uint8)
    )
    for slice_image in smooth:
        for channel in equalised_channels:
            slice_image[channel] = ImageOps.equalize(Image.fromarray(slice_image[channel]))
    return smooth


def to_rgb_tensor(slice_images: np.ndarray, size: int) -> torch.Tensor:
    """Return [image, 3, size, size] from 0 to 1. One sequence is grey; two have their mean as blue."""
    values = torch.from_numpy(np.ascontiguousarray(slice_images)).float() / 255
    if values.shape[-1] != size:
        values = functional.interpolate(values, (size, size), mode="bilinear", antialias=True)
    return torch.cat([values, *[values.mean(dim=1, keepdim=True)] * (3 - values.shape[1])], dim=1)


def iterate_rgb_chunks(slice_images: np.ndarray, size: int) -> Iterator[torch.Tensor]:
    """Apply `to_rgb_tensor` in chunks, since floats at a network's size take much more memory."""
    return (
        to_rgb_tensor(slice_images[start : start + CHUNK_SIZE], size)
        for start in range(0, len(slice_images), CHUNK_SIZE)
    )


def distort_with_targets(
    slice_image: np.ndarray, targets: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Warp an image and its target maps alike, and vary each channel's gain and noise.

    The shift reaches 30% of the width, so a finding's position in its training slice is uninformative.
    The targets are 0 beyond the image's edge.
    """
    size = slice_image.shape[-1]
    positions = augment.draw_warp(rng, size, zoom=1.25, degrees=15, bend=0)
    positions = positions + torch.tensor(size * (0.5 + rng.uniform(-0.3, 0.3, 2))).float()
    warped, inside = augment.sample_at_positions(
        torch.from_numpy(np.concatenate([slice_image, targets], dtype=np.float32)), positions
    )
    channel_count = len(slice_image)
    gain = torch.from_numpy(np.exp(rng.normal(0, 0.08, (channel_count, 1, 1)))).float()
    noise = augment.draw_noise(rng, warped[:channel_count, ::4, ::4])
    noise = functional.interpolate(noise[None], (size, size), mode="bilinear")[0]
    values = gain * warped[:channel_count] + rng.uniform(0, 10) * noise
    return values.clamp(0, 255).round().byte().numpy(), (warped[channel_count:] * inside).numpy()


def distort_randomly(slice_image: np.ndarray, rng: Generator) -> np.ndarray:
    """The paper's augmentation: a flip, a crop, a stretch and noise."""
    size = slice_image.shape[-1]
    positions = augment.draw_warp(rng, size, zoom=1.2, degrees=0, bend=0)
    centre = torch.tensor(size * (0.5 + rng.uniform(-0.06, 0.06, 2))).float()
    values, _ = augment.sample_at_positions(
        torch.from_numpy(slice_image.astype(np.float32)), positions + centre
    )
    return (values + rng.uniform(0, 8) * augment.draw_noise(rng, values)).clamp(0, 255).round().byte().numpy()


def rotate_and_flip(slice_images: np.ndarray, view: int) -> np.ndarray:
    """deep-stack's augmentation. View 0 is plain, odd views are mirrored, and later ones are rotated."""
    degrees = (0, 10, -10, 20)[view // 2]
    slice_images = (
        ndimage.rotate(slice_images, degrees, (-2, -1), False, order=1, mode="nearest")
        if degrees
        else slice_images
    )
    return slice_images[..., ::-1] if view % 2 else slice_images

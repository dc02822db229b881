"""Dice under distortions that training did not use, each study by its out-of-fold network.

Usage: python Testing/benchmarks/distortions.py COHORT MODEL   (a directory that `pcadetect train` wrote)
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from monai.transforms import GibbsNoise
from pcadetect.datasets.cohort import read_cohort
from pcadetect.evaluation.segmentation import compute_zone_dice
from pcadetect.findings.zones import read_zones
from pcadetect.imaging.geometry import create_image_like
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.methods.anatomy.inference import segment_anatomy
from pcadetect.methods.model_storage import load_model
from pcadetect.networks.device import SliceInferer
from scipy import fft, ndimage


def add_ghosting(t2, rng):
    """Breathing: two copies at 15%, a fifth of the field away."""
    return t2 + 0.15 * sum(np.roll(t2, sign * t2.shape[2] // 5, axis=2) for sign in (-1, 1))


def add_motion(t2, rng):
    """A third of each slice's k-space lines are acquired with a shift of 2 pixels."""
    moved = rng.random((len(t2), 1, t2.shape[2])) < 1 / 3
    return np.abs(fft.ifft2(np.where(moved, fft.fft2(np.roll(t2, 2, axis=1)), fft.fft2(t2))))


def add_ringing(t2, rng):
    return GibbsNoise(0.8)(torch.from_numpy(t2)).numpy()


def add_spike(t2, rng):
    """Stripes across the image, of a quarter of its mean."""
    rows, columns = np.indices(t2.shape[1:])
    return np.abs(t2 + 0.25 * t2.mean() * np.sin(0.9 * rows + 0.4 * columns))


def add_interleaving(t2, rng):
    """Every second slice is darker, and shifted by 3 pixels."""
    t2 = t2.copy()
    t2[::2] = 0.75 * np.roll(t2[::2], 3, axis=1)
    return t2


def apply_denoising(t2, rng):
    """A strong median filter, then quantisation to 16 grey levels."""
    step = np.percentile(t2, 99.5) / 16
    return (ndimage.median_filter(t2, (1, 5, 5)) // step + 0.5) * step


def main(cohort, model):
    trained, inferer = load_model(Path(model), "anatomy").method, SliceInferer()
    studies = [
        (case, t2 := read_volume(case.t2), read_zones(case.zones, t2))
        for case in read_cohort(Path(cohort))
        if case.zones
    ]
    baseline_dice = None
    for distort in (
        lambda t2, rng: t2,
        add_ghosting,
        add_motion,
        add_ringing,
        add_spike,
        add_interleaving,
        apply_denoising,
    ):
        overlaps = []
        for case, t2, reference_zones in studies:
            voxels = distort(sitk.GetArrayFromImage(t2), np.random.default_rng(0)).astype(np.float32)
            zones = segment_anatomy(
                create_image_like(voxels, t2), trained.select_network(case), inferer
            ).zones
            overlaps.append(
                [*compute_zone_dice(*map(sitk.GetArrayViewFromImage, (zones, reference_zones))).values()]
            )
        if baseline_dice is None:
            print(
                f"{len(studies)} studies; gland, transition, peripheral:",
                (baseline_dice := np.mean(overlaps, axis=0)).round(3),
            )
        else:
            print(
                f"lost under {distort.__name__}:",
                (baseline_dice - np.mean(overlaps, axis=0)).round(3),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Whether the anatomy network favours a side: segment each whole study and its left-right mirror image.

Usage: python anatomy_symmetry.py MODEL COHORT ...

MODEL is `anatomy` for the shipped network, or a directory. A network with no preference gives the same
zones both ways, so half the difference between the two is its bias. No reference mask enters the figures.
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pcadetect.datasets.cohort import read_cohort
from pcadetect.evaluation.intervals import bootstrap_mean
from pcadetect.evaluation.segmentation import compute_zone_dice
from pcadetect.findings.zones import PERIPHERAL
from pcadetect.imaging.geometry import create_image_like
from pcadetect.methods.anatomy.inference import segment_anatomy
from pcadetect.methods.model_storage import load_model
from pcadetect.networks.batch_norm_fusion import fuse_batch_norm
from pcadetect.networks.device import SliceInferer
from pcadetect.transforms.grid import PIXEL_MM


def compute_leftward_bias_mm(mask, mirrored_mask):
    """Return half the distance between the centroids. Columns increase towards the patient's left."""
    return PIXEL_MM * (mask.nonzero()[2].mean() - mirrored_mask.nonzero()[2].mean()) / 2


def measure_symmetry(example, network, inferer):
    t2, voxels = example.to_image(), example.t2.float().numpy()
    zones, mirrored_zones = (
        sitk.GetArrayFromImage(segment_anatomy(image, network, inferer).zones)
        for image in (t2, create_image_like(np.flip(voxels, 2).copy(), t2))
    )
    mirrored_zones = np.flip(mirrored_zones, 2)
    return {f"Dice, {name}": value for name, value in compute_zone_dice(zones, mirrored_zones).items()} | {
        "Leftward bias of the gland, mm": compute_leftward_bias_mm(zones > 0, mirrored_zones > 0),
        "Leftward bias of the peripheral zone, mm": compute_leftward_bias_mm(
            zones == PERIPHERAL, mirrored_zones == PERIPHERAL
        ),
    }


def main(model, *cohorts):
    method, inferer = (
        load_model(model if model == "anatomy" else Path(model), "anatomy").method,
        SliceInferer(),
    )
    cases = list(filter(method.is_testable, read_cohort(list(map(Path, cohorts)))))
    cases, examples, _ = method.read_examples(cases, "auto")
    rows = [
        measure_symmetry(example, fuse_batch_norm(method.select_network(case)), inferer)
        for case, example in zip(cases, examples, strict=True)
    ]
    print(f"{len(rows)} studies")
    for name in rows[0]:
        values = np.array([row[name] for row in rows])
        mean = bootstrap_mean(values, [str(case.patient) for case in cases])
        print(f"{name}: {mean}; from {values.min():.2f} to {values.max():.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

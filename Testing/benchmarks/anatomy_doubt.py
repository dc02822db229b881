"""How well the anatomy network's certainty predicts a low gland Dice, on unaltered and on degraded images.

Usage: python anatomy_doubt.py MODEL COHORT ...

MODEL is a directory that `pcadetect train anatomy` wrote, with its private/. The unaltered cases are those
of its cross-validation. Each case of the cohorts is degraded in four ways, and segmented out of fold.
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pcadetect.datasets.cohort import read_cohort
from pcadetect.datasets.tables import read_table
from pcadetect.evaluation.intervals import bootstrap_interval
from pcadetect.evaluation.metrics import compute_roc_auc
from pcadetect.evaluation.segmentation import compute_dice
from pcadetect.imaging.geometry import create_image_like
from pcadetect.methods.anatomy.inference import segment_anatomy
from pcadetect.methods.model_storage import load_model
from pcadetect.networks.batch_norm_fusion import fuse_batch_norm
from pcadetect.networks.device import SliceInferer
from scipy import ndimage, stats

LOW_DICE = 0.85


def add_noise(t2, severity, rng):
    return np.hypot(t2 + rng.normal(0, severity, t2.shape), rng.normal(0, severity, t2.shape))


def add_blur(t2, severity, rng):
    return ndimage.gaussian_filter(t2, (0, 3.5 * severity, 3.5 * severity))


def add_motion(t2, severity, rng):
    """Average each slice over three positions of the patient."""
    shifts = rng.normal(0, 6 * severity, (len(t2), 3, 2)).round().astype(int)
    return np.array(
        [
            np.mean([np.roll(section, shift, (0, 1)) for shift in section_shifts], axis=0)
            for section, section_shifts in zip(t2, shifts, strict=True)
        ]
    )


def add_ghost(t2, severity, rng):
    return np.abs(t2 - severity * np.roll(t2, rng.integers(15, 50), axis=2))


def measure_degraded_cases(model, cohorts):
    """Yield (case, Dice, certainty). Images have 1 mm pixels, and a mean of 1."""
    method, inferer, rng = load_model(model, "anatomy").method, SliceInferer(), np.random.default_rng(0)
    cases = list(filter(method.is_testable, read_cohort(list(map(Path, cohorts)))))
    cases, examples, _ = method.read_examples(cases, "auto")
    for case, example in zip(cases, examples, strict=True):
        network = fuse_batch_norm(method.select_network(case))
        for degrade in (add_noise, add_blur, add_motion, add_ghost):
            voxels = degrade(example.t2.float().numpy(), rng.uniform(0.1, 1), rng).astype(np.float32)
            anatomy = segment_anatomy(create_image_like(voxels, example.to_image()), network, inferer)
            mask = sitk.GetArrayViewFromImage(anatomy.zones) > 0
            yield case.case, compute_dice(mask, example.masks[0].numpy() > 0.5), anatomy.certainty


def print_summary(title, rows):
    # In PROSTATEx and PROMISE12, a case's name identifies its patient.
    patients, dice, certainty = map(np.array, zip(*rows, strict=True))
    is_low = dice < LOW_DICE
    auc = bootstrap_interval(
        lambda indices: compute_roc_auc(is_low[indices].astype(int), -certainty[indices]), patients.tolist()
    )
    print(f"{title}: {is_low.sum()} of {len(dice)} have a Dice under {LOW_DICE}. AUC of the certainty: {auc}")
    print(f"  Spearman's correlation with the Dice: {stats.spearmanr(certainty, dice).statistic:.2f}")
    for threshold in (0.3, 0.5, 0.55, 0.6, 0.65):
        is_flagged = certainty < threshold
        low_count, other_count = (is_flagged & is_low).sum(), (is_flagged & ~is_low).sum()
        print(f"  Certainty under {threshold}: {low_count} with a low Dice, {other_count} others")


def main(model, *cohorts):
    rows = [row.cells for row in read_table(Path(model, "private/cases.csv"), ["case"]) if row.cells["gland"]]
    print_summary("Unaltered", [(row["case"], float(row["gland"]), float(row["certainty"])) for row in rows])
    print_summary("Degraded", list(measure_degraded_cases(Path(model), cohorts)))


if __name__ == "__main__":
    main(*sys.argv[1:])

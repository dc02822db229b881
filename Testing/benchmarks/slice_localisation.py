"""Measure whether PRADHC's slice scores and Grad-CAM point at lesions in whole studies, out of fold.

Usage: slice_localisation.py DATA_DIR OUTPUT.png
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from matplotlib.figure import Figure
from pcadetect.datasets.cohort import read_cohort
from pcadetect.evaluation.folds import assign_folds, list_fold_splits
from pcadetect.features.grids import get_voxel_centres
from pcadetect.imaging.geometry import create_image_like, resample_image
from pcadetect.methods.case_scans import read_case_lesions, read_scan
from pcadetect.methods.cnn.pradhc import Pradhc
from pcadetect.methods.cross_validation import cross_validate

HIT_DISTANCE_MM = 5
PLANTED_PER_STUDY, PLANTED_RADIUS_MM, PLANTED_ADC = 4, 6, 750


def plant_lesion(scan, centre):
    """Lower the ADC in a sphere. The high-b signal gains 60% of the logarithm that this implies."""
    adc, hbv = (sitk.GetArrayFromImage(scan.images[name]) for name in ("adc", "hbv"))
    points = get_voxel_centres(scan.images["adc"], np.ones(adc.shape, bool))
    is_inside = np.linalg.norm(points - centre, axis=1).reshape(adc.shape) < PLANTED_RADIUS_MM
    drop = is_inside * np.maximum(adc - PLANTED_ADC, 0)
    arrays = {"adc": adc - drop, "hbv": hbv * np.exp(0.6 * 1400e-6 * drop)}
    images = {name: create_image_like(array, scan.images[name]) for name, array in arrays.items()}
    return replace(scan, images=images), points[is_inside.ravel()]


def measure_peak(scores, lesion_points):
    """Return the mm from the Grad-CAM's peak to the lesion, and whether the top slice intersects it."""
    heatmap = sitk.GetArrayViewFromImage(scores.grad_cam)
    peak = get_voxel_centres(scores.grad_cam, heatmap == heatmap.max())[0]
    lesion_slices = {
        scores.grad_cam.TransformPhysicalPointToIndex(point)[2] for point in lesion_points.tolist()
    }
    return np.linalg.norm(lesion_points - peak, axis=1).min(), scores.scores.argmax() in lesion_slices


def draw_study(axes, case, scan, scores, lesions):
    index = scores.scores.argmax()
    adc, hbv, mask = (
        sitk.GetArrayFromImage(resample_image(image, scores.grad_cam))[index]
        for image in (scan.images["adc"], scan.images["hbv"], sitk.Cast(lesions > 0, sitk.sitkFloat32))
    )
    heatmap = sitk.GetArrayFromImage(scores.grad_cam)[index]
    axes[0].imshow(hbv, cmap="gray")
    axes[0].set_title(f"{case.case}: {case.significant}")
    axes[1].imshow(adc, cmap="gray")
    axes[1].imshow(heatmap, cmap="autumn", alpha=0.7 * heatmap / max(heatmap.max(), 1e-6))
    if mask.max() > 0.5:
        axes[1].contour(mask, [0.5], colors="cyan", linewidths=0.7)
    axes[2].plot(scores.scores)
    axes[2].set_ylim(0, 1)


def measure_studies(model_by_fold, table, output):
    cases = [case for case in read_cohort(table, used=["fold"]) if case.zones]
    figure, rng, planted = Figure((2.4 * len(cases), 7), layout="tight"), np.random.default_rng(0), []
    for case, axes in zip(cases, figure.subplots(3, len(cases)).T, strict=True):
        model, scan = model_by_fold[case.fold], read_scan(case)
        scores, lesions = model.score_slices(scan), read_case_lesions(case, scan)
        draw_study(axes, case, scan, scores, lesions)
        line = f"{case.case}: significant {case.significant}, top score {scores.scores.max():.2f}"
        if case.significant:
            points = get_voxel_centres(lesions, sitk.GetArrayViewFromImage(lesions) > 0)
            line += ", peak {:.1f} mm from the lesion, top slice in it: {}".format(
                *measure_peak(scores, points)
            )
        else:
            core = sitk.BinaryErode(
                resample_image(scan.zones, scan.images["adc"], is_label_map=True) > 0, (1, 1, 1)
            )
            for centre in rng.choice(
                get_voxel_centres(core, sitk.GetArrayViewFromImage(core) > 0), PLANTED_PER_STUDY
            ):
                planted_scan, points = plant_lesion(scan, centre)
                planted.append(measure_peak(model.score_slices(planted_scan), points))
        print(line, flush=True)
    distances, is_top_slice = np.transpose(planted)
    print(
        f"Of {len(planted)} planted lesions, {sum(distances <= HIT_DISTANCE_MM)} have the peak within "
        f"{HIT_DISTANCE_MM} mm, and {is_top_slice.sum():.0f} the top slice."
    )
    figure.savefig(output, dpi=80)


def main(data_directory, output):
    cases = read_cohort(Path(data_directory, "prostatex/slices.csv"), used=["fold"])
    method = Pradhc.from_options(cases, {})
    examples = method.examples(cases, labelled=True)
    splits = list_fold_splits(assign_folds(examples.cases, examples.labels, seed=0))
    models = cross_validate(method, examples, splits, seed=0).models
    measure_studies(models, Path(data_directory, "prostatex/studies.csv"), output)


if __name__ == "__main__":
    main(*sys.argv[1:])

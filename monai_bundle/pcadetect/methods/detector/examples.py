"""Cohort rows as the detector's examples: single slices at a finding, whole studies, and masks alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import SimpleITK as sitk
import torch

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.detection import HIT_DISTANCE_MM
from pcadetect.imaging.geometry import compute_bounding_box, compute_distance_map, resample_image
from pcadetect.imaging.masks.reader import read_lesion_mask, read_zone_mask
from pcadetect.imaging.quality.control import run_quality_control
from pcadetect.imaging.reader import read_study
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.methods.anatomy.inference import segment_anatomy
from pcadetect.methods.anatomy.method import AnatomyMethod
from pcadetect.methods.detector.inference import build_detector_grid
from pcadetect.methods.model_storage import read_card
from pcadetect.networks.device import SliceInferer
from pcadetect.request import TREATED_HISTORIES, Point, Request, Source
from pcadetect.transforms.detector_patches import DetectorExample
from pcadetect.transforms.diffusion import build_diffusion_stack
from pcadetect.transforms.grid import to_network_grid
from pcadetect.transforms.intensities import restore_diffusion

CORE_MM = 3.0
"""Tissue within this distance of a significant finding's point is cancer, unless a mask outlines it."""
UNKNOWN_MM = 12.0
"""Without a lesion mask, tissue within this distance of the point is excluded from the loss."""


@dataclass
class DetectorCase(DetectorExample):
    """An example, with what is needed to measure the detector on it."""

    grid: sitk.Image
    lesion_mask: np.ndarray
    """The row's lesion mask on `grid`."""
    true_positive_mask: np.ndarray
    """Where a candidate is a true positive: in a significant mask, or at one of the patient's cancers."""
    is_whole_study: bool
    lesions: sitk.Image | None = None
    """A whole study's binary lesion mask, cropped on its own grid. None if it is empty."""


def is_slice(case: Case) -> bool:
    """Tell whether a row is a single slice, which has no T2 to find the zones on."""
    return case.adc is not None and read_volume(case.adc).GetDepth() == 1


def has_inputs(case: Case) -> bool:
    """Tell whether a row has diffusion, and zones or a T2 to find them on."""
    return bool(case.dicom or (case.adc and case.hbv and (case.zones or case.t2)))


def has_only_masks(case: Case) -> bool:
    """Tell whether a row outlines a significant cancer and the zones, and has no diffusion."""
    return bool(case.significant and case.zones and case.lesions and not has_inputs(case))


def create_case_reader(cases: Sequence[Case], device: str = "auto") -> Callable[[Case], DetectorCase]:
    """Return a reader for any of `cases`, which also labels the other cancers of a row's patient."""
    cancers = defaultdict(list)
    for case in cases:
        if case.significant and case.point:
            cancers[case.patient].append(case)

    def read_case(case: Case) -> DetectorCase:
        if has_only_masks(case):
            return _read_masks(case)
        points = [
            other.point for other in cancers[case.patient] if other.point and _is_same_exam(case, other)
        ]
        return _read_case(case, points, SliceInferer(device))

    return read_case


def _is_same_exam(case: Case, other: Case) -> bool:
    """A slice counts as part of any exam of its patient. Two whole studies must have the same images."""
    with suppress(InputError):
        return case.get_source_fields() == other.get_source_fields() or is_slice(case) or is_slice(other)
    return False


@cache
def _load_anatomy() -> AnatomyMethod:
    return AnatomyMethod.from_card(read_card("anatomy"))


def _read_case(case: Case, cancers: list[Point], inferer: SliceInferer) -> DetectorCase:
    """Put a row on the network's grid. A whole study's zones come from the anatomy network, as in use.

    `cancers` are the points of all the exam's significant findings, from any row.
    """
    if (history := case.get_filled_cells("history")) and Request.checked(
        output_dir="", **history
    ).history in TREATED_HISTORIES:
        raise InputError("The detector is for untreated men only.")
    if whole := not is_slice(case):
        study = read_study(Source.checked(**case.get_source_fields()))
        if study.adc is None or study.hbv is None:
            raise InputError("The study has no ADC or high-b image.")
        anatomy = segment_anatomy(study.t2, _load_anatomy().select_network(case), inferer)
        if not anatomy.is_prostate():
            raise InputError("No prostate was found.")
        if problem := run_quality_control(study, zones := anatomy.zones).problem:
            raise InputError(problem)
        adc, hbv, b_value = study.adc, study.hbv, study.inputs["hbv"].b_value
        grid, reference, origin = build_detector_grid(zones), study.t2, study.origin
    else:
        assert case.adc and case.hbv
        if not case.zones:
            raise InputError("A single slice needs `zones`.")
        adc, hbv, b_value = read_volume(case.adc), read_volume(case.hbv), None
        if case.intensities == "equalised":
            adc, hbv = restore_diffusion(adc, hbv)
        zones, grid = read_zone_mask(case.zones, adc), to_network_grid(adc)
        reference, origin = adc, None

    if case.point and compute_distance_map(case.point, grid).min() > UNKNOWN_MM:
        raise InputError("The point lies away from the gland. Points are LPS millimetres, not RAS.")
    lesion_mask = np.zeros(grid.GetSize()[::-1], dtype=bool)
    lesions = None
    if case.lesions:
        lesions = read_lesion_mask(case.lesions, reference, origin) > 0
        lesion_mask = sitk.GetArrayFromImage(resample_image(lesions, grid)) > 0.5
    cancer_distance = np.full(lesion_mask.shape, np.inf)
    for point in cancers:
        cancer_distance = np.minimum(cancer_distance, compute_distance_map(point, grid))
    # A mask in a row that is not significant is of another finding, or the label sources disagree.
    significant_mask = lesion_mask & bool(case.significant)
    cancer = significant_mask.copy()
    loss_mask = (cancer_distance > HIT_DISTANCE_MM) & ~lesion_mask
    for point in cancers:
        if not significant_mask[(distance := compute_distance_map(point, grid)) <= HIT_DISTANCE_MM].any():
            cancer |= distance <= CORE_MM
            loss_mask &= distance > UNKNOWN_MM
    if case.significant and not cancer.any():  # The cancer could be anywhere.
        loss_mask[:] = False

    stack = build_diffusion_stack(adc, hbv, b_value, zones, grid)
    labels = torch.from_numpy(np.stack([cancer, loss_mask | cancer], axis=1)).float()
    cropped_lesions = _crop_to_labels(lesions) if whole and lesions is not None else None
    return DetectorCase(
        stack,
        labels,
        grid,
        lesion_mask,
        significant_mask | (cancer_distance <= HIT_DISTANCE_MM),
        whole,
        cropped_lesions,
    )


def _read_masks(case: Case) -> DetectorCase:
    """Put the slices through a row's lesions on the network's grid, with no signal."""
    assert case.zones and case.lesions
    zones = read_zone_mask(case.zones)
    lesions = read_lesion_mask(case.lesions, zones) > 0
    if not sitk.GetArrayViewFromImage(zones).any():
        raise InputError(f"{case.zones} is empty.")
    grid = build_detector_grid(zones)
    cancer = sitk.GetArrayFromImage(resample_image(lesions, grid)) > 0.5
    if not cancer.any():
        raise InputError(f"{case.lesions} has no lesion at the gland.")
    slices = compute_bounding_box(cancer)[0]
    grid, cancer = grid[:, :, slices], cancer[slices]
    blank = sitk.Cast(grid, sitk.sitkFloat32)
    labels = torch.from_numpy(np.stack([cancer, np.zeros_like(cancer)], axis=1))
    stack = build_diffusion_stack(blank, blank, None, zones, grid)
    return DetectorCase(stack, labels, grid, cancer, cancer, is_whole_study=False)


def _crop_to_labels(mask: sitk.Image) -> sitk.Image | None:
    voxels = sitk.GetArrayViewFromImage(mask)
    return mask[compute_bounding_box(voxels)[::-1]] if voxels.any() else None

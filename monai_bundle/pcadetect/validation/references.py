"""A row's reference standard: its outcome, and its masks on the grid of the result."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.imaging.geometry import compute_bounding_box, compute_voxel_ml, resample_image
from pcadetect.imaging.masks.reader import (
    PERIPHERAL,
    TRANSITION,
    read_gland_mask,
    read_lesion_mask,
    read_zone_mask,
)
from pcadetect.imaging.study import Origin

REGIONS = ("gland", "transition", "peripheral", "lesions")
OUTCOME_COLUMNS = ("significant", "grade_group")
_MIN_COVERED_FRACTION = 0.5


def get_label(case: Case) -> int | None:
    """Return 1 if the study has significant cancer, 0 if not, and None if the row does not say."""
    if case.significant is not None:
        return case.significant
    return None if case.grade_group is None else int(case.grade_group >= 2)


def get_cancer_mask_path(case: Case) -> Path | None:
    """Return `lesions` if it segments cancer: in a significant row, or in a table without outcomes."""
    has_outcomes = any(name in case.columns for name in OUTCOME_COLUMNS)
    return case.lesions if get_label(case) or not has_outcomes else None


def has_reference(case: Case) -> bool:
    return bool(case.gland or case.zones or get_cancer_mask_path(case)) or get_label(case) is not None


def list_anatomy_regions(case: Case) -> tuple[str, ...]:
    if case.zones:
        return REGIONS[:3]
    return REGIONS[:1] if case.gland else ()


def split_zones(zones: np.ndarray) -> dict[str, np.ndarray]:
    return {"gland": zones > 0, "transition": zones == TRANSITION, "peripheral": zones == PERIPHERAL}


def label_components(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the lesions of `mask` as picai_eval does: voxels that share a corner are connected."""
    components, box = np.zeros(mask.shape, np.int32), compute_bounding_box(mask)
    if not mask[box].size:
        return components, 0
    components[box], count = ndimage.label(mask[box], np.ones((3, 3, 3)))
    return components, count


def count_cancers(case: Case, grid: sitk.Image | None = None, origin: Origin | None = None) -> int | None:
    """Count the cancers on the mask's own grid. None means that the row cannot test detection."""
    label = get_label(case)
    if not (path := get_cancer_mask_path(case)):
        return 0 if label == 0 else None
    count = label_components(sitk.GetArrayFromImage(read_lesion_mask(path, grid, origin)) > 0)[1]
    return None if label and not count else count


def read_reference_masks(case: Case, grid: sitk.Image, origin: Origin | None) -> dict[str, np.ndarray]:
    """Return a mask on `grid` for each of REGIONS that the row segments."""
    masks: dict[str, np.ndarray] = {}
    if case.zones:
        masks |= split_zones(_resample_mask(case.zones, read_zone_mask(case.zones, grid, origin), grid))
        if empty_regions := [region for region, mask in masks.items() if not mask.any()]:
            raise InputError(f"{case.zones} has no {empty_regions[0]} voxel. Correct it, or blank that cell.")
    if case.gland:
        masks["gland"] = _resample_mask(case.gland, read_gland_mask(case.gland, grid, origin), grid) > 0
        if not masks["gland"].any():
            raise InputError(f"{case.gland} is empty. Correct it, or blank that cell.")
    if path := get_cancer_mask_path(case):
        mask = _resample_mask(path, read_lesion_mask(path, grid, origin), grid) > 0
        masks |= {"lesions": mask} if mask.any() else {}
    return masks


def _resample_mask(path: Path, mask: sitk.Image, grid: sitk.Image) -> np.ndarray:
    resampled = resample_image(mask, grid, is_label_map=True)
    own_ml, resampled_ml = (
        np.count_nonzero(sitk.GetArrayViewFromImage(image)) * compute_voxel_ml(image)
        for image in (mask, resampled)
    )
    if resampled_ml < _MIN_COVERED_FRACTION * own_ml:
        raise InputError(f"{path} lies mostly outside its T2. Check that it is this study's mask.")
    return sitk.GetArrayFromImage(resampled)

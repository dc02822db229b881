"""Grids in patient space (LPS millimetres)."""

import hashlib
import itertools

import numpy as np
import SimpleITK as sitk


def reorient_image(image: sitk.Image, code: str = "LPS") -> sitk.Image:
    """Permute and flip the axes, without interpolating. In LPS an array is [slice, row, column] as read."""
    return sitk.Image(image) if get_orientation_code(image) == code else sitk.DICOMOrient(image, code)


def get_orientation_code(image: sitk.Image) -> str:
    """Return the code, such as `RAS`, that `reorient_image` needs to restore this image's axes."""
    return sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())


def resample_image(image: sitk.Image, reference: sitk.Image, *, is_label_map: bool = False) -> sitk.Image:
    """Resample `image` onto the grid of `reference`. Voxels outside the extent of `image` are 0."""
    if _is_same_grid(image, reference) and (is_label_map or image.GetPixelID() == sitk.sitkFloat32):
        return sitk.Image(image)  # It shares the voxels until either is changed.
    if is_label_map:
        return sitk.Resample(image, reference, interpolator=sitk.sitkNearestNeighbor)
    return sitk.Resample(image, reference, interpolator=sitk.sitkLinear, outputPixelType=sitk.sitkFloat32)


def compute_covered_grid(image: sitk.Image, reference: sitk.Image) -> sitk.Image:
    """Return the subgrid of `reference` that `image` covers, to limit resampling to it."""
    edges = itertools.product(*((-0.5, size - 0.5) for size in image.GetSize()))
    points = map(image.TransformContinuousIndexToPhysicalPoint, edges)
    corners = np.array([*map(reference.TransformPhysicalPointToContinuousIndex, points)])
    last = np.subtract(reference.GetSize(), 1)
    low, high = (
        np.clip(bound, 0, last).astype(int) for bound in (corners.min(axis=0), np.ceil(corners.max(axis=0)))
    )
    grid = sitk.Image((high - low + 1).tolist(), sitk.sitkUInt8)
    grid.SetOrigin(reference.TransformIndexToPhysicalPoint(low.tolist()))
    grid.SetSpacing(reference.GetSpacing())
    grid.SetDirection(reference.GetDirection())
    return grid


def pad_to_grid(region: sitk.Image, reference: sitk.Image) -> sitk.Image:
    """Zero-pad `region`, an image on a subgrid of `reference`, to the full grid."""
    low = reference.TransformPhysicalPointToIndex(region.GetOrigin())
    full_image = sitk.Image(reference.GetSize(), region.GetPixelID())
    full_image.CopyInformation(reference)
    full_image[
        tuple(slice(start, start + size) for start, size in zip(low, region.GetSize(), strict=True))
    ] = region
    return full_image


def resample_window(image: sitk.Image, reference: sitk.Image, *, is_label_map: bool = False) -> sitk.Image:
    """Equivalent to `resample_image`, and faster if `image` covers little of `reference`."""
    return pad_to_grid(
        resample_image(image, compute_covered_grid(image, reference), is_label_map=is_label_map), reference
    )


def _is_same_grid(first: sitk.Image, second: sitk.Image) -> bool:
    return all(
        getter(first) == getter(second)
        for getter in (
            sitk.Image.GetSize,
            sitk.Image.GetOrigin,
            sitk.Image.GetSpacing,
            sitk.Image.GetDirection,
        )
    )


def create_image_like(array: np.ndarray, reference: sitk.Image) -> sitk.Image:
    """Return a [slice, row, column] array as an image with the geometry of `reference`."""
    image = sitk.GetImageFromArray(array)
    image.CopyInformation(reference)
    return image


def compute_image_fingerprint(image: sitk.Image) -> str:
    """Return a SHA-256 of the voxels that does not depend on the file's name or axis order."""
    return hashlib.sha256(sitk.GetArrayFromImage(reorient_image(image)).tobytes()).hexdigest()


def compute_voxel_ml(image: sitk.Image) -> float:
    """Return the volume of one voxel in millilitres."""
    return float(np.prod(image.GetSpacing())) / 1000


def compute_distance_map(point: tuple[float, float, float], image: sitk.Image) -> np.ndarray:
    """Return each voxel's distance in millimetres from an LPS point, as [slice, row, column]."""
    index = image.TransformPhysicalPointToContinuousIndex(point)
    x, y, z = (
        ((np.arange(size, dtype=np.float32) - centre) * spacing) ** 2
        for size, centre, spacing in zip(image.GetSize(), index, image.GetSpacing(), strict=True)
    )
    return np.sqrt(z[:, None, None] + y[:, None] + x)


def compute_bounding_box(mask: np.ndarray, margin: int | tuple[int, int, int] = 0) -> tuple[slice, ...]:
    """Return the slices that bound `mask`, with `margin` in voxels. They are empty for an empty mask."""
    box = []
    for other_axes, axis_margin in zip(((1, 2), (0, 2), (0, 1)), np.broadcast_to(margin, 3), strict=True):
        filled = np.flatnonzero(mask.any(axis=other_axes))
        box.append(
            slice(int(max(filled[0] - axis_margin, 0)), int(filled[-1] + 1 + axis_margin))
            if filled.size
            else slice(0, 0)
        )
    return tuple(box)


def find_voxel_indices(mask: np.ndarray) -> np.ndarray:
    """Equivalent to `np.argwhere`, and faster if `mask` fills little of its array."""
    box = compute_bounding_box(mask)
    return np.argwhere(mask[box]) + [side.start for side in box]


def find_mask_contours(section: np.ndarray) -> list[np.ndarray]:
    """Return a mask's closed contours as [point, row or column]. They pass between the pixel centres."""
    from skimage.measure import find_contours

    _, rows, columns = compute_bounding_box(section[None])
    if not (cropped := section[rows, columns]).size:
        return []
    corner = np.array([rows.start, columns.start]) - 1
    return [contour + corner for contour in find_contours(np.pad(cropped, 1), 0.5)]


def convert_indices_to_lps(indices: np.ndarray, grid: sitk.Image) -> np.ndarray:
    """Convert [..., slice or row or column] indices of `grid` to LPS points."""
    axes = np.reshape(grid.GetDirection(), (3, 3)) * grid.GetSpacing()
    return indices[..., ::-1] @ axes.T + grid.GetOrigin()


def convert_lps_to_indices(points: np.ndarray, grid: sitk.Image) -> np.ndarray:
    """Convert LPS points to continuous [point, slice or row or column] indices of `grid`."""
    axes = np.reshape(grid.GetDirection(), (3, 3)) * grid.GetSpacing()
    return ((points - grid.GetOrigin()) @ np.linalg.inv(axes).T)[:, ::-1]

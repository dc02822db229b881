"""The grids on which features are measured: by default, of 0.5 x 0.5 x 3 mm.

A grid follows the image's own axes and is anchored at the region, so that neither the field of view
nor the order of the axes in the file changes a value.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pcadetect.imaging.geometry import convert_indices_to_lps, reorient_image

type Spacing = tuple[float, float, float]
SPACING_MM = (0.5, 0.5, 3.0)


@dataclass(frozen=True)
class Grid:
    """A box of voxels. The columns of `axes` point left, posterior and superior."""

    origin: np.ndarray
    axes: np.ndarray
    size: np.ndarray
    spacing_mm: Spacing = SPACING_MM

    def sample_values(self, image: sitk.Image) -> np.ndarray:
        """Interpolate an image linearly, as [slice, row, column]. It is 0 outside its extent."""
        return self._resample(image, self.origin, sitk.sitkLinear, sitk.sitkFloat32)

    def sample_labels(self, mask: sitk.Image) -> np.ndarray:
        """Sample a mask from any grid."""
        # The offset breaks nearest-neighbour ties in the same way for every axis order.
        return self._resample(mask, self.origin + 1e-4, sitk.sitkNearestNeighbor, mask.GetPixelID())

    def to_image(self, array: np.ndarray) -> sitk.Image:
        """Return `array` as an image with this grid's geometry."""
        image = sitk.GetImageFromArray(array)
        image.SetOrigin(self.origin.tolist())
        image.SetSpacing(self.spacing_mm)
        image.SetDirection(self.axes.ravel().tolist())
        return image

    def index_to_point(self, index: np.ndarray) -> np.ndarray:
        """Return where a [slice, row, column] index lies, in LPS."""
        return self.origin + self.axes @ (np.asarray(index)[::-1] * self.spacing_mm)

    def point_to_index(self, point: np.ndarray) -> np.ndarray:
        """Return the continuous [slice, row, column] index of an LPS point."""
        return (np.linalg.solve(self.axes, point - self.origin) / self.spacing_mm)[::-1]

    def _resample(
        self, image: sitk.Image, origin: np.ndarray, interpolator: int, pixel_type: int
    ) -> np.ndarray:
        size, direction = self.size.tolist(), self.axes.ravel().tolist()
        geometry = origin.tolist(), self.spacing_mm, direction
        resampled = sitk.Resample(image, size, sitk.Transform(), interpolator, *geometry, 0, pixel_type)
        return sitk.GetArrayFromImage(resampled)


def get_patient_axes(image: sitk.Image) -> np.ndarray:
    """Return the image's axes as columns, ordered and flipped to point left, posterior and superior."""
    voxel = sitk.Image(1, 1, 1, sitk.sitkUInt8)
    voxel.SetDirection(image.GetDirection())
    return np.reshape(reorient_image(voxel).GetDirection(), (3, 3))


def find_nearest_voxel(image: sitk.Image, point: np.ndarray) -> np.ndarray:
    """Return the centre of the image's voxel that is nearest to an LPS point."""
    index = np.clip(image.TransformPhysicalPointToIndex(point.tolist()), 0, np.array(image.GetSize()) - 1)
    return np.array(image.TransformIndexToPhysicalPoint(index.tolist()))


def get_voxel_centres(image: sitk.Image, voxel_mask: np.ndarray) -> np.ndarray:
    """Return the LPS points of the voxels in `voxel_mask`, in the order of its array."""
    return convert_indices_to_lps(
        np.column_stack(np.unravel_index(np.flatnonzero(voxel_mask), voxel_mask.shape)), image
    )


def find_label_corners(mask: sitk.Image) -> dict[int, np.ndarray]:
    """Return, for each label, the LPS centres of the eight corner voxels of its bounding box."""
    boxes = ndimage.find_objects(sitk.GetArrayViewFromImage(mask))
    return {
        label: np.array(
            [
                mask.TransformIndexToPhysicalPoint(corner[::-1])
                for corner in itertools.product(*[(extent.start, extent.stop - 1) for extent in box])
            ]
        )
        for label, box in enumerate(boxes, start=1)
        if box is not None
    }


def build_bounding_grid(
    corners: np.ndarray,
    mask: sitk.Image,
    image: sitk.Image,
    *,
    margin_mm: float = 0,
    spacing_mm: Spacing = SPACING_MM,
) -> Grid:
    """Return the grid that holds a mask's voxels between these corners, anchored at a voxel of the image."""
    axes = get_patient_axes(image)
    coordinates = np.linalg.solve(axes, corners.T).T
    anchor = find_nearest_voxel(image, axes @ coordinates.min(0))
    coordinates -= np.linalg.solve(axes, anchor)
    half_voxel = np.abs(axes.T @ np.reshape(mask.GetDirection(), (3, 3))) @ mask.GetSpacing() / 2
    first = np.ceil((coordinates.min(0) - half_voxel - margin_mm) / spacing_mm - 1e-3)
    last = np.floor((coordinates.max(0) + half_voxel + margin_mm) / spacing_mm + 1e-3)
    return Grid(
        anchor + axes @ (first * spacing_mm), axes, np.maximum(last - first + 1, 1).astype(int), spacing_mm
    )

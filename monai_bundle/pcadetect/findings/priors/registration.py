"""Registration of a prior to the current study: rigid, then affine with a smooth deformation for growth.

Both steps minimise, by Gauss-Newton iterations, one sum of squared differences over three channels: the
blurred gland mask, the blurred transition zone mask, and the T2's local contrast. Transforms map LPS points
of the current study to the prior.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from pcadetect.findings.comparison import Registration
from pcadetect.findings.zones import TRANSITION
from pcadetect.imaging.geometry import (
    compute_bounding_box,
    compute_voxel_ml,
    convert_indices_to_lps,
    convert_lps_to_indices,
    find_voxel_indices,
)

MAX_VOLUME_RATIO = 2.0
MIN_RIGID_DICE, MIN_DICE = 0.85, 0.88
"""MIN_RIGID_DICE is a fraction of the highest Dice that the two glands' volumes allow."""
MAX_ROTATION_DEGREES = 30.0
JACOBIAN_RANGE = (0.5, 2.0)
"""Of the local volume change within the gland, relative to its median."""
MIN_T2_CORRELATION = 0.5

_PIXEL_MM, _MARGIN_MM = 1.2, 12.0
_SAMPLE_COUNT = 5000
_CHANNEL_WEIGHTS = np.array([4.0, 2.0, 1.0])
_COARSE_BLUR_MM, _FINE_BLUR_MM, _MASK_BLUR_MM, _BACKGROUND_BLUR_MM = 2.5, 1.0, 2.0, 4.0
_MIN_INTERIOR_VALUE = 0.9
"""Of the blurred gland mask. All glands share the edge at the capsule, so the checks leave it out."""
_KNOTS_PER_AXIS = 4
_AFFINE_PENALTY, _KNOT_PENALTY = 3e-4, 6e-4
"""The cost of 1 mm² of displacement, relative to the mean squared difference of the channels."""
_MAX_ITERATIONS, _TOLERANCE_MM = 12, 0.05


@dataclass(frozen=True)
class Transform:
    """A rigid transform about `centre`, plus a displacement that is linear in `coefficients`."""

    centre: np.ndarray
    target: np.ndarray
    """The image of `centre` under the rigid part."""
    rotation: Rotation
    radius_mm: float
    """The scale of the displacement's basis functions."""
    coefficients: np.ndarray
    """[basis function, axis], in mm."""

    def compute_basis(self, points: np.ndarray) -> np.ndarray:
        """Return [point, basis function]: a constant, three linear terms, then Gaussians on a grid."""
        offsets = (points - self.centre) / self.radius_mm
        positions, step = np.linspace(-1, 1, _KNOTS_PER_AXIS, retstep=True)
        knots = np.array([*itertools.product(positions, repeat=3)])
        gaussians = np.exp(-cdist(offsets, knots, "sqeuclidean") / step**2)
        return np.column_stack([np.ones(len(points)), offsets, gaussians])

    def map_rigidly(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.rotation.as_matrix().T + self.target

    def map_points(self, points: np.ndarray) -> np.ndarray:
        return self.map_rigidly(points) + self.compute_basis(points) @ self.coefficients

    def invert_points(self, prior_points: np.ndarray) -> np.ndarray:
        """Return the current points that map to `prior_points`, by fixed-point iteration."""
        inverse = np.linalg.inv(self.rotation.as_matrix().T + self.coefficients[1:4] / self.radius_mm)
        points = np.tile(self.centre, (len(prior_points), 1))
        for _ in range(_MAX_ITERATIONS):
            points += (prior_points - self.map_points(points)) @ inverse
        return points

    def to_rigid_matrix(self) -> np.ndarray:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.rotation.as_matrix(), self.map_rigidly(np.zeros((1, 3)))[0]
        return matrix


class GlandRegion:
    """A study's masks and T2 around the gland, at about _PIXEL_MM. Without `t2`, only masks are compared."""

    def __init__(self, zones: sitk.Image, t2: sitk.Image | None) -> None:
        region = find_crop_region(sitk.GetArrayViewFromImage(zones) > 0, zones, _MARGIN_MM)
        self.zones = cropped = zones[region]
        factors = [max(1, round(_PIXEL_MM / spacing)) for spacing in zones.GetSpacing()]
        images = [cropped > 0, cropped == TRANSITION, *([] if t2 is None else [t2[region]])]
        images = [sitk.BinShrink(sitk.Cast(image, sitk.sitkFloat32), factors) for image in images]
        self.grid, self._arrays = images[0], [*map(sitk.GetArrayFromImage, images)]
        self.gland_points = convert_indices_to_lps(find_voxel_indices(self._arrays[0] >= 0.5), self.grid)
        self.volume_ml = float(self._arrays[0].sum()) * compute_voxel_ml(self.grid)
        self._masks = [self._blur(mask, _MASK_BLUR_MM) for mask in self._arrays[:2]]

    def compute_channels(self, blur_mm: float) -> np.ndarray:
        """Return [channel, slice, row, column]. Local contrast is independent of a coil's bias field."""
        if len(self._arrays) == len(self._masks):
            return np.stack(self._masks)
        t2 = self._blur(self._arrays[-1], blur_mm)
        contrast = t2 - self._blur(t2, _BACKGROUND_BLUR_MM)
        variance = self._blur(contrast**2, _BACKGROUND_BLUR_MM)
        return np.stack([*self._masks, contrast / np.sqrt(variance + 0.1 * variance.mean() + 1e-20)])

    def sample_points(self) -> np.ndarray:
        """Return reproducible random points in and just around the gland, off the voxel centres."""
        rng, indices = np.random.default_rng(0), find_voxel_indices(self._masks[0] > 0.02)
        indices = rng.choice(indices, _SAMPLE_COUNT) + rng.uniform(-0.5, 0.5, (_SAMPLE_COUNT, 3))
        return convert_indices_to_lps(indices, self.grid)

    def _blur(self, array: np.ndarray, sigma_mm: float) -> np.ndarray:
        sigmas = sigma_mm / np.array(self.grid.GetSpacing()[::-1])
        return ndimage.gaussian_filter(array, sigmas, mode="nearest", truncate=3)


class _Objective:
    """The differences between the two studies' channels at fixed points of the current study."""

    def __init__(self, current: GlandRegion, prior: GlandRegion, points: np.ndarray, blur_mm: float) -> None:
        self._grid, self._channels = prior.grid, prior.compute_channels(blur_mm)
        self._gradients = np.stack(np.gradient(self._channels, axis=(1, 2, 3)), axis=1)
        self.current_values = _interpolate(
            current.compute_channels(blur_mm), convert_lps_to_indices(points, current.grid)
        )

    def sample_prior(self, prior_points: np.ndarray) -> np.ndarray:
        return _interpolate(self._channels, convert_lps_to_indices(prior_points, self._grid))

    def linearise(self, prior_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's Gauss-Newton Hessian [point, 3, 3] and gradient [point, 3], in LPS."""
        indices = convert_lps_to_indices(prior_points, self._grid)
        residuals = _interpolate(self._channels, indices) - self.current_values
        index_gradients = np.stack([_interpolate(gradient, indices) for gradient in self._gradients])
        to_lps = np.linalg.inv(np.reshape(self._grid.GetDirection(), (3, 3)) * self._grid.GetSpacing())
        gradients = index_gradients.transpose(2, 0, 1)[..., ::-1] @ to_lps
        # Cauchy weights limit the pull of a lesion that has changed, or of a mistake in one mask.
        scales = _CHANNEL_WEIGHTS[: len(residuals), None] ** 2
        weights = scales / (1 + scales * residuals**2) * is_inside_grid(indices, self._grid) / len(indices)
        weighted = (gradients * weights.T[..., None]).transpose(0, 2, 1)
        return weighted @ gradients, (weighted @ residuals.T[..., None])[..., 0]


def register_glands(current: GlandRegion, prior: GlandRegion) -> tuple[Transform, Registration]:
    """Return the transform from `current` to `prior`, and its quality."""
    points, centre = current.sample_points(), current.gland_points.mean(axis=0)
    radius_mm = float(np.abs(points - centre).max(axis=0).mean())
    coefficients = np.zeros((4 + _KNOTS_PER_AXIS**3, 3))
    transform = Transform(
        centre, prior.gland_points.mean(axis=0), Rotation.identity(), radius_mm, coefficients
    )
    coarse, fine = (_Objective(current, prior, points, blur) for blur in (_COARSE_BLUR_MM, _FINE_BLUR_MM))
    transform = _fit_rigid(_fit_rigid(transform, coarse, points), fine, points)
    transform = _fit_deformation(_fit_deformation(transform, coarse, points), fine, points)
    return transform, _assess_registration(transform, current, prior, fine, points)


def _fit_rigid(transform: Transform, objective: _Objective, points: np.ndarray) -> Transform:
    for _ in range(_MAX_ITERATIONS):
        mapped = transform.map_rigidly(points)
        hessians, gradients = objective.linearise(mapped)
        lever_arms = (mapped - transform.target) / transform.radius_mm
        jacobians = np.empty((len(points), 3, 6))
        jacobians[..., :3], jacobians[..., 3:] = np.eye(3), np.cross(lever_arms[:, None], np.eye(3))
        rows = jacobians.reshape(-1, 6)
        hessian = rows.T @ (hessians @ jacobians).reshape(-1, 6) + _AFFINE_PENALTY * np.eye(6)
        step = -np.linalg.solve(hessian, rows.T @ gradients.ravel())
        rotation = Rotation.from_rotvec(step[3:] / transform.radius_mm) * transform.rotation
        transform = replace(transform, target=transform.target + step[:3], rotation=rotation)
        if np.abs(step).max() < _TOLERANCE_MM:
            break
    return transform


def _fit_deformation(transform: Transform, objective: _Objective, points: np.ndarray) -> Transform:
    basis, rigid_points = transform.compute_basis(points).astype(np.float32), transform.map_rigidly(points)
    coefficients, count = transform.coefficients.copy(), basis.shape[1]
    penalties = np.tile(np.where(np.arange(count) < 4, _AFFINE_PENALTY, _KNOT_PENALTY), 3)
    for _ in range(_MAX_ITERATIONS // 2):
        hessians, gradients = objective.linearise(rigid_points + basis @ coefficients)
        hessian = np.empty((3, count, 3, count))
        for row, column in itertools.combinations_with_replacement(range(3), 2):
            block = basis.T @ (basis * hessians[:, row, column, None].astype(np.float32))
            hessian[row, :, column] = hessian[column, :, row] = block
        gradient = (gradients.T @ basis).ravel() + penalties * coefficients.T.ravel()
        step = -np.linalg.solve(hessian.reshape(3 * count, -1) + np.diag(penalties), gradient)
        coefficients += step.reshape(3, count).T
        if np.abs(step).max() < _TOLERANCE_MM:
            break
    return replace(transform, coefficients=coefficients)


def _assess_registration(
    transform: Transform, current: GlandRegion, prior: GlandRegion, objective: _Objective, points: np.ndarray
) -> Registration:
    """A deformation can make unrelated outlines overlap, so the rigid fit and the T2 are judged too."""
    size = current.grid.GetSize()[::-1]
    indices = np.random.default_rng(0).uniform(-0.5, np.subtract(size, 0.5), (8 * _SAMPLE_COUNT, 3))
    probes = convert_indices_to_lps(indices, current.grid)
    current_gland = sample_labels(current.zones, probes) > 0
    rigid_dice, dice = (
        _compute_dice(current_gland, sample_labels(prior.zones, mapped) > 0)
        for mapped in (transform.map_rigidly(probes), transform.map_points(probes))
    )
    is_in_gland = objective.current_values[0] > _MIN_INTERIOR_VALUE
    inner_points, correlation = points[is_in_gland], None
    mapped = transform.map_points(inner_points)
    if len(objective.current_values) == len(_CHANNEL_WEIGHTS):
        contrasts = objective.current_values[-1, is_in_gland], objective.sample_prior(mapped)[-1]
        is_varying = all(contrast.std() > 0 for contrast in contrasts)
        correlation = round(float(np.corrcoef(contrasts)[0, 1]), 3) if is_varying else 0.0
    derivatives = [transform.map_points(inner_points + step) - mapped for step in np.eye(3)]
    jacobians = np.linalg.det(np.stack(derivatives, axis=1))
    low, high = np.percentile(jacobians, (1, 99)) / np.abs(np.median(jacobians))
    smaller_ml, larger_ml = sorted((current.volume_ml, prior.volume_ml))
    max_rigid_dice = 2 * smaller_ml / (smaller_ml + larger_ml)
    failures = {
        "gland_volume": larger_ml > MAX_VOLUME_RATIO * smaller_ml,
        "gland_overlap": dice < MIN_DICE or rigid_dice < MIN_RIGID_DICE * max_rigid_dice,
        "rotation": np.degrees(transform.rotation.magnitude()) > MAX_ROTATION_DEGREES,
        "deformation": not JACOBIAN_RANGE[0] <= low <= high <= JACOBIAN_RANGE[1],
        "t2_correlation": correlation is not None and correlation < MIN_T2_CORRELATION,
    }
    return Registration(
        problem=next((code for code, has_failed in failures.items() if has_failed), None),
        rigid_dice=rigid_dice,
        dice=dice,
        t2_correlation=correlation,
        rigid_matrix=transform.to_rigid_matrix().round(6).tolist(),
    )


def warp_labels(prior_labels: sitk.Image, transform: Transform, grid: sitk.Image) -> np.ndarray:
    """Return the prior's label map on `grid`. A lesion that falls between two slices keeps one voxel."""
    source, shape = sitk.GetArrayViewFromImage(prior_labels), grid.GetSize()[::-1]
    warped = np.zeros(shape, np.uint8)
    for label, box in enumerate(ndimage.find_objects(source), start=1):
        if box is None:
            continue
        voxels = np.argwhere(source[box] == label) + [side.start for side in box]
        corners = np.array([*itertools.product(*((side.start - 1, side.stop) for side in box))])
        points = convert_indices_to_lps(np.vstack([voxels.mean(axis=0), corners]), prior_labels)
        indices = np.rint(convert_lps_to_indices(transform.invert_points(points), grid)).astype(int)
        low, high = np.clip([indices.min(axis=0) - 1, indices.max(axis=0) + 2], 0, shape)
        candidates = np.indices(high - low).reshape(3, -1).T + low
        mapped = transform.map_points(convert_indices_to_lps(candidates, grid))
        inside = candidates[sample_labels(prior_labels, mapped) == label]
        warped[tuple((inside if len(inside) else indices[:1][is_inside_grid(indices[:1], grid)]).T)] = label
    return warped


def find_crop_region(mask: np.ndarray, grid: sitk.Image, margin_mm: float) -> tuple[slice, ...]:
    """Return the SimpleITK slices that bound `mask` with `margin_mm` around it."""
    slices, rows, columns = (int(np.ceil(margin_mm / spacing)) for spacing in grid.GetSpacing()[::-1])
    return compute_bounding_box(mask, (slices, rows, columns))[::-1]


def is_inside_grid(indices: np.ndarray, grid: sitk.Image) -> np.ndarray:
    return ((indices >= -0.5) & (indices < np.subtract(grid.GetSize()[::-1], 0.5))).all(axis=1)


def sample_labels(labels: sitk.Image, points: np.ndarray) -> np.ndarray:
    """Return the nearest voxel's label at each LPS point, and 0 outside the grid."""
    indices = convert_lps_to_indices(points, labels).T
    return ndimage.map_coordinates(sitk.GetArrayViewFromImage(labels), indices, order=0, mode="grid-constant")


def _interpolate(arrays: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.stack([ndimage.map_coordinates(array, indices.T, order=1, mode="nearest") for array in arrays])


def _compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    return round(float(2 * (first & second).sum() / (first.sum() + second.sum())), 3)

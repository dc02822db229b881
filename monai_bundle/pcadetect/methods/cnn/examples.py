"""Cohort rows as the slice images that `pradhc`, `deep-stack` and `fuzzy-knn` score and train on."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import SimpleITK as sitk
from pydantic import Field
from scipy import ndimage

from pcadetect.datasets.class_directories import is_slice_image, read_slice_image
from pcadetect.datasets.cohort import Case
from pcadetect.evaluation.examples import Examples, to_object_array
from pcadetect.features.grids import get_voxel_centres
from pcadetect.features.patches import Scan
from pcadetect.features.texture import FeatureExtractionError
from pcadetect.imaging.geometry import resample_image
from pcadetect.methods.case_scans import ScanReader, get_scan_key, is_t2_equalised, read_case_lesions
from pcadetect.methods.config import MethodConfig, Sequences
from pcadetect.methods.example_loading import Example, load_examples
from pcadetect.request import Point
from pcadetect.transforms import slice_images
from pcadetect.transforms.grid import SLICE_MM

_MIN_NEGATIVE_DISTANCE = 2
"""A slice is negative when it lies at least this many slices from any cancer."""
_POINT_RADIUS_MM = 4.0
"""A finding's label applies within this distance of its point."""
_UNCERTAIN_MARGIN_MM = 6.0
"""Pixels this close to a cancer are neither positive nor negative."""


class TrainingSample(NamedTuple):
    image: np.ndarray
    label: int
    regions: np.ndarray | None = None
    """[3, row, column], Boolean: significant cancer, a non-significant finding, and any other tissue."""
    gland: np.ndarray | None = None


class ImageConfig(MethodConfig):
    task: Literal["significant", "grade"] = "significant"
    sequences: Sequences = ("t2",)
    centre: Literal["gland", "finding", "picture"] = "gland"
    """64 mm around the gland, `width_mm` around a finding's point, or the whole of a PNG or JPEG."""
    width_mm: int = Field(32, ge=12, le=32)
    adjacent_slices: bool = True
    """Whether a finding's patches include the slices about 3 mm above and below it."""
    scaling: Literal["slice", "gland"] = "slice"
    """Grey values span each slice's own percentiles, or one window that follows the gland's median."""
    size: int = Field(224, ge=32, le=512)
    """The width and height of the network's input, in pixels."""


@dataclass(frozen=True, eq=False)
class SliceInput:
    """One example's input: the images whose scores make its prediction, and its scan's training samples."""

    views: np.ndarray
    focus: tuple[float, float] | None = None
    """A finding's position in an image of the gland, as fractions of the height and the width."""
    whole_study: bool = False
    """Whether the views' scores are pooled by their maximum instead of their mean."""
    training_samples: Sequence[TrainingSample] = ()
    glands: Sequence[np.ndarray | None] = ()
    """The gland's mask in each of `views`, if they are whole slices."""


class GlandSlices:
    """Every slice of a scan, in a window around the gland."""

    def __init__(self, scan: Scan, config: ImageConfig) -> None:
        self._images, first = scan.images, next(iter(scan.images.values()))
        self._windows = _compute_windows(scan, config)
        mask = scan.gland if scan.zones is None else scan.zones
        inside = (
            np.empty((0, 3))
            if mask is None
            else get_voxel_centres(mask, sitk.GetArrayViewFromImage(mask) > 0)
        )
        middle = first.TransformContinuousIndexToPhysicalPoint([(size - 1) / 2 for size in first.GetSize()])
        centre = (inside.min(0) + inside.max(0)) / 2 if len(inside) else np.array(middle)
        self.grid = slice_images.build_window_grid(first, centre, keep_inside=True)
        self.gland = self.sample_mask(mask)
        self.gland_slice_indices = _list_slice_indices(self.gland)

    def sample_mask(self, mask: sitk.Image | None) -> np.ndarray:
        """Return `mask` on the grid, as [slice, row, column]. None is an empty mask."""
        if mask is None:
            return np.zeros(self.grid.GetSize()[::-1], dtype=bool)
        return sitk.GetArrayFromImage(resample_image(mask, self.grid, is_label_map=True)) > 0

    def draw_discs(self, points: Sequence[Point]) -> np.ndarray:
        """Return a mask on the grid with a disc around each of `points`, in its own slice."""
        mask, (rows, columns) = self.sample_mask(None), np.indices(self.grid.GetSize()[1::-1])
        for column, row, slice_index in map(self.grid.TransformPhysicalPointToIndex, points):
            if 0 <= slice_index < len(mask):
                distance_mm = np.hypot(rows - row, columns - column) * slice_images.PIXEL_MM
                mask[slice_index] |= distance_mm <= _POINT_RADIUS_MM
        return mask

    def get_slice_index(self, point: Sequence[float]) -> int:
        return self.grid.TransformPhysicalPointToIndex(list(point))[2]

    def extract_images(self, slice_indices: Sequence[int]) -> np.ndarray:
        low = min(slice_indices)
        grid = self.grid[:, :, low : max(slice_indices) + 1]
        images = slice_images.extract_slice_images(grid, self._images, self._windows)
        return images[np.subtract(slice_indices, low)]

    def extract_at_point(self, point: np.ndarray) -> SliceInput:
        """Return the slice through `point`."""
        _check_inside(self._images, point)
        column, row, _ = np.array(self.grid.TransformPhysicalPointToContinuousIndex(point.tolist()))
        focus = row / (slice_images.GLAND_PIXELS - 1), column / (slice_images.GLAND_PIXELS - 1)
        if not all(-0.05 <= fraction <= 1.05 for fraction in focus):
            raise FeatureExtractionError("the point lies outside the 64 mm that the model sees")
        return SliceInput(self.extract_images([self.get_slice_index(point.tolist())]), focus)


def extract_finding_views(scan: Scan, point: np.ndarray, config: ImageConfig) -> SliceInput:
    """Return a patch around `point` in its slice and, with `config.adjacent_slices`, above and below it."""
    _check_inside(scan.images, point)
    thinnest = min(scan.images.values(), key=lambda image: min(image.GetSize()))
    grid = slice_images.build_window_grid(thinnest, point, keep_inside=False)
    slice_index, step = (
        grid.TransformPhysicalPointToIndex(point.tolist())[2],
        max(round(SLICE_MM / grid.GetSpacing()[2]), 1),
    )
    reach = step if config.adjacent_slices else 0
    first = slice_index - reach if slice_index >= reach else slice_index
    window_images = slice_images.extract_slice_images(
        grid[:, :, first : slice_index + reach + 1 : step], scan.images, _compute_windows(scan, config)
    )
    pixels = round(config.width_mm / slice_images.PIXEL_MM) + 1
    return SliceInput(slice_images.crop_centre(window_images, pixels).copy())


def read_image_examples(cases: Sequence[Case], config: ImageConfig, *, labelled: bool) -> Examples:
    """Return a row for each finding or image file. A labelled study with masks gives one for each slice."""
    scans = ScanReader(config.sequences, anatomy=True)
    points: defaultdict[object, dict[bool, list[Point]]] = defaultdict(lambda: {False: [], True: []})
    for case, label in zip(cases, config.read_labels(cases) if labelled else (), strict=False):
        if label is not None and case.point:
            points[get_scan_key(case)][label > 0].append(case.point)

    def read_case(case: Case, label: int | None) -> list[Example]:
        if is_slice_image(case) != (config.centre == "picture"):
            raise FeatureExtractionError("a model is either for PNG and JPEG pictures or for volumes")
        if "t2" in config.sequences and is_t2_equalised(case):
            raise FeatureExtractionError("the T2 was equalised, which a run's is not")
        if is_slice_image(case):
            assert case.t2
            views = slice_images.scale_to_uint8(read_slice_image(case.t2, config.size))[None, None]
            return [Example(_add_training_samples(SliceInput(views), label), label, hash_slice_image(views))]
        scan, _, digest = scans.read(case)
        return [
            Example(*row, digest)
            for row in _build_scan_rows(case, label, scan, config, points[get_scan_key(case)])
        ]

    return load_examples(cases, config, read_case, labelled=labelled)


def expand_training_samples(examples: Examples) -> Examples:
    """Return a row for each distinct training sample of `examples`."""
    samples = {
        (hash_slice_image(sample.image), sample.label): (row, sample)
        for row, slice_input in enumerate(examples.inputs)
        for sample in slice_input.training_samples
    }.values()
    return replace(
        examples.take(np.array([row for row, _ in samples], dtype=int)),
        inputs=to_object_array([_to_slice_input(sample) for _, sample in samples]),
        labels=np.array([sample.label for _, sample in samples], dtype=int),
    )


def hash_slice_image(image: np.ndarray) -> str:
    """Return the SHA-256 of the image's shape and pixels."""
    return hashlib.sha256(repr(image.shape).encode() + image.tobytes()).hexdigest()


def _compute_windows(scan: Scan, config: ImageConfig) -> dict[str, slice_images.Window]:
    if config.scaling == "slice":
        return {"adc": (0, slice_images.ADC_WINDOW_MAX)}
    return slice_images.compute_gland_windows(scan.images, scan.gland if scan.zones is None else scan.zones)


def _to_slice_input(sample: TrainingSample) -> SliceInput:
    return SliceInput(sample.image[None], training_samples=[sample], glands=[sample.gland])


def _add_training_samples(slice_input: SliceInput, label: int | None) -> SliceInput:
    return (
        slice_input
        if label is None
        else replace(
            slice_input, training_samples=[TrainingSample(view, label) for view in slice_input.views]
        )
    )


def _build_scan_rows(
    case: Case, label: int | None, scan: Scan, config: ImageConfig, points: Mapping[bool, list[Point]]
) -> list[tuple[SliceInput, int | None]]:
    if config.centre == "finding":
        if case.point is None:
            raise FeatureExtractionError("the case has no point")
        views = extract_finding_views(scan, np.array(case.point), config)
        return [(_add_training_samples(views, label), label)]
    slices = GlandSlices(scan, config)
    if case.point:
        slice_input = slices.extract_at_point(np.array(case.point))
    elif slices.gland_slice_indices:
        indices = slices.gland_slice_indices
        slice_input = SliceInput(
            slices.extract_images(indices), whole_study=True, glands=[*slices.gland[indices]]
        )
    else:
        raise FeatureExtractionError("the case has neither a point nor a gland")
    if label is None or config.label or config.task != "significant":
        return [(_add_training_samples(slice_input, label), label)]
    samples = _label_slices(case, label, scan, slices, points)
    if case.point:
        return [(replace(slice_input, training_samples=samples), label)]
    return [(_to_slice_input(sample), sample.label) for sample in samples]


def _label_slices(
    case: Case, label: int, scan: Scan, slices: GlandSlices, points: Mapping[bool, list[Point]]
) -> list[TrainingSample]:
    """A slice is positive if it intersects a significant lesion, and negative if it is far from any.

    `points` has the scan's findings, by whether they are significant.
    """
    mask = slices.sample_mask(read_case_lesions(case, scan))
    mask_indices = _list_slice_indices(mask)
    # A lesion mask of a patient with no significant row means that the label sources disagree.
    cancer = slices.draw_discs(points[True]) | (mask & bool(label or points[True]))
    positive = set(_list_slice_indices(cancer))
    if label and not positive:
        raise FeatureExtractionError(
            "the cancer has neither an outline nor a point, so no slice can be labelled"
        )
    gland = {*slices.gland_slice_indices, *([slices.get_slice_index(case.point)] if case.point else ())}
    negative = {
        slice_index
        for slice_index in gland
        if all(
            abs(slice_index - lesion_index) >= _MIN_NEGATIVE_DISTANCE
            for lesion_index in {*positive, *mask_indices}
        )
    }
    slice_indices = sorted(positive | negative)
    views = list(slices.extract_images(slice_indices)) if slice_indices else []
    non_significant = slices.draw_discs(points[False])
    return [
        TrainingSample(
            view,
            int(index in positive),
            _build_regions(cancer[index], non_significant[index]),
            slices.gland[index],
        )
        for view, index in zip(views, slice_indices, strict=True)
    ]


def _build_regions(cancer: np.ndarray, non_significant: np.ndarray) -> np.ndarray:
    is_negative = ~cancer
    if cancer.any():
        is_negative = ndimage.distance_transform_edt(~cancer, slice_images.PIXEL_MM) > _UNCERTAIN_MARGIN_MM
    return np.stack([cancer, is_negative & non_significant, is_negative & ~non_significant])


def _list_slice_indices(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask.any(axis=(1, 2))).tolist()


def _check_inside(images: Mapping[str, sitk.Image], point: np.ndarray) -> None:
    for image in images.values():
        index, size = (
            np.array(image.TransformPhysicalPointToContinuousIndex(point.tolist())),
            np.array(image.GetSize()),
        )
        if (index < -0.5).any() or (index >= size - 0.5).any():
            raise FeatureExtractionError(
                "the point lies outside the images (points are LPS millimetres, not RAS)"
            )
        if np.sort(size * image.GetSpacing())[1] < slice_images.FINDING_PIXELS * slice_images.PIXEL_MM:
            raise FeatureExtractionError("the image is narrower than the 32 mm that the model sees")

"""A simulated follow-up of a study: planted lesions, then rigid and smooth motion, growth, bias and noise."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from pcadetect.imaging.geometry import (
    compute_distance_map,
    convert_indices_to_lps,
    create_image_like,
    reorient_image,
)
from scipy import ndimage
from scipy.spatial.transform import Rotation

SEQUENCES = ("t2", "adc", "hbv")
RADII_MM = {"grows": (5.0, 6.3), "shrinks": (6.3, 5.0), "appears": (0, 5.5), "vanishes": (5.5, 0)}
"""In the prior and in the current study. 6.3 mm gives twice the volume of 5 mm."""
EXPECTED_STATUSES = {
    "grows": "continued",
    "shrinks": "continued",
    "appears": "new",
    "vanishes": "no_longer_seen",
}


@dataclass
class Scan:
    """Images and masks on one grid in LPS order, by the name of their Request field."""

    images: dict[str, sitk.Image]

    @classmethod
    def from_result(cls, directory):
        files = {name: f"{name}.nrrd" for name in SEQUENCES} | {
            name: f"{name}.seg.nrrd" for name in ("zones", "lesions")
        }
        return cls({name: reorient_image(sitk.ReadImage(directory / file)) for name, file in files.items()})

    def get_array(self, name):
        return sitk.GetArrayFromImage(self.images[name])

    def write(self, directory, names=(*SEQUENCES, "zones", "lesions")):
        """Return the paths of the images `names`, as arguments of a Request."""
        directory.mkdir(parents=True, exist_ok=True)
        for name in names:
            sitk.WriteImage(
                create_image_like(self.get_array(name), self.images[name]), directory / f"{name}.nrrd"
            )
        return {name: directory / f"{name}.nrrd" for name in names}


def choose_sites(scan, count, rng):
    """Return up to `count` LPS points 4 mm or more inside the gland, away from lesions and each other."""
    grid = scan.images["zones"]
    depths = sitk.SignedMaurerDistanceMap(grid > 0, True, False, True)
    candidates = rng.permutation(
        convert_indices_to_lps(np.argwhere(sitk.GetArrayViewFromImage(depths) >= 4), grid)
    )[:2000]
    for point in convert_indices_to_lps(np.argwhere(scan.get_array("lesions"))[::10], grid):
        candidates = candidates[np.linalg.norm(candidates - point, axis=1) > 10]
    sites = []
    while len(sites) < count and len(candidates):
        sites.append(candidates[0])
        candidates = candidates[np.linalg.norm(candidates - candidates[0], axis=1) > 16]
    return sites


def plant_lesions(scan, spheres):
    """Return `scan` with a sphere of restricted diffusion for each label's (LPS centre, radius in mm)."""
    arrays = {name: scan.get_array(name) for name in scan.images}
    gland = arrays["zones"] > 0
    values = {
        "t2": 0.55 * np.median(arrays["t2"][gland]),
        "adc": 650,
        "hbv": 2.2 * np.median(arrays["hbv"][gland]),
    }
    for label, (centre, radius) in spheres.items():
        if radius:
            distances = compute_distance_map(tuple(centre), scan.images["t2"])
            is_near = distances < radius + 1
            coverage = np.minimum((radius + 1 - distances[is_near]) / 2, 1)
            for name, value in values.items():
                arrays[name][is_near] += coverage * (value - arrays[name][is_near])
            arrays["lesions"][distances <= radius] = label
    return Scan({name: create_image_like(array, scan.images["t2"]) for name, array in arrays.items()})


def create_motion(scan, rng):
    """Return a transform from the follow-up to `scan`.

    It turns by up to 10°, shifts by up to 8 mm along x and y and 4 mm along z, grows the gland by up
    to 12% in volume, and deforms it smoothly by about 1.5 mm.
    """
    grid = scan.images["zones"]
    centre = convert_indices_to_lps(np.argwhere(scan.get_array("zones")).mean(axis=0), grid)
    axis = rng.normal(size=3)
    rotation = Rotation.from_rotvec(axis / np.linalg.norm(axis) * rng.uniform(3, 10), degrees=True)
    matrix = rotation.as_matrix() / rng.uniform(1, 1.12) ** (1 / 3)
    affine = sitk.AffineTransform(matrix.ravel(), rng.uniform(-1, 1, 3) * (8, 8, 4), centre)
    vectors = ndimage.gaussian_filter(rng.normal(size=(25, 25, 25, 3)), (2, 2, 2, 0), mode="wrap")
    field = sitk.GetImageFromArray(vectors / np.linalg.norm(vectors, axis=-1).mean() * 1.5, isVector=True)
    field.SetSpacing([10] * 3)
    field.SetOrigin(centre - 120)
    return sitk.CompositeTransform([affine, sitk.DisplacementFieldTransform(field)])


def move_scan(scan, motion, rng):
    """Return `scan` as acquired again: moved, with new noise, and another gain and coil bias on the T2."""
    grid, images = scan.images["t2"], {}
    gland = scan.get_array("zones") > 0
    for name, image in scan.images.items():
        interpolator = sitk.sitkLinear if name in SEQUENCES else sitk.sitkNearestNeighbor
        moved = sitk.Resample(
            image, grid, motion, interpolator, useNearestNeighborExtrapolator=name in SEQUENCES
        )
        array = sitk.GetArrayFromImage(moved)
        if name in SEQUENCES:
            noise = (
                0.05 * np.median(scan.get_array(name)[gland]) * rng.standard_normal(array.shape, np.float32)
            )
            array = np.where(array > 0, np.abs(array + noise), 0)
        if name == "t2":
            array *= rng.uniform(0.7, 1.4) * np.linspace(0.8, 1.2, array.shape[1], dtype=np.float32)[:, None]
        images[name] = create_image_like(array, grid)
    return Scan(images)


def simulate_pair(scan, scenarios, rng):
    """Return the prior, the follow-up, and the scenario of each planted label.

    A small gland can lack the room for the last of `scenarios`.
    """
    first_label = int(scan.get_array("lesions").max()) + 1
    sites = choose_sites(scan, len(scenarios), rng)
    planted = dict(enumerate(zip(scenarios, sites, strict=False), start=first_label))
    prior, current = (
        plant_lesions(scan, {label: (site, RADII_MM[name][visit]) for label, (name, site) in planted.items()})
        for visit in (0, 1)
    )
    return (
        prior,
        move_scan(current, create_motion(scan, rng), rng),
        {label: name for label, (name, _) in planted.items()},
    )

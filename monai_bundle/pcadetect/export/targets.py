"""The non-DICOM exports for biopsy planning: the target table and STL surfaces."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pcadetect.contract.targets import Rgb
from pcadetect.datasets.tables import write_csv
from pcadetect.export.context import ExportContext
from pcadetect.export.plan import list_targets
from pcadetect.export.report.impression import format_impression
from pcadetect.export.report.slice_images import COLOURS
from pcadetect.findings.gland import GlandShape
from pcadetect.findings.result import Lesion
from pcadetect.imaging.geometry import compute_bounding_box, convert_indices_to_lps, find_voxel_indices

_COLUMNS = (
    "name",
    "id",
    "x_lps_mm",
    "y_lps_mm",
    "z_lps_mm",
    "side",
    "sectors",
    "pirads",
    "index_lesion",
    "size_mm",
    "volume_ml",
    "probability",
    "note",
    "bilateral",
    "colour",
)
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def write_targets(context: ExportContext, path: Path) -> None:
    """Write a row for each target. With none, write the impression: an empty table reads as negative."""
    rows = []
    for lesion, name, colour in list_targets(context):
        cells = (
            name,
            lesion.id,
            *_compute_target_point(_get_target_mask(context, lesion), context.labels),
            lesion.side,
            "; ".join(lesion.sectors),
            lesion.pirads,
            "yes" if lesion.id == context.result.index_lesion else None,
            lesion.get_size_mm(context.get_entry(lesion)),
            lesion.volume_ml if lesion.outlined else None,
            lesion.probability,
            _describe_caveats(context, lesion),
            "yes" if lesion.bilateral else "no",
            f"#{bytes(colour).hex()}",
        )
        rows.append(dict(zip(_COLUMNS, cells, strict=True)))
    if not rows:
        rows.append({"name": context.result.mark_if_draft(f"No target. {format_impression(context)}")})
    write_csv(path, rows, _COLUMNS)


def _describe_caveats(context: ExportContext, lesion: Lesion) -> str:
    caveats = []
    if lesion.has_sectors_of_the_other_side:
        caveats.append("Check the side: the main sector is on the other one.")
    if lesion.get_size_mm(context.get_entry(lesion)) is None:
        caveats.append("Grown from a point, and not measured.")
    return " ".join(caveats)


def _get_target_mask(context: ExportContext, lesion: Lesion) -> np.ndarray:
    """Return the lesion's mask or, if it is bilateral, the part on its main side."""
    mask = context.get_lesion_mask(lesion)
    if lesion.bilateral:
        voxels = find_voxel_indices(mask)
        is_left = GlandShape(context.zones).measure_midline_offsets(voxels) > 0
        mask[tuple(voxels[is_left != (lesion.side == "left")].T)] = False
    return mask


def _compute_target_point(mask: np.ndarray, grid: sitk.Image) -> list[float]:
    """Return the centroid or, if that is outside `mask`, the nearest voxel, in LPS millimetres."""
    voxels = find_voxel_indices(mask)
    centre = voxels.mean(axis=0)
    if not mask[tuple(centre.round().astype(int))]:
        centre = voxels[np.linalg.norm((voxels - centre) * grid.GetSpacing()[::-1], axis=1).argmin()]
    return convert_indices_to_lps(centre, grid).round(2).tolist()


def write_surfaces(context: ExportContext, output_directory: Path) -> None:
    """Write the gland and each target as binary STL, in LPS millimetres."""
    output_directory.mkdir()
    surfaces = [(context.result.mark_if_draft("Prostate"), context.gland, COLOURS["PZ"])]
    surfaces += [
        (name, context.get_lesion_mask(lesion), colour) for lesion, name, colour in list_targets(context)
    ]
    for name, mask, colour in surfaces:
        triangles = _triangulate_mask(mask, context.zones)
        triangles["attributes"] = _encode_facet_colour(colour)
        # 3D Slicer takes the coordinate system from these words in the header.
        header = f"{name}; PcaDetection; mm; SPACE=LPS".encode().ljust(80)
        count = len(triangles).to_bytes(4, "little")
        (output_directory / f"{name.replace(' ', '-')}.stl").write_bytes(header + count + triangles.tobytes())


def _encode_facet_colour(colour: Rgb) -> int:
    """STL has no standard for colour. This is VisCAM's: a validity bit, then five bits of each channel."""
    red, green, blue = (channel >> 3 for channel in colour)
    return 1 << 15 | red << 10 | green << 5 | blue


def _triangulate_mask(mask: np.ndarray, grid: sitk.Image) -> np.ndarray:
    from skimage.measure import marching_cubes

    box = compute_bounding_box(mask)
    solid = np.pad(mask[box], 1).astype(np.float32)
    # The blur removes staircase artefacts, and cannot move the surface past any voxel's centre.
    field = 0.55 * solid + 0.45 * ndimage.gaussian_filter(solid, (0, 1, 1))
    points, faces, *_ = marching_cubes(field, 0.5)
    corners = convert_indices_to_lps(points + [axis_range.start - 1 for axis_range in box], grid)[faces]
    # STL orders vertices anticlockwise, seen from outside.
    if np.linalg.det(corners - corners.mean(axis=(0, 1))).sum() < 0:
        corners = corners[:, ::-1]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles = np.zeros(len(corners), _TRIANGLE)
    triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    triangles["corners"] = corners
    return triangles

"""NIfTI, NRRD and MHA files, checked as they are read."""

import math
import re
import zlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pcadetect.errors import InputError
from pcadetect.imaging import limits
from pcadetect.imaging.axes import correct_axes
from pcadetect.imaging.geometry import create_image_like
from pcadetect.imaging.image_io import open_image
from pcadetect.imaging.volumes.nifti import prepare_nifti

_FORMATS = {
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}


def read_volume(path: Path) -> sitk.Image:
    """Read one 3D image as float32, in the file's own axis order."""
    frames = read_frames(path)
    if len(frames) > 1:
        raise InputError(
            f"{path} holds {len(frames)} volumes or colour channels, where one is needed. "
            "Give a single 3D image, or give a multi-b series with --dwi."
        )
    return frames[0]


def read_frames(path: Path) -> list[sitk.Image]:
    """Read the 3D float32 volumes of a 3D or 4D file."""
    return read_frames_and_header(path)[0]


def read_frames_and_header(path: Path) -> tuple[list[sitk.Image], dict[str, str]]:
    """Read the 3D float32 volumes of a file, and apart from them its header, which can name the patient."""
    image = read_image(path)
    header = get_header(image)
    return _convert_to_float_frames(image, path), header


def convert_to_volume(image: sitk.Image, name: str) -> sitk.Image:
    """Check an image in memory as a file is checked, and return a float32 copy. Errors call it `name`."""
    if not isinstance(image, sitk.Image):
        raise InputError(f"{name} is a {type(image).__name__}, and must be a SimpleITK image.")
    limits.check_voxel_count(Path(name), image.GetNumberOfPixels())
    if image.GetSpacing() == (1, 1, 1) and not any(image.GetOrigin()):
        raise InputError(
            f"{name} has the default spacing and origin of an image made from an array, so its size, left "
            "and right are unknown. Set its spacing, origin and direction."
        )
    volume, *others = _convert_to_float_frames(sitk.Image(image), Path(name))
    if others:
        raise InputError(f"{name} holds {len(others) + 1} volumes or colour channels, where one is needed.")
    return volume


def _convert_to_float_frames(image: sitk.Image, path: Path) -> list[sitk.Image]:
    frames = [sitk.Cast(frame, sitk.sitkFloat32) for frame in split_frames(image, path)]  # drops the header
    return [_replace_non_finite(frame) for frame in frames]  # the cast can overflow


def get_header(image: sitk.Image) -> dict[str, str]:
    """Return the metadata with ASCII keys. A key that is not UTF-8 makes SimpleITK abort the process."""
    return {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.isascii()}


def _replace_non_finite(image: sitk.Image) -> sitk.Image:
    """Set NaN and infinity to 0, no signal, as ITK does for NIfTI files only."""
    array = sitk.GetArrayViewFromImage(image)
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return image
    return create_image_like(np.nan_to_num(array, posinf=0, neginf=0), image)


def read_image(path: Path) -> sitk.Image:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the path.")
    image_io = next((io for suffix, io in _FORMATS.items() if path.name.lower().endswith(suffix)), None)
    if image_io is None:
        raise InputError(
            f"{path} is not a NIfTI, NRRD or MHA file. Its name must end in {', '.join(_FORMATS)}."
        )
    try:
        with prepare_nifti(path) if image_io == "NiftiImageIO" else nullcontext(path) as readable_path:
            reader = open_image(readable_path, image_io)
            limits.check_voxel_count(path, math.prod(reader.GetSize()) * reader.GetNumberOfComponents())
            if (
                image_io != "NiftiImageIO"
                and reader.GetDimension() > 2
                and not _has_orientation(path, reader)
            ):
                raise InputError(
                    f"{path} has no patient orientation in its header, so left and right are unknown. "
                    "Convert it again from DICOM, with its orientation."
                )
            return reader.Execute()
    except (RuntimeError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read: it is damaged or cut short. Export or copy it again."
        ) from error


def _has_orientation(path: Path, reader: sitk.ImageFileReader) -> bool:
    """ITK assumes LPS axes if an NRRD or MHA header has no orientation."""
    if reader.GetImageIO() == "NrrdImageIO":
        return reader.HasMetaDataKey("NRRD_space")
    with path.open("rb") as stream:
        return bool(re.search(rb"(?m)^(TransformMatrix|Orientation|Rotation)\s*=", stream.read(65_536)))


def split_frames(image: sitk.Image, path: Path) -> list[sitk.Image]:
    """Split `image` into 3D scalar images, with perpendicular axes and 0 for NaN and infinity."""
    if image.GetDimension() not in (3, 4) or "complex" in image.GetPixelIDTypeAsString():
        raise InputError(
            f"{path} is not a 3D magnitude image with a position in the patient. Export it as one."
        )
    if image.GetNumberOfComponentsPerPixel() > 1 or "vector" in image.GetPixelIDTypeAsString():
        images = [
            sitk.VectorIndexSelectionCast(image, i) for i in range(image.GetNumberOfComponentsPerPixel())
        ]
    else:
        images = [image]
    if image.GetDimension() == 4:
        images = [component[:, :, :, i] for component in images for i in range(image.GetSize()[3])]
    first = images[0]
    extent = np.multiply(first.GetSize(), first.GetSpacing())
    if not np.isfinite([*extent, *first.GetOrigin()]).all() or extent.max() > limits.MAX_EXTENT_MM:
        raise InputError(
            f"{path} spans {extent.max():.0f} mm; the limit is {limits.MAX_EXTENT_MM}. "
            "Correct the voxel size in its header."
        )
    axes = np.reshape(first.GetDirection(), (3, 3)) * first.GetSpacing()
    if correction := correct_axes(path, axes, first.GetSpacing(), first.GetSize()):
        direction, origin_shift = correction
        origin = first.GetOrigin() + origin_shift
        for frame in images:
            frame.SetDirection(direction.ravel().tolist())
            frame.SetOrigin(origin.tolist())
    return [_replace_non_finite(frame) for frame in images]

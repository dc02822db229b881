"""Ties a T2 volume file to the DICOM series that a viewer loaded it from."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from pcadetect.errors import InputError
from pcadetect.imaging.acquired import AcquiredImages
from pcadetect.imaging.dicom.files import open_study_files
from pcadetect.imaging.dicom.load import load_selected_series, open_series_selection
from pcadetect.imaging.dicom.series import index_series
from pcadetect.imaging.geometry import get_orientation_code, reorient_image
from pcadetect.request import DicomSeries, Source

_TOLERANCE_MM = 0.05


def attach_dicom_source(acquired: AcquiredImages, series: DicomSeries) -> AcquiredImages:
    """Return `acquired` with the identity of `series` and, if the T2 still has its grid, with its origin.

    DICOM objects for a T2 that was cropped, resampled or moved would not lie on the referenced images.
    """
    source = Source(files=series.files, t2_series=series.uid)
    try:
        with open_series_selection(source) as selection:
            original = load_selected_series(selection, source)
    except InputError:  # A viewer loads some series that cannot be referenced, such as one with uneven gaps.
        with open_study_files(series.files) as files:
            return replace(acquired, identity=index_series(files)[0].identity)
    acquired = replace(acquired, identity=original.identity, age=original.age, synthetic=original.synthetic)
    image = reorient_image(acquired.t2.image, get_orientation_code(original.t2.image))
    if not _have_same_grid(image, original.t2.image):
        return acquired
    return replace(acquired, t2=replace(original.t2, image=image), origin=original.origin)


def _have_same_grid(first: sitk.Image, second: sitk.Image) -> bool:
    corners = [[0, 0, 0], *np.diag(first.GetSize()).tolist()]
    positions = [
        [image.TransformIndexToPhysicalPoint(index) for index in corners] for image in (first, second)
    ]
    return first.GetSize() == second.GetSize() and np.allclose(
        positions[0], positions[1], rtol=0, atol=_TOLERANCE_MM
    )

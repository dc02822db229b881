"""A T2 volume file that a viewer loaded from a DICOM series."""

import pydicom
import pytest
import SimpleITK as sitk
from pcadetect.imaging.reader import read_study
from pcadetect.request import Source


@pytest.mark.parametrize("change", ["none", "flipped", "cropped", "slice missing"])
def test_the_origin_is_attached_only_on_the_series_grid_and_the_identity_always(demo_study, tmp_path, change):
    files = sorted(demo_study.glob("1-*"))
    expected = read_study(Source(files=files))
    image = {"flipped": sitk.DICOMOrient(expected.t2, "RAI"), "cropped": expected.t2[4:]}.get(
        change, expected.t2
    )
    sitk.WriteImage(image, tmp_path / "t2.nrrd")
    if change == "slice missing":
        del files[7]
    series = {"uid": pydicom.dcmread(files[0]).SeriesInstanceUID, "files": files}
    study = read_study(Source(t2=tmp_path / "t2.nrrd", t2_source=series))
    assert study.identity == expected.identity
    if change in ("none", "flipped"):
        assert (study.origin, study.inputs) == (expected.origin, expected.inputs)
        assert study.t2.GetDirection() == expected.t2.GetDirection()
    else:
        assert (study.origin, study.inputs["t2"].series_number) == (None, None)

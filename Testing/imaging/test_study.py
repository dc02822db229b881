import numpy as np
import SimpleITK as sitk
from pcadetect.imaging.study import Study, TimeSeries

VOLUME = sitk.Image(2, 2, 2, sitk.sitkFloat32)


def test_a_time_series_is_stored_by_name_and_is_not_a_volume():
    series = TimeSeries(np.zeros((2, 2, 2, 2)), VOLUME, acquisition=None)
    study = Study({"t2": VOLUME}).replace_images(dce=series)
    assert study.images["dce"] is series
    assert list(study.volumes) == ["t2"]


def test_removing_an_image_leaves_the_original_study_unchanged():
    study = Study({"t2": VOLUME, "adc": VOLUME})
    assert study.replace_images(adc=None).adc is None
    assert study.adc is VOLUME

"""New candidates are numbered by their final probability, and a number never changes."""

import numpy as np
import pytest
from pcadetect.imaging.geometry import compute_distance_map, create_image_like
from pcadetect.methods.significance.method import Significance
from pcadetect.request import Request
from pcadetect.stages import detection

pytestmark = pytest.mark.slow

PEAKS = {(14, 14, -1.5): 0.99, (-14, 14, -1.5): 0.95, (-8, -6, 6): 0.9}


def test_numbers_follow_the_final_rank_before_the_readers_entries_apply(
    analyser, demo_study, tmp_path, monkeypatch
):
    def predict_likelihood(adc, hbv, b_value, zones, *arguments):
        blobs = [peak * (compute_distance_map(centre, zones) < 4) for centre, peak in PEAKS.items()]
        return create_image_like(np.max(blobs, axis=0).astype(np.float32), zones)

    monkeypatch.setattr(detection, "predict_likelihood_image", predict_likelihood)
    # The final rank is the reverse of the detector's.
    monkeypatch.setattr(Significance, "combine_scores", lambda self, peak, radiomics: 1 - peak)
    result = analyser.run(
        Request(study=demo_study, output_dir=tmp_path / "out", scores={1: {"dwi": 4, "zone": "PZ"}})
    )
    assert [(lesion.id, lesion.pirads) for lesion in result.lesions] == [(1, 4), (2, None), (3, None)]
    centres = {lesion.id: lesion.center_lps_mm for lesion in result.lesions}
    assert np.allclose(list(centres.values()), list(PEAKS)[::-1], atol=1.5)

    monkeypatch.setattr(Significance, "combine_scores", lambda self, peak, radiomics: peak)
    result = analyser.run(Request(study=demo_study, output_dir=tmp_path / "out", overwrite=True))
    assert [lesion.id for lesion in result.lesions] == [3, 2, 1]
    assert {lesion.id: lesion.center_lps_mm for lesion in result.lesions} == centres

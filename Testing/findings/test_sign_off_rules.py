import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pcadetect.contract import pirads
from pcadetect.entries import LesionEntry
from pcadetect.errors import InputError
from pcadetect.findings.result import Lesion, Reading
from pcadetect.findings.sign_off_rules import find_sign_off_errors


def find_errors(*entries, coverage="complete", history=None, category=None, **findings):
    """Check a read with one accepted lesion of the left peripheral zone for each entry."""
    scores = {lesion_id: LesionEntry(**entry) for lesion_id, entry in enumerate(entries, start=1)}
    lesions = []
    for lesion_id, entry in scores.items():
        sectors = entry.sectors or ["left mid PZpl"]
        value, basis = pirads.compute_category(entry, entry.zone or pirads.get_sector_zone(sectors[0]))
        sizes = {"center_lps_mm": (0, 0, 0), "volume_ml": 1, "diameter_mm": 12, "adc_mean": None}
        location = {"side": "left", "zone": "PZ", "sectors": sectors}
        scoring = {"probability": None, "accepted": True, "pirads": value, "pirads_basis": basis}
        lesions.append(Lesion(id=lesion_id, **sizes, **location, **scoring))
    reading = Reading(history=history, pirads=category, scores=scores, findings={"reader": "A"} | findings)
    return [str(InputError(error)) for error in find_sign_off_errors(reading, lesions, coverage)]


@pytest.mark.parametrize(
    ("entries", "options"),
    [
        ([], {"category": 1}),
        ([], {"category": 3}),
        ([], {"category": 2, "nodes": "present", "bone": "present"}),  # Another primary tumour.
        ([], {"category": 1, "history": "5-ARI"}),
        ([], {"history": "prostatectomy"}),
        ([], {"history": "radiotherapy"}),
        ([], {"coverage": "incomplete"}),
        ([], {"coverage": "t2_only"}),
        ([{}], {"history": "prostatectomy"}),
        ([{}], {"history": "focal therapy"}),
        ([{"dwi": 4}], {"history": "focal therapy"}),
        ([{"dwi": 4}, {"dwi": 2}], {"category": 4}),
        ([{"dwi": 5, "extension": "present"}], {"seminal_vesicles": "present"}),
        ([{"dwi": 4}], {"coverage": "incomplete"}),
        ([{"t2": 4, "dwi": "X"}], {"coverage": "t2_only"}),
        ([{"t2": 2, "dwi": "X", "dce": "negative"}], {"coverage": "t2_only"}),
        ([{"t2": "X", "dwi": 4, "zone": "TZ"}], {}),
        ([{"dwi": 4, "sectors": "left mid PZpm, right mid PZpm"}], {}),
        ([{"dwi": 4, "zone": "PZ", "sectors": "US"}], {}),
        ([], {"pi_qual": 1}),
        ([], {"category": 2, "t_stage": "T2"}),  # Known from a biopsy, and not visible.
        ([{"dwi": 4}, {"dwi": 3}], {"index_lesion": 2}),
        ([{"dwi": 5, "extension": "equivocal"}], {"t_stage": "T2a"}),
        ([{"dwi": 5, "extension": "equivocal"}], {"t_stage": "T3a"}),
        ([{"dwi": 5, "extension": "present"}], {"t_stage": "T3a", "left_bundle": "present"}),
        ([{"dwi": 5}], {"t_stage": "T4", "seminal_vesicles": "present", "bladder_neck": "present"}),
        ([{}], {"history": "radiotherapy", "t_stage": "T3b", "index_lesion": 1}),
    ],
)
def test_a_consistent_read_can_be_signed(entries, options):
    assert find_errors(*entries, **options) == []


@pytest.mark.parametrize(
    ("entries", "options", "expected"),
    [
        ([], {"category": 1, "reader": " - "}, "Name the reader"),
        ([], {}, "no PI-RADS category"),
        ([], {"history": "5-ARI"}, "no PI-RADS category"),
        ([{}], {}, "Lesion 1 has no PI-RADS category"),
        ([{}], {"category": 4}, "Lesion 1 has no PI-RADS category"),
        ([{}], {"coverage": "t2_only"}, "Lesion 1 has no PI-RADS category"),
        ([{"t2": "X", "dwi": 4, "sectors": "left mid AS"}], {}, "choose the zone"),
        ([], {"category": 1, "seminal_vesicles": "present"}, "seminal vesicle invasion is present"),
        ([], {"category": 1, "seminal_vesicles": "equivocal"}, "seminal vesicle invasion is equivocal"),
        ([{"dwi": 2}], {"seminal_vesicles": "present"}, "PI-RADS 2, and seminal vesicle"),
        ([{"dwi": 4}, {"dwi": 2, "extension": "present"}], {}, "Lesion 2 is PI-RADS 2, and its extension"),
        ([], {"category": 1, "coverage": "t2_only"}, "whole gland was assessed"),
        ([], {"category": 2, "coverage": "incomplete"}, "whole gland was assessed"),
        ([{"dwi": 1}], {"coverage": "incomplete"}, "whole gland was assessed"),
        ([{"dwi": 4}], {"coverage": "t2_only"}, "no diffusion images"),
        ([], {"category": 2, "history": "prostatectomy"}, "does not apply"),
        ([{"dwi": 4}], {"history": "prostatectomy"}, "does not apply"),
        ([], {"category": 1, "history": "radiotherapy"}, "after radiotherapy"),
        ([], {"category": 5}, "no accepted lesion"),
        ([{"dwi": 4}], {"category": 1}, "scores give 4"),
        ([{"dwi": 3}], {"category": 5}, "scores give 3"),
        ([{"t2": 5, "dwi": "X"}], {"category": 1}, "an accepted lesion has no category"),
        ([{"dwi": 4, "sectors": "right mid PZpm, left mid PZpm"}], {}, "other side"),
        ([{"dwi": 4, "zone": "PZ", "sectors": "US, right apex PZpm"}], {}, "other side"),
        ([{"dwi": 4}], {"index_lesion": 2}, "Lesion 2 was chosen as the index lesion"),
        ([{"dwi": 4}], {"right_bundle": "present"}, "no accepted lesion lies on the patient's right"),
        ([{"dwi": 2}], {"left_bundle": "present"}, "PI-RADS 2, and left neurovascular bundle"),
        ([], {"category": 1, "bladder_neck": "equivocal"}, "bladder neck invasion is equivocal"),
        ([], {"category": 2, "pi_qual": 1}, "PI-QUAL 1"),
        ([], {"category": 2, "t_stage": "T4"}, "PI-RADS 2, and the stage is T4"),
        ([{"dwi": 5, "extension": "present"}], {"t_stage": "T2c"}, "T2c, and lesion 1 extends"),
        ([{"dwi": 5}], {"t_stage": "T3a", "seminal_vesicles": "present"}, "T3a, and seminal vesicle"),
        ([{"dwi": 5}], {"t_stage": "T3b", "seminal_vesicles": "absent"}, "T3b, and seminal vesicle"),
        ([{"dwi": 5, "extension": "absent"}], {"t_stage": "T3a"}, "no accepted lesion extends"),
        ([{"dwi": 4}], {"t_stage": "T1c"}, "T1c, and a lesion"),
    ],
)
def test_an_incomplete_or_contradictory_read_is_refused(entries, options, expected):
    [error] = find_errors(*entries, **options)
    assert re.search(expected, error)


SCORES = st.sampled_from([None, "X", 1, 2, 3, 4, 5])


@given(
    st.lists(st.fixed_dictionaries({"t2": SCORES, "dwi": SCORES}), max_size=2),
    st.sampled_from([None, 1, 2, 3, 4, 5]),
    st.sampled_from(["complete", "incomplete", "t2_only"]),
    st.sampled_from([None, "absent", "present"]),
)
def test_a_signable_category_1_is_of_a_whole_gland_without_invasion(entries, category, coverage, invasion):
    errors = find_errors(*entries, category=category, coverage=coverage, seminal_vesicles=invasion)
    categories = {category, *(entry["dwi"] for entry in entries)} - {None}
    if categories == {1} and (coverage != "complete" or invasion == "present"):
        assert errors

"""The study-level entries, the rules that the panel shares, and the PI-QUAL prerequisites."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pcadetect.cli.commands.run import _parse_entries
from pcadetect.contract.choices import STUDY_ENTRIES
from pcadetect.contract.sectors import SECTORS
from pcadetect.contract.targets import format_target_name, get_target_colour, is_biopsy_target
from pcadetect.entries import LesionEntry, StudyEntry
from pcadetect.errors import InputError
from pcadetect.findings.enhancement_schema import DynamicScan
from pcadetect.findings.pi_qual import check_dce_prerequisites, check_essential_prerequisites
from pcadetect.imaging.study import DynamicAcquisition, Provenance
from pcadetect.request import Request


@given(st.sampled_from([str.lower, str.upper, " {} ".format]))
def test_each_choice_is_parsed_from_its_value_and_from_its_label(rewrite):
    for name, spec in STUDY_ENTRIES.items():
        assert not StudyEntry(**{name: ""})
        for value, label in spec.choices.items() if name != "precise" else ():
            assert getattr(StudyEntry(**{name: rewrite(str(value))}), name) == value
            assert getattr(StudyEntry(**{name: rewrite(label)}), name) == value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("t_stage", "T3"),
        ("pi_qual", 4),
        ("pi_qual", "-1"),
        ("urethra_mm", 140),
        ("biopsy_history", "3+4"),
        ("index_lesion", 0),
    ],
)
def test_an_invalid_entry_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=f"findings.{name} = "):
        Request.checked(output_dir="out", findings={name: value})


def test_entry_options_set_the_study_and_its_lesions():
    texts = ["T-Stage=T2", "indication=PSA=8.3, rising", "1.caliper_mm=12.5", "1.dwi=4", "2.target="]
    assert _parse_entries(texts) == (
        {"t_stage": "T2", "indication": "PSA=8.3, rising"},
        {1: {"caliper_mm": "12.5", "dwi": "4"}, 2: {"target": ""}},
    )
    for texts in (["t_stage"], ["one.dwi=4"], ["1.dwi=4", "1.dwi=3"]):
        with pytest.raises(InputError, match="--entry"):
            _parse_entries(texts)


def test_a_lesion_is_a_target_unless_it_is_unsuspicious_or_the_reader_excludes_it():
    categories = [None, 1, 2, 3, 4, 5]
    assert [category for category in categories if not is_biopsy_target(category, None)] == [1, 2]
    assert (is_biopsy_target(2, True), is_biopsy_target(5, False)) == (True, False)
    assert LesionEntry(target=False)  # It counts as a review, so the lesion keeps its number.


def test_targets_have_distinct_colours_and_names_that_fit_a_dicom_label():
    assert len({get_target_colour(index) for index in range(255)}) == 255
    names = [format_target_name(255, "right", [sector], 2) for sector in SECTORS]
    assert max(len(f"UNREVIEWED {name} (not a target)") for name in names) <= 64
    assert format_target_name(1, "left", ["right mid PZpl"], None) == "Lesion 1 left mid PZpl"


def create_provenance(thickness_mm=3, **fields):
    return Provenance(sha256="", pixel_mm=(1, 1), slice_thickness_mm=thickness_mm, **fields)


@pytest.mark.parametrize(
    ("t2_mm", "adc", "hbv", "expected"),
    [
        (3, {"thickness_mm": 4, "source_b_values": [50, 1005]}, {"b_value": 1395}, [True] * 4),
        (3.6, {"thickness_mm": 5, "source_b_values": [0, 1400]}, {"b_value": 1000}, [False] * 4),
        (3, {}, {}, [True, True, None, None]),
        (3, None, None, [True, False, False]),
    ],
)
def test_pi_qual_prerequisites_are_met_unmet_or_unknown(t2_mm, adc, hbv, expected):
    fields = {"t2": {"thickness_mm": t2_mm}, "adc": adc, "hbv": hbv}
    inputs = {name: create_provenance(**values) for name, values in fields.items() if values is not None}
    assert [check.met for check in check_essential_prerequisites(inputs)] == expected


@pytest.mark.parametrize(
    ("seconds", "thickness_mm", "subtraction_s", "expected"),
    [([0, 15, 30], 3, (15, 30), [True, True, True]), ([0, 5, 25], 4, None, [False, False, None])],
)
def test_pi_qual_prerequisites_of_dce(seconds, thickness_mm, subtraction_s, expected):
    acquisition = DynamicAcquisition(
        seconds=seconds,
        series_numbers=[1],
        pixel_mm=(1, 1),
        slice_thickness_mm=thickness_mm,
        fat_suppressed=False,
    )
    scan = DynamicScan(acquisition=acquisition, baseline_count=1, subtraction_s=subtraction_s, movement_mm=[])
    assert [check.met for check in check_dce_prerequisites(scan)] == expected

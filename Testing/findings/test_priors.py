"""Registration, matching and changes, without the networks."""

from collections import defaultdict

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pcadetect.contract import priors as contract
from pcadetect.datasets.cohort import read_cohort
from pcadetect.findings.priors import changes, matching
from pcadetect.findings.priors.registration import GlandRegion, register_glands, warp_labels
from pcadetect.imaging.geometry import create_image_like, reorient_image, resample_image
from simulated_follow_up import Scan, simulate_pair


def read_image(path):
    return reorient_image(sitk.ReadImage(path))


def read_scan(data_dir, number):
    """Return the central 110 mm of a study, with its gland's zones and no lesion."""
    directory = data_dir / "prostatex" / "studies" / f"ProstateX-{number}"
    t2 = sitk.Cast(read_image(directory / "t2.nii.gz"), sitk.sitkFloat32)
    margin = (t2.GetWidth() - round(110 / t2.GetSpacing()[0])) // 2
    t2 = t2[margin:-margin, margin:-margin]
    zones = resample_image(read_image(directory / "zones.nii.gz"), t2, is_label_map=True)
    images = {name: resample_image(read_image(directory / f"{name}.nii.gz"), t2) for name in ("adc", "hbv")}
    return Scan(images | {"t2": t2, "zones": zones, "lesions": zones > 9})


def build_region(scan):
    return GlandRegion(scan.images["zones"], scan.images["t2"])


def build_ball(centre, radius):
    offsets = np.argwhere(np.ones((21, 21, 21))) - 10
    return offsets[np.linalg.norm(offsets, axis=1) <= radius] + centre


def match_balls(current, prior, corrections=None):
    current, prior = (
        {number: build_ball((x, 0, 0), radius) for number, (x, radius) in enumerate(balls, start=1)}
        for balls in (current, prior)
    )
    matches = matching.group_matches(
        [*current], [*prior], matching.link_lesions(current, prior, corrections or {})
    )
    return [(match.status, match.ids, match.prior_ids) for match in matches]


@pytest.mark.slow
def test_real_pairs_of_glands_are_registered(data_dir):
    exams = defaultdict(list)
    for case in read_cohort(data_dir / "picai-masks" / "exams.csv"):
        exams[case.patient].append(case.zones)
    pairs = [paths[-2:] for paths in exams.values() if len(paths) > 1]
    registrations = [
        register_glands(*(GlandRegion(read_image(path), None) for path in pair[::-1]))[1] for pair in pairs
    ]
    assert len(registrations) == 16
    assert np.mean([registration.rigid_dice for registration in registrations]) >= 0.88
    assert all(registration.problem is None and registration.dice >= 0.88 for registration in registrations)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "number"), [(0, "0000"), (1, "0012")])
def test_planted_lesions_are_matched_after_simulated_motion(seed, number, data_dir):
    scenarios = ("grows", "vanishes", "shrinks", "appears")
    prior, current, planted = simulate_pair(
        read_scan(data_dir, number), scenarios, np.random.default_rng(seed)
    )
    transform, registration = register_glands(build_region(current), build_region(prior))
    assert (registration.problem, len(planted)) == (None, 4)
    grid = current.images["lesions"]
    warped = create_image_like(warp_labels(prior.images["lesions"], transform, grid), grid)
    regions = [matching.extract_regions(labels, planted) for labels in (grid, warped)]
    assert matching.link_lesions(*regions, {}) == {1: [1], 3: [3], 4: []}
    for label in (1, 3):
        assert np.linalg.norm(regions[0][label].mean(axis=0) - regions[1][label].mean(axis=0)) < 1.5


@pytest.mark.slow
def test_another_patient_and_a_wrong_gland_fail_the_registration(data_dir):
    scan, other = read_scan(data_dir, "0001"), read_scan(data_dir, "0014")
    region = build_region(scan)
    assert register_glands(region, build_region(other))[1].problem
    zones, t2 = scan.images["zones"], scan.images["t2"]
    noise = create_image_like(np.random.default_rng(0).normal(size=t2.GetSize()[::-1]).astype(np.float32), t2)
    for image in (noise, t2 * 0):
        assert register_glands(region, GlandRegion(zones, image))[1].problem == "t2_correlation"
    fragment = scan.get_array("zones")
    fragment[:, :, : int(np.argwhere(fragment)[:, 2].mean()) + 8] = 0
    assert (
        register_glands(region, GlandRegion(create_image_like(fragment, zones), t2))[1].problem
        == "gland_volume"
    )


def test_splits_merges_and_neighbours():
    assert match_balls([(-5, 3), (5, 3)], [(0, 8)]) == [("split", [1, 2], [1])]
    assert match_balls([(0, 8)], [(-5, 3), (5, 3)]) == [("merged", [1], [1, 2])]
    assert match_balls([(0, 3)], [(7, 3)]) == [("continued", [1], [1])]
    assert match_balls([(0, 3), (7, 3)], [(7, 3)]) == [("undetermined", [1], []), ("continued", [2], [1])]
    assert match_balls([(0, 3)], [(12, 3)]) == [("undetermined", [1], []), ("undetermined", [], [1])]


def test_a_correction_takes_the_prior_lesion_from_its_automatic_match():
    assert match_balls([(0, 3), (30, 3)], [(0, 3)], {2: [1]}) == [
        ("undetermined", [1], []),
        ("continued", [2], [1]),
    ]


BALLS = st.lists(st.tuples(st.integers(-20, 20), st.integers(1, 4)), max_size=4)


@given(BALLS, BALLS)
def test_every_lesion_is_in_exactly_one_match(current, prior):
    matches = match_balls(current, prior)
    for side, balls in ((1, current), (2, prior)):
        assert sorted(number for match in matches for number in match[side]) == [*range(1, len(balls) + 1)]


def test_a_change_is_set_beside_the_repeatability():
    limits = {"volume_ml": 1.25, "diameter_mm": 2}
    repeatability = changes.Repeatability(
        patient_count=2, lesion_count=2, unmatched_count=0, model_sha256={}, limits=limits
    )
    for name, before, after, expected in [
        ("volume_ml", 20, 25, (5, False)),
        ("volume_ml", 20, 25.1, (5, True)),
        ("volume_ml", 20, 15.9, (4, True)),
        # Spheres of 8, 10 and 12 mm have 0.2681, 0.5236 and 0.9048 mL.
        ("volume_ml", 0.5236, 0.9, (0.3812, False)),
        ("volume_ml", 0.5236, 0.91, (0.3812, True)),
        ("volume_ml", 0.5236, 0.27, (0.2555, False)),
        ("volume_ml", 0.5236, 0.26, (0.2555, True)),
        ("diameter_mm", 10.1, 8.1, (2, False)),
        ("psa", 4, 8, (None, None)),
        ("volume_ml", None, 1, (None, None)),
    ]:
        change = repeatability.measure_change(name, before, after)
        assert (change.repeatability, change.exceeds_repeatability) == expected


def test_a_difference_of_probability_is_given_in_points():
    texts = [contract.format_difference("probability", 0.4, after) for after in (0.39, 0.399, 0.58)]
    assert texts == ["-1 point", "+0 points", "+18 points"]


def test_the_shipped_repeatability_has_adc_volume_and_probability():
    assert changes.load_repeatability().limits.keys() >= {"adc_mean", "volume_ml", "probability"}


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"name": "john doe", "patient_id": "7 "}, True),
        ({"name": "DOE^JOHN^A", "birth_date": "19500101"}, True),
        ({"name": "Doe^John"}, None),
        ({}, None),
        ({"name": "Doe^James", "patient_id": "7"}, False),
        ({"name": "Doe^John", "patient_id": "07"}, False),
        ({"patient_id": "7", "birth_date": "19500102"}, False),
    ],
)
def test_identities_are_compared_by_the_fields_that_both_have(other, expected):
    patient = {"name": "Doe^John", "patient_id": "7", "birth_date": "19500101"}
    assert contract.compare_patients(patient, other) is contract.compare_patients(other, patient) is expected


def test_precise_scores_are_read_as_people_type_them():
    assert [*map(contract.parse_precise, (4, "3v", "PRECISE 3–nonV", "x", " "))] == [
        "4",
        "3-V",
        "3-NonV",
        "X",
        None,
    ]
    with pytest.raises(ValueError, match="3-V, 3-NonV"):
        contract.parse_precise(3)

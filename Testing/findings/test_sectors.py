import itertools
from collections import Counter

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.contract.sector_map import SECTOR_SHAPES
from pcadetect.contract.sectors import LEVELS, SECTORS
from pcadetect.datasets.cohort import read_cohort
from pcadetect.export.dicom.measurements import get_sector_code
from pcadetect.findings.gland import GlandShape
from pcadetect.findings.measurements import measure_lesions
from pcadetect.findings.sectors import locate_lesion
from pcadetect.imaging.geometry import (
    compute_distance_map,
    convert_indices_to_lps,
    create_image_like,
    reorient_image,
)
from pcadetect.imaging.masks.reader import read_mask
from sector_reference import find_disagreements, measure_exam
from studies import build_sphere_mask

CENTRE = np.array([-30.0, 20, 7])
"""All of the gland is at negative x, so the sign of x says nothing of the side."""
REGION_OFFSETS = {
    "AS": (4, -14),
    "TZa": (9, -6),
    "TZp": (10, 2),
    "PZa": (19, -5),
    "PZpl": (14, 10),
    "PZpm": (3, 14),
}
HEIGHTS = {"base": 12, "mid": 0, "apex": -12}


@pytest.fixture(scope="module")
def gland():
    """An ellipsoid 50 mm wide, 40 deep and 48 high, with the transition zone in its front."""
    grid = sitk.Image([160, 140, 25], sitk.sitkUInt8)
    grid.SetSpacing((0.5, 0.5, 3))
    grid.SetOrigin((CENTRE - [39.75, 34.75, 36]).tolist())
    x, y, z = np.moveaxis(
        convert_indices_to_lps(np.moveaxis(np.indices((25, 140, 160)), 0, -1), grid) - CENTRE, -1, 0
    )
    body = (x / 25) ** 2 + (y / 20) ** 2 + (z / 24) ** 2 < 1
    return GlandShape(
        create_image_like((body * (1 + ((x / 15) ** 2 + ((y + 6) / 14) ** 2 < 1))).astype(np.uint8), grid)
    )


def measure_planted_lesion(gland, offset, radius=2.0):
    labels = create_image_like(
        build_sphere_mask(gland.zones, tuple(CENTRE + offset), radius).astype(np.uint8), gland.zones
    )
    return measure_lesions(labels, gland, None)[0]


@pytest.mark.parametrize(("side", "level"), list(itertools.product(("left", "right"), LEVELS)))
def test_a_lesion_planted_in_each_sector_is_placed_there(gland, side, level):
    for region, (x, y) in REGION_OFFSETS.items():
        lesion = measure_planted_lesion(
            gland, [x if side == "left" else -x, y, HEIGHTS[level]]
        )  # In LPS, left is +x.
        assert (lesion.sectors[0], lesion.side) == (f"{side} {level} {region}", side)


def test_outside_the_gland_are_the_vesicles_and_the_sphincter(gland):
    sectors = [
        measure_planted_lesion(gland, offset).sectors
        for offset in ([10, 15, 27], [-10, 15, 27], [0, 0, -30], [-28, 6, 0])
    ]
    assert sectors == [["left SV"], ["right SV"], ["US"], ["right mid PZpl"]]


def test_a_lesion_across_the_midline_is_in_a_sector_of_each_side(gland):
    assert sorted(measure_planted_lesion(gland, [0, 14, 0], 4).sectors[:2]) == [
        "left mid PZpm",
        "right mid PZpm",
    ]


@settings(max_examples=30)
@given(st.floats(2, 30), st.floats(-22, 22), st.sampled_from(range(-27, 28, 3)))
def test_a_mirrored_lesion_has_the_mirrored_main_sector(gland, x, y, z):
    left, right = (
        locate_lesion(
            np.array([gland.zones.TransformPhysicalPointToIndex(CENTRE + offset)[::-1]]), gland
        ).sectors[0]
        for offset in (np.array([sign * (round(x) + 0.25), round(y) + 0.25, z]) for sign in (1, -1))
    )
    assert left in SECTORS
    assert "right" not in left
    assert right == left.replace("left", "right")


def measure_boxes(gland, *boxes):
    """Measure one lesion that is the union of ((x_min, x_max), (y_min, y_max), (z_min, z_max)) boxes."""
    points = convert_indices_to_lps(np.moveaxis(np.indices((25, 140, 160)), 0, -1), gland.zones) - CENTRE
    bounds = [np.transpose(box) for box in boxes]
    mask = np.any([((points >= low) & (points <= high)).all(axis=-1) for low, high in bounds], axis=0)
    return measure_lesions(create_image_like(mask.astype(np.uint8), gland.zones), gland, None)[0]


def test_the_main_side_holds_most_of_the_volume_even_if_the_largest_sector_does_not(gland):
    lesion = measure_boxes(gland, [(-8, 0), (11, 15), (-4, 4)], [(0, 5), (11, 15), (-10, 10)])
    assert lesion.left_fraction == pytest.approx(35 / 59, abs=0.01)
    assert (lesion.side, lesion.bilateral) == ("left", True)
    assert lesion.sectors[:2] == ["left mid PZpm", "right mid PZpm"]


def test_a_long_tumour_has_a_sector_at_every_level_that_it_reaches(gland):
    lesion = measure_boxes(gland, [(2, 18), (-6, 12), (-7, 7)], [(5, 8), (2, 5), (-13, 13)])
    assert {sector.split()[1] for sector in lesion.sectors} == set(LEVELS)
    assert lesion.sectors[0].startswith("left mid")
    assert not lesion.bilateral


def test_a_sliver_across_the_midline_is_not_bilateral(gland):
    lesion = measure_boxes(gland, [(-1, 15), (11, 15), (-4, 4)])
    assert not lesion.bilateral
    assert all(sector.startswith("left") for sector in lesion.sectors)


def test_a_lesion_that_is_mainly_outside_the_gland_has_its_main_sector_on_its_main_side(gland):
    lesion = measure_boxes(gland, [(-3, 0), (16, 23), (-1, 1)], [(0, 12), (21, 26), (-1, 1)])
    assert (lesion.side, lesion.sectors) == ("left", ["left mid PZpm", "right mid PZpm"])


@settings(max_examples=25)
@given(
    st.integers(-25, 15), st.integers(1, 30), st.integers(-20, 20), st.integers(-30, 20), st.integers(3, 40)
)
def test_side_sectors_and_bilateral_always_agree(gland, x, width, y, z, height):
    lesion = measure_boxes(gland, [(x, x + width), (y, y + 6), (z, z + height)])
    assert lesion.side == ("left" if 2 * x + width > 0 else "right")
    assert set(lesion.sectors) <= set(SECTORS)
    if lesion.sectors != ["US"]:
        assert lesion.sectors[0].startswith(lesion.side)
        assert lesion.bilateral == (len({sector.split()[0] for sector in lesion.sectors}) == 2)


def test_real_masks_agree_with_an_independent_computation(data_dir):
    paths = sorted((data_dir / "picai-masks").glob("*/lesions.nii.gz"))[::8]
    pairs = [pair for path in paths for pair in measure_exam(path.parent)]
    assert {(lesion.side, lesion.bilateral) for lesion, _ in pairs} == set(
        itertools.product(("left", "right"), (True, False))
    )
    assert [name for pair in pairs for name in find_disagreements(*pair)] == []


def test_the_diameters_of_an_ellipsoid(gland):
    # 15 slices intersect it.
    assert gland.measure_diameters_mm() == pytest.approx((50, 40, 45), abs=0.6)


def test_capsule_contact_is_the_length_of_the_arc(gland):
    zones = sitk.GetArrayViewFromImage(gland.zones)
    x = convert_indices_to_lps(np.moveaxis(np.indices(zones.shape), 0, -1), gland.zones)[..., 0] - CENTRE[0]
    half = ((zones == 1) & (x > 0) & (np.arange(25) == 12)[:, None, None]).astype(np.uint8)
    half[:, :70] = 0
    [lesion] = measure_lesions(create_image_like(half, gland.zones), gland, None)
    assert lesion.capsule_contact_mm == pytest.approx(35.5, abs=2.5)  # A quarter of the 50 by 40 mm ellipse.
    assert measure_planted_lesion(gland, [5, 0, 0], 4).capsule_contact_mm == 0


def test_the_diagram_has_every_sector_with_the_patients_right_on_the_left_and_the_front_on_top():
    labels = {shape.sector: shape.label_position for shape in SECTOR_SHAPES}
    assert labels.keys() == set(SECTORS)
    for sector in (name for name in SECTORS if name.startswith("right")):
        assert labels[sector][0] < labels[sector.replace("right", "left")][0]
    assert labels["left mid AS"][1] < labels["left mid TZp"][1] < labels["left mid PZpm"][1]


def test_each_sector_has_its_own_dicom_code_of_the_same_side():
    assert len({get_sector_code(sector).value for sector in SECTORS}) == 41
    assert all(sector.split()[0] in get_sector_code(sector).meaning.lower() for sector in SECTORS[:-1])
    assert get_sector_code("left apex PZpl").value == "716939003"


def test_the_estimated_zone_mostly_agrees_with_the_radiologists(data_dir):
    pairs = Counter()
    for case in read_cohort(data_dir / "prostatex" / "t2-findings.csv"):
        if case.zones:
            zones = reorient_image(read_mask(case.zones))
            distance = compute_distance_map(case.point, zones)
            sector = locate_lesion(
                np.argwhere(distance <= max(4, distance.min())), GlandShape(zones)
            ).sectors[0]
            pairs[case.columns["zone"], sector.split()[-1][:2].replace("CZ", "TZ")] += 1
    print(sorted(pairs.items()))  # docs/reading.md cites this output.
    assert (
        sum(count for (expected, actual), count in pairs.items() if expected == actual) / pairs.total() > 0.65
    )
    assert (
        sum(count for (expected, actual), count in pairs.items() if (expected == "PZ") == (actual == "PZ"))
        / pairs.total()
        > 0.8
    )

"""The digital phantom and its reference values: IBSI (Zwanenburg et al., doi:10.1148/radiol.2020191145)."""

import math

import numpy as np
import pytest
import SimpleITK as sitk
from pcadetect.cli.commands.features import features
from pcadetect.features.cooccurrence import compute_cooccurrence_features
from pcadetect.features.pyradiomics import is_pyradiomics_installed
from small_cohort import read_rows

# The rows of each slice. 0 is outside the region.
PHANTOM = np.array(
    [
        [list(map(int, row)) for row in rows.split()]
        for rows in (
            "14411 14611 41641 44641",
            "14411 11611 01311 44611",
            "14400 11111 11011 11611",
            "14400 11111 11111 11611",
        )
    ],
    np.uint8,
)
HISTOGRAM = {"skewness": 1.08, "kurtosis": -0.355, "entropy_log2": 1.27, "uniformity": 0.512}
COOCCURRENCE_3D, COOCCURRENCE_2D = (
    dict(
        zip(
            ("joint_entropy_log2", "angular_second_moment", "contrast", "dissimilarity", "correlation"),
            row,
            strict=True,
        )
    )
    for row in ((2.40, 0.303, 5.32, 1.43, 0.157), (2.05, 0.368, 5.28, 1.42, -0.0121))
)
PYRADIOMICS = {
    "glszm_SmallAreaEmphasis": 0.255,
    "glszm_LargeAreaEmphasis": 550,
    "glszm_ZonePercentage": 0.0676,
    "glszm_ZoneEntropy": 2.32,
    "ngtdm_Coarseness": 0.0296,
    "ngtdm_Contrast": 0.584,
    "ngtdm_Busyness": 6.54,
    "ngtdm_Complexity": 13.5,
    "ngtdm_Strength": 0.763,
    "gldm_SmallDependenceEmphasis": 0.045,
    "gldm_LargeDependenceEmphasis": 109,
    "gldm_DependenceEntropy": 4.4,
}


def round_to_three_digits(values, names):
    return {name: float(f"{float(values[name]):.3g}") for name in names}


def measure_phantom(directory, **options):
    for name, array in (("image", PHANTOM), ("mask", np.sign(PHANTOM))):
        image = sitk.GetImageFromArray(array)
        image.SetSpacing((2, 2, 2))
        sitk.WriteImage(image, directory / f"{name}.nrrd")
    paths = directory / "image.nrrd", directory / "out.csv", directory / "mask.nrrd"
    features(*paths, spacing=(2, 2, 2), bounds=(1, 7), **options)
    [row] = read_rows(directory / "out.csv")
    return row


BINNINGS = pytest.mark.parametrize("binning", [{"bin_width": ["1"]}, {"bin_count": 6}])


@BINNINGS
def test_the_command_gives_the_reference_values(tmp_path, binning):
    row = measure_phantom(tmp_path, pyradiomics=False, **binning)
    assert row["voxels"] == "74"
    row["kurtosis"] = float(row["kurtosis"]) - 3
    assert round_to_three_digits(row, HISTOGRAM | COOCCURRENCE_3D) == HISTOGRAM | COOCCURRENCE_3D
    for name in ("entropy", "joint_entropy"):
        assert float(row[f"{name}_log10"]) == pytest.approx(float(row[f"{name}_log2"]) * math.log10(2))


def test_single_slices_give_the_two_dimensional_reference_values():
    slices = [compute_cooccurrence_features(levels) for levels in PHANTOM]
    means = {name: np.mean([values[name] for values in slices]) for name in COOCCURRENCE_2D}
    assert round_to_three_digits(means, COOCCURRENCE_2D) == COOCCURRENCE_2D


@pytest.mark.skipif(not is_pyradiomics_installed(), reason="PyRadiomics is not installed")
@BINNINGS
def test_pyradiomics_gets_the_same_grid_and_grey_levels(tmp_path, binning):
    row = {
        name.removeprefix("original_"): value for name, value in measure_phantom(tmp_path, **binning).items()
    }
    assert round_to_three_digits(row, PYRADIOMICS) == PYRADIOMICS

"""The shipped pradhc, deep-stack and fuzzy-knn, and the settings that they use on diffusion."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.datasets.cohort import read_cohort
from pcadetect.datasets.phantom import LESION_CENTRE
from pcadetect.errors import InputError
from pcadetect.features.grids import get_voxel_centres
from pcadetect.features.patches import Scan
from pcadetect.findings.result import Result
from pcadetect.heads.fuzzy import FuzzyKnn, search_hyperparameters
from pcadetect.imaging.geometry import create_image_like
from pcadetect.methods.case_scans import read_case_lesions, read_scan
from pcadetect.methods.cnn.examples import GlandSlices, ImageConfig
from pcadetect.methods.model_storage import load_model, read_card
from pcadetect.methods.registry import get_method_class
from pcadetect.transforms.slice_images import distort_with_targets
from planted_cohort import build_planted_study, write_planted_cohort
from sklearn.metrics import roc_auc_score
from small_cohort import read_rows, write_rows
from studies import build_sphere_mask

NAMES = ("pradhc", "deep-stack", "fuzzy-knn")


@pytest.fixture(scope="module")
def pradhc():
    return load_model("pradhc").method


@pytest.fixture(scope="module")
def studies(data_dir):
    return {case.case[-4:]: case for case in read_cohort(data_dir / "prostatex/studies.csv")}


@pytest.fixture(scope="module")
def diffusion_cases(tmp_path_factory):
    """Two patients of the planted cohort, whose T2 also serves as their high-b image."""
    table = write_planted_cohort(tmp_path_factory.mktemp("planted"), patient_count=2)
    return read_cohort(write_rows(table, [row | {"hbv": row["t2"]} for row in read_rows(table)]))


def find_peak(heatmap):
    values = sitk.GetArrayViewFromImage(heatmap)
    return get_voxel_centres(heatmap, values > 0.9 * values.max()).mean(axis=0)


def plant_lesion(scan, centre):
    sphere = build_sphere_mask(scan.images["adc"], centre, 6)
    images = {
        name: create_image_like(
            sitk.GetArrayFromImage(scan.images[name]) * np.where(sphere, factor, 1), scan.images[name]
        )
        for name, factor in (("adc", 0.5), ("hbv", 2))
    }
    return replace(scan, images=images)


def test_the_shipped_models_use_diffusion_and_beat_chance():
    cards = [read_card(name) for name in NAMES]
    for card in cards:
        assert card.settings["sequences"] == ["adc", "hbv"]
        assert card.figures["auc"].value >= 0.72
        assert card.figures["auc"].low > 0.5
        assert not card.info.experimental
    assert max(card.figures["auc"].value for card in cards) >= 0.8
    assert read_card("pradhc").figures["slice_auc"].low > 0.5
    assert read_card("fuzzy-knn").figures["sensitivity"].value > 0.5


def test_a_run_points_at_the_lesion_of_the_synthetic_study(demo_result):
    [series] = Result.model_validate_json((demo_result / "result.json").read_bytes()).slice_scores
    top_slice = max(series.slices, key=lambda slice_score: slice_score.score)
    assert abs(top_slice.center_lps_mm[2] - LESION_CENTRE[2]) < 5
    assert np.linalg.norm(find_peak(sitk.ReadImage(demo_result / series.overlay)) - LESION_CENTRE) < 6


@pytest.mark.slow
@pytest.mark.parametrize("offset_mm", [(14, 0, 0), (-14, 0, 0), (8, -12, 6), (-10, 12, -6)])
def test_grad_cam_and_the_top_slice_follow_a_lesion_planted_in_a_whole_study(pradhc, studies, offset_mm):
    scan = read_scan(studies["0009"])
    centre = get_voxel_centres(scan.zones, sitk.GetArrayViewFromImage(scan.zones) > 0).mean(0) + offset_mm
    output = pradhc.score_slices(plant_lesion(scan, tuple(centre)))
    assert np.linalg.norm(find_peak(output.grad_cam) - centre) < 7
    assert (
        abs(output.scores.argmax() - output.grad_cam.TransformPhysicalPointToIndex(centre.tolist())[2]) <= 1
    )
    assert output.scores.max() > pradhc.score_slices(scan).scores.max() + 0.2


@pytest.mark.parametrize("patient", ["0000", "0014"])
def test_grad_cam_peaks_on_a_real_cancer(pradhc, studies, patient):
    """The shipped weights saw one slice of each. `benchmarks/slice_localisation.py` is out of fold."""
    scan = read_scan(studies[patient])
    lesions = read_case_lesions(studies[patient], scan)
    points = get_voxel_centres(lesions, sitk.GetArrayViewFromImage(lesions) > 0)
    assert np.linalg.norm(points - find_peak(pradhc.score_slices(scan).grad_cam), axis=1).min() < 4


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_finding_scores_alike_in_its_single_slice_and_in_its_whole_study(
    name, studies, data_dir, backbones
):
    model, scans = load_model(name).method, {key: read_scan(studies[key]) for key in ("0000", "0009", "0014")}
    findings = [case for case in read_cohort(data_dir / "prostatex/slices.csv") if case.patient[-4:] in scans]
    in_table = model.predict(model.examples(findings, labelled=False)).probabilities[:, 1]
    in_study = [
        model.predict_finding(scans[case.patient[-4:]], np.array(case.point), None).probabilities[0, 1]
        for case in findings
    ]
    assert np.ptp(in_table) > 0.2
    assert np.corrcoef(in_table, in_study)[0, 1] > 0.8


def test_a_signal_outside_the_gland_is_in_no_slice_score(pradhc, studies):
    scan = read_scan(studies["0014"])
    output = pradhc.score_slices(scan)
    lesions = read_case_lesions(studies["0014"], scan)
    centre = get_voxel_centres(lesions, sitk.GetArrayViewFromImage(lesions) > 0).mean(0)
    far_zones = sitk.GetArrayFromImage(scan.zones) * ~build_sphere_mask(scan.zones, tuple(centre), 19)
    masked = pradhc.score_slices(replace(scan, zones=create_image_like(far_zones, scan.zones)))
    assert np.linalg.norm(find_peak(masked.grad_cam) - centre) > 12
    assert masked.scores.max() < output.scores.max() - 0.2


@settings(max_examples=5)
@given(st.floats(1e-3, 1e3))
def test_scaling_by_the_gland_ignores_the_gain_and_keeps_slices_comparable(gain):
    study, config = build_planted_study((0, 0, 0)), ImageConfig(sequences="hbv", scaling="gland")
    plain, scaled = (
        GlandSlices(Scan({"hbv": study["t2"] * factor}, gland=study["gland"]), config).extract_images(
            range(7)
        )
        for factor in (1, gain)
    )
    assert np.abs(plain.astype(int) - scaled).max() <= 1
    assert np.median(plain[:, 0, 30:45, 50:80], axis=(1, 2)) == pytest.approx([85] * 7, abs=4)


def test_augmentation_moves_the_targets_with_the_image_and_off_the_centre():
    target = np.hypot(*(np.indices((129, 129)) - 64)) < 8
    centres = []
    for seed in range(30):
        image, [warped] = distort_with_targets(200 * target[None], target[None], np.random.default_rng(seed))
        assert image[0][warped > 0.9].min() > image[0][warped < 0.1].max()
        centres.append(np.argwhere(warped > 0.5).mean(0))
    assert np.std(centres, axis=0).min() > 15


def test_regions_cover_cancer_and_other_findings_with_a_margin(diffusion_cases):
    method = get_method_class("pradhc").from_options(diffusion_cases, {"sequences": "hbv"})
    benign, cancer = (row.training_samples for row in method.examples(diffusion_cases, labelled=True).inputs)
    assert [sample.regions[1].any() for sample in benign] == [index == 3 for index in range(7)]
    assert all(sample.regions[1:].any(axis=0).all() for sample in benign)
    for sample in cancer:
        assert sample.regions[0].any() == sample.label == (not sample.regions.any(axis=0).all())
        assert not sample.label or sample.image[0][sample.regions[0]].mean() < 40


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("pradhc", {}, {"sequences": ["t2"], "supervision": "slice", "stages": 7}),
        ("pradhc", {"sequences": "hbv"}, {"supervision": "lesion", "scaling": "gland"}),
        ("pradhc", {"sequences": "hbv", "supervision": "slice"}, {"stages": 7, "scaling": "slice"}),
        ("pradhc", {"sequences": "hbv", "centre": "finding"}, {"supervision": "slice"}),
        ("pradhc", {"sequences": "hbv", "label": "other"}, {"supervision": "slice"}),
        ("deep-stack", {}, {"pooling": "global", "adjacent_slices": True}),
        ("deep-stack", {"sequences": "hbv", "size": "64"}, {"pooling": "centre", "size": 64}),
        ("fuzzy-knn", {"sequences": "hbv"}, {"pooling": "centre", "objective": "auc"}),
    ],
)
def test_the_defaults_follow_the_sequences(diffusion_cases, name, options, expected):
    assert get_method_class(name).from_options(diffusion_cases, options).settings.items() >= expected.items()


def test_a_table_with_every_sequence_defaults_to_diffusion(diffusion_cases):
    cases = [replace(case, adc=case.t2) for case in diffusion_cases]
    assert get_method_class("pradhc").from_options(cases, {}).settings["sequences"] == ["adc", "hbv"]


def test_lesion_supervision_is_refused_without_whole_slices(diffusion_cases):
    options = {"supervision": "lesion", "centre": "finding"}
    method = get_method_class("pradhc").from_options(diffusion_cases, options)
    with pytest.raises(InputError, match="needs centre=gland"):
        method.fit(method.examples(diffusion_cases, labelled=True), 0)


def test_the_auc_objective_agrees_with_scikit_learn():
    rng, labels = np.random.default_rng(0), np.arange(60) % 3 // 2
    x = rng.normal(size=(60, 2)) + labels[:, None]
    best, cost = search_hyperparameters([(x[:30], labels[:30], x[30:], labels[30:])], "random", 0, "auc")
    scores = FuzzyKnn(**best).fit(x[:30], labels[:30]).predict_proba(x[30:])
    assert cost == pytest.approx(1 - roc_auc_score(np.eye(2)[labels[30:]], scores))

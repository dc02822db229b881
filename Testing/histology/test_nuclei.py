"""Stage 1: detection across tiles, matching, and `train`, `predict` and `evaluate`."""

import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.cli.commands.train import train
from pcadetect.datasets.cohort import read_cohort
from pcadetect.errors import InputError
from pcadetect.methods.histology.cases import open_case_slide, read_annotated_centres
from pcadetect.methods.histology.detection import detect_nuclei
from pcadetect.methods.histology.matching import count_matches
from pcadetect.methods.histology.reader import open_slide, wrap_pixels
from pcadetect.methods.histology.tissue import find_tissue
from pcadetect.methods.histology.training.nuclei_fitting import NucleiSampler
from pcadetect.methods.model_storage import load_model
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.slide_nets import NucleiNet
from pcadetect.request import Request
from pcadetect.workflows.cohorts import Cohort
from pcadetect.workflows.evaluation import evaluate_model
from pcadetect.workflows.prediction import predict_cohort
from PIL import Image
from scipy.spatial import KDTree
from slide_images import draw_tissue, write_slide_cohort


@pytest.fixture(scope="module")
def shipped():
    return load_model("nuclei")


def detect_in_tiles(method, slide, tile_size, network=None):
    network = network or method.network.eval()
    inferer = SliceInferer("cpu")
    return detect_nuclei(
        slide, find_tissue(slide), network, inferer, method.threshold, tile_size=tile_size
    ).points


def assert_same_points(points, expected, tolerance):
    assert len(points) == len(expected) > 40
    assert KDTree(points).query(expected)[0].max() < tolerance


def test_the_shipped_model_is_small_and_is_no_model_of_a_run(shipped, tmp_path):
    assert sum(path.stat().st_size for path in shipped.card.directory.iterdir()) < 1_000_000
    with pytest.raises(InputError, match="a run takes models of"):
        Request.checked(study=tmp_path, output_dir=tmp_path / "out", models={"nuclei": tmp_path})


@pytest.mark.parametrize("scale", [0.2, 0.25, 0.5, 1.0])
def test_centres_are_found_at_their_position_at_any_scale(shipped, scale):
    pixels, centres = draw_tissue()
    image = Image.fromarray(pixels).resize((round(128 / scale), round(96 / scale)))
    points = detect_in_tiles(shipped.method, wrap_pixels(np.asarray(image), scale), 1024)
    assert_same_points(points, centres * 0.5, 1.5)


def test_the_halo_covers_the_receptive_field():
    network, image = NucleiNet().eval(), torch.ones(1, 3, 160, 160, requires_grad=True)
    for parameter in network.parameters():
        torch.nn.init.constant_(parameter, 0.1)
    for offset in range(NucleiNet.STRIDE // NucleiNet.OUTPUT_STRIDE):
        (gradient,) = torch.autograd.grad(network(image)[0, 0, 40, 40 + offset], image)
        columns = gradient[0, 0].any(dim=0).nonzero()
        assert (columns + 0.5 - (81 + 2 * offset)).abs().max() <= NucleiNet.RECEPTIVE_RADIUS


@pytest.mark.parametrize(("tile_size", "scale"), [(40, 0.5), (64, 0.46), (104, 0.5)])
def test_no_nucleus_is_doubled_or_lost_at_a_seam(shipped, tile_size, scale):
    slide = wrap_pixels(draw_tissue(200, 160, pitch=22)[0], scale)
    expected = detect_in_tiles(shipped.method, slide, 1024)
    assert_same_points(detect_in_tiles(shipped.method, slide, tile_size), expected, 0.05)


def test_seams_survive_rounding_that_differs_between_tiles(shipped):
    """A GPU's half precision gives plateaus, and neighbouring tiles that disagree on a maximum."""

    class NoisyNetwork(torch.nn.Sequential):
        def forward(self, images):
            logits = super().forward(images)
            return (8 * logits + torch.rand_like(logits)).round() / 8

    torch.manual_seed(0)
    slide = wrap_pixels(draw_tissue(200, 160, pitch=22)[0], 0.5)
    points = detect_in_tiles(shipped.method, slide, 40, NoisyNetwork(shipped.method.network.eval()))
    assert_same_points(points, detect_in_tiles(shipped.method, slide, 1024), 2)


def test_real_tissue_has_the_same_nuclei_in_small_tiles(shipped, data_dir):
    with open_slide(data_dir / "histology/nuclei/TCGA-CH-5767.jpg", 0.25) as slide:
        tiled, whole = (detect_in_tiles(shipped.method, slide, size) for size in (128, 1024))
    assert_same_points(tiled, whole, 0.05)


@pytest.mark.parametrize(
    ("detected", "annotated", "expected"),
    [([0, 1], [0], 1), ([0], [3.01], 0), ([0], [2.99], 1), ([2, 5], [0, 3], 2), ([], [1], 0), ([1], [], 0)],
)
def test_matching_is_one_to_one_and_maximal(detected, annotated, expected):
    points = [np.column_stack([values, np.zeros(len(values))]) for values in (detected, annotated)]
    assert count_matches(*points) == (expected, len(detected), len(annotated))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10_000))
def test_a_training_target_follows_its_image(seed):
    image = torch.zeros(3, 40, 60)
    image[:, 8:14, 38:44] = 1
    patch, target = NucleiSampler([image], [np.array([[20.5, 5.5]])])(np.random.default_rng(seed))
    if target[0, 3:-3, 3:-3].max() > 0.8:
        row, column = np.unravel_index(int(target.argmax()), target.shape[1:])
        assert patch[:, 2 * row, 2 * column].mean() > 0.25
    else:
        assert patch[:, 16:-16, 16:-16].abs().max() == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n5,500", "outside the image"),
        ("x,y\n5,nan", "outside the image"),
        ("x,z\n5,5", "needs a number"),
        ('x,y\n"1,250",5', "needs a number"),
    ],
)
def test_invalid_annotations_are_refused(text, message, tmp_path):
    case = read_cohort(write_slide_cohort(tmp_path, 1))[0]
    (tmp_path / "0.csv").write_text(text)
    with pytest.raises(InputError, match=message), open_case_slide(case) as slide:
        read_annotated_centres(case, slide)


def test_a_european_table_gives_the_same_centres(tmp_path):
    write_slide_cohort(tmp_path, 1)
    (tmp_path / "b.csv").write_text("Case;Slide path;Nuclei;MPP\na;0.png;0.csv;0,5", encoding="utf-8-sig")
    (tmp_path / "0.csv").write_text("Y;X\n10,5;20\n")
    (case,) = read_cohort(tmp_path / "b.csv")
    with open_case_slide(case) as slide:
        assert read_annotated_centres(case, slide).tolist() == [[10, 5.25]]


def test_the_shipped_model_is_evaluated_and_counts_nuclei(tmp_path):
    table = write_slide_cohort(tmp_path, 1)
    (tmp_path / "3.png").unlink()
    evaluate_model("nuclei", Cohort([table]), tmp_path / "test")
    record = json.loads((tmp_path / "test/metrics.json").read_bytes())
    assert record["figures"]["f1"]["value"] > 0.95
    assert (record["cases"], record["failed"]) == (3, 1)
    predict_cohort("nuclei", table, tmp_path / "counts.csv")
    rows = list(csv.DictReader((tmp_path / "counts.csv").read_text().splitlines()))
    assert [row["nucleus_count"] for row in rows] == ["9", "9", "36", ""]


def test_the_shipped_model_is_not_evaluated_on_its_training_tiles(data_dir, tmp_path):
    (table := tmp_path / "a.csv").write_text(
        "case,patient,slide,nuclei,microns_per_pixel\n"
        f"a,a,{data_dir}/histology/nuclei/TCGA-CH-5767.jpg,{data_dir}/histology/nuclei/TCGA-CH-5767.csv,0.25"
    )
    with pytest.raises(InputError, match="would be no test"):
        evaluate_model("nuclei", Cohort([table]), tmp_path / "test")


@pytest.mark.slow
def test_a_model_is_trained_and_reported_beside_the_baseline(tmp_path):
    table = write_slide_cohort(tmp_path, 1)
    header, *lines = table.read_text().replace("m0", "").splitlines()
    table.write_text("\n".join([f"{header},fold", f"{lines[0]},0", f"{lines[2]},1"]))
    train("nuclei", [table], tmp_path / "model", steps=25, device="cpu")
    card = load_model(tmp_path / "model").card
    assert card.figures["f1"].value > 0.7
    assert card.training["folds"] == 2
    assert "watershed" in (tmp_path / "model/report.html").read_text(encoding="utf-8")

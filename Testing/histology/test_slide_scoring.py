"""Stage 2, matched pairs, and `pcadetect slide` from its three entry points."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.bundle import run
from pcadetect.cli.commands.train import train
from pcadetect.cli.commands.worker import Jobs
from pcadetect.cli.main import app
from pcadetect.datasets.cohort import Case, read_cohort
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Predictions, Task
from pcadetect.evaluation.folds import assign_folds
from pcadetect.evaluation.metrics import estimate_metrics
from pcadetect.methods.histology import tissue
from pcadetect.methods.histology.analysis import analyse_slide
from pcadetect.methods.histology.method import Histology
from pcadetect.methods.histology.patches import generate_patches
from pcadetect.methods.histology.reader import open_slide, wrap_pixels
from pcadetect.methods.model_storage import load_model, read_card
from pcadetect.paths import get_bundle_root
from pcadetect.workflows.prediction import predict_cohort
from PIL import Image
from scipy.spatial import KDTree
from slide_images import GLASS, HEADER_TEXT, LABEL_COLOUR, draw_tissue, write_slide_cohort, write_svs
from typer.testing import CliRunner


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_slide_cohort(tmp_path_factory.mktemp("slides"))


@pytest.fixture(scope="module")
def model(table):
    train(
        "histology",
        [table],
        table.parent / "model",
        label="recurrence",
        settings=["network=cnn"],
        steps=25,
        device="cpu",
    )
    return table.parent / "model"


@pytest.fixture(scope="module")
def pyramid(tmp_path_factory):
    """Return an SVS with sparse nuclei at the top left and dense ones opposite, and the centres."""
    pixels = np.full((512, 768, 3), GLASS, np.uint8)
    pixels[:192, :256], sparse = draw_tissue(pitch=40, seed=100)
    pixels[320:, 512:], dense = draw_tissue(pitch=20, seed=101)
    path = write_svs(tmp_path_factory.mktemp("pyramid") / f"{HEADER_TEXT}.svs", pixels)
    return path, np.vstack([sparse, dense + np.array([512, 320])])


def run_slide(*arguments):
    result = CliRunner().invoke(
        app, ["slide", *map(str, arguments), "--device", "cpu"], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.output


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_points(directory):
    return np.array([(float(row["x"]), float(row["y"])) for row in read_rows(directory / "nuclei.csv")])


def create_case(patient, pair, fold=None):
    return Case(case="c", patient=f"p{patient}", fold=fold, columns={"pair": str(pair)})


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 8)), max_size=20), st.integers(0, 99))
def test_a_pair_shares_a_fold_even_through_a_shared_control(links, seed):
    cases = [create_case(*link) for link in links] + [create_case(100 + index, "") for index in range(5)]
    folds = assign_folds(cases, seed=seed)
    assert len(set(folds)) == 5
    for key in ("patient", "pair"):
        pairs = {
            (getattr(case, key), fold) for case, fold in zip(cases, folds, strict=True) if getattr(case, key)
        }
        assert len(pairs) == len(dict(pairs))


def test_folds_that_split_a_pair_are_refused():
    with pytest.raises(InputError, match="Pair 7 is in folds 0 and 1"):
        assign_folds([create_case(1, "07", 0), create_case(2, "7", 1)])


@pytest.mark.parametrize("header", ["pair", "Pair ID", "matched_pair"])
def test_the_pair_column_is_read_in_its_usual_spellings(header, tmp_path):
    (tmp_path / "a.csv").write_text(f"case,patient,{header}\na,a,4\nb,b,\n")
    assert [case.pair for case in read_cohort(tmp_path / "a.csv")] == ["4", None]


def test_a_patient_has_his_mean_score_and_his_highest_label():
    scores, labels = np.array([0.2, 0.9, 0.6, 0.3, 0.6]), np.array([0, 1, 0, 0, 0])
    predicted = Predictions(np.column_stack([1 - scores, scores]), (scores > 0.5).astype(int))
    estimates = estimate_metrics(Task(label="", pools_patients=True), labels, predicted, list("aabbc"))
    assert (estimates["auc"].value, estimates["patient_auc"].value) == (1, 0.5)


def test_a_patch_is_centred_on_its_point():
    pixels, points = np.zeros((700, 1200, 3), np.uint8), np.array([(1100, 30), (5, 650), (511, 3), (513, 90)])
    pixels[points[:, 1], points[:, 0], 0] = 1, 2, 3, 4
    blocks = list(generate_patches(wrap_pixels(pixels, 1.0), points))
    values = {index: patch[32, 32, 0] for block in blocks for index, patch in zip(*block, strict=True)}
    assert values == {0: 1, 1: 2, 2: 3, 3: 4}


@pytest.mark.slow
def test_training_learns_the_label_and_keeps_pairs_together(model):
    card = read_card(model)
    assert min(card.figures["auc"].value, card.figures["patient_auc"].value) > 0.9
    folds = [row["fold"] for row in read_rows(model.with_name("model.cases.csv"))]
    assert [len(set(folds[start : start + 4])) for start in range(0, 20, 4)] == [1] * 5


@pytest.mark.slow
def test_predict_averages_a_patient_and_agrees_with_slide(table, model, tmp_path):
    model = shutil.copytree(model, tmp_path / "model")
    card = json.loads((model / "model.json").read_bytes())
    card["training"]["risk_logit_offset"] = -1  # As for a censored label.
    (model / "model.json").write_text(json.dumps(card))
    predict_cohort(model, table, tmp_path / "scores.csv")
    first, second = read_rows(tmp_path / "scores.csv")[:2]
    assert float(first["patient_score"]) == pytest.approx(
        (float(first["score"]) + float(second["score"])) / 2
    )
    run_slide(table.parent / "0.png", "--microns-per-pixel", 0.5, "--model", model, "-o", tmp_path / "out")
    score = json.loads((tmp_path / "out/slide.json").read_bytes())["score"]
    assert score["value"] == pytest.approx(float(first["score"]))


@pytest.mark.parametrize("options", [{"network": "cnn", "steps": "2"}, {}], ids=["cnn", "resnet18"])
def test_a_grade_model_with_random_patches_is_stored_and_predicts_patients(options, table, tmp_path, request):
    if not options:
        request.getfixturevalue("backbones")
    (graded := table.with_name("graded.csv")).write_text(
        "case,patient,slide,mpp,grade_group\na,p,0.png,0.5,2\nb,p,2.png,0.5,5\nc,q,3.png,0.5,0"
    )
    cases = read_cohort(graded)
    method = Histology.from_options(cases, {"task": "grade", "placement": "random"} | options)
    examples = method.examples(cases, labelled=True)
    assert (examples.labels.tolist(), examples.unlabelled) == ([2, 5], 1)
    (fitted := method.fit(examples, 0)).save(tmp_path)
    restored = Histology.load(tmp_path, fitted.settings)
    assert restored.predict(examples).probabilities == pytest.approx(fitted.predict(examples).probabilities)
    rows = [row for _, row in restored.predict_cases(cases, read_card("nuclei")).rows]
    assert rows[0]["patient_grade"] == rows[1]["patient_grade"] in range(1, 6)
    if not options:
        assert [row["grade"] for row in rows] == [2, 5, 5]
        with open_slide(table.with_name("2.png"), 0.5) as slide:
            score = analyse_slide(slide, load_model("nuclei").method, restored, lambda *_: None).score
        assert 3.5 < score.cells.min() <= score.cells.max() <= 5


def test_a_missing_backbone_and_steps_without_a_cnn_are_refused(table, tmp_path, monkeypatch):
    monkeypatch.setenv("PCADETECT_BACKBONES", str(tmp_path))
    with pytest.raises(InputError, match=r"^The backbone resnet18 is not in"):
        train("histology", [table], tmp_path / "model", label="recurrence")
    with pytest.raises(InputError, match="network=cnn"):
        train("histology", [table], tmp_path / "model", label="recurrence", steps=5)


@pytest.mark.slow
def test_slide_writes_aligned_outputs_without_the_label_or_the_header(pyramid, model, tmp_path, monkeypatch):
    monkeypatch.setattr(tissue, "MAX_OVERVIEW_SIDE", 200)
    (path, centres), output = pyramid, tmp_path / "out"
    assert HEADER_TEXT not in run_slide(path, "--model", model, "-o", output)
    points = read_points(output)
    assert len(points) == pytest.approx(len(centres), abs=2)
    assert np.median(KDTree(points).query(centres)[0]) < 1.5
    summary = json.loads((output / "slide.json").read_bytes())
    assert Image.open(output / "overview.png").width * summary["overview_microns_per_pixel"] == 768 * 0.5

    score_map = sitk.ReadImage(output / "score_map.nrrd")
    sparse, dense, glass = (
        score_map[score_map.TransformPhysicalPointToIndex(millimetres)]
        for millimetres in [(0.05, 0.05), (0.33, 0.21), (0.33, 0.05)]
    )
    assert sparse < dense
    assert np.isnan(glass)

    nuclei, *tiles = json.loads((output / "annotations.geojson").read_bytes())["features"]
    assert np.array(nuclei["geometry"]["coordinates"]) == pytest.approx(points, abs=0.011)
    assert len(tiles) == np.isfinite(sitk.GetArrayViewFromImage(score_map)).sum()
    (tile,) = (tile for tile in tiles if tile["geometry"]["coordinates"][0][0] == [640, 384])
    assert tile["geometry"]["coordinates"] == [[[640, 384], [704, 384], [704, 448], [640, 448], [640, 384]]]
    assert tile["properties"]["measurements"]["Score"] == pytest.approx(dense, abs=1e-4)

    for file in output.iterdir():
        assert HEADER_TEXT.encode() not in file.read_bytes()
        if file.suffix == ".png":
            assert not (np.asarray(Image.open(file)) == LABEL_COLOUR).all(axis=-1).any()

    with pytest.raises(InputError, match="--overwrite"):
        run_slide(path, "-o", output)
    run_slide(path, "-o", output, "--overwrite")
    assert not list(output.glob("*score*"))


def test_the_command_the_worker_and_the_bundle_agree(pyramid, tmp_path):
    path, fractions = pyramid[0], []
    run_slide(path, "-o", tmp_path / "$command#1")
    arguments = {"image": str(path), "output_dir": str(tmp_path / "@worker")}
    reply = Jobs("cpu").slide(arguments, lambda label, fraction: fractions.append(fraction))
    config_file = str(get_bundle_root() / "configs/slide.yaml")
    run(config_file=config_file, image=str(path), output_dir=str(tmp_path / "bundle"), device="cpu")
    assert len({file.read_bytes() for file in tmp_path.glob("*/nuclei.csv")}) == 1
    assert len(list(tmp_path.glob("*/report.html"))) == 3
    assert reply == json.loads((tmp_path / "@worker/slide.json").read_bytes())
    assert fractions == sorted(fractions)


def test_the_geojson_starts_at_the_scan_bounds_as_qupath_does(pyramid, tmp_path, monkeypatch):
    properties = {"openslide.bounds-x": "7", "openslide.bounds-y": "3"}
    monkeypatch.setattr("openslide.OpenSlide.properties", properties)
    run_slide(pyramid[0], "--microns-per-pixel", 0.5, "-o", tmp_path)
    (nuclei,) = json.loads((tmp_path / "annotations.geojson").read_bytes())["features"]
    expected = read_points(tmp_path) - (7, 3)
    assert np.array(nuclei["geometry"]["coordinates"]) == pytest.approx(expected, abs=0.011)


def test_a_refusal_writes_nothing(pyramid, tmp_path):
    Image.new("RGB", (300, 300), "white").save(tmp_path / "blank.png")
    with pytest.raises(InputError, match="blank glass"):
        run_slide(tmp_path / "blank.png", "--microns-per-pixel", 0.5, "-o", tmp_path / "out")
    with pytest.raises(InputError, match="one of `histology` is needed"):
        run_slide(pyramid[0], "--model", read_card("clinical").directory, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_mri_analyser_imports_nothing_for_slides():
    code = (
        "import sys, pcadetect.cli.main; from pcadetect.startup import load_analyser; load_analyser('cpu'); "
        "print([name for name in sys.modules if 'histology' in name or 'openslide' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"

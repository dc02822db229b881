"""pradhc, deep-stack and fuzzy-knn, on synthetic patients and the real backbones."""

import json
import sqlite3
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.bundle import ConfigParser
from pcadetect.cli.commands.compare import compare
from pcadetect.cli.commands.evaluate import evaluate
from pcadetect.cli.commands.predict import predict
from pcadetect.cli.commands.train import train
from pcadetect.datasets.class_directories import read_class_directories
from pcadetect.datasets.cohort import read_cohort
from pcadetect.errors import InputError
from pcadetect.features.grids import get_voxel_centres
from pcadetect.features.patches import Scan
from pcadetect.methods.cnn.deep_features import DeepFeatureExtractor
from pcadetect.methods.model_storage import load_model
from pcadetect.methods.registry import get_method_class
from pcadetect.paths import get_bundle_root, get_cache_directory
from pcadetect.request import Request
from planted_cohort import build_planted_study, write_class_directories, write_planted_cohort
from small_cohort import read_rows, write_rows

pytestmark = pytest.mark.slow

SMALL_STACK = ["backbone=resnet18", "size=48", "views=1", "head=logistic", "reduction=none"]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_planted_cohort(tmp_path_factory.mktemp("planted"))


def load_method_and_examples(name, table, **options):
    cases = read_cohort(table)
    method = get_method_class(name).from_options(cases, options)
    return method, method.examples(cases, labelled=True)


@pytest.fixture(scope="module")
def pradhc(cohort, backbones):
    method, examples = load_method_and_examples("pradhc", cohort)
    return method.fit(examples, seed=0)


@pytest.mark.parametrize("lesion_centre", [(13, -12, 3), (-13, 12, -3), (-12, -10, 0)])
@pytest.mark.parametrize("axes", ["LPS", "SAR"])
def test_grad_cam_and_the_highest_scores_are_where_the_signal_was_planted(pradhc, lesion_centre, axes):
    images = {
        name: sitk.DICOMOrient(image, axes)
        for name, image in build_planted_study(lesion_centre, seed=99).items()
    }
    scan = Scan({"t2": images["t2"]}, gland=images["gland"])
    reading = pradhc.score_slices(scan)
    grad_cam = sitk.GetArrayViewFromImage(reading.grad_cam)
    peak_position = get_voxel_centres(reading.grad_cam, grad_cam > 0.8 * grad_cam.max()).mean(axis=0)
    assert np.linalg.norm(peak_position - lesion_centre) < 5
    intersects_lesion = np.array([abs(centre[2] - lesion_centre[2]) < 4 for centre in reading.centres])
    assert reading.scores[intersects_lesion].min() > reading.scores[~intersects_lesion].max()
    at_lesion, mirrored = (
        pradhc.predict_finding(scan, np.multiply(lesion_centre, (side, side, 1.0)), None) for side in (1, -1)
    )
    assert at_lesion.probabilities[0, 1] > mirrored.probabilities[0, 1]


def test_slices_are_labelled_by_their_distance_from_the_cancer(cohort):
    method, examples = load_method_and_examples("pradhc", cohort)
    benign, cancer = ([sample.label for sample in examples.inputs[row].training_samples] for row in (0, 1))
    assert benign == [0] * 7
    assert cancer == [0, 1, 1, 1, 0]  # The two adjacent slices are excluded.
    assert len(method.expand_to_slices(examples)) == 8 * 7 + 8 * 5


def test_a_cancer_with_no_mask_and_no_point_is_not_labelled_negative(cohort):
    rows = [row | {"significant": 1} for row in read_rows(cohort)[:2]]
    _, examples = load_method_and_examples(
        "pradhc", write_rows(cohort.with_name("bare.csv"), rows, excluded_columns="xyz")
    )
    assert [failure.case.case for failure in examples.failures] == ["finding-0"]
    assert examples.labels.tolist() == [0, 1, 1, 1, 0]


def test_monitoring_held_out_slices_does_not_change_the_model(cohort):
    method, examples = load_method_and_examples("pradhc", cohort, network="cnn", epochs="2", size="33")
    training, held_out = examples.take(np.arange(12)), examples.take(np.arange(12, 16))
    plain, monitored = method.fit(training, 0), method.monitor_examples(held_out).fit(training, 0)
    assert "held-out loss" in monitored.curves[0].keys() - plain.curves[0].keys()
    assert np.array_equal(plain.predict(held_out).probabilities, monitored.predict(held_out).probabilities)


def test_the_bundle_config_has_the_papers_settings_and_trains_every_layer(cohort, backbones, tmp_path):
    parser = ConfigParser()
    parser.read_config(get_bundle_root() / "configs/train_pradhc.yaml")
    assert [parser[f"options#{name}"] for name in ("epochs", "learning_rate", "batch_size")] == [15, 1e-4, 64]
    parser.update(
        {"cohorts": cohort, "output_dir": tmp_path / "model", "options#epochs": 1, "options#size": 33}
    )
    parser.get_parsed_content("training").run()
    notes = [row["note"] for row in read_rows(tmp_path / "model.cases.csv")]
    assert notes.count("not tested") == 11
    trained, frozen = (
        torch.load(model_directory / "network.pt")
        for model_directory in (tmp_path / "model", get_bundle_root() / "models/pradhc")
    )
    assert not torch.equal(trained["trunk.0.weight"], frozen["trunk.0.weight"])
    assert {"pradhc-loss.png", "roc.png", "confusion.png"} <= {
        path.name for path in (tmp_path / "model").iterdir()
    }


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("deep-stack", ["backbone=resnet18", "size=48", "head=best"]),
        ("fuzzy-knn", []),
        ("fuzzy-knn", ["dense=yes", "search=random"]),
    ],
)
def test_a_head_learns_the_planted_signal_and_serves_a_run(
    name, settings, cohort, backbones, analyser, demo_study, tmp_path
):
    train(name, [cohort], tmp_path / "model", settings=settings)
    _, card = load_model(tmp_path / "model")
    assert card.figures["auc"].value > 0.9
    predict(str(tmp_path / "model"), cohort, tmp_path / "predictions.csv")
    probabilities = [float(row["probability"]) for row in read_rows(tmp_path / "predictions.csv")]
    assert min(probabilities[1::2]) > max(probabilities[::2])
    assert (tmp_path / "model/importance.png").exists() == (name == "deep-stack")
    if "dense=yes" not in settings:
        result = analyser.run(
            Request(study=demo_study, output_dir=tmp_path / "out", models={name: tmp_path / "model"})
        )
        assert result.models[name] == card.info
        assert name in [prediction.model for prediction in result.lesions[0].predictions]


@pytest.mark.parametrize("name", ["deep-stack", "fuzzy-knn"])
def test_random_patient_labels_give_chance_by_patient_and_leak_by_slice(name, backbones, tmp_path):
    """Each patient's slices are nearly equal, and nothing else predicts the label."""
    rng, directory = np.random.default_rng(0), tmp_path / "slices"
    for patient in range(40):
        (directory / str(patient % 2)).mkdir(parents=True, exist_ok=True)
        pattern = np.kron(rng.uniform(0, 250, (6, 6)), np.ones((8, 8)))
        for slice_index in range(5):
            image = sitk.GetImageFromArray((pattern + rng.uniform(0, 5, pattern.shape)).astype(np.uint8))
            sitk.WriteImage(image, directory / str(patient % 2) / f"{patient}_{slice_index}.png")
    spec = (
        "deep-stack:backbone=resnet18,size=48,views=1,head=svm,reduction=none"
        if name == "deep-stack"
        else name
    )
    compare(directory, tmp_path / "out", method=[spec], paper=name, patient_pattern=r"^(\d+)_")
    by_patient, leaky = (float(row["auc"]) for row in read_rows(tmp_path / "out/comparison.csv")[:2])
    assert by_patient < 0.7
    assert leaky > 0.95


def test_features_are_cached_by_content(cohort, backbones, monkeypatch, tmp_path):
    monkeypatch.setenv("PCADETECT_CACHE", str(tmp_path))
    method, examples = load_method_and_examples(
        "deep-stack", cohort, **dict(setting.split("=") for setting in SMALL_STACK)
    )
    model = method.fit(examples, 0)
    before = model.predict(examples).probabilities
    assert np.allclose(replace(model, use_cache=False).predict(examples).probabilities, before, atol=1e-4)
    assert sqlite3.connect(get_cache_directory() / "features.sqlite").execute(
        "SELECT count(*) FROM features1"
    ).fetchone() == (48,)
    monkeypatch.setattr(DeepFeatureExtractor, "network", property(lambda _: pytest.fail("computed again")))
    assert np.array_equal(
        model.predict(load_method_and_examples("deep-stack", cohort)[1]).probabilities, before
    )


def test_the_papers_table_has_both_splits_and_leaves_out_a_missing_backbone(cohort, backbones, tmp_path):
    rows = [
        f"deep-stack:backbone={name},size=48,head=lda,reduction=none" for name in ("resnet18", "resnet50v2")
    ]
    compare(cohort, tmp_path / "stack", method=rows, paper="deep-stack")
    result_rows = read_rows(tmp_path / "stack/comparison.csv")
    assert [row["split"] for row in result_rows] == ["by patient", "leaky, by slice, 80% to 20%"]
    assert float(result_rows[0]["seconds_a_study"]) > 0
    assert "resnet50v2 was not run" in (tmp_path / "stack/report.html").read_text()

    compare(
        cohort,
        tmp_path / "fuzzy",
        method=["fuzzy-knn", "fuzzy-knn:head=tree"],
        paper="fuzzy-knn",
        task="grade",
    )
    assert len(read_rows(tmp_path / "fuzzy/comparison.csv")) == 6
    assert "Each class" in (tmp_path / "fuzzy/report.html").read_text()


def test_a_model_of_class_directories_without_ids_is_experimental_and_refused_in_a_run(
    backbones, analyser, demo_study, tmp_path, capsys
):
    directory = write_class_directories(tmp_path / "slices")
    train("deep-stack", [directory], tmp_path / "model", settings=SMALL_STACK)
    info = json.loads((tmp_path / "model/model.json").read_bytes())["info"]
    assert info["experimental"]
    assert "not a test on new patients" in info["performance"]
    assert "by patient" not in capsys.readouterr().out
    predict(str(tmp_path / "model"), directory / "significant", tmp_path / "predictions.csv")
    assert [float(row["probability"]) > 0.5 for row in read_rows(tmp_path / "predictions.csv")] == [True] * 18
    with pytest.raises(InputError, match="was trained on"):
        evaluate(str(tmp_path / "model"), directory, tmp_path / "test")
    with pytest.raises(InputError, match="no scale"):
        analyser.run(
            Request(study=demo_study, output_dir=tmp_path / "out", models={"deep-stack": tmp_path / "model"})
        )


def test_the_patient_comes_from_a_pattern_or_a_table(tmp_path):
    directory = write_class_directories(tmp_path / "slices", patient_count=4)
    by_pattern = read_class_directories(directory, pattern=r"man(\d+)")
    lines = [f"{case.case.replace('/', chr(92)).upper()};{case.patient}" for case in by_pattern]
    (tmp_path / "who.csv").write_text("\n".join(["Our slices", "File;Patient", *lines]))
    assert read_class_directories(directory, patients=tmp_path / "who.csv") == by_pattern
    assert {(case.patient, case.significant) for case in by_pattern} == {
        ("00", 0),
        ("01", 1),
        ("02", 0),
        ("03", 1),
    }
    with pytest.raises(InputError, match=r"finds no patient in .*man00_a.png"):
        read_class_directories(directory, pattern="x(.)x")


def test_ambiguous_class_names_require_the_positive_option(tmp_path):
    directory = write_class_directories(tmp_path / "slices", patient_count=4, classes=("left", "right"))
    with pytest.raises(InputError, match="--positive"):
        train("pradhc", [directory], tmp_path / "model")
    (directory / "left/man00_a.png").write_bytes(b"no picture")
    cases = read_class_directories(directory, positive="Right")
    examples = get_method_class("pradhc").from_options(cases, {}).examples(cases, labelled=True)
    assert examples.labels.tolist() == [0] * 5 + [1] * 6
    assert "man00_a.png is not a readable" in examples.failures[0].detail


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", ["pradhc", "deep-stack", "fuzzy-knn"])
def test_a_gpu_trains_and_predicts_as_the_cpu_does(name, cohort, backbones):
    method, examples = load_method_and_examples(name, cohort)
    model = method.to_device("cuda").fit(examples, 0)
    assert model.predict(examples).probabilities == pytest.approx(
        model.to_device("cpu").predict(examples).probabilities, abs=0.05
    )


def test_the_class_is_read_at_any_depth_and_an_extra_directory_is_refused(tmp_path):
    for split in ("train", "test"):
        write_class_directories(tmp_path / split, patient_count=2, classes=("other/man0", "cancer/man1"))
    assert {
        (case.case.split("/")[1], case.significant)
        for case in read_class_directories(tmp_path, positive="cancer")
    } == {("other", 0), ("cancer", 1)}
    write_class_directories(tmp_path / "train", patient_count=1, classes=("masks", "masks"))
    with pytest.raises(InputError, match="masks, other"):
        read_class_directories(tmp_path, positive="cancer")

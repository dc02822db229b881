"""`evaluate pipeline` and `recalibrate`, on planned results."""

import csv
import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.metrics import DiceMetric, HausdorffDistanceMetric
from pcadetect.datasets.cohort import Case
from pcadetect.datasets.tables import write_csv
from pcadetect.errors import InputError
from pcadetect.evaluation.accounting import Outcome
from pcadetect.evaluation.intervals import bootstrap_interval, bootstrap_mean
from pcadetect.evaluation.metrics import compute_roc_auc
from pcadetect.evaluation.picai import picai_eval
from pcadetect.findings.result import Result
from pcadetect.methods.calibration import Calibration, LogisticMap, load_calibration, select_base_models
from pcadetect.methods.model_storage import hash_files
from pcadetect.request import Request
from pcadetect.validation.metrics import ScoredStudy, build_metrics
from pcadetect.validation.study_scores import RegionScore, StudyScore
from result_directories import edit_reading, read_json
from sklearn.metrics import roc_auc_score
from small_results import SPACING, write_study
from studies import read_voxels


def read_rows(path):
    return {row["case"]: row for row in csv.DictReader(path.read_text("utf-8").splitlines())}


def read_values(directory, key="figures"):
    return {
        title: float(estimate["value"])
        for title, estimate in read_json(directory / "metrics.json")[key].items()
    }


@pytest.fixture
def evaluate(planned_analyser, invoke, tmp_path):
    def evaluate_rows(rows, *options):
        write_csv(tmp_path / "cohort.csv", rows)
        return invoke("evaluate", "pipeline", tmp_path / "cohort.csv", "-o", tmp_path / "out", *options)

    return evaluate_rows


@pytest.fixture(scope="module")
def site_model(evaluated_cohort, invoke):
    directory, _ = evaluated_cohort
    invoke("recalibrate", directory / "validation", "-o", directory / "model")
    return directory / "model"


@pytest.mark.slow
def test_detection_equals_picai_eval_on_the_written_maps(evaluated_cohort):
    directory, rows = evaluated_cohort
    output = directory / "validation"
    maps = [output / "detection_maps" / f"{row['case']}_detection_map.nii.gz" for row in rows]
    expected = picai_eval.evaluate(maps, [row["lesions"] for row in rows], num_parallel_calls=1)
    values = read_values(output)
    assert 0.5 < expected.auroc < 1
    assert values["AUROC, detection maps"] == pytest.approx(expected.auroc)
    assert values["AP, detection maps"] == pytest.approx(expected.AP)
    for rate in (0.25, 0.5, 1):
        assert values[f"Lesion sensitivity, at most {rate} false a study"] == pytest.approx(
            expected.lesion_TPR_at_FPR(rate)
        )
    froc = np.loadtxt(output / "froc.csv", delimiter=",", skiprows=1)
    assert froc[:, 1] == pytest.approx(expected.lesion_FPR[:-1])
    assert froc[:, 2] == pytest.approx(expected.lesion_TPR[:-1])
    assert values["False lesions a study at the shipped threshold"] == pytest.approx(froc[-1, 1])
    assert values["Lesion sensitivity at the shipped threshold"] == pytest.approx(froc[-1, 2])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_overlap_equals_monai_and_patient_auroc_equals_scikit_learn_in_each_centre(evaluated_cohort):
    directory, rows = evaluated_cohort
    rows = [row for row in rows if row["centre"] == "south"]
    results = [directory / "validation" / "results" / row["case"] for row in rows]
    delivered, reference = (
        torch.tensor(np.array([[zones > 0, zones == 2, zones == 1] for zones in map(read_voxels, paths)]))
        for paths in ([path / "zones.seg.nrrd" for path in results], [row["zones"] for row in rows])
    )
    dice = DiceMetric()(delivered, reference).numpy()
    distances = HausdorffDistanceMetric(True, percentile=95)(
        delivered, reference, spacing=SPACING[::-1]
    ).numpy()
    errors = (delivered.sum((2, 3, 4)) / reference.sum((2, 3, 4)) - 1).numpy()
    figures = read_json(directory / "validation" / "metrics.json")["centres"]["south"]["figures"]
    labels, scores = (
        [row["significant"] for row in rows],
        [read_json(path / "result.json")["score"] for path in results],
    )
    expected = {
        "Patient AUROC, score": roc_auc_score(labels, scores),
        "Patient AUROC, PI-RADS": roc_auc_score(labels, [row["pirads"] for row in rows]),
        "Patient AUROC, PSA density": roc_auc_score(labels, [row["psa"] for row in rows]),
    }
    for index, region in enumerate(("gland", "transition", "peripheral")):
        expected[f"Dice, {region}"] = dice[:, index].mean()
        expected[f"Median HD95 in mm, {region}"] = np.median(distances[:, index])
        expected[f"Volume bias, {region}"] = errors[:, index].mean()
    assert {title: figures[title]["value"] for title in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_every_row_is_counted_and_a_failure_takes_the_worst_score(evaluate, planned_analyser, tmp_path):
    rows = [
        write_study(tmp_path, "hit", 1, {0: 0.9}),
        write_study(tmp_path, "a&b", 0, {}),
        write_study(tmp_path, "lost", 1, {}, status="no_prostate"),
        write_study(tmp_path, "blurred", 0, {}, status="not_assessable"),
        write_study(tmp_path, "treated", 1, {}, history="Radiotherapy"),
        write_study(tmp_path, "unlabelled", None, {}, zones=None),
        write_study(
            tmp_path,
            "t2 only",
            None,
            {},
            status="not_assessed",
            zones=None,
            gland=tmp_path / "hit/zones.nii.gz",
        ),
    ]
    copy = shutil.copytree(tmp_path / "hit", tmp_path / "copy")
    rows.append(rows[0] | {"case": "copy", "patient": "other", "t2": copy / "t2.nrrd"})
    text, output = evaluate(rows), tmp_path / "out"

    totals = "Input rows: 8. Scored 3, failed 2, left out 3."
    assert totals in text and totals in (output / "report.html").read_text()
    assert [read_json(output / "metrics.json")[key] for key in ("rows", "scored", "failed", "left_out")] == [
        8,
        3,
        2,
        3,
    ]
    cases = read_rows(output / "cases.csv")
    assert (
        " ".join(row["status"] for row in cases.values())
        == "scored scored failed failed left_out left_out scored left_out"
    )
    values, optimistic = read_values(output), read_values(output, "figures_without_failures")
    assert values["Dice, gland"] == pytest.approx(0.8 * float(cases["hit"]["gland_dice"]))
    assert (values["Patient AUROC, score"], optimistic["Patient AUROC, score"]) == (0.25, 1)
    assert values["Lesion sensitivity at the shipped threshold"] == 0.5
    assert len([*(output / "detection_maps").iterdir()]) == 2
    assert (
        "a&b" not in (output / "gallery.html").read_text() and "lost" in (output / "gallery.html").read_text()
    )
    assert "blurred" not in (output / "report.html").read_text()

    run_count = planned_analyser.run_count
    edit_reading(output / "results" / "hit", rejected=[1])
    assert "Scored 3, failed 3, left out 2." in evaluate(rows)  # The copy no longer repeats a scored row.
    assert planned_analyser.run_count == run_count + 1  # Only the study with no result is tried again.
    with pytest.raises(InputError, match="another table"):
        evaluate(rows[1:])


@st.composite
def draw_study(draw):
    label, confidences = draw(st.integers(0, 1)), st.sampled_from([0.1, 0.5, 0.9])
    hits, false = draw(st.lists(confidences, max_size=label)), draw(st.lists(confidences, max_size=3))
    regions = {"gland": RegionScore(*draw(st.tuples(confidences, st.floats(0, 50), st.floats(-1, 3))))}
    maximum = max(hits + false, default=0)
    score = StudyScore(Outcome("scored"), regions, label, hits, false, maximum, score=maximum)
    return ScoredStudy(Case(case="", patient="", significant=label), score)


@settings(max_examples=60)
@given(st.lists(draw_study(), min_size=2, max_size=6))
def test_a_failure_improves_no_metric_beyond_leaving_its_study_out_or_scoring_it(studies):
    def compute_merits(group):
        return {
            metric.title: metric.statistic(np.arange(len(metric.studies)))
            * (-1 if metric.title.startswith(("Median", "False")) else 1)
            for metric in build_metrics(group)
        }

    case = studies[0].case
    failure = StudyScore(Outcome("failed"), {"gland": RegionScore()}, case.significant)
    merits = compute_merits([ScoredStudy(case, failure), *studies[1:]])
    assert "Volume bias, gland" not in merits
    for title, merit in compute_merits(studies[1:]).items():
        assert merits.get(title, -np.inf) <= merit + 1e-9, title
    for title, merit in compute_merits(studies).items():
        if title.startswith(("Dice", "Median", "AUROC", "Patient", "Lesion sensitivity at")):
            assert merits[title] <= merit + 1e-9, title


def test_a_metric_that_rests_on_one_patient_gets_no_interval():
    assert str(bootstrap_mean(np.array([0.8, 1.0]), ["a", "a"])) == "0.90 (no interval)"
    assert str(bootstrap_mean(np.array([0.8, 1.0]), ["a", "b"])) == "0.90 (0.80 to 1.00)"
    for positive_count, has_interval in ((1, False), (2, True)):
        labels, scores = np.arange(30) < positive_count, np.arange(30) % 7
        estimate = bootstrap_interval(
            lambda rows, labels=labels, scores=scores: compute_roc_auc(labels[rows], scores[rows]),
            [*map(str, range(30))],
        )
        assert np.isfinite(estimate.low) == has_interval


@pytest.mark.slow
def test_training_images_are_recognised_under_another_id_and_in_another_format(
    evaluated_cohort, site_model, evaluate, tmp_path
):
    rows = [write_study(tmp_path, name, 0, {}) for name in ("renamed", "same man", "new")]
    rows[1]["patient"], rows[0]["t2"] = rows[0]["patient"], tmp_path / "renamed" / "t2.nii.gz"
    sitk.WriteImage(sitk.ReadImage(evaluated_cohort[1][0]["t2"]), rows[0]["t2"])
    options = ("--model", f"calibration={site_model}")
    with pytest.raises(InputError, match=r"trained the models \(calibration\).*--skip-seen"):
        evaluate(rows, *options)
    assert not (tmp_path / "out" / "metrics.json").exists()
    assert "2 left out: the model was trained on this patient" in evaluate(rows, *options, "--skip-seen")
    assert np.isnan(float(read_json(tmp_path / "out" / "metrics.json")["figures"]["Dice, gland"]["low"]))
    assert "NO TEST ON NEW PATIENTS" in evaluate(rows, *options, "--allow-seen")
    with pytest.raises(InputError, match="Add --overwrite"):
        evaluate(rows)


@pytest.mark.slow
def test_recalibration_corrects_probabilities_that_are_too_high(site_model):
    figures = {
        title: float(item["value"]) for title, item in read_json(site_model / "model.json")["figures"].items()
    }
    calibration, _ = load_calibration(site_model)
    assert calibration.maps.keys() == {"lesion", "clinical"}
    for output in calibration.maps:
        assert figures[f"{output}, before: Predicted minus observed"] > 0.2
        assert abs(figures[f"{output}, after: Predicted minus observed"]) < 0.05
        assert figures[f"{output}, after: Brier score"] < figures[f"{output}, before: Brier score"]
    rows = [*read_rows(site_model.parent / "validation" / "cases.csv").values()]
    risks, labels = np.array([[row["clinical_risk"], row["significant"]] for row in rows], dtype=float).T
    apparent_brier = np.mean((calibration.maps["clinical"].map_probabilities(risks) - labels) ** 2)
    assert figures["clinical, after: Brier score"] > apparent_brier


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows[:38], "19 patients have a positive outcome"),
        (lambda rows: [row | {"training_patient": 1} for row in rows], "Used 0"),
        (
            lambda rows: [row | {"cancers": "", "significant": 1 - int(row["significant"])} for row in rows],
            "no mask.*does not rise",
        ),
    ],
)
def test_recalibration_refuses_outcomes_that_cannot_support_it(
    edit, message, evaluated_cohort, invoke, tmp_path
):
    source = evaluated_cohort[0] / "validation"
    for name in ("metrics.json", "lesions.csv"):
        shutil.copy(source / name, tmp_path)
    write_csv(tmp_path / "cases.csv", edit([*read_rows(source / "cases.csv").values()]))
    with pytest.raises(InputError, match=message):
        invoke("recalibrate", tmp_path, "-o", tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_a_run_applies_only_the_maps_of_its_own_models_and_says_so(
    site_model, analyser, demo_result, tmp_path
):
    directory, model = (
        shutil.copytree(demo_result, tmp_path / "result"),
        shutil.copytree(site_model, tmp_path / "model"),
    )
    plain = Result.model_validate(read_json(directory / "result.json"))
    lesion_map = LogisticMap(
        slope=1,
        intercept=np.log(0.5),
        patient_count=50,
        base_models=select_base_models("lesion", plain.models),
    )
    maps = load_calibration(model)[0].maps | {"lesion": lesion_map}
    (model / "calibration.json").write_text(Calibration(maps=maps).model_dump_json())
    card = read_json(model / "model.json")
    card["info"]["sha256"] = hash_files(model, ["calibration.json"])
    (model / "model.json").write_text(json.dumps(card))

    result = analyser.run(Request(output_dir=directory, update=True, models={"calibration": model}))
    assert plain.lesions
    expected = [lesion.probability / (2 - lesion.probability) for lesion in plain.lesions]  # Half the odds.
    assert [lesion.probability for lesion in result.lesions] == pytest.approx(expected, abs=1e-3)
    assert (result.predictions, result.score) == (plain.predictions, plain.score)
    outputs = {notice.code: notice.parameters.get("output") for notice in result.notices}
    assert outputs["site_calibrated"] == "lesion probability"
    assert outputs["calibration_model_mismatch"] == "clinical risk"
    assert "own outcomes" in result.models["calibration"].performance
    assert "recalibrated on the outcomes of 50" in (directory / "report.html").read_text("utf-8")

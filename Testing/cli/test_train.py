"""`train`, `predict` and `evaluate`, from tables to files."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from pcadetect.cli.commands.evaluate import evaluate
from pcadetect.cli.commands.predict import predict
from pcadetect.cli.commands.train import train
from pcadetect.datasets.cohort import read_cohort
from pcadetect.errors import InputError
from pcadetect.methods.model_storage import load_model
from pcadetect.methods.radiomics.method import Radiomics
from small_cohort import read_rows, write_cohort, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="module")
def held_out_cohort(cohort):
    return write_cohort(cohort.parent / "others", patient_count=8, seed=1)


@pytest.fixture(scope="module")
def model(cohort):
    train("radiomics", [cohort], cohort.parent / "model", search="quick")
    return cohort.parent / "model"


def read_card(directory):
    return json.loads((directory / "model.json").read_text())


def write_edited_cohort(cohort, name, change=lambda row: {}, without=()):
    return write_rows(
        cohort.with_name(f"{name}.csv"), [row | change(row) for row in read_rows(cohort)], without
    )


def test_a_model_directory_holds_its_settings_versions_metrics_and_report(model):
    model_card = read_card(model)
    assert model_card["figures"]["auc"]["low"] > 0.85
    assert not model_card["info"]["experimental"]
    assert {"sensitivity", "specificity", "precision", "f1", "accuracy", "kappa"} < set(model_card["figures"])
    assert model_card["settings"]["sequences"] == ["adc", "hbv", "t2"]
    assert "scikit-learn" in model_card["versions"]
    report = (model / "report.html").read_text()
    assert report.count("data:image/png") == 4
    assert all(
        text in report for text in (*model_card["selected"], "Stability across the folds", "Kruskal-Wallis")
    )


def test_the_cases_are_outside_the_model_which_names_no_patient_or_file(model, cohort):
    cases = read_rows(model.with_name("model.cases.csv"))
    assert [row["case"] for row in cases] == [row["case"] for row in read_rows(cohort)]
    assert len({(row["case"][:-2], row["fold"]) for row in cases}) == 20
    for file in model.iterdir():
        assert b"man-0" not in file.read_bytes()
        assert cohort.parent.name.encode() not in file.read_bytes()


def test_the_same_seed_writes_the_same_bytes(model, cohort, tmp_path):
    train("radiomics", [cohort], tmp_path / "again", search="quick")
    assert all((tmp_path / "again" / file.name).read_bytes() == file.read_bytes() for file in model.iterdir())


def test_a_loaded_model_predicts_as_the_one_that_was_fitted(model, cohort):
    cases = read_cohort(cohort)
    method, loaded = Radiomics.from_options(cases, {"search": "quick"}), load_model(model).method
    examples = method.examples(cases, labelled=True)
    again = loaded.examples(cases, labelled=False)
    assert again.names == examples.names
    assert (
        loaded.predict(again).probabilities == method.fit(examples, 0).predict(examples).probabilities
    ).all()


def test_predict_needs_no_labels_and_no_scikit_learn(model, held_out_cohort, tmp_path):
    unlabelled = write_edited_cohort(
        held_out_cohort, "bare", without=("significant", "grade_group", "patient")
    )
    code = "import sys; sys.modules.update(sklearn=None, pandas=None, matplotlib=None, torch=None)\n"
    code += "from pcadetect.cli.main import main; main()"
    subprocess.run(
        [sys.executable, "-c", code, "predict", model, unlabelled, "-o", tmp_path / "p.csv"], check=True
    )
    rows, truth = read_rows(tmp_path / "p.csv"), read_rows(held_out_cohort)
    assert list(rows[0])[:2] == ["case", "probability"]
    is_correct = [
        (float(row["probability"]) > 0.5) == int(expected_row["significant"])
        for row, expected_row in zip(rows, truth, strict=True)
    ]
    assert np.mean(is_correct) > 0.8


def test_predict_keeps_the_row_of_a_failed_case_and_notes_a_missing_gland(model, held_out_cohort, tmp_path):
    changes = {
        "man-1-00_1": {"x": "400"},
        "man-1-01_0": {"hbv": "lost.nrrd"},
        "man-1-01_1": {"intensities": "equalised"},
        "man-1-02_0": {"intensities": "z-scored"},
    }
    predict(
        str(model),
        write_edited_cohort(held_out_cohort, "faults", lambda row: changes.get(row["case"], {})),
        tmp_path / "p.csv",
    )
    rows = read_rows(tmp_path / "p.csv")
    assert [bool(row["probability"]) for row in rows[:6]] == [True, False, False, False, False, True]
    assert all(
        text in row["note"]
        for text, row in zip(
            ("outside", "lost.nrrd", "was not equalised", "none of raw"), rows[1:5], strict=True
        )
    )
    predict(
        "radiomics",
        write_edited_cohort(held_out_cohort, "no-gland", without=("zones", "t2")),
        tmp_path / "shipped.csv",
    )
    assert all(
        "no gland" in row["note"] and row["probability"] for row in read_rows(tmp_path / "shipped.csv")
    )


def test_evaluate_reports_on_new_patients(model, held_out_cohort, tmp_path):
    evaluate(str(model), held_out_cohort, tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["patients"], metrics["cases"]) == (8, 16)
    assert metrics["figures"]["auc"]["value"] > 0.85
    assert {"report.html", "roc.png", "calibration.png", "confusion.png", "cases.csv"} < {
        f.name for f in tmp_path.iterdir()
    }


@pytest.mark.parametrize("renamed", [False, True], ids=["by id", "by image"])
def test_evaluate_refuses_the_training_patients_even_under_other_ids(
    model, cohort, held_out_cohort, tmp_path, renamed
):
    def change_id_and_point(row):
        return {"patient": f"x{row['patient']}", "y": float(row["y"]) + 1}

    def change_images(row):
        return {"adc": f"others/man-1-0{int(row['patient'][-2:]) % 8}-adc.nrrd"}

    table = write_edited_cohort(cohort, f"seen-{renamed}", change_id_and_point if renamed else change_images)
    with pytest.raises(InputError, match="trained on 20 of the 20 patients"):
        evaluate(str(model), table, tmp_path / "out", skip_seen=True)
    assert not (tmp_path / "out").exists()


def test_evaluate_leaves_training_patients_out_only_when_told_to(model, held_out_cohort, tmp_path):
    mixed = write_edited_cohort(
        held_out_cohort, "mixed", lambda row: {"patient": row["patient"].replace("man-1-00", "MAN-0-00")}
    )
    with pytest.raises(InputError, match=r"1 of the 8 patients.*--skip-seen"):
        evaluate(str(model), mixed, tmp_path)
    evaluate(str(model), mixed, tmp_path, skip_seen=True)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert [metrics[key] for key in ("patients", "rows", "scored", "failed", "left_out")] == [7, 16, 14, 0, 2]
    assert [row["status"] for row in read_rows(tmp_path / "cases.csv")] == 14 * ["scored"] + 2 * ["left_out"]


def test_a_shared_model_cannot_be_asked_for_an_id_and_says_so(
    model, cohort, held_out_cohort, tmp_path, capsys
):
    shared = shutil.copytree(model, tmp_path / "shared")
    assert len(read_card(shared)["seen"]) == 20  # One hash for each patient's images.
    same_ids = write_edited_cohort(
        held_out_cohort, "namesakes", lambda row: {"patient": row["patient"].replace("-1-", "-0-")}
    )
    evaluate(str(shared), same_ids, tmp_path / "out")
    assert "known only by identical images" in capsys.readouterr().out
    assert not json.loads((tmp_path / "out" / "metrics.json").read_text())["checked_by_id"]
    with pytest.raises(InputError, match="trained on 20 of the 20"):
        evaluate(str(shared), cohort, tmp_path / "own")


def test_identical_images_under_two_patient_ids_are_refused(cohort, tmp_path):
    with pytest.raises(InputError, match="same images but not the same patient"):
        train(
            "radiomics",
            [write_edited_cohort(cohort, "split", lambda row: {"patient": row["case"]})],
            tmp_path / "m",
        )


def test_a_whole_study_is_aligned_and_checked_as_in_a_run(data_dir, tmp_path):
    study = read_cohort(data_dir / "prostatex" / "studies.csv")[0]
    row = {"case": "in place", "x": 25.75, "y": 31.87, "z": -38.51}
    row |= {name: getattr(study, name) for name in ("t2", "adc", "hbv", "zones")}
    moved = row | {"case": "off"}
    for name in ("adc", "hbv"):
        image, moved[name] = sitk.ReadImage(row[name]), tmp_path / f"{name}.nrrd"
        image.SetOrigin(np.add(image.GetOrigin(), (0, 9, 0)).tolist())
        sitk.WriteImage(image, moved[name])
    swapped = row | {"case": "swapped", "adc": row["hbv"], "hbv": row["adc"]}
    distant_point = row | {"case": "astray", "y": row["y"] + 20}
    predict(
        "radiomics", write_rows(tmp_path / "c.csv", [row, distant_point, moved, swapped]), tmp_path / "p.csv"
    )
    first, far, second, wrong = read_rows(tmp_path / "p.csv")
    assert "mm from the gland" in far["note"]
    assert (wrong["probability"], "swapped" in wrong["note"]) == ("", True)
    assert float(second["probability"]) == pytest.approx(float(first["probability"]), abs=0.1)
    assert not first["note"]
    assert "was moved" in second["note"]


def test_an_own_label_column_may_have_the_blanks_and_answers_of_any_other(cohort):
    answers = iter(["Y", "n", "NA", "-", "", "1"] * 7)
    cases = read_cohort(write_edited_cohort(cohort, "answers", lambda row: {"relapse": next(answers)}))
    config = Radiomics.from_options(cases, {"label": "Relapse"}).config
    assert config.read_labels(cases[:6]) == [1, 0, None, None, None, 1]


def test_grade_gives_a_group_and_five_probabilities_and_is_always_experimental(
    cohort, held_out_cohort, tmp_path
):
    train("grade", [cohort], tmp_path / "grade", search="quick", selector="rfe")
    assert read_card(tmp_path / "grade")["figures"]["quadratic_kappa"]["low"] > 0.6
    assert read_card(tmp_path / "grade")["info"]["experimental"]
    predict(str(tmp_path / "grade"), held_out_cohort, tmp_path / "p.csv")
    for row, expected_row in zip(read_rows(tmp_path / "p.csv"), read_rows(held_out_cohort), strict=True):
        assert abs(int(row["grade_group"]) - int(expected_row["grade_group"])) <= 1
        assert sum(float(row[f"probability_{grade}"]) for grade in range(1, 6)) == pytest.approx(1)


def test_a_label_without_signal_gives_an_experimental_model_whose_name_stays_text(cohort, tmp_path):
    table = write_edited_cohort(
        cohort,
        "coin",
        lambda row: {
            "<b>coin": "Yes" if int(row["patient"][-2:]) % 4 < 2 else "no",
            "adc": "lost.nrrd" if row["case"] == "man-0-00_0" else row["adc"],
        },
        ["zones"],
    )
    train("radiomics", [table], tmp_path / "coin", label="<b>Coin", search="quick", sequences="adc")
    assert read_card(tmp_path / "coin")["info"]["experimental"]
    assert not read_card(tmp_path / "coin")["settings"]["anatomy"]
    report = (tmp_path / "coin" / "report.html").read_text()
    assert "&lt;b&gt;Coin" in report
    assert "a file could not be used" in report
    assert not any(text in report for text in ("<b>", "lost.nrrd"))
    assert "lost.nrrd" in read_rows(tmp_path / "coin.cases.csv")[-1]["note"]


@pytest.mark.parametrize("region", ["point", "outline"])
def test_the_task_tumour_pairs_each_cancer_with_a_region_of_the_same_patient(cohort, region):
    cases = read_cohort(cohort)[:10]
    examples = Radiomics.from_options(cases, {"task": "tumour", "region": region}).examples(
        cases, labelled=True
    )
    assert examples.labels.tolist() == [1, 0] * (4 - len(examples.failures))
    assert len(examples) >= 4
    assert examples.patients[::2] == examples.patients[1::2]
    core = examples.inputs[:, examples.names.index("adc_core")]
    assert (core[::2] < 0.9 * core[1::2]).all()


@pytest.mark.parametrize(("task", "positives"), [("grade-2", [2]), ("grade-3", [3]), ("grade-4+", [4, 5])])
def test_the_papers_grade_tasks_set_one_group_against_the_rest(cohort, task, positives):
    from pcadetect.methods.radiomics.method import Grade

    cases = read_cohort(cohort)
    config = Grade.from_options(cases, {"task": task}).config
    assert config.read_labels(cases) == [int(case.grade_group in positives) for case in cases]


@pytest.mark.parametrize(
    ("change", "without", "options", "message"),
    [
        ({}, (), {"selector": "best"}, "selector = best"),
        ({}, (), {"task": "grade"}, "no task grade"),
        ({}, (), {"steps": 5}, "--steps does not apply"),
        ({}, (), {"label": "centre"}, "centre = north"),
        ({}, ("significant", "grade_group"), {}, "no column significant"),
        ({}, ("patient",), {}, "patient"),
        ({}, ("x", "y", "z", "lesions"), {}, "neither a point nor an outline"),
        ({"significant": "0", "grade_group": "1"}, (), {"sequences": "adc"}, "too few patients"),
    ],
)
def test_training_that_cannot_work_is_refused_and_writes_nothing(
    cohort, tmp_path, change, without, options, message
):
    with pytest.raises(InputError, match=message):
        train(
            "radiomics",
            [write_edited_cohort(cohort, "bad", lambda row: change, without)],
            tmp_path / "model",
            **options,
        )
    assert not any(tmp_path.iterdir())


def test_training_replaces_only_a_model_and_only_when_told_to(model, cohort):
    with pytest.raises(InputError, match="--overwrite"):
        train("radiomics", [cohort], model)
    with pytest.raises(InputError, match="did not write"):
        train("radiomics", [cohort], cohort.parent, overwrite=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda directory: (directory / "head.npz").write_bytes(b"other"), "damaged or was changed"),
        (lambda directory: (directory / "head.npz").unlink(), "cannot be read"),
        (lambda directory: (directory / "model.json").write_text("{"), "damaged or from another version"),
        (
            lambda directory: (directory / "model.json").write_text(
                json.dumps(read_card(directory) | {"format_version": 2})
            ),
            "format_version",
        ),
        (
            lambda directory: (directory / "model.json").write_text(
                json.dumps(read_card(directory) | {"selected": ["x"]})
            ),
            "was changed",
        ),
    ],
)
def test_a_damaged_model_is_refused(model, tmp_path, damage, message):
    damage(shutil.copytree(model, tmp_path / "copy"))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "copy")


@pytest.mark.parametrize("name", ["radiomics", "grade"])
def test_the_shipped_heads_know_their_own_patients_in_other_images(data_dir, tmp_path, name):
    study = read_cohort(data_dir / "prostatex" / "studies.csv")[0]
    columns = ("case", "patient", "adc", "hbv", "zones", "lesions", "grade_group")
    table = write_rows(tmp_path / "one.csv", [{column: getattr(study, column) for column in columns}])
    with pytest.raises(InputError, match="trained on 1 of the 1"):
        evaluate(name, table, tmp_path / "out")


def test_the_shipped_head_gives_a_raw_study_what_it_gives_the_equalised_slice(data_dir):
    from dataclasses import replace

    studies = {
        case.patient: case for case in read_cohort(data_dir / "prostatex" / "studies.csv") if case.zones
    }
    slices = [case for case in read_cohort(data_dir / "prostatex" / "slices.csv") if case.patient in studies]
    whole = [replace(studies[case.patient], point=case.point) for case in slices]
    head = load_model("radiomics").method
    first, second = (
        head.predict(head.examples(cases, labelled=False)).probabilities[:, 1] for cases in (slices, whole)
    )
    assert len(first) == 12
    assert np.abs(first - second).mean() < 0.04
    assert np.corrcoef(first, second)[0, 1] > 0.95

import numpy as np
import openpyxl
import pytest
from pcadetect.cli.commands.compare import compare
from pcadetect.cli.commands.predict import predict
from pcadetect.cli.commands.train import train
from pcadetect.errors import InputError
from pcadetect.evaluation.metrics import compute_calibration_slope, compute_net_benefit
from pcadetect.methods.model_storage import load_model
from pcadetect.methods.tabular.clinical import Clinical
from pcadetect.workflows.cohorts import Cohort
from small_cohort import read_rows, write_rows

HEADER = ["Weight", "Smoker", "Record ID", "Remark", "Risk"]


def generate_records(count=120):
    """Return rows with no ids, missing values and ten duplicates. Weight and smoking predict the label."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        weight, smoker = round(rng.normal(80, 10), 1), rng.choice(["never", "daily"])
        high = (weight - 80) / 5 + 2 * (smoker == "daily") + rng.normal() > 1
        rows.append(
            [weight if number % 9 else "", str(smoker), number, f"seen {number}", "high" if high else "low"]
        )
    return rows + rows[:10]


def write_table(path, rows, separator=",", decimal=".", above=()):
    lines = [separator.join(str(cell).replace(".", decimal) for cell in row) for row in rows]
    path.write_text("\n".join([*above, *lines]), encoding="utf-8-sig")
    return path


def fit_clinical(table):
    cases = Cohort([table]).read(Clinical, ["risk"])
    method = Clinical.from_options(cases, {"label": "risk"})
    return method.fit(method.examples(cases, labelled=True), seed=0)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("records") / "records.csv", [HEADER, *generate_records()])


@pytest.mark.slow
def test_any_table_trains_without_its_duplicates_and_its_running_number(table, tmp_path):
    train("clinical", [table], tmp_path / "model", label="Risk")
    method, card = load_model(tmp_path / "model")
    assert method.columns == ("weight", "smoker")
    assert (card.training["cases"], card.training["failed"]) == (120, 10)
    assert card.figures["auc"].value > 0.85
    assert "not a test on new patients" in card.info.performance
    assert {"correlations.png", "decision.png", "calibration.png"} <= {
        path.name for path in (tmp_path / "model").iterdir()
    }

    new = write_table(
        tmp_path / "new.csv", [["SMOKER", "weight"], ["Daily", 95], ["never", 65], ["daily", ""]]
    )
    predict(str(tmp_path / "model"), new, tmp_path / "predictions.csv")
    heavy, light, unweighed = read_rows(tmp_path / "predictions.csv")
    assert float(heavy["probability"]) > float(unweighed["probability"]) > float(light["probability"])
    assert "gap" in unweighed["note"]


def test_table_format_variants_train_the_same_model(table, tmp_path):
    rows = [HEADER, *generate_records()]
    book = openpyxl.Workbook()
    for row in [["Our clinic"], [], *rows]:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    upper_case_rows = [[str(cell).upper() or "N/A" for cell in row] for row in rows]
    others = [
        tmp_path / "book.xlsx",
        write_table(tmp_path / "german.csv", rows, ";", ","),
        write_table(
            tmp_path / "titled.tsv",
            [*upper_case_rows[:40], [""] * 5, *upper_case_rows[40:]],
            "\t",
            above=["Our clinic", ""],
        ),
    ]
    clean = fit_clinical(table).head.arrays
    for other in others:
        np.testing.assert_equal(fit_clinical(other).head.arrays, clean)


def test_an_invalid_cell_in_a_numeric_column_is_named(tmp_path):
    rows = generate_records()
    rows[4][0] = "81 kg"
    with pytest.raises(InputError, match="weight = 81 kg for case line 6"):
        fit_clinical(write_table(tmp_path / "slip.csv", [HEADER, *rows]))


@pytest.mark.slow
def test_the_paper_table_has_three_classifiers_and_logistic_regression(table, tmp_path):
    compare(table, tmp_path, paper="clinical", label="risk")
    rows = read_rows(tmp_path / "comparison.csv")
    assert [row["method"].split("=")[1] for row in rows] == ["logistic", "tree", "knn", "bayes"]
    assert all(row["split"].startswith("leaky") and float(row["auc"]) > 0.75 for row in rows)


def test_an_impossible_value_is_refused_and_a_missing_psa_is_not_guessed(tmp_path):
    patients = [
        (67, 8.3, 38),
        (67, 16, 38),
        (67, 8.3, 90),
        (67, "", 38),
        (67, 0, 38),
        (7, 8.3, 38),
        (67, 8, 0.045),
    ]
    predict(
        "clinical",
        write_table(tmp_path / "men.csv", [["age", "psa", "volume_ml"], *patients]),
        tmp_path / "risks.csv",
    )
    baseline, higher_psa, larger_gland, *refused = read_rows(tmp_path / "risks.csv")
    assert (
        float(higher_psa["probability"]) > float(baseline["probability"]) > float(larger_gland["probability"])
    )
    assert [row["probability"] for row in refused] == [""] * 4
    assert [row["note"].split()[-3] for row in refused] == ["is", "psa", "age", "volume"]


@pytest.mark.slow
def test_the_documented_command_reproduces_the_shipped_model_with_metrics_by_centre(data_dir, tmp_path):
    train("clinical", [data_dir / "clinical/picai.csv"], tmp_path / "model")
    retrained, shipped = (
        load_model(model).card.figures["auc"].value for model in (tmp_path / "model", "clinical")
    )
    assert retrained == pytest.approx(shipped, abs=1e-3)
    assert retrained > 0.74
    assert all(centre in (tmp_path / "model/report.html").read_text() for centre in ("RUMC", "ZGT", "PCNN"))


@pytest.mark.slow
def test_shuffled_labels_fall_to_chance(data_dir, tmp_path):
    rows = read_rows(data_dir / "clinical/picai.csv")
    labels = np.random.default_rng(0).permutation([row["significant"] for row in rows])
    shuffled = write_rows(
        tmp_path / "shuffled.csv",
        [row | {"significant": label} for row, label in zip(rows, labels, strict=True)],
    )
    train("clinical", [shuffled], tmp_path / "model", settings=["head=knn"])
    assert load_model(tmp_path / "model").card.figures["auc"].value == pytest.approx(0.5, abs=0.06)


def test_net_benefit_and_calibration_slope_against_values_worked_by_hand():
    labels, probabilities = np.array([1, 1, 0, 0, 0]), np.array([0.9, 0.1, 0.6, 0.3, 0.1])
    assert compute_net_benefit(labels, probabilities, np.array([0.2, 0.5])) == pytest.approx(
        [0.2 - 0.4 / 4, 0]
    )
    # Predicted odds of 1/9 and 9 are observed as 1/3 and 3, which are their square roots.
    labels, probabilities = np.array([1, 0, 0, 0, 1, 1, 1, 0]), np.repeat([0.1, 0.9], 4)
    assert compute_calibration_slope(labels, probabilities) == pytest.approx(0.5, abs=1e-4)


def test_different_patients_with_equal_values_are_not_duplicates(tmp_path):
    rows = [[f"c{number}", number % 3, "high" if number % 7 < 2 else "none"] for number in range(70)]
    assert fit_clinical(
        write_table(tmp_path / "named.csv", [["case", "y", "risk"], *rows])
    ).prevalence == pytest.approx(2 / 7)
    with pytest.raises(InputError, match="copies or different people"):
        fit_clinical(write_table(tmp_path / "bare.csv", [["y", "risk"], *(row[1:] for row in rows)]))


def test_a_column_that_leaks_the_label_is_refused_by_default(tmp_path):
    rows = [[*row, 3 if row[-1] == "high" else 0] for row in generate_records()]
    with pytest.raises(InputError, match=r"pathology .* gives the label away"):
        fit_clinical(write_table(tmp_path / "leak.csv", [[*HEADER, "Pathology"], *rows]))


def test_a_column_that_is_filled_for_one_class_only_is_refused(tmp_path):
    rows = [[*row, row[2] % 7 if row[-1] == "high" else ""] for row in generate_records()]
    with pytest.raises(InputError, match=r"blank in the column adc_contrast .* gives the label away"):
        fit_clinical(write_table(tmp_path / "leak.csv", [[*HEADER, "adc_contrast"], *rows]))


def test_a_wide_table_trains_on_its_features_alone_and_an_empty_row_gets_no_probability(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {"case": f"c{index // 2}", "patient": f"p{index // 2}", "lesion_id": index % 2 + 1}
        | {"centre": index % 3, "fold": index // 2 % 5, "pair": index // 2 % 5}
        | {"significant": int(index % 3 > 0), "grade_group": index % 3 + 1, "reason": "ab"[index % 2]}
        | dict(
            zip(("adc_contrast", "adc_original_glcm_Id"), rng.normal(9 * (index % 3), size=2), strict=True)
        )
        for index in range(40)
    ]
    rows[0] |= {"adc_contrast": "", "adc_original_glcm_Id": ""}
    cases = Cohort([write_rows(tmp_path / "wide.csv", rows)]).read(Clinical)
    method = Clinical.from_options(cases, {})
    assert method.columns == ("adc_contrast", "adc_original_glcm_id")
    assert [failure.case for failure in method.examples(cases, labelled=False).failures] == cases[:1]


def test_units_are_refused_and_thousands_follow_the_tables_decimal_mark(tmp_path):
    with pytest.raises(InputError, match="without a unit"):
        fit_clinical(
            write_table(
                tmp_path / "units.csv",
                [HEADER, *([f"{row[0] or 80} kg", *row[1:]] for row in generate_records())],
            )
        )
    (tmp_path / "marks.csv").write_text("weight;platelets;risk\n81,5;1.250;high\n")
    assert Cohort([tmp_path / "marks.csv"]).read(Clinical, ["risk"])[0].columns["platelets"] == "1250"

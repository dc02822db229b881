"""Censored labels, on a simulated cohort whose true risks are known."""

import itertools
import json
import re
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.cli.commands.compare import compare
from pcadetect.cli.commands.evaluate import evaluate
from pcadetect.cli.commands.predict import predict
from pcadetect.cli.commands.train import train
from pcadetect.datasets.cohort import Case, read_records
from pcadetect.errors import InputError
from pcadetect.evaluation import survival
from pcadetect.evaluation.folds import assign_folds, list_fold_splits
from pcadetect.methods.config import MethodConfig
from pcadetect.methods.follow_up import Risks, resolve_follow_up_options
from pcadetect.methods.follow_up_folds import assign_lost_rows
from pcadetect.methods.model_storage import read_card
from pcadetect.methods.tabular.clinical import Clinical
from pcadetect.networks.device import StudyInferer
from pcadetect.request import Request
from pcadetect.stages.models import ModelStore
from pcadetect.stages.outputs import Inputs
from pcadetect.stages.state import State
from small_cohort import read_rows, write_rows

HORIZON = 30


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 6), st.booleans(), st.integers(0, 4)), min_size=1, max_size=25))
def test_the_c_index_counts_each_comparable_pair(rows):
    outcomes = [
        np.sign(score - other_score) / 2 + 0.5
        for (time, event, score), (other_time, other_event, other_score) in itertools.permutations(rows, 2)
        if event and (other_time > time or (other_time == time and not other_event))
    ]
    times, events, scores = map(np.array, zip(*rows, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(survival, "_CHUNK_SIZE", 3)
        c_index = survival.compute_c_index(survival.FollowUp(times, events), scores)
    assert c_index == pytest.approx(np.mean(outcomes) if outcomes else np.nan, nan_ok=True)


def read_table(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    return read_records(tmp_path / "table.csv", [re.split("[,;]", text)[0]])


def test_a_patient_lost_early_has_no_label(tmp_path):
    cases = read_table(tmp_path, "Recurrence;Follow-up (months)\nyes;5,5\nyes;40\nno;5\nno;30\nno;\n;12\n")
    options = resolve_follow_up_options(cases, {"label": "recurrence", "horizon": "30"})
    assert MethodConfig.from_options(options).read_labels(cases) == [1, 0, None, 0, None, None]


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("progressed,days", {}, {"time": "days", "horizon": "20.000000"}),
        ("progressed,days", {"time": "none"}, {}),
        ("high_risk,days", {}, {}),
    ],
)
def test_only_an_event_takes_the_follow_up_time_by_itself(tmp_path, header, options, expected):
    label = {"label": header.split(",")[0]}
    cases = read_table(tmp_path, f"{header}\n1,3\n0,10\n0,30\n")
    assert resolve_follow_up_options(cases, label | options) == label | expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("bcr,days,months\n0,3,1\n", {"label": "bcr"}, "the times days, months"),
        ("bcr_free,days\n1,3\n", {"label": "bcr_free"}, "the event or its absence"),
        ("bcr,days\n0,-3\n", {"label": "bcr"}, "days = -3"),
        ("bcr,days\n0,2021-03-01\n", {"label": "bcr"}, "days = 2021-03-01"),
        ("bcr,days\n0,3\n", {"label": "bcr", "time": "weeks"}, "no column weeks"),
        ("bcr,days\n0,3\n", {"time": "days"}, "needs --label"),
        ("bcr,age\n0,63\n", {"label": "bcr", "horizon": "5"}, "needs a follow-up time"),
    ],
)
def test_unusable_follow_up_is_refused(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        resolve_follow_up_options(read_table(tmp_path, text), options)


def test_the_follow_up_time_is_no_feature_in_any_unit(tmp_path):
    cases = read_table(tmp_path, "bcr,days,Follow-up (months),marker\n1,30,1,5\n0,300,10,7\n")
    options = resolve_follow_up_options(cases, {"label": "bcr", "time": "days"})
    assert Clinical.from_options(cases, options).columns == ("marker",)


def create_case(patient, fold=None, **columns):
    return Case(case=patient, patient=patient, fold=fold, columns=columns)


def test_a_lost_patient_is_tested_with_his_own_rows_and_his_matched_pair():
    labelled = [create_case(f"event {index}", pair=str(index)) for index in range(20)]
    lost = [create_case(f"control {index}", pair=str(index)) for index in range(20)]
    splits = list_fold_splits(folds := assign_folds(labelled))
    assert assign_lost_rows(labelled, lost, splits).tolist() == folds.tolist()
    assert assign_lost_rows(labelled, [create_case(case.patient) for case in labelled], splits).tolist() == [
        *folds
    ]
    shared_control = [create_case("control", pair=str(index)) for index in range(20)]
    assert set(assign_lost_rows(labelled, shared_control, splits)) == {-1}


def test_a_lost_patient_keeps_his_fold_and_is_held_out_only_with_his_centre():
    labelled = [
        create_case(str(index), index % 4, centre=("north", "south")[index > 3]) for index in range(12)
    ]
    lost = [
        create_case(f"lost {index}", index % 4, centre=("North", "south", "west")[index % 3])
        for index in range(12)
    ]
    splits = list_fold_splits(assign_folds(labelled))
    assert assign_lost_rows(labelled, lost, splits).tolist() == [0, 1, 2, 3] * 3
    assert assign_lost_rows(labelled, lost, [(np.arange(4, 12), np.arange(4))]).tolist() == [0, -1, -1] * 4


def test_a_patient_with_many_rows_counts_once():
    config = MethodConfig(label="bcr", time="days", horizon=5)
    cases = [create_case(str(index), bcr=str(index % 2), days=str(index + 1)) for index in range(9)]
    values = np.array([9, 2, 7, 8, 5, 4, 3, 6, 1]) / 16
    single = Risks(config, cases, values)
    tiled = Risks(config, cases + cases[:2] * 20, np.concatenate([values, np.tile(values[:2], 20)]))
    assert tiled.estimate_metrics(0) == single.estimate_metrics(0)
    assert tiled.build_section() == single.build_section()


def write_simulated_cohort(path, seed, count):
    """Half of the patients are lost before the horizon. Return the mean true risk."""
    rng = np.random.default_rng(seed)
    marker = rng.normal(size=count)
    hazard = 0.01 * np.exp(marker)
    event_time, loss_time = rng.exponential(1 / hazard), rng.exponential(35, count)
    rows = [
        {
            "case": f"{seed}-{index}",
            "patient": f"{seed}-{index}",
            "marker": marker[index],
            "gleason": rng.choice(["3+3", "3+4", "4+5"]),
            "progressed": int(event_time[index] < loss_time[index]),
            "months": round(min(event_time[index], loss_time[index]), 2),
        }
        for index in range(count)
    ]
    write_rows(path, rows)
    return np.mean(1 - np.exp(-hazard * HORIZON))


@pytest.mark.slow
def test_a_censored_label_is_trained_predicted_evaluated_and_compared(tmp_path):
    table, new_table, model = tmp_path / "train.csv", tmp_path / "test.csv", tmp_path / "model"
    write_simulated_cohort(table, 0, 1000)
    true_risk = write_simulated_cohort(new_table, 1, 200)
    train("clinical", [table], model, label="progressed", horizon=str(HORIZON))
    card = read_card(model, "clinical")
    assert card.settings["numbers"] == ["marker"] and card.training["cases"] < 600
    assert card.figures["c_index"].low > 0.68 and card.figures["c_index_gain"].low > 0.1
    assert "on 1000 patients" in card.info.performance and (model / "kaplan_meier.png").is_file()

    predict(str(model), new_table, tmp_path / "risks.csv")
    risks = {row["case"]: float(row["probability"]) for row in read_rows(tmp_path / "risks.csv")}
    assert np.mean(list(risks.values())) == pytest.approx(true_risk, abs=0.04)

    evaluate(str(model), new_table, tmp_path / "evaluation")
    metrics = json.loads((tmp_path / "evaluation/metrics.json").read_bytes())
    assert metrics["unlabelled"] == card.training["unlabelled"] == 0
    assert metrics["scored"] == 200 and metrics["figures"]["c_index"]["value"] > 0.65
    rows = read_rows(tmp_path / "evaluation/cases.csv")
    assert {row["case"]: float(row["probability"]) for row in rows} == pytest.approx(risks)

    training_row = next(row for row in read_rows(table) if row["progressed"] == "1")
    mixed = write_rows(
        tmp_path / "mixed.csv", [training_row | {"progressed": 0, "months": 1}, *read_rows(new_table)[:30]]
    )
    with pytest.raises(InputError, match="trained on 1 of the 31 patients"):
        evaluate(str(model), mixed, tmp_path / "mixed")

    state = State(request := Request(output_dir=tmp_path, models={"clinical": model}), StudyInferer("cpu"))
    state.outputs[Inputs] = Mock(Inputs, request=request)
    with pytest.raises(InputError, match="no output of a run"):
        ModelStore(tmp_path).load(state, "clinical", Clinical)

    compare(new_table, tmp_path / "comparison", method=["clinical"], label="progressed", horizon=str(HORIZON))
    risks = [float(row["probability"]) for row in read_rows(tmp_path / "comparison/cases.csv")]
    assert len(risks) == 200 and np.mean(risks) == pytest.approx(true_risk, abs=0.06)
    assert [row["method"] for row in read_rows(tmp_path / "comparison/c_index.csv")] == ["clinical"]

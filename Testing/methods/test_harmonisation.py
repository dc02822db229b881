import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.cli.commands.train import train
from pcadetect.datasets.cohort import Case, read_records
from pcadetect.errors import InputError
from pcadetect.methods.harmonisation import apply_combat, fit_combat
from pcadetect.methods.model_storage import read_card
from pcadetect.methods.tabular.clinical import Clinical
from small_cohort import write_rows


def create_cases(centres):
    return [Case(case=str(index), columns={"centre": centre}) for index, centre in enumerate(centres)]


@settings(derandomize=True, max_examples=20)
@given(seed=st.integers(0, 1000), offset=st.floats(-20, 20), scale=st.floats(0.3, 3))
def test_a_centres_offset_and_scale_are_removed_from_new_rows(seed, offset, scale):
    features, cases = np.random.default_rng(seed).normal(size=(1200, 6)), create_cases(["A", " b"] * 600)
    features[1::2] = features[1::2] * scale + offset
    features[::7, 0] = np.nan
    arrays = fit_combat(features[:600], cases[:600])
    harmonised = apply_combat(features[600:], create_cases(["a", "B"] * 300), arrays)
    first, second = harmonised[::2], harmonised[1::2]
    assert np.array_equal(np.isnan(harmonised), np.isnan(features[600:]))
    assert np.abs((np.nanmean(first, 0) - np.nanmean(second, 0)) / np.nanstd(first, 0)).max() < 0.45
    assert np.nanstd(first, 0) == pytest.approx(np.nanstd(second, 0), rel=0.3)


def test_indicators_and_rare_or_new_centres_are_left_as_they_are():
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=(42, 2)), rng.integers(0, 2, 42)])
    cases = create_cases(["a", "b"] * 20 + ["rare", "new"])
    harmonised = apply_combat(features, cases, fit_combat(features[:41], cases[:41]))
    assert np.array_equal(harmonised[:, 2], features[:, 2]) and np.array_equal(harmonised[40:], features[40:])
    assert not np.allclose(harmonised[:40, :2], features[:40, :2])


@pytest.fixture
def table(tmp_path):
    """`marker` separates the classes within a centre, and the centres' offsets hide that."""
    rng = np.random.default_rng(0)
    rows = [
        {
            "patient": f"p{index}",
            "centre": "abc"[index % 3],
            "significant": index % 2,
            "marker": rng.normal(2 * (index % 2) + 15 * (index % 3)),
            "noise": rng.normal(),
        }
        for index in range(90)
    ]
    write_rows(tmp_path / "table.csv", rows)
    return tmp_path / "table.csv"


@pytest.mark.slow
def test_training_harmonises_inside_the_folds_and_the_stored_model_does_too(table, tmp_path, monkeypatch):
    row_counts = []
    monkeypatch.setattr(
        "pcadetect.methods.tabular.clinical.fit_combat",
        lambda features, cases: row_counts.append(len(cases)) or fit_combat(features, cases),
    )
    train("clinical", [table], tmp_path / "plain")
    train("clinical", [table], tmp_path / "combat", settings=["harmonise=combat"])
    plain, card = (read_card(tmp_path / name, "clinical") for name in ("plain", "combat"))
    assert plain.figures["auc"].value < 0.7 < 0.85 < card.figures["auc"].value
    assert sorted(row_counts[:6]) == [72] * 5 + [90]

    cases = read_records(table)
    cases[0].columns["centre"] = "elsewhere"
    model = Clinical.from_card(card)
    examples = model.examples(cases, labelled=True)
    assert [row["harmonised"] for row in model.explain_predictions(examples)] == ["no"] + ["yes"] * 89
    assert (model.predict(examples).decisions == examples.labels).mean() > 0.75


def test_a_table_without_centres_is_refused(table, tmp_path):
    table.write_text(table.read_text().replace("centre", "colour"))
    with pytest.raises(InputError, match="needs a `centre` in every row"):
        train("clinical", [table], tmp_path / "model", settings=["harmonise=combat"])

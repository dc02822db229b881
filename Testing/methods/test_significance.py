from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from pcadetect.cli.commands.predict import predict
from pcadetect.cli.commands.train import train
from pcadetect.datasets.cohort import Case
from pcadetect.methods.model_storage import load_model, read_card
from pcadetect.methods.radiomics.method import Radiomics
from pcadetect.methods.significance import base_models as base_models_module
from pcadetect.methods.significance.base_models import BaseModelFactory
from pcadetect.methods.significance.candidates import Detections, ScoredCandidate, compute_candidate_weights
from pcadetect.methods.significance.method import Significance, _fit_head
from scipy import ndimage, special
from small_cohort import build_volume, read_rows, write_cohort_subset, write_rows

pytestmark = pytest.mark.slow


def test_no_base_model_is_trained_on_the_patients_that_it_scores_or_on_the_test_fold(
    data_dir, tmp_path, monkeypatch
):
    is_selected = lambda row: row["fold"] in "012" and row["patient"] < "ProstateX-0100"  # noqa: E731
    tables = [
        write_cohort_subset(data_dir / "prostatex" / name, tmp_path, is_selected)
        for name in ("studies.csv", "slices.csv")
    ]
    fold_of = {row["patient"]: row["fold"] for table in tables for row in read_rows(table)}
    training_folds, uses, outer_folds = {}, set(), []
    fit_member, find_member = BaseModelFactory._fit_member, BaseModelFactory._find_member
    predict_base_logits, detect, fit = (
        Significance._predict_base_logits,
        Detections.from_case,
        Significance.fit,
    )

    def record_member(provide_member):
        def provide_and_record(self, cases, *arguments):
            member = provide_member(self, cases, *arguments)
            training_folds[member] = {str(case.fold) for case in cases}
            return member

        return provide_and_record

    def record_fit(self, examples, seed):
        outer_folds.append({fold_of[patient] for patient in examples.patients})
        model = fit(self, examples, seed)
        outer_folds.clear()
        return model

    def check_folds(base_models, scored_folds):
        folds = set().union(*(training_folds[member] for member in base_models.detector.members))
        assert folds == head_folds[id(base_models.radiomics)]
        assert not folds & scored_folds
        assert all(folds <= allowed for allowed in outer_folds)
        uses.add(("".join(sorted(folds)), *scored_folds))

    def check_prediction(self, base_models, examples):
        check_folds(base_models, {fold_of[patient] for patient in examples.patients})
        return predict_base_logits(self, base_models, examples)

    def check_detection(case, base_models, factory):
        check_folds(base_models, {fold_of[case.patient]})
        return detect(case, base_models, factory)

    head_folds, fit_head = {}, Radiomics.fit

    def record_head(self, examples, seed):
        head_folds[id(head := fit_head(self, examples, seed))] = {fold_of[p] for p in examples.patients}
        return head

    monkeypatch.setattr(BaseModelFactory, "_fit_member", record_member(fit_member))
    monkeypatch.setattr(BaseModelFactory, "_find_member", record_member(find_member))
    monkeypatch.setattr(Radiomics, "fit", record_head)
    monkeypatch.setattr(Significance, "fit", record_fit)
    monkeypatch.setattr(Significance, "_predict_base_logits", check_prediction)
    monkeypatch.setattr(Detections, "from_case", check_detection)
    masks = write_cohort_subset(
        data_dir / "picai-masks/exams.csv", tmp_path, lambda row: row["case"] < "1005"
    )
    train("significance", [*tables, masks], tmp_path / "model", steps=4)
    assert len(uses) == 9
    assert "On the detector&#39;s own candidates" in (tmp_path / "model/report.html").read_text()


def test_a_member_of_the_detector_stands_in_only_for_the_split_without_its_own_fold():
    cases = [Case(case=name, patient=name) for name in ("ProstateX-0000", "ProstateX-0005", "new")]
    factory = BaseModelFactory(cases, read_card("detector"), load_model("radiomics").method, 1, "cpu")
    factory.stacks = dict.fromkeys(cases)
    assert factory._find_member(cases[1:]) is factory._detector.network.members[2]
    assert factory._find_member(cases[2:]) is None
    assert factory._find_member(cases[:2]) is None


def test_a_checkpoint_is_resumed_only_with_the_same_anatomy_network(tmp_path, monkeypatch):
    def get_fit_arguments(anatomy_sha256):
        card = SimpleNamespace(info=SimpleNamespace(sha256=anatomy_sha256))
        monkeypatch.setattr(base_models_module, "read_card", lambda name: card)
        factory = BaseModelFactory([], read_card("detector"), None, 1, "cpu", tmp_path)
        factory.task.create_sampler = lambda examples: None
        factory._fitter.fit = lambda network, sampler, **arguments: arguments
        return factory._fit_member([], seed=0)

    first, repeated, changed = map(get_fit_arguments, "aab")
    assert first["checkpoint"] == repeated["checkpoint"] != changed["checkpoint"]
    assert first["seed"] == changed["seed"]


def test_false_candidates_away_from_findings_are_weighted_to_their_rate_in_whole_studies():
    true, marked, unmarked = (
        ScoredCandidate("a", 0.9, 0.5, is_cancer, is_at_finding, False)
        for is_cancer, is_at_finding in ((True, True), (False, True), (False, False))
    )
    candidates = [true, marked, unmarked, unmarked]
    assert compute_candidate_weights(candidates, 10, 0.7).tolist() == [1, 1, 3, 3]
    assert compute_candidate_weights(candidates, 2, 0.7).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("true_weights", "expected"), [((1, 0.3), (1, 0.3)), ((0.6, 0.6), (0.6, 0.6)), ((0.2, 0.6), (0.4, 0.4))]
)
def test_radiomics_never_weighs_more_than_the_detector(true_weights, expected):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1, (8000, 2))
    labels = rng.random(len(logits)) < special.expit(logits @ true_weights)
    head = _fit_head(logits, labels, np.ones(len(labels)))
    assert head.arrays["weights"] / head.arrays["scale"] == pytest.approx(expected, abs=0.1)
    assert head.predict_probabilities(logits)[:, 1].mean() == pytest.approx(labels.mean(), abs=0.005)


def test_the_shipped_model_matches_the_shipped_base_models_and_increases_with_both():
    method, _ = load_model("significance")
    detector, radiomics = read_card("detector"), read_card("radiomics")
    assert method.config.feeders == {"detector": detector.info.sha256, "radiomics": radiomics.info.sha256}
    assert method.combine_scores(0.2, 0.2) < method.combine_scores(0.8, 0.2) < method.combine_scores(0.8, 0.6)


def write_planted_slice(directory, name, point, lesion_adc, seed):
    """Write a slice through a gland of ADC 1400, with a 14 mm disc of `lesion_adc`. Return its row."""
    y, x = np.ogrid[-40:40, -40:40]
    radius = np.hypot(x / 26, y / 22)
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, 200, (2, 80, 80)), (0, 1, 1))
    adc = np.where(np.hypot(x - point[0], y - point[1]) < 7, lesion_adc, 1400) + noise[0]
    arrays = {
        "adc": adc.astype(np.float32),
        "hbv": (1000 * np.exp(-1400e-6 * adc) + noise[1] / 10).astype(np.float32),
        "zones": np.select([radius < 0.4, radius < 1], [2, 1]).astype(np.uint8),
    }
    row = {"case": name, "x": point[0], "y": point[1], "z": 0}
    for column, array in arrays.items():
        row[column] = f"{name}-{column}.nrrd"
        sitk.WriteImage(build_volume(array[None], origin=(-40, -40, 0)), directory / row[column])
    return row


def test_an_unlabelled_table_separates_planted_lesions_from_normal_tissue(tmp_path):
    rows = [
        write_planted_slice(tmp_path, f"{seed}-{lesion_adc}", point, lesion_adc, seed)
        for seed, point in enumerate([(12, 10), (-12, 10), (0, 14), (-16, 0)])
        for lesion_adc in (1400, 600)
    ]
    predict("significance", write_rows(tmp_path / "planted.csv", rows), tmp_path / "predictions.csv")
    probabilities = [float(row["probability"]) for row in read_rows(tmp_path / "predictions.csv")]
    assert max(probabilities[::2]) < 0.1
    assert min(probabilities[1::2]) > 0.5

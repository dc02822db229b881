import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.cli.main import app
from pcadetect.datasets.cohort import Case, read_cohort
from pcadetect.errors import InputError
from pcadetect.methods.anatomy.corrections import LOGIT_OFFSETS, fit_logit_offset
from pcadetect.methods.card import hash_identifier
from pcadetect.methods.model_storage import load_model, read_card
from pcadetect.methods.segmentation.lineage import FOLD_WEIGHTS_FILE, NO_FOLD
from pcadetect.methods.segmentation.training import read_training_config
from pcadetect.networks.ensembles import AnatomyNet, save_half_precision
from pcadetect.networks.losses import ZoneLoss
from pcadetect.paths import hash_file
from pcadetect.transforms.anatomy_patches import AnatomyExample, AnatomyPatches
from rich.console import Console
from small_cohort import build_small_study, build_volume, read_rows, write_rows
from typer.testing import CliRunner

ZERO_LEARNING_RATE = {"optimizer::lr": 0.0}


def write_table(path, indices, mask_column="zones", prefix="patient", suffix=".nrrd"):
    rows = []
    for index in indices:
        images = build_small_study(seed=index)
        images["gland"] = images["zones"] > 0
        rows.append({"case": f"{prefix}-{index}", "patient": f"{prefix}-{index}", "fold": index % 2})
        for column in ("t2", mask_column):
            rows[-1][column] = f"{index}-{column}{suffix}"
            sitk.WriteImage(images[column], path.parent / rows[-1][column])
    return write_rows(path, rows)


def build_training(table, output_directory, **overrides):
    overrides |= {"steps": 1, "fitter::batch_size": 2, "task::patch_size": 32}
    config = read_training_config(
        "anatomy", device="cpu", cohorts=[table], output_dir=output_directory, **overrides
    )
    return config.get_parsed_content("training")


def have_equal_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """A model of patients 0 and 1 with zones, and 2 and 3 with experts' gland masks."""
    directory = tmp_path_factory.mktemp("anatomy")
    table, experts = (
        write_table(directory / "zones.csv", (0, 1)),
        write_table(directory / "glands.csv", (2, 3), "gland"),
    )
    build_training(table, directory / "model", expert_cohorts=[experts], public_ids=True).run()
    return directory / "model"


@pytest.fixture(scope="module")
def shared_directory(trained_directory):
    """That model as it is shared: without private/."""
    destination = trained_directory.with_name("shared")
    return shutil.copytree(trained_directory, destination, ignore=shutil.ignore_patterns("private"))


@pytest.mark.slow
def test_training_writes_one_network_and_tests_each_patient_with_his_fold_network(trained_directory):
    method, card = load_model(trained_directory)
    assert (len(method.network.members), card.training["cases"]) == (1, 4)
    for index in range(4):
        network = method.select_network(Case(case="a", patient=f"patient-{index}"))
        assert network.members[0] is method.fold_members[index % 2]
        assert not have_equal_weights(network, method.network)
    assert method.select_network(Case(case="a", patient="new")) is method.network


@pytest.mark.slow
def test_a_single_network_is_never_tested_on_its_training_patients(shared_directory, tmp_path):
    """Patient 0 is known by id alone. Patient 2 is known by an image that was saved again under a new id."""
    rows = read_rows(write_table(tmp_path / "test.csv", (10, 2, 11, 12), prefix="new", suffix=".nii.gz"))
    rows[0]["patient"], rows[2]["patient"] = "patient-0", rows[1]["patient"]
    table = write_rows(tmp_path / "test.csv", rows)
    run_command("evaluate", shared_directory, table, "-o", tmp_path / "test")
    statuses = {row["case"]: row["status"] for row in read_rows(tmp_path / "test/cases.csv")}
    assert statuses == {"new-12": "scored"} | dict.fromkeys(["new-10", "new-2", "new-11"], "left_out")
    with pytest.raises(InputError, match="are of training patients, and 0 lack"):
        run_command("evaluate", shared_directory, write_rows(table, rows[:3]), "-o", tmp_path / "known")


@pytest.mark.slow
def test_a_renamed_training_image_keeps_its_fold(trained_directory, tmp_path):
    cases = read_cohort(write_table(tmp_path / "table.csv", (1, 2, 10), prefix="new"))
    lineage = load_model(trained_directory).method.lineage.match_images(cases)
    assert list(map(lineage.get_out_of_fold_member, cases)) == [1, 0, None]


@pytest.mark.slow
@pytest.mark.parametrize("new_indices", [(), (10, 11)])
def test_fine_tuning_a_single_network_measures_only_new_patients(shared_directory, tmp_path, new_indices):
    table = write_table(tmp_path / "table.csv", (0, 1, *new_indices), prefix="new")
    build_training(table, tmp_path / "model", start_from=shared_directory).run()
    method, card = load_model(tmp_path / "model")
    expected = dict.fromkeys([*(f"patient-{index}" for index in range(4)), "new-0", "new-1"], NO_FOLD)
    expected |= {f"new-{index}": index % 2 for index in new_indices}
    assert method.lineage.member_by_patient_hash == {
        hash_identifier(patient): member for patient, member in expected.items()
    }
    assert ("on 2 unseen patients" if new_indices else "Not measured") in card.info.performance
    assert not have_equal_weights(method.network, load_model(shared_directory).method.network)


@pytest.mark.slow
def test_fine_tuning_starts_each_fold_from_the_network_that_never_saw_it(trained_directory, tmp_path):
    table = write_table(tmp_path / "table.csv", range(2))
    build_training(table, tmp_path / "model", start_from=trained_directory, **ZERO_LEARNING_RATE).run()
    initial, tuned = (load_model(path).method for path in (trained_directory, tmp_path / "model"))
    assert have_equal_weights(initial.fold_networks, tuned.fold_networks)
    assert have_equal_weights(initial.network, tuned.network)


@pytest.mark.slow
def test_an_ensemble_loads_and_its_members_start_their_own_folds(shared_directory, tmp_path):
    directory = shutil.copytree(shared_directory, tmp_path / "ensemble")
    save_half_precision(AnatomyNet(2), directory / "model.pt")
    record = json.loads((directory / "anatomy.json").read_bytes())
    record["info"]["sha256"] = hash_file(directory / "model.pt")
    del record["seen_images"]
    (directory / "anatomy.json").write_text(json.dumps(record))
    initial = load_model(directory).method
    assert (
        initial.select_network(Case(case="a", patient="patient-1")).members[0] is initial.network.members[1]
    )

    table = write_table(tmp_path / "table.csv", range(2))
    build_training(table, tmp_path / "tuned", start_from=directory, **ZERO_LEARNING_RATE).run()
    tuned = load_model(tmp_path / "tuned").method
    assert have_equal_weights(initial.network, tuned.fold_networks)
    assert len(tuned.network.members) == 1
    assert "on 2 unseen patients" in read_card(tmp_path / "tuned").info.performance


@pytest.mark.slow
def test_fold_networks_of_another_model_are_refused(trained_directory, tmp_path):
    directory = shutil.copytree(trained_directory, tmp_path / "model")
    save_half_precision(AnatomyNet(2), directory / FOLD_WEIGHTS_FILE)
    with pytest.raises(InputError, match="belongs to another model"):
        load_model(directory)


def test_gland_masks_alone_cannot_train_a_new_network(tmp_path):
    table = write_table(tmp_path / "glands.csv", range(2), "gland")
    with pytest.raises(InputError, match="zones cannot be learned"):
        build_training(table, tmp_path / "model").run()


def test_experts_masks_are_those_of_an_expert_cohort_or_of_the_column(tmp_path):
    rows = read_rows(write_table(tmp_path / "table.csv", range(3)))
    rows = [row | {"labelled_by": cell} for row, cell in zip(rows, ("Expert", "", "nurse"), strict=True)]
    experts = write_table(tmp_path / "glands.csv", [3], "gland")
    training = build_training(write_rows(tmp_path / "table.csv", rows), tmp_path, expert_cohorts=[experts])
    cases = training.read_cases(Console(quiet=True))
    _, examples, [failure] = training.task.method_class.read_examples(cases, "cpu")
    assert [example.is_expert for example in examples] == [True, False, True]
    assert "`labelled_by` is 'nurse'" in failure.detail


def test_a_gland_only_target_trains_the_gland_and_leaves_the_zones_free():
    logits = torch.zeros(1, 3, 8, 8, requires_grad=True)
    target = torch.zeros(1, 4, 8, 8)
    target[:, 0, :4], target[:, 3, :, :6] = 1, 1
    ZoneLoss()(logits, target).backward()
    background, peripheral, transition = logits.grad[0, ..., :6]
    assert (background[:4] > 0).all()
    assert (background[4:] < 0).all()
    assert torch.allclose(peripheral, transition)
    assert not logits.grad[..., 6:].any()


def build_example(*, is_expert=False, has_zones=True):
    """A bright gland on a dark background, off the image's centre."""
    zones = np.pad(sitk.GetArrayFromImage(build_small_study()["zones"]), ((3, 3), (10, 50), (40, 20)))
    t2 = (np.where(zones > 0, 900, 100) + np.arange(124) % 2 * 50).astype(np.float32)
    arrays = t2, (zones > 0).astype(np.uint8), zones if has_zones else np.zeros_like(zones)
    return AnatomyExample.from_images(*map(build_volume, arrays), is_expert=is_expert)


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_a_patch_follows_from_its_seed_and_its_mask_lies_on_the_gland(seed):
    patches = AnatomyPatches([build_example()], size=96, expert_weight=1)
    (image, target), (repeated, _) = (patches(np.random.default_rng(seed)) for _ in range(2))
    assert torch.equal(image, repeated)
    assert torch.allclose(target[0], target[1] + target[2], atol=0.01)
    if (inside := (target[0] > 0.9) & (target[3] > 0)).any():
        assert image[2, inside].mean() > 0


def test_experts_masks_are_drawn_more_often():
    examples = [build_example(is_expert=True, has_zones=False), build_example()]
    patches, rng = AnatomyPatches(examples, size=16, expert_weight=3), np.random.default_rng(0)
    targets = torch.stack([patches(rng)[1] for _ in range(300)])
    has_gland, has_zones = (targets[:, channels].flatten(1).any(dim=1) for channels in (0, slice(1, 3)))
    assert has_zones.sum() / has_gland.sum() == pytest.approx(1 / 4, abs=0.08)


def test_the_logit_offset_cancels_the_mean_volume_error():
    errors = [0.05 * LOGIT_OFFSETS + bias for bias in np.linspace(-0.1, 0.04, 20)]
    assert fit_logit_offset(errors) == pytest.approx(0.6)
    assert fit_logit_offset(errors[:5]) == 0
    assert fit_logit_offset([error - 0.2 for error in errors]) == 0


def test_shifting_the_gland_logit_leaves_the_ratio_of_the_zones():
    network, slices = AnatomyNet().eval(), torch.randn(1, 5, 16, 16)
    before = network(slices)
    network.shift_gland_logit(0.5)
    assert torch.allclose((network(slices) - before).movedim(1, -1), torch.tensor([-0.5, 0, 0]), atol=1e-5)

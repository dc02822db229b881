import json
import math
import os
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from pcadetect.cli.commands.train import train
from pcadetect.cli.main import app
from pcadetect.datasets.cohort import Case, read_cohort
from pcadetect.datasets.phantom import LESION_CENTRE, ORIGIN, PIXEL_MM, SIZE, SLICE_MM, SLICES
from pcadetect.datasets.synthetic import write_synthetic_study
from pcadetect.errors import InputError
from pcadetect.evaluation.picai import PicaiEvaluator
from pcadetect.findings.zones import measure_zone_volumes
from pcadetect.imaging.geometry import compute_distance_map
from pcadetect.methods.anatomy.corrections import register_mask
from pcadetect.methods.anatomy.method import REGIONS, AnatomyMethod
from pcadetect.methods.detector.examples import create_case_reader
from pcadetect.methods.model_storage import load_model, read_card
from pcadetect.methods.segmentation.fitting import Fitter
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import DetectorNet
from pcadetect.networks.losses import LesionLoss
from pcadetect.networks.optimiser import ConvMuon
from pcadetect.request import Request
from small_cohort import build_small_study, build_volume, read_rows, write_cohort_subset, write_rows
from typer.testing import CliRunner

pytestmark = pytest.mark.slow


def is_in_small_subset(row):
    return row["fold"] in ("1", "2") and row["patient"] < "ProstateX-0040"


def disguise_training_patients(table):
    """Change each row's id and voxels, since the shipped network is never scored on its training patients."""
    rows = read_rows(table)
    for row in rows:
        t2 = sitk.ReadImage(row["t2"], sitk.sitkFloat32) * 2
        row |= {"patient": f"new-{row['patient']}", "t2": table.with_name(f"{row['case']}.nrrd")}
        sitk.WriteImage(t2, row["t2"])
    return write_rows(table, rows)


def fit_member(checkpoint, stop_after=None):
    patches = []

    def sample_patch(rng):
        if len(patches) == stop_after:
            raise KeyboardInterrupt
        patches.append(torch.from_numpy(rng.normal(size=(5, 8, 8))).float())
        return patches[-1], torch.stack([(patches[-1][0] > 0).float(), torch.ones(8, 8)])

    torch.manual_seed(0)
    fitter = Fitter(
        LesionLoss(1), lambda p: ConvMuon(p, 0.02, 0.05), steps=12, batch_size=4, checkpoint_every=4
    )
    network = fitter.fit(
        DetectorNet.build_member(),
        sample_patch,
        seed=[0],
        device=torch.device("cpu"),
        checkpoint=checkpoint,
    )
    return network.state_dict(), len(patches)


def test_an_interrupted_training_resumes_and_ends_the_same(tmp_path):
    expected, _ = fit_member(tmp_path / "whole.pt")
    with pytest.raises(KeyboardInterrupt):
        fit_member(tmp_path / "cut.pt", stop_after=38)
    resumed, sample_count = fit_member(tmp_path / "cut.pt")
    assert sample_count == 16
    assert all(torch.allclose(expected[name].float(), resumed[name].float(), atol=1e-4) for name in expected)


def write_planted_zones(directory):
    """Write four patients' T2 crops, in which each zone has an intensity of its own."""
    rows = []
    for index in range(4):
        zones = sitk.GetArrayFromImage(build_small_study()["zones"])
        zones = np.roll(zones, (2 * index - 3, 3 - 2 * index), axis=(1, 2))
        t2 = np.choose(zones, [150, 700, 400]) + np.random.default_rng(index).normal(0, 15, zones.shape)
        rows.append({"case": f"planted-{index}", "patient": f"planted-{index}", "fold": index % 2})
        for name, voxels in (("t2", t2.astype(np.float32)), ("zones", zones)):
            rows[-1][name] = directory / f"{index}-{name}.nrrd"
            sitk.WriteImage(build_volume(voxels), rows[-1][name])
    return write_rows(directory / "crops.csv", rows)


def write_planted_slices(directory, count):
    """Write a diffusion slice for each patient. Every second one has restricted diffusion at its point."""
    rows = []
    for index in range(count):
        x, y, significant = 12 if index % 4 < 2 else -12, 8, index % 2
        images = build_small_study([(x, y, 0)], [5 * significant], seed=index)
        rows.append({"case": f"slice-{index}", "patient": f"slice-{index}", "fold": index // 2 % 2})
        rows[-1] |= {"significant": significant, "x": x, "y": y, "z": 0}
        for name in ("adc", "hbv", "zones", "lesions"):
            rows[-1][name] = directory / f"{index}-{name}.nrrd"
            sitk.WriteImage(images[name][:, :, 1:2], rows[-1][name])
    return write_rows(directory / "slices.csv", rows)


@pytest.fixture(scope="module")
def planted_studies(demo_study, tmp_path_factory):
    """Rows of two whole studies: the demo, with a mask of its lesion, and one with no lesion."""
    directory = tmp_path_factory.mktemp("planted")
    spacing = (PIXEL_MM, PIXEL_MM, SLICE_MM)
    grid = build_volume(np.zeros((SLICES, SIZE, SIZE), np.uint8), spacing, ORIGIN)
    mask = (compute_distance_map(LESION_CENTRE, grid) < 6).astype(np.uint8)
    sitk.WriteImage(build_volume(mask, spacing, ORIGIN), directory / "lesions.nrrd")
    negative_study = write_synthetic_study(directory / "negative", lesion=None, seed=1)
    return [
        {"case": "positive", "dicom": demo_study, "significant": 1, "lesions": directory / "lesions.nrrd"},
        {"case": "negative", "dicom": negative_study, "significant": 0},
    ]


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_anatomy_learns_planted_zones_and_names_no_patient(tmp_path):
    crops = write_planted_zones(tmp_path)
    train("anatomy", [crops], tmp_path / "model", steps=25)
    metrics = read_card(tmp_path / "model").figures
    assert min(metrics[f"Dice, {region}, crops"].value for region in REGIONS) > 0.9
    assert "planted" not in (tmp_path / "model/anatomy.json").read_text()
    with pytest.raises(InputError, match="same tables, steps"):
        train("anatomy", [crops], tmp_path / "model", steps=26)


def test_a_users_detector_finds_planted_lesions_and_replaces_the_shipped_one(
    analyser, demo_study, planted_studies, tmp_path
):
    rows = [row | {"patient": row["case"], "fold": fold} for fold, row in enumerate(planted_studies)]
    tables = [write_rows(tmp_path / "studies.csv", rows), write_planted_slices(tmp_path, 12)]
    train("detector", tables, tmp_path / "model", steps=30)
    card = json.loads((tmp_path / "model/detector.json").read_bytes())
    metrics = {name: metric["value"] for name, metric in card["figures"].items()}
    assert metrics["Significant findings hit"] == metrics["AUC at the finding"] == 1
    assert metrics["False lesions per whole study"] <= 1
    own = {"models": {"detector": tmp_path / "model"}}
    result = analyser.run(Request(study=demo_study, output_dir=tmp_path / "out", **own))
    assert math.dist(result.lesions[0].center_lps_mm, LESION_CENTRE) < 5
    assert result.models["detector"].sha256 == card["info"]["sha256"]
    later = analyser.run(Request(study=demo_study, output_dir=tmp_path / "later"))
    assert later.models["detector"].sha256 != card["info"]["sha256"]

    (tmp_path / "model/detector.pt").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        analyser.run(Request(study=demo_study, output_dir=tmp_path / "never", **own))


def test_two_torchrun_processes_fine_tune_to_the_weights_of_one(data_dir, tmp_path):
    crops = write_cohort_subset(data_dir / "prostatex/t2-crops.csv", tmp_path, is_in_small_subset)
    crops = disguise_training_patients(crops)
    arguments = [
        "-m",
        "pcadetect",
        "train",
        "anatomy",
        crops,
        "--from",
        "shipped",
        "--steps",
        "3",
        "--device",
        "cpu",
    ]
    loopback = ["--master-addr", "127.0.0.1", "--master-port", str(find_free_port())]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *loopback]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    outputs = [
        subprocess.run(
            [*launcher, *arguments, "-o", tmp_path / name],
            capture_output=True,
            text=True,
            env=environment,
            check=True,
        ).stdout
        for name, launcher in (("one", [sys.executable]), ("two", torchrun))
    ]
    network_count = len(load_model(tmp_path / "two").method.fold_members) + 1
    counts = [(text.count("step 3 of 3"), text.count("The model is in")) for text in outputs]
    assert counts == [(network_count, 1)] * 2
    one, two = (read_card(tmp_path / name, "anatomy") for name in ("one", "two"))
    shipped = read_card("anatomy")
    assert one.info.sha256 == two.info.sha256 != shipped.info.sha256
    assert two.figures["Dice, gland, crops"].value > 0.8  # Three steps from nothing would give about 0.
    assert (two.training["started_from"], two.seen.keys()) == (shipped.info.sha256, shipped.seen.keys())


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_fine_tuning_never_tests_a_member_on_its_training_patient():
    shipped = load_model("detector").method.lineage
    patients = ["ProstateX-0000", "prostatex-0005", *"abcdef"]
    assert shipped.assign_member_folds(
        [Case(case=patient, patient=patient) for patient in patients], 5, seed=1
    )[:2].tolist() == [2, 3]
    with pytest.raises(InputError, match="only in fold 2"):
        shipped.assign_member_folds(
            [Case(case=patient, patient=patient, fold=index % 2) for index, patient in enumerate(patients)],
            5,
            seed=1,
        )


def test_evaluate_detector_scores_a_planted_lesion_and_lists_a_bad_case(planted_studies, tmp_path):
    rows = [*planted_studies, {"case": "missing", "dicom": tmp_path / "absent", "significant": 0}]
    # These ids are training patients of the shipped model.
    rows = [row | {"patient": f"ProstateX-{number:04}"} for row, number in zip(rows, (0, 7, 9), strict=True)]
    table = write_rows(tmp_path / "studies.csv", rows)
    invocation = run_command("evaluate", "detector", table, "-o", tmp_path / "test")
    record = json.loads((tmp_path / "test/metrics.json").read_bytes())
    assert (record["cases"], record["failed"], record["training_patients_tested_blind"]) == (2, 1, 2)
    assert {name: metric["value"] for name, metric in record["figures"].items()} == {"AUROC": 1, "AP": 1}
    assert read_rows(tmp_path / "test/cases.csv")[-1]["case"] == "missing"
    assert (tmp_path / "test/froc.png").is_file()
    assert "issue" not in invocation.output
    with pytest.raises(InputError, match="training patient"):
        run_command("evaluate", "detector", table, "-o", tmp_path / "t", "--skip-seen")


def test_evaluate_anatomy_measures_gland_only_masks_and_the_volume_by_centre(data_dir, tmp_path):
    table = write_cohort_subset(
        data_dir / "promise12/studies.csv", tmp_path, lambda row: row["case"] in ("Case13", "Case35")
    )
    table = disguise_training_patients(table)
    for command, output in (("evaluate", "test"), ("predict", "volumes.csv")):
        run_command(command, "anatomy", table, "-o", tmp_path / output)
    metrics = json.loads((tmp_path / "test/metrics.json").read_bytes())["figures"]
    assert metrics["Dice, gland, centre UCL"]["value"] > 0.8
    assert "Dice, transition, centre UCL" not in metrics
    assert metrics["Dice, transition, all cases"] == metrics["Dice, transition, centre RUNMC"]

    mask = sitk.ReadImage(data_dir / "promise12/Case35/gland.nii.gz")
    reference_ml = np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * np.prod(mask.GetSpacing()) / 1000
    rows = read_rows(tmp_path / "volumes.csv")
    [predicted_ml] = [float(row["volume_ml"]) for row in rows if "Case35" in row.values()]
    bias = metrics["Volume bias, centre UCL"]["value"]
    assert bias == pytest.approx(predicted_ml / reference_ml - 1, abs=0.001)


def test_the_challenges_figures_as_worked_by_hand():
    def build_study(*lesions):
        """Each lesion is a confidence, and whether there is cancer under it."""
        detected, truth = np.zeros((2, 1, 1, 9))
        for index, (confidence, is_cancer) in enumerate(lesions):
            detected[..., 3 * index], truth[..., 3 * index] = confidence, is_cancer
        return detected, truth

    challenge = PicaiEvaluator()
    for patient, lesions in enumerate([[(0.9, 1)], [(0.8, 0)], [(0.7, 1), (0, 1)], [(0.2, 0)]]):
        challenge.add(str(patient), *build_study(*lesions))
    metrics = challenge.estimate_metrics()
    assert (metrics["AUROC"].value, metrics["AP"].value) == pytest.approx((3 / 4, (1 + 2 / 3) / 3))
    points = [tuple(row.values()) for row in challenge.compute_froc()]
    assert np.allclose(points, [(0, 1 / 3), (0.25, 1 / 3), (0.25, 2 / 3), (0.5, 2 / 3)])


def test_the_detector_predicts_planted_findings_in_the_tables_order(tmp_path):
    table = write_planted_slices(tmp_path, 4)
    (tmp_path / "2-hbv.nrrd").unlink()
    run_command("predict", "detector", table, "-o", tmp_path / "p.csv")
    negative, left, failed, right = read_rows(tmp_path / "p.csv")
    assert float(negative["probability"]) < 0.1
    assert min(float(left["probability"]), float(right["probability"])) > 0.5
    assert (failed["case"], failed["probability"], failed["note"][:7]) == ("slice-2", "", "failed:")


def test_anatomy_predicts_the_volumes_of_the_reference_masks(data_dir, tmp_path):
    table = write_cohort_subset(
        data_dir / "prostatex/t2-crops.csv", tmp_path, lambda row: row["patient"] < "ProstateX-0002"
    )
    run_command("predict", "anatomy", table, "-o", tmp_path / "p.csv")
    expected = [sum(measure_zone_volumes(sitk.ReadImage(case.zones))) for case in read_cohort(table)]
    volumes = [float(row["volume_ml"]) for row in read_rows(tmp_path / "p.csv")]
    assert volumes == pytest.approx(expected, rel=0.15)


def test_one_image_under_two_patients_is_refused(tmp_path):
    crops = write_planted_zones(tmp_path)
    crops.write_text(crops.read_text().replace("1-t2", "0-t2"))
    with pytest.raises(InputError, match="tested on himself"):
        train("anatomy", [crops], tmp_path / "model", steps=1)


def test_a_mask_that_lies_off_its_gland_is_moved_and_one_in_place_is_not(data_dir):
    [case] = [
        case for case in read_cohort(data_dir / "prostatex/t2-crops.csv") if case.case == "ProstateX-0016"
    ]
    example = AnatomyMethod.create_reader([case], "cpu")(case)
    network = load_model("anatomy").method.select_network(case)
    assert register_mask(example, network, SliceInferer("cpu")) is example
    shifted = replace(example, masks=example.masks.roll((-2, 4), (2, 3)))
    registered = register_mask(shifted, network, SliceInferer("cpu"))
    assert torch.equal(registered.masks[..., 4:-4, 4:-4], example.masks[..., 4:-4, 4:-4])


def test_a_cancer_of_a_later_exam_is_not_labelled_in_an_earlier_one(data_dir):
    studies = {case.case: case for case in read_cohort(data_dir / "prostatex/studies.csv")}
    earlier = studies["ProstateX-0009"]
    example = create_case_reader([])(earlier)
    centre = example.grid.TransformContinuousIndexToPhysicalPoint(example.gland.mean(axis=0)[::-1].tolist())
    later = replace(studies["ProstateX-0000"], patient=earlier.patient, point=centre)
    assert not len(create_case_reader([earlier, later])(earlier).cancer)


def test_candidates_that_touch_are_scored_as_one_with_the_higher_confidence():
    challenge = PicaiEvaluator()
    challenge.add("a", np.array([[[0.3, 0.9, 0, 0]]]), np.array([[[1, 0, 0, 0]]]))
    challenge.add("b", np.array([[[0.5, 0, 0, 0]]]), np.zeros((1, 1, 4)))
    challenge.add("c", np.zeros((1, 1, 4)), np.zeros((1, 1, 4)))
    assert challenge.estimate_metrics()["AP"].value == 1

"""The bundle as MONAI's own tools use it."""

import json
import shutil
import sys

import monai.bundle
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.bundle import ConfigWorkflow
from monai.data import DataLoader
from monai.engines import SupervisedEvaluator
from pcadetect.bundle.dataset import find_case_jobs, list_t2_images
from pcadetect.bundle.transforms import convert_to_image
from pcadetect.errors import InputError
from pcadetect.imaging.geometry import reorient_image
from pcadetect.paths import get_bundle_root
from pcadetect.transforms.anatomy_patches import AnatomyExample
from slicer_module.extension_files import build_json_configs
from small_cohort import read_rows, write_cohort
from studies import get_volume_paths

CONFIGS = get_bundle_root() / "configs"
pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


@pytest.fixture(autouse=True)
def _restore_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def create_workflow(*names, **overrides):
    workflow_type = "infer" if names[0] == "inference.yaml" else "train"
    files = [str(CONFIGS / name) for name in names]
    workflow = ConfigWorkflow(files, logging_file=False, workflow_type=workflow_type, **overrides)
    workflow.initialize()
    return workflow


def load_network(**arguments):
    return monai.bundle.load(CONFIGS.parent.name, bundle_dir=CONFIGS.parents[1], device="cpu", **arguments)


def copy_volumes(demo_result, directory):
    directory.mkdir(parents=True)
    for path in get_volume_paths(demo_result).values():
        shutil.copy(path, directory)
    return directory


@pytest.mark.parametrize("name", ["inference.yaml", "train.yaml"])
def test_the_config_has_the_standard_properties(name):
    assert create_workflow(name).check_properties() == []


def test_the_json_configs_are_copies():
    for path, text in build_json_configs().items():
        assert path.read_text(encoding="utf-8") == text, "Run `make manifests`."


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
def test_load_gives_the_trained_network(workflow_type):
    state = load_network(workflow_type=workflow_type).state_dict()
    expected = torch.load(CONFIGS.parent / "models/model.pt", weights_only=True)
    assert state.keys() == expected.keys()
    assert all(torch.equal(state[key], value.to(state[key].dtype)) for key, value in expected.items())


@pytest.mark.slow
@pytest.mark.parametrize("axes", ["LPS", "RAI", "SLA"])
def test_monais_evaluator_gives_the_zones_of_a_run(demo_result, tmp_path, axes):
    t2 = reorient_image(sitk.ReadImage(demo_result / "t2.nrrd"), axes)
    sitk.WriteImage(t2, tmp_path / "t2.nrrd")
    workflow = create_workflow("inference.yaml", dataset_dir=str(tmp_path), device="cpu")
    evaluator = SupervisedEvaluator(
        "cpu",
        DataLoader(workflow.dataset),
        load_network(),
        inferer=workflow.inferer,
        postprocessing=workflow.postprocessing,
    )
    evaluator.run()
    zones = evaluator.state.output[0]["pred"]
    image = convert_to_image(zones[0], zones.affine)
    assert np.allclose([*image.GetOrigin(), *image.GetDirection()], [*t2.GetOrigin(), *t2.GetDirection()])
    expected = sitk.ReadImage(demo_result / "zones.seg.nrrd")
    assert np.array_equal(sitk.GetArrayFromImage(reorient_image(image)), sitk.GetArrayFromImage(expected))


def test_the_postprocessing_refuses_an_image_without_a_prostate(tmp_path):
    noise = sitk.GetImageFromArray(np.random.default_rng(0).random((8, 64, 64), np.float32))
    noise.SetSpacing((1, 1, 3))
    sitk.WriteImage(noise, tmp_path / "t2.nrrd")
    workflow = create_workflow("inference.yaml")
    data = workflow.preprocessing({"image": tmp_path / "t2.nrrd"})
    data["pred"] = workflow.inferer(data["image"][None], load_network())[0]
    with pytest.raises(InputError, match="No prostate"):
        workflow.postprocessing.transforms[0](data)


def test_the_series_of_one_study_are_not_taken_for_cases(demo_study, demo_result, tmp_path):
    study = tmp_path / "cases" / "a"
    for path in demo_study.iterdir():
        (study / path.name[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, study / path.name[0])
    copy_volumes(demo_result, study / "converted")
    assert not find_case_jobs(study, tmp_path) and not find_case_jobs(study.parent, tmp_path)
    assert list_t2_images(study) == [{"image": str(study)}]

    shutil.copytree(study, other := study.with_name("b"))
    for path in other.rglob("*.dcm"):
        image = sitk.ReadImage(path)
        uid = image.GetMetaData("0020|000d").strip("\0 ").encode()
        path.write_bytes(path.read_bytes().replace(uid, uid[:-4] + b"1111"))
    assert [job.case for job in find_case_jobs(study.parent, tmp_path)] == ["a", "b"]


@pytest.mark.slow
def test_dataset_dir_takes_volume_files_and_many_cases(demo_result, tmp_path, capsys):
    cases = copy_volumes(demo_result, tmp_path / "cases" / "a").parent
    shutil.copy(demo_result / "t2.nrrd", (cases / "b").mkdir() or cases / "b")
    [result] = create_workflow("inference.yaml", dataset_dir=cases / "a", output_dir=tmp_path / "one").run()
    assert result.status == "assessed" and result.lesions

    create_workflow("inference.yaml", dataset_dir=cases, output_dir=tmp_path / "many").run()
    rows = read_rows(tmp_path / "many/summary.csv")
    assert [(row["case"], row["status"]) for row in rows] == [("a", "assessed"), ("b", "not_assessed")]
    with pytest.raises(SystemExit):
        create_workflow("inference.yaml", dataset_dir=cases, output_dir=tmp_path / "psa", psa=4).run()
    assert "--psa describes one" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("names", [["evaluate.yaml"], ["train.yaml", "evaluate.yaml"]])
def test_the_evaluation_config_writes_metrics(tmp_path, names):
    cohort = write_cohort(tmp_path / "cohort", patient_count=2)
    create_workflow(*names, model="radiomics", dataset_dir=cohort, output_dir=tmp_path / "out").run()
    assert json.loads((tmp_path / "out/metrics.json").read_bytes())


def test_a_config_changes_the_augmentation_and_the_training_length():
    example = AnatomyExample(torch.rand(8, 120, 120) + 0.5, torch.ones(3, 8, 120, 120), 3, False)

    def draw_patch(**overrides):
        task = create_workflow("train.yaml", **overrides).trainer.task
        return task.create_sampler([example])(np.random.default_rng(0))[0]

    plain = draw_patch()
    assert not torch.allclose(plain, draw_patch(**{"augmentation#degrees": 90}))
    flip = {
        "_target_": "Compose",
        "transforms": [{"_target_": "Flipd", "keys": ["image", "label"], "spatial_axis": 0}],
    }
    assert torch.allclose(plain.flip(1), draw_patch(**{"augmentation#transform": flip}), atol=1e-3)
    workflow = create_workflow("train.yaml", steps=10)
    workflow.max_epochs = 3
    workflow.initialize()
    assert workflow.trainer.fitter.steps == 30

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from monai.bundle import ConfigParser, ConfigWorkflow, run
from pcadetect import analysis
from pcadetect.paths import get_bundle_root
from pcadetect.request import Request

CONFIGS = get_bundle_root() / "configs"
INFERENCE = str(CONFIGS / "inference.yaml")

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file", "ignore::DeprecationWarning:fire")


@pytest.fixture
def requests(monkeypatch):
    """The requests that reach the pipeline, which is not run."""
    received = []

    def record_request(pipeline, device, request):
        received.append(request)
        return SimpleNamespace(summary="")

    monkeypatch.setattr(analysis, "analyse_study", record_request)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return received


@pytest.fixture
def run_command(requests, monkeypatch):
    """Run MONAI's own command line in this process, and return the Request."""

    def run_main(*arguments, config_file=INFERENCE):
        common = ["--config_file", config_file, "--logging_file", "False", "--output_dir", "out"]
        monkeypatch.setattr(sys, "argv", ["monai.bundle", "run", *common, *arguments])
        runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
        return requests.pop()

    return run_main


def test_fields_of_every_type_reach_the_request(run_command):
    request = run_command(
        *("--zones", "z.nrrd", "--high_b", "2000", "--pirads=4", "--t2-series", "10", "--psa", "6.5"),
        *("--dataset_dir", "study", "--reject", "1", "--reject", "[2, 3]", "--points", "-1.5,2,3"),
        *("--opinions", "deep-stack", "--models", '{"detector": "m#1"}', "--files", "1_0", "--overwrite"),
        *("--options", '{"adc_series": "$7"}', "--hbv_series", '"8"', "--device", "cpu"),
    )
    assert request == Request(
        output_dir="out",
        zones="z.nrrd",
        high_b=2000,
        pirads=4,
        t2_series="10",
        psa=6.5,
        study="study",
        reject=(1, 2, 3),
        points=((-1.5, 2, 3),),
        opinions=("deep-stack",),
        models={"detector": "m#1"},
        files=("1_0",),
        overwrite=True,
        adc_series="$7",
        hbv_series="8",
    )


def test_no_component_of_the_config_has_the_name_of_a_field():
    config = ConfigParser.load_config_file(INFERENCE)
    assert not [name for name in Request.model_fields if config.get(name)]


def test_bare_negative_flags_are_applied(run_command):
    request = run_command("--no_identity", "--no-dicom", "--nosurfaces")
    assert (request.no_identity, request.dicom, request.surfaces) == (True, False, False)


@pytest.mark.parametrize("text", ["2024_01", "1.10", "Doe, John", "scan#2", "$1/0", "@home", "a@b", "[x]"])
def test_text_stays_as_typed(run_command, text):
    request = run_command("--patient_id", text, f"--dataset_dir={text}")
    assert (request.patient_id, request.study) == (text, Path(text))


def test_config_references_and_overlays_are_resolved(run_command, tmp_path):
    overlay = tmp_path / "site.json"
    overlay.write_text(json.dumps({"site_root": "data", "zones": "$@site_root + '/z.nrrd'", "accept": 2}))
    request = run_command(
        *("--bundle_root", "root", "--t2", "$@bundle_root + '/t2.nrrd'"),
        *("--pipeline::transforms::1::min_gland_ml", "4"),
        config_file=json.dumps([INFERENCE, str(overlay)]),
    )
    assert (request.t2, request.zones, request.accept) == (Path("root/t2.nrrd"), Path("data/z.nrrd"), (2,))


@pytest.mark.parametrize(
    ("config_name", "arguments", "message"),
    [
        ("inference.yaml", ["--zone", "z.nrrd"], "Did you mean --zones?"),
        ("inference.yaml", ["--zone", "$z"], "Did you mean --zones?"),
        ("inference.yaml", ["--options", '{"zone": "z.nrrd"}'], "zone is no known entry"),
        ("inference.yaml", ["--options", "zones"], "not a mapping"),
        ("inference.yaml", ["--pirads", "7"], "pirads = 7"),
        ("inference.yaml", ["--zones"], "--zones is missing"),
        ("inference.yaml", ["--study", "a", "--dataset_dir", "b"], "same field"),
        ("train_detector.yaml", ["--step", "10"], "Did you mean --steps?"),
        ("train_pradhc.yaml", ["--epochs", "1"], "--epochs is not an option"),
    ],
)
def test_unusable_arguments_are_refused(run_command, capsys, config_name, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        run_command(*arguments, config_file=str(CONFIGS / config_name))
    assert message in capsys.readouterr().err


def test_the_python_entry_point_takes_fields_and_refuses_rewritten_values(requests, capsys):
    arguments = {"config_file": INFERENCE, "logging_file": False, "output_dir": Path("out")}
    run(**arguments, pirads=3)
    assert requests == [Request(output_dir="out", pirads=3)]
    for value, message in ((202401, "./"), ("./scan#2", "rewrites")):
        with pytest.raises(SystemExit, match="2"):
            run(**arguments, dataset_dir=value)
        assert message in capsys.readouterr().err


def test_a_config_workflow_reads_its_current_ids_and_not_the_hosts_arguments(requests, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["host.py", "--dataset_dir", "host", "--pirads", "5"])
    workflow = ConfigWorkflow(INFERENCE, logging_file=False, workflow_type=None, output_dir="out", pirads=3)
    for study in ("first", "second"):
        workflow.parser["dataset_dir"] = study
        workflow.initialize()
        workflow.run()
    assert requests == [Request(output_dir="out", study=study, pirads=3) for study in ("first", "second")]
    workflow.parser["zone"] = "z.nrrd"
    workflow.initialize()
    with pytest.raises(SystemExit, match="2"):
        workflow.run()
    assert "Did you mean --zones?" in capsys.readouterr().err


def test_a_nested_workflow_ignores_the_outer_command_line(run_command, tmp_path):
    inner = f"monai.bundle.run(config_file={INFERENCE!r}, dataset_dir='case', output_dir='case-out')"
    outer_config = tmp_path / "outer.json"
    outer_config.write_text(json.dumps({"run": [f"${inner}"]}))
    request = run_command("--dataset_dir", "cohort", config_file=str(outer_config))
    assert request == Request(study="case", output_dir="case-out")

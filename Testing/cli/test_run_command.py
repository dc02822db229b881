import json
import shutil
import subprocess
import sys

import pydicom
import pytest
from pcadetect import startup
from pcadetect.cli import main
from studies import build_command, hash_directory

pytestmark = pytest.mark.slow


@pytest.fixture
def run_cli(analyser, monkeypatch, capsys):
    """Run the command line in this process, with the session's `analyser`."""
    monkeypatch.setattr(startup, "load_analyser", lambda device: analyser)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pcadetect", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main.main()
        output = capsys.readouterr()
        return exit_info.value.code, " ".join((output.out + output.err).split())

    return run_command


def test_help_answers_without_importing_torch():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pcadetect", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "inspect" in process.stdout
    assert "typer" in process.stderr
    assert "torch" not in process.stderr


def test_a_name_in_the_tags_and_the_path_is_only_in_the_report_and_the_identity_file(demo_study, tmp_path):
    study = tmp_path / "$Zzyzx @Planted %1" / "dicom"
    study.mkdir(parents=True)
    for path in demo_study.iterdir():
        image = pydicom.dcmread(path)
        image.PatientName, image.PatientID, image.StudyDate = "Zzyzx^Planted", "Zzyzx1", "19990817"
        image.SeriesDescription += " Zzyzx"
        image.save_as(study / path.name)
    before, result_directory = hash_directory(study), study.parent / "out"

    process = subprocess.run(
        build_command("run", study, "--psa", 8.3, "-o", result_directory), capture_output=True, check=True
    )
    assert b"left" in process.stdout
    outputs = {path.name: path.read_bytes() for path in result_directory.iterdir()} | {
        "terminal": process.stdout + process.stderr
    }
    names = {name for name, data in outputs.items() if b"Zzyzx" in data or b"19990817" in data}
    assert names == {"identity.json", "report.html", "report.txt"}
    assert hash_directory(study) == before


@pytest.mark.parametrize("name", ["ProstateX-0001", "ProstateX-0005", "ProstateX-0218"])
def test_each_real_study_gives_a_complete_result_directory(run_cli, data_dir, tmp_path, name):
    assert run_cli("run", data_dir / "dicom" / name, "-o", tmp_path / "out")[0] == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} >= {
        *("result.json", "reading.json", "report.html", "features.csv", "likelihood.nrrd"),
        *("t2.nrrd", "adc.nrrd", "hbv.nrrd", "zones.seg.nrrd", "lesions.seg.nrrd"),
    }
    assert json.loads((tmp_path / "out/result.json").read_bytes())["status"] == "assessed"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda study: [path.unlink() for path in study.glob("1-*")], "T2"),
        (lambda study: (study / "1-09.dcm").unlink(), "missing"),
        (
            lambda study: (study / "2-09.dcm").write_bytes((study / "2-09.dcm").read_bytes()[:-999]),
            "2-09.dcm",
        ),
    ],
    ids=["no T2", "a missing slice", "an unreadable file"],
)
def test_an_unusable_study_ends_with_status_2_and_no_result(run_cli, demo_study, tmp_path, damage, message):
    study = shutil.copytree(demo_study, tmp_path / "study")
    damage(study)
    status, output = run_cli("run", study, "-o", tmp_path / "out")
    assert status == 2
    assert message in output.split("Error:")[1]
    assert list(tmp_path.iterdir()) == [study]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--psa -1", "psa = -1"),
        ("--psa nan", "psa = nan"),
        ("--age 7", "age = 7"),
        ("--history surgery", "history = surgery"),
        ("--point 1 2", "--point 1 2 is not three numbers"),
        ("--model x", "--model x names no method"),
    ],
)
def test_an_impossible_option_is_quoted_back(run_cli, demo_study, tmp_path, arguments, message):
    status, output = run_cli("run", demo_study, "-o", tmp_path / "out", *arguments.split())
    assert status == 2
    assert message in output


def test_points_and_rejections_reach_an_update(run_cli, demo_result, tmp_path):
    result_directory = shutil.copytree(demo_result, tmp_path / "out")
    assert (
        run_cli("update", result_directory, "--point", -15, 13, 1.5, "--point", -5, -6, 4.5, "--reject", 1)[0]
        == 0
    )
    result = json.loads((result_directory / "result.json").read_bytes())
    assert sorted(lesion["id"] for lesion in result["lesions"]) == [2, 3]
    assert result["psa"] == 6.5


def test_the_demo_runs_twice_but_not_in_a_directory_of_other_files(run_cli, tmp_path):
    assert [run_cli("demo", "-o", tmp_path / "demo")[0] for _ in range(2)] == [0, 0]
    assert run_cli("demo", "-o", tmp_path)[0] == 2

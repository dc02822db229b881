import json
import shutil
import subprocess
import sys

import pytest
from monai.bundle import verify_net_in_out
from pcadetect import __version__
from pcadetect.methods.model_storage import read_card
from pcadetect.paths import get_bundle_root
from slicer_module.extension_files import build_metadata_versions

CONFIGS = get_bundle_root() / "configs"
METADATA = json.loads((CONFIGS / "metadata.json").read_bytes())


@pytest.mark.slow
def test_a_copy_of_the_bundle_gives_the_command_lines_result(demo_study, demo_result, tmp_path):
    copy = shutil.copytree(get_bundle_root(), tmp_path / "copy")
    card = json.loads((copy / "models/anatomy.json").read_bytes())
    card["info"]["version"] = "of the copy"
    (copy / "models/anatomy.json").write_text(json.dumps(card))
    run = (
        "-m monai.bundle run --config_file configs/inference.yaml --meta_file configs/metadata.json --psa 6.5"
    )
    subprocess.run(
        [sys.executable, *run.split(), "--dataset_dir", demo_study, "--output_dir", tmp_path / "out"],
        cwd=copy,
        check=True,
    )
    result, expected = (
        json.loads((out / "result.json").read_bytes()) for out in (tmp_path / "out", demo_result)
    )
    assert result["models"]["anatomy"]["version"] == "of the copy"
    for content in (result, expected):  # The reports print the version that was changed above.
        for suffix in ("html", "pdf", "txt"):
            del content["file_sha256"][f"report.{suffix}"]
    assert result | {"timings": 0, "models": 0} == expected | {"timings": 0, "models": 0}


def test_the_network_takes_and_gives_what_the_metadata_says():
    files = {"meta_file": str(CONFIGS / "metadata.json"), "config_file": str(CONFIGS / "inference.yaml")}
    verify_net_in_out("network_def", n=5, **files)
    with pytest.raises(ValueError, match="channel"):
        verify_net_in_out(
            "network_def", n=5, **files, **{"_meta_#network_data_format#outputs#pred#num_channels": 4}
        )


def test_the_bundle_has_what_the_specification_requires():
    assert all(
        (get_bundle_root() / name).is_file() for name in ("LICENSE", "models/model.pt", "docs/README.md")
    )
    assert METADATA.keys() >= {
        *("version", "monai_version", "pytorch_version", "numpy_version", "required_packages_version"),
        *("task", "description", "authors", "copyright", "network_data_format"),
    }
    for tensors in METADATA["network_data_format"].values():
        for tensor in tensors.values():
            assert tensor.keys() == {
                *("type", "format", "modality", "num_channels", "spatial_shape", "dtype"),
                *("value_range", "is_patch_data", "channel_def"),
            }
    assert METADATA["version"] == __version__


def test_the_metadata_lists_the_packages_that_a_run_needs():
    expected = build_metadata_versions()
    assert {key: METADATA[key] for key in expected} == expected, "run: make manifests"


def test_the_shipped_models_are_intact_measured_and_small():
    models = get_bundle_root() / "models"
    assert all(read_card(models, name).figures for name in ("anatomy", "detector"))
    assert sum(path.stat().st_size for path in models.rglob("*")) < 25e6

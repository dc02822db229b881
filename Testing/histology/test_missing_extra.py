"""An installation without the `slides` extra."""

import sys

import pytest
from monai.bundle import run
from pcadetect.cli.main import main
from pcadetect.paths import get_bundle_root


@pytest.mark.parametrize("entry_point", ["command", "bundle"])
def test_the_error_names_the_install_command(entry_point, tmp_path, monkeypatch, capsys):
    image, output_directory = str(tmp_path / "a.svs"), str(tmp_path / "out")
    config_file = str(get_bundle_root() / "configs/slide.yaml")
    monkeypatch.setitem(sys.modules, "openslide", None)
    monkeypatch.setattr(sys, "warnoptions", ["error"])  # Otherwise main() disables warnings.
    monkeypatch.setattr(sys, "argv", ["pcadetect", "slide", image, "-o", output_directory])
    entry_points = {
        "command": main,
        "bundle": lambda: run(config_file=config_file, image=image, output_dir=output_directory),
    }
    with pytest.raises(SystemExit, match="2"):
        entry_points[entry_point]()
    assert 'pip install ".[slides]"' in capsys.readouterr().err

"""Regenerate the manifests from the tree: CMake's file lists, the bundle's metadata and the URL."""

import argparse
import json
import re
import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]
METADATA_PATH = Path("monai_bundle/configs/metadata.json")
_LIST = r"(set\({name}\n)(.*?)(  \))"


def find_shipped_files(root=ROOT):
    """Return the files to ship, for each of CMake's lists."""

    def list_files(*directories):
        paths = (
            path.relative_to(root)
            for directory in directories
            for path in (root / directory).rglob("*")
            if path.is_file()
        )
        return sorted(
            path.as_posix()
            for path in paths
            if not any(part.startswith((".", "__pyc")) for part in path.parts)
        )

    return {
        "MODULE_PYTHON_SCRIPTS": ["PcaDetection.py", *list_files("PcaDetection")],
        "MODULE_PYTHON_RESOURCES": ["pyproject.toml", *list_files("Resources", "monai_bundle")],
    }


def read_cmake_lists(root=ROOT):
    text = (root / "CMakeLists.txt").read_text(encoding="utf-8")
    return {
        name: re.search(_LIST.format(name=name), text, re.DOTALL)[2].split()
        for name in find_shipped_files(root)
    }


def build_metadata_versions(root=ROOT):
    """Return the version entries of the bundle's metadata: the lower bounds in `pyproject.toml`."""
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    environment = {"python_version": (root / ".python-version").read_text().strip()}
    versions = {
        requirement.name: next(bound.version for bound in requirement.specifier if bound.operator == ">=")
        for requirement in map(Requirement, project["dependencies"])
        if requirement.marker is None or requirement.marker.evaluate(environment)
    }
    return {
        "monai_version": versions.pop("monai"),
        "pytorch_version": versions.pop("torch"),
        "numpy_version": versions.pop("numpy"),
        "required_packages_version": versions,
    }


def build_json_configs(root=ROOT):
    """Return the text of each JSON copy of a config, by path. `monai.bundle.load` reads no YAML."""
    paths = [root / "monai_bundle/configs" / name for name in ("inference.yaml", "train.yaml")]
    return {
        path.with_suffix(".json"): json.dumps(yaml.safe_load(path.read_bytes()), indent=1) + "\n"
        for path in paths
    }


def write_manifests(root=ROOT):
    for path, text in build_json_configs(root).items():
        _write_text(path, text)
    text = (root / "CMakeLists.txt").read_text(encoding="utf-8")
    for name, files in find_shipped_files(root).items():
        lines = "".join(f"  {file}\n" for file in files)
        text = re.sub(_LIST.format(name=name), rf"\g<1>{lines}\g<3>", text, count=1, flags=re.DOTALL)
    _write_text(root / "CMakeLists.txt", text)
    metadata = json.loads((root / METADATA_PATH).read_bytes()) | build_metadata_versions(root)
    _write_text(root / METADATA_PATH, json.dumps(metadata, indent=1) + "\n")


def set_repository(url, root=ROOT):
    """Put a GitHub repository into every URL of the description file and of CMake."""
    match = re.fullmatch(r"https://github\.com/([\w.-]+/Slicer[\w.-]*?)(\.git)?/?", url)
    if not match:
        raise SystemExit(f"{url} is not of the form https://github.com/OWNER/SlicerPcaDetection")
    old = json.loads((root / "PcaDetection.json").read_bytes())["scm_url"].removeprefix("https://github.com/")
    for path in (root / "PcaDetection.json", root / "CMakeLists.txt"):
        _write_text(path, path.read_text(encoding="utf-8").replace(f"/{old}", f"/{match[1]}"))


def _write_text(path, text):
    path.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="the repository, such as https://github.com/me/SlicerPcaDetection")
    if url := parser.parse_args().url:
        set_repository(url)
    write_manifests()

import ast
import json
import re
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest
from PIL import Image
from slicer_module import extension_files
from slicer_module.extension_files import ROOT

REMEDY = "run: make manifests"
SOURCES = [ROOT / "PcaDetection.py", *sorted((ROOT / "PcaDetection").rglob("*.py"))]
CMAKE = (ROOT / "CMakeLists.txt").read_text(encoding="utf-8")

# In place of Slicer's macros: copy the listed files, keeping their relative paths, as the real one does.
SLICER_CONFIG = """
set(Slicer_USE_FILE ${CMAKE_CURRENT_LIST_DIR}/empty.cmake)
set(Slicer_EXTENSION_GENERATE_CONFIG ${Slicer_USE_FILE})
set(Slicer_EXTENSION_CPACK ${Slicer_USE_FILE})
macro(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MODULE "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file ${MODULE_SCRIPTS} ${MODULE_RESOURCES})
    configure_file(${file} ${CMAKE_BINARY_DIR}/modules/${file} COPYONLY)
  endforeach()
endmacro()
"""
RUN_INSTALLED = """
import sys
from pathlib import Path
from slicer_module.host import faults
from slicer_module.host.application import Host

home, tree = map(Path, sys.argv[1:])
undo = faults.start_recording()
try:
    host = Host(home)
    host.load(tree)
    host.dialogs.confirms_signature = True
    host.module.PcaDetectionTest().runTest()
    steps = host.widget.logic.core.worker.run_job("", "warm")
    while True:
        next(steps)
except StopIteration as answer:
    assert answer.value["bundle"] == str(tree / "monai_bundle")
finally:
    undo()
assert sys.modules["PcaDetection.ui.panel"].__file__.startswith(str(tree))
assert sys.modules["pcadetect.contract"].__file__.startswith(str(tree))
assert {name.split(".")[1] for name in sys.modules if name.startswith("pcadetect.")} == {"contract"}
assert not {"torch", "monai", "pydantic"} & sys.modules.keys()
host.close_panel()
assert faults.pop_faults() == []
"""


def read_cmake_variable(name):
    return re.search(rf'set\s*\({name}\s*"([^"]+)"\)', CMAKE)[1]


def test_cmake_lists_exactly_the_files_on_disk():
    assert extension_files.read_cmake_lists() == extension_files.find_shipped_files(), REMEDY


def test_the_installer_reads_the_projects_requirements_and_slicers_bundled_versions_meet_them(host):
    from PcaDetection.backend.environment import get_name, read_requirements

    requirements = {get_name(requirement): requirement for requirement in read_requirements("")}
    assert [requirements["torch"].specifier.contains(version) for version in ("2.15", "2.16")] == [
        True,
        False,
    ]
    assert "timm" in map(get_name, read_requirements("deep"))
    pins = (ROOT / "Testing/slicer_module/bundled-versions.txt").read_text()
    bundled = {
        name.lower(): version for name, version in re.findall(r"^(\w+)==([\d.]*\d)", pins, re.MULTILINE)
    }
    assert len(shared_names := bundled.keys() & requirements.keys()) >= 6
    assert all(requirements[name].specifier.contains(bundled[name]) for name in shared_names)


def test_a_tree_installed_by_cmake_passes_the_self_test(tmp_path):
    pytest.importorskip("slicer_core")
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    (tmp_path / "SlicerConfig.cmake").write_text(SLICER_CONFIG)
    (tmp_path / "empty.cmake").touch()
    subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DSlicer_DIR={tmp_path}"], check=True)
    command = [sys.executable, "-c", RUN_INSTALLED, tmp_path, tmp_path / "build" / "modules"]
    subprocess.run(command, cwd=ROOT / "Testing", check=True, timeout=600)


def test_the_indexs_offline_rules_hold():
    description = json.loads((ROOT / "PcaDetection.json").read_bytes())
    assert description["$schema"].startswith("https://raw.githubusercontent.com/Slicer/Slicer/")
    assert description["category"] == "Segmentation"
    assert description["build_dependencies"] == read_cmake_variable("EXTENSION_DEPENDS").split()
    repository = re.fullmatch(r"https://github\.com/([^/]+/Slicer[^/]+)", description["scm_url"])[1]
    assert read_cmake_variable("EXTENSION_HOMEPAGE") == description["scm_url"]
    assert re.findall(r"project\s*\(\s*([^\s)]+)", CMAKE, re.IGNORECASE)[0] == "PcaDetection"
    for url in [
        read_cmake_variable("EXTENSION_ICONURL"),
        *read_cmake_variable("EXTENSION_SCREENSHOTURLS").split(),
    ]:
        with Image.open(
            ROOT / url.removeprefix(f"https://raw.githubusercontent.com/{repository}/main/")
        ) as image:
            assert image.format == "PNG"
            assert min(image.size) >= 128
    assert (ROOT / "LICENSE").is_file()
    assert [path.name for path in ROOT.glob("*.py")] == ["PcaDetection.py"]
    assert not (ROOT / "PcaDetection.py").read_bytes().startswith(b"#!")
    assert (ROOT / "PcaDetection" / "__init__.py").read_bytes() == b""
    for path in [ROOT / "PcaDetection.json", ROOT / "CMakeLists.txt", *SOURCES]:
        assert b"\r" not in path.read_bytes()


def test_a_clone_stays_under_the_indexs_100_mb(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    subprocess.run(["git", "clone", "--quiet", "--no-local", ROOT, tmp_path / "clone"], check=True)
    assert sum(path.stat().st_size for path in (tmp_path / "clone").rglob("*") if path.is_file()) < 100e6


def test_one_command_sets_every_url(tmp_path):
    for name in ("PcaDetection.json", "CMakeLists.txt"):
        shutil.copy(ROOT / name, tmp_path)
    extension_files.set_repository("https://github.com/some-lab/SlicerProstateReader.git", tmp_path)
    assert json.loads((tmp_path / "PcaDetection.json").read_bytes())["scm_url"].endswith(
        "/some-lab/SlicerProstateReader"
    )
    urls = re.findall(r"https://[^\s\"]+", (tmp_path / "CMakeLists.txt").read_text())
    assert len(urls) == 4
    assert all("/some-lab/SlicerProstateReader" in url for url in urls)
    with pytest.raises(SystemExit, match="not of the form"):
        extension_files.set_repository("https://github.com/some-lab/Reader", tmp_path)


def test_the_module_imports_only_what_slicer_bundles_and_the_contract():
    bundled = {"numpy", "packaging", "pydicom", "qt", "SampleData", "scipy", "SimpleITK", "slicer", "vtk"}
    imported = set()
    for node in (node for path in SOURCES for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            )
            imported |= {
                ".".join(name.split(".")[: 2 if name.startswith("pcadetect.") else 1]) for name in names
            }
    assert imported - bundled - sys.stdlib_module_names == {
        "DICOMLib",
        "PcaDetection",
        "PyTorchUtils",
        "pcadetect.contract",
    }


def test_the_modules_imports_run_down_its_layers():
    layers = ["selftest", "ui", "logic", "views", "mrml", "backend", "dialogs", "errors"]
    for path in (path for path in SOURCES[1:] if path.stat().st_size):
        own_layer = path.relative_to(ROOT / "PcaDetection").parts[0].removesuffix(".py")
        imported = re.findall(r"(?:from|import) PcaDetection\.(\w+)", path.read_text(encoding="utf-8"))
        assert set(imported) <= set(layers[layers.index(own_layer) :]), path


def test_every_sentence_can_be_translated():
    for path in SOURCES:
        if path.name == "selftest.py":
            continue
        for parent in ast.walk(ast.parse(path.read_bytes())):
            is_translated = isinstance(parent, ast.Call) and ast.unparse(parent.func) == "_"
            if is_translated:
                assert isinstance(parent.args[0], ast.Constant), f"{path.name}:{parent.lineno}"
            elif not isinstance(parent, ast.Expr):
                texts = [
                    child.value for child in ast.iter_child_nodes(parent) if isinstance(child, ast.Constant)
                ]
                assert not [text for text in texts if re.match(r"[A-Z][a-z]+ \w+ \w", str(text))], path.name


def test_the_ui_file_stays_within_qt_5():
    values = [
        element.text
        for tag in ("enum", "set")
        for path in (ROOT / "Resources/UI").glob("*.ui")
        for element in ET.parse(path).iter(tag)
    ]
    assert values
    assert all(value.count("::") == 1 for value in values)


def test_labels_that_show_a_studys_text_never_take_it_for_html():
    paths = (ROOT / "Resources/UI").glob("*.ui")
    labels = [label for path in paths for label in ET.parse(path).findall(".//widget[@class='QLabel']")]
    filled_in = [label for label in labels if label.find("property[@name='text']") is None]
    assert len(filled_in) > 8
    assert {label.findtext("property[@name='textFormat']/enum") for label in filled_in} == {"Qt::PlainText"}

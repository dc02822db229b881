"""One host and one warm worker for all. A test fails on any fault that Slicer would only print."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def running_host(tmp_path_factory):
    if os.environ.get("PCADETECT_REQUIRE_DATA") and sys.version_info[:2] == (3, 12):
        import slicer_core  # noqa: F401  On Slicer's Python, CI fails rather than skip this suite.
    pytest.importorskip("slicer_core", reason="slicer-core has no wheel for this platform")
    # Torch's triton and Mesa each bring an LLVM, and loading triton's second ends the process.
    with suppress(ImportError):
        import triton  # noqa: F401
    from slicer_module.host import faults
    from slicer_module.host.application import Host

    undo = faults.start_recording()
    host = Host(tmp_path_factory.mktemp("slicer"))
    host.load(ROOT)
    undo()
    assert not (messages := faults.pop_faults()), "\n\n".join(messages)
    yield host
    host.close_panel()


@pytest.fixture
def host(running_host, tmp_path):
    import slicer
    from slicer_module.host import faults
    from slicer_module.host.application import DialogStub
    from slicer_module.host.dicom_database import DicomDatabase

    undo = faults.start_recording()
    running_host.dialogs, slicer.dicomDatabase = DialogStub(), DicomDatabase()
    running_host.widget.panel.ui.resultsEdit.text = str(tmp_path / "results")
    running_host.widget.panel.ui.readerEdit.text = ""
    running_host.select("PcaDetection")
    yield running_host
    running_host.scene.Clear()
    slicer.app.processEvents()
    running_host.select("")
    running_host.editor = None
    undo()
    assert not (messages := faults.pop_faults()), "\n\n".join(messages)


@pytest.fixture
def gui_driver(host, monkeypatch):
    """A driver whose edits stay unmeasured until `apply_edits`, so that a test can examine that state."""
    from slicer_module.gui_driver import GuiDriver

    monkeypatch.setattr(host.widget.panel.logic.autosave, "on_edit", lambda analysis: None)
    return GuiDriver(host)


@pytest.fixture
def result_driver(gui_driver, demo_result, tmp_path):
    """A driver with the command line's result of the synthetic study open."""
    assert gui_driver.open_result(shutil.copytree(demo_result, tmp_path / "result")) == ""
    return gui_driver


@pytest.fixture(scope="session")
def other_study(tmp_path_factory):
    """A second patient, with the lesion on the right."""
    import pydicom
    from pcadetect.datasets.phantom import LESION_CENTRE
    from pcadetect.datasets.synthetic import write_synthetic_study

    left, *rest = LESION_CENTRE
    directory = write_synthetic_study(tmp_path_factory.mktemp("other"), lesion=(-left, *rest), seed=1)
    for path in directory.iterdir():
        image = pydicom.dcmread(path)
        image.PatientName, image.PatientID, image.StudyDate = "Second^<b>Phantom", "OTHER", "20010203"
        image.save_as(path)
    return directory


@pytest.fixture(scope="session")
def four_lesion_result(analyser, demo_result, tmp_path_factory):
    """Lesions 1, 2 and 4 in the peripheral zone and 3 in the transition zone, whatever the models find."""
    import numpy as np
    import SimpleITK as sitk
    from pcadetect.contract.sample_study import LESION_CENTRES
    from pcadetect.imaging.geometry import compute_distance_map, create_image_like
    from pcadetect.request import Request

    directory = shutil.copytree(demo_result, tmp_path_factory.mktemp("four") / "result")
    t2 = sitk.ReadImage(directory / "t2.nrrd")
    labels = sum(
        label * (compute_distance_map(centre, t2) < 4) for label, centre in enumerate(LESION_CENTRES, start=1)
    )
    sitk.WriteImage(create_image_like(labels.astype(np.uint8), t2), mask := directory.with_name("mask.nrrd"))
    sectors = ("left mid PZpl", "right apex PZpl", "left base TZa", "right base PZpl")
    scores = {label: {"sectors": sector} for label, sector in enumerate(sectors, start=1)}
    analyser.run(Request(output_dir=directory, update=True, lesions=mask, scores=scores))
    return directory


@pytest.fixture
def four_lesion_driver(gui_driver, four_lesion_result, tmp_path):
    assert gui_driver.open_result(shutil.copytree(four_lesion_result, tmp_path / "result")) == ""
    return gui_driver

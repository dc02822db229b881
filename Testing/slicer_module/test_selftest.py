import unittest

import pytest
from slicer_module.extension_files import ROOT


def test_the_self_test_of_reload_and_test_passes(host):
    from PcaDetection.selftest import CLICK_COUNT

    host.dialogs.confirms_signature = True
    host.module.PcaDetectionTest().runTest()
    assert host.widget.panel.logic.get_analyses() == []
    assert host.widget.panel.logic.settings.reader != "Self-test"
    assert f"**{CLICK_COUNT} clicks**" in (ROOT / "docs" / "clinician.md").read_text(encoding="utf-8")


def test_the_self_test_passes_in_testing_mode_and_stores_no_consent(host, monkeypatch):
    import slicer
    from slicer_module.host.pythonqt import unwrap

    settings = host.widget.panel.logic.settings
    monkeypatch.setattr(settings, "accepted_licence", "")
    monkeypatch.setattr(unwrap(slicer.app), "testingEnabled", lambda: True)
    host.module.PcaDetectionTest().runTest()
    assert (settings.accepted_licence, host.dialogs.questions) == ("", [])


def test_unittest_discovery_finds_the_self_test(host):
    (case,) = unittest.defaultTestLoader.loadTestsFromTestCase(host.module.PcaDetectionTest)
    assert case.id() == "PcaDetection.PcaDetectionTest.test_reading_the_sample_study"


def test_the_sample_data_module_offers_the_synthetic_study(gui_driver):
    gui_driver.host.samples[0](None)
    gui_driver.wait_until(lambda: not gui_driver.panel.runner.is_busy)
    assert gui_driver.ui.patientLabel.text == "Synthetic Phantom, ID SYNTHETIC, study of 2000-01-01"
    assert gui_driver.ui.analyseButton.enabled


def test_a_result_opens_without_a_layout_manager(gui_driver, demo_result, monkeypatch):
    import slicer
    from slicer_module.host.pythonqt import unwrap

    monkeypatch.setattr(unwrap(slicer.app), "layoutManager", lambda: None)
    assert gui_driver.open_result(demo_result) == ""
    assert gui_driver.analysis.get_node("zones").GetSegmentation().GetNumberOfSegments() == 2


def test_the_host_keeps_pythonqts_rules(gui_driver):
    button = gui_driver.ui.analyseButton
    assert button.text == "Analyse"
    with pytest.raises(TypeError):
        button.text()
    with pytest.raises(TypeError):
        button.setFixedHeight(h=3)
    for name, value in (("mine", 1), ("enabled", None), ("text", 3)):
        with pytest.raises(AttributeError):
            setattr(button, name, value)


def test_the_host_records_what_slicer_would_only_print(host):
    import logging

    import qt
    import slicer
    from slicer_module.host import faults

    timer = qt.QTimer()
    timer.connect("timedOut()", lambda: None)
    timer.connect("objectNameChanged(QString)", lambda: 1 / 0)
    timer.objectName = "renamed"
    node = slicer.vtkMRMLTextNode()
    node.AddObserver("ModifiedEvent", lambda *_: [][0])
    node.Modified()
    logging.error("logged by the module")
    slicer.vtkMRMLVolumeArchetypeStorageNode().ReadData(None)
    messages = "\n".join(faults.pop_faults())
    for expected in (
        "no signal timedOut",
        "ZeroDivisionError",
        "IndexError",
        "logged by the module",
        "ReadData",
    ):
        assert expected in messages

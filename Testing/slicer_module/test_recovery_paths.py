"""Own zones after "No prostate found", DICOM export from scene volumes, and sending to a PACS."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

slicer = pytest.importorskip("slicer")
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("method", ["draw", "load"])
def test_own_zones_rescue_a_study_with_no_prostate_found(gui_driver, demo_result, tmp_path, method):
    t2 = sitk.ReadImage(demo_result / "t2.nrrd")
    noise = sitk.GetImageFromArray(
        np.random.default_rng(0).uniform(100, 500, t2.GetSize()[::-1]).astype(np.float32)
    )
    noise.CopyInformation(t2)
    sitk.WriteImage(noise, tmp_path / "t2.nrrd")
    gui_driver.ui.t2Selector.setCurrentNode(gui_driver.load_volume(tmp_path / "t2.nrrd", "t2"))
    assert not gui_driver.ui.drawZonesButton.visible
    assert "No prostate found" in gui_driver.click_button("analyse")
    zones = sitk.GetArrayFromImage(sitk.ReadImage(demo_result / "zones.seg.nrrd"))
    if method == "load":
        gui_driver.host.dialogs.paths.append(demo_result / "zones.seg.nrrd")
        assert gui_driver.click_button("loadZones") == ""
    else:
        assert gui_driver.click_button("drawZones") == ""
        editor = gui_driver.host.editor
        for label, segment_id in enumerate(editor.segmentation.GetSegmentation().GetSegmentIDs(), start=1):
            mask = (zones == label).astype(np.uint8)
            slicer.util.updateSegmentBinaryLabelmapFromArray(
                mask, editor.segmentation, segment_id, editor.source
            )
        gui_driver.host.select("PcaDetection")
        assert gui_driver.click_button("analyse") == ""
        assert slicer.mrmlScene.GetFirstNodeByName("Own zones") is None
    assert gui_driver.analysis.result["gland"]["source"] == "reader"
    for label in (1, 2):
        assert np.array_equal(gui_driver.read_mask("zones", label), zones == label)


@pytest.mark.parametrize("shift_mm", [0, 2])
def test_database_volumes_export_dicom_unless_they_were_moved(
    gui_driver, demo_study, demo_result, tmp_path, shift_mm
):
    import highdicom

    slicer.dicomDatabase.add_directory(demo_study)
    headers = [pydicom.dcmread(path) for path in sorted(demo_study.glob("1-*"))]
    # The viewer's axis order need not be that of the files.
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(demo_result / "t2.nrrd"), "RPI"), tmp_path / "t2.nrrd")
    node = gui_driver.load_volume(tmp_path / "t2.nrrd", "t2")
    node.SetAttribute("DICOM.instanceUIDs", " ".join(header.SOPInstanceUID for header in headers))
    node.SetOrigin(np.add(node.GetOrigin(), [0, 0, shift_mm]))
    gui_driver.ui.t2Selector.setCurrentNode(node)
    assert gui_driver.click_button("analyse") == gui_driver.click_button("export") == ""
    assert gui_driver.analysis.identity.patient_id == "SYNTHETIC"
    path = gui_driver.analysis.directory / "dicom" / "seg.dcm"
    assert path.exists() == (shift_mm == 0)
    if shift_mm:
        assert "DICOM objects cannot be made" in gui_driver.ui.noteLabel.text
        return
    segmentation = highdicom.seg.segread(path)
    masks = segmentation.get_pixels_by_source_instance(
        [header.SOPInstanceUID for header in headers],
        segment_numbers=[1],
        assert_missing_frames_are_empty=True,
        ignore_spatial_locations=True,
    )
    expected = sitk.GetArrayFromImage(
        sitk.DICOMOrient(sitk.ReadImage(path.parents[1] / "zones.seg.nrrd"), "LPS")
    )
    assert np.array_equal(masks[..., 0] > 0, expected == 1)


def test_the_panel_sends_to_a_pacs_only_after_confirmation(result_driver):
    from pynetdicom import AE, AllStoragePresentationContexts, evt

    ui, dialogs, received = result_driver.ui, result_driver.host.dialogs, []
    assert "enter the PACS's address" in result_driver.click_button("send")
    pacs = AE("TEST-PACS")
    pacs.supported_contexts, pacs.require_called_aet = AllStoragePresentationContexts, True
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset.PatientID) or 0)]
    server = pacs.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    try:
        ui.pacsHostEdit.text, ui.pacsPortEdit.text = "127.0.0.1", str(server.server_address[1])
        ui.calledAeEdit.text = "WRONG"
        assert result_driver.click_button("send") == "Nothing was sent."
        assert all(text in dialogs.questions[-1] for text in ("ID SYNTHETIC", "UNREVIEWED", "127.0.0.1"))
        dialogs.confirms_signature = True
        assert "the PACS refused the connection" in result_driver.click_button("send")
        assert received == []
        ui.calledAeEdit.text = "TEST-PACS"
        assert result_driver.click_button("send") == ""
        assert (ui.noteLabel.text, received) == (
            "5 of 5 objects were stored in TEST-PACS.",
            ["SYNTHETIC"] * 5,
        )
    finally:
        server.shutdown()
        ui.pacsHostEdit.text = ui.pacsPortEdit.text = ui.calledAeEdit.text = ""

import json
import shutil

import pydicom
import pytest
import SimpleITK as sitk
from pcadetect.datasets.phantom import LESION_CENTRE
from pcadetect.errors import InputError
from pcadetect.request import Request
from result_directories import AMENDMENT, SIGN_OFF, change_voxels, edit_reading, extract_pdf_text, read_json
from studies import hash_directory

pytestmark = pytest.mark.slow


def test_a_revision_holds_the_signed_files(signed):
    files, revision = hash_directory(signed), hash_directory(signed / "revisions" / "1")
    expected = {"report.pdf", "report.html", "targets.csv", "reading.json", "result.json", "identity.json"}
    assert {name.name for name in revision} >= expected | {"report.txt", "zones.seg.nrrd", "lesions.seg.nrrd"}
    assert [name.name for name, digest in revision.items() if files[name] != digest] == ["result.json"]


def test_an_amendment_needs_a_reader_and_a_reason_and_names_its_predecessor(signed, update):
    first_revision = hash_directory(signed / "revisions" / "1")
    assert update(signed, dicom=True).signed_off
    first_report = pydicom.dcmread(signed / "dicom" / "sr.dcm")
    assert "PredecessorDocumentsSequence" not in first_report

    result = update(signed, psa=9.9, dicom=False)
    assert (result.signed_off, result.revision) == (False, 1)
    assert read_json(signed / "reading.json")["findings"]["reader"] == ""
    assert "draft amendment of revision 1" in extract_pdf_text(signed / "report.pdf")
    for omitted in ("findings", "reason"):
        with pytest.raises(InputError, match="--reader NAME --reason TEXT"):
            update(signed, **{name: value for name, value in AMENDMENT.items() if name != omitted})

    assert update(signed, dicom=True, **AMENDMENT).revision == 2
    text = extract_pdf_text(signed / "revisions" / "2" / "report.pdf")
    assert all(
        expected in text for expected in ("Amended", "Second Reader", "First Reader", "The PSA was mistyped.")
    )
    [study] = pydicom.dcmread(signed / "dicom" / "sr.dcm").PredecessorDocumentsSequence
    [instance] = study.ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert instance.ReferencedSOPInstanceUID == first_report.SOPInstanceUID
    assert hash_directory(signed / "revisions" / "1") == first_revision

    before = hash_directory(signed)
    update(signed, **AMENDMENT)
    assert hash_directory(signed) == before


def test_a_request_that_changes_nothing_rewrites_nothing(analyser, patients, signed, update):
    before = hash_directory(signed)
    update(signed, **SIGN_OFF, psa=6.5, points=[LESION_CENTRE], zones=signed / "zones.seg.nrrd")
    analyser.run(Request(study=patients[0].study, output_dir=signed, overwrite=True))
    assert hash_directory(signed) == before


def test_edited_values_time_and_reports_are_restored_from_the_revision(signed, update):
    before = hash_directory(signed)
    (signed / "result.json").write_text(json.dumps(read_json(signed / "result.json") | {"pirads": 1}))
    edit_reading(signed, signed_at="2001-01-01T00:00:00")
    (signed / "report.pdf").unlink()
    assert update(signed).pirads == 4
    assert hash_directory(signed) == before


@pytest.mark.parametrize(
    "change",
    [{"scores": {1: {"dwi": 5}}}, {"undecide": [1]}, {"experimental": True}, {"patient_name": "Other^Name"}],
)
def test_a_change_makes_a_draft(signed, update, change):
    assert not update(signed, **change).signed_off


def test_a_reading_restored_from_a_revision_does_not_sign(signed, update):
    update(signed, psa=9.9)
    shutil.copy(signed / "revisions" / "1" / "reading.json", signed)
    result = update(signed)
    assert (result.signed_off, result.psa) == (False, 6.5)


@pytest.mark.parametrize("name", ["t2.nrrd", "adc.nrrd", "hbv.nrrd", "likelihood.nrrd"])
def test_changed_voxels_are_refused(signed, update, name):
    change_voxels(signed / name)
    with pytest.raises(InputError, match=f"{name} is not the volume that was analysed"):
        update(signed)


def test_a_new_analysis_repairs_changed_voxels_as_a_draft(analyser, patients, signed):
    original = (signed / "adc.nrrd").read_bytes()
    change_voxels(signed / "adc.nrrd")
    assert not analyser.run(Request(study=patients[0].study, output_dir=signed, overwrite=True)).signed_off
    assert (signed / "adc.nrrd").read_bytes() == original


def test_files_saved_again_with_the_same_content_stay_signed(signed, update):
    for name in ("adc.nrrd", "lesions.seg.nrrd"):
        sitk.WriteImage(sitk.ReadImage(signed / name), signed / name, useCompression=name == "adc.nrrd")
    edit_reading(signed)
    assert update(signed).signed_off


def test_another_study_never_replaces_a_revision(analyser, patients, signed, update):
    (signed / "reading.json").write_text("{}")
    update(signed)
    with pytest.raises(InputError, match="reader's corrections"):
        analyser.run(Request(study=patients[1].study, output_dir=signed, overwrite=True))


def test_another_patients_revision_is_refused(signed, patients, update, tmp_path):
    directory = shutil.copytree(patients[1].draft, tmp_path / "other")
    shutil.copytree(signed / "revisions", directory / "revisions")
    before = hash_directory(directory)
    with pytest.raises(InputError, match="is a signed read of another study or patient"):
        update(directory, **SIGN_OFF | AMENDMENT)
    assert hash_directory(directory) == before


def test_an_amendment_first_restores_the_lost_and_edited_files_of_the_revision(signed, update):
    revision = signed / "revisions" / "1"
    expected = hash_directory(revision)
    for name in ("report.html", "reading.json"):
        (revision / name).unlink()
    (revision / "report.pdf").write_text("annotated")
    update(signed, psa=9.9)
    assert (revision / "report-yours-1.pdf").read_text() == "annotated"
    (revision / "report-yours-1.pdf").unlink()
    assert hash_directory(revision) == expected


def test_a_reading_written_by_hand_keeps_the_source_of_each_mask(draft, update, tmp_path):
    zones = sitk.ReadImage(draft / "zones.seg.nrrd")
    sitk.WriteImage(sitk.GrayscaleErode(zones, [1, 1, 0]), tmp_path / "zones.nrrd")
    x, y, z = LESION_CENTRE
    expected = update(draft, zones=tmp_path / "zones.nrrd", points=[(-x, y, z)])
    (draft / "reading.json").write_text('{"psa": 6}')
    result = update(draft)
    assert (result.gland, result.gland.source) == (expected.gland, "reader")
    assert sorted((lesion.source, lesion.outlined) for lesion in result.lesions) == [
        ("model", True),
        ("reader", False),
    ]

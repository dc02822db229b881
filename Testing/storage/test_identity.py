import shutil

import pydicom
import pytest
import SimpleITK as sitk
from pcadetect.cli.main import app
from pcadetect.errors import InputError
from pcadetect.request import Request
from result_directories import (
    AMENDMENT,
    SIGN_OFF,
    edit_reading,
    extract_pdf_text,
    find_files_containing,
    read_json,
    set_patient,
)
from studies import hash_directory
from typer.testing import CliRunner


@pytest.mark.parametrize(
    ("name", "message"),
    [("reading.json", "another study or patient"), ("identity.json", "patient is unknown")],
)
def test_another_patients_file_is_refused(signed, patients, update, tmp_path, name, message):
    other = shutil.copytree(patients[1].draft, tmp_path / "other")
    shutil.copy(signed / name, other)
    before = hash_directory(other)
    with pytest.raises(InputError, match=message):
        update(other)
    assert hash_directory(other) == before


def test_a_reading_written_by_hand_is_accepted(draft, update):
    (draft / "reading.json").write_text('{"psa": 4.5, "scores": {"1": {"dwi": 4}}}')
    assert (update(draft).psa, read_json(draft / "reading.json")["study_key"]) == (
        4.5,
        read_json(draft / "result.json")["study_key"],
    )


@pytest.mark.slow
def test_a_corrected_identity_ends_the_signature_and_keeps_the_revision(analyser, patients, signed, tmp_path):
    study, revisions = (
        shutil.copytree(patients[0].study, tmp_path / "study"),
        hash_directory(signed / "revisions"),
    )
    set_patient(study, "Corrected^Name", "ID-2")
    result = analyser.run(Request(study=study, output_dir=signed, overwrite=True, dicom=True))
    assert (result.signed_off, result.pirads) == (False, 4)
    assert "details have changed" in " ".join(result.warnings)
    assert "Corrected Name" in extract_pdf_text(signed / "report.pdf")
    assert pydicom.dcmread(signed / "dicom" / "report.dcm").PatientName == "Corrected^Name"
    assert hash_directory(signed / "revisions") == revisions


def test_a_request_cannot_give_a_dicom_study_another_patient_id(draft, update):
    with pytest.raises(InputError, match="differs from the PatientID"):
        update(draft, patient_id="ID-Betaname")


def test_the_identity_outlives_the_reports(draft, update):
    (draft / "report.html").unlink()
    (draft / "report.pdf").unlink()
    assert update(draft, **SIGN_OFF).signed_off
    assert "Alphaname Test" in extract_pdf_text(draft / "report.pdf")


@pytest.mark.slow
def test_a_missing_identity_is_an_error_that_a_new_analysis_repairs(analyser, patients, draft, update):
    (draft / "identity.json").unlink()
    with pytest.raises(InputError, match=r"identity\.json is missing"):
        update(draft, **SIGN_OFF)
    analyser.run(Request(study=patients[0].study, output_dir=draft, overwrite=True))
    assert read_json(draft / "identity.json")["identity"]["patient_id"] == "ID-Alphaname"


@pytest.mark.slow
def test_a_copy_has_no_identity_in_any_file_and_leaves_the_result_unchanged(signed, update, tmp_path):
    update(signed, psa=7, dicom=True, **AMENDMENT | {"reason": "Alphaname telephoned."})
    (signed / "letter.txt").write_text("Dear Mr Alphaname")
    image = sitk.ReadImage(signed / "t2.nrrd")
    image.SetMetaData("patient", "Alphaname")
    sitk.WriteImage(image, signed / "t2.nrrd")
    origin, signed_at = (
        read_json(signed / "identity.json")["origin"],
        read_json(signed / "reading.json")["signed_at"],
    )
    words = [
        "Alphaname",
        "20000101",
        "2000-01-01",
        origin["series_uid"],
        origin["attributes"]["StudyInstanceUID"],
    ]
    assert {"report.pdf", "revisions/1/identity.json", "t2.nrrd"} < {*find_files_containing(signed, words)}
    before, copy = hash_directory(signed), tmp_path / "copy"

    outcome = CliRunner().invoke(app, ["update", str(signed), "--no-identity", "-o", str(copy)])

    assert outcome.exit_code == 0, outcome.output
    assert find_files_containing(copy, words) == []
    assert signed_at[:10] not in extract_pdf_text(copy / "report.pdf") + (copy / "reading.json").read_text()
    assert hash_directory(signed) == before
    result = update(copy)
    assert (result.signed_off, result.revision, result.psa, result.pirads) == (True, 2, 7, 4)
    assert not (copy / "identity.json").exists()


@pytest.mark.parametrize(
    ("fields", "destination", "message"),
    [
        ({"no_identity": True}, None, "holds a signed revision"),
        ({}, "copy", "needs `update` and --no-identity"),
        ({"no_identity": True}, "signed/copy", "inside the result"),
        ({"no_identity": True}, ".", "not empty"),
        ({"no_identity": True, "sign_off": True}, "copy", "cannot be signed"),
        ({"no_identity": True, "dicom": True}, "copy", "name the patient"),
    ],
)
def test_an_unsafe_removal_of_identity_is_refused(signed, update, tmp_path, fields, destination, message):
    before = hash_directory(tmp_path)
    with pytest.raises(InputError, match=message):
        update(signed, copy_to=destination and tmp_path / destination, **fields)
    assert hash_directory(tmp_path) == before


@pytest.mark.slow
def test_no_identity_holds_until_it_is_changed(analyser, patients, draft, update):
    edit_reading(draft, findings={"text": "Mr ALPHANAME has pain."})
    with pytest.raises(InputError, match="recommendation has the patient's name"):
        update(draft, no_identity=True)
    update(draft, no_identity=True, findings={"text": "He has pain."})
    rerun = {"study": patients[0].study, "output_dir": draft, "overwrite": True}
    analyser.run(Request(**rerun))
    assert find_files_containing(draft, ["Alphaname"]) == []
    analyser.run(Request(**rerun, no_identity=False))
    assert find_files_containing(draft, ["Alphaname"]) == [
        "identity.json",
        "report.html",
        "report.pdf",
        "report.txt",
    ]


def test_an_annotated_report_stops_the_removal_of_identity_in_place(draft, update):
    with (draft / "report.pdf").open("ab") as stream:
        stream.write(b"% annotation")
    before = hash_directory(draft)
    with pytest.raises(InputError, match="can name the patient"):
        update(draft, no_identity=True)
    assert hash_directory(draft) == before

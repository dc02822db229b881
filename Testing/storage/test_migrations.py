"""Results and models of two earlier commits. `legacy/generate.py` wrote the archives."""

import json
import shutil
from pathlib import Path

import pydicom
import pytest
import torch
from pcadetect.errors import InputError
from pcadetect.findings.result import Result
from pcadetect.paths import hash_file
from pcadetect.request import Request
from pcadetect.storage.stored import StoredResult
from pcadetect.workflows.prediction import predict_cohort
from result_directories import (
    AMENDMENT,
    SIGN_OFF,
    edit_reading,
    extract_pdf_text,
    find_files_containing,
    read_json,
)
from small_cohort import read_rows, write_cohort
from studies import hash_directory, read_voxels

pytestmark = pytest.mark.slow
COMMITS = UNSIGNED_COMMIT, SIGNED_COMMIT = "4e5ae7d", "6ca75ad"
RESULT_FIELDS = {
    "summary",
    "gland",
    "lesions",
    "rejected_lesions",
    "pirads",
    "score",
    "predictions",
    "models",
}


@pytest.fixture
def unpack(demo_result, tmp_path):
    def unpack_result(commit):
        shutil.unpack_archive(Path(__file__).parent / "legacy" / f"{commit}.zip", tmp_path / commit)
        for name in ("t2", "adc", "hbv"):
            shutil.copy(demo_result / f"{name}.nrrd", tmp_path / commit / "result")
        return tmp_path / commit / "result"

    return unpack_result


def test_a_draft_keeps_its_identity_masks_entries_and_options(unpack, update):
    directory = unpack(UNSIGNED_COMMIT)
    masks = {path: read_voxels(path) for path in directory.glob("*.seg.nrrd")}
    (directory / "report.pdf").write_text("printed by the user")
    result = update(directory)
    assert (result.psa, result.pirads, result.revision) == (6.5, 4, 0)
    assert [[lesion.id for lesion in group] for group in (result.lesions, result.rejected_lesions)] == [
        [1],
        [2],
    ]
    assert [(read_voxels(path) == labels).all() for path, labels in masks.items()] == [True, True]
    assert all(
        word in extract_pdf_text(directory / "report.pdf") for word in ("Synthetic Phantom", "Experimental")
    )
    assert [path.read_text() for path in directory.glob("*-yours-*")] == ["printed by the user"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_signed_read_stays_signed_with_its_values_and_becomes_revision_1(
    analyser, demo_study, unpack, overwrite
):
    directory = unpack(SIGNED_COMMIT)
    files, reading = hash_directory(directory), read_json(directory / "reading.json")
    expected = Result.model_validate_json((directory / "result.json").read_bytes())
    fields = {"study": demo_study, "overwrite": True} if overwrite else {"update": True}
    for _ in range(2):
        result = analyser.run(Request(output_dir=directory, dicom=False, **fields))
        assert (result.signed_off, result.revision) == (True, 1)
        assert result.model_dump(include=RESULT_FIELDS) == expected.model_dump(include=RESULT_FIELDS)
        assert read_json(directory / "reading.json")["signed_at"] == reading["signed_at"]
        assert hash_file(directory / "report.pdf") == files[Path("report.pdf")]
        assert not (directory / "report.txt").exists()  # Its wording would not be the signed one.
        assert hash_directory(directory / "revisions" / "1") == {
            name: digest for name, digest in files.items() if name.suffixes != [".nrrd"]
        }
    assert read_json(directory / "identity.json")["identity"]["patient_id"] == "SYNTHETIC"


def test_a_signed_read_that_was_edited_before_the_upgrade_is_kept_and_amended(unpack, update):
    directory = unpack(SIGNED_COMMIT)
    report, signed_at = (
        (directory / "report.pdf").read_bytes(),
        read_json(directory / "reading.json")["signed_at"],
    )
    predecessor_uid = pydicom.dcmread(directory / "dicom" / "sr.dcm").SOPInstanceUID
    edit_reading(directory, psa=9.9)
    assert update(directory, **AMENDMENT).revision == 2
    assert (directory / "revisions" / "1" / "report.pdf").read_bytes() == report
    expected = f"revision 1, signed off by First Reader on {signed_at[:10]} at {signed_at[11:16]}"
    assert expected in extract_pdf_text(directory / "report.pdf")
    [study] = pydicom.dcmread(directory / "dicom" / "sr.dcm").PredecessorDocumentsSequence
    assert (
        study.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID == predecessor_uid
    )


def test_incomplete_diffusion_coverage_is_kept_when_a_migrated_signed_read_is_edited(unpack, update):
    directory = unpack(SIGNED_COMMIT)
    fields = read_json(directory / "result.json")
    [check] = [check for check in fields["technique"] if check["item"] == "Diffusion coverage"]
    check.update(value="87% of the gland", met=False)
    (directory / "result.json").write_text(json.dumps(fields | {"partly_assessed": True}))
    assert update(directory, dicom=False).signed_off
    result = update(directory, psa=9.9)
    assert [limitation.code for limitation in result.limitations] == ["diffusion_coverage"]
    assert result.partly_assessed


def test_a_copy_of_a_signed_read_has_its_values_and_no_identity(unpack, update, tmp_path):
    directory = unpack(SIGNED_COMMIT)
    before, expected = hash_directory(directory), StoredResult(directory).result
    result = update(directory, no_identity=True, copy_to=tmp_path / "copy")
    assert (result.signed_off, result.lesions) == (True, expected.lesions)
    assert find_files_containing(tmp_path / "copy", ["Phantom", "SYNTHETIC", "20000101", "2000-01-01"]) == []
    assert hash_directory(directory) == before


def test_a_signed_reading_is_refused_in_any_other_result(unpack, draft):
    signed, unsigned = unpack(SIGNED_COMMIT), unpack(UNSIGNED_COMMIT)
    for directory in (unsigned, draft):
        shutil.copy(signed / "reading.json", directory)
    edit_reading(signed, signed_at="2001-01-01T10:00:00")
    for directory in (unsigned, draft, signed):
        with pytest.raises(InputError, match="another study or patient"):
            StoredResult(directory)


def test_without_its_report_a_result_is_not_signed_for_an_unknown_patient(unpack, update):
    directory = unpack(UNSIGNED_COMMIT)
    (directory / "report.html").unlink()
    with pytest.raises(InputError, match="patient is unknown"):
        update(directory, **SIGN_OFF)


def test_the_users_own_model_is_not_replaced_in_silence(unpack, update):
    directory = unpack(UNSIGNED_COMMIT)
    model, result = directory.parent / "model", read_json(directory / "result.json")
    result["models"]["radiomics"] = read_json(model / "model.json")["info"]
    (directory / "result.json").write_text(json.dumps(result))
    with pytest.raises(InputError, match="--model radiomics=DIRECTORY"):
        update(directory)
    assert "of 15 men" in update(directory, models={"radiomics": model}).models["radiomics"].performance


def test_a_result_stranded_between_two_renames_is_put_back(unpack, update):
    directory = unpack(SIGNED_COMMIT)
    leftovers = [
        directory.with_name(name) for name in (".result.partial-abcd1234", "result.replaced-abcd1234")
    ]
    shutil.copytree(directory, leftovers[0] / "new")
    directory.rename(leftovers[1])
    assert update(directory, dicom=False).signed_off
    assert not any(path.exists() for path in leftovers)


@pytest.mark.parametrize("commit", COMMITS)
def test_a_trained_model_predicts_as_it_did(unpack, tmp_path, commit):
    content = unpack(commit).parent
    predict_cohort(content / "model", write_cohort(tmp_path, 15), tmp_path / "predictions.csv")
    actual, expected = (
        [float(row["probability"]) for row in read_rows(directory / "predictions.csv")]
        for directory in (tmp_path, content)
    )
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("commit", COMMITS)
def test_networks_with_the_legacy_cards_and_architectures_run(analyser, patients, unpack, tmp_path, commit):
    content, model = unpack(commit).parent, tmp_path / "networks"
    model.mkdir()
    for name in ("anatomy", "detector"):
        record = read_json(content / f"{name}.json")
        torch.save(
            {key: torch.zeros(shape).half() for key, shape in record["shapes"].items()},
            model / record["file"],
        )
        record["card"]["info"]["sha256"] = hash_file(model / record["file"])
        (model / f"{name}.json").write_text(json.dumps(record["card"]))
    fields = {"study": patients[0].study, "output_dir": tmp_path / "new"}
    with pytest.raises(InputError, match="No prostate found"):  # All weights are 0.
        analyser.run(Request(**fields, models={"anatomy": model}))
    result = analyser.run(Request(**fields, models={"detector": model}))
    assert result.models["detector"].sha256 == hash_file(model / "detector.pt")

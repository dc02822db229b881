"""Three visits of one patient. The lesions are given as masks, so nothing depends on the detector's."""

import csv
import re
import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pcadetect.batch.jobs import find_jobs
from pcadetect.batch.run import run_jobs
from pcadetect.cli.main import app
from pcadetect.errors import InputError
from pcadetect.export.report.comparison_figures import _trace_lesions
from pcadetect.filesystem.transaction import TRANSACTION_DIRECTORY
from pcadetect.findings.priors import registration
from pcadetect.findings.priors.changes import summarise_study
from pcadetect.findings.result import Reading
from pcadetect.request import Request
from pcadetect.storage.priors import import_priors
from pcadetect.workers import IN_PROCESS
from pydicom.uid import generate_uid
from result_directories import extract_pdf_text, find_files_containing, read_json
from studies import build_sphere_mask, hash_directory, read_voxels, save_array
from typer.testing import CliRunner

pytestmark = pytest.mark.slow

LEFT, RIGHT, ANTERIOR = (14, 14, -1.5), (-14, 13, -1.5), (0, -10, 4.5)
VISITS = {
    "19970101": ((-6, 4, 3), {1: (LEFT, 4), 2: (RIGHT, 4)}),
    "19980101": ((3, -5, 0), {1: (RIGHT, 4), 2: (LEFT, 5)}),
    "19990101": ((8, 2, -6), {1: (ANTERIOR, 4), 3: (LEFT, 6.3)}),
}
"""By study date: the patient's shift, and the centre and radius of each lesion."""
SIGN_OFF = {"sign_off": True, "findings": {"reader": "First Reader"}}


class Visit(NamedTuple):
    fields: dict
    result: Path


def write_visit(patient, date, directory):
    """Write the patient's study with another date, position and UIDs. Return its Request fields."""
    shift, spheres = VISITS[date]
    study = shutil.copytree(patient.study, directory / "study")
    for path in study.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.StudyDate = date
        dataset.ImagePositionPatient = np.add(dataset.ImagePositionPatient, shift).tolist()
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID"):
            setattr(dataset, keyword, generate_uid(entropy_srcs=[date, dataset.get(keyword)]))
        dataset.save_as(path)
    grid = sitk.ReadImage(patient.draft / "t2.nrrd")
    labels = sum(label * build_sphere_mask(grid, *sphere) for label, sphere in spheres.items())
    grid.SetOrigin(np.add(grid.GetOrigin(), shift))
    return {"study": study, "lesions": save_array(labels.astype(np.uint8), grid, directory / "lesions.nrrd")}


def review(*ids):
    return {"accept": ids, "scores": {number: {"t2": 4, "dwi": 4, "zone": "PZ"} for number in ids}}


def list_matches(comparison):
    return sorted((match.status, match.ids, match.prior_ids) for match in comparison.matches)


def list_codes(result):
    return [notice.code for notice in result.notices]


def read_tracking_uids(directory):
    """Return the UID of each lesion's measurement group in the SR, by lesion id."""
    items = [
        element.value
        for element in pydicom.dcmread(directory / "dicom" / "sr.dcm").iterall()
        if element.keyword in ("TextValue", "UID")
    ]
    return {
        int(text.split()[-1]): items[index + 1]
        for index, text in enumerate(items)
        if text.removeprefix("UNREVIEWED ").removeprefix("Lesion ").isdecimal()
    }


@pytest.fixture(scope="module")
def visits(analyser, patients, tmp_path_factory):
    """The first two are signed. Each has the one before it as its prior."""
    visits = []
    for index, date in enumerate(VISITS):
        directory = tmp_path_factory.mktemp("visit")
        fields = write_visit(patients[0], date, directory)
        entries = {"psa": 4 + index, "history": "surveillance", "dicom": True, "surfaces": False}
        entries |= review(1, 2) | SIGN_OFF if index < 2 else {}
        priors = [visit.result for visit in visits[-1:]]
        analyser.run(Request(**fields, **entries, priors=priors, output_dir=directory / "result"))
        visits.append(Visit(fields, directory / "result"))
    return visits


@pytest.fixture
def copy_visit(visits, tmp_path):
    return lambda index: shutil.copytree(visits[index].result, tmp_path / f"visit-{index}")


def test_lesions_are_matched_with_the_previous_study_and_its_own_prior(visits):
    result = read_json(visits[2].result / "result.json")
    lesions = {lesion["id"]: lesion for lesion in result["lesions"]}
    assert lesions[1]["prior"] is None
    assert lesions[3]["prior"]["id"] == 2
    assert lesions[3]["prior"]["volume_ratio"] == pytest.approx(2, rel=0.15)
    baseline, previous = result["priors"]
    assert [(prior["interval_days"], prior["is_identity_verified"]) for prior in result["priors"]] == [
        (730, True),
        (365, True),
    ]
    for prior, left_id, right_id in ((baseline, 1, 2), (previous, 2, 1)):
        matches = {match["status"]: (match["ids"], match["prior_ids"]) for match in prior["matches"]}
        assert matches == {
            "continued": ([3], [left_id]),
            "new": ([1], []),
            "no_longer_seen": ([], [right_id]),
        }
        assert prior["positions_lps_mm"][str(right_id)] == pytest.approx(np.add(RIGHT, (8, 2, -6)), abs=1)
    assert (baseline["changes"]["psa"]["before"], baseline["changes"]["psa"]["after"]) == (4, 6)
    assert baseline["changes"]["gland_ml"]["exceeds_repeatability"] is False
    assert "made for patients with no diagnosis" in result["predictions"][0]["basis"]


def test_the_stored_files_place_the_prior_in_the_current_study(visits):
    directory = visits[2].result / "priors" / read_json(visits[2].result / "result.json")["priors"][1]["key"]
    point = np.add(RIGHT, (8, 2, -6)).tolist()
    prior_point = sitk.ReadTransform(directory / "rigid.tfm").TransformPoint(point)
    assert prior_point == pytest.approx(np.add(RIGHT, (3, -5, 0)), abs=0.5)
    for name, position in (("registered-lesions.seg.nrrd", point), ("lesions.seg.nrrd", prior_point)):
        labels = sitk.ReadImage(directory / name)
        assert labels[labels.TransformPhysicalPointToIndex(position)] == 1


def test_the_reports_have_the_comparison(visits):
    directory = visits[2].result
    for text in (
        extract_pdf_text(directory / "report.pdf"),
        " ".join((directory / "report.txt").read_text("utf-8").split()),
    ):
        for phrase in (
            "1998-01-01, 12 months earlier",
            "Against the baseline (1997-01-01",
            "lesion 1 new",
            "PI-RADS 4) no longer seen",
            "so check the prior's site",
            "can mimic or hide growth",
            "repeated scans",
        ):
            assert phrase in text
        assert re.search(r"lesion 3 continued, 0\.\d\d → [01]\.\d\d mL \(beyond repeatability\)", text)
    page = (directory / "report.html").read_text("utf-8")
    assert all(
        caption in page
        for caption in (
            "Previous T2: its lesion 2",
            "site of previous lesion 1",
            "Baseline T2: its lesion 1",
            "site of baseline lesion 2",
            "Trend: Volume",
        )
    )


def test_a_study_of_inadequate_quality_shows_no_lesion_to_be_absent(copy_visit, update):
    prior, current = copy_visit(1), copy_visit(2)
    result = update(current, findings={"pi_qual": 1}, dicom=False)
    assert ("undetermined", [], [1]) in list_matches(result.priors[1])
    text = extract_pdf_text(current / "report.pdf")
    assert "this study was not fully assessed" in text
    assert "no longer seen" not in text

    update(prior, findings={"pi_qual": 1}, dicom=False)
    update(prior, **SIGN_OFF, reason="The images are inadequate.")
    result = update(current, priors=[prior], findings={"pi_qual": 2})
    assert ("undetermined", [1], []) in list_matches(result.priors[1])
    assert "the previous study was not fully assessed" in extract_pdf_text(current / "report.pdf")


def test_the_impression_says_that_a_new_lesion_was_seen_at_baseline(copy_visit, update):
    current = copy_visit(2)
    baseline_key = read_json(current / "result.json")["priors"][0]["key"]
    update(current, matches={baseline_key: {1: [2]}}, dicom=False)
    assert "lesion 1 new, but seen at baseline" in extract_pdf_text(current / "report.pdf")


def test_the_trend_does_not_compare_one_part_of_a_split_lesion_with_the_whole(copy_visit, update):
    current = copy_visit(2)
    baseline_key = read_json(current / "result.json")["priors"][0]["key"]
    result = update(current, matches={baseline_key: {1: [1], 3: [1]}}, dicom=False)
    study = summarise_study(result, Reading())
    baseline_ml, previous_ml, _ = _trace_lesions("volume_ml", [3], result.priors, study)
    assert (baseline_ml, previous_ml) == (None, pytest.approx(0.52, rel=0.2))


def test_a_treatment_that_a_prior_records_must_be_in_the_history(
    analyser, visits, copy_visit, update, tmp_path
):
    prior, current = tmp_path / "treated", copy_visit(1)
    analyser.run(Request(**visits[0].fields, history="focal therapy", output_dir=prior))
    with pytest.raises(InputError, match="was read after focal therapy"):
        update(current, priors=[prior])
    result = update(current, priors=[prior], history="focal therapy", dicom=False)
    assert (result.status, result.priors[0].study.history) == ("withheld", "focal therapy")


def test_a_lesion_keeps_its_tracking_uid_from_study_to_study(visits):
    first, second, third = (read_tracking_uids(visit.result) for visit in visits)
    assert first[1] == second[2] == third[3]
    assert first[2] == second[1]
    assert len({first[1], first[2], third[1]}) == 3


def test_the_latest_signed_revision_counts_and_the_prior_is_not_written(copy_visit, update):
    prior, current = copy_visit(0), copy_visit(1)
    update(prior, reject=[1], psa=9, dicom=False)
    hashes, signed_hashes = hash_directory(prior), hash_directory(current)
    result = update(current, priors=[prior])
    assert hash_directory(prior) == hashes
    assert (result.priors[0].revision, result.priors[0].study.psa) == (1, 4)
    assert result.signed_off
    assert hash_directory(current)[Path("report.pdf")] == signed_hashes[Path("report.pdf")]

    update(prior, **SIGN_OFF, reason="Lesion 1 is a cyst.")
    result = update(current, priors=[prior], dicom=False)
    assert not result.signed_off
    assert list_matches(result.priors[0]) == [("continued", [1], [2]), ("new", [2], [])]
    assert read_json(current / "revisions" / "1" / "result.json")["priors"][0]["revision"] == 1
    assert (current / "revisions" / "1" / "priors" / result.priors[0].key / "t2.nrrd").is_file()


def test_an_update_needs_no_prior_directory_and_registers_nothing_again(
    visits, copy_visit, update, monkeypatch
):
    current = copy_visit(2)
    assert not find_files_containing(current, [visits[1].result.parent.name])
    expected = read_json(current / "result.json")["priors"]
    monkeypatch.setattr("pcadetect.stages.priors.register_glands", None)
    update(current, dicom=False)
    assert read_json(current / "result.json")["priors"] == expected

    (current / "priors" / expected[0]["key"] / "lesions.seg.nrrd").unlink()
    with pytest.raises(InputError, match=r"lesions\.seg\.nrrd is missing or was changed"):
        update(current)
    result = update(current, remove_priors=["all"])
    assert not result.priors
    assert not any(lesion.prior for lesion in result.lesions)
    assert not (current / "priors").exists()


def test_the_order_of_the_priors_does_not_matter(visits, copy_visit, update):
    current = copy_visit(2)
    expected = read_json(current / "result.json")["priors"]
    second = copy_visit(1)
    update(second, remove_priors=["all"], dicom=False, **SIGN_OFF, reason="The prior was left out.")
    result = update(current, remove_priors=["all"], priors=[second, visits[0].result, second], dicom=False)
    assert [prior.key for prior in result.priors] == [prior["key"] for prior in expected]


def test_unsuitable_priors_are_refused_and_nothing_is_changed(visits, patients, copy_visit, update, tmp_path):
    current, interrupted, damaged = (
        copy_visit(1),
        copy_visit(0),
        shutil.copytree(visits[0].result, tmp_path / "damaged"),
    )
    (interrupted / TRANSACTION_DIRECTORY).mkdir()
    (damaged / "t2.nrrd").write_text("NRRD")
    hashes = hash_directory(tmp_path)
    for prior, message in {
        patients[1].draft: "another patient",
        visits[2].result: "later study",
        visits[1].result: "this same study",
        current: "is being written, so",
        interrupted: "interrupted",
        damaged: r"t2\.nrrd is damaged",
        visits[0].fields["study"]: "no result directory",
        visits[0].result / "revisions" / "1": "Name the result directory itself",
    }.items():
        with pytest.raises(InputError, match=message) as raised:
            update(current, priors=[prior])
        assert "Alphaname" not in str(raised.value)
    assert hash_directory(tmp_path) == hashes
    assert (interrupted / TRANSACTION_DIRECTORY).is_dir()


def test_a_corrected_match_stays_is_signed_and_passes_down_the_chain(
    copy_visit, update, analyser, monkeypatch
):
    monkeypatch.setattr("pcadetect.startup.load_analyser", lambda device: analyser)
    second, third = copy_visit(1), copy_visit(2)
    arguments = ["update", str(second), "--no-dicom", "--match", "2=new", "--entry", "precise=3v"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert not read_json(second / "result.json")["signed_off"]
    result = update(second, **SIGN_OFF, reason="A match was wrong.")
    assert list_matches(result.priors[0]) == [
        ("continued", [1], [2]),
        ("new", [2], []),
        ("no_longer_seen", [], [1]),
    ]
    assert "PRECISE v2 score 3-V" in extract_pdf_text(second / "report.pdf")

    baseline, previous = update(third, priors=[second], dicom=False).priors
    assert ("continued", [3], [2]) in list_matches(previous)
    assert ("new", [3], []) in list_matches(baseline)
    for matches, message in (
        ({3: [7]}, "lesion 7 of the previous study"),
        ({9: []}, "lesion 9 of the current"),
    ):
        with pytest.raises(InputError, match=message):
            update(third, matches={"latest": matches})


def test_a_failed_registration_calls_nothing_new_or_no_longer_seen(visits, copy_visit, update, monkeypatch):
    current = copy_visit(2)
    update(current, remove_priors=["all"], dicom=False)
    monkeypatch.setattr(registration, "MIN_T2_CORRELATION", 2)
    result = update(current, priors=[visits[0].result], matches={"latest": {3: [1]}})
    assert list_matches(result.priors[0]) == [
        ("continued", [3], [1]),
        ("undetermined", [], [2]),
        ("undetermined", [1], []),
    ]
    assert "prior_registration_failed" in list_codes(result)
    assert not read_voxels(current / "priors" / result.priors[0].key / "registered-lesions.seg.nrrd").any()
    text = extract_pdf_text(current / "report.pdf")
    assert "Registration failed" in text
    assert "no longer seen" not in text


def test_a_copy_without_identity_keeps_the_comparison_and_can_be_vouched_for(
    visits, copy_visit, update, tmp_path
):
    update(copy_visit(1), no_identity=True, copy_to=tmp_path / "shared")
    uids = [*read_tracking_uids(visits[0].result).values()]
    words = ["Alphaname", *VISITS, "1997-01", "1998-01", *uids]
    assert find_files_containing(visits[1].result, uids)
    assert not find_files_containing(tmp_path / "shared", words)
    shared = update(tmp_path / "shared")
    assert (shared.signed_off, shared.priors[0].interval_days) == (True, 365)

    current = copy_visit(2)
    result = update(current, remove_priors=["all"], priors=[tmp_path / "shared"], dicom=False)
    assert [(prior.is_identity_verified, prior.interval_days) for prior in result.priors] == [
        (False, None)
    ] * 2
    assert ("continued", [3], [2]) in list_matches(result.priors[1])
    assert "The user vouches" in extract_pdf_text(current / "report.pdf")


def test_a_run_without_identity_checks_the_prior_and_stores_none_of_its_identity(
    visits, patients, analyser, tmp_path
):
    fields = visits[2].fields | {"no_identity": True, "output_dir": tmp_path / "result"}
    with pytest.raises(InputError, match="another patient"):
        analyser.run(Request(**fields, priors=[patients[1].draft]))
    assert analyser.run(Request(**fields, priors=[visits[0].result])).priors[0].interval_days == 730
    assert not find_files_containing(tmp_path / "result", ["Alphaname", *VISITS, "1997-01", "1999-01"])


@pytest.mark.parametrize("commit", ["4e5ae7d", "6ca75ad"])
def test_a_result_of_an_earlier_version_is_a_prior_without_being_converted(commit, demo_result, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "legacy" / f"{commit}.zip", tmp_path)
    directory = tmp_path / "result"
    shutil.copy(demo_result / "t2.nrrd", directory)
    hashes, stored = hash_directory(tmp_path), read_json(directory / "result.json")
    (prior,) = import_priors(directory)
    assert hash_directory(tmp_path) == hashes
    assert prior.record.revision == int(stored.get("signed_off", False))
    assert [lesion.volume_ml for lesion in prior.record.study.lesions] == [
        lesion["volume_ml"] for lesion in stored["lesions"]
    ]
    assert prior.identity.identity.patient_id
    for segment in (
        pydicom.dcmread(path).SegmentSequence[2:]
        if (path := directory / "dicom" / "seg.dcm").exists()
        else ()
    ):
        assert segment.TrackingUID in prior.identity.tracking_uids.values()


def test_a_batch_analyses_priors_first_and_survives_their_move(visits, analyser, tmp_path, monkeypatch):
    monkeypatch.setattr("pcadetect.batch.task._analyser", lambda device: analyser)
    earliest = shutil.copytree(visits[0].result, tmp_path / "archive" / "first")
    table, output_directory = tmp_path / "exams.csv", tmp_path / "out"

    def run_table(second_prior, *, overwrite=False):
        rows = [
            ("case", "dicom", "prior"),
            ("third", visits[2].fields["study"], "second"),
            ("second", visits[1].fields["study"], second_prior),
        ]
        with table.open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
        jobs = find_jobs(table, output_directory, 1)
        options = {"device": "cpu", "overwrite": overwrite, "progress": lambda *counts: None}
        rows = run_jobs(jobs, output_directory, {}, lambda count: nullcontext(IN_PROCESS), **options)
        return [row["status"] for row in rows]

    with pytest.raises(InputError, match="its own prior"):
        run_table("third")
    statuses = run_table(r"archive\first")
    assert [
        prior["interval_days"] for prior in read_json(output_directory / "third" / "result.json")["priors"]
    ] == [730, 365]
    shutil.rmtree(earliest)
    assert run_table("archive/first") == statuses
    assert run_table("")[1] == "outdated"
    run_table("", overwrite=True)
    assert not read_json(output_directory / "second" / "result.json")["priors"]

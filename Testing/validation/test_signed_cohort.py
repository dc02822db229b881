"""`cohort`: signed reads, their patients and their biopsy results."""

import shutil
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.datasets.biopsies import Biopsy, read_biopsies
from pcadetect.datasets.cohort import read_cohort
from pcadetect.datasets.dates import parse_dates
from pcadetect.errors import InputError
from pcadetect.imaging.study import Identity
from pcadetect.request import Request
from pcadetect.storage.signed_reads import SignedRead
from pcadetect.validation.biopsy_join import group_by_patient, join_biopsies
from result_directories import SIGN_OFF, edit_reading, find_files_containing, read_json
from studies import hash_directory, read_voxels, save_array


def create_read(name, patient_id, study_date="", /, **identity):
    result = SimpleNamespace(
        inputs={"t2": SimpleNamespace(sha256=name)}, lesions=[SimpleNamespace(id=1)], rejected_lesions=[]
    )
    return SignedRead(
        Path(name), result, None, Identity(patient_id=patient_id, study_date=study_date, **identity), {}
    )


READS = [
    create_read("second", "007", "20240601"),
    create_read("first", "7", "2023-01-10", name="Alpha^Test", birth_date="19500101"),
    create_read("other hospital", "X1", "20250101", name="ALPHA TEST", birth_date="19500101"),
    create_read("single", "8"),
    create_read("anonymous", ""),
    create_read("anonymous too", ""),
    create_read("clash", "9", "20240101", birth_date="19500101"),
    create_read("clash too", "9", "20230101", birth_date="19600101"),
]


@settings(max_examples=20)
@given(st.permutations(READS))
def test_a_patients_studies_form_one_group_in_any_order(reads):
    groups = {tuple(read.directory.name for read in group) for group in group_by_patient(reads)}
    assert groups == {
        ("first", "second", "other hospital"),
        ("single",),
        ("anonymous",),
        ("anonymous too",),
        ("clash too", "clash"),
    }


@pytest.mark.parametrize(
    ("patient", "case", "day", "expected"),
    [
        ("7", "", date(2023, 2, 1), "first"),
        ("0007", "", date(2024, 6, 1), "second"),
        ("8.0", "", date(2024, 1, 1), "single"),
        ("", "Anonymous", None, "anonymous"),
        ("7", "", None, "several studies"),
        ("7", "", date(2024, 5, 31), "180 days"),
        ("8", "first", None, "another patient's"),
        ("9", "", date(2024, 2, 1), "different birth dates"),
        ("10", "", None, "no signed read"),
    ],
)
def test_a_biopsy_joins_only_the_study_that_it_certainly_follows(patient, case, day, expected):
    join = join_biopsies([Biopsy(2, patient, case, day, None, 1, 2)], group_by_patient(READS), 180)
    (outcome,) = [*(read.directory.name for read in join.biopsies), *join.unused_lines]
    assert outcome == expected if join.biopsies else expected in outcome


@pytest.mark.parametrize(
    "text",
    [
        "patient,date,lesion,grade_group\n007,2024-03-25,1,2\n007,2024-03-04,,0\n",
        "\ufeffBiopsies;;;\r\nMRN;Biopsy date;Target;Gleason score\r\n"
        "007;25.03.2024;L1;3 + 4 = 7\r\n007;04.03.24;systematic;benign\r\n",
        "Patient ID\tDate of biopsy\tLesion no.\tISUP\tGleason\n"
        "007\t3/25/2024 0:00\t1.0\tGG2\t7\n007\t4-Mar-24\t-\t0\tN/A\n",
    ],
)
def test_a_biopsy_table_reads_alike_however_it_was_saved(text, tmp_path):
    (path := tmp_path / "biopsies.csv").write_bytes(text.encode())
    assert [row[1:] for row in read_biopsies(path)] == [
        ("007", "", date(2024, 3, 25), 1, 1, 2),
        ("007", "", date(2024, 3, 4), None, 0, 0),
    ]


def test_a_workbooks_date_cells_are_read(tmp_path):
    book = openpyxl.Workbook()
    for row in (("MRN", "Biopsy date", "csPCa"), (7, datetime(2024, 3, 4), "Yes"), (8, 45355, "pending")):
        book.active.append(row)
    book.save(path := tmp_path / "biopsies.xlsx")
    assert [(row.date, row.significant) for row in read_biopsies(path)] == [
        (date(2024, 3, 4), 1),
        (date(2024, 3, 4), None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient,date,isup\n7,03/04/2024,2\n", "day or its month first"),
        ("patient,date,isup\n7,25/03/2024,2\n8,03/25/2024,2\n", "line 3"),
        ("patient,isup,gleason\n7,1,4+3\n", "contradict"),
        ("patient,gleason\n7,7\n", "both patterns"),
        ("patient,isup\n7,1\n,3\n", "line 3: the patient is blank"),
        ("patient,isup\n1.23457E+11,1\n", "rounded"),
        ("patient,isup,Date taken\n7,1,2024-01-01\n", "date=Date taken"),
        ("patient,result\n7,1\n", "no column grade_group"),
    ],
)
def test_an_ambiguous_biopsy_table_is_refused(text, message, tmp_path):
    (path := tmp_path / "biopsies.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_biopsies(path)


@settings(max_examples=30)
@given(
    st.dates(date(1990, 1, 1), date(2060, 1, 1)),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y%m%d", "%b %d, %Y"]),
)
def test_a_column_of_dates_round_trips_once_one_cell_settles_the_order(day, date_format):
    days = {2: day, 3: date(2024, 3, 25)}
    assert parse_dates({line: value.strftime(date_format) for line, value in days.items()}) == days


@pytest.mark.slow
def test_the_cohort_has_the_latest_signed_revision_and_no_identity(analyser, demo_result, invoke, tmp_path):
    root, output = tmp_path / "results", tmp_path / "site"
    shutil.copytree(demo_result, root / "draft")
    directory = shutil.copytree(demo_result, root / "2000" / "Phantom")
    first_id, *other_ids = (lesion["id"] for lesion in read_json(directory / "result.json")["lesions"])
    entries = SIGN_OFF | {
        "accept": [first_id],
        "reject": other_ids,
        "scores": {first_id: {"t2": 3, "dwi": 3, "dce": "negative"}},
    }
    analyser.run(Request(output_dir=directory, update=True, **entries))
    zones = read_voxels(demo_result / "zones.seg.nrrd")
    zones[np.flatnonzero(zones.any(axis=(1, 2)))[-1]] = 0
    amendment = {
        "scores": {first_id: {"t2": 5, "dwi": 5}},
        "reason": "Phantom is larger.",
        "zones": save_array(zones, sitk.ReadImage(demo_result / "t2.nrrd"), tmp_path / "zones.nrrd"),
    }
    signed = analyser.run(Request(output_dir=directory, update=True, **entries | amendment))
    edit_reading(directory, psa=99)
    shutil.copy(directory / "zones.seg.nrrd", directory / "lesions.seg.nrrd")
    (table := tmp_path / "biopsies.csv").write_text(
        f"MRN;Biopsy date;Target;Gleason\nsynthetic;20.01.2000;{first_id};4+3\n"
        "SYNTHETIC;20.01.2000;;benign\n77;20.01.2000;;3+3\n"
    )
    text = invoke("cohort", root, "--biopsies", table, "-o", output)

    assert (
        "Results: 2. In the cohort 1, left out 1." in text and "Biopsy rows: 3. Joined 2, not used 1." in text
    )
    (case,) = read_cohort(output / "cohort.csv")
    assert (case.pirads, case.psa, case.significant, case.grade_group, case.columns["revision"]) == (
        5,
        6.5,
        1,
        3,
        "2",
    )
    assert case.columns["zones_source"] == "reader-corrected"
    assert np.array_equal(read_voxels(case.zones), zones)
    assert case.columns["lesions_source"] == "model-labelled"
    assert np.array_equal(
        read_voxels(case.lesions) > 0, read_voxels(demo_result / "lesions.seg.nrrd") == first_id
    )
    finding = read_cohort(output / "findings.csv")[0]
    assert (finding.patient, finding.grade_group, finding.point) == (
        case.patient,
        3,
        signed.lesions[0].center_lps_mm,
    )
    assert not find_files_containing(
        output, ["Phantom", "SYNTHETIC", "20000101", "First Reader", str(tmp_path)]
    )
    assert "Phantom" not in text

    (output / "notes.txt").write_text("mine")
    invoke("cohort", root, "-o", output, "--overwrite")
    assert (output / "notes.txt").exists() and not case.lesions.exists()
    assert read_cohort(output / "cohort.csv")[0].patient == case.patient
    shutil.copy(directory / "zones.seg.nrrd", directory / "revisions" / "2" / "lesions.seg.nrrd")
    with pytest.raises(InputError, match="damaged or were changed"):
        invoke("cohort", root, "-o", tmp_path / "other")


@pytest.mark.slow
def test_a_signed_read_of_version_0_2_0_joins_the_cohort_and_is_left_unchanged(demo_result, invoke, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "storage/legacy/6ca75ad.zip", tmp_path / "old")
    for name in ("t2", "adc", "hbv"):
        shutil.copy(demo_result / f"{name}.nrrd", tmp_path / "old/result")
    hashes = hash_directory(tmp_path / "old")
    invoke("cohort", tmp_path / "old", "-o", tmp_path / "site")
    (case,) = read_cohort(tmp_path / "site/cohort.csv")
    assert (case.pirads, case.significant) == (read_json(tmp_path / "old/result/result.json")["pirads"], None)
    assert hash_directory(tmp_path / "old") == hashes

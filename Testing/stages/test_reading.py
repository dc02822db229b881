import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pypdf
import pytest
import SimpleITK as sitk
from pcadetect.datasets.phantom import LESION_CENTRE
from pcadetect.errors import InputError
from pcadetect.paths import hash_file
from pcadetect.request import Request
from studies import build_sphere_mask, get_volume_paths, hash_directory, read_voxels, save_array

RIGHT = (-LESION_CENTRE[0], *LESION_CENTRE[1:])


def edit_reading(result_directory, change):
    reading = json.loads((result_directory / "reading.json").read_text())
    change(reading)
    (result_directory / "reading.json").write_text(
        json.dumps(reading), encoding="utf-8-sig"
    )  # As Notepad saves it.


def read_pdf_text(result_directory):
    return " ".join(
        " ".join(page.extract_text().split())
        for page in pypdf.PdfReader(result_directory / "report.pdf").pages
    )


def read_targets(result_directory):
    return list(csv.DictReader((result_directory / "targets.csv").read_text(encoding="utf-8").splitlines()))


def test_scores_typed_into_the_reading_give_the_category_and_reach_the_clinical_model(
    update, result_directory
):
    edit_reading(result_directory, lambda reading: reading["scores"]["1"].update(t2="3", dwi=3, dce="+"))
    result = update()
    assert (result.lesions[0].pirads, result.pirads, result.index_lesion) == (4, 4, 1)
    [risk] = [prediction for prediction in result.predictions if prediction.model == "clinical-pirads"]
    assert "PI-RADS 4" in risk.basis
    assert "PI-RADS 4 (high likelihood of significant cancer). Index lesion 1: left" in read_pdf_text(
        result_directory
    )
    assert update(scores={1: {"dce": "negative"}}).pirads == 3


def test_the_index_lesion_has_the_highest_category_then_extension_then_size(update):
    common_scores = {"dwi": 4, "zone": "PZ"}
    assert (
        update(
            points=[RIGHT],
            scores={1: common_scores | {"caliper_mm": 9}, 2: common_scores | {"caliper_mm": 12}},
        ).index_lesion
        == 2
    )
    result = update(scores={1: {"extension": "present"}})
    assert (result.index_lesion, result.pirads) == (1, 4)  # The reader's 4 is not raised.
    assert any("Lesion 1 is scored 4 and extends" in warning for warning in result.warnings)
    assert update(scores={2: {"dwi": 5}}).index_lesion == 2


def test_corrected_sectors_choose_the_rules_and_the_wrong_side_is_remarked_on(update, result_directory):
    result = update(scores={1: {"t2": 2, "dwi": 3, "sectors": "right mid TZp", "target": True}})
    assert (result.lesions[0].sectors, result.pirads) == (["right mid TZp"], 2)
    assert result.lesions[0].measured_on.sequence == "t2"
    assert "Check the side" in read_pdf_text(result_directory)
    assert "Check the side" in read_targets(result_directory)[0]["note"]
    with pytest.raises(InputError, match="other side"):
        update(accept=[1], sign_off=True)
    assert (
        update(scores={1: {"sectors": "left mid AS"}}).lesions[0].pirads_basis.startswith("choose the zone")
    )


def test_scores_outlive_a_new_analysis_and_a_history_that_withholds(analyser, demo_study, result_directory):
    edit_reading(result_directory, lambda reading: reading["scores"]["1"].update(dwi=4))
    result = analyser.run(
        Request(study=demo_study, output_dir=result_directory, overwrite=True, history="radiotherapy")
    )
    assert [(lesion.id, lesion.pirads, lesion.probability) for lesion in result.lesions] == [(1, 4, None)]


@pytest.mark.slow
def test_a_draft_is_marked_everywhere_and_a_signed_read_holds_only_accepted_lesions(update, result_directory):
    update(points=[RIGHT], dicom=True)
    drafts = {path.name: pydicom.dcmread(path) for path in (result_directory / "dicom").iterdir()}
    names = [dataset.SeriesDescription for dataset in drafts.values()]
    names += [dataset.SegmentLabel for dataset in drafts["seg.dcm"].SegmentSequence]
    names += [dataset.ROIName for dataset in drafts["rtstruct.dcm"].StructureSetROISequence]
    names += [
        drafts["report.dcm"].DocumentTitle,
        pypdf.PdfReader(result_directory / "report.pdf").metadata.title,
    ]
    names += [row["name"] for row in read_targets(result_directory)] + [
        path.name for path in (result_directory / "surfaces").iterdir()
    ]
    names += re.findall("<title>(.*)</title>", (result_directory / "report.html").read_text(encoding="utf-8"))
    assert len(names) == 20
    assert all(name.startswith("UNREVIEWED") for name in names)

    before = hash_directory(result_directory)
    with pytest.raises(InputError, match="Accept or reject lesion 2"):
        update(accept=[1], sign_off=True)
    assert hash_directory(result_directory) == before

    assert update(
        accept=[1], reject=[2], scores={1: {"dwi": 4}}, sign_off=True, findings={"reader": "A Reader"}
    ).signed_off
    signed = {path.name: pydicom.dcmread(path) for path in (result_directory / "dicom").iterdir()}
    name = f"Lesion 1 {read_targets(result_directory)[0]['sectors'].split(';')[0]} PI-RADS 4"
    assert [dataset.ROIName for dataset in signed["rtstruct.dcm"].StructureSetROISequence] == [
        "Prostate",
        name,
    ]
    assert sorted(path.name for path in (result_directory / "surfaces").iterdir()) == [
        f"{name.replace(' ', '-')}.stl",
        "Prostate.stl",
    ]
    assert signed["sr.dcm"].VerificationFlag == "VERIFIED"
    assert "Signed off by A Reader" in read_pdf_text(result_directory)
    assert not re.search("(?i)unreviewed|lesion 2", read_pdf_text(result_directory))
    assert not [path for path in result_directory.rglob("*.*") if b"UNREVIEWED" in path.read_bytes()]
    for name, new in signed.items():
        assert new.SOPInstanceUID != drafts[name].SOPInstanceUID
        assert new.SeriesInstanceUID != drafts[name].SeriesInstanceUID


@pytest.mark.slow
def test_a_sign_off_holds_until_something_changes(analyser, demo_study, update, result_directory):
    entries = {"accepted": [1], "scores": {"1": {"dwi": 4}}, "findings": {"reader": "A Reader"}}
    edit_reading(result_directory, lambda reading: reading.update(entries, signed_off=True))
    assert update().signed_off
    assert analyser.run(Request(study=demo_study, output_dir=result_directory, overwrite=True)).signed_off
    edit_reading(result_directory, lambda reading: reading["scores"]["1"].update(dwi=2))
    assert "draft again" in " ".join(update().warnings)
    assert update(sign_off=True, findings={"reader": "A Reader"}, reason="Rescored.").signed_off
    grid = sitk.ReadImage(result_directory / "lesions.seg.nrrd")
    assert not update(
        lesions=save_array(
            build_sphere_mask(grid, LESION_CENTRE, 4).astype(np.uint8),
            grid,
            result_directory.parent / "l.nrrd",
        )
    ).signed_off


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda reading: reading["scores"]["1"].update(dwi=7), r"scores\.1\.dwi = 7"),
        (lambda reading: reading["scores"]["1"].update(adc=4), "adc is no known entry"),
        (lambda reading: reading["scores"].update({"9": {"dwi": 4}}), "no lesion 9"),
        (lambda reading: reading.update(accepted=[1], rejected=[1]), "both accepted and rejected"),
    ],
)
def test_an_invalid_entry_in_the_reading_is_named_and_nothing_is_lost(
    update, result_directory, change, message
):
    edit_reading(result_directory, change)
    before = hash_directory(result_directory)
    with pytest.raises(InputError, match=message):
        update()
    assert hash_directory(result_directory) == before


def test_free_text_stays_text_and_any_script_is_drawn(update, result_directory):
    text = '#panic("x") $a$ *b* <script>1</script> @c'
    result = update(patient_name="Образец^Фантом=見本^模型", findings={"text": text, "nodes": "yes"})
    assert text in read_pdf_text(result_directory)
    assert "Образец Фантом / 見本 模型" in read_pdf_text(result_directory)
    assert "Suspicious lymph nodes present" in read_pdf_text(result_directory)
    assert "<script>" not in (result_directory / "report.html").read_text(encoding="utf-8")
    assert "panic" not in (result_directory / "result.json").read_text()
    assert not any("font" in warning for warning in result.warnings)
    assert any("font" in warning for warning in update(patient_name="\U0010fffd").warnings)


@pytest.mark.slow
def test_a_fifth_lesion_is_reported(update, result_directory):
    result = update(
        points=[RIGHT, (8, -6, 6), (-8, -6, -9)], scores={1: {"t2": 4, "dwi": 4, "caliper_mm": 11}}
    )
    assert len(result.lesions) == 4
    update(points=[(-8, 0, 9)])
    assert all(f"Lesion {number}:" in read_pdf_text(result_directory) for number in range(1, 6))
    assert "PI-RADS 4 or higher" in read_pdf_text(result_directory)


@pytest.mark.slow
def test_without_identity_no_file_names_the_patient(update, result_directory):
    update(dicom=True, patient_name="Seldom^Seen")
    with pytest.raises(InputError, match="--no-dicom"):
        update(no_identity=True)
    uid = pydicom.dcmread(result_directory / "dicom" / "seg.dcm").StudyInstanceUID
    update(no_identity=True, dicom=False)
    assert not (result_directory / "dicom").exists()
    assert "not identified" in read_pdf_text(result_directory)
    identifiers = ("Seldom", "SYNTHETIC", "20000101", "2000-01-01", uid)
    assert not [identifier for identifier in identifiers if identifier in read_pdf_text(result_directory)]
    assert not [
        path
        for path in result_directory.rglob("*.*")
        for identifier in identifiers
        if identifier.encode() in path.read_bytes()
    ]
    with pytest.raises(InputError, match="--overwrite"):
        update(dicom=True)


@pytest.mark.slow
def test_volume_files_give_surfaces_and_a_reason_for_no_dicom(analyser, demo_result, tmp_path):
    fields = {"output_dir": tmp_path / "out", **get_volume_paths(demo_result)}
    with pytest.raises(InputError, match="frame of reference"):
        analyser.run(Request(dicom=True, **fields))
    result = analyser.run(Request(surfaces=True, **fields))

    import vtk  # Late, since it is slow to import.

    for name, volume in (("Prostate", result.gland.volume_ml), ("Lesion-1", result.lesions[0].volume_ml)):
        [path] = (tmp_path / "out" / "surfaces").glob(f"UNREVIEWED-{name}*.stl")
        reader = vtk.vtkSTLReader(file_name=str(path))
        surface, mass = reader(), vtk.vtkMassProperties()
        mass.SetInputData(surface)
        assert mass.GetVolume() / 1000 == pytest.approx(volume, rel=0.1)
        assert vtk.vtkFeatureEdges(feature_edges=False)(surface).GetNumberOfCells() == 0  # It is closed.
    assert surface.GetCenter() == pytest.approx(LESION_CENTRE, abs=2.5)
    [row] = read_targets(tmp_path / "out")
    assert [float(row[f"{axis}_lps_mm"]) for axis in "xyz"] == pytest.approx(LESION_CENTRE, abs=2)


def test_an_empty_target_table_says_why(update, result_directory):
    update(history="prostatectomy")
    assert "not assessed" in read_targets(result_directory)[0]["name"]


def test_a_result_of_version_1_opens_and_the_users_own_pdf_is_kept(update, result_directory):
    old = Path(__file__).parents[1] / "export" / "version-1"
    result = json.loads((old / "result.json").read_bytes())
    grid = sitk.ReadImage(result_directory / "lesions.seg.nrrd")
    labels = read_voxels(result_directory / "lesions.seg.nrrd") + 2 * build_sphere_mask(
        grid, RIGHT, 3
    ).astype(np.uint8)
    save_array(labels, grid, result_directory / "lesions.seg.nrrd")
    result["mask_sha256"] = {name: hash_file(result_directory / name) for name in result["mask_sha256"]}
    (result_directory / "result.json").write_text(json.dumps(result))
    shutil.copy(old / "reading.json", result_directory)
    for name in ("targets.csv", "identity.json", "settings.json"):
        (result_directory / name).unlink()
    (result_directory / "report.html").write_text('<meta name="identity-name" content="Phantom">')
    (result_directory / "report.pdf").write_text("printed by the user")
    updated = update()
    assert (updated.psa, updated.pirads) == (6.5, 4)
    assert {lesion.id: lesion.source for lesion in updated.lesions} == {1: "model", 2: "reader"}
    assert (result_directory / "report-yours-1.pdf").read_text() == "printed by the user"


def test_a_lesion_accepted_together_with_a_treatment_is_kept(update):
    result = update(accept=[1], history="focal therapy", sign_off=True, findings={"reader": "A Reader"})
    assert [(lesion.id, lesion.accepted) for lesion in result.lesions] == [(1, True)]


def test_a_mask_that_numbers_a_scored_lesion_otherwise_is_refused(update, result_directory):
    update(points=[RIGHT], scores={1: {"dwi": 5}})
    labels = read_voxels(result_directory / "lesions.seg.nrrd")
    swapped = save_array(
        np.where(labels, 3 - labels, 0).astype(np.uint8),
        sitk.ReadImage(result_directory / "t2.nrrd"),
        result_directory.parent / "l.nrrd",
    )
    with pytest.raises(InputError, match="Keep each lesion's number"):
        update(lesions=swapped)


@pytest.mark.slow
def test_a_low_category_hides_neither_an_accepted_lesion_nor_the_findings_beyond_the_gland(
    update, result_directory
):
    findings = {"nodes": "present", "text": "See\x07 the nodes.", "reader": "x" * 63 + "é"}
    assert update(pirads=2).pirads == 2
    assert update(accept=[1], scores={1: {"t2": 2}}, findings=findings, dicom=True).pirads is None
    impression = r"PI-RADS 2 or higher.\s+Lesion 1: .* It has no category.\s+Suspicious lymph nodes: present."
    report = pydicom.dcmread(result_directory / "dicom" / "sr.dcm")
    texts = " ".join(element.value for element in report.iterall() if element.keyword == "TextValue")
    for text in (read_pdf_text(result_directory), texts):
        assert re.search(impression, text)
        assert "T2 2, DWI not scored, DCE not scored" in text
        assert re.search("See +the nodes", text)
    with pytest.raises(InputError, match="Lesion 1 has no PI-RADS category"):
        update(sign_off=True)
    update(scores={1: {"dwi": 2}}, sign_off=True)
    report = pydicom.dcmread(result_directory / "dicom" / "sr.dcm")
    assert len(report.VerifyingObserverSequence[0].VerifyingObserverName) == 64
    assert not update(experimental=True).signed_off


def test_a_t2_only_study_is_signed_with_dwi_x_and_never_as_category_1(analyser, demo_result, tmp_path):
    output_directory = tmp_path / "out"
    analyser.run(Request(t2=demo_result / "t2.nrrd", output_dir=output_directory))
    fields = {"output_dir": output_directory, "update": True, "sign_off": True, "findings": {"reader": "A"}}
    with pytest.raises(InputError, match="whole gland was assessed"):
        analyser.run(Request.checked(**fields, pirads=1))
    scores = {1: {"t2": 2, "dwi": "X", "dce": "negative"}}
    result = analyser.run(Request.checked(**fields, points=[LESION_CENTRE], accept=[1], scores=scores))
    assert (result.signed_off, result.pirads) == (True, 2)
    assert "does not rule out cancer in what was not assessed" in read_pdf_text(output_directory)

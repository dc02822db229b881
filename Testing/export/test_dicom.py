"""The DICOM objects, as independent implementations read them."""

import json
import re
import shutil
import subprocess

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from imaging import rewritings, vendors
from imaging.exams import load_real_exam
from pcadetect.errors import InputError
from pcadetect.evaluation.segmentation import compute_dice
from pcadetect.findings.outlines import read_labels
from pcadetect.findings.zones import read_zones
from pcadetect.imaging.geometry import resample_image
from pcadetect.request import Request
from studies import read_voxels

pytestmark = pytest.mark.slow

OBJECTS = ["likelihood.dcm", "report.dcm", "rtstruct.dcm", "seg.dcm", "sr.dcm"]


def run_program(*arguments):
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, errors="replace")
    return process.stdout + process.stderr


def read_on_t2_grid(path, result_directory):
    return sitk.GetArrayFromImage(
        resample_image(sitk.ReadImage(path), sitk.ReadImage(result_directory / "t2.nrrd"), is_label_map=True)
    )


def read_headers(study, number):
    datasets = (pydicom.dcmread(path, stop_before_pixels=True) for path in study.glob(f"{number}.0*/*"))
    return {dataset.SOPInstanceUID: dataset for dataset in datasets}


def shorten_region_name(name):
    return re.sub(r"^(Lesion \d+) .*", r"\1", name.removeprefix("UNREVIEWED "))


def assert_valid_dicom(program, result_directory):
    assert sorted(path.name for path in (result_directory / "dicom").iterdir()) == OBJECTS
    for name in OBJECTS:
        output = run_program(program("dciodvfy"), result_directory / "dicom" / name)
        assert re.search(
            "(?m)^(ParametricMap|EncapsulatedPDF|RTStructureSet|Segmentation|ComprehensiveSR)$", output
        )
        assert "Error" not in output, name


def assert_dcmqi_reads_masks(program, result_directory, result, directory):
    run_program(
        program("segimage2itkimage"),
        "--inputDICOM",
        result_directory / "dicom" / "seg.dcm",
        "--outputDirectory",
        directory,
    )
    zones, lesions = (
        read_voxels(result_directory / "zones.seg.nrrd"),
        read_voxels(result_directory / "lesions.seg.nrrd"),
    )
    expected = {"Peripheral zone": zones == 1, "Transition zone": zones == 2}
    expected |= {f"Lesion {lesion.id}": lesions == lesion.id for lesion in result.lesions}
    for number, layer in enumerate(
        json.loads((directory / "meta.json").read_bytes())["segmentAttributes"], start=1
    ):
        labels = read_on_t2_grid(directory / f"{number}.nrrd", result_directory)
        for segment in layer:
            name = shorten_region_name(segment["SegmentLabel"])
            assert np.array_equal(labels == segment["labelID"], expected.pop(name)), name
    assert not expected


def test_dciodvfy_finds_no_error(program, exported):
    assert_valid_dicom(program, exported[1])


def test_every_object_joins_the_source_study_and_says_that_an_algorithm_made_it(exported):
    study, result_directory, result = exported
    sources = read_headers(study, result.inputs["t2"].series_number)
    source = next(iter(sources.values()))
    for name in OBJECTS:
        dataset = pydicom.dcmread(result_directory / "dicom" / name)
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "StudyDate", "AccessionNumber"):
            assert dataset[keyword].value == source[keyword].value
        if name not in ("sr.dcm", "report.dcm"):
            assert dataset.FrameOfReferenceUID == source.FrameOfReferenceUID
        assert "algorithm" in dataset.ContributingEquipmentSequence[0].ContributionDescription
    for frame in pydicom.dcmread(result_directory / "dicom" / "seg.dcm").PerFrameFunctionalGroupsSequence:
        image = sources[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        position = frame.PlanePositionSequence[0].ImagePositionPatient
        assert np.allclose(position, image.ImagePositionPatient, atol=0.02)
    document = pydicom.dcmread(result_directory / "dicom" / "report.dcm")
    assert (
        document.EncapsulatedDocument[: document.EncapsulatedDocumentLength]
        == (result_directory / "report.pdf").read_bytes()
    )


def test_a_lesions_series_and_image_are_those_at_its_widest_slice(exported):
    study, result_directory, result = exported
    t2 = sitk.ReadImage(result_directory / "t2.nrrd")
    normal = np.reshape(t2.GetDirection(), (3, 3))[:, 2]
    for lesion in result.lesions:
        key = lesion.measured_on
        assert key.series_number == result.inputs[key.sequence].series_number
        assert (read_voxels(result_directory / "lesions.seg.nrrd")[key.slice - 1] == lesion.id).any()
        [image] = [
            header
            for header in read_headers(study, key.series_number).values()
            if header.InstanceNumber == key.image
        ]
        shift = np.array(result.diffusion_shift_mm if key.sequence == "adc" else (0, 0, 0))
        offset = image.ImagePositionPatient + shift - t2.TransformIndexToPhysicalPoint((0, 0, key.slice - 1))
        assert abs(offset @ normal) <= t2.GetSpacing()[2] / 2 + 0.01


def test_dcmqi_reads_the_same_voxels_and_numbers(program, exported, tmp_path):
    _, result_directory, result = exported
    assert_dcmqi_reads_masks(program, result_directory, result, tmp_path)
    run_program(
        program("paramap2itkimage"),
        "--inputDICOM",
        result_directory / "dicom" / "likelihood.dcm",
        "--outputDirectory",
        tmp_path,
    )
    assert np.array_equal(
        read_on_t2_grid(tmp_path / "pmap.nrrd", result_directory),
        read_voxels(result_directory / "likelihood.nrrd"),
    )

    run_program(
        program("tid1500reader"),
        "--inputDICOM",
        result_directory / "dicom" / "sr.dcm",
        "--outputMetadata",
        tmp_path / "sr.json",
    )
    groups = {
        group["TrackingIdentifier"].removeprefix("UNREVIEWED "): {
            (measurement["quantity"]["CodeValue"], measurement["units"]["CodeValue"]): float(
                measurement["value"]
            )
            for measurement in group["measurementItems"]
        }
        for group in json.loads((tmp_path / "sr.json").read_bytes())["Measurements"]
    }
    assert groups.pop("Peripheral zone") == {("118565006", "ml"): result.gland.peripheral_ml}
    assert groups.pop("Transition zone") == {("118565006", "ml"): result.gland.transition_ml}
    for lesion in result.lesions:
        measurements = groups.pop(f"Lesion {lesion.id}")
        assert measurements["118565006", "ml"] == lesion.volume_ml
        assert measurements["103339001", "mm"] == lesion.diameter_mm
        assert measurements["113041", "um2/s"] == lesion.adc_mean
        assert measurements["111047", "%"] == pytest.approx(100 * lesion.probability)
    assert not groups


def test_plastimatch_rasterises_the_structures_onto_the_masks(program, exported, tmp_path):
    _, result_directory, result = exported
    files = [
        "--input",
        result_directory / "dicom" / "rtstruct.dcm",
        "--fixed",
        result_directory / "t2.nrrd",
        "--output-prefix",
        tmp_path / "s",
    ]
    run_program(program("plastimatch"), "convert", *files, "--prefix-format", "nrrd")
    expected = {"Prostate": read_voxels(result_directory / "zones.seg.nrrd") > 0}
    expected |= {
        f"Lesion {lesion.id}": read_voxels(result_directory / "lesions.seg.nrrd") == lesion.id
        for lesion in result.lesions
    }
    actual = {
        shorten_region_name(path.stem): read_on_t2_grid(path, result_directory) > 0
        for path in (tmp_path / "s").iterdir()
    }
    overlaps = {name: compute_dice(actual[name], mask) for name, mask in expected.items()}
    assert min(overlaps.values()) >= 0.95, overlaps


def remove_optional_attributes(exam):
    absent = "PatientBirthDate PatientSex AccessionNumber StudyID ReferringPhysicianName FrameOfReferenceUID"
    exam.set(**dict.fromkeys(absent.split()), SpecificCharacterSet="ISO_IR 192", PatientName="Δείγμα^Ομοίωμα")


@pytest.mark.parametrize(
    "changes",
    [
        (
            rewritings.each_series_reoriented_differently,
            rewritings.instance_numbers_and_files_shuffled,
            remove_optional_attributes,
        ),
        (vendors.convert_to_enhanced,),
    ],
)
def test_reoriented_and_enhanced_sources_give_valid_objects(analyser, program, data_dir, tmp_path, changes):
    exam = load_real_exam(data_dir, "ProstateX-0005", tmp_path / "study")
    exam.drop("trace", "sagittal", "dynamic")
    for change in changes:
        change(exam)
    result = analyser.run(Request(**exam.source(), output_dir=tmp_path / "out", dicom=True))
    assert_valid_dicom(program, tmp_path / "out")
    assert_dcmqi_reads_masks(program, tmp_path / "out", result, tmp_path)
    seg, sources = (
        pydicom.dcmread(tmp_path / "out" / "dicom" / "seg.dcm"),
        {dataset.SOPInstanceUID: dataset for dataset in exam["t2"]},
    )
    assert seg.PatientName == exam["t2"][0].PatientName
    for frame in seg.PerFrameFunctionalGroupsSequence:
        reference = frame.DerivationImageSequence[0].SourceImageSequence[0]
        image = sources[reference.ReferencedSOPInstanceUID]
        if "PerFrameFunctionalGroupsSequence" in image:
            image = image.PerFrameFunctionalGroupsSequence[
                reference.ReferencedFrameNumber - 1
            ].PlanePositionSequence[0]
        assert np.allclose(
            frame.PlanePositionSequence[0].ImagePositionPatient, image.ImagePositionPatient, atol=0.02
        )


def test_our_segmentation_comes_back_as_zones_and_as_lesions_with_their_ids(exported):
    _, result_directory, result = exported
    t2, seg, lesions = (
        sitk.ReadImage(result_directory / "t2.nrrd"),
        result_directory / "dicom" / "seg.dcm",
        read_voxels(result_directory / "lesions.seg.nrrd"),
    )
    assert np.array_equal(
        sitk.GetArrayFromImage(read_zones(seg, t2)), read_voxels(result_directory / "zones.seg.nrrd")
    )
    assert np.array_equal(
        read_labels(seg, t2), lesions * np.isin(lesions, [lesion.id for lesion in result.lesions])
    )


@pytest.fixture
def foreign_seg(demo_study, demo_result, tmp_path):
    """Write the demo's masks as another program might: other names, another order, default codes."""
    images = [pydicom.dcmread(path) for path in sorted(demo_study.glob("1-*"))]
    zones, lesions = (
        read_voxels(demo_result / "zones.seg.nrrd"),
        read_voxels(demo_result / "lesions.seg.nrrd"),
    )
    masks = [zones == 2, np.roll(lesions > 0, -40, axis=2), zones == 1]

    def write(names, segmentation_type="BINARY"):
        tissue = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
        segments = [
            hd.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(names, 1)
        ]
        pixels = np.stack(masks, axis=-1).astype(
            np.float32 if segmentation_type == "FRACTIONAL" else np.uint8
        )
        seg = hd.seg.Segmentation(
            images, pixels, segmentation_type, segments, hd.UID(), 1, hd.UID(), 1, *"abcd"
        )
        seg.save_as(tmp_path / "SEG0001")
        return tmp_path / "SEG0001"

    return write


@pytest.mark.parametrize("segmentation_type", ["BINARY", "FRACTIONAL"])
def test_another_programs_segmentation_is_read_by_its_names(
    analyser, demo_result, foreign_seg, tmp_path, segmentation_type
):
    result_directory, seg = (
        shutil.copytree(demo_result, tmp_path / "out"),
        foreign_seg(["TZ", "PI-RADS 4 right PZ", "pz"], segmentation_type),
    )
    result = analyser.run(Request(output_dir=result_directory, update=True, zones=seg, lesions=seg))
    assert np.array_equal(
        read_voxels(result_directory / "zones.seg.nrrd"), read_voxels(demo_result / "zones.seg.nrrd")
    )
    assert [(lesion.side, lesion.source) for lesion in result.lesions] == [("right", "reader")]


def test_an_unusable_segmentation_is_refused(analyser, demo_study, demo_result, foreign_seg, tmp_path):
    def assert_refused(message, **fields):
        with pytest.raises(InputError, match=message):
            analyser.run(Request(output_dir=result_directory, update=True, **fields))

    result_directory = shutil.copytree(demo_result, tmp_path / "out")
    assert_refused("Name one 'Peripheral zone'", zones=foreign_seg(["Segment 1", "Segment 2", "Segment 3"]))
    assert_refused("none is a lesion", lesions=foreign_seg(["TZ", "Urethra", "PZ"]))
    assert_refused("MR Image Storage", lesions=next(demo_study.iterdir()))
    other = pydicom.dcmread(seg := foreign_seg(["TZ", "Lesion", "PZ"]))
    other.FrameOfReferenceUID = hd.UID()
    other.save_as(seg)
    assert_refused("another study or patient", zones=seg)
    seg.write_bytes(foreign_seg(["TZ", "Lesion", "PZ"]).read_bytes()[:-5000])
    assert_refused("damaged", zones=seg)

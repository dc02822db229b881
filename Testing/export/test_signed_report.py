"""The report and the biopsy plan of a read with four drawn lesions, so that no model's lesions matter."""

import base64
import csv
import html
import io
import re
import shutil

import highdicom as hd
import numpy as np
import pydicom
import pypdf
import pytest
import SimpleITK as sitk
from pcadetect.contract.pirads import CATEGORY_COLOURS
from pcadetect.contract.targets import NON_TARGET_COLOUR, TARGET_COLOURS
from pcadetect.errors import InputError
from pcadetect.export.report.slice_images import COLOURS, IMAGE_SIZE, SliceRenderer
from pcadetect.request import Request
from PIL import Image
from result_directories import find_files_containing
from studies import build_sphere_mask, read_voxels, save_array

pytestmark = pytest.mark.slow

LESIONS = {
    11: ((-14, 14, -1.5), {"dwi": 3, "sectors": "right mid PZpl"}),
    12: ((8, -6, 6), {"t2": 2, "dwi": 2, "sectors": "left base TZa"}),
    13: ((14, 14, -1.5), {"dwi": 5, "extension": "present", "sectors": "left mid PZpl"}),
    14: ((-8, -6, -9), {"t2": 4, "dwi": 4, "sectors": "right apex TZa"}),
}
TARGET_NAMES = [
    "Lesion 13 left mid PZpl PI-RADS 5",
    "Lesion 14 right apex TZa PI-RADS 4",
    "Lesion 11 right mid PZpl PI-RADS 3",
]
FINDINGS = {
    "reader": "A Reader",
    "indication": "Seldom has a raised <b>PSA</b> #panic()",
    "biopsy_history": "ISUP 1",
    "pi_qual": 2,
    "t_stage": "ct3a",
    "left_bundle": "equivocal",
    "right_bundle": "no",
    "bladder_neck": "no",
    "urethra_mm": "14,5 mm",
    "recommendation": "Targeted biopsy.",
}


@pytest.fixture(scope="module")
def signed_directory(analyser, demo_result, tmp_path_factory):
    directory = shutil.copytree(demo_result, tmp_path_factory.mktemp("signed") / "out")
    grid = sitk.ReadImage(directory / "t2.nrrd")
    labels = sum(key * build_sphere_mask(grid, centre, 4) for key, (centre, _) in LESIONS.items())
    request = Request(
        output_dir=directory,
        update=True,
        lesions=save_array(labels.astype(np.uint8), grid, directory.parent / "lesions.nrrd"),
        scores={key: entry for key, (_, entry) in LESIONS.items()},
        accept=list(LESIONS),
        findings=FINDINGS,
        patient_name="Seldom^Seen",
        sign_off=True,
        dicom=True,
    )
    analyser.run(request)
    return directory


@pytest.fixture
def directory(signed_directory, tmp_path):
    return shutil.copytree(signed_directory, tmp_path / "out")


@pytest.fixture
def update(analyser, directory):
    return lambda **fields: analyser.run(Request.checked(output_dir=directory, update=True, **fields))


def read_pages(directory):
    return [" ".join(page.extract_text().split()) for page in pypdf.PdfReader(directory / "report.pdf").pages]


def read_impression(directory):
    return re.search(r"== Impression ==\n(.*?)\n\n", (directory / "report.txt").read_text("utf-8"), re.S)[1]


def read_targets(directory):
    return list(csv.DictReader((directory / "targets.csv").read_text("utf-8-sig").splitlines()))


def read_embedded_images(directory, title_prefix):
    pattern = rf'base64,([^"]+)" alt="{title_prefix}'
    return list(map(base64.b64decode, re.findall(pattern, (directory / "report.html").read_text("utf-8"))))


def test_page_1_has_the_whole_read_and_no_model_output(signed_directory):
    first_page, second_page, *_, last_page = read_pages(signed_directory)
    for expected in (
        FINDINGS["indication"],
        "grade group 1",
        "PSA density",
        "2, acceptable",
        "Targeted biopsy.",
        "#12 2 left base TZa",
        "Membranous urethral length 14.5 mm",
        "Bladder neck invasion absent",
    ):
        assert expected in first_page
    assert not re.search(r"(?i)probabilit|AUC|patient score|detector|PRADHC|model|risk|%", first_page)
    assert second_page.index("Lesion 13:") < second_page.index("Lesion 14:")
    assert re.search("Appendix.*Patient score.*AUC.*Probability", last_page)


def test_an_uncalibrated_score_is_only_in_the_appendix_and_is_no_percentage(signed_directory):
    body, _, appendix = (signed_directory / "report.txt").read_text("utf-8").partition("== Appendix")
    assert "PRADHC" not in body
    texts = re.findall(r"by PRADHC: (\S+ \S+)", appendix)
    assert texts
    assert all(re.match(r"score [01]\.\d\d", text) for text in texts)
    assert "“score” is not a probability" in appendix


def test_every_format_has_the_same_impression_of_each_lesion_from_category_3(signed_directory):
    lines = read_impression(signed_directory).splitlines()
    assert [re.match(r"[^:(]*", line)[0].strip() for line in lines] == [
        "PI-RADS 5",
        "Index lesion 13",
        "Lesion 14",
        "Lesion 11",
        "Stage on MRI",
    ]
    assert lines[-1].endswith("Left neurovascular bundle invasion: equivocal.")
    page = html.unescape((signed_directory / "report.html").read_text("utf-8"))
    assert all(line in page and line in read_pages(signed_directory)[0] for line in lines)
    items = pydicom.dcmread(signed_directory / "dicom" / "sr.dcm").ContentSequence[-1].ContentSequence
    texts = {item.ConceptNameCodeSequence[0].CodeMeaning: item.get("TextValue") for item in items}
    assert texts["Impression"].splitlines() == lines
    assert texts["Recommendation"].endswith("Targeted biopsy.")
    assert FINDINGS["indication"] in texts["History"]


def test_the_sector_map_has_each_categorys_colour_on_the_patients_side(signed_directory):
    [svg] = read_embedded_images(signed_directory, "Lesions")
    shapes = re.findall(r'data-sector="([^"]+)" points="([^"]+)" fill="([^"]+)"', svg.decode())
    fills = {sector: fill for sector, _, fill in shapes if fill in CATEGORY_COLOURS.values()}
    categories = {"right mid PZpl": 3, "left base TZa": 2, "left mid PZpl": 5, "right apex TZa": 4}
    assert fills == {sector: CATEGORY_COLOURS[category] for sector, category in categories.items()}
    x_values = {sector: float(points.partition(",")[0]) for sector, points, _ in shapes}
    assert x_values["right mid PZpl"] < x_values["left mid PZpl"]


def test_a_left_lesion_is_outlined_on_the_right_of_all_three_images(signed_directory):
    images = read_embedded_images(signed_directory, "Lesion 13")
    assert len(images) == 3
    for data in images:
        pixels = np.array(Image.open(io.BytesIO(data)), int)
        rows, columns = np.nonzero((abs(pixels - COLOURS["lesion"]) < 40).all(axis=-1))
        assert columns.min() > IMAGE_SIZE / 2
        assert rows.mean() > IMAGE_SIZE / 2  # Posterior is down.


@pytest.mark.parametrize("scale", [1, 1.5])
def test_the_peripheral_zone_is_not_white_on_adc(signed_directory, scale):
    adc, zones = (
        sitk.ReadImage(signed_directory / "adc.nrrd"),
        read_voxels(signed_directory / "zones.seg.nrrd"),
    )
    adc *= scale
    low, high = SliceRenderer(adc, zones > 0).compute_adc_window(adc)
    assert np.percentile(sitk.GetArrayViewFromImage(adc)[zones == 1], 95) < low + 0.9 * (high - low)


def test_the_plan_has_the_lesions_from_category_3_with_one_name_and_colour_in_every_export(signed_directory):
    plan = dict(zip(TARGET_NAMES, TARGET_COLOURS, strict=False))
    rows = read_targets(signed_directory)
    assert {row["name"]: tuple(bytes.fromhex(row["colour"][1:])) for row in rows} == plan

    structures = pydicom.dcmread(signed_directory / "dicom" / "rtstruct.dcm")
    regions = zip(structures.StructureSetROISequence[1:], structures.ROIContourSequence[1:], strict=True)
    assert {region.ROIName: tuple(contours.ROIDisplayColor) for region, contours in regions} == plan

    segments = pydicom.dcmread(signed_directory / "dicom" / "seg.dcm").SegmentSequence[2:]
    assert {segment.SegmentLabel: tuple(segment.RecommendedDisplayCIELabValue) for segment in segments} == {
        name: tuple(hd.color.CIELabColor.from_rgb(*colour).value)
        for name, colour in (
            plan | {"Lesion 12 left base TZa PI-RADS 2 (not a target)": NON_TARGET_COLOUR}
        ).items()
    }

    assert "Index lesion 13" in structures.StructureSetDescription

    mask = sitk.ReadImage(signed_directory / "lesions.seg.nrrd")
    colours = [np.array(mask.GetMetaData(f"Segment{index}_Color").split(), float) for index in range(4)]
    assert [tuple((255 * colour).round()) for colour in colours] == [
        TARGET_COLOURS[2],
        NON_TARGET_COLOUR,
        *TARGET_COLOURS[:2],
    ]

    paths = {path.stem: path for path in (signed_directory / "surfaces").iterdir()}
    assert paths.keys() == {"Prostate", *(name.replace(" ", "-") for name in plan)}
    for name, colour in plan.items():
        attribute = int.from_bytes(paths[name.replace(" ", "-")].read_bytes()[-2:], "little")
        assert [attribute >> shift & 31 for shift in (10, 5, 0)] == [channel // 8 for channel in colour]


def test_the_reader_chooses_the_targets_and_the_index_lesion(update, directory):
    result = update(scores={12: {"target": "yes"}, 11: {"target": "no"}}, findings={"index_lesion": 14})
    assert (result.signed_off, result.index_lesion, result.pirads) == (False, 14, 5)
    assert [int(row["id"]) for row in read_targets(directory)] == [14, 13, 12]
    assert "index_lesion_not_highest" in [notice.code for notice in result.notices]
    assert "Index lesion 14" in read_impression(directory)
    assert re.search("Model probability.*Patient score", read_pages(directory)[0])
    assert re.search("== Notes ==[^=]*No history was given", (directory / "report.txt").read_text("utf-8"))

    with pytest.raises(InputError, match="Lesion 14 was chosen as the index lesion"):
        update(reject=[14], sign_off=True, findings={"reader": "B"}, reason="Seen again.")


def test_a_treated_gland_is_signed_without_a_category(update, directory):
    result = update(
        history="radiotherapy",
        reject=[11, 12, 14],
        scores={13: {"dwi": None}},
        sign_off=True,
        findings={"reader": "B"},
        reason="The history was missing.",
        dicom=False,
    )
    assert (result.signed_off, result.pirads) == (True, None)
    assert read_impression(directory).startswith(
        "After radiotherapy, so no PI-RADS category is given.\nLesion 13"
    )
    assert not re.search("withheld|not assessed", read_pages(directory)[0])
    assert [row["name"] for row in read_targets(directory)] == ["Lesion 13 left mid PZpl"]


@pytest.mark.parametrize(
    ("category", "pi_qual", "expected"),
    [
        (2, 2, r"PI-RADS 2 \(low .*\)\. No suspicious lesion\."),
        (3, 2, r"PI-RADS 3 \(intermediate .*\)\. No focal lesion\."),
        (None, 1, r"No PI-RADS .* in what could be assessed\.\n.*PI-QUAL 1.* does not rule out cancer .*"),
    ],
)
def test_a_read_without_lesions_says_so_plainly(update, directory, category, pi_qual, expected):
    findings = {"reader": "B", "t_stage": None, "left_bundle": None, "pi_qual": pi_qual}
    update(reject=list(LESIONS), pirads=category, findings=findings, sign_off=True, reason="x", dicom=False)
    assert re.fullmatch(expected, read_impression(directory))
    assert re.match("No target. .*No (suspicious|focal) lesion", read_targets(directory)[0]["name"])


@pytest.mark.parametrize(
    ("history", "category", "entries", "expected"),
    [
        ("untreated", 1, {"bone": "present"}, "Suspicious bone lesions: present."),
        ("radiotherapy", None, {"t_stage": "T4"}, "Stage on MRI: T4"),
        ("prostatectomy", None, {"text": "Recurrence at the anastomosis."}, "See the reader's comment."),
    ],
)
def test_a_positive_read_without_lesions_is_not_worded_as_negative(
    update, directory, history, category, entries, expected
):
    findings = {"reader": "B", "t_stage": None, "left_bundle": None} | entries
    fields = {"history": history, "pirads": category, "findings": findings}
    update(reject=list(LESIONS), sign_off=True, reason="x", dicom=False, **fields)
    for text in (read_impression(directory), read_targets(directory)[0]["name"]):
        assert expected in text and "No suspicious lesion" not in text


def test_a_copy_without_identity_drops_typed_texts_and_keeps_picked_ones(update, tmp_path):
    update(no_identity=True, copy_to=tmp_path / "copy")
    assert find_files_containing(tmp_path / "copy", ["Seldom"]) == []
    assert "Targeted biopsy." in read_pages(tmp_path / "copy")[0]

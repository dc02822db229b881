"""The manual's commands, run as they are written, on synthetic data under the names that it uses."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import SimpleITK as sitk
import typer
from pcadetect.cli.main import app
from pcadetect.datasets.synthetic import write_synthetic_study
from pcadetect.request import Request
from PIL import Image
from pynetdicom import AE, AllStoragePresentationContexts, evt
from result_directories import SIGN_OFF, read_json
from slide_images import draw_tissue, write_svs
from small_cohort import write_cohort
from studies import read_voxels
from typer.testing import CliRunner

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "monai_bundle/docs/README.md"]
ONLY_PARSED = (
    r"\$|download|--paper|train pradhc|--scheduler|predict model|evaluate my-detector|site-model"
    r"|my-histology|my-nuclei"
)
"""These need a real data set, the network, or many minutes. Other tests run equivalent commands."""


def extract_commands(page):
    for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text(encoding="utf-8")):
        for line in block.replace("\\\n", " ").splitlines():
            if match := re.match(r"(?:\.venv/bin/|torchrun .* -m )?pcadetect (.*)", line):
                yield match[1]


def enter_scores(page, reading_path):
    """Merge the JSON example of `page` into `reading_path`, as the reader does before signing."""
    (example,) = re.findall(r"(?s)```json\n(.*?)```", page.read_text(encoding="utf-8"))
    reading_path.write_text(json.dumps(json.loads(reading_path.read_bytes()) | json.loads(example)))


@pytest.fixture(scope="module")
def input_directory(analyser, demo_study, demo_result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    shutil.copytree(demo_study, directory / "study")
    shutil.copytree(demo_study, directory / "archive" / "one")
    for path in write_synthetic_study(directory / "earlier-study", seed=1).iterdir():
        path.write_bytes(path.read_bytes().replace(b"20000101", b"19990101"))
    signed = shutil.copytree(demo_result, directory / "reads" / "one")
    first_id, *other_ids = (lesion["id"] for lesion in read_json(signed / "result.json")["lesions"])
    review = {"accept": [first_id], "reject": other_ids, "scores": {first_id: SIGN_OFF["scores"][1]}}
    analyser.run(Request(output_dir=signed, update=True, **SIGN_OFF | review))
    (directory / "biopsies.csv").write_text("MRN,Biopsy date,Gleason score\nSYNTHETIC,2000-01-20,3+4\n")
    files = {"t2": "t2", "adc": "adc", "b1400": "hbv", "lesions": "lesions.seg", "gland": "zones.seg"}
    for name, source in files.items():
        sitk.WriteImage(
            image := sitk.ReadImage(demo_result / f"{source}.nrrd"), directory / f"{name}.nii.gz", True, 1
        )
    volumes = [
        sitk.GetImageFromArray(
            read_voxels(demo_result / "hbv.nrrd")
            * np.exp((1400 - b) * 1e-6 * read_voxels(demo_result / "adc.nrrd"))
        )
        for b in (50, 800)
    ]
    for volume in volumes:
        volume.CopyInformation(image)
    sitk.WriteImage(sitk.JoinSeries(volumes), directory / "dwi.nii.gz", True, 1)
    (directory / "dwi.bval").write_text("50 800")

    for name, seed in (("test", 1), ("cohort", 0)):
        lines = (
            write_cohort(directory / name, seed=seed)
            .read_text()
            .replace(",man-", f",{name}/man-")
            .splitlines()
        )
        rows = [
            row | {"centre": "north" if index < 12 else "south"}
            for index, row in enumerate(csv.DictReader(lines))
        ]
        with (directory / f"{name}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])
    shutil.copy(directory / "test.csv", directory / "new.csv")
    book = openpyxl.Workbook()
    for row in [
        ("risk", "age", "smoker", "weight"),
        *((int(n > 20), 50 + n, n % 2, 70 + n % 7) for n in range(40)),
    ]:
        book.active.append(row)
    book.save(directory / "table.xlsx")
    write_svs(directory / "biopsy.svs", pixels := draw_tissue()[0])
    Image.fromarray(pixels).save(directory / "tile.png")
    return directory


@pytest.fixture(scope="module")
def pacs():
    server = AE("PACS")
    server.supported_contexts = AllStoragePresentationContexts
    running = server.start_server(
        ("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, lambda event: 0)]
    )
    yield f"--host 127.0.0.1 --port {running.server_address[1]}"
    server.shutdown()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_of_a_page_work_in_their_order(
    page, input_directory, pacs, analyser, tmp_path, monkeypatch
):
    for path in input_directory.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pcadetect.startup.load_analyser", lambda device: analyser)
    for line in extract_commands(page):
        name, *arguments = shlex.split(re.sub(r"--host \S+ --port \d+", pacs, line), comments=True)
        if "--sign-off" in arguments:
            enter_scores(page, Path(arguments[0], "reading.json"))
        if re.search(ONLY_PARSED, line):
            typer.main.get_command(app).commands[name].make_context(name, arguments)
        else:
            result = CliRunner().invoke(app, [name, *arguments], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
    for code in re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8")):
        exec(code, {})


def test_the_manual_has_an_example_of_every_command_and_no_dead_link():
    documented = {line.split()[0] for page in PAGES for line in extract_commands(page)}
    assert documented == typer.main.get_command(app).commands.keys() - {"worker", "demo"}
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
                assert anchor in [
                    re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
                ]

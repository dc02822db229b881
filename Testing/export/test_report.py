import re
import shutil

import pytest
import slicerio
from pcadetect.request import Request
from pcadetect.storage.stored import StoredResult


def read_report(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


def test_the_report_stands_alone_and_says_once_what_it_is(demo_result):
    report = read_report(demo_result)
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)"', report))
    assert report.count("Not a medical device") == 1
    assert "Synthetic study" in report


def test_an_experimental_prediction_is_in_the_report_only_when_asked_for(analyser, demo_result, tmp_path):
    result_directory = shutil.copytree(demo_result, tmp_path / "out")
    assert "Experimental" not in read_report(result_directory)
    analyser.run(Request(output_dir=result_directory, update=True, experimental=True))
    assert "Experimental" in read_report(result_directory)


@pytest.mark.slow
def test_a_name_stays_text_and_survives_an_update(analyser, demo_result, tmp_path):
    result_directory, name = shutil.copytree(demo_result, tmp_path / "out"), '<b>Имя</b> & "{{ 7 }}"'
    analyser.run(Request(output_dir=result_directory, update=True, patient_name=name))
    analyser.run(Request(output_dir=result_directory, update=True))
    assert "<b>Имя" not in read_report(result_directory)
    assert StoredResult(result_directory).load_identity().identity.name == name


def test_an_independent_reader_finds_names_and_terminology_in_the_masks(demo_result):
    segments = [
        (segment["labelValue"], segment["name"], segment["terminology"]["type"][1])
        for name in ("zones", "lesions")
        for segment in slicerio.read_segmentation(str(demo_result / f"{name}.seg.nrrd"))["segments"]
    ]
    assert segments == [
        (1, "Peripheral zone", "279706003"),
        (2, "Transition zone", "399384005"),
        (1, "Lesion 1", "52988006"),
    ]

"""A dynamic series is read in time order, in each form that scanners write it."""

import copy

import numpy as np
import pytest
from imaging.exams import create_small_exam, create_uid, set_pixels
from imaging.vendors import convert_to_enhanced, create_dataset
from pcadetect.imaging.reader import read_study
from pcadetect.request import Source
from pydicom.uid import ImplicitVRLittleEndian, RLELossless

SECONDS = [0, 4, 8, 12.5, 17, 30]
FILE_ORDER = [3, 0, 5, 1, 4, 2]
"""Neither file names, series numbers nor instance numbers follow the time."""
PHASES = [f"phase{index}" for index in FILE_ORDER]


def format_time(seconds, start=10 * 3600 + 50):
    minutes, second = divmod(start + seconds, 60)
    return f"{int(minutes // 60) % 24:02}{int(minutes % 60):02}{second:06.3f}"


@pytest.fixture
def exam(tmp_path):
    """One series for each time point. Slice k of time point t has the value 100 t + k."""
    exam = create_small_exam(tmp_path)
    for number, (role, index) in enumerate(zip(PHASES, FILE_ORDER, strict=True), start=30):
        exam.add(role, exam["dynamic"], number, AcquisitionTime=format_time(SECONDS[index]), FlipAngle=14)
        for slice_index, image in enumerate(exam[role]):
            set_pixels(image, np.full((20, 16), 100 * index + slice_index))
    exam.drop("dynamic")
    return exam


def merge_into_one_series(exam):
    exam.set(*PHASES, SeriesInstanceUID=create_uid("dynamic"), SeriesNumber=30, SeriesTime="100000")


def state_trigger_times_only(exam):
    merge_into_one_series(exam)
    for role, index in zip(PHASES, FILE_ORDER, strict=True):
        exam.set(role, AcquisitionTime="100000", TriggerTime=1000 * SECONDS[index])


def state_series_times_only(exam):
    for role, index in zip(PHASES, FILE_ORDER, strict=True):
        exam.set(role, AcquisitionTime=None, SeriesTime=format_time(SECONDS[index]))


def cross_midnight(exam):
    for role, index in zip(PHASES, FILE_ORDER, strict=True):
        exam.set(role, AcquisitionTime=format_time(SECONDS[index], start=24 * 3600 - 10))


def name_each_phase(exam):
    for role, index in zip(PHASES, FILE_ORDER, strict=True):
        exam.set(role, SeriesDescription=f"twist_TT={SECONDS[index]}s")


def store_as_frames(exam):
    times = [image.AcquisitionTime for image in exam.images(*PHASES)]
    exam.series["dynamic"] = exam.images(*PHASES)
    exam.drop(*PHASES)
    convert_to_enhanced(exam)
    groups = exam["dynamic"][0].PerFrameFunctionalGroupsSequence
    for group, index in zip(groups, np.random.default_rng(0).permutation(len(times)), strict=True):
        group.FrameContentSequence = [create_dataset(FrameAcquisitionDateTime=f"20200102{times[index]}+0100")]


def export_twice(exam):
    exam.series["copies"] = copy.deepcopy(exam["phase1"])


def add_flip_angle_map_and_subtractions(exam):
    exam.add("map", exam["phase0"], 50, FlipAngle=2, AcquisitionTime="095900")
    for number, role in enumerate([*PHASES, "phase0", "phase1"], start=60):
        image_type = ["DERIVED", "PRIMARY", "SUB"]
        exam.add(
            f"sub{number}", exam[role], number, ImageType=image_type, AcquisitionTime=format_time(number)
        )


def use_implicit_syntax(exam):
    for image in exam.images(*PHASES):
        image.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian


def compress_pixels(exam):
    for image in exam.images(*PHASES):
        image.compress(RLELossless)


def rescale_each_time_point(exam):
    for index, image in enumerate(exam.images("phase2", "phase4")):
        set_pixels(image, 2 * image.pixel_array + 2 * index)
        image.RescaleSlope, image.RescaleIntercept = 0.5, -index


def set_unused_bits(exam):
    for image in exam["phase1"]:
        set_pixels(image, image.pixel_array + 0x8000)


def read_with_dce(exam):
    return read_study(Source(**exam.source()), with_dce=True)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda exam: None,
        merge_into_one_series,
        state_trigger_times_only,
        state_series_times_only,
        cross_midnight,
        name_each_phase,
        store_as_frames,
        export_twice,
        add_flip_angle_map_and_subtractions,
        use_implicit_syntax,
        pytest.param(compress_pixels, marks=pytest.mark.slow),
        rescale_each_time_point,
        set_unused_bits,
    ],
)
def test_every_form_gives_the_same_volumes_in_time_order(exam, rewrite):
    corner = list(exam["phase0"][0].ImagePositionPatient)
    rewrite(exam)
    series = read_with_dce(exam).images["dce"]
    assert series.acquisition.seconds == SECONDS
    expected = 100 * np.arange(6)[:, None] + np.arange(6)
    assert np.array_equal(series.values, np.broadcast_to(expected[..., None, None], (6, 6, 20, 16)))
    assert series.grid.GetOrigin() == pytest.approx(corner, abs=1e-3)


def remove_times(exam):
    exam.set(*PHASES, AcquisitionTime=None, SeriesTime=None)


def remove_slice(exam):
    del exam["phase2"][3]


def truncate_file(exam):
    exam.save()
    path = exam.directory / "phase2/003.dcm"
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("damage", "code"),
    [(remove_times, "dce_untimed"), (remove_slice, "dce_incomplete"), (truncate_file, "dce_unreadable")],
)
def test_an_unusable_series_is_a_note_and_the_study_is_still_read(exam, damage, code):
    damage(exam)
    study = read_with_dce(exam)
    assert set(study.images) == {"t2", "adc", "hbv"}
    assert [note.code for note in study.notes] == [code]


def test_images_from_before_and_after_the_injection_are_no_dynamic_series(exam):
    exam.drop(*PHASES[2:])
    study = read_with_dce(exam)
    assert "dce" not in study.images and not study.notes

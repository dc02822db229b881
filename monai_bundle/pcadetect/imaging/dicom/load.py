"""Opens a DICOM study, and loads the series that were selected."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pcadetect.contract.notices import Notice, create_notice
from pcadetect.errors import InputError
from pcadetect.imaging.acquired import AcquiredImages, Volume
from pcadetect.imaging.dicom.files import open_study_files
from pcadetect.imaging.dicom.origin import list_image_numbers, read_origin
from pcadetect.imaging.dicom.pixels import Decoder, Scale
from pcadetect.imaging.dicom.rules import read_rules
from pcadetect.imaging.dicom.selection import SeriesSelection, WeightedImage, select_series
from pcadetect.imaging.dicom.series import index_series, select_study
from pcadetect.imaging.dicom.stack import compute_slice_grid, stack_frames
from pcadetect.imaging.dicom.subseries import SubSeries
from pcadetect.request import Source

SYNTHETIC_MANUFACTURER = "PcaDetection synthetic"


@contextmanager
def open_series_selection(source: Source) -> Iterator[SeriesSelection]:
    """Select among the series of `source`. Their files are readable until the context exits."""
    rules = read_rules(source.rules)
    with open_study_files([source.study] if source.study else source.files) as files:
        all_series = index_series(files)
        study = select_study(all_series, source.study_uid, _get_source_name(source))
        selection = select_series(study, source, rules)
        if len(study) < len(all_series) and not source.study_uid:
            selection.notes.append(create_notice("other_study_ignored"))
        if not (selection.sources or (selection.adc and selection.hbv)) and any(
            file.name.lower().endswith(".zip") for file in files
        ):
            selection.notes.append(create_notice("zip_files_ignored"))
        yield selection


def _get_source_name(source: Source) -> str:
    return str(source.study or "The list of files")


def load_selected_series(selection: SeriesSelection, source: Source) -> AcquiredImages:
    if selection.t2 is None:
        raise InputError(_create_missing_t2_notice(selection, source))
    series = selection.t2.series
    with Decoder() as decoder:
        acquired = AcquiredImages(
            t2=_load_volume(decoder, selection.t2),
            adc=_load_volume(decoder, selection.adc, scale="adc") if selection.adc else None,
            hbv=_load_volume(decoder, selection.hbv.subseries, selection.hbv) if selection.hbv else None,
            sources=[
                _load_volume(decoder, image.subseries, image, "comparable") for image in selection.sources
            ],
            identity=series.identity,
            origin=read_origin(selection.t2),
            age=series.age,
            synthetic=series.manufacturer == SYNTHETIC_MANUFACTURER,
            notes=list(selection.notes),
        )
    if selection.adc and acquired.adc:
        acquired.adc = replace(
            acquired.adc, source_b_values=_find_acquired_b_values(selection, selection.adc)
        )
    for subseries in dict.fromkeys(image.subseries for image in [selection.hbv, *selection.sources] if image):
        if subseries.is_b_from_name:
            acquired.notes.append(create_notice("b_value_from_name", series=subseries.series.label))
    if not (selection.sources or (selection.adc and selection.hbv)):
        acquired.notes += [
            create_notice("b_values_incomplete", series=subseries.series.label.capitalize())
            for subseries in selection.all_subseries
            if subseries.series_type.role == "dwi"
            and None in subseries.frames_by_b
            and selection.hbv != WeightedImage(subseries, None)
        ]
    return acquired


def _find_acquired_b_values(selection: SeriesSelection, adc: SubSeries) -> tuple[float, ...]:
    """Return the b-values of the multi-b series on the grid of `adc`, if there is exactly one such set."""
    b_value_sets = {
        tuple(sorted(b for b in subseries.frames_by_b if b is not None))
        for subseries in selection.all_subseries
        if subseries.series_type.role == "dwi"
        and len(subseries.frames_by_b) > 1
        and subseries.has_same_grid(adc)
    }
    b_values = b_value_sets.pop() if len(b_value_sets) == 1 else ()
    return b_values if len(b_values) > 1 else ()


def _create_missing_t2_notice(selection: SeriesSelection, source: Source) -> Notice:
    planes = sorted(
        {
            subseries.first_frame.plane or ""
            for subseries in selection.all_subseries
            if subseries.series_type.role == "t2"
        }
        - {"axial"}
    )
    geometry_error = ""
    try:  # Report geometry errors too, so that one new export can fix all of them.
        for _, subseries in selection.list_used_subseries():
            compute_slice_grid(subseries)
    except InputError as error:
        geometry_error = f"\n{error}"
    return create_notice(
        "axial_t2_missing",
        source=_get_source_name(source),
        other_planes=f", only {' and '.join(planes)}" if planes else "",
        geometry_error=geometry_error,
    )


def _load_volume(
    decoder: Decoder, subseries: SubSeries, weighted: WeightedImage | None = None, scale: Scale = "signal"
) -> Volume:
    return Volume(
        image=stack_frames(subseries, decoder, weighted.frames if weighted else None, scale),
        name=f"{subseries.series.label} ({subseries.first_frame.file.name} and others)",
        series_number=subseries.series.number,
        thickness_mm=subseries.first_frame.thickness,
        b=weighted.b if weighted else None,
        image_numbers=None if weighted else list_image_numbers(subseries),
    )

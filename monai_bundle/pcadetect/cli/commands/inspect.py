"""`pcadetect inspect`: which series a study has, which would be used, and why."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pcadetect.cli import options
from pcadetect.cli.model_options import replace_control_characters

if TYPE_CHECKING:
    from rich.table import Table

    from pcadetect.imaging.dicom.selection import SeriesSelection
    from pcadetect.imaging.dicom.series import Series


def inspect(
    study: Annotated[Path, typer.Argument(help="A DICOM folder or zip.")],
    study_uid: options.StudyUid = None,
    t2_series: options.Series = None,
    adc_series: options.Series = None,
    hbv_series: options.Series = None,
    dwi_series: options.Series = None,
    high_b: options.HighB = None,
    rules: options.Rules = None,
    uids: Annotated[bool, typer.Option("--uids", help="List each series' UID too.")] = False,
) -> None:
    """List a study's series, which were chosen and why."""
    from rich.console import Console

    from pcadetect.imaging.dicom.load import load_selected_series, open_series_selection
    from pcadetect.imaging.dicom.rules import read_rules
    from pcadetect.imaging.dynamic.series import DynamicSeriesError, find_dynamic_series
    from pcadetect.imaging.reader import assemble_study
    from pcadetect.request import Source

    source = Source.checked(
        study=study,
        study_uid=study_uid,
        t2_series=t2_series,
        adc_series=adc_series,
        hbv_series=hbv_series,
        dwi_series=dwi_series,
        high_b=high_b,
        rules=rules,
    )
    console = Console(markup=False, emoji=False, highlight=False)
    with open_series_selection(source) as selection:
        dynamic_series, dynamic_notes = [], []
        try:
            if dynamic := find_dynamic_series(selection.all_subseries, read_rules(source.rules)):
                dynamic_series = dynamic.all_series
        except DynamicSeriesError as error:
            dynamic_notes.append(error.notice)
        console.print(_build_series_table(selection, dynamic_series))
        for series in dict.fromkeys(subseries.series for subseries in selection.all_subseries if uids):
            console.print(
                f"{series.label.capitalize()}: {replace_control_characters(series.uid)}", soft_wrap=True
            )
        # Some errors show only in pixel data. Load it, so that `inspect` rejects what `run` would.
        for note in assemble_study(load_selected_series(selection, source), source).notes + dynamic_notes:
            console.print(note.format_text())


def _build_series_table(selection: "SeriesSelection", dynamic_series: "list[Series]") -> "Table":
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for header in ("Series", "Description", "Files", "Plane", "b", "Used as", "Why"):
        table.add_column(
            header, overflow="fold", justify="right" if header in ("Series", "Files") else "left"
        )
    for subseries in selection.all_subseries:
        roles = [role for role, used in selection.list_used_subseries() if used is subseries]
        if subseries.series in dynamic_series:
            roles.append("DCE")
        is_whole_series = sum(other.series is subseries.series for other in selection.all_subseries) == 1
        b_values = (
            sorted(subseries.frames_by_b, key=lambda b: b or 0)
            if subseries.series_type.role in ("dwi", "computed")
            else []
        )
        table.add_row(
            "" if subseries.series.number is None else str(subseries.series.number),
            replace_control_characters(subseries.first_frame.name),
            str(
                len(subseries.series.files if is_whole_series else {frame.file for frame in subseries.frames})
            ),
            subseries.first_frame.plane,
            " ".join("?" if b is None else f"{b:g}" for b in b_values),
            ", ".join(roles),
            selection.get_reason(subseries),
            style="bold" if roles else None,
        )
    return table

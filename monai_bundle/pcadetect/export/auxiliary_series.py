"""A study's auxiliary series, as NRRD files for a viewer."""

from pathlib import Path
from typing import Any

from pcadetect.errors import InputError
from pcadetect.imaging.auxiliary_series import find_auxiliary_series
from pcadetect.imaging.dicom.load import load_selected_series, open_series_selection
from pcadetect.imaging.dicom.rules import read_rules
from pcadetect.imaging.image_io import write_image
from pcadetect.imaging.reader import assemble_study
from pcadetect.request import Source


def write_auxiliary_series(
    source: Source, t2_sha256: str, output_directory: Path
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return each series' title, plane and files, and an error message for each unreadable series."""
    written_series, errors = [], []
    with open_series_selection(source) as selection:
        if assemble_study(load_selected_series(selection, source), source).inputs["t2"].sha256 != t2_sha256:
            raise InputError(
                "The images there are no longer those that were analysed. Choose the study again."
            )
        for number, series in enumerate(find_auxiliary_series(selection, read_rules(source.rules))):
            try:
                volumes = series.load_volumes()
            except InputError as error:
                errors.append(f"{series.title} was left out. {error}")
                continue
            files = [output_directory / f"{number}-{index}.nrrd" for index in range(len(volumes))]
            for volume, file in zip(volumes, files, strict=True):
                write_image(volume, file)
            written_series.append(
                {
                    "title": series.title,
                    "plane": series.all_subseries[0].first_frame.plane,
                    "files": list(map(str, files)),
                }
            )
    return written_series, errors

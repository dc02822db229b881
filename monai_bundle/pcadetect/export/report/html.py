"""`report.html`. It adds each slice's score and the radiomics table to the appendix."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import SimpleITK as sitk
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pcadetect.export.context import ExportContext
from pcadetect.export.report.document import Figure, Figures, Paragraph, Report, Section, Table
from pcadetect.export.report.key_images import KeyImages
from pcadetect.findings.result import ModelInfo


def render_html(report: Report, extra_sections: Sequence[Section]) -> str:
    template = _create_environment().get_template("report.html.j2")
    return template.render(report=report, extra_sections=extra_sections) + "\n"


def build_slice_sections(
    context: ExportContext,
    models: Mapping[str, ModelInfo],
    key_images: KeyImages,
    maps: Mapping[str, sitk.Image],
) -> Iterator[Section]:
    lesion_slices = {lesion.id: lesion.measured_on.slice for lesion in context.lesions if lesion.measured_on}
    for series in context.result.slice_scores:
        if model := models.get(series.model):
            template = _create_environment().get_template("slice_scores.svg.j2")
            chart = Figure(
                f"Score against slice{'; red numbers are lesions' if lesion_slices else ''}",
                template.render(slices=series.slices, lesion_slices=lesion_slices).encode(),
            )
            note = (
                "A second network scores each slice, counted from the feet. The scores are not "
                "probabilities, and low ones do not rule out cancer. Orange is roughly where a score comes "
                "from. It is scaled to this study's maximum, so it also appears where no score is high. "
                f"Its accuracy, which may not hold for all the slices of a study: {model.performance}"
            )
            yield Section(
                f"{'Experimental: ' if model.experimental else ''}Each slice, by {series.label}",
                [Figures([chart, *key_images.render_heatmaps(series, maps)]), Paragraph(note, "note")],
            )


def build_radiomics_sections(rows: Sequence[Mapping[str, Any]]) -> Iterator[Section]:
    def format_cell(value: object) -> str:
        return "–" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)

    if rows:
        cells = [list(map(format_cell, row.values())) for row in rows]
        yield Section("Radiomics", [Table(list(rows[0]), cells)])


@cache
def _create_environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment

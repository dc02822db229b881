"""The report's section on dynamic contrast enhancement: each lesion's curve and early subtraction."""

import numpy as np
import SimpleITK as sitk

from pcadetect.contract import enhancement as texts
from pcadetect.export.context import ExportContext
from pcadetect.export.line_chart import Line, draw_line_chart
from pcadetect.export.report.document import Block, Figure, Figures, Paragraph, Section, Table
from pcadetect.export.report.key_images import MAX_ILLUSTRATED_LESIONS
from pcadetect.export.report.slice_images import SliceRenderer
from pcadetect.findings.enhancement_schema import DynamicScan, LesionEnhancement
from pcadetect.imaging.geometry import resample_image

_LESION_COLOUR, _REFERENCE_COLOUR = "#c8321e", "#1f6fb2"


def build_enhancement_section(context: ExportContext) -> Section | None:
    if not (scan := context.result.dce):
        return None
    renderer = _SubtractionRenderer(context, context.subtraction) if context.subtraction is not None else None
    rows, figures = [], []
    for index, lesion in enumerate(context.lesions):
        if not (curves := lesion.enhancement):
            rows.append([f"Lesion {lesion.id}", "not measured", "", "", ""])
            continue
        rows.append([f"Lesion {lesion.id}", *texts.format_curve_metrics(curves.lesion_metrics.model_dump())])
        label = f"{texts.REFERENCE_LABELS[curves.reference_zone]} at lesion {lesion.id}"
        rows.append([label, *texts.format_curve_metrics(curves.reference_metrics.model_dump())])
        if index < MAX_ILLUSTRATED_LESIONS:
            figures.append(Figure(f"Lesion {lesion.id}: enhancement", _draw_curves(curves)))
            if renderer and lesion.measured_on:
                image = renderer.render_slice(lesion.measured_on.slice - 1, lesion.id)
                figures.append(Figure(f"Lesion {lesion.id}: early subtraction", image))
    if renderer and not context.lesions:
        slices = np.flatnonzero(context.gland.any(axis=(1, 2))).tolist()
        figures.append(
            Figure("Mid gland: early subtraction", renderer.render_slice(slices[len(slices) // 2]))
        )
    blocks: list[Block] = [Paragraph(_describe_scan(scan))]
    if rows:
        blocks += [Table(["Region", *texts.CURVE_HEADINGS], rows), Paragraph(texts.CURVE_CAPTION, "note")]
    if figures:
        blocks.append(Figures(figures, column_count=4))
    return Section("Dynamic contrast enhancement", blocks)


def _describe_scan(scan: DynamicScan) -> str:
    seconds = scan.acquisition.seconds
    distance_mm = max(scan.movement_mm)
    movement = "under 1 mm" if distance_mm < 1 else f"up to {distance_mm:.1f} mm, corrected"
    text = f"{len(seconds)} time points over {seconds[-1]:.0f} s. Movement of the pelvis: {movement}."
    if scan.subtraction_s is None:
        return f"{text} The gland does not enhance, so the series says nothing about a lesion."
    span = " to ".join(dict.fromkeys(f"{value:.0f}" for value in scan.subtraction_s))
    return f"{text} Early subtraction: {span} s."


def _draw_curves(curves: LesionEnhancement) -> bytes:
    lesion = texts.convert_to_percent(curves.lesion, curves.lesion_metrics.baseline)
    reference = texts.convert_to_percent(curves.reference, curves.reference_metrics.baseline)
    lines = [
        Line("Lesion", curves.seconds, lesion, _LESION_COLOUR),
        Line(
            texts.REFERENCE_LABELS[curves.reference_zone], curves.seconds, reference, _REFERENCE_COLOUR, True
        ),
    ]
    return draw_line_chart(lines, "Seconds", "% above baseline")


class _SubtractionRenderer:
    def __init__(self, context: ExportContext, subtraction: sitk.Image) -> None:
        self._context, self._subtraction = context, subtraction
        self._labels = sitk.GetArrayViewFromImage(context.labels)
        self._renderer = SliceRenderer(context.study.t2, context.gland | (self._labels > 0))
        gland = sitk.GetArrayFromImage(resample_image(context.zones, subtraction, is_label_map=True)) > 0
        values = sitk.GetArrayViewFromImage(subtraction)
        self._window = 0.0, 1.2 * float(np.percentile(values[gland] if gland.any() else values, 99.5))

    def render_slice(self, slice_index: int, lesion_id: int | None = None) -> bytes:
        grid = self._context.zones[:, :, slice_index : slice_index + 1]
        section = sitk.GetArrayFromImage(resample_image(self._subtraction, grid))[0]
        masks = {"lesion": self._labels[slice_index] == lesion_id} if lesion_id else {}
        return self._renderer.render_slice(section, self._window, masks)

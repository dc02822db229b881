"""The comparison's figures: acquired slices of both studies at one scale, and trends over time."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk

from pcadetect.contract import layout
from pcadetect.contract.priors import DAYS_PER_MONTH, QUANTITIES, format_prior_role
from pcadetect.export.context import ExportContext
from pcadetect.export.line_chart import Line, draw_line_chart
from pcadetect.export.report.document import Figure
from pcadetect.export.report.slice_images import SliceRenderer
from pcadetect.findings.comparison import Match, PriorComparison, StudySummary
from pcadetect.findings.priors.changes import combine_lesions
from pcadetect.imaging.geometry import resample_image
from pcadetect.storage.priors import T2

MAX_ILLUSTRATED_MATCHES = 8
_LINE_COLOURS = ("#c8321e", "#1f6fb2", "#00845f", "#b06c00", "#8e44ad", "#555555")


class _StudyView:
    """One study's T2 and ADC map. The prior is not resampled across slices, which would blur it."""

    def __init__(self, t2: sitk.Image, adc: sitk.Image | None, labels: sitk.Image, zones: sitk.Image) -> None:
        self.t2, self.adc, self.labels = t2, adc, sitk.GetArrayViewFromImage(labels)
        self.region = (sitk.GetArrayViewFromImage(zones) > 0) | (self.labels > 0)
        self.renderer = SliceRenderer(t2, self.region)

    def find_slice(self, mask: np.ndarray, point: np.ndarray) -> int | None:
        """Return the slice with most of `mask` or, if that is empty, the one through the LPS `point`."""
        if mask.any():
            return int(np.count_nonzero(mask, axis=(1, 2)).argmax())
        index = self.t2.TransformPhysicalPointToIndex(point[:3].tolist())[2]
        return index if 0 <= index < len(mask) else None

    def render_slice(
        self, image: sitk.Image, window: tuple[float, float], index: int, masks: Mapping[str, np.ndarray]
    ) -> bytes:
        section = sitk.GetArrayFromImage(resample_image(image, self.t2[:, :, index : index + 1]))[0]
        return self.renderer.render_slice(
            section, window, {name: mask[index] for name, mask in masks.items()}
        )


def render_matches(context: ExportContext, comparison_index: int) -> list[Figure]:
    """Return, for each match with one prior, its T2 and the current one, then both ADC maps."""
    comparison, images = context.result.priors[comparison_index], context.priors[comparison_index].images
    role = format_prior_role(comparison_index, len(context.priors)).removesuffix(" study").capitalize()
    adc = None if context.result.diffusion_problem else context.study.adc
    current = _StudyView(context.study.t2, adc, context.labels, context.zones)
    prior = _StudyView(images[T2], images.get("adc.nrrd"), images[layout.LESIONS], images[layout.ZONES])
    width_mm = max(view.renderer.width_mm for view in (prior, current))
    for view in (prior, current):
        view.renderer = SliceRenderer(view.t2, view.region, min_width_mm=width_mm)
    sequences = {"T2": [(view.t2, view.renderer.compute_window(view.t2, 1.1)) for view in (prior, current)]}
    if prior.adc is not None and adc is not None:
        window = current.renderer.compute_adc_window(adc)
        sequences["ADC"] = [(prior.adc, window), (adc, window)]

    registered = sitk.GetArrayViewFromImage(context.registered_labels[comparison.key])
    centres = {lesion.id: lesion.center_lps_mm for lesion in context.result.lesions}
    matches = [
        match
        for match in comparison.matches
        if (match.ids and match.prior_ids) or not comparison.registration.problem
    ]
    figures = []
    for match in matches[:MAX_ILLUSTRATED_MATCHES]:
        prior_mask = np.isin(prior.labels, match.prior_ids)
        mask = np.isin(current.labels, match.ids) if match.ids else np.isin(registered, match.prior_ids)
        if not mask.any():
            continue
        point = np.array([*(centres[match.ids[0]] if match.ids else (0, 0, 0)), 1])
        prior_index = prior.find_slice(prior_mask, comparison.registration.rigid_matrix @ point)
        if prior_index is None or (index := current.find_slice(mask, point)) is None:
            continue
        prior_caption, caption = _write_captions(match, role.lower())
        for name, (prior_image, image) in sequences.items():
            figures += [
                Figure(
                    f"{role} {name}: {prior_caption}",
                    prior.render_slice(*prior_image, prior_index, {"lesion": prior_mask}),
                ),
                Figure(
                    f"Current {name}: {caption}",
                    current.render_slice(*image, index, {"lesion" if match.ids else "PZ": mask}),
                ),
            ]
    return figures


def _write_captions(match: Match, role: str) -> tuple[str, str]:
    prior_ids, ids = (" and ".join(map(str, ids)) for ids in (match.prior_ids, match.ids))
    return (
        f"its lesion {prior_ids}" if prior_ids else f"level of lesion {ids}",
        f"lesion {ids}" if ids else f"site of {role} lesion {prior_ids}",
    )


def draw_trends(comparisons: Sequence[PriorComparison], study: StudySummary) -> list[Figure]:
    """Plot each quantity that two studies have, against time or, without dates, the studies' order."""
    days = [*(comparison.interval_days for comparison in comparisons), 0]
    times, time_label = [*map(float, range(len(days)))], "Studies since baseline"
    if all(value is not None for value in days) and days[0]:
        times, time_label = (
            [(days[0] - (value or 0)) / DAYS_PER_MONTH for value in days],
            "Months since baseline",
        )
    studies = [*(comparison.study for comparison in comparisons), study]
    matches = [match for match in comparisons[-1].matches if match.ids][:MAX_ILLUSTRATED_MATCHES]
    series_by_quantity = {
        name: {
            f"Lesion {' and '.join(map(str, match.ids))}": _trace_lesions(name, match.ids, comparisons, study)
            for match in matches
        }
        for name in ("volume_ml", "adc_mean")
    } | {
        name: {QUANTITIES[name][0]: [getattr(item, name) for item in studies]} for name in ("psa", "gland_ml")
    }
    figures = []
    for name, series in series_by_quantity.items():
        lines = []
        for (label, values), colour in zip(series.items(), itertools.cycle(_LINE_COLOURS)):
            points = [(time, value) for time, value in zip(times, values, strict=True) if value is not None]
            if len(points) > 1:
                lines.append(
                    Line(label, [time for time, _ in points], [value for _, value in points], colour)
                )
        if lines:
            title, unit, _ = QUANTITIES[name]
            figures.append(Figure(f"Trend: {title}", draw_line_chart(lines, time_label, unit)))
    return figures


def _trace_lesions(
    name: str, ids: list[int], comparisons: Sequence[PriorComparison], study: StudySummary
) -> list[float | None]:
    """Return the quantity `name` of the lesions `ids` in each study. A new one had a volume of 0.

    A prior's lesion that other current lesions continue too has no value, since `ids` are only a part of it.
    """
    values = []
    for comparison in comparisons:
        matches = [match for match in comparison.matches if {*match.ids} & {*ids}]
        prior_ids = [prior_id for match in matches for prior_id in match.prior_ids]
        was_absent = name == "volume_ml" and all(match.status == "new" for match in matches)
        if any({*match.ids} - {*ids} for match in matches):
            prior_ids = []
        values.append(0.0 if was_absent else combine_lesions(comparison.study, prior_ids)[name])
    return [*values, combine_lesions(study, ids)[name]]

"""`gallery.html`: the worst segmentations, the missed cancers and the most confident false lesions."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
import SimpleITK as sitk
from markupsafe import Markup
from matplotlib.figure import Figure

from pcadetect.datasets.cohort import Case
from pcadetect.evaluation.page import Section, write_page
from pcadetect.imaging.geometry import compute_bounding_box, create_image_like, reorient_image
from pcadetect.storage.stored import StoredResult
from pcadetect.validation.metrics import ScoredStudy
from pcadetect.validation.references import label_components
from pcadetect.validation.study_scores import StudyMasks, compute_best_iou, read_study_masks

GALLERY = "gallery.html"
_STUDIES_PER_SECTION = 5
_MARGIN_MM = 12
_TITLE_BY_SEQUENCE = {"t2": "T2", "adc": "ADC", "hbv": "High b"}
_REFERENCE_COLOUR, _DELIVERED_COLOUR = "#00d5ff", "#ff9d00"


def write_gallery(
    directory: Path, studies: Sequence[ScoredStudy], result_directories: Mapping[Case, Path]
) -> None:
    """Write the page into `directory`. Its links are relative to the parent of the batch's directory."""

    def build_row(study: ScoredStudy, error_type: str, text: str) -> dict[str, str]:
        path = result_directories[study.case]
        link = Markup('<a href="./{}/{}/report.html">{}</a>')
        picture = base64.b64encode(_render_error(study, StoredResult(path), error_type)).decode()
        return {
            "Case": link.format(path.parent.name, quote(path.name), study.case.case),
            "Error": text,
            "Slice": Markup('<img alt="{}" style="width: 48rem" src="data:image/png;base64,{}">').format(
                text, picture
            ),
        }

    delivered = [study for study in studies if study.score.result_status]
    assessed = [study for study in delivered if not study.score.has_failed]
    segmented = sorted(
        (study for study in delivered if "gland" in study.score.regions),
        key=lambda study: study.score.regions["gland"].dice,
    )
    missed = sorted(
        (study for study in assessed if study.score.miss_count), key=lambda study: study.score.score or 0
    )
    false = sorted(
        (study for study in assessed if _find_false_lesion(study)[1]),
        key=_find_false_lesion,
        reverse=True,
    )
    sections = [
        Section(
            "No assessment",
            "",
            [
                {"Case": case.case, "Cause": score.outcome.detail}
                for case, score in studies
                if score.has_failed
            ],
        ),
        Section(
            "Missed cancers",
            f"Studies with one: {len(missed)}. The lowest patient score comes first.",
            [
                build_row(study, "missed", f"{study.score.miss_count} of {study.score.cancer_count} missed")
                for study in missed[:_STUDIES_PER_SECTION]
            ],
        ),
        Section(
            "False lesions",
            f"Studies with one: {len(false)}. The highest probability comes first.",
            [
                build_row(study, "false", "{:.0%} for lesion {}".format(*_find_false_lesion(study)))
                for study in false[:_STUDIES_PER_SECTION]
            ],
        ),
        Section(
            "Gland outlines",
            "The lowest Dice comes first, on the slice with the largest difference.",
            [
                build_row(study, "gland", f"Dice {study.score.regions['gland'].dice:.2f}")
                for study in segmented[:_STUDIES_PER_SECTION]
            ],
        ),
    ]
    legend = (
        "The reference is blue, and what the run delivered is orange. The patient's left is on the right."
    )
    write_page(
        directory,
        "The worst cases",
        [Section("Legend", legend), *(section for section in sections if section.rows)],
        GALLERY,
    )


def _find_false_lesion(study: ScoredStudy) -> tuple[float, int]:
    """Return the probability and the id of the most confident false lesion, or zeros."""
    lesions = (lesion for lesion in study.score.lesions if not lesion.is_cancer)
    return max(((lesion.probability, lesion.id) for lesion in lesions), default=(0.0, 0))


def _locate_error(study: ScoredStudy, masks: StudyMasks, error_type: str) -> np.ndarray:
    if error_type == "gland":
        difference = masks.delivered["gland"] ^ masks.reference["gland"]
        return difference if difference.any() else masks.reference["gland"]
    if error_type == "false":
        return masks.labels == _find_false_lesion(study)[1]
    if "lesions" not in masks.reference:
        return masks.delivered["gland"]
    candidates = label_components(masks.delivered["lesions"])[0]
    cancers, count = label_components(masks.reference["lesions"])
    return cancers == min(
        range(1, count + 1), key=lambda label: compute_best_iou(cancers == label, candidates)
    )


def _render_error(study: ScoredStudy, stored: StoredResult, error_type: str) -> bytes:
    masks = read_study_masks(study.case, stored)

    def to_lps(mask: np.ndarray) -> np.ndarray:
        return sitk.GetArrayFromImage(reorient_image(create_image_like(mask.astype(np.uint8), masks.t2))) > 0

    error, region = (
        to_lps(_locate_error(study, masks, error_type)),
        "gland" if error_type == "gland" else "lesions",
    )
    column_mm, row_mm, _ = reorient_image(masks.t2).GetSpacing()
    margin = (0, round(_MARGIN_MM / row_mm), round(_MARGIN_MM / column_mm))
    box = compute_bounding_box(error | to_lps(masks.delivered["gland"]), margin)
    window = (int(error.sum(axis=(1, 2)).argmax()), box[1], box[2])
    contours = [
        (to_lps(source[region])[window], colour, style)
        for source, colour, style in (
            (masks.reference, _REFERENCE_COLOUR, "solid"),
            (masks.delivered, _DELIVERED_COLOUR, "dashed"),
        )
        if region in source
    ]
    figure = Figure(figsize=(9, 3))
    sequences = [name for name in _TITLE_BY_SEQUENCE if name in stored.result.inputs]
    for index, name in enumerate(sequences, start=1):
        pixels = sitk.GetArrayFromImage(stored.read_overlay(f"{name}.nrrd"))[window]
        axes = figure.add_subplot(1, len(_TITLE_BY_SEQUENCE), index)
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=np.percentile(pixels, 99.8), aspect=row_mm / column_mm)
        for mask, colour, style in contours:
            if mask.any():
                axes.contour(mask, [0.5], colors=colour, linewidths=1.2, linestyles=style)
        axes.set_title(f"{_TITLE_BY_SEQUENCE[name]}, slice {window[0] + 1}", fontsize=10)
        axes.set_axis_off()
    figure.subplots_adjust(0, 0, 1, 0.91, wspace=0.02)
    figure.savefig(stream := io.BytesIO(), format="png", dpi=90)
    return stream.getvalue()

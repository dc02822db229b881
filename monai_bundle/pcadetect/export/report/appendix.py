"""The appendix: every model output, beside the model's accuracy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pcadetect.contract.display import format_percent
from pcadetect.export.context import ExportContext
from pcadetect.export.report.document import Block, Facts, Paragraph, Section, Table
from pcadetect.findings.result import ModelInfo, Prediction, Result

_SCORE_LABEL = "Patient score (0 to 1; not a risk)"
_MODEL_NOTICE_CODES = {
    "candidates_omitted",
    "clinical_pirads_missing",
    "feature_maps_failed",
    "gpu_out_of_memory",
    "high_b_extrapolated",
    "history_missing",
    "lesion_outside_gland",
    "prediction_failed",
    "psa_missing",
    "significance_model_mismatch",
}
"""Of the notices that bear only on model outputs."""


class Warnings(NamedTuple):
    """`Result.warnings`, by the part of the report that shows them."""

    clinical: list[str]
    technical: list[str]
    model: list[str]


def split_warnings(result: Result) -> Warnings:
    """A text without a notice, or with any other warning's code, stays on page 1."""
    warnings, notices = Warnings([], [], []), {notice.format_text(): notice for notice in result.notices}
    for text in result.warnings:
        notice = notices.get(text)
        if notice and notice.code in _MODEL_NOTICE_CODES:
            warnings.model.append(text)
        else:
            (warnings.technical if notice and notice.severity == "info" else warnings.clinical).append(text)
    return warnings


def select_reported_models(models: dict[str, ModelInfo], *, experimental: bool) -> dict[str, ModelInfo]:
    return {name: info for name, info in models.items() if experimental or not info.experimental}


def build_model_facts(result: Result, models: dict[str, ModelInfo]) -> dict[str, str]:
    """Return the patient-level outputs, by label."""
    score = {} if result.score is None else {_SCORE_LABEL: f"{result.score:.2f}"}
    caveat = " (made for patients with no diagnosis)" if result.history == "surveillance" else ""
    return score | {
        label: prediction.text + caveat
        for label, prediction in _label_predictions(result.predictions, models)
    }


def build_appendix_sections(context: ExportContext, models: dict[str, ModelInfo]) -> Iterator[Section]:
    result = context.result
    blocks: list[Block] = [
        Paragraph("These are the software's outputs. They are not the reader's assessment.", "note"),
        Paragraph(result.summary),
        *map(Paragraph, split_warnings(result).model),
    ]
    rows = [
        [label, prediction.text, f"{prediction.basis} {models[prediction.model].performance}".strip()]
        for label, prediction in _label_predictions(result.predictions, models)
    ]
    if result.score is not None:
        note = f"{result.score_basis} It ranks patients, and has not been checked as a risk."
        rows.insert(0, [_SCORE_LABEL, f"{result.score:.2f}", note])
    if rows:
        blocks.append(Table(["", "Output", "Basis and accuracy"], rows))
    yield Section("Appendix: model outputs", [*blocks, *_build_lesion_blocks(context, models)], "comment")
    versions = {
        f"{name} {info.version} ({info.sha256[:8]})": (
            f"Experimental. {info.performance}" if info.experimental else info.performance
        )
        for name, info in models.items()
    }
    yield Section(f"PcaDetection {result.software_version}", [Facts(versions)], "comment", keep_together=True)


def _label_predictions(
    predictions: Sequence[Prediction], models: dict[str, ModelInfo]
) -> list[tuple[str, Prediction]]:
    return [
        (("Experimental: " if models[prediction.model].experimental else "") + prediction.label, prediction)
        for prediction in predictions
        if prediction.model in models
    ]


def _build_lesion_blocks(context: ExportContext, models: dict[str, ModelInfo]) -> Iterator[Block]:
    result = context.result
    outputs = {
        lesion.id: {"Probability": format_percent(lesion.probability)}
        | {label: prediction.text for label, prediction in _label_predictions(lesion.predictions, models)}
        for lesion in context.lesions
        if lesion.probability is not None
    }
    if outputs:
        labels = list(dict.fromkeys(label for texts in outputs.values() for label in texts))
        yield Table(
            ["Lesion", *labels],
            [[str(key), *(texts.get(label, "–") for label in labels)] for key, texts in outputs.items()],
        )
        uses_significance = "significance" in result.models
        yield Paragraph(
            "The probability is the model's, of significant cancer (grade group 2 or more). "
            "It is not a PI-RADS category. "
            + ("It joins the detector and radiomics. " if uses_significance else "")
            + result.models["significance" if uses_significance else "detector"].performance
            + " An output marked “score” is not a probability, and a low one does not rule out cancer.",
            "note",
        )
    if result.rejected_lesions and not result.signed_off:
        rejected_ids = ", ".join(str(lesion.id) for lesion in result.rejected_lesions)
        yield Paragraph(f"Rejected by the reader, and not shown: lesion {rejected_ids}.", "note")

"""Assembles the report from its sections, and words its title and signature."""

import re
from collections.abc import Callable
from datetime import datetime

from pcadetect.contract.display import DISCLAIMER
from pcadetect.export.context import ExportContext
from pcadetect.export.report import details
from pcadetect.export.report.appendix import build_appendix_sections
from pcadetect.export.report.comparison import build_comparison_section
from pcadetect.export.report.document import Block, Facts, Paragraph, Report, Section
from pcadetect.export.report.enhancement import build_enhancement_section
from pcadetect.export.report.key_images import KeyImages
from pcadetect.export.report.summary import build_summary_sections
from pcadetect.findings.result import ModelInfo
from pcadetect.imaging.study import Identity

_DETAIL_SECTION_BUILDERS: tuple[Callable[[ExportContext], Section | None], ...] = (
    build_comparison_section,
    build_enhancement_section,
)
"""Their sections follow the lesions' key images."""


def build_report(context: ExportContext, models: dict[str, ModelInfo], key_images: KeyImages) -> Report:
    """`models` are those whose outputs are shown."""
    result = context.result
    identity = _format_identity(context.study.identity, result.age)
    header: list[Block] = [Paragraph(_describe_signature(context)), Facts(identity, "row")]
    if amendment := _describe_amendment(context):
        header.append(Paragraph(amendment, "caution"))
    if result.synthetic:
        header.append(Paragraph("Synthetic study: drawn by code, and of no real person.", "caution"))
    title = "Amended prostate MRI report" if context.previous_revision else "Prostate MRI report"
    return Report(
        title=result.mark_if_draft(title),
        is_draft=not result.signed_off,
        patient=" · ".join(identity.values()),
        disclaimer=DISCLAIMER,
        header=header,
        summary=list(build_summary_sections(context, models)),
        details=[
            *details.build_lesion_sections(context, key_images),
            *filter(None, (build_section(context) for build_section in _DETAIL_SECTION_BUILDERS)),
            *details.build_gland_sections(context, key_images),
            *details.build_technique_sections(context),
        ],
        appendix=list(build_appendix_sections(context, models)),
    )


def _describe_signature(context: ExportContext) -> str:
    """Return the revision number, the signer and the time, or that the read is a draft."""
    if not context.result.signed_off:
        return "A draft, which no reader has signed off."
    signature = _format_signature(context.reading.findings.reader, context.reading.signed_at)
    return f"Signed off {signature}. Revision {max(context.result.revision, 1)}."


def _describe_amendment(context: ExportContext) -> str:
    """Return which signed revision this read replaces and why, or an empty string if there is none."""
    if not (previous := context.previous_revision):
        return ""
    revision = (
        f"revision {previous.number}, signed off {_format_signature(previous.reader, previous.signed_at)}"
    )
    if not context.result.signed_off:
        return f"A draft amendment of {revision}. That revision stands until this one is signed."
    return f"This amended report replaces {revision}. Reason: {' '.join(context.reading.reason.split())}"


def _format_signature(reader: str, signed_at: datetime | None) -> str:
    timestamp = f" on {signed_at:%Y-%m-%d at %H:%M}" if signed_at else ""
    return f"by {reader.strip() or 'the reader'}{timestamp}"


def _format_date(text: str) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)


def _format_identity(identity: Identity, age: float | None) -> dict[str, str]:
    # A DICOM person name separates components with "^", and component groups with "=".
    spellings = (" ".join(group.replace("^", " ").split()) for group in identity.name.split("="))
    facts = {
        "Patient": " / ".join(filter(None, spellings)),
        "ID": identity.patient_id,
        "Born": _format_date(identity.birth_date),
        "Age": f"{age:g} years" if age else "",
        "Study date": _format_date(identity.study_date),
        "Accession": identity.accession,
    }
    present_facts = {label: value for label, value in facts.items() if value}
    return (
        present_facts
        if identity.name or identity.patient_id
        else {"Patient": "not identified"} | present_facts
    )

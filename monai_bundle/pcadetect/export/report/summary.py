"""Page 1: the reader's report. Only a draft has model outputs on it."""

from collections.abc import Iterator

from pcadetect.contract import pirads
from pcadetect.contract.choices import STUDY_ENTRIES
from pcadetect.contract.display import format_percent
from pcadetect.export.context import ExportContext
from pcadetect.export.report.appendix import build_model_facts, split_warnings
from pcadetect.export.report.document import Block, Facts, Figure, Figures, Paragraph, Section, Table
from pcadetect.export.report.impression import build_impression, format_size
from pcadetect.export.report.sector_diagram import render_sector_diagram
from pcadetect.findings.gland import format_gland_volume
from pcadetect.findings.result import Lesion, ModelInfo

NOT_STATED = "not stated"

_HISTORY_LABELS = {
    None: NOT_STATED,
    "untreated": "none",
    "surveillance": "none; active surveillance",
    "5-ARI": "5-alpha-reductase inhibitor",
}
_STAGING_ENTRIES = (
    "t_stage",
    "seminal_vesicles",
    "right_bundle",
    "left_bundle",
    "bladder_neck",
    "urethra_mm",
    "nodes",
    "bone",
)
_MAP_CAPTION = (
    "Seen from the feet; #1 is lesion 1. PZ peripheral, TZ transition and CZ central zone; "
    "AS anterior stroma; a anterior, p posterior, l lateral, m medial."
)


def build_summary_sections(context: ExportContext, models: dict[str, ModelInfo]) -> Iterator[Section]:
    result, findings = context.result, context.reading.findings
    yield Section("Clinical details", _build_clinical_blocks(context), role="history")
    yield Section("Impression", build_impression(context), role="impression")
    if recommendation := findings.recommendation.strip():
        yield Section("Recommendation", [Paragraph(recommendation, "strong")], role="recommendation")
    if context.lesions:
        diagram = Figure(_MAP_CAPTION, render_sector_diagram(context.lesions).encode())
        yield Section("Lesions", [_build_lesion_table(context), Figures([diagram], column_count=1)])
    staging = {STUDY_ENTRIES[name].label: _format_entry(context, name) for name in _STAGING_ENTRIES}
    yield Section("Staging", [Facts(staging, "columns")])
    if comment := findings.text.strip():
        yield Section("Reader's comment", [Paragraph(comment)])
    if not result.signed_off and (facts := build_model_facts(result, models)):
        yield Section("Model outputs, for the review. The appendix gives their accuracy", [Facts(facts)])
    notes = split_warnings(result)
    if warnings := notes.clinical + ([] if result.signed_off else notes.model):
        yield Section("Notes", [Paragraph(warning) for warning in warnings], role="comment")


def _format_entry(context: ExportContext, name: str) -> str:
    value = getattr(context.reading.findings, name)
    if value is None:
        return NOT_STATED
    return f"{value:g} mm" if name.endswith("_mm") else STUDY_ENTRIES[name].choices[value]


def _build_clinical_blocks(context: ExportContext) -> list[Block]:
    result, findings = context.result, context.reading.findings
    history = {
        "Indication": findings.indication.strip() or NOT_STATED,
        "Biopsy history": _format_entry(context, "biopsy_history"),
        "Treatment": _HISTORY_LABELS.get(result.history) or str(result.history),
    }
    measurements = {"PSA": f"{result.psa:g} ng/mL" if result.psa else NOT_STATED}
    if result.history != "prostatectomy":
        measurements["Gland volume"] = format_gland_volume(result.gland)
        measurements["PSA density"] = f"{result.psa_density:.3f} ng/mL²" if result.psa_density else "–"
    for name in ("pi_qual", "haemorrhage"):
        measurements[STUDY_ENTRIES[name].label] = _format_entry(context, name)
    return [Facts(history), Facts(measurements, "row")]


def _build_lesion_table(context: ExportContext) -> Table:
    rows = [_build_lesion_row(context, lesion) for lesion in context.lesions]
    colours = [pirads.CATEGORY_COLOURS[lesion.pirads] for lesion in context.lesions]
    return Table(list(rows[0]), [list(row.values()) for row in rows], colours, coloured_column=1)


def _build_lesion_row(context: ExportContext, lesion: Lesion) -> dict[str, str]:
    entry = context.get_entry(lesion)
    row = {
        "Lesion": f"#{lesion.id}{' (index)' if lesion.id == context.result.index_lesion else ''}",
        "PI-RADS": str(lesion.pirads or "–"),
        "Main sector": f"{lesion.sectors[0]}, bilateral" if lesion.bilateral else lesion.sectors[0],
        "Size": format_size(context, lesion),
        "T2": str(entry.t2 or "–"),
        "DWI": str(entry.dwi or "–"),
        "DCE": entry.dce or "–",
        "Extension": entry.extension or "–",
        "Biopsy target": "yes" if lesion.target else "no",
    }
    if not context.result.signed_off and context.result.status == "assessed":
        row["Model probability"] = "–" if lesion.probability is None else format_percent(lesion.probability)
    return row

"""A slide's HTML report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcadetect.contract import slide_layout
from pcadetect.evaluation.page import Section, write_page
from pcadetect.export.slide import overlays
from pcadetect.methods.histology.analysis import SlideAnalysis

SCORE_PLOT = "report-scores"


def describe_score(summary: Mapping[str, Any]) -> str:
    """Return the score of a summary that has one, with its model's performance."""
    score, model = summary["score"], summary["models"]["histology"]
    value = f"score {score['value']:.2f}" if len(score["classes"]) == 2 else f"grade {score['value']}"
    status = " is experimental" if model["experimental"] else ""
    return (
        f"{score['label']}: {value}, from the mean of {score['patch_count']} patches. It is not a risk. "
        f"The model{status}: {model['performance']}"
    )


def write_slide_report(directory: Path, analysis: SlideAnalysis, summary: Mapping[str, Any]) -> None:
    field = overlays.choose_field(analysis)
    measurements = {
        "Pixels": f"{summary['width']:,} x {summary['height']:,}",
        "Scale": f"{summary['microns_per_pixel']:g} µm per pixel",
        "Tissue": f"{analysis.tissue.area_mm2:.3g} mm²",
        "Nuclei": f"{summary['nucleus_count']:,}",
    }
    sections = [Section("Warning", warning) for warning in analysis.warnings]
    if analysis.score:
        text = f"{describe_score(summary)} A cell of the map shows the patch on one of its nuclei."
        sections.append(
            Section("Score", text, plots={SCORE_PLOT: overlays.draw_score_map(analysis, analysis.score)})
        )
    location = "the highest score" if analysis.score else "the most nuclei"
    sections.append(
        Section(
            "Nuclei",
            f"Grey areas were not analysed. The close-up shows the centres in the green square, which is on "
            f"{location}. The model: {summary['models']['nuclei']['performance']}",
            [measurements],
            {
                "report-overview": overlays.draw_overview(analysis, field),
                "report-nuclei": overlays.draw_nuclei(analysis, field),
            },
        )
    )
    write_page(directory, "H&E slide", sections, slide_layout.REPORT)

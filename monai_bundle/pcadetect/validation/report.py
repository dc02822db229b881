"""The metrics of `evaluate pipeline` for each group of studies, and its `report.html`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from pcadetect.evaluation import plots
from pcadetect.evaluation.accounting import Accounting
from pcadetect.evaluation.intervals import RESAMPLE_COUNT, Estimate
from pcadetect.evaluation.page import Section, write_page
from pcadetect.findings.result import ModelInfo
from pcadetect.methods.calibration import OUTPUT_TITLES
from pcadetect.validation.gallery import GALLERY
from pcadetect.validation.metrics import (
    DetectionCurve,
    ScoredStudy,
    build_metrics,
    collect_patient_scores,
    collect_probabilities,
)

_NO_CENTRE = "not stated"
_VALUE_HEADING = "Value (95% interval)"


class GroupMetrics(NamedTuple):
    estimates: dict[str, Estimate]
    study_counts: dict[str, int]
    estimates_without_failures: dict[str, Estimate]
    """Empty if no study has failed."""

    def to_json(self) -> dict[str, Any]:
        return {
            "figures": dump_estimates(self.estimates),
            "study_counts": self.study_counts,
            "figures_without_failures": dump_estimates(self.estimates_without_failures),
        }

    def format_rows(self, *, without_failures: bool = True) -> list[dict[str, Any]]:
        optimistic = self.estimates_without_failures if without_failures else {}
        return [
            {
                "Figure": title,
                "Studies": self.study_counts.get(title, ""),
                _VALUE_HEADING: str(self.estimates.get(title, "not defined")),
            }
            | (
                {"Without the failed studies (optimistic)": str(optimistic.get(title, ""))}
                if optimistic
                else {}
            )
            for title in optimistic | self.estimates
        ]


def dump_estimates(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    return {title: json.loads(estimate.model_dump_json()) for title, estimate in estimates.items()}


def estimate_group(studies: Sequence[ScoredStudy], seed: int) -> GroupMetrics:
    metrics, completed = build_metrics(studies), [study for study in studies if not study.score.has_failed]
    optimistic = build_metrics(completed) if len(completed) < len(studies) else []
    return GroupMetrics(
        {metric.title: metric.estimate(seed) for metric in metrics},
        {metric.title: len({study.case for study in metric.studies}) for metric in metrics},
        {metric.title: metric.estimate(seed) for metric in optimistic},
    )


def estimate_centres(studies: Sequence[ScoredStudy], seed: int) -> dict[str, GroupMetrics]:
    """Group `studies` by `centre`, whatever its letter case. With one group, return nothing."""
    names: dict[str, str] = {}
    groups: dict[str, list[ScoredStudy]] = {}
    for study in studies:
        name = " ".join(study.case.get_filled_cells("centre").get("centre", _NO_CENTRE).split())
        groups.setdefault(names.setdefault(name.casefold(), name), []).append(study)
    return {name: estimate_group(groups[name], seed) for name in sorted(groups) if len(groups) > 1}


def write_report(
    directory: Path,
    studies: Sequence[ScoredStudy],
    accounting: Accounting,
    overall: GroupMetrics,
    centres: Mapping[str, GroupMetrics],
    models: Mapping[str, ModelInfo],
    remarks: Sequence[str],
) -> None:
    """The page names no case and no file, so it can be shared."""
    intervals = f"Intervals come from {RESAMPLE_COUNT} resamplings of the patients. "
    gallery = Markup('<a href="./{0}">{0}</a> shows the worst cases.').format(GALLERY)
    sections = [
        accounting.build_section(),
        Section("All studies", " ".join([*remarks, intervals]) + gallery, overall.format_rows()),
        Section(
            "Plots",
            "The FROC curve ends at the shipped threshold, since a run delivers no weaker lesion. "
            "Failed studies count in the FROC and the ROC; the calibration is of what was delivered.",
            plots=_render_plots(studies),
        ),
        *(Section(f"Centre: {name}", "", group.format_rows()) for name, group in centres.items()),
        Section(
            "Models",
            "Their own figures are from their training data.",
            [
                {"Model": name, "SHA-256": info.sha256[:8], "In training": info.performance}
                for name, info in models.items()
            ],
        ),
    ]
    shown = [section for section in sections if section.title != "Plots" or section.plots]
    write_page(directory, "Validation of the whole pipeline", shown)


def _render_plots(studies: Sequence[ScoredStudy]) -> dict[str, bytes]:
    images = {}
    if rows := DetectionCurve(studies).build_froc_rows():
        images["froc"] = plots.plot_froc(
            [(row["false_lesions_per_study"], row["sensitivity"]) for row in rows]
        )
    if curves := {
        f"{name} (n = {len(labels)})": (labels, values)
        for name, (_, labels, values) in collect_patient_scores(studies).items()
        if len({*labels}) == 2
    }:
        images["roc"] = plots.plot_roc(curves)
    for output, (_, labels, values) in collect_probabilities(studies).items():
        title = f"Calibration: {OUTPUT_TITLES[output]}"
        images[f"calibration-{output}"] = plots.plot_calibration(labels, values, title)
    return images

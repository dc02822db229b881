"""The method `nuclei`: stage 1, which finds nuclear centres."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.accounting import TRAINING_PATIENT, Accounting
from pcadetect.evaluation.case_rows import describe_examples, require_examples
from pcadetect.evaluation.examples import Examples, Failure
from pcadetect.evaluation.intervals import Estimate, format_metric_rows
from pcadetect.evaluation.page import Section, write_page
from pcadetect.methods.base import BaseMethod, CasePredictions, Evaluation
from pcadetect.methods.card import ModelCard
from pcadetect.methods.histology.cases import read_annotated_centres, read_slide_examples
from pcadetect.methods.histology.detection import Nuclei, ProgressCallback, detect_nuclei
from pcadetect.methods.histology.matching import (
    COUNT_COLUMNS,
    MATCH_DISTANCE,
    count_matches,
    estimate_detection_metrics,
)
from pcadetect.methods.histology.reader import Slide
from pcadetect.methods.histology.tissue import Tissue
from pcadetect.methods.training_patients import find_training_rows
from pcadetect.networks.batch_norm_fusion import fuse_batch_norm
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import save_half_precision
from pcadetect.networks.slide_nets import NucleiNet

WEIGHTS_FILE = "network.pt"


@dataclass(frozen=True)
class NucleiMethod(BaseMethod):
    name = "nuclei"
    files = (WEIGHTS_FILE,)

    network: nn.Module
    threshold: float
    device: str = "cpu"

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        network = NucleiNet()
        network.load_state_dict(torch.load(card.directory / WEIGHTS_FILE, "cpu", weights_only=True))
        if not (isinstance(threshold := card.tuned.get("threshold"), float) and 0 < threshold < 1):
            raise InputError(f"The card in {card.directory} is damaged. Copy or train the model again.")
        return cls(network, threshold)

    def save(self, directory: Path) -> None:
        save_half_precision(self.network, directory / WEIGHTS_FILE)

    def to_device(self, device: str) -> Self:
        return replace(self, device=str(SliceInferer(device).device))

    @property
    def label_columns(self) -> Sequence[str]:
        return ("slide", "nuclei")

    @cached_property
    def _fused_network(self) -> nn.Module:
        return fuse_batch_norm(self.network)

    def detect_nuclei(
        self, slide: Slide, tissue: Tissue, on_progress: ProgressCallback | None = None
    ) -> Nuclei:
        inferer = SliceInferer(self.device)
        return detect_nuclei(
            slide, tissue, self._fused_network, inferer, self.threshold, on_progress=on_progress
        )

    def predict_cases(self, cases: Sequence[Case], card: ModelCard) -> CasePredictions:
        def count_nuclei(case: Case, slide: Slide, tissue: Tissue) -> dict[str, Any]:
            count = len(self.detect_nuclei(slide, tissue).points)
            return {"case": case.case, "nucleus_count": count, "tissue_mm2": round(tissue.area_mm2, 4)}

        examples = require_examples(read_slide_examples(cases, count_nuclei), [cases[0].table])
        rows = list(zip(examples.cases, examples.inputs, strict=True))
        return CasePredictions(rows, examples.failures, examples.remarks)

    def evaluate_cases(
        self, cases: Sequence[Case], card: ModelCard, *, skip_seen: bool, seed: int
    ) -> Evaluation:
        def match_nuclei(case: Case, slide: Slide, tissue: Tissue) -> tuple[int, int, int]:
            annotated = read_annotated_centres(case, slide)
            return count_matches(self.detect_nuclei(slide, tissue).points, annotated)

        examples = require_examples(read_slide_examples(cases, match_nuclei), [cases[0].table])
        is_training_row = find_training_rows(card, examples)
        if is_training_row.all() or (is_training_row.any() and not skip_seen):
            remedy = (
                "Its report has the cross-validated figures." if is_training_row.all() else "Add --skip-seen."
            )
            raise InputError(
                f"The model was trained on the patients of {is_training_row.sum()} of the {len(examples)} "
                f"cases in {cases[0].table}, so its figures on them would be no test. {remedy}"
            )
        left_out = [Failure(examples.cases[row], TRAINING_PATIENT) for row in np.flatnonzero(is_training_row)]
        examples = examples.take(np.flatnonzero(~is_training_row))
        accounting = Accounting(cases, examples.cases, examples.failures, left_out)
        counts = np.array(examples.inputs.tolist())
        metrics = estimate_detection_metrics(counts, examples.patients, seed)
        summary = describe_detection(metrics["f1"], examples, "tested")
        sections = [build_figures_section(summary, metrics), accounting.build_section()]
        totals = {"cases": len(examples), "patients": len(set(examples.patients))}
        return Evaluation(
            summary,
            metrics,
            totals | {"failed": len(examples.failures)},
            build_count_rows(examples, counts),
            lambda directory: write_page(directory, "Nuclei: a test", sections),
            accounting,
            describe_examples(examples),
        )


def describe_detection(f1: Estimate, examples: Examples, protocol: str) -> str:
    return (
        f"F1 {f1} for nuclear centres within {MATCH_DISTANCE:g} µm, {protocol} on {len(examples)} images "
        f"of {len(set(examples.patients))} patients."
    )


def build_figures_section(summary: str, metrics: Mapping[str, Estimate]) -> Section:
    titled = {name.capitalize(): estimate for name, estimate in metrics.items()}
    return Section("Figures", summary, format_metric_rows(titled))


def build_count_rows(
    examples: Examples, counts: np.ndarray, **columns: Sequence[Any]
) -> list[dict[str, Any]]:
    """Tabulate each case's row of `counts` and of `columns`."""
    return [
        {"case": case.case}
        | {name: values[index] for name, values in columns.items()}
        | dict(zip(COUNT_COLUMNS, counts[index].tolist(), strict=True))
        for index, case in enumerate(examples.cases)
    ]

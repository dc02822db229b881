"""The trainer of `nuclei`."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pcadetect import __version__
from pcadetect.datasets.tables import write_csv
from pcadetect.evaluation.case_rows import build_failure_rows, describe_examples, require_examples
from pcadetect.evaluation.folds import assign_folds, list_fold_splits
from pcadetect.evaluation.intervals import Estimate, bootstrap_interval
from pcadetect.evaluation.page import Section, write_page
from pcadetect.evaluation.report import build_failures_section
from pcadetect.filesystem.outputs import check_output_directory, check_output_file, stage_outputs
from pcadetect.findings.result import ModelInfo
from pcadetect.methods.card import CARD_FILE, ModelCard
from pcadetect.methods.cross_validation import check_duplicate_images
from pcadetect.methods.held_out import count_examples
from pcadetect.methods.histology.cases import read_slide_examples
from pcadetect.methods.histology.matching import compute_f1, count_matches, estimate_detection_metrics
from pcadetect.methods.histology.nuclei import (
    NucleiMethod,
    build_count_rows,
    build_figures_section,
    describe_detection,
)
from pcadetect.methods.histology.training import nuclei_checks
from pcadetect.methods.histology.training.nuclei_fitting import fit_nuclei, read_annotated_tile
from pcadetect.methods.model_storage import hash_files
from pcadetect.methods.training_patients import compute_training_hashes, get_cases_path
from pcadetect.networks.device import choose_device
from pcadetect.workflows.cohorts import Cohort

DEFAULT_STEPS = 800
_BASELINE = "Haematoxylin threshold and watershed"


def train_nuclei(
    name: str,
    cohort: Cohort,
    output: Path,
    options: Mapping[str, str],
    *,
    public_ids: bool = False,
    device: str = "cpu",
    seed: int = 0,
    overwrite: bool = False,
) -> tuple[dict[str, Estimate], list[str]]:
    """Cross-validate the network by patient, fit it on all the tiles, and write its directory."""
    steps, torch_device = int(options.get("steps", DEFAULT_STEPS)), choose_device(device)
    check_output_directory(output, CARD_FILE, overwrite=overwrite)
    check_output_file(get_cases_path(output), overwrite=overwrite, inputs=cohort.paths)
    cases = cohort.read(NucleiMethod, ["slide", "nuclei"], used=["fold"])
    examples = require_examples(read_slide_examples(cases, read_annotated_tile), cohort.paths)
    tiles, folds = examples.inputs, assign_folds(examples.cases, seed=seed)
    for train, test in list_fold_splits(folds):
        check_duplicate_images(examples.take(train), examples.take(test))

    counts = np.zeros((len(tiles), 3), int)
    comparisons = {_BASELINE: nuclei_checks.count_baseline_matches(tiles.tolist(), folds)}
    comparisons |= {alteration: np.zeros_like(counts) for alteration in nuclei_checks.ALTERATIONS}
    for train, test in list_fold_splits(folds):
        model = fit_nuclei(tiles[train].tolist(), steps=steps, seed=seed, device=torch_device)
        for row, tile in zip(test, tiles[test], strict=True):
            counts[row] = count_matches(model.detect_nuclei(tile.slide, tile.tissue).points, tile.centres)
            for alteration in nuclei_checks.ALTERATIONS:
                comparisons[alteration][row] = nuclei_checks.count_altered_matches(model, tile, alteration)
    metrics = estimate_detection_metrics(counts, examples.patients, seed)
    summary = describe_detection(metrics["f1"], examples, "cross-validated by patient")

    model = fit_nuclei(tiles.tolist(), steps=steps, seed=seed, device=torch_device)
    with stage_outputs(output) as directory:
        model.save(directory)
        ModelCard(
            method=name,
            info=ModelInfo(
                version=__version__, sha256=hash_files(directory, model.files), performance=summary
            ),
            settings={"steps": steps},
            tuned={"threshold": model.threshold},
            training=count_examples(examples) | {"folds": len(set(folds)), "seed": seed},
            versions={"pcadetect": __version__}
            | {library: version(library) for library in ("monai", "torch")},
            figures=metrics,
            public_ids=public_ids,
            seen=compute_training_hashes(examples, public_ids=public_ids),
        ).write(directory)
        sections = [
            build_figures_section(summary, metrics),
            _build_comparison_section(counts, comparisons, examples.patients, seed),
            build_failures_section(examples.failures, 0),
        ]
        write_page(directory, "Nuclear centres", sections)
    with stage_outputs(get_cases_path(output).parent) as directory:
        rows = build_count_rows(examples, counts, patient=examples.patients, fold=folds.tolist())
        write_csv(directory / get_cases_path(output).name, rows + build_failure_rows(examples.failures))
    return metrics, [*describe_examples(examples), summary, f"The model and its report are in {output}."]


def _build_comparison_section(
    counts: np.ndarray, comparisons: Mapping[str, np.ndarray], patients: Sequence[str], seed: int
) -> Section:
    def build_row(name: str, other: np.ndarray) -> dict[str, str]:
        f1 = bootstrap_interval(lambda rows: compute_f1(other[rows]), patients, seed=seed)
        change = bootstrap_interval(
            lambda rows: compute_f1(other[rows]) - compute_f1(counts[rows]), patients, seed=seed
        )
        interval = f"{change.value:+.3f} ({change.low:+.3f} to {change.high:+.3f})"
        return {"Variant": name, "F1 (95% interval)": str(f1), "Paired difference": interval}

    return Section(
        "Baseline and robustness",
        "The first row is a classical detector. The others are each fold's network on its test images, after "
        "a simulated change of stain or scale. The difference is from the network on the unchanged images.",
        [build_row(name, other) for name, other in comparisons.items()],
    )

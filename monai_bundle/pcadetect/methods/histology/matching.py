"""Scoring detected nuclear centres against annotated ones."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from pcadetect.evaluation.intervals import Estimate, bootstrap_interval

MATCH_DISTANCE = 3.0
"""In µm."""
COUNT_COLUMNS = ("matched", "detected", "annotated")


def count_matches(detected: np.ndarray, annotated: np.ndarray) -> tuple[int, int, int]:
    """Return COUNT_COLUMNS for rows of (x, y) in µm. A centre is matched at most once."""
    graph = KDTree(detected).sparse_distance_matrix(
        KDTree(annotated), MATCH_DISTANCE, output_type="coo_matrix"
    )
    graph.data[:] = 1  # A distance of 0 is an edge too.
    return int((maximum_bipartite_matching(graph.tocsr()) >= 0).sum()), len(detected), len(annotated)


def compute_f1(counts: np.ndarray) -> float:
    """Pool rows of COUNT_COLUMNS."""
    matched, detected, annotated = counts.sum(axis=0)
    return float(2 * matched / max(detected + annotated, 1))


def estimate_detection_metrics(counts: np.ndarray, patients: Sequence[str], seed: int) -> dict[str, Estimate]:
    """Return F1, precision and recall from one row of COUNT_COLUMNS for each item of `patients`."""
    statistics = {
        "f1": lambda rows: compute_f1(counts[rows]),
        "precision": lambda rows: counts[rows, 0].sum() / max(counts[rows, 1].sum(), 1),
        "recall": lambda rows: counts[rows, 0].sum() / max(counts[rows, 2].sum(), 1),
    }
    return {
        name: bootstrap_interval(statistic, patients, seed=seed) for name, statistic in statistics.items()
    }

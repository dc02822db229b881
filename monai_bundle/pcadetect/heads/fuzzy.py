"""Keller's fuzzy k-nearest neighbours, and the search for its two settings."""

from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pcadetect.heads.krill import run_krill_herd, run_random_search
from pcadetect.heads.scorers import compute_fuzzy_mean, compute_scores, find_nearest_neighbours

SEARCHES = {"krill": run_krill_herd, "random": run_random_search}
EVALUATION_BUDGET = 175
MAX_NEIGHBOURS = 60
FUZZINESS = (1.1, 5.0)


class FuzzyKnn(ClassifierMixin, BaseEstimator):
    """`n_neighbors` is k, `fuzziness` is m, and `label_neighbors` is the K that softens the labels."""

    def __init__(self, n_neighbors: int = 5, fuzziness: float = 2.0, label_neighbors: int = 5) -> None:
        self.n_neighbors = n_neighbors
        self.fuzziness = fuzziness
        self.label_neighbors = label_neighbors

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        if self.fuzziness <= 1:
            raise ValueError(f"fuzziness must be above 1, not {self.fuzziness}.")
        self.classes_, y = np.unique(y, return_inverse=True)
        one_hot = np.eye(len(self.classes_))[y]
        _, rows = find_nearest_neighbours(X, X, self.label_neighbors + 1)
        # Among duplicate points, a row need not be first in its own neighbour list, nor be in it.
        neighbours = np.take_along_axis(
            rows, np.argsort(rows == np.arange(len(X))[:, None], kind="stable"), 1
        )[:, :-1]
        self.vectors_, self.memberships_ = X.copy(), 0.51 * one_hot + 0.49 * one_hot[neighbours].mean(1)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return compute_scores(self.to_arrays(), validate_data(self, X, reset=False, dtype=np.float64))

    def predict(self, X: Any) -> np.ndarray:
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def to_arrays(self) -> dict[str, Any]:
        """Return the fitted classifier as plain arrays."""
        settings = {"neighbours": self.n_neighbors, "fuzziness": self.fuzziness}
        return {"vectors": self.vectors_, "value": self.memberships_} | settings


def search_hyperparameters(
    inner_folds: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]],
    search: str,
    seed: int,
    objective: str = "brier",
) -> tuple[dict[str, Any], float]:
    """Return the k and m with the lowest cost, and that cost: the Brier score or, for `auc`, 1 - AUC.

    Each of `inner_folds` holds training features and labels, then test features and labels.
    """
    prepared = []
    for x, y, test, truth in inner_folds:
        fitted = FuzzyKnn().fit(x, y)
        distances, rows = find_nearest_neighbours(x, test, MAX_NEIGHBOURS)
        prepared.append((distances, fitted.memberships_[rows], truth[:, None] == fitted.classes_))

    def decode_point(point: np.ndarray) -> dict[str, Any]:
        return {
            "n_neighbors": round(MAX_NEIGHBOURS ** point[0]),
            "fuzziness": round(float(np.interp(point[1], (0, 1), FUZZINESS)), 3),
        }

    def compute_cost(point: np.ndarray) -> float:
        k, m = decode_point(point).values()
        scored = [
            (compute_fuzzy_mean(distance[:, :k], memberships[:, :k], m), truth)
            for distance, memberships, truth in prepared
        ]
        if objective == "brier":
            return float(np.concatenate([((scores - truth) ** 2).sum(1) for scores, truth in scored]).mean())
        return _compute_misordered_fraction(scored)

    point, min_cost = SEARCHES[search](compute_cost, 2, EVALUATION_BUDGET, seed)
    return decode_point(point), min_cost


def _compute_misordered_fraction(scored: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """Return 1 - AUC over the pairs within each fold, for each class against the rest.

    It is the Mann-Whitney statistic, which needs no fold to hold every class.
    """
    misordered = pair_count = 0.0
    for scores, truth in scored:
        positives, negatives = truth.sum(0), (~truth).sum(0)
        misordered += ((rankdata(scores, axis=0) * ~truth).sum(0) - negatives * (negatives + 1) / 2).sum()
        pair_count += (positives * negatives).sum()
    return float(misordered / max(pair_count, 1))

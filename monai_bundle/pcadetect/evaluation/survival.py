"""Metrics of censored outcomes: Harrell's C-index, and Kaplan-Meier curves by risk group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from pcadetect.evaluation.intervals import Estimate, bootstrap_interval
from pcadetect.evaluation.page import Section
from pcadetect.evaluation.plots import plot_survival

RISK_GROUPS = ("Low", "Middle", "High")
_CHUNK_SIZE = 256


@dataclass(frozen=True)
class FollowUp:
    """For each row, the time of its event or, if `events` is False, of its last contact."""

    times: np.ndarray
    events: np.ndarray

    def take(self, rows: np.ndarray) -> "FollowUp":
        return FollowUp(self.times[rows], self.events[rows])

    @property
    def censored_data(self) -> stats.CensoredData:
        return stats.CensoredData.right_censored(self.times, ~self.events)

    def estimate_risk(self, horizon: float) -> float:
        """Return the Kaplan-Meier probability of an event by `horizon`."""
        return float(stats.ecdf(self.censored_data).cdf.evaluate(horizon))


def compute_c_index(follow_up: FollowUp, scores: np.ndarray) -> float:
    """Return the fraction of the comparable pairs that `scores` orders rightly. A tie counts half."""
    # A row that is censored at the time of another's event outlasted it.
    keys = 2 * np.unique(follow_up.times, return_inverse=True)[1] + ~follow_up.events
    order = np.argsort(keys)
    keys, scores = keys[order], scores[order]
    event_rows = np.flatnonzero(follow_up.events[order])
    first_later = np.searchsorted(keys, keys[event_rows], side="right")
    balance = 0.0  # Concordant less discordant pairs.
    for offset in range(0, len(event_rows), _CHUNK_SIZE):
        own, starts = scores[event_rows[offset:][:_CHUNK_SIZE]], first_later[offset:][:_CHUNK_SIZE]
        later, between = np.sort(scores[starts[-1] :]), np.arange(starts[0], starts[-1])
        balance += (
            np.searchsorted(later, own, "left") + np.searchsorted(later, own, "right") - len(later)
        ).sum()
        balance += (np.sign(own[:, None] - scores[between]) * (between >= starts[:, None])).sum()
    pair_count = (len(keys) - first_later).sum()
    return float(0.5 + balance / pair_count / 2) if pair_count else np.nan


def estimate_c_index(
    follow_up: FollowUp,
    scores: np.ndarray,
    patients: Sequence[str],
    seed: int,
    baseline: np.ndarray | None = None,
) -> Estimate:
    """Return the C-index or, with `baseline`, its paired difference from that. Rows with NaN are left out."""
    has_score = ~np.isnan(scores if baseline is None else scores + baseline)

    def compute_statistic(rows: np.ndarray) -> float:
        subset = follow_up.take(rows := rows[has_score[rows]])
        return compute_c_index(subset, scores[rows]) - (
            0 if baseline is None else compute_c_index(subset, baseline[rows])
        )

    return bootstrap_interval(compute_statistic, patients, seed=seed)


def build_risk_groups_section(
    title: str, follow_up: FollowUp, risks: np.ndarray, time_name: str, horizon: float, plot_name: str
) -> Section:
    """Split the patients at the tertiles of `risks`, the predicted probabilities of an event by `horizon`."""
    indices = np.searchsorted(np.quantile(risks, [1 / 3, 2 / 3]), risks)
    groups: Mapping[str, np.ndarray] = {RISK_GROUPS[index]: indices == index for index in np.unique(indices)}
    subsets = {name: follow_up.take(rows) for name, rows in groups.items()}
    text = (
        f"Thirds of the patients, by predicted risk. The risks are of an event by {time_name} = {horizon:g}."
    )
    lowest, highest = subsets[RISK_GROUPS[indices.min()]], subsets[RISK_GROUPS[indices.max()]]
    if lowest is not highest and lowest.events.any() | highest.events.any():
        p_value = stats.logrank(lowest.censored_data, highest.censored_data).pvalue
        text += f" The log-rank test of the lowest against the highest gives p = {p_value:.2g}."
    rows = [
        {
            "Risk group": name,
            "Patients": len(subset.times),
            "Events": int(subset.events.sum()),
            "Predicted risk": f"{risks[groups[name]].mean():.0%}",
            "Kaplan-Meier risk": f"{subset.estimate_risk(horizon):.0%}",
            "Still followed then": int((subset.times >= horizon).sum()),
        }
        for name, subset in subsets.items()
    ]
    curves = {name: stats.ecdf(subset.censored_data).sf for name, subset in subsets.items()}
    censored = {name: subset.times[~subset.events] for name, subset in subsets.items()}
    return Section(title, text, rows, {plot_name: plot_survival(curves, censored, time_name)})

"""Censored labels, for any classifier.

A model learns whether the event happens by a horizon. A patient who was lost before it has no such label,
so he is left out of training. He is still predicted, and counts in the C-index and the Kaplan-Meier curves.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import expit, logit

from pcadetect.datasets.cell_values import match_gleason_patterns
from pcadetect.datasets.cohort import Case
from pcadetect.datasets.column_names import normalise_header
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Predictions
from pcadetect.methods.config import MethodConfig

if TYPE_CHECKING:
    from pcadetect.evaluation.intervals import Estimate
    from pcadetect.evaluation.page import Section
    from pcadetect.evaluation.survival import FollowUp
    from pcadetect.methods.card import ModelCard

RISK_OFFSET = "risk_logit_offset"
"""The key of `fit_risk_offset`'s value in a card's `training`."""
_EVENT_HEADER = re.compile("progress|recur|relaps|event|death|died|dead|bcr|metasta|fail|^(pfi|pfs|dfs|os)$")
_UNIT = "(in)?(days|weeks|months|years)"
_TIME_HEADER = re.compile(
    f"{_UNIT}(to.+|offollowup)?|(followup|fu|survival|timeto.+|(pfi|pfs|dfs|os)?time)(time)?({_UNIT})?"
)


def is_time_header(header: str) -> bool:
    """Tell whether a column named `header` could hold follow-up times."""
    return bool(_TIME_HEADER.fullmatch(normalise_header(header)))


def resolve_follow_up_options(cases: Sequence[Case], options: Mapping[str, str]) -> dict[str, str]:
    """Complete the options `time` and `horizon`. A label that names an event finds its time itself."""
    resolved = {name: value for name, value in options.items() if name != "time"}
    time, label = options.get("time", ""), options.get("label", "")
    if not time and _EVENT_HEADER.search(normalise_header(label)):
        columns = list(filter(is_time_header, cases[0].columns))
        if columns and "free" in label.lower():
            raise InputError(
                f"A yes in {label} could mean the event or its absence. Name its follow-up time with --time "
                "and, if the event is another value, that with --positive; or give --time none."
            )
        if len(columns) > 1:
            raise InputError(
                f"{cases[0].table} has the times {', '.join(columns)}. Name that of {label} with --time, "
                "or give --time none."
            )
        time = "".join(columns)
    if time.lower() in ("", "none"):
        if "horizon" in options:
            raise InputError("--horizon needs a follow-up time. Name its column with --time.")
        return resolved
    if not label or options.get("task", "significant") != "significant":
        raise InputError("--time needs --label, the column that says yes or no to the event, and no --task.")
    resolved["time"] = cases[0].find_column(time)
    if "horizon" not in options:
        config = MethodConfig.from_options(
            {name: resolved.get(name) for name in ("label", "positive", "time")}
        )
        times = [outcome[0] for outcome in map(config.read_outcome, cases) if outcome and not outcome[1]]
        if not any(times):
            raise InputError(f"No case of {cases[0].table} has a follow-up time without the event.")
        resolved["horizon"] = f"{float(f'{np.median(times):.2g}'):f}"
    return resolved


def apply_risk_offset(predicted: Predictions, card: "ModelCard") -> Predictions:
    """Return a stored model's predictions as the user gets them. Only a censored label has an offset."""
    return shift_risks(predicted, card.training[RISK_OFFSET]) if RISK_OFFSET in card.training else predicted


def shift_risks(predicted: Predictions, offset: float) -> Predictions:
    risks = expit(logit(predicted.probabilities[:, 1]) + offset)
    return replace(predicted, probabilities=np.column_stack([1 - risks, risks]))


def fit_risk_offset(config: MethodConfig, examples: Examples, lost: Examples | None) -> float:
    """Return the logit that corrects a model's probabilities for the patients who were left out as lost.

    Early events are kept and early losses are not, so the training rows overstate the risk.
    """
    assert config.horizon
    risk = _read_follow_up(config, examples.cases + (lost.cases if lost else [])).estimate_risk(
        config.horizon
    )
    return float(logit(risk) - logit(examples.labels.mean()))


@dataclass(frozen=True)
class Risks:
    """Held-out probabilities of an event by the horizon, for labelled and lost rows alike."""

    config: MethodConfig
    cases: list[Case]
    values: np.ndarray

    @classmethod
    def from_predictions(
        cls, config: MethodConfig, parts: Sequence[tuple[Examples, Predictions]], offset: float
    ) -> Self:
        values = [shift_risks(predicted, offset).probabilities[:, 1] for _, predicted in parts]
        return cls(config, [case for examples, _ in parts for case in examples.cases], np.concatenate(values))

    def estimate_metrics(self, seed: int) -> dict[str, "Estimate"]:
        """Return the C-index and, if the table has a Gleason score, that of the score alone."""
        from pcadetect.evaluation.survival import estimate_c_index

        cases, values = self._pool_patients()
        follow_up, patients = _read_follow_up(self.config, cases), [str(case.patient) for case in cases]
        metrics = {"c_index": estimate_c_index(follow_up, values, patients, seed)}
        if not np.isnan(gleason := np.array(list(map(_read_gleason_score, cases)))).all():
            metrics["gleason_c_index"] = estimate_c_index(follow_up, gleason, patients, seed)
            metrics["c_index_gain"] = estimate_c_index(follow_up, values, patients, seed, gleason)
        return metrics

    def describe_c_index(self, metrics: Mapping[str, "Estimate"]) -> str:
        lost_count = self.config.read_labels(self.cases).count(None)
        patient_count = len({case.patient for case in self.cases})
        return (
            f"C-index {metrics['c_index']} on {patient_count} patients. The other figures leave out the "
            f"{lost_count} rows that were lost before {self.config.time} = {self.config.horizon:g}."
        )

    def build_section(self, title: str = "Time to the event", plot_name: str = "kaplan_meier") -> "Section":
        from pcadetect.evaluation.survival import build_risk_groups_section

        assert self.config.time and self.config.horizon
        cases, values = self._pool_patients()
        return build_risk_groups_section(
            title,
            _read_follow_up(self.config, cases),
            values,
            self.config.time,
            self.config.horizon,
            plot_name,
        )

    def build_case_rows(self) -> list[dict[str, Any]]:
        follow_up = _read_follow_up(self.config, self.cases)
        return [
            {"case": case.case, "time": float(time), "event": int(event), "probability": float(risk)}
            for case, time, event, risk in zip(
                self.cases, follow_up.times, follow_up.events, self.values, strict=True
            )
        ]

    def merge_case_rows(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Extend `rows`, which start with the labelled rows in this order, and append the lost rows."""
        own_rows = self.build_case_rows()
        count = len(own_rows) - self.config.read_labels(self.cases).count(None)
        lost_rows = [row | {"note": "lost before the horizon"} for row in own_rows[count:]]
        return (
            [row | own for row, own in zip(rows, own_rows[:count], strict=False)] + lost_rows + rows[count:]
        )

    def _pool_patients(self) -> tuple[list[Case], np.ndarray]:
        """Return, for each patient's outcome, the case with the highest Gleason score and the mean risk.

        Otherwise a patient with many tiles or lesions would count as many events.
        """
        rows_by_outcome = defaultdict(list)
        for row, case in enumerate(self.cases):
            rows_by_outcome[case.patient, self.config.read_outcome(case)].append(row)
        groups = rows_by_outcome.values()
        gleason = np.nan_to_num(list(map(_read_gleason_score, self.cases)))
        return (
            [self.cases[rows[gleason[rows].argmax()]] for rows in groups],
            np.array([self.values[rows].mean() for rows in groups]),
        )


def _read_follow_up(config: MethodConfig, cases: Sequence[Case]) -> "FollowUp":
    from pcadetect.evaluation.survival import FollowUp  # It imports the training libraries.

    times, events = np.array(list(map(config.read_outcome, cases)), float).T
    return FollowUp(times, events > 0)


def _read_gleason_score(case: Case) -> float:
    text = case.columns.get("gleason", "")
    if patterns := match_gleason_patterns(text):
        return sum(patterns)
    return float(text) if text in ("6", "7", "8", "9", "10") else np.nan

"""The status of every input row of an evaluation: scored, failed or left out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from pcadetect.datasets.cohort import Case
from pcadetect.evaluation.examples import Failure
from pcadetect.evaluation.page import Section

type RowStatus = Literal["scored", "failed", "left_out"]

TRAINING_PATIENT = "the model was trained on this patient"
UNLABELLED = "it lacks the images or the labels for this task"


class Outcome(NamedTuple):
    status: RowStatus
    cause: str = ""
    """It names no file and no patient; `detail` may."""
    detail: str = ""

    def to_table_row(self) -> dict[str, str]:
        note = f"{self.status.replace('_', ' ')}: {self.detail or self.cause}" if self.cause else ""
        return {"status": self.status, "note": note}


class Accounting:
    """Gives each of `cases` one outcome. A case in none of the other arguments is left out as UNLABELLED."""

    def __init__(
        self,
        cases: Sequence[Case],
        scored: Iterable[Case],
        failures: Iterable[Failure] = (),
        left_out: Iterable[Failure] = (),
    ) -> None:
        self.outcomes = dict.fromkeys(cases, Outcome("left_out", UNLABELLED))
        self.outcomes |= dict.fromkeys(scored, Outcome("scored"))
        self.outcomes |= {item.case: Outcome("failed", item.cause, item.detail) for item in failures}
        self.outcomes |= {item.case: Outcome("left_out", item.cause, item.detail) for item in left_out}

    def count_rows(self) -> dict[str, int]:
        """Return the keys of `metrics.json`. The last three add up to `rows`."""
        counts = Counter[str](outcome.status for outcome in self.outcomes.values())
        return {"rows": counts.total()} | {name: counts[name] for name in ("scored", "failed", "left_out")}

    def build_unscored_rows(self) -> list[dict[str, Any]]:
        return [
            {"case": case.case} | outcome.to_table_row()
            for case, outcome in self.outcomes.items()
            if outcome.status != "scored"
        ]

    def format_lines(self) -> list[str]:
        """Return the totals, and a line for each cause."""
        causes = [f"  {row['Rows']} {row['Status']}: {row['Cause']}" for row in self._count_causes()]
        return [self._format_totals(), *causes]

    def build_section(self) -> Section:
        text = f"{self._format_totals()} cases.csv has the status of each."
        return Section("Input rows", text, self._count_causes())

    def _format_totals(self) -> str:
        return "Input rows: {rows}. Scored {scored}, failed {failed}, left out {left_out}.".format(
            **self.count_rows()
        )

    def _count_causes(self) -> list[dict[str, Any]]:
        counts = Counter(outcome[:2] for outcome in self.outcomes.values() if outcome.status != "scored")
        return [
            {"Status": status.replace("_", " "), "Cause": cause, "Rows": count}
            for (status, cause), count in sorted(counts.items())
        ]

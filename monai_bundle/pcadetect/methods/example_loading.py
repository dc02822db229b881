"""Loading examples from cases, for every method: inputs, labels and failures."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Failure, to_object_array
from pcadetect.features.texture import FeatureExtractionError
from pcadetect.methods.config import MethodConfig


class Example(NamedTuple):
    input: Any
    label: int | None
    fingerprint: str = ""
    note: str = ""


def load_examples(
    cases: Sequence[Case],
    config: MethodConfig,
    read_case: Callable[[Case, int | None], Sequence[Example]],
    *,
    labelled: bool,
    names: Sequence[str] = (),
    reads_files: bool = True,
) -> Examples:
    """`read` takes a case and its label, and may raise FeatureExtractionError.

    With feature `names`, the inputs form a numeric matrix.
    """
    labels = config.read_labels(cases) if labelled else [None] * len(cases)
    row_cases: list[Case] = []
    rows: list[Example] = []
    failures = []
    for case, label in zip(cases, labels, strict=True):
        if labelled and label is None:
            continue
        try:
            rows += read_case(case, label)
        except FeatureExtractionError as reason:
            failures.append(Failure(case, str(reason)))
        except InputError as error:
            if not reads_files:  # The error is in the table.
                raise
            failures.append(Failure(case, "a file could not be used", str(error)))
        row_cases += [case] * (len(rows) - len(row_cases))
    inputs = [row.input for row in rows]
    # A patient who was lost before the horizon has an outcome, and the follow-up metrics count him.
    unlabelled_count = sum(
        labelled and label is None and not (config.time and config.read_outcome(case))
        for case, label in zip(cases, labels, strict=True)
    )
    return Examples(
        cases=row_cases,
        inputs=np.array(inputs) if names else to_object_array(inputs),
        labels=np.array([row.label for row in rows if labelled], dtype=int),
        names=list(names),
        fingerprints=[row.fingerprint for row in rows],
        notes=[row.note for row in rows],
        failures=failures,
        unlabelled=unlabelled_count,
    )

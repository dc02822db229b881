"""Testing on one centre after training on the others."""

import numpy as np

from pcadetect.datasets.cell_values import normalise_category
from pcadetect.errors import InputError
from pcadetect.evaluation import metrics
from pcadetect.evaluation.examples import Examples
from pcadetect.evaluation.folds import group_matched_patients
from pcadetect.evaluation.intervals import bootstrap_interval
from pcadetect.evaluation.page import Section
from pcadetect.methods.cross_validation import Splits, cross_validate
from pcadetect.methods.interface import Method

_MAX_CENTRES = 20


def split_by_centre(examples: Examples, centre: str) -> Splits:
    """Return one split that tests on `centre`, and trains on the other centres' other patients and pairs."""
    centres = _get_centres(examples)
    table, names = examples.cases[0].table, sorted(set(centres.tolist()))
    if "" in names or not all(case.patient for case in examples.cases):
        raise InputError(
            f"Some cases of {table} have no centre or no patient. Fill in `centre` and `patient`."
        )
    is_held_out = np.array(list(map(normalise_category, centres))) == normalise_category(centre)
    if is_held_out.all() or not is_held_out.any():
        raise InputError(
            f"{table} has the centres {', '.join(names)}. Hold out one of two or more, not {centre}."
        )
    groups = np.array(group_matched_patients(examples.cases))
    return [(np.flatnonzero(~np.isin(groups, groups[is_held_out])), np.flatnonzero(is_held_out))]


def build_centres_section(method: Method, examples: Examples, seed: int) -> list[Section]:
    """Hold out each centre in turn, if every row has one and there are 2 to `_MAX_CENTRES` of them."""
    names = sorted(
        {
            normalise_category(name): name
            for name in sorted(set(_get_centres(examples).tolist()), reverse=True)
        }.values()
    )
    if "" in names or not 1 < len(names) <= _MAX_CENTRES:
        return []
    rows = []
    for name in names:
        try:
            result = cross_validate(method, examples, split_by_centre(examples, name), seed)
        except InputError:  # The other centres are too small to learn from.
            continue
        tested = examples.take(result.rows)
        auc = metrics.build_statistics(method.task, tested.labels, result.predicted)["auc"]
        rows.append(
            {
                "Centre": name,
                "Rows": len(tested),
                "AUC": str(bootstrap_interval(auc, tested.patients, seed=seed)),
                "Predicted share": f"{result.predicted.probabilities[:, 1].mean():.2f}",
                "Observed share": f"{tested.labels.mean():.2f}",
            }
        )
    return [Section("Leaving one centre out", "Each line is a model trained on the other centres.", rows)]


def _get_centres(examples: Examples) -> np.ndarray:
    return np.array([case.columns.get("centre", "") for case in examples.cases])

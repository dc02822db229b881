"""Cross-validated risks of a censored label, for the labelled rows and those lost before the horizon."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pcadetect.datasets.cell_values import normalise_category
from pcadetect.datasets.cohort import Case
from pcadetect.evaluation.examples import Examples
from pcadetect.evaluation.folds import group_matched_patients
from pcadetect.methods.config import MethodConfig
from pcadetect.methods.cross_validation import OutOfFold, Splits, check_duplicate_images
from pcadetect.methods.follow_up import Risks, fit_risk_offset


def predict_fold_risks(
    config: MethodConfig, examples: Examples, lost: Examples | None, splits: Splits, result: OutOfFold
) -> Risks:
    """Add the rows of `lost` to the predictions in `result`, a cross-validation on `examples`."""
    parts = [(examples.take(result.rows), result.predicted)]
    if lost:
        split_indices = assign_lost_rows(examples.cases, lost.cases, splits)
        for index, model in enumerate(result.models):
            if part := lost.take(np.flatnonzero(split_indices == index)):
                check_duplicate_images(examples.take(splits[index][0]), part)
                parts.append((part, model.predict(part)))
    return Risks.from_predictions(config, parts, fit_risk_offset(config, examples, lost))


def assign_lost_rows(labelled: Sequence[Case], lost: Sequence[Case], splits: Splits) -> np.ndarray:
    """Return for each of `lost` a split that trained neither on its patient nor on his matched pair, or -1.

    If neither has a labelled row, he follows a random labelled row: of his `fold` in a cross-validation,
    and of his centre if only some rows are tested.
    """
    test_splits = np.full(len(labelled), -1)
    for index, (_, test) in enumerate(splits):
        test_splits[test] = index
    is_cross_validation = (test_splits >= 0).all()

    def get_stratum(case: Case) -> object:
        return case.fold if is_cross_validation else normalise_category(case.columns.get("centre", ""))

    splits_by_stratum = defaultdict(list)
    for case, index in zip(labelled, test_splits, strict=True):
        splits_by_stratum[get_stratum(case)].append(index)
    groups = np.array(group_matched_patients([*labelled, *lost]))
    training_groups = [set(groups[train]) for train, _ in splits]
    split_by_group: dict[str, int] = dict(
        sorted(zip(groups, test_splits, strict=False))
    )  # A tested row prevails.
    default_splits, rng, indices = test_splits if is_cross_validation else [-1], np.random.default_rng(0), []
    for case, group in zip(lost, groups[len(labelled) :], strict=True):
        random_index = int(rng.choice(splits_by_stratum.get(get_stratum(case), default_splits)))
        index = split_by_group.setdefault(group, random_index)
        indices.append(-1 if group in training_groups[index] else index)
    return np.array(indices)

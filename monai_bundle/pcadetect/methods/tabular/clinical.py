"""`clinical`: a table of numeric and categorical columns, and one scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ValidationError

from pcadetect.datasets.cohort import Case
from pcadetect.datasets.column_names import format_column_names
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Predictions, Task
from pcadetect.evaluation.folds import assign_folds_by_patient
from pcadetect.evaluation.page import Section
from pcadetect.features.columns import (
    Cell,
    build_design_matrix,
    check_categories,
    decode_levels,
    encode_levels,
    find_common_levels,
    list_matrix_columns,
    read_feature_cells,
)
from pcadetect.features.texture import FeatureExtractionError
from pcadetect.findings.result import Reading
from pcadetect.heads.stored import StoredHead
from pcadetect.methods.example_loading import Example, load_examples
from pcadetect.methods.harmonisation import (
    Harmonisation,
    apply_combat,
    check_centres,
    describe_harmonisation,
    fit_combat,
)
from pcadetect.methods.interface import Method
from pcadetect.methods.tabular.config import ColumnConfig, resolve_column_options

DEFAULT_COLUMNS = ("age", "psa", "volume_ml")
RUN_COLUMNS = (*DEFAULT_COLUMNS, "psa_density", "pirads")
_MIN_GLAND_ML = 5
_MAX_DUPLICATE_FRACTION = 0.2


class ClinicalConfig(ColumnConfig):
    head: Literal["logistic", "tree", "knn", "bayes"] = "logistic"
    harmonise: Harmonisation = "none"


@dataclass(frozen=True)
class Clinical(Method):
    name: ClassVar[str] = "clinical"
    files: ClassVar[tuple[str, ...]] = ("head.npz",)
    input_type: ClassVar[str] = "records"

    config: ClinicalConfig
    head: StoredHead | None = None

    @classmethod
    def from_options(cls, cases: Sequence[Case], options: Mapping[str, str]) -> Self:
        has_default_columns = options.get("label", "significant").lower() == "significant" and cases[
            0
        ].columns.keys() >= {*DEFAULT_COLUMNS}
        method = cls(
            ClinicalConfig.from_options(
                resolve_column_options(
                    cases, options, "+".join(DEFAULT_COLUMNS) if has_default_columns else "all"
                )
            )
        )
        if not (method.config.numbers or method.config.categories):
            raise InputError(f"{cases[0].table} has no column to learn from, except its ids and its label.")
        if method.config.harmonise == "combat":
            check_centres(cases)
        return method

    @property
    def columns(self) -> Sequence[str]:
        """The cohort columns that a prediction needs."""
        centre = ["centre"] if self.config.harmonise == "combat" else []
        return (*self.config.numbers, *self.config.categories, *centre)

    @property
    def task(self) -> Task:
        subject = (
            "Risk of significant cancer"
            if self.config.is_significance
            else f"Probability of {self.config.subject}"
        )
        return Task(
            label=f"{subject}, from clinical data{' and PI-RADS' if 'pirads' in self.columns else ''}"
        )

    @property
    def examples_key(self) -> object:
        return self.fit_cache_key

    @property
    def remarks(self) -> list[str]:
        privacy_warning = (
            "k-NN keeps every training row, with its outcome. Treat the model as you treat the table."
        )
        names = format_column_names((*self.config.numbers, *self.config.categories), ", ")
        remarks = [f"It learns from: {names}."]
        return [*remarks, privacy_warning] if self.config.head == "knn" else remarks

    @property
    def prevalence(self) -> float:
        """The fraction of positive training rows."""
        assert self.head
        return float(self.head.arrays["cuts"][0])

    def examples(self, cases: Sequence[Case], *, labelled: bool) -> Examples:
        duplicates = _find_duplicates(cases) if labelled else set()
        levels = self._levels if self.head else {}

        def read_case(case: Case, label: int | None) -> list[Example]:
            cells = read_feature_cells(case, self.config.numbers, self.config.categories)
            if cause := "a duplicate of an earlier row" if case in duplicates else self._check_values(case):
                raise FeatureExtractionError(cause)
            if all(cell != cell or cell == "" for cell in cells):
                raise FeatureExtractionError("all the columns that the model takes are blank")
            check_categories(cells, levels)
            notes = []
            if any(cell != cell for cell in cells):
                notes.append("a gap was filled with the median")
            if "" in cells:
                notes.append("a category is blank")
            return [Example(cells, label, note=" and ".join(notes))]

        return load_examples(cases, self.config, read_case, labelled=labelled, reads_files=False)

    def fit(self, examples: Examples, seed: int) -> Self:
        from pcadetect.heads.stack import INNER_FOLDS, StackHead

        config, rows = self.config, list(examples.inputs)
        levels = find_common_levels(rows, len(config.numbers), config.categories)
        if not (features := build_design_matrix(rows, config.numbers, levels)).size:
            raise InputError(f"No category of {examples.cases[0].table} is frequent enough to learn from.")
        folds = assign_folds_by_patient(examples.patients, examples.labels, fold_count=INNER_FOLDS, seed=seed)
        combat = fit_combat(features, examples.cases) if config.harmonise == "combat" else {}
        features = apply_combat(features, examples.cases, combat)
        head = StackHead(config.head, random_state=seed).fit(features, examples.labels, folds)
        return replace(self, head=StoredHead(head.stored_.arrays | encode_levels(levels) | combat))

    def predict(self, examples: Examples) -> Predictions:
        return self.predict_rows(list(examples.inputs), examples.cases)

    def explain_predictions(self, examples: Examples) -> list[dict[str, str]]:
        assert self.head
        return describe_harmonisation(examples.cases, self.head.arrays)

    def predict_rows(self, rows: Sequence[Sequence[Cell]], cases: Sequence[Case] = ()) -> Predictions:
        """Predict rows of cells, in the order of `columns`. A harmonised model needs their `cases`."""
        assert self.head
        features = build_design_matrix(rows, self.config.numbers, self._levels)
        probabilities = self.head.predict_probabilities(apply_combat(features, cases, self.head.arrays))
        return Predictions(probabilities, self.head.decide_classes(probabilities))

    def build_report_sections(self, examples: Examples, folds: Sequence[Self], seed: int) -> list[Section]:
        from pcadetect.evaluation.plots import plot_correlation
        from pcadetect.methods.centre_validation import build_centres_section

        names = list_matrix_columns(self.config.numbers, self._levels)
        values = build_design_matrix(list(examples.inputs), self.config.numbers, self._levels)
        plot = plot_correlation([*names, "label"], np.column_stack([values, examples.labels]))
        text = "Pearson's r, on the rows that have both values."
        return [
            Section("Correlations", text, plots={"correlations": plot}),
            *build_centres_section(self, examples, seed),
        ]

    def save(self, directory: Path) -> None:
        assert self.head
        self.head.save(directory / self.files[0])

    @classmethod
    def load(cls, directory: Path, settings: Mapping[str, Any]) -> Self:
        return cls(ClinicalConfig.model_validate(settings), StoredHead.load(directory / cls.files[0]))

    @property
    def _levels(self) -> dict[str, list[str]]:
        assert self.head
        return decode_levels(self.head.arrays, self.config.categories)

    def _check_values(self, case: Case) -> str | None:
        """Return why `case` is invalid, or None. With `psa` among the columns, a run's value limits apply."""
        if "psa" not in self.columns:
            return None
        if case.psa is None:
            return "there is no PSA, and it is not guessed"
        if case.volume_ml is not None and case.volume_ml < _MIN_GLAND_ML:
            return "the volume is impossible"
        try:
            Reading(psa=case.psa, age=case.age)
        except ValidationError as error:
            return f"the {error.errors()[0]['loc'][0]} is impossible"
        return None


def _find_duplicates(cases: Sequence[Case]) -> set[Case]:
    """Return the rows that repeat a preceding row. Rows with different `patient` ids never do."""
    has_case_ids, duplicates = not cases[0].case.startswith("line "), set()
    first_case_by_key: dict[object, Case] = {}
    for case in cases:
        cells = tuple(cell.lower() for column, cell in case.columns.items() if column != "case")
        if first_case_by_key.setdefault((has_case_ids and case.patient, cells), case) != case:
            duplicates.add(case)
    if not (has_case_ids or cases[0].identified) and len(duplicates) > _MAX_DUPLICATE_FRACTION * len(cases):
        raise InputError(
            f"{len(duplicates)} of the {len(cases)} rows of {cases[0].table} repeat another, and with no "
            "ids they could be copies or different people. Add a column `patient`."
        )
    return duplicates

"""`radiomics` and `grade`: features of a finding, a selector and a tuned classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import SimpleITK as sitk

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples, Predictions, Task
from pcadetect.evaluation.folds import assign_folds_by_patient
from pcadetect.features.patches import Scan, extract_patch
from pcadetect.heads.stored import StoredHead
from pcadetect.methods.case_scans import is_majority, is_t2_equalised, list_sequences
from pcadetect.methods.harmonisation import apply_combat, check_centres, describe_harmonisation, fit_combat
from pcadetect.methods.interface import LesionMethod
from pcadetect.methods.radiomics.config import TASKS, RadiomicsConfig
from pcadetect.methods.radiomics.examples import compute_feature_row, read_radiomics_examples


@dataclass(frozen=True)
class Radiomics(LesionMethod):
    """Significant against non-significant findings, or tumour against a non-tumour region."""

    name: ClassVar[str] = "radiomics"
    files: ClassVar[tuple[str, ...]] = ("head.npz",)
    tasks: ClassVar[tuple[str, ...]] = ("significant", "tumour")

    config: RadiomicsConfig
    head: StoredHead | None = None
    best_parameters: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_options(cls, cases: Sequence[Case], options: Mapping[str, str]) -> Self:
        present = [
            sequence
            for sequence in ("t2", "adc", "hbv")
            if is_majority([sequence in list_sequences(case) for case in cases])
        ]
        if not present:
            raise InputError(
                f"Most cases of {cases[0].table} have no image. Fill in `dicom`, `t2`, `adc` or `hbv`."
            )
        equalised = is_majority([is_t2_equalised(case) for case in cases])
        task = options.get("task", cls.tasks[0])
        if task not in cls.tasks:
            raise InputError(f"`{cls.name}` has no task {task}. Choose one of: {', '.join(cls.tasks)}.")
        defaults = {
            "task": task,
            # Equalised diffusion can be restored. Equalised T2 cannot, so a run could not use that model.
            "sequences": [sequence for sequence in present if sequence != "t2" or not equalised] or present,
            # The anatomy model can segment any DICOM study, and a mirrored region needs the zones.
            "anatomy": task == "tumour"
            or is_majority([bool(case.zones or case.gland or case.dicom) for case in cases]),
            # With class weights, the two or three patients of the rarest grade would dominate the model.
            "balance": "none" if task == "grade" else "weights",
        }
        config = RadiomicsConfig.from_options(defaults | dict(options))
        if not config.columns:
            raise InputError("The task `tumour` does not use the features of location. Choose another group.")
        if config.harmonise == "combat":
            check_centres(cases)
        return cls(config.model_copy(update={"equalised_t2": equalised and "t2" in config.sequences}))

    @property
    def task(self) -> Task:
        task = TASKS[self.config.task]
        has_custom_label = self.config.label and self.config.task == "significant"
        return (
            task.model_copy(update={"label": f"{self.config.subject}, by radiomics"})
            if has_custom_label
            else task
        )

    @property
    def run_incompatibility(self) -> str | None:
        if self.config.harmonise == "combat":
            return "harmonises by centre, which a run does not know"
        return "learned from equalised T2" if self.config.equalised_t2 else None

    @property
    def examples_key(self) -> object:
        return self.config.model_dump_json(
            exclude={"selector", "classifier", "balance", "search", "harmonise"}
        )

    def examples(self, cases: Sequence[Case], *, labelled: bool) -> Examples:
        return read_radiomics_examples(cases, self.config, labelled=labelled)

    def fit(self, examples: Examples, seed: int) -> Self:
        from pcadetect.heads.tuned import INNER_FOLDS, TunedHead

        config, patients = self.config, examples.patients
        count = min(INNER_FOLDS[config.search], len(set(patients)))
        inner = assign_folds_by_patient(patients, examples.labels, fold_count=count, seed=seed)
        head = TunedHead(config.selector, config.classifier, config.balance, config.search, seed)
        combat = fit_combat(examples.inputs, examples.cases) if config.harmonise == "combat" else {}
        head.fit(apply_combat(examples.inputs, examples.cases, combat), examples.labels, inner)
        return replace(
            self, head=StoredHead(head.to_stored_head().arrays | combat), best_parameters=head.best_params_
        )

    def predict(self, examples: Examples) -> Predictions:
        return self.predict_rows(apply_combat(examples.inputs, examples.cases, self._fitted_head.arrays))

    def explain_predictions(self, examples: Examples) -> list[dict[str, str]]:
        return describe_harmonisation(examples.cases, self._fitted_head.arrays)

    def predict_finding(self, scan: Scan, point: np.ndarray, mask: sitk.Image) -> Predictions:
        """Predict one lesion of a study, with the region type and intensity reference used in training."""
        config = self.config
        model_scan = Scan(
            scan.select_sequences(config.sequences).images, scan.zones if config.anatomy else None
        )
        patch = extract_patch(model_scan, point, mask if config.region == "outline" else None)
        return self.predict_rows(compute_feature_row(patch, config)[None])

    def predict_rows(self, features: np.ndarray) -> Predictions:
        """A class that was absent from training gets the probability 0."""
        head_probabilities = self._fitted_head.predict_probabilities(features)
        probabilities = head_probabilities @ np.equal.outer(
            self._fitted_head.arrays["classes"], self.task.classes
        )
        return Predictions(probabilities, self._fitted_head.decide_classes(head_probabilities))

    def get_selected_features(self) -> list[str]:
        return [self.config.columns[column] for column in self._fitted_head.arrays["columns"]]

    def get_tuned_settings(self) -> dict[str, Any]:
        return self.best_parameters

    def save(self, directory: Path) -> None:
        self._fitted_head.save(directory / self.files[0])

    @classmethod
    def load(cls, directory: Path, settings: Mapping[str, Any]) -> Self:
        config = RadiomicsConfig.model_validate(settings)
        return cls(config, StoredHead.load(directory / cls.files[0], len(config.columns)))

    @property
    def _fitted_head(self) -> StoredHead:
        if self.head is None:
            raise ValueError("The method has not been fitted.")
        return self.head


class Grade(Radiomics):
    """Grade groups 1 to 5, or one of the paper's groups against the rest."""

    name = "grade"
    tasks = ("grade", "grade-2", "grade-3", "grade-4+")

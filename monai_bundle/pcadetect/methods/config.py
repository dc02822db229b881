"""The base config of all methods: validating the user's options, and deriving a task's labels."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pcadetect.datasets.cell_values import (
    EMPTY_TOKENS,
    MISSING_TOKENS,
    normalise_category,
    parse_binary_label,
    parse_grade_group,
)
from pcadetect.datasets.cohort import Case
from pcadetect.datasets.column_names import get_standard_name
from pcadetect.errors import InputError

_POSITIVE_GRADES = {"grade-2": (2,), "grade-3": (3,), "grade-4+": (4, 5)}


def _parse_list(value: Any) -> Any:
    names = value.lower().replace(",", "+").split("+") if isinstance(value, str) else value
    return sorted({str(name).strip() for name in names} - {""}) if isinstance(names, list | tuple) else names


ListParser = BeforeValidator(_parse_list)
"""Parses `a+b` as a list."""
Sequences = Annotated[tuple[Literal["t2", "adc", "hbv"], ...], ListParser, Field(min_length=1)]


class MethodConfig(BaseModel):
    """What is stored as `settings` in a model's card."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, allow_inf_nan=False)

    feature_version: Literal[1] = 1
    """Incremented whenever an input's definition changes, which invalidates stored models."""
    task: str = "significant"
    label: str | None = None
    """A column to learn in place of `significant` or `grade_group`."""
    positive: str | None = None
    """The value of that column that counts as yes."""
    time: str | None = None
    """The column with the time of the event in `label` or, without the event, of the last contact."""
    horizon: float | None = Field(None, gt=0)
    """With `time`, the model learns whether the event happens by this time."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build one from a user's options, or raise an InputError that quotes the bad value."""
        try:
            return cls(**options)
        except ValidationError as error:
            first_error = error.errors()[0]
            option_list = f"The options are: {', '.join(list(cls.model_fields)[1:])}"
            remedy = option_list if first_error["type"] == "extra_forbidden" else first_error["msg"]
            raise InputError(
                f"{first_error['loc'][0]} = {first_error['input']} cannot be used. {remedy}."
            ) from None

    @property
    def is_significance(self) -> bool:
        return (self.label or "significant").lower() == "significant"

    @property
    def subject(self) -> str:
        """What a positive prediction means."""
        if self.is_significance:
            return "Significant cancer"
        event = f"{self.label} = {self.positive}" if self.positive else str(self.label)
        return f"{event} by {self.time} = {self.horizon:g}" if self.time and self.horizon else event

    def read_labels(self, cases: Sequence[Case]) -> list[int | None]:
        """Return each case's class, or None for one that takes no part in the task."""
        label_columns = ["grade_group"] if self.task.startswith("grade") else ["significant", "grade_group"]
        label_columns = [self.label.lower()] if self.label else label_columns
        if self.positive and self.is_significance and not all(case.table.is_dir() for case in cases[:1]):
            raise InputError(
                "--positive is for class folders, or for a column other than `significant` in --label."
            )
        for case in cases:
            if any(case.find_column(column) in case.columns for column in label_columns):
                continue
            if case.table.is_dir():
                raise InputError(
                    f"The folders in {case.table} do not say which class is which. Name the positive one "
                    "with --positive, or call them 0 and 1 (or 1 to 5, with --task grade)."
                )
            raise InputError(
                f"{case.table} has no column {label_columns[0]}. Add it, or name another with --label."
            )
        return list(map(self._read_label_at_horizon if self.time else self._read_label, cases))

    def read_outcome(self, case: Case) -> tuple[float, bool] | None:
        """Return the follow-up time, and whether it ended in the event. None if either is blank."""
        if (column := case.find_column(str(self.time))) not in case.columns:
            raise InputError(f"{case.table} has no column {self.time}. Add it, or name another with --time.")
        label, text = self._read_label(case), case.columns[column]
        if label is None or text.lower() in MISSING_TOKENS:
            return None
        if not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
            raise InputError(
                f"{case.table} has {self.time} = {text} for case {case.case}. Write a follow-up time as a "
                "number from 0, without a unit or a thousands mark."
            )
        return float(text), bool(label)

    def _read_label_at_horizon(self, case: Case) -> int | None:
        if not (outcome := self.read_outcome(case)):
            return None
        time, has_event = outcome
        assert self.horizon
        if has_event:
            return int(time <= self.horizon)
        return 0 if time >= self.horizon else None

    def _read_label(self, case: Case) -> int | None:
        text = ""
        if self.label:
            case.check_columns(column := case.find_column(self.label))
            text = case.columns.get(column, "").lower()
        if self.label and text in EMPTY_TOKENS:
            return None
        if self.task.startswith("grade"):
            grade = self._parse_grade(case, text) if self.label else case.get_checked("grade_group")
            if not grade:  # 0 is benign tissue, which has no grade.
                return None
            return grade if self.task == "grade" else int(grade in _POSITIVE_GRADES[self.task])
        label: int | None
        if self.label:
            if self.positive:
                label = int(normalise_category(text) == normalise_category(self.positive))
            elif (label := parse_binary_label(text)) is None:
                raise self._build_label_error(
                    case, "Use 0 or 1, or no or yes, or name the value for yes with --positive"
                )
        elif (label := case.get_checked("significant")) is None:
            grade = case.get_checked("grade_group")
            label = None if grade is None else int(grade >= 2)
        return None if self.task == "tumour" and not label else label

    def _parse_grade(self, case: Case, text: str) -> int:
        try:
            return parse_grade_group(text, is_gleason=get_standard_name(str(self.label)) == "gleason")
        except ValueError:
            raise self._build_label_error(case, "Use 0 to 5, or a Gleason score such as 3+4") from None

    def _build_label_error(self, case: Case, remedy: str) -> InputError:
        cell = case.columns[case.find_column(str(self.label))]
        return InputError(f"{case.table} has {self.label} = {cell} for case {case.case}. {remedy}.")

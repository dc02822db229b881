"""The reader's entries for a lesion and for the study, parsed from free-form input."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from pcadetect.contract import choices
from pcadetect.contract.pirads import Zone
from pcadetect.contract.priors import parse_precise
from pcadetect.contract.sectors import parse_sector

MAX_TEXT_LENGTH, MAX_SHORT_TEXT_LENGTH = 10_000, 1_000
_MIN_URETHRA_MM, _MAX_URETHRA_MM = choices.URETHRA_RANGE_MM


def _parse_sectors(raw_value: Any) -> list[str] | None:
    texts = re.split(r"[,;]", raw_value) if isinstance(raw_value, str) else raw_value or []
    if not isinstance(texts, list | tuple):
        raise ValueError("sectors are a list of names")
    return list(dict.fromkeys(parse_sector(text) for text in texts if str(text).strip())) or None


def _build_synonym_validator(**synonyms: str) -> BeforeValidator:
    """Accept each key of `synonyms`, or a word of its value, in any case. A blank becomes None."""
    values_by_word: dict[str, Any] = {"": None} | {str(score): score for score in range(1, 6)}
    values_by_word |= {
        word: value for value, words in synonyms.items() for word in [value.lower(), *words.split()]
    }
    return BeforeValidator(
        lambda raw_value: values_by_word.get(
            text := "" if raw_value is None else str(raw_value).strip().lower(), text
        )
    )


def _build_choice_validator(labels: Mapping[Any, str], **synonyms: str) -> BeforeValidator:
    """Accept a key of `labels`, its label or a synonym, whatever the case and punctuation."""

    def to_key(value: object) -> str:
        return re.sub(r"(?<=\w)[\W_]+", "", str(value).strip().lower())

    values = {to_key(text): value for value, label in labels.items() for text in (value, label)}
    values |= {to_key(word): value for value, words in synonyms.items() for word in words.split()}

    def parse_choice(raw_value: Any) -> Any:
        if raw_value is None or not str(raw_value).strip():
            return None
        if to_key(raw_value) not in values:
            raise ValueError(f"It must be one of {', '.join(map(str, labels))}")
        return values[to_key(raw_value)]

    return BeforeValidator(parse_choice)


def _clean_text(raw_value: Any) -> Any:
    """Replace control characters with spaces: fonts have no glyph for them, and DICOM forbids them."""
    return (
        re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", raw_value.replace("\r\n", "\n"))
        if isinstance(raw_value, str)
        else raw_value or ""
    )


def _normalize_decimal(raw_value: Any) -> Any:
    if isinstance(raw_value, str):
        return raw_value.strip().lower().removesuffix("mm").strip().replace(",", ".") or None
    return raw_value


Score = Annotated[Literal[1, 2, 3, 4, 5, "X"] | None, _build_synonym_validator(X="")]
"""X is a sequence that is inadequate or absent. None is one that has not been scored."""
Enhancement = Annotated[
    Literal["positive", "negative", "X"] | None,
    _build_synonym_validator(positive="+ pos yes true", negative="- neg no false", X=""),
]
Presence = Annotated[
    Literal["absent", "equivocal", "present"] | None,
    _build_synonym_validator(
        absent="no none false negative", equivocal="", present="yes true positive definite"
    ),
]
BiopsyHistory = Annotated[
    str | None,
    _build_choice_validator(
        choices.BIOPSY_HISTORIES,
        none="no naive biopsy-naive",
        **{f"GG{grade}": f"ISUP{grade} grade-group-{grade}" for grade in range(1, 6)},
    ),
]
TStage = Annotated[
    str | None,
    _build_choice_validator(
        choices.T_STAGES, **{stage: f"{stage[1:]} c{stage} mr{stage}" for stage in choices.T_STAGES}
    ),
]
ShortText = Annotated[str, Field(max_length=MAX_SHORT_TEXT_LENGTH), BeforeValidator(_clean_text)]
_BLANK_AS_NONE = BeforeValidator(
    lambda raw_value: raw_value.strip() or None if isinstance(raw_value, str) else raw_value
)


class _Entry(BaseModel):
    # A misspelt field name must raise, and not be ignored.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def __bool__(self) -> bool:
        return any(value not in (None, "") for _, value in self)

    def merge_set_fields(self, other: Self) -> Self:
        """Return a copy updated with the fields that are explicitly set in `other`."""
        return self.model_copy(update=other.model_dump(exclude_unset=True))


class LesionEntry(_Entry):
    t2: Score = None
    dwi: Score = None
    dce: Enhancement = None
    extension: Presence = None
    """Extraprostatic extension."""
    caliper_mm: Annotated[
        Annotated[float, Field(ge=1, le=200)] | None, BeforeValidator(_normalize_decimal)
    ] = None
    zone: Annotated[Zone | None, _build_synonym_validator(PZ="peripheral", TZ="transition")] = None
    """The zone whose rules determine the category. By default, that of the lesion's first sector."""
    sectors: Annotated[list[str] | None, BeforeValidator(_parse_sectors)] = None
    """Overrides the estimated sectors. The main sector comes first."""
    target: Annotated[bool | None, _BLANK_AS_NONE] = None
    """Whether it is a biopsy target. By default it is, unless its category is 1 or 2."""


class StudyEntry(_Entry):
    """`contract.choices.STUDY_ENTRIES` has each field's label and choices."""

    haemorrhage: Presence = None
    seminal_vesicles: Presence = None
    """Seminal vesicle invasion."""
    nodes: Presence = None
    bone: Presence = None
    precise: Annotated[str | None, BeforeValidator(parse_precise)] = None
    """The PRECISE v2 score of change since the baseline and the previous study."""
    text: Annotated[str, Field(max_length=MAX_TEXT_LENGTH), BeforeValidator(_clean_text)] = ""
    reader: Annotated[str, Field(max_length=64), BeforeValidator(_clean_text)] = ""
    """The signer's name."""
    indication: ShortText = ""
    biopsy_history: BiopsyHistory = None
    pi_qual: Annotated[int | None, _build_choice_validator(choices.PI_QUAL_SCORES)] = None
    t_stage: TStage = None
    right_bundle: Presence = None
    """Invasion of the neurovascular bundle on the patient's right; likewise the next two."""
    left_bundle: Presence = None
    bladder_neck: Presence = None
    urethra_mm: Annotated[
        Annotated[float, Field(ge=_MIN_URETHRA_MM, le=_MAX_URETHRA_MM)] | None,
        BeforeValidator(_normalize_decimal),
    ] = None
    """The membranous urethral length."""
    index_lesion: Annotated[Annotated[int, Field(ge=1)] | None, _BLANK_AS_NONE] = None
    """A lesion id that overrides the PI-RADS rule for the index lesion."""
    recommendation: ShortText = ""

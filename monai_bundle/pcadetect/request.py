"""The parameters of one analysis. Every entry point builds a Request, so all validate input alike."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from pcadetect.contract.methods import AUXILIARY_METHODS, RUN_MODELS
from pcadetect.contract.notices import create_notice
from pcadetect.contract.series_names import MIN_HIGH_B
from pcadetect.entries import LesionEntry, StudyEntry
from pcadetect.errors import InputError

History = Literal["untreated", "surveillance", "5-ARI", "radiotherapy", "focal therapy", "prostatectomy"]
TREATED_HISTORIES = ("5-ARI", "radiotherapy", "focal therapy", "prostatectomy")
MAX_PRIOR_COUNT = 50
Point = tuple[float, float, float]
Psa = Annotated[float, Field(gt=0, le=10_000)]
Age = Annotated[float, Field(ge=18, le=120)]
Pirads = Annotated[int, Field(ge=1, le=5)]
if TYPE_CHECKING:
    type AuxiliaryMethod = str
    type ModelName = str
else:
    AuxiliaryMethod, ModelName = Literal[AUXILIARY_METHODS], Literal[RUN_MODELS]


class DicomSeries(BaseModel):
    uid: str
    files: tuple[Path, ...]


class Source(BaseModel):
    """The location of a study's images, and the series selection."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    study: Path | None = None
    """A DICOM directory or zip file."""
    files: tuple[Path, ...] = ()
    """Individual DICOM files, as from a viewer's database, instead of `study`."""
    t2: Path | None = None
    """A NIfTI, NRRD or MHA file, instead of `study`; likewise the ADC map and the high-b image."""
    adc: Path | None = None
    hbv: Path | None = None
    dwi: Path | None = None
    """A 4D multi-b series. Its b-values are in a `.bval` or `.json` file beside it, or in its NRRD header."""
    t2_source: DicomSeries | None = None
    """The series from which a viewer loaded `t2`. It gives the identity, and allows DICOM export."""
    high_b: Annotated[float, Field(ge=MIN_HIGH_B, le=5000)] | None = None
    """The b-value of the high-b image in s/mm², for files that do not state it."""
    study_uid: str | None = None
    """The Study Instance UID, where `study` holds several."""
    t2_series: str | None = None
    """A series number or UID that overrides the automatic choice; likewise the next three."""
    adc_series: str | None = None
    hbv_series: str | None = None
    dwi_series: str | None = None
    rules: Path | None = None
    """A site's own series naming rules."""

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        """Build an instance from `fields`, or raise an InputError that names the invalid value."""
        try:
            return cls(**fields)
        except ValidationError as error:
            message = describe_validation_error(error)
            if len(location := error.errors()[0]["loc"]) > 1 and location[0] == "scores":
                raise InputError(
                    create_notice("invalid_lesion_entry", text=message.removeprefix("scores."))
                ) from None
            raise InputError(message) from None


def describe_validation_error(error: ValidationError) -> str:
    """Describe the first failure in `error`: the field, its value and the cause."""
    first_error = error.errors()[0]
    if not first_error["loc"]:
        return f"{first_error['msg']}."
    name = ".".join(map(str, first_error["loc"]))
    if first_error["type"] == "extra_forbidden":
        return f"{name} is no known entry. Check its spelling."
    cause = first_error["msg"].removeprefix("Value error, ")
    return f"{name} = {str(first_error['input'])[:80]} cannot be used. {cause}."


class Request(Source):
    """One analysis: the images, the patient's data, the reader's corrections and the result directory.

    Each field is a keyword argument, described where it is declared; those of the images are in `Source`.
    `Request.checked(...)` raises InputError for an invalid value, and `Request(...)` a ValidationError.
    """

    output_dir: Path
    """The result directory."""
    overwrite: bool = False
    """Replace the result in `output_dir`. The reader's entries for the same study are kept."""
    update: bool = False
    """Measure the result in `output_dir` again from its own volumes; no images are named."""
    psa: Psa | None = None
    """In ng/mL. This field, `age`, `history` and `pirads` keep the stored value when they are unset."""
    age: Age | None = None
    """In years. It overrides the age in the DICOM files."""
    history: History | None = None
    """After a treatment (TREATED_HISTORIES), predictions are withheld. None is taken as untreated."""
    pirads: Pirads | None = None
    """The reader's category of the whole study, where no lesion's scores give it."""
    zones: Path | None = None
    """The reader's zones (1 = peripheral, 2 = transition), on any grid."""
    lesions: Path | None = None
    """The reader's lesion mask (label = lesion id), on any grid."""
    points: tuple[Point, ...] = ()
    """LPS points on lesions to add."""
    rejected: tuple[int, ...] | None = None
    """Ids of all the lesions that the reader rejects. None keeps the stored decisions."""
    reject: tuple[int, ...] = ()
    """Ids to add to the rejected ones."""
    accept: tuple[int, ...] = ()
    """Ids to accept, and so to take out of the rejected ones."""
    undecide: tuple[int, ...] = ()
    """Ids to take out of the accepted ones."""
    scores: dict[int, LesionEntry] = {}
    """By lesion id. Unset fields keep their stored values; likewise in `findings`."""
    findings: StudyEntry = StudyEntry()
    """The reader's name, comment and findings for the whole study."""
    priors: Annotated[tuple[Path, ...], Field(max_length=MAX_PRIOR_COUNT)] = ()
    """Result directories of earlier studies of this patient, to add to the stored priors."""
    remove_priors: tuple[str, ...] = ()
    """Keys of stored priors to remove first, or `latest` or `all`."""
    matches: dict[str, dict[int, list[int] | None]] = {}
    """By prior key or `latest`, then by lesion id: the prior's ids. [] means new, and None automatic."""
    sign_off: bool = False
    """Sign the read, as a new revision."""
    reason: Annotated[str, Field(max_length=500)] = ""
    """Why a signed read is amended. `sign_off` requires it from the second revision on."""
    copy_to: Path | None = None
    """With `update` and `no_identity`: write to this new directory, and leave `output_dir` unchanged."""
    dicom: bool | None = None
    """Write the DICOM objects. None rewrites them if the result has them; likewise `surfaces`."""
    surfaces: bool | None = None
    no_identity: bool = False
    """Leave the patient's identity out of every file.

    This field, `models`, `opinions`, `experimental`, `feature_maps` and `radiomics_params` keep the
    value stored in the result when they are unset.
    """
    patient_name: str | None = None
    """Identity for the report, when the images come as volume files; likewise the next two."""
    patient_id: str | None = None
    study_date: str | None = None
    models: dict[str, Path] = {}
    """By method name, a model directory that overrides the shipped one."""
    shipped_models: tuple[ModelName, ...] = ()
    """Methods that return to the shipped model."""
    opinions: tuple[AuxiliaryMethod, ...] = ()
    """Auxiliary methods to run on each lesion. Their backbones must have been downloaded."""
    experimental: bool = False
    """Put experimental predictions in the report too."""
    feature_maps: bool = False
    """Write a volume of each texture feature of the T2 and the ADC map."""
    radiomics_params: Path | None = None
    """A PyRadiomics parameter file, instead of the default settings."""

    @field_validator("models")
    @classmethod
    def _check_method_names(cls, models: dict[str, Path]) -> dict[str, Path]:
        if models.keys() - {*RUN_MODELS}:
            raise ValueError(f"a run takes models of {', '.join(RUN_MODELS)}")
        return models

    @field_validator("reason")
    @classmethod
    def _normalize_whitespace(cls, text: str) -> str:
        return " ".join("".join(char if char.isprintable() else " " for char in text).split())

    @field_validator("history", mode="before")
    @classmethod
    def _normalize_history(cls, text: Any) -> Any:
        def to_key(value: object) -> str:
            return "".join(filter(str.isalnum, str(value).lower()))

        return next((history for history in get_args(History) if to_key(history) == to_key(text)), text)

"""The schema of the comparison with earlier studies. It holds no identity, date, path or free text."""

from typing import Literal

from pydantic import BaseModel

from pcadetect.request import History, Point

MatchStatus = Literal["continued", "split", "merged", "regrouped", "new", "no_longer_seen", "undetermined"]
type Corrections = dict[str, dict[int, list[int]]]
"""By prior key and then by lesion id, the ids of that prior's lesions. An empty list means new."""


class LesionPrior(BaseModel):
    """A lesion's match in the latest prior."""

    id: int
    """Of the largest matched lesion of the prior."""
    ids: list[int]
    status: MatchStatus
    volume_ratio: float | None
    """Current over prior volume, each summed over a split or a merge. None if one is not measured."""


class LesionSummary(BaseModel):
    """The values of one lesion that are compared. None means not measured."""

    id: int
    center_lps_mm: Point
    sector: str
    diameter_mm: float | None
    """The largest axial diameter of the mask."""
    caliper_mm: float | None
    volume_ml: float | None
    adc_mean: float | None
    pirads: int | None
    probability: float | None


class StudySummary(BaseModel):
    """The values of one study that are compared."""

    is_fully_assessed: bool
    """The detector ran without a limitation, and the reader did not rate the images PI-QUAL 1."""
    history: History | None = None
    gland_ml: float | None
    psa: float | None
    psa_density: float | None
    pirads: int | None
    precise: str | None
    model_sha256: dict[str, str]
    """Of the networks that made its masks, by method name."""
    lesions: list[LesionSummary]


class PriorRecord(BaseModel):
    """The content of a stored prior's `prior.json`."""

    format_version: int = 1
    key: str
    """The start of the hash of the prior's T2, and the name of its directory."""
    sha256: str = ""
    """Of the other fields and the masks, when the prior was stored."""
    revision: int
    """The prior's signed revision, or 0 for a draft."""
    study: StudySummary
    corrections: Corrections = {}
    """The reader's matches of its lesions with those of its own priors."""


class Registration(BaseModel):
    problem: str | None
    """A key of `contract.priors.REGISTRATION_PROBLEMS`, or None if the registration succeeded."""
    rigid_dice: float
    dice: float
    """Of the glands, after allowing for growth."""
    t2_correlation: float | None
    rigid_matrix: list[list[float]]
    """4 x 4. It maps LPS points of the current study to the prior."""
    zones_sha256: str = ""
    """Of the current zones that it was computed for."""


class Change(BaseModel):
    before: float | None
    after: float | None
    repeatability: float | None = None
    """The largest difference between repeated scans, in the quantity's unit. None if it is not known."""
    exceeds_repeatability: bool | None = None


class Match(BaseModel):
    """Current lesions and the prior's lesions that they continue. Either list can be empty."""

    status: MatchStatus
    ids: list[int]
    prior_ids: list[int]
    source: Literal["registration", "reader"] = "registration"
    changes: dict[str, Change] = {}
    """By key of `contract.priors.QUANTITIES`."""


class PriorComparison(PriorRecord):
    interval_days: int | None
    is_identity_verified: bool
    """False if the user vouched for the patient."""
    registration: Registration
    positions_lps_mm: dict[int, Point]
    """The centre of each of the prior's lesions in the current study. Empty if the registration failed."""
    matches: list[Match]
    changes: dict[str, Change]
    """Of the whole study, by key of `contract.priors.QUANTITIES`."""

"""The schema of `result.json` and `reading.json`. Neither holds patient identity or a path."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from pcadetect.contract.display import DRAFT
from pcadetect.contract.notices import Notice
from pcadetect.contract.sectors import get_main_side
from pcadetect.entries import LesionEntry, StudyEntry
from pcadetect.findings.comparison import Corrections, LesionPrior, PriorComparison
from pcadetect.findings.enhancement_schema import DynamicScan, LesionEnhancement
from pcadetect.imaging.quality.limitations import Limitation
from pcadetect.imaging.study import Provenance, TechniqueCheck
from pcadetect.request import TREATED_HISTORIES, Age, History, Pirads, Point, Psa

FORMAT_VERSION, READING_VERSION = 1, 3

Status = Literal["assessed", "not_assessed", "not_assessable", "withheld"]


class ModelInfo(BaseModel):
    """A model's version, and its performance on held-out patients."""

    version: str
    sha256: str
    performance: str
    """The cross-validated metric with its interval, as a sentence to show beside each prediction."""
    experimental: bool = False


class Prediction(BaseModel):
    """One model's prediction for a lesion or the patient, formatted for display."""

    model: str
    """A key of `Result.models`."""
    label: str
    value: float
    text: str
    """The value as it is displayed."""
    basis: str = ""
    """The model's inputs, if they are not the images."""


class Gland(BaseModel):
    volume_ml: float
    peripheral_ml: float
    transition_ml: float
    source: Literal["model", "reader"] = "model"
    diameters_mm: tuple[float, float, float] | None = None
    """Transverse, anteroposterior and craniocaudal."""
    ellipsoid_ml: float | None = None
    truncated: bool = False
    """The T2 cuts off the gland, so its volumes and diameters are lower bounds."""


class KeyImage(BaseModel):
    """The acquired image that is nearest to a lesion's longest axial diameter."""

    sequence: Literal["t2", "adc"]
    series_number: int | None
    image: int | None
    """Its instance number, or its frame in an Enhanced file."""
    slice: int
    """The T2's slices count from 1 at the feet."""


class Lesion(BaseModel):
    """One lesion's position, measurements, predictions and PI-RADS category."""

    id: int
    probability: float | None
    """None when predictions are withheld, or diffusion could not be assessed."""
    center_lps_mm: Point
    volume_ml: float
    diameter_mm: float
    """The largest in an axial slice."""
    side: Literal["left", "right", "midline"]
    """The main side, on which the first sector lies. `midline` occurs only in results of version 0.2."""
    bilateral: bool = False
    """It crosses the midline."""
    left_fraction: float | None = None
    """The fraction of its volume on the patient's left of the gland's midline."""
    outlined: bool = True
    """False for a region grown from a point, whose diameters, volume and contact are not measurements."""
    zone: Literal["PZ", "TZ", "outside"]
    adc_mean: float | None
    """um²/s."""
    source: Literal["model", "reader"] = "model"
    predictions: list[Prediction] = []
    sectors: list[str] = []
    """The reader's, or else estimated. The main one comes first."""
    craniocaudal_mm: float | None = None
    capsule_contact_mm: float | None = None
    measured_on: KeyImage | None = None
    enhancement: LesionEnhancement | None = None
    """None without a dynamic series that covers the lesion."""
    accepted: bool = False
    pirads: int | None = None
    """The category that follows from the reader's scores."""
    pirads_basis: str = ""
    """The rule that determined `pirads`, or the reason why it is None."""
    prior: LesionPrior | None = None
    """None unless it matches a lesion of the latest prior."""
    target: bool = True
    """It is in the biopsy plan."""

    @property
    def has_sectors_of_the_other_side(self) -> bool:
        """The first sector that has a side contradicts `side`."""
        return self.side != "midline" and get_main_side(self.sectors) not in (None, self.side)

    def get_size_mm(self, entry: LesionEntry) -> float | None:
        """Return the reader's caliper, or else the mask's largest diameter. None means not measured."""
        mask_diameter_mm = max(self.diameter_mm, self.craniocaudal_mm or 0) if self.outlined else None
        return entry.caliper_mm or mask_diameter_mm

    def compute_index_rank(self, entry: LesionEntry) -> tuple[int, bool, float]:
        """Return the sort key that selects the index lesion: category, then extension, then measured size."""
        return self.pirads or 0, entry.extension == "present", self.get_size_mm(entry) or 0


def sort_by_probability(lesions: Iterable[Lesion]) -> list[Lesion]:
    return sorted(lesions, key=lambda lesion: (-(lesion.probability or 0), lesion.id))


class Overlay(BaseModel):
    """A volume in the result directory that a viewer can overlay on the images."""

    file: str
    label: str


class SliceScore(BaseModel):
    slice: int
    """The T2's slices count from 1 at the feet."""
    center_lps_mm: Point
    score: float


class SliceScores(BaseModel):
    """One model's score for each slice through the gland, from the apex up."""

    model: str
    label: str
    overlay: str
    """The file name of the saliency map."""
    slices: list[SliceScore]


class Result(BaseModel):
    """The outcome of one analysis: the content of `result.json`."""

    format_version: int = FORMAT_VERSION
    software_version: str
    synthetic: bool = False
    inputs: dict[str, Provenance]
    models: dict[str, ModelInfo]
    status: Status
    """Whether detection ran. An empty `lesions` means no detection only if this is `assessed`."""
    partly_assessed: bool = False
    """The status is `assessed`, and `limitations` says why a lesion can have been missed."""
    limitations: list[Limitation] = []
    summary: str
    """The outcome in a sentence or two, worded so that it cannot be taken for a false all-clear."""
    gland: Gland
    psa: float | None = None
    age: float | None = None
    history: History | None = None
    pirads: int | None = None
    """The study's category: the highest of the lesions', or the one that the reader gave."""
    index_lesion: int | None = None
    signed_off: bool = False
    signed_sha256: str = ""
    """The hash of the signed content. Any change to that makes the result a draft again."""
    revision: int = 0
    """The number of the latest signed revision, or 0. Unless `signed_off`, this draft amends it."""
    psa_density: float | None = None
    score: float | None = None
    """The highest lesion probability combined with the clinical risk. A score, not a risk."""
    score_basis: str = ""
    """The inputs of `score`, as a sentence."""
    lesions: list[Lesion]
    """Most suspicious first, without those that the reader rejected."""
    rejected_lesions: list[Lesion] = []
    predictions: list[Prediction] = []
    priors: list[PriorComparison] = []
    """The comparison with each earlier study, from the baseline to the latest."""
    slice_scores: list[SliceScores] = []
    likelihood_threshold: float | None = None
    """The lowest peak of `likelihood.nrrd` that makes a lesion."""
    diffusion_problem: str | None = None
    """Why ADC and high-b could not be used."""
    diffusion_shift_mm: Point | None = None
    """The LPS translation that registered the diffusion images to the T2."""
    dce: DynamicScan | None = None
    technique: list[TechniqueCheck] = []
    overlays: list[Overlay] = []
    warnings: list[str] = []
    notices: list[Notice] = []
    """The code, severity and parameters of each entry of `warnings`."""
    input_warnings: list[str] = []
    """Those of the warnings that arose from reading the images, and so still hold after an update."""
    mask_sha256: dict[str, str] = {}
    """Of the two mask files as written, so that a mask edited in place is known to be the reader's."""
    reading_sha256: str = ""
    """Of `reading.json` as written, so that exports are known to be out of date once it is edited."""
    exports: list[str] = []
    """The relative paths of the PDF, the target table, and any DICOM objects and surfaces."""
    dicom_sha256: dict[str, str] = {}
    """Of each DICOM object, by its path."""
    study_key: str = ""
    """A hash of the study, which `reading.json` repeats. Empty in a result of version 0.2.0."""
    file_sha256: dict[str, str] = {}
    """Of every other file as written, by its path. A file that is absent here or differs is the user's."""
    outdated_files: list[str] = []
    """Previous exports that could not be replaced, because another program held them open."""
    volume_sha256: dict[str, str] = {}
    """Of the voxels and the grid of each image and of the likelihood map, by file name."""
    timings: dict[str, float] = {}
    """Seconds for each stage."""

    def add_notices(self, *notices: Notice) -> None:
        """Append to `notices`, and their texts to `warnings`."""
        self.notices += notices
        self.warnings += [notice.format_text() for notice in notices]

    def mark_if_draft(self, name: str) -> str:
        """Prefix `name`, an export's title or region name, with DRAFT unless the result is signed off."""
        return name if self.signed_off else f"{DRAFT} {name}"


class Revision(BaseModel):
    """The signature of one signed read."""

    number: int
    reader: str
    signed_at: datetime | None
    """None in a copy without identity."""
    reason: str = ""


class Reading(BaseModel):
    """The reader's entries and decisions. They persist when the same study is analysed again."""

    model_config = ConfigDict(extra="forbid")

    format_version: int = READING_VERSION
    study_key: str = ""
    """`Result.study_key` of the result that this file was written for."""
    psa: Psa | None = None
    age: Age | None = None
    history: History | None = None
    pirads: Pirads | None = None
    scores: dict[int, LesionEntry] = {}
    """By lesion id."""
    findings: StudyEntry = StudyEntry()
    accepted: list[int] = []
    rejected: list[int] = []
    signed_off: bool = False
    signed_at: datetime | None = None
    reason: str = ""
    """Why this signed revision amends the previous one."""
    zones_edited: bool = False
    """`zones.seg.nrrd` is the reader's."""
    lesions_edited: bool = False
    """The reader has edited or reviewed `lesions.seg.nrrd`, so its segments and ids are preserved."""
    last_id: int = 0
    """The highest lesion id ever allocated. No id is used twice."""
    drawn: list[int] = []
    """Ids of the lesions that the reader outlined, changed or pointed at."""
    points: dict[int, Point] = {}
    """The seed point of each lesion that was grown from one, by lesion id."""
    matches: Corrections = {}
    """The reader's matches with the lesions of priors. They override the registration's."""

    @property
    def is_treated(self) -> bool:
        """The models know untreated men only."""
        return self.history in TREATED_HISTORIES

    @property
    def reviewed_ids(self) -> set[int]:
        """Ids of the lesions that the reader has scored, matched, accepted or rejected."""
        return {
            *self.accepted,
            *self.rejected,
            *(lesion_id for matches in self.matches.values() for lesion_id in matches),
            *(lesion_id for lesion_id, entry in self.scores.items() if entry),
        }

"""What each stage returns, in pipeline order. From `Quality` on, all images are on the T2's grid, in LPS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import SimpleITK as sitk

from pcadetect.contract.notices import Notice
from pcadetect.features.patches import Scan
from pcadetect.findings.comparison import PriorComparison
from pcadetect.findings.enhancement_schema import DynamicScan, LesionEnhancement
from pcadetect.findings.gland import GlandShape
from pcadetect.findings.result import Lesion, ModelInfo, Prediction, Reading, Result, SliceScores, Status
from pcadetect.imaging.quality.limitations import Limitation
from pcadetect.imaging.study import Study, TechniqueCheck
from pcadetect.methods.detector.inference import OperatingPoint
from pcadetect.request import Point, Request
from pcadetect.storage.dynamic import DynamicVolumes
from pcadetect.storage.priors import Prior
from pcadetect.storage.settings import Settings
from pcadetect.storage.stored import StoredResult

type Overlays = Mapping[str, tuple[str, sitk.Image]]
"""By file name, a label and an image on the T2's grid or a part of it."""


@dataclass(frozen=True, kw_only=True)
class StageOutput:
    """What any stage can add to the result."""

    notices: Sequence[Notice] = ()
    models: Mapping[str, ModelInfo] = field(default_factory=dict)
    overlays: Overlays = field(default_factory=dict)
    restored_outputs: Sequence["StageOutput"] = ()
    """Stored outputs that take the place of later stages."""


@dataclass(frozen=True)
class Inputs(StageOutput):
    request: Request
    """With the stored `settings` applied."""
    settings: Settings
    study: Study
    axes: str
    """The T2's own axis order, which the written volumes get back."""
    reading: Reading
    """The working copy of `reading.json`. Later stages record the request's edits in it."""
    destination: StoredResult | None = None
    """The result in the output directory, of whichever study."""
    existing: StoredResult | None = None
    """`destination`, if it is of this study."""
    export_directories: frozenset[str] = frozenset()
    """Which of `layout.DICOM` and `layout.SURFACES` to write."""
    signed_result: Result | None = None
    """The signed read, if the request leaves it unchanged. Only stages with `runs_when_signed` then run."""
    priors: Sequence[Prior] = ()
    """Oldest first."""

    @property
    def removes_identity(self) -> bool:
        """A result that names the patient is replaced by one that does not."""
        replaced = None if self.request.copy_to else self.destination
        return bool(replaced and self.settings.no_identity and not replaced.settings.no_identity)


@dataclass(frozen=True)
class Anatomy(StageOutput):
    zones: sitk.Image
    is_changed: bool = False
    """The reader has edited the zones since the result was written."""

    @cached_property
    def gland(self) -> GlandShape:
        return GlandShape(self.zones)


@dataclass(frozen=True)
class Quality(StageOutput):
    study: Study
    """With diffusion registered and resampled."""
    diffusion_problem: str | None = None
    """None if ADC and high-b can be measured, even where predictions are withheld."""
    shift_mm: Point | None = None
    limitations: Sequence[Limitation] = ()
    technique: Sequence[TechniqueCheck] = ()

    @property
    def is_gland_truncated(self) -> bool:
        """The T2 cuts off the gland, so nothing may be derived from its volume."""
        return any(limitation.code == "gland_truncated" for limitation in self.limitations)


@dataclass(frozen=True)
class Detection(StageOutput):
    status: Status
    """Predictions are made only under `assessed`."""
    reason: str = ""
    """Why `status` is not `assessed`."""
    likelihood: sitk.Image | None = None
    operating_point: OperatingPoint | None = None
    miss_rate: str = ""


@dataclass(frozen=True)
class Lesions(StageOutput):
    """The base of three outputs. Each has its own copies of the lesions, with more of their fields set."""

    kept: list[Lesion]
    """Most suspicious first; likewise `rejected`."""
    rejected: list[Lesion]

    @property
    def all(self) -> list[Lesion]:
        return self.kept + self.rejected


@dataclass(frozen=True)
class Segmentation(Lesions):
    labels: sitk.Image
    peaks: Mapping[int, float] = field(default_factory=dict)
    """The likelihood map's maximum in each lesion, by id, and under 0 its maximum anywhere."""


@dataclass(frozen=True)
class Categories(Lesions):
    pirads: int | None
    index_lesion: int | None


@dataclass(frozen=True)
class Enhancement(StageOutput):
    scan: DynamicScan | None = None
    """None if the study has no usable dynamic series; likewise `volumes`."""
    volumes: DynamicVolumes | None = None
    is_stored: bool = False
    """`volumes` were read from the existing result."""
    by_lesion_id: Mapping[int, LesionEnhancement | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Radiomics(StageOutput):
    scan: Scan
    """The usable images, cropped around the gland and the lesions, as the heads take them."""
    labels: sitk.Image
    """The lesion label map, cropped likewise."""
    rows: list[dict[str, Any]]
    """Of `features.csv`."""
    settings: dict[str, Any]
    """Saved as `features.settings.json`."""
    report_rows: list[dict[str, Any]]
    """Of the report's radiomics table, keyed by its headings."""


@dataclass(frozen=True)
class SlicePredictions(StageOutput):
    scores: Sequence[SliceScores] = ()


@dataclass(frozen=True)
class LesionPredictions(StageOutput):
    by_lesion_id: Mapping[int, list[Prediction]]


@dataclass(frozen=True)
class Evidence(Lesions):
    predictions: list[Prediction]
    """The patient's clinical risks."""
    score: float | None
    score_basis: str


@dataclass(frozen=True)
class Signature(StageOutput):
    revision: int
    sha256: str = ""
    """Empty for a draft."""


@dataclass(frozen=True)
class Comparison(StageOutput):
    """Absent if there is no prior."""

    priors: Sequence[PriorComparison]
    registered_labels: Mapping[str, sitk.Image]
    """By prior key, its lesions on the current grid."""


@dataclass(frozen=True)
class WrittenResult(StageOutput):
    result: Result

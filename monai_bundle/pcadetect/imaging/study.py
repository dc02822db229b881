"""A study as it was read: its named images, their provenance and the patient's identity."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import SimpleITK as sitk
from pydantic import BaseModel

from pcadetect.contract.notices import Notice
from pcadetect.request import Point


class ImageNumbers(BaseModel):
    """The numbers that a viewer shows for a series' slices."""

    numbers: list[int | None]
    first_lps_mm: Point
    step_lps_mm: Point

    def get_number_at(self, point: np.ndarray) -> int | None:
        """Return the number of the slice through an LPS point."""
        step = np.array(self.step_lps_mm)
        index = round((point - self.first_lps_mm) @ step / (step @ step))
        return self.numbers[index] if 0 <= index < len(self.numbers) else None


class Provenance(BaseModel):
    """One input, described without a name, a date, a UID or a path."""

    sha256: str
    """Of the voxels and geometry as read."""
    series_number: int | None = None
    b_value: float | None = None
    """s/mm², for the high-b image; None if the files do not state it."""
    computed: bool = False
    """True when it was derived here from a multi-b series."""
    source_b_values: list[float] = []
    """For the ADC map: the b-values that it was fitted from, or that the diffusion series on its grid has."""
    pixel_mm: tuple[float, float]
    slice_thickness_mm: float
    images: ImageNumbers | None = None


class TechniqueCheck(BaseModel):
    """One acquisition parameter beside what PI-RADS v2.1 asks for."""

    item: str
    value: str
    recommended: str
    met: bool | None
    """None if the files do not state it."""


class Identity(BaseModel):
    """The patient's identity. It is written to the report and the DICOM objects, and nowhere else."""

    name: str = ""
    patient_id: str = ""
    study_date: str = ""
    birth_date: str = ""
    accession: str = ""


class Origin(BaseModel):
    """What a new DICOM object needs to refer to the T2's study. Like Identity, it names the patient."""

    attributes: dict[str, str]
    """Of the patient, the study and the frame of reference, by keyword."""
    series_uid: str
    sop_class_uid: str
    images: list[tuple[str, int | None]]
    """For each slice along the T2's own third axis: its SOP Instance UID, and its frame if it has one."""


class DynamicAcquisition(BaseModel):
    """What the headers of a dynamic series state."""

    seconds: list[float]
    """The time of each volume, from the first."""
    series_numbers: list[int]
    pixel_mm: tuple[float, float]
    slice_thickness_mm: float
    fat_suppressed: bool


@dataclass(frozen=True)
class TimeSeries:
    """Volumes on one grid, in time order."""

    values: np.ndarray
    """[time point, slice, row, column]."""
    grid: sitk.Image
    acquisition: DynamicAcquisition


@dataclass
class Study:
    """Float32 images, each on its own grid. ADC is in um²/s."""

    images: Mapping[str, sitk.Image | TimeSeries]
    """By name: `t2`, and any of `adc`, `hbv` and `dce`. Copies share the mapping, so it is never mutated."""
    inputs: dict[str, Provenance] = field(default_factory=dict)
    """Keyed like `images`."""
    identity: Identity = field(default_factory=Identity)
    origin: Origin | None = None
    age: float | None = None
    synthetic: bool = False
    notes: list[Notice] = field(default_factory=list)
    """Choices and conversions that the reader should know of. They hold no free text from the files."""

    @property
    def volumes(self) -> dict[str, sitk.Image]:
        """The images that are not time series."""
        return {name: image for name, image in self.images.items() if isinstance(image, sitk.Image)}

    @property
    def t2(self) -> sitk.Image:
        return self.volumes["t2"]

    @property
    def adc(self) -> sitk.Image | None:
        return self.volumes.get("adc")

    @property
    def hbv(self) -> sitk.Image | None:
        return self.volumes.get("hbv")

    def replace_images(self, **images: sitk.Image | TimeSeries | None) -> Self:
        """Return a copy with `images` added or replaced, by name. None removes an image."""
        merged = {**self.images, **images}
        return replace(self, images={name: image for name, image in merged.items() if image is not None})

"""A study's images as they were read, from DICOM or volume files, before any map is computed."""

from dataclasses import dataclass, field

import SimpleITK as sitk

from pcadetect.contract.notices import Notice
from pcadetect.imaging.study import Identity, Origin


@dataclass(frozen=True)
class Volume:
    image: sitk.Image
    name: str
    """Its name in error messages. This may be a path, so it must not appear in notes."""
    series_number: int | None = None
    thickness_mm: float | None = None
    b: float | None = None
    computed: bool = False
    source_b_values: tuple[float, ...] = ()
    image_numbers: list[int | None] | None = None


@dataclass
class AcquiredImages:
    t2: Volume
    adc: Volume | None = None
    hbv: Volume | None = None
    sources: list[Volume] = field(default_factory=list)
    """Images to fit ADC from, in order of their known b-values."""
    identity: Identity = field(default_factory=Identity)
    origin: Origin | None = None
    age: float | None = None
    synthetic: bool = False
    notes: list[Notice] = field(default_factory=list)

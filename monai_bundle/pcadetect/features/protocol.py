"""How a feature table is measured: the grid's spacing, the grey levels and PyRadiomics' extractor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pcadetect.errors import InputError
from pcadetect.features.grids import SPACING_MM, Spacing
from pcadetect.features.pyradiomics import RadiomicsExtractor
from pcadetect.features.texture import SCALES, Scale

SPACING_RANGE_MM = (0.25, 10)
LEVEL_COUNT_RANGE = (2, 1024)


@dataclass(frozen=True)
class Protocol:
    extractor: RadiomicsExtractor | None = None
    spacing_mm: Spacing = SPACING_MM
    bin_count: int | None = None
    """The number of grey levels between each region's own extremes."""
    bin_widths: Mapping[str, float] = field(default_factory=dict)
    """By sequence, the width of a grey level in the units of its scale."""

    def __post_init__(self) -> None:
        low, high = SPACING_RANGE_MM
        if not all(low <= mm <= high for mm in self.spacing_mm):
            spacing = " ".join(f"{mm:g}" for mm in self.spacing_mm)
            raise InputError(f"--spacing {spacing} cannot be used. Each must be from {low} to {high} mm.")
        if self.bin_count and self.bin_widths:
            raise InputError("--bin-count and --bin-width are two ways to make grey levels. Give one.")

    @property
    def margin_mm(self) -> float:
        return self.extractor.margin_mm if self.extractor else 0

    def apply_binning(self, scales: Mapping[str, Scale]) -> dict[str, Scale]:
        """Return `scales` with this protocol's grey levels. Raises InputError for too few or too many."""
        binned = {}
        for sequence, scale in scales.items():
            if self.bin_count:
                scale = scale._replace(level_count=self.bin_count, per_region=True)
            elif width := self.bin_widths.get(sequence):
                count = math.ceil(min((scale.high - scale.low) / width - 1e-6, 1e9))
                scale = scale._replace(high=scale.low + count * width, level_count=count)
            if not LEVEL_COUNT_RANGE[0] <= scale.level_count <= LEVEL_COUNT_RANGE[1]:
                raise InputError(
                    f"The binning gives {sequence} {scale.level_count:,} grey levels, and there must be "
                    f"{LEVEL_COUNT_RANGE[0]} to {LEVEL_COUNT_RANGE[1]:,}. Change --bin-width or --bin-count."
                )
            binned[sequence] = scale
        return binned


def parse_bin_widths(texts: Sequence[str]) -> dict[str, float]:
    """Parse the values of `--bin-width`: `25` for every sequence, or `adc=25` for one."""
    widths: dict[str, float] = {}
    for text in sorted(texts, key=lambda text: "=" in text):
        sequence, _, number = text.lower().replace(" ", "").rpartition("=")
        try:
            width = float(number)
        except ValueError:
            width = math.nan
        if sequence not in ("", *SCALES) or not 0 < width < math.inf:
            raise InputError(
                f"--bin-width {text} cannot be used. Give a positive number, as in 25 or adc=25."
            )
        widths |= dict.fromkeys([sequence] if sequence else SCALES, width)
    return widths

"""Feature tables: a row for each region and sequence, and the settings that go beside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import SimpleITK as sitk

from pcadetect import __version__
from pcadetect.features.grids import SPACING_MM, Spacing
from pcadetect.features.pyradiomics import RadiomicsExtractor
from pcadetect.features.samples import Normaliser, Sample
from pcadetect.features.texture import (
    MINIMUM_VOXELS,
    NAMES,
    FeatureExtractionError,
    Scale,
    compute_texture_features,
    quantise_region,
)

FORMAT_VERSION = 1
ZONES = {1: "peripheral zone", 2: "transition zone"}


def compute_region_rows(
    name: str,
    sample: Sample,
    images: Mapping[str, sitk.Image],
    normalise: Normaliser,
    extractor: RadiomicsExtractor | None = None,
) -> list[dict[str, Any]]:
    """Measure one region on each sequence. Where a number is missing, `reason` says why."""
    rows = []
    for sequence, raw in sample.values.items():
        row: dict[str, Any] = {"region": name, "sequence": sequence, **dict.fromkeys(NAMES)}
        row |= {"voxels": int(np.count_nonzero(sample.region)), "reason": ""}
        scale = normalise.scales[sequence]
        try:
            values = normalise(sequence, raw)
            levels = quantise_region(values, sample.region, scale)
            row |= compute_texture_features(levels)
            if extractor and not extractor.has_parameter_file:
                row |= extractor.extract_on_grid(sample, values, levels > 0, scale)
        except FeatureExtractionError as error:
            row["reason"] = str(error)
        if extractor and extractor.has_parameter_file:
            try:
                row |= extractor.extract_from_original(sample, images[sequence])
            except FeatureExtractionError as error:
                row["reason"] = "; ".join(filter(None, [row["reason"], str(error)]))
        rows.append(row)
    return rows


def describe_table_settings(
    scales: Mapping[str, Scale],
    reference: str,
    extractor: RadiomicsExtractor | None = None,
    spacing_mm: Spacing = SPACING_MM,
) -> dict[str, Any]:
    """Return all that is needed to compute a table again. `reference` names the median's region."""
    return {
        "format_version": FORMAT_VERSION,
        "software_version": __version__,
        "spacing_mm": spacing_mm,
        "interpolation": "linear for images, nearest neighbour for masks",
        "levels": max(scale.level_count for scale in scales.values()),
        "scales": {
            sequence: {
                "low": "each region's minimum" if scale.per_region else scale.low,
                "high": "each region's maximum" if scale.per_region else scale.high,
                "levels": scale.level_count,
                "level_width": None if scale.per_region else scale.level_width,
                "unit": f"percent of the median of {reference}" if scale.relative else "the image's own",
            }
            for sequence, scale in scales.items()
        },
        "cooccurrence": "symmetric, at distance 1; the mean over the directions that hold a pair",
        "minimum_voxels": MINIMUM_VOXELS,
        "left_out": "voxels that are exactly 0",
        "pyradiomics": extractor.describe_settings() if extractor else None,
    }

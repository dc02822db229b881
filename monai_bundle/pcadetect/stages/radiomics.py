"""Radiomics: the feature table and the maps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch

from pcadetect.contract.notices import Notice, create_notice
from pcadetect.features import pyradiomics, texture
from pcadetect.features.maps import compute_feature_maps
from pcadetect.features.patches import WIDTH_MM, Scan
from pcadetect.features.samples import Normaliser, sample_regions
from pcadetect.features.table import ZONES, compute_region_rows, describe_table_settings
from pcadetect.features.texture import SCALES, FeatureExtractionError
from pcadetect.imaging.geometry import compute_bounding_box, resample_image
from pcadetect.stages import cache
from pcadetect.stages.outputs import Anatomy, Inputs, Overlays, Quality, Radiomics, Segmentation
from pcadetect.stages.state import Stage, State
from pcadetect.transforms.diffusion import convert_to_target_b

SEQUENCES = {"t2": "T2", "adc": "ADC", "hbv": "High-b"}
FEATURE_MAP_SEQUENCES = ("t2", "adc")


@dataclass
class MeasureRadiomics(Stage):
    _default_extractor: pyradiomics.RadiomicsExtractor | None = field(default=None, init=False)

    name, label, starts_at = "radiomics", "Measuring texture", 0.75
    runs_when_signed = True

    def run(self, state: State) -> Radiomics:
        inputs, segmentation, images = state[Inputs], state[Segmentation], _select_images(state)
        scan, labels = crop_scan(state, segmentation.labels)
        cropped, zones = scan.images, scan.zones
        assert zones is not None

        zone_samples, extractor = sample_regions(cropped, zones), self._get_extractor(inputs)
        normalise = Normaliser(zone_samples, SCALES)
        samples, rows = {sample.label: sample for sample in sample_regions(cropped, labels)}, []
        for lesion in segmentation.kept:
            rows += compute_region_rows(
                f"lesion {lesion.id}", samples[lesion.id], images, normalise, extractor
            )
        zone_extractor = (
            extractor if extractor and extractor.has_parameter_file else None
        )  # It takes seconds.
        for sample in zone_samples:
            rows += compute_region_rows(ZONES[sample.label], sample, images, normalise, zone_extractor)
        settings = describe_table_settings({name: SCALES[name] for name in images}, "the gland", extractor)

        radiomics = Radiomics(scan, labels, rows, settings, _build_report_rows(rows))
        if not inputs.request.feature_maps:
            return radiomics
        overlays, notices = _compute_maps(radiomics.scan, normalise, state.inferer.device)
        return replace(radiomics, overlays=overlays, notices=notices)

    def _get_extractor(self, inputs: Inputs) -> pyradiomics.RadiomicsExtractor | None:
        if inputs.request.radiomics_params:
            return pyradiomics.RadiomicsExtractor(inputs.request.radiomics_params)
        if not (cache.reuses_features(inputs) and self._default_extractor):
            is_installed = pyradiomics.is_pyradiomics_installed()
            self._default_extractor = pyradiomics.RadiomicsExtractor() if is_installed else None
        return self._default_extractor


def crop_scan(state: State, labels: sitk.Image) -> tuple[Scan, sitk.Image]:
    """Return the usable images as the heads take them, and `labels` cropped likewise."""
    zones, inputs = state[Anatomy].zones, state[Quality].study.inputs
    crop = _compute_crop(zones, labels)
    cropped = {name: image[crop] for name, image in _select_images(state).items()}
    if "hbv" in cropped:
        cropped["hbv"] = convert_to_target_b(cropped["hbv"], cropped["adc"], inputs["hbv"].b_value)
    return Scan(cropped, zones[crop]), labels[crop]


def _select_images(state: State) -> dict[str, sitk.Image]:
    quality = state[Quality]
    return {name: quality.study.volumes[name] for name in (["t2"] if quality.diffusion_problem else SCALES)}


def _compute_crop(zones: sitk.Image, labels: sitk.Image) -> tuple[slice, ...]:
    """Index, in SimpleITK's order, every voxel that a region or a patch can include."""
    foreground = sitk.GetArrayViewFromImage(zones) | sitk.GetArrayViewFromImage(labels)
    x, y, z = np.ceil(np.divide((WIDTH_MM / 2, WIDTH_MM / 2, 3), zones.GetSpacing())).astype(int) + 1
    return compute_bounding_box(foreground, (z, y, x))[::-1]


def _compute_maps(scan: Scan, normalise: Normaliser, device: torch.device) -> tuple[Overlays, list[Notice]]:
    assert scan.zones is not None
    images = {name: image for name, image in scan.images.items() if name in FEATURE_MAP_SEQUENCES}
    [gland], overlays, notices = sample_regions(images, scan.zones > 0), {}, []
    for sequence, values in gland.values.items():
        try:
            levels = texture.quantise_region(normalise(sequence, values), gland.region, SCALES[sequence])
        except FeatureExtractionError as error:
            notices.append(create_notice("feature_maps_failed", image=SEQUENCES[sequence], cause=str(error)))
            continue
        try:
            maps = compute_feature_maps(levels, device=device)
        except torch.OutOfMemoryError:
            maps = compute_feature_maps(levels)
        for name, array in maps.items():
            image = resample_image(gland.grid.to_image(array), scan.zones, is_label_map=True)
            overlays[f"{sequence}_{name}.nrrd"] = f"{SEQUENCES[sequence]}: {texture.TITLES[name]}", image
    return overlays, notices


def _build_report_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    has_notes = any(row["reason"] for row in rows)
    return [
        {"Region": row["region"].capitalize(), "Image": SEQUENCES[row["sequence"]]}
        | {title: row[name] for name, title in texture.TITLES.items()}
        | ({"Note": row["reason"]} if has_notes else {})
        for row in rows
    ]

"""`features`: the feature table of one image or of a cohort, with its settings beside it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from pcadetect.datasets.cohort import Case
from pcadetect.datasets.tables import write_csv
from pcadetect.errors import InputError
from pcadetect.features.patches import Scan, extract_patch
from pcadetect.features.protocol import Protocol
from pcadetect.features.samples import Normaliser, Sample, sample_regions
from pcadetect.features.table import ZONES, compute_region_rows, describe_table_settings
from pcadetect.features.texture import NAMES, SCALES, FeatureExtractionError, Scale
from pcadetect.filesystem.outputs import stage_outputs
from pcadetect.findings.outlines import label_distant_components
from pcadetect.imaging.geometry import create_image_like
from pcadetect.imaging.masks.reader import assign_labels, read_gland_mask, read_segments
from pcadetect.imaging.masks.segments import SegmentType
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.methods.case_scans import (
    convert_adc_to_standard_units,
    has_raw_t2_volume,
    read_case_lesions,
    read_scan,
    segment_zones,
)
from pcadetect.workers import IN_PROCESS, WorkerDiedError, Workers

MAX_LABELS = 100

Rows = list[dict[str, Any]]

_NO_GLAND = (
    "the table is normalised by the gland, and this case has no gland mask and no raw T2 that shows one"
)


def get_settings_path(table: Path) -> Path:
    """Return the path of the settings file of `table`."""
    return table.with_name(f"{table.stem}.settings.json")


def build_image_table(
    image: Path,
    mask: Path,
    *,
    sequence: str = "t2",
    gland: Path | None = None,
    bounds: tuple[float, float] | None = None,
    protocol: Protocol,
) -> tuple[Rows, dict[str, Any]]:
    """Measure each label of a mask on one image. `bounds` are in the image's own units."""
    if sequence not in SCALES:
        raise InputError(f"There is no sequence {sequence}. Choose one of: {', '.join(SCALES)}.")
    if bounds and not -np.inf < bounds[0] < bounds[1] < np.inf:
        raise InputError(
            f"The bounds {bounds[0]:g} and {bounds[1]:g} cannot be used. Give the lower one first."
        )
    volume = read_volume(image)
    images = {sequence: convert_adc_to_standard_units(volume) if sequence == "adc" and not bounds else volume}
    scales = protocol.apply_binning(
        {sequence: Scale(*bounds, relative=False) if bounds else SCALES[sequence]}
    )
    regions, segment_types = _sample_segments(images, mask, protocol)
    if not regions:
        raise InputError(f"{mask} is empty. Give a mask in which the region is 1 or more.")
    if not any(sample.values[sequence].any() for sample in regions.values()):
        raise InputError(
            f"{image} has no signal where {mask} lies. Give a mask that was drawn on this study."
        )
    reference = sample_regions(images, read_gland_mask(gland, volume)) if gland else regions.values()
    normalise = Normaliser(reference, scales)
    rows = [
        row | ({"segment": segment_types[name]} if segment_types else {})
        for name, sample in regions.items()
        for row in compute_region_rows(name, sample, images, normalise, protocol.extractor)
    ]
    return rows, describe_table_settings(
        scales, "the gland" if gland else "all the mask's labels", protocol.extractor, protocol.spacing_mm
    )


def build_cohort_table(
    cases: Sequence[Case], protocol: Protocol, pool: Workers = IN_PROCESS
) -> tuple[Rows, dict[str, Any]]:
    """Measure each case's point, lesions and zones. A case that fails gets one row with the reason.

    T2 and high-b are relative to the gland. Only if no case has one are they relative to each case's regions.
    """
    scales = protocol.apply_binning(SCALES)
    results, reference = dict(pool.iterate_completed(_measure_against_gland, cases, protocol)), "the gland"
    measured = [result for result in results.values() if not isinstance(result, WorkerDiedError)]
    if not any(has_gland for _, has_gland in measured):
        reference = "the regions measured in each case"
        if any(_NO_GLAND in row["reason"] for rows, _ in measured for row in rows):
            results = dict(pool.iterate_completed(_measure_against_regions, cases, protocol))
    rows = []
    for index, case in enumerate(cases):
        result = results[index]
        case_rows = [{"reason": str(result)}] if isinstance(result, WorkerDiedError) else result[0]
        rows += [{"case": case.case} | row for row in case_rows]
    if not any("region" in row for row in rows):
        raise InputError(
            f"No case of {cases[0].table} can be measured. Case {rows[0]['case']}: {rows[0]['reason']}"
        )
    return rows, describe_table_settings(scales, reference, protocol.extractor, protocol.spacing_mm)


def write_table(path: Path, rows: Sequence[Mapping[str, Any]], settings: Mapping[str, Any]) -> None:
    """Write a feature table, long or wide, and its settings."""
    columns = []
    if "lesion_id" not in rows[0]:
        columns = [name for name in ("case", "region", "segment") if name == "region" or name in rows[0]]
        columns += ["sequence", *NAMES, "voxels", "reason"]
    with stage_outputs(path.parent) as directory:
        write_csv(directory / path.name, rows, columns)
        (directory / get_settings_path(path).name).write_text(
            json.dumps(settings, indent=1) + "\n", encoding="utf-8"
        )


def _sample_segments(
    images: Mapping[str, sitk.Image], path: Path, protocol: Protocol
) -> tuple[dict[str, Sample], dict[str, str]]:
    """Sample each segment whole, overlaps included. Return the regions' types too, if the file has names."""
    segment_file = read_segments(path, next(iter(images.values())))
    _check_label_count(len(segment_file.segments), path)
    regions: dict[str, Sample] = {}
    segment_types: dict[str, str] = {}
    for label, segment in sorted(
        assign_labels(segment_file.segments, use_lesion_ids=True), key=lambda pair: pair[0]
    ):
        mask = create_image_like(segment_file.merge_segments([(1, segment)]), segment_file.grid)
        split = segment.type in (SegmentType.LESION, SegmentType.UNKNOWN)
        samples = _sample_parts(images, mask, f"label {label}", protocol, split=split)
        regions |= samples
        segment_types |= {} if segment_file.is_plain else dict.fromkeys(samples, str(segment.type))
    return regions, segment_types


def _sample_parts(
    images: Mapping[str, sitk.Image],
    mask: sitk.Image,
    name: str,
    protocol: Protocol,
    *,
    split: bool = True,
) -> dict[str, Sample]:
    """Sample a binary mask. With `split`, components that a run treats as separate lesions are separate."""
    if split and (voxels := sitk.GetArrayViewFromImage(mask) > 0).any():
        components = label_distant_components(voxels, mask)
        if (component_count := components.max()) > MAX_LABELS:
            raise InputError(
                f"The mask's {name} has {component_count} separate parts; the limit is {MAX_LABELS}."
            )
        mask = create_image_like(components.astype(np.uint8), mask)
    samples = sample_regions(images, mask, margin_mm=protocol.margin_mm, spacing_mm=protocol.spacing_mm)
    return {name if sample.label == 1 else f"{name} part {sample.label}": sample for sample in samples}


def _check_label_count(label_count: int, path: Path) -> None:
    if label_count > MAX_LABELS:
        raise InputError(
            f"{path} has {label_count} labels, and the limit is {MAX_LABELS}. Is it an image, not a mask?"
        )


def _measure_against_gland(case: Case, protocol: Protocol) -> tuple[Rows, bool]:
    return _measure_case(case, protocol, use_gland=True)


def _measure_against_regions(case: Case, protocol: Protocol) -> tuple[Rows, bool]:
    return _measure_case(case, protocol, use_gland=False)


def _measure_case(case: Case, protocol: Protocol, *, use_gland: bool) -> tuple[Rows, bool]:
    """Return the rows, and whether they are relative to a gland."""
    try:
        scan = read_scan(case)
        images, findings = scan.images, _sample_findings(case, scan, protocol)
        anatomy = {}
        if scan.zones is not None:
            samples = sample_regions(
                images, scan.zones, margin_mm=protocol.margin_mm, spacing_mm=protocol.spacing_mm
            )
            anatomy = {ZONES[sample.label]: sample for sample in samples}
        elif scan.gland is not None:
            anatomy = _sample_parts(images, scan.gland, "gland", protocol, split=False)
        if not findings and not anatomy:
            raise FeatureExtractionError("the case has no point and no mask to measure")
        gland = list(anatomy.values())
        if use_gland and not gland and has_raw_t2_volume(case, scan):
            zones = segment_zones(images["t2"])
            gland = [] if zones is None else sample_regions(images, zones)
        normalise = Normaliser(
            gland if use_gland else findings.values(),
            protocol.apply_binning(SCALES),
            missing_reason=_NO_GLAND,
        )
        rows = [
            row
            for name, sample in (findings | anatomy).items()
            for row in compute_region_rows(name, sample, images, normalise, protocol.extractor)
        ]
    except (InputError, FeatureExtractionError) as reason:
        return [{"reason": str(reason)}], False
    return rows, bool(gland)


def _sample_findings(case: Case, scan: Scan, protocol: Protocol) -> dict[str, Sample]:
    findings: dict[str, Sample] = {}
    if case.point:
        patch = extract_patch(scan, np.array(case.point))
        disc = patch.grid.to_image(patch.region.astype(np.uint8))
        findings |= _sample_parts(scan.images, disc, "point", protocol, split=False)
    if case.lesions and (lesions := read_case_lesions(case, scan)) is not None:
        voxels = sitk.GetArrayViewFromImage(lesions)
        labels = np.unique(voxels[voxels > 0]).tolist()
        _check_label_count(len(labels), case.lesions)
        for label in labels:
            findings |= _sample_parts(scan.images, lesions == label, f"lesion {label}", protocol)
    return findings

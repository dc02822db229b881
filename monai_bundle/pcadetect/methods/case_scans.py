"""A cohort row's images in the units that a run sees: ADC in um²/s, and high-b linear at b = 1400."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from pcadetect.datasets.cohort import Case, read_cohort
from pcadetect.errors import InputError
from pcadetect.features.patches import Scan
from pcadetect.features.texture import SCALES, FeatureExtractionError
from pcadetect.imaging.diffusion import detect_adc_scale
from pcadetect.imaging.geometry import compute_image_fingerprint
from pcadetect.imaging.masks.reader import read_gland_mask, read_lesion_mask, read_zone_mask
from pcadetect.imaging.quality.control import run_quality_control
from pcadetect.imaging.reader import read_study
from pcadetect.imaging.study import Study
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.paths import get_bundle_root
from pcadetect.request import Source
from pcadetect.transforms.intensities import restore_diffusion

INTENSITIES = ("raw", "equalised", "scaled-per-slice")


def list_sequences(case: Case) -> list[str]:
    """Name the sequences that a row gives. A DICOM study is taken to have all three."""
    return [sequence for sequence in SCALES if case.dicom or getattr(case, sequence)]


def is_majority(flags: Sequence[bool]) -> bool:
    """Tell whether at least half of `flags` are true."""
    return 2 * sum(flags) >= len(flags)


def is_t2_equalised(case: Case) -> bool:
    return case.columns.get("t2_intensities", case.intensities) == "equalised"


def join_t2_from_table(cases: Sequence[Case], table: Path) -> list[Case]:
    """Give each case the T2 of the same case in another table, and leave out those that it lacks."""
    others = {other.case: other for other in read_cohort(table, ["t2"], used=["intensities"]) if other.t2}
    joined = [
        replace(case, t2=other.t2, columns=case.columns | {"t2_intensities": other.intensities or "raw"})
        for case in cases
        if (other := others.get(case.case))
    ]
    if not joined:
        raise InputError(
            f"{table} has a T2 for none of the cohort's cases. Give both tables the same `case` values."
        )
    return joined


def read_scan(case: Case, *, anatomy: bool = True) -> Scan:
    """Read all of a row's images and, with `anatomy`, its mask of the zones or the gland."""
    if case.intensities not in (None, *INTENSITIES):
        raise FeatureExtractionError(f"`intensities` is none of {', '.join(INTENSITIES)}")
    source = Source.checked(**case.get_source_fields())
    origin = None
    if case.dicom:
        study = read_study(source)
        origin = study.origin
        images = {sequence: image for sequence in SCALES if (image := getattr(study, sequence)) is not None}
        b_value = study.inputs["hbv"].b_value if "hbv" in images else None
    else:
        images, b_value = _read_volume_files(case), source.high_b
    if b_value and "adc" in images and "hbv" in images:
        from pcadetect.transforms.diffusion import convert_to_target_b  # Late, because it brings torch.

        images["hbv"] = convert_to_target_b(images["hbv"], images["adc"], b_value)
    if not images:
        raise FeatureExtractionError("the case has no image")
    reference = next(iter(images.values()))
    zones = read_zone_mask(case.zones, reference, origin) if anatomy and case.zones else None
    gland = (
        read_gland_mask(case.gland, reference, origin) if anatomy and case.gland and not case.zones else None
    )
    return Scan(images, zones, gland, origin)


def read_case_lesions(case: Case, scan: Scan) -> sitk.Image | None:
    """Read a row's lesion mask, if it has one, on the mask's own grid."""
    return (
        read_lesion_mask(case.lesions, next(iter(scan.images.values())), scan.origin)
        if case.lesions
        else None
    )


def has_raw_t2_volume(case: Case, scan: Scan) -> bool:
    """Tell whether the anatomy network can segment the row's T2."""
    return case.intensities in (None, "raw") and "t2" in scan.images and min(scan.images["t2"].GetSize()) > 1


def segment_zones(t2: sitk.Image) -> sitk.Image | None:
    """Return the shipped anatomy network's zones, or None if it finds no prostate."""
    anatomy = _load_segmenter()(t2)
    return anatomy.zones if anatomy.is_prostate() else None


def read_preprocessed_scan(case: Case, sequences: Sequence[str], *, anatomy: bool) -> tuple[Scan, str]:
    """Read these sequences for a head, and return a note on their diffusion if it needs one.

    With `anatomy`, a raw T2 volume is segmented if the row has no mask, and diffusion is checked against it.
    """
    scan, note = read_scan(case, anatomy=anatomy), ""
    images, requested = scan.images, scan.select_sequences(sequences).images
    if anatomy and has_raw_t2_volume(case, scan):
        gland = scan.gland if scan.zones is None else scan.zones
        if gland is None:
            scan = replace(scan, zones=(gland := _load_segmenter()(images["t2"]).zones))
        if "adc" in images and list(sequences) != ["t2"] and sitk.GetArrayViewFromImage(gland).any():
            study = Study(images)
            note = _prepare_diffusion(study, gland)
            requested = {sequence: getattr(study, sequence) for sequence in requested}
    return replace(scan, images=requested), note


class ScanReader:
    """Caches the last scan, since a scan's findings are consecutive rows of a table."""

    def __init__(self, sequences: Sequence[str], anatomy: bool) -> None:
        self._sequences, self._anatomy = sequences, anatomy
        self._cache: dict[object, tuple[Scan, str, str]] = {}

    def read(self, case: Case) -> tuple[Scan, str, str]:
        """Return the scan, its note and its fingerprint."""
        if (key := get_scan_key(case)) not in self._cache:
            scan, note = read_preprocessed_scan(case, self._sequences, anatomy=self._anatomy)
            self._cache = {key: (scan, note, compute_image_fingerprint(scan.images[self._sequences[0]]))}
        return self._cache[key]


def _prepare_diffusion(study: Study, gland: sitk.Image) -> str:
    """Replace the diffusion images of `study` with corrected ones. A mistaken image is an InputError."""
    original_images = study.images
    verdict = run_quality_control(study, gland)
    # Images that were cut around a finding fail a run's check, and still serve that finding.
    if study.hbv is not None and verdict.problem:
        study.images = original_images  # A translation that ends in a failed check cannot be trusted.
        return "diffusion is too poor or too partial for a run to assess"
    return "diffusion lay off the T2, and was moved onto it" if verdict.corrections else ""


def get_scan_key(case: Case) -> tuple[object, ...]:
    """Rows with equal keys are findings in one scan."""
    return (*case.get_source_fields().items(), case.gland, case.zones, case.intensities)


def convert_adc_to_standard_units(adc: sitk.Image) -> sitk.Image:
    """Return an ADC map in um²/s, whichever of the usual units it is in."""
    factor, _ = detect_adc_scale(sitk.GetArrayViewFromImage(adc))
    return adc if factor == 1 else adc * factor


def _read_volume_files(case: Case) -> dict[str, sitk.Image]:
    images = {sequence: read_volume(getattr(case, sequence)) for sequence in list_sequences(case)}
    diffusion = [sequence for sequence in ("adc", "hbv") if sequence in images]
    if diffusion and case.intensities == "equalised":
        restored = restore_diffusion(images[diffusion[0]], images[diffusion[-1]])
        return images | {
            name: image for name, image in zip(("adc", "hbv"), restored, strict=True) if name in images
        }
    if "adc" in images:
        if case.intensities not in (None, "raw"):
            raise FeatureExtractionError("the ADC map was rescaled, so it has no unit")
        images["adc"] = convert_adc_to_standard_units(images["adc"])
    return images


@functools.cache
def _load_segmenter() -> Any:
    from pcadetect.contract.methods import WEIGHTS_BY_NETWORK
    from pcadetect.methods.anatomy.inference import segment_anatomy
    from pcadetect.networks.device import SliceInferer
    from pcadetect.networks.ensembles import AnatomyNet

    network = AnatomyNet().load(get_bundle_root() / "models" / WEIGHTS_BY_NETWORK["anatomy"])
    return functools.partial(segment_anatomy, network=network, inferer=SliceInferer("cpu"))

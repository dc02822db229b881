"""`anatomy` as a method: reading, predicting and scoring a cohort's cases."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.intervals import Estimate, bootstrap_mean
from pcadetect.evaluation.segmentation import compute_dice, compute_zone_dice
from pcadetect.findings.zones import measure_zone_volumes, read_zones
from pcadetect.imaging.geometry import resample_image
from pcadetect.imaging.masks.reader import read_gland_mask
from pcadetect.imaging.reader import read_study
from pcadetect.imaging.study import Origin
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.methods.anatomy.inference import segment_anatomy
from pcadetect.methods.segmentation.method import NetworkMethod, Validation
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import AnatomyNet
from pcadetect.request import Source
from pcadetect.transforms.anatomy_patches import AnatomyExample

REGIONS = ("gland", "transition", "peripheral")
LABEL_SOURCE_COLUMN = "labelled_by"
"""The column of a cohort table that says who drew a row's masks: `expert` or `model`."""


class AnatomyMethod(NetworkMethod[AnatomyNet, AnatomyExample]):
    name = "anatomy"
    network_class = AnatomyNet
    reference_columns = ("zones", "gland")

    @staticmethod
    def is_testable(case: Case) -> bool:
        return bool((case.t2 or case.dicom) and (case.zones or case.gland))

    @staticmethod
    def create_reader(cases: Sequence[Case], device: str) -> Callable[[Case], AnatomyExample]:
        return _read_example

    def score_examples(self, cases: list[Case], examples: list[AnatomyExample]) -> Validation:
        return score_anatomy(
            cases, examples, list(map(self.select_network, cases)), SliceInferer(self.device)
        )

    def predict_case(self, case: Case) -> dict[str, float]:
        anatomy = segment_anatomy(_read_t2(case)[0], self.select_network(case), SliceInferer(self.device))
        if not anatomy.is_prostate():
            raise InputError("No prostate was found.")
        peripheral, transition = measure_zone_volumes(anatomy.zones)
        volumes = {
            "volume_ml": peripheral + transition,
            "peripheral_ml": peripheral,
            "transition_ml": transition,
        }
        return {name: round(value, 2) for name, value in volumes.items()}


def score_anatomy(
    cases: list[Case], examples: list[AnatomyExample], networks: list[AnatomyNet], inferer: SliceInferer
) -> Validation:
    """Score each case with its network, and summarise all the cases, each extent and each centre."""
    rows = [
        _measure_case(case, example, network, inferer)
        for case, example, network in zip(cases, examples, networks, strict=True)
    ]
    patients = [str(case.patient) for case in cases]
    metrics = _summarise_group("all cases", rows, patients)
    for column, template in (("kind", "{}"), ("centre", "centre {}")):
        for value in sorted({row[column] for row in rows} - {""}):
            indices = [index for index, row in enumerate(rows) if row[column] == value]
            metrics |= _summarise_group(
                template.format(value),
                [rows[index] for index in indices],
                [patients[index] for index in indices],
            )
    summary = ", ".join(
        f"{region} {metrics[label]}"
        for region in REGIONS
        if (label := f"Dice, {region}, all cases") in metrics
    )
    return Validation(f"Dice on {len(set(patients))} unseen patients: {summary}.", metrics, rows)


def _measure_case(
    case: Case, example: AnatomyExample, network: AnatomyNet, inferer: SliceInferer
) -> dict[str, Any]:
    t2, *masks = _read_images(case)
    anatomy = segment_anatomy(t2, network, inferer)
    predicted, gland, zones = (sitk.GetArrayFromImage(image) for image in (anatomy.zones, *masks))
    return {
        "case": case.case,
        "fold": case.fold,
        "kind": "whole studies" if example.is_whole_study else "crops",
        "centre": case.get_filled_cells("centre").get("centre", ""),
        **(compute_zone_dice(predicted, zones) if case.zones else dict.fromkeys(REGIONS)),
        "gland": compute_dice(predicted > 0, gland > 0),
        "volume_error": np.count_nonzero(predicted) / np.count_nonzero(gland) - 1,
        "certainty": anatomy.certainty,
    }


def _summarise_group(group: str, rows: list[dict[str, Any]], patients: list[str]) -> dict[str, Estimate]:
    """Return the mean Dice of each region that has reference masks, and the volume's relative error."""
    metrics = {}
    for region in REGIONS:
        if indices := [index for index, row in enumerate(rows) if row[region] is not None]:
            values = np.array([rows[index][region] for index in indices])
            metrics[f"Dice, {region}, {group}"] = bootstrap_mean(values, [patients[i] for i in indices])
    errors = np.array([row["volume_error"] for row in rows])
    metrics[f"Volume bias, {group}"] = bootstrap_mean(errors, patients)
    metrics[f"Absolute volume error, {group}"] = bootstrap_mean(np.abs(errors), patients)
    return metrics


def _read_t2(case: Case) -> tuple[sitk.Image, Origin | None]:
    if case.t2:
        return read_volume(case.t2), None
    study = read_study(Source.checked(**case.get_source_fields()))
    return study.t2, study.origin


def _read_images(case: Case) -> tuple[sitk.Image, sitk.Image, sitk.Image]:
    """Return the T2, and on its grid the gland and the zones. The zones are empty if the row has none."""
    t2, origin = _read_t2(case)
    zones = read_zones(case.zones, t2, origin) if case.zones else t2 != t2
    gland = (
        resample_image(read_gland_mask(case.gland, t2, origin), t2, is_label_map=True)
        if case.gland
        else zones > 0
    )
    for path, mask in ((case.zones, zones), (case.gland, gland)):
        if path and not sitk.GetArrayViewFromImage(mask).any():
            raise InputError(f"{path} is empty, or lies outside its T2. Correct it, or blank that cell.")
    return t2, gland, zones


def _read_example(case: Case) -> AnatomyExample:
    source = case.get_filled_cells(LABEL_SOURCE_COLUMN).get(LABEL_SOURCE_COLUMN, "model")
    if source.lower() not in ("expert", "model"):
        raise InputError(f"`{LABEL_SOURCE_COLUMN}` is '{source}'. Write expert or model, or leave it blank.")
    return AnatomyExample.from_images(*_read_images(case), is_expert=source.lower() == "expert")

"""A result's dynamic series and early subtraction image."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pcadetect.contract import layout
from pcadetect.contract.notices import create_notice
from pcadetect.errors import InputError
from pcadetect.imaging.geometry import create_image_like
from pcadetect.imaging.image_io import open_image, write_image
from pcadetect.imaging.study import TimeSeries
from pcadetect.storage.stored import StoredResult, compute_volume_hash


@dataclass(frozen=True)
class DynamicVolumes:
    series: TimeSeries
    subtraction: sitk.Image | None

    @cached_property
    def images(self) -> dict[str, sitk.Image]:
        """By file name. The series has a component for each time point."""
        images = {layout.DCE: create_image_like(np.moveaxis(self.series.values, 0, -1), self.series.grid)}
        return images if self.subtraction is None else images | {layout.SUBTRACTION: self.subtraction}

    @cached_property
    def sha256(self) -> dict[str, str]:
        return {name: compute_volume_hash(image) for name, image in self.images.items()}

    def write_files(self, directory: Path) -> None:
        for name, image in self.images.items():
            write_image(image, directory / name)


def find_dynamic_volumes(stored: StoredResult, *, is_required: bool) -> DynamicVolumes | None:
    """Read them. If one is missing or was changed, raise InputError with `is_required`, or return None."""
    scan, directory = stored.result.dce, stored.directory
    assert scan
    with suppress(RuntimeError):  # ITK's error for any unreadable file.
        image = open_image(directory / layout.DCE).Execute()
        values = np.moveaxis(sitk.GetArrayViewFromImage(image), -1, 0).copy()
        subtraction = open_image(directory / layout.SUBTRACTION).Execute() if scan.subtraction_s else None
        volumes = DynamicVolumes(TimeSeries(values, image, scan.acquisition), subtraction)
        if values.ndim == 4 and volumes.sha256.items() <= stored.result.volume_sha256.items():
            return volumes
    if is_required:
        raise InputError(
            f"{directory / layout.DCE} or {layout.SUBTRACTION} is missing or was changed.",
            create_notice("restore_file"),
        )
    return None

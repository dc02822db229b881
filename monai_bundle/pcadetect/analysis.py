"""Builds the pipeline of `configs/inference.yaml` once, and calls it for each study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import SimpleITK as sitk
import torch
from monai.bundle import ConfigParser
from monai.transforms import Compose

from pcadetect.errors import InputError
from pcadetect.export.batch_summary import refresh_summary
from pcadetect.findings.result import Result
from pcadetect.imaging.acquired import AcquiredImages, Volume
from pcadetect.imaging.geometry import reorient_image
from pcadetect.imaging.reader import assemble_study
from pcadetect.imaging.volumes.reader import convert_to_volume
from pcadetect.networks.device import StudyInferer, choose_device
from pcadetect.paths import get_bundle_root
from pcadetect.request import Request
from pcadetect.stages.conclusion import build_result
from pcadetect.stages.outputs import Anatomy, Detection, Inputs, Radiomics, Segmentation, WrittenResult
from pcadetect.stages.state import Progress, State
from pcadetect.stages.writing import WriteResult
from pcadetect.storage.stored import lock_result

_IN_MEMORY_FIELDS = {
    "high_b", "psa", "age", "history", "pirads", "zones", "lesions", "points", "models", "opinions",
}  # fmt: skip


@dataclass(frozen=True)
class Analysis:
    """What `Analyser.analyse_images` returns. The images have the grid and the axis order of the T2."""

    result: Result
    zones: sitk.Image
    """1 is the peripheral zone, and 2 the transition zone."""
    lesions: sitk.Image
    """Each lesion has the label of its `id`."""
    likelihood: sitk.Image | None
    """The detector's map. None unless `result.status` is `assessed`."""
    features: list[dict[str, Any]]
    """The rows of `features.csv`."""


class Analyser:
    """The pipeline, with its models kept loaded. A study's paths and texts bypass MONAI's config parser.

    Args:
        device: `auto` (a CUDA GPU if there is one), `cpu`, `cuda` or `cuda:N`.

    Example:
        >>> result = Analyser().run(Request.checked(study="dicom", output_dir="out", psa=8.3))
    """

    def __init__(self, device: str = "auto") -> None:
        parser = ConfigParser()
        parser.read_config(get_bundle_root() / "configs" / "inference.yaml")
        self._device = choose_device(device)
        self.pipeline: Compose = parser.get_parsed_content("pipeline")

    def run(self, request: Request, progress: Progress | None = None) -> Result:
        """Analyse one study and write `request.output_dir`, or raise InputError and write nothing.

        Args:
            request: The images, clinical values, corrections and export options.
            progress: Called as each stage starts, with its label and the completed fraction, 0 to 1.

        Returns:
            The content of `result.json`.
        """
        return analyse_study(self.pipeline, self._device, request, progress)

    def analyse_images(
        self, t2: sitk.Image, adc: sitk.Image | None = None, hbv: sitk.Image | None = None, **fields: Any
    ) -> Analysis:
        """Analyse images in memory, and write no file. Unusable input raises InputError.

        Args:
            t2: The axial T2, with its position in the patient; likewise the other two, on any grid.
            adc: The ADC map.
            hbv: The high-b image.
            fields: The fields of `Request` that need no result directory, such as `psa` or `high_b`.
        """
        if unsupported := fields.keys() - _IN_MEMORY_FIELDS:
            raise InputError(
                f"analyse_images does not take {min(unsupported)}. "
                f"It takes: {', '.join(sorted(_IN_MEMORY_FIELDS))}."
            )
        request = Request.checked(output_dir=Path(), **fields)
        optional = {"adc": adc, "hbv": hbv}
        acquired = AcquiredImages(Volume(convert_to_volume(t2, "t2"), "t2"))
        acquired.adc, acquired.hbv = (
            None if image is None else Volume(convert_to_volume(image, name), name)
            for name, image in optional.items()
        )
        state = State(request, StudyInferer(self._device), study=assemble_study(acquired, request))
        for stage in self.pipeline.transforms:
            if not isinstance(stage, WriteResult):
                stage(state)
        axes, likelihood = state[Inputs].axes, state[Detection].likelihood
        return Analysis(
            build_result(state),
            reorient_image(state[Anatomy].zones, axes),
            reorient_image(state[Segmentation].labels, axes),
            None if likelihood is None else reorient_image(likelihood, axes),
            state[Radiomics].rows,
        )


def analyse_study(
    pipeline: Compose, device: torch.device, request: Request, progress: Progress | None = None
) -> Result:
    state = State(request, StudyInferer(device), progress)
    try:
        with lock_result(request.output_dir):
            result: Result = pipeline(state)[WrittenResult].result
            result.add_notices(*refresh_summary(request.output_dir))
    except RuntimeError as error:  # Compose wraps whatever a stage raises.
        raise (error.__cause__ or error) from None
    return result

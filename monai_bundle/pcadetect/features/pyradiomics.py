"""PyRadiomics' full feature set, from whichever `radiomics` module is installed."""

import copy
import hashlib
import importlib
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import SimpleITK as sitk

from pcadetect.errors import InputError
from pcadetect.features.samples import Sample
from pcadetect.features.texture import FeatureExtractionError, Scale
from pcadetect.imaging.geometry import resample_image

INSTALL_HINT = 'In the checkout, run: pip install ".[pyradiomics]"'
FILTERS: dict[str, dict[str, Any]] = {
    "Wavelet": {},
    "LoG": {"sigma": [1.0, 2.0, 3.0]},
    "Gradient": {},
    "Square": {},
    "SquareRoot": {},
    "Logarithm": {},
    "Exponential": {},
}
FILTER_MARGIN_MM = 12.0


class _SchemaExtensionLoader(SourceFileLoader):
    """pykwalify 1.8, which validates parameter files, calls `load_module`. Python 3.15 removed that."""

    def load_module(self, name: str | None = None) -> ModuleType:
        self.exec_module(module := ModuleType(self.name))
        return module


class RadiomicsExtractor:
    """The 107 standard features with any filters, or what a user's parameter file asks for."""

    def __init__(self, params: Path | None = None, filters: Sequence[str] = ()) -> None:
        if not is_pyradiomics_installed():
            raise InputError(
                f"PyRadiomics is not installed, and {params or 'a filter'} needs it. {INSTALL_HINT}"
            )
        import pykwalify.core
        from radiomics.featureextractor import RadiomicsFeatureExtractor

        pykwalify.core.SourceFileLoader = _SchemaExtensionLoader
        filter_names = {name.lower(): name for name in FILTERS}
        if unknown := [name for name in filters if name.lower() not in filter_names]:
            raise InputError(f"There is no filter {unknown[0]}. Choose from: {', '.join(filter_names)}.")
        self._init_arguments = params and params.absolute(), tuple(filters)
        self.has_parameter_file = params is not None
        self.margin_mm = FILTER_MARGIN_MM if filters else 0.0
        """How much of the image the samples must hold around a region."""
        self._cache: dict[tuple[Any, ...], dict[str, float]] = {}
        with _isolate_pyradiomics():
            try:
                self._extractor = RadiomicsFeatureExtractor(*([str(params)] if params else []))
            except Exception as error:  # The YAML reader and the validator each raise their own types.
                cause = " ".join(str(error).split())[:300]
                raise InputError(
                    f"{params} is not a PyRadiomics parameter file ({cause}). Correct it."
                ) from error
        self._extractor.addProvenance(False)
        for name in filters:
            self._extractor.enableImageTypeByName(
                filter_names[name.lower()], customArgs=FILTERS[filter_names[name.lower()]]
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor's arguments, so that a worker builds its own extractor."""
        return RadiomicsExtractor, self._init_arguments

    def describe_settings(self) -> dict[str, Any]:
        """Describe the extractor, for the record that is saved beside a table."""
        return {
            "version": importlib.import_module("radiomics").__version__,
            "input": "each image as given, and the mask resampled onto it"
            if self.has_parameter_file
            else "the same grid and units as the eleven features, with the sequence's binning",
            "imageType": self._extractor.enabledImagetypes,
            "featureClass": self._extractor.enabledFeatures,
            "setting": self._extractor.settings,
        }

    def extract_on_grid(
        self, sample: Sample, values: np.ndarray, region: np.ndarray, scale: Scale
    ) -> dict[str, float]:
        """Measure a sample whose values are in the units of their scale. Results are cached."""
        if scale.per_region:
            clipped, binning = values, dict[str, float](binCount=scale.level_count)
        else:
            clipped = np.clip(values, scale.low, np.nextafter(np.float32(scale.high), np.float32(scale.low)))
            binning = {"binWidth": scale.level_width}
        region_key = (region.shape, hashlib.sha256(region.tobytes()).digest())
        key = (region_key, scale, hashlib.sha256(clipped.tobytes()).digest())
        if key not in self._cache:
            shape = self._cache.get(region_key, {})
            image, mask = sample.grid.to_image(clipped), sample.grid.to_image(region.astype(np.uint8))
            features = shape | self._execute(image, mask, not shape, **binning)
            self._cache[region_key] = {name: value for name, value in features.items() if "_shape_" in name}
            self._cache[key] = features
        return self._cache[key]

    def extract_from_original(self, sample: Sample, image: sitk.Image) -> dict[str, float]:
        """Measure the whole image in its own units, so that a parameter file means what it does elsewhere."""
        return self._execute(image, resample_image(sample.mask == sample.label, image, is_label_map=True))

    def _execute(
        self, image: sitk.Image, mask: sitk.Image, shape: bool = True, **settings: float
    ) -> dict[str, float]:
        extractor = copy.copy(self._extractor)
        extractor.settings = extractor.settings | settings
        extractor.enabledFeatures = {
            feature_class: names
            for feature_class, names in extractor.enabledFeatures.items()
            if shape or feature_class != "shape"
        }
        with _isolate_pyradiomics():
            try:
                features = extractor.execute(image, mask, label=1)
            except (ValueError, RuntimeError) as error:
                raise FeatureExtractionError(f"PyRadiomics: {str(error).strip().splitlines()[-1]}") from error
        # Since NumPy 2.6, `linalg.eigvals` returns a complex array even where every eigenvalue is real.
        return {name: float(np.real(value)) for name, value in features.items()}


def is_pyradiomics_installed() -> bool:
    """Tell whether PyRadiomics can be imported."""
    try:
        importlib.import_module("radiomics.featureextractor")
    except ImportError:
        return False
    return True


@contextmanager
def _isolate_pyradiomics() -> Iterator[None]:
    """Silence PyRadiomics, and restore the global ITK tolerances that `geometryTolerance` changes."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("radiomics", "pykwalify"))}
    coordinate = sitk.ProcessObject.GetGlobalDefaultCoordinateTolerance()
    direction = sitk.ProcessObject.GetGlobalDefaultDirectionTolerance()
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
        sitk.ProcessObject.SetGlobalDefaultCoordinateTolerance(coordinate)
        sitk.ProcessObject.SetGlobalDefaultDirectionTolerance(direction)

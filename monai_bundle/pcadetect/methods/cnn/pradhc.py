"""`pradhc`: EfficientNet with residual blocks. It scores slices and lesions, and shows its Grad-CAM."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from scipy.special import expit

from pcadetect.errors import InputError
from pcadetect.evaluation.examples import Examples
from pcadetect.evaluation.page import Section
from pcadetect.features.patches import Scan
from pcadetect.imaging.geometry import create_image_like
from pcadetect.methods.cnn.examples import (
    GlandSlices,
    ImageConfig,
    TrainingSample,
    expand_training_samples,
    hash_slice_image,
)
from pcadetect.methods.cnn.method import Focus, ImageMethod
from pcadetect.methods.cnn.pradhc_fitting import PradhcConfig, fit_slice_net
from pcadetect.networks.batch_norm_fusion import fuse_batch_norm
from pcadetect.networks.ensembles import save_half_precision
from pcadetect.networks.slice_net import SliceNet
from pcadetect.transforms.slice_images import GLAND_PIXELS, filter_and_equalise, iterate_rgb_chunks

FOCUS_SIGMA_FRACTIONS = {"slice": 0.15, "lesion": 0.05}
"""By supervision, the sigma of the Gaussian that pools a lesion's score: about 10 and 3 mm of the 64."""
GLAND_MARGIN_PIXELS = 4
"""A slice's maximum is taken within this distance of the gland, 2 mm, since the rectal wall mimics cancer."""


@dataclass(frozen=True)
class PradhcStudyScores:
    """The slice scores and the Grad-CAM of a study."""

    centres: list[tuple[float, float, float]]
    """Of each slice through the gland, in LPS, from the apex up."""
    scores: np.ndarray
    grad_cam: sitk.Image


@dataclass(frozen=True)
class Pradhc(ImageMethod[PradhcConfig]):
    name: ClassVar[str] = "pradhc"
    files: ClassVar[tuple[str, ...]] = ("network.pt",)
    config_class: ClassVar[type[ImageConfig]] = PradhcConfig
    diffusion_defaults: ClassVar[Mapping[str, Any]] = {
        "centre": "gland",
        "scaling": "gland",
        "supervision": "lesion",
        "stages": 3,
        "size": 64,
        "epochs": 40,
        "learning_rate": 0.003,
        "batch_size": 32,
    }
    prefers_findings: ClassVar[bool] = False
    calibrated: ClassVar[bool] = False
    title: ClassVar[str] = "PRADHC"

    network: SliceNet | None = None
    unfused_network: SliceNet | None = None
    """The network as it is saved, before its batch normalisation is fused."""
    held_out_examples: Examples | None = None
    _cached_maps: dict[str, np.ndarray] = field(default_factory=dict)
    curves: Sequence[Mapping[str, float]] = ()

    @classmethod
    def _accepts_diffusion_defaults(cls, config: ImageConfig, options: Mapping[str, str]) -> bool:
        """Only `significant` has masks and points to supervise each cell with."""
        return config.centre == "gland" and not config.label and options.get("supervision") != "slice"

    @property
    def scores_slices(self) -> bool:
        return self.config.centre == "gland"

    def monitor_examples(self, examples: Examples) -> Self:
        return replace(self, held_out_examples=examples)

    def fit(self, examples: Examples, seed: int) -> Self:
        def prepare_samples(rows: Examples) -> list[TrainingSample]:
            samples = [row.training_samples[0] for row in expand_training_samples(rows).inputs]
            return [sample._replace(image=self._preprocess(sample.image[None])[0]) for sample in samples]

        held_out_samples = prepare_samples(self.held_out_examples) if self.held_out_examples else []
        network, curves = fit_slice_net(
            self.config, prepare_samples(examples), held_out_samples, self.inferer, seed
        )
        return replace(
            self,
            network=self._prepare_for_inference(network),
            unfused_network=network,
            held_out_examples=None,
            _cached_maps={},
            curves=curves,
        )

    def predict_probabilities(self, images: np.ndarray, foci: Sequence[Focus]) -> np.ndarray:
        maps = self._compute_logit_maps(images)
        logits = [self._pool_logits(logit_map, focus) for logit_map, focus in zip(maps, foci, strict=True)]
        return expit(np.outer(logits, [-1, 1]))

    def score_slices(self, scan: Scan, *, reuse_cache: bool = False) -> PradhcStudyScores:
        """Score every slice through the gland, and put Grad-CAM back in patient space.

        With `reuse_cache`, the logit maps cached for the previous study are used if its slices are the same.
        """
        if not reuse_cache:
            self._cached_maps.clear()
        assert self.network and self.network.classifier.bias is not None
        slices = GlandSlices(scan.select_sequences(self.config.sequences), self.config)
        slice_indices = list(range(slices.gland_slice_indices[0], slices.gland_slice_indices[-1] + 1))
        maps = self._compute_logit_maps(images := slices.extract_images(slice_indices))
        self._cached_maps.clear()
        self._cached_maps.update(zip(map(hash_slice_image, images), maps, strict=True))
        glands = slices.gland[slice_indices]
        grad_cam = self._upsample_maps(np.maximum(maps - self.network.classifier.bias.item(), 0))
        if self.config.supervision == "lesion":
            grad_cam *= np.array([_dilate_gland(gland) for gland in glands])
        logits = [self._pool_logits(logit_map, gland) for logit_map, gland in zip(maps, glands, strict=True)]
        grid, middle = slices.grid[:, :, slice_indices[0] : slice_indices[-1] + 1], GLAND_PIXELS // 2
        centres = [
            slices.grid.TransformIndexToPhysicalPoint((middle, middle, slice_index))
            for slice_index in slice_indices
        ]
        return PradhcStudyScores(centres, expit(logits), create_image_like(grad_cam.astype(np.float32), grid))

    def build_report_sections(self, examples: Examples, folds: Sequence[Self], seed: int) -> list[Section]:
        from pcadetect.evaluation.plots import plot_learning_curves

        curves = [model.curves for model in folds]
        text = "The mean over the folds. The held-out slices are only watched: nothing is chosen on them."
        plots = {
            f"{self.config.network}-{name}": plot_learning_curves(curves, name)
            for name in ("loss", "accuracy")
        }
        return [Section(f"Training curves: {self.config.network}", text, plots=plots)]

    def save(self, directory: Path) -> None:
        assert self.unfused_network
        save_half_precision(self.unfused_network, directory / self.files[0])

    @classmethod
    def load(cls, directory: Path, settings: Mapping[str, Any]) -> Self:
        config = PradhcConfig.model_validate(settings)
        network = SliceNet(config.network, stages=config.stages)
        try:
            network.load_state_dict(
                torch.load(directory / cls.files[0], map_location="cpu", weights_only=True)
            )
        except RuntimeError as error:
            raise InputError(
                f"{directory} does not hold a {config.network} network. Copy it again."
            ) from error
        return cls(config, network=cls(config)._prepare_for_inference(network))

    def _prepare_for_inference(self, network: SliceNet) -> SliceNet:
        network = copy.deepcopy(network).eval()
        if self.config.network != "nasnet":
            network.trunk = fuse_batch_norm(network.trunk)
        return network

    def _preprocess(self, images: np.ndarray) -> np.ndarray:
        """Equalisation would undo `scaling=gland`, and the unit of ADC."""
        sequences = self.config.sequences if self.config.scaling == "slice" else ()
        return filter_and_equalise(images, [index for index, name in enumerate(sequences) if name != "adc"])

    def _pool_logits(self, logit_map: np.ndarray, focus: Focus) -> float:
        """Return the logit of a position or, as the network was trained, a slice's mean or maximum."""
        if isinstance(focus, tuple):
            offsets = self._compute_cell_positions(len(logit_map)) - np.array(focus)[:, None]
            weights = np.exp(-0.5 * (offsets / FOCUS_SIGMA_FRACTIONS[self.config.supervision]) ** 2)
            return float(np.average(logit_map, weights=np.outer(*weights)))
        if self.config.supervision == "slice":
            return float(logit_map.mean())
        if focus is None or not focus.any():
            return float(logit_map.max())
        return float(self._upsample_maps(logit_map)[_dilate_gland(focus)].max())

    def _upsample_maps(self, maps: np.ndarray) -> np.ndarray:
        """Interpolate the cells of `maps` linearly onto the pixels of a slice image."""
        positions, pixels = self._compute_cell_positions(maps.shape[-1]), np.linspace(0, 1, GLAND_PIXELS)
        interpolation = np.column_stack(
            [np.interp(pixels, positions, unit) for unit in np.eye(len(positions))]
        )
        return interpolation @ maps @ interpolation.T

    def _compute_logit_maps(self, images: np.ndarray) -> np.ndarray:
        """Return the logit maps. Those of the last study are cached, since its lesions are scored next."""
        assert self.network
        keys = list(map(hash_slice_image, images))
        if not self._cached_maps.keys() >= {*keys}:
            chunks = iterate_rgb_chunks(self._preprocess(images), self.config.size)
            infer = self.inferer.predict_with_flip if self.config.supervision == "lesion" else self.inferer
            return np.concatenate([infer(chunk, self.network)[:, 0].numpy() for chunk in chunks])
        return np.array([self._cached_maps[key] for key in keys])

    def _compute_cell_positions(self, cell_count: int) -> np.ndarray:
        """Return the position of each cell of a logit map, as a fraction of the image's width.

        A strided convolution centres its first output on the first pixel. But on ImageNet a network
        has learned to look half a cell further on, so that its cells tile the image.
        With `supervision=lesion`, its targets teach it that tiling.
        """
        if self.config.supervision == "lesion":
            return (np.arange(cell_count) + 0.5) / cell_count
        stride = 2 ** np.ceil(np.log2(self.config.size / cell_count))
        first = 0.5 if self.config.network == "cnn" else stride / 2
        return (first + np.arange(cell_count) * stride) / self.config.size


def _dilate_gland(gland: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(gland, 2 * GLAND_MARGIN_PIXELS + 1)

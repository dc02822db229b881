"""A frozen backbone's pooled features, computed once for each image and cached by content hash."""

import functools
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Literal

import numpy as np

from pcadetect.errors import InputError
from pcadetect.methods.cnn.examples import hash_slice_image
from pcadetect.networks.backbone_files import require_backbone
from pcadetect.networks.backbones import Backbone, PooledBackbone
from pcadetect.networks.device import SliceInferer
from pcadetect.paths import get_cache_directory, hash_file
from pcadetect.transforms.slice_images import CHUNK_SIZE, iterate_rgb_chunks

Pooling = Literal["global", "centre"]


class DeepFeatureExtractor:
    """With `stages`, it pools the map of every resolution; otherwise the last."""

    def __init__(self, name: str, weights: Path, stages: bool, pooling: Pooling) -> None:
        self.name, self._weights, self._stages, self._pooling = name, weights, stages, pooling
        self.sha256 = hash_file(weights)

    @functools.cached_property
    def network(self) -> PooledBackbone:
        return PooledBackbone(
            Backbone(self.name, self._weights, stages=self._stages), centred=self._pooling == "centre"
        )

    def extract_features(
        self, images: np.ndarray, size: int, inferer: SliceInferer, *, use_cache: bool
    ) -> np.ndarray:
        """Return a feature row for each of `images`. With `use_cache`, they go through the disk cache."""
        if not use_cache:
            return np.vstack(
                [inferer(chunk, self.network).numpy() for chunk in iterate_rgb_chunks(images, size)]
            )
        path = get_cache_directory() / "features.sqlite"
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=60)) as cache:
                return self._read_or_compute(cache, images, size, inferer)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"The feature cache {path} cannot be used ({error}). Delete it, or set PCADETECT_CACHE."
            ) from error

    def _read_or_compute(
        self, cache: sqlite3.Connection, images: np.ndarray, size: int, inferer: SliceInferer
    ) -> np.ndarray:
        cache.execute("CREATE TABLE IF NOT EXISTS features1 (key TEXT PRIMARY KEY, floats BLOB)")
        key_prefix = f"{self.sha256[:16]} {self._stages} {self._pooling} {size} {inferer.device.type}"
        keys = [f"{key_prefix} {hash_slice_image(image)}" for image in images]
        records = [
            cache.execute("SELECT floats FROM features1 WHERE key = ?", [key]).fetchone() for key in keys
        ]
        missing = [row for row, stored in enumerate(records) if stored is None]
        for rows in (missing[start : start + CHUNK_SIZE] for start in range(0, len(missing), CHUNK_SIZE)):
            computed = self.extract_features(images[rows], size, inferer, use_cache=False)
            with cache:
                for row, values in zip(rows, computed, strict=True):
                    records[row] = (values.astype("<f4").tobytes(),)
                    cache.execute("INSERT OR IGNORE INTO features1 VALUES (?, ?)", [keys[row], *records[row]])
        return np.array([np.frombuffer(stored, "<f4") for (stored,) in records])


def get_feature_extractor(
    name: str, *, stages: bool, pooling: Pooling = "global", trained_on: np.ndarray | None = None
) -> DeepFeatureExtractor:
    """Return a backbone's extractor. `trained_on` has the hashes of the weights that a head was fitted on."""
    weights = require_backbone(name)
    cached_extractor = _create_extractor(name, weights, weights.stat().st_mtime_ns, stages, pooling)
    if trained_on is not None and cached_extractor.sha256 not in trained_on:
        raise InputError(
            f"{weights} is not the file that this model was trained with. Delete it and fetch it again, "
            "or train the model anew."
        )
    return cached_extractor


@functools.lru_cache(maxsize=4)
def _create_extractor(
    name: str, weights: Path, mtime_ns: int, stages: bool, pooling: Pooling
) -> DeepFeatureExtractor:
    return DeepFeatureExtractor(name, weights, stages, pooling)

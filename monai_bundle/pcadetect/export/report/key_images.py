"""The selection and rendering of the report's key images."""

from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk

from pcadetect.export.context import ExportContext
from pcadetect.export.report.document import Figure
from pcadetect.export.report.slice_images import SliceRenderer
from pcadetect.findings.result import Lesion, SliceScores
from pcadetect.findings.zones import PERIPHERAL, TRANSITION

MAX_ILLUSTRATED_LESIONS = 20
"""Lesions beyond this many are listed without images."""
SEQUENCE_LABELS = {"t2": "T2", "adc": "ADC", "hbv": "High b"}


class KeyImages:
    def __init__(self, context: ExportContext) -> None:
        self._zones = sitk.GetArrayViewFromImage(context.zones)
        self._labels = sitk.GetArrayViewFromImage(context.labels)
        self._gland_slices = np.flatnonzero(context.gland.any(axis=(1, 2))).tolist()
        self._renderer = SliceRenderer(context.study.t2, context.gland | (self._labels > 0))
        self._images = {name: image for name in SEQUENCE_LABELS if (image := context.study.volumes.get(name))}
        self._windows = {
            name: self._renderer.compute_adc_window(image)
            if name == "adc"
            else self._renderer.compute_window(image, 1.25 if name == "hbv" else 1.1)
            for name, image in self._images.items()
        }

    def render_lesion(self, lesion: Lesion) -> list[Figure]:
        assert lesion.measured_on
        slice_index = lesion.measured_on.slice - 1
        return self._render_sequences(slice_index, {"lesion": self._labels[slice_index] == lesion.id})

    def render_mid_gland(self) -> list[Figure]:
        return self._render_sequences(self._gland_slices[len(self._gland_slices) // 2], {})

    def render_zones(self) -> list[Figure]:
        figures = []
        for name, height_fraction in (("Apex", 0.17), ("Mid gland", 0.5), ("Base", 0.8)):
            slice_index = self._gland_slices[int(height_fraction * len(self._gland_slices))]
            zones = self._zones[slice_index]
            masks = {"PZ": zones == PERIPHERAL, "TZ": zones == TRANSITION}
            figures.append(Figure(name, self._render_sequence("t2", slice_index, masks)))
        return figures

    def render_heatmaps(self, series: SliceScores, maps: Mapping[str, sitk.Image]) -> list[Figure]:
        """Overlay the saliency map on the two slices of `series` with the highest scores."""
        heatmap = sitk.GetArrayViewFromImage(maps[series.overlay])
        max_value = heatmap.max() or 1
        return [
            Figure(
                f"Grad-CAM, slice {top.slice}: score {top.score:.2f}",
                self._render_sequence("t2", top.slice - 1, {}, heatmap[top.slice - 1] / max_value),
            )
            for top in sorted(series.slices, key=lambda slice_score: -slice_score.score)[:2]
        ]

    def _render_sequences(self, slice_index: int, masks: dict[str, np.ndarray]) -> list[Figure]:
        figures = []
        for name, (low, high) in self._windows.items():
            window_text = f", window {low:.0f} to {high:.0f} µm²/s" if name == "adc" else ""
            data = self._render_sequence(name, slice_index, masks)
            figures.append(Figure(SEQUENCE_LABELS[name] + window_text, data))
        return figures

    def _render_sequence(
        self, name: str, slice_index: int, masks: dict[str, np.ndarray], heatmap: np.ndarray | None = None
    ) -> bytes:
        section = sitk.GetArrayViewFromImage(self._images[name])[slice_index]
        return self._renderer.render_slice(section, self._windows[name], masks, heatmap)

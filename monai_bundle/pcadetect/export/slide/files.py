"""A slide's summary, tables and images. They hold nothing of the input but pixels, its size and its scale."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from PIL import Image

from pcadetect import __version__
from pcadetect.contract import slide_layout
from pcadetect.export.slide.overlays import NUCLEUS_COLOUR, colour_scores
from pcadetect.export.slide.report import write_slide_report
from pcadetect.findings.result import ModelInfo
from pcadetect.methods.histology.analysis import SlideAnalysis
from pcadetect.methods.histology.patches import MAP_SPACING

_POINTS_PER_FEATURE = 10_000


def write_slide_files(
    directory: Path, analysis: SlideAnalysis, models: Mapping[str, ModelInfo]
) -> dict[str, Any]:
    """Write every file, and return the summary."""
    points = analysis.nuclei.points / analysis.slide.microns_per_pixel
    table = np.column_stack([points, analysis.nuclei.confidences])
    np.savetxt(
        directory / slide_layout.NUCLEI,
        table,
        ["%.2f", "%.2f", "%.3f"],
        ",",
        header="x,y,confidence",
        comments="",
    )
    Image.fromarray(analysis.tissue.overview).save(directory / slide_layout.OVERVIEW, compress_level=1)
    if analysis.score:
        image = sitk.GetImageFromArray(analysis.score.cells)
        image.SetSpacing([MAP_SPACING / 1000] * 2)
        image.SetOrigin([MAP_SPACING / 2000] * 2)
        sitk.WriteImage(image, directory / slide_layout.SCORE_MAP, useCompression=True)
    with (directory / slide_layout.GEOJSON).open("w", encoding="utf-8") as stream:
        stream.write('{"type": "FeatureCollection", "features": [')
        for index, feature in enumerate(_generate_features(analysis, points)):
            stream.write(f"{',' if index else ''}\n{json.dumps(feature)}")
        stream.write("\n]}\n")
    summary = _build_summary(analysis, models)
    (directory / slide_layout.SUMMARY).write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
    write_slide_report(directory, analysis, summary)
    return summary


def _build_summary(analysis: SlideAnalysis, models: Mapping[str, ModelInfo]) -> dict[str, Any]:
    slide, tissue, score = analysis.slide, analysis.tissue, analysis.score
    return {
        "format_version": 1,
        "version": __version__,
        "width": slide.size[0],
        "height": slide.size[1],
        "microns_per_pixel": slide.microns_per_pixel,
        "overview_microns_per_pixel": tissue.overview_spacing,
        "tissue_mm2": round(tissue.area_mm2, 4),
        "nucleus_count": len(analysis.nuclei.points),
        "score": score
        and {
            "label": score.task.label,
            "value": score.prediction.to_table_row(0, score.task)[score.task.column],
            "classes": list(score.task.classes),
            "probabilities": score.prediction.probabilities[0].tolist(),
            "patch_count": score.patch_count,
            "map_microns_per_pixel": MAP_SPACING,
        },
        "models": {name: info.model_dump() for name, info in models.items()},
        "warnings": analysis.warnings,
    }


def _generate_features(analysis: SlideAnalysis, points: np.ndarray) -> Iterator[dict[str, Any]]:
    """Yield QuPath's objects, in full-resolution pixels: groups of points, and a tile for each map cell."""
    origin = np.array(analysis.slide.scan_origin)  # QuPath crops a slide to its scanned area.
    for start in range(0, len(points), _POINTS_PER_FEATURE):
        coordinates = (points[start : start + _POINTS_PER_FEATURE] - origin).round(2).tolist()
        yield _build_feature(
            "MultiPoint", coordinates, objectType="annotation", name="Nuclei", color=NUCLEUS_COLOUR
        )
    if not (score := analysis.score):
        return
    side, colours = MAP_SPACING / analysis.slide.microns_per_pixel, colour_scores(score.cells, score.task)
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    for row, column in np.argwhere(~np.isnan(score.cells)):
        ring = np.minimum((corners + np.array([column, row])) * side, analysis.slide.size) - origin
        yield _build_feature(
            "Polygon",
            [ring.round(2).tolist()],
            objectType="tile",
            color=colours[row, column].tolist(),
            measurements={"Score": round(float(score.cells[row, column]), 4)},
        )


def _build_feature(geometry_type: str, coordinates: list[Any], **properties: Any) -> dict[str, Any]:
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}

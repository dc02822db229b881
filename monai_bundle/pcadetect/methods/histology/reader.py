"""Reading regions of a tile or a whole-slide pyramid at a requested scale.

Only pixels and geometry leave this module. The label image and the header text are never exposed, and
neither are the libraries' error messages, which can quote the header.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image

from pcadetect.errors import InputError

MIN_MICRONS_PER_PIXEL, MAX_MICRONS_PER_PIXEL = 0.1, 1.05
MAX_SIDE_MICRONS = 100_000
MAX_UNTILED_PIXELS = 80_000_000
"""An image that is not tiled is decoded whole."""
_SCALE_TOLERANCE = 0.02
_MAX_READ_SIDE = 2560
"""Bounds the memory of one read, in pixels of the pyramid level."""


@dataclass(frozen=True)
class Slide:
    """An open image. Coordinates are continuous, with the origin at the first pixel's top left corner."""

    path: Path
    handle: Any
    microns_per_pixel: float
    file_microns_per_pixel: float | None

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height in full-resolution pixels."""
        return self.handle.dimensions

    @property
    def scan_origin(self) -> tuple[int, int]:
        """The top left pixel of the scanned area, in a format whose image is larger than that area."""
        x, y = (int(self.handle.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        return x, y

    @property
    def scale_warning(self) -> str | None:
        stated = self.file_microns_per_pixel
        if stated is None or math.isclose(stated, self.microns_per_pixel, rel_tol=_SCALE_TOLERANCE):
            return None
        return f"The file states {stated:g} µm per pixel; {self.microns_per_pixel:g} was given and is used."

    def get_grid_size(self, spacing: float) -> tuple[int, int]:
        """Return the width and the height of the grid of `spacing` µm that covers the image."""
        width, height = (math.ceil(side * self.microns_per_pixel / spacing - 1e-6) for side in self.size)
        return width, height

    def read_region(self, left: int, top: int, width: int, height: int, spacing: float) -> np.ndarray:
        """Return RGB pixels of the grid of `spacing` µm. Anything outside the scanned area is white."""
        downsample = spacing / self.microns_per_pixel
        level = self._choose_level(downsample)
        step = max(int(_MAX_READ_SIDE * self.handle.level_downsamples[level] / downsample), 1)
        pixels = np.empty((height, width, 3), np.uint8)
        for y in range(0, height, step):
            for x in range(0, width, step):
                block = pixels[y : y + step, x : x + step]
                block[:] = self._read_block(left + x, top + y, block.shape[1::-1], level, downsample)
        return pixels

    def _choose_level(self, downsample: float) -> int:
        """Return the coarsest level that resolves `downsample` and has the aspect ratio of level 0.

        OpenSlide lists any tiled, reduced image of a TIFF as a level, even a label or a macro image.
        """
        levels = [0]
        for level, dimensions in enumerate(self.handle.level_dimensions):
            factor = self.handle.level_downsamples[level]
            is_reduction = np.allclose(dimensions, np.divide(self.size, factor), _SCALE_TOLERANCE, atol=1)
            if is_reduction and factor <= downsample * (1 + _SCALE_TOLERANCE):
                levels.append(level)
        return max(levels)

    def _read_block(self, x: int, y: int, size: tuple[int, ...], level: int, downsample: float) -> np.ndarray:
        level_downsample = self.handle.level_downsamples[level]
        ratio = downsample / level_downsample
        # The margin holds the filter's support, so a pixel's value does not depend on the block's bounds.
        margin = math.ceil(ratio) + 1
        left, top = (math.floor(index * ratio) - margin for index in (x, y))
        box = (x * ratio - left, y * ratio - top, (x + size[0]) * ratio - left, (y + size[1]) * ratio - top)
        with _translate_read_errors(self.path):
            region = self.handle.read_region(
                (round(left * level_downsample), round(top * level_downsample)),
                level,
                (math.ceil(box[2]) + margin, math.ceil(box[3]) + margin),
            )
        image = Image.new("RGB", region.size, "white")
        image.paste(region, mask=region)
        return np.asarray(image.resize((size[0], size[1]), Image.Resampling.BILINEAR, box))


@contextmanager
def open_slide(path: Path, microns_per_pixel: float | None = None) -> Iterator[Slide]:
    """Open `path`, or raise InputError. `microns_per_pixel` takes precedence over the file's scale."""
    import openslide

    if not path.is_file():
        raise InputError(f"{path} is not a file. Name a slide (such as SVS) or a PNG, JPEG or TIFF tile.")
    with _translate_read_errors(path):
        if vendor := openslide.OpenSlide.detect_format(path):
            if vendor == "generic-tiff":
                with tifffile.TiffFile(path) as tiff:
                    _check_tiff_orientation(path, tiff.pages.first.tags.valueof("Orientation"))
            handle: Any = openslide.OpenSlide(path)
            names = (openslide.PROPERTY_NAME_MPP_X, openslide.PROPERTY_NAME_MPP_Y)
            stated = [float(handle.properties.get(name, 0)) for name in names]
        else:
            image = _decode_untiled_image(path)
            handle = openslide.ImageSlide(image)
            stated = [25_400 / float(dpi) if dpi else 0 for dpi in image.info.get("dpi", (0, 0))]
    with closing(handle):
        slide = Slide(path, handle, *_choose_scale(path, stated, microns_per_pixel))
        if (side := max(slide.size) * slide.microns_per_pixel) > MAX_SIDE_MICRONS:
            raise InputError(
                f"{path} is {side / 1000:.0f} mm long at {slide.microns_per_pixel:g} µm per pixel; the limit "
                f"is {MAX_SIDE_MICRONS // 1000} mm. Check the scale."
            )
        yield slide


def wrap_pixels(pixels: np.ndarray, microns_per_pixel: float) -> Slide:
    """Return 8-bit RGB `pixels` as a Slide."""
    import openslide

    return Slide(Path("image"), openslide.ImageSlide(Image.fromarray(pixels)), microns_per_pixel, None)


def _decode_untiled_image(path: Path) -> Image.Image:
    # Pillow warns of damaged metadata, and of sizes that are refused here.
    with warnings.catch_warnings(action="ignore"), Image.open(path, formats=("PNG", "JPEG", "TIFF")) as image:
        if image.width * image.height > MAX_UNTILED_PIXELS:
            raise Image.DecompressionBombError
        if image.format == "TIFF":
            _check_tiff_orientation(path, image.getexif().get(ExifTags.Base.Orientation))
        return image.convert("RGBA")


def _check_tiff_orientation(path: Path, orientation: int | None) -> None:
    """Refuse a rotation or a flip. Pillow applies it to the whole image, and OpenSlide to each tile."""
    if orientation in range(2, 9):
        raise InputError(
            f"{path} has the TIFF tag Orientation = {orientation}, a rotation or flip that only some viewers "
            "apply, so its coordinates are ambiguous. Export it again without that tag."
        )


def _choose_scale(path: Path, stated: list[float], provided: float | None) -> tuple[float, float | None]:
    """Return the scale to use and the file's. A print resolution, such as 72 or 300 dpi, is no scale."""
    has_scale = all(0 < value < 10 for value in stated)
    if has_scale and not math.isclose(stated[0], stated[1], rel_tol=_SCALE_TOLERANCE):
        raise InputError(
            f"{path} states pixels of {stated[0]:g} x {stated[1]:g} µm. Resample it to square pixels."
        )
    file_scale = round(stated[0], 6) if has_scale else None
    if (scale := file_scale if provided is None else provided) is None:
        raise InputError(
            f"{path} does not state its scale. Give the scanner's value with --microns-per-pixel, or in a "
            "cohort's column microns_per_pixel."
        )
    if not MIN_MICRONS_PER_PIXEL <= scale <= MAX_MICRONS_PER_PIXEL:
        raise InputError(
            f"{path} is at {scale:g} µm per pixel; the supported range is {MIN_MICRONS_PER_PIXEL:g} to "
            f"{MAX_MICRONS_PER_PIXEL:g}. The scale is a pixel's width in µm, not the magnification."
        )
    return scale, file_scale


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    import openslide

    try:
        yield
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} is not tiled and has more than {MAX_UNTILED_PIXELS:,} pixels, the limit. "
            "Convert it to a tiled, pyramidal TIFF."
        ) from None
    except (openslide.OpenSlideError, OSError, SyntaxError, ValueError):
        raise InputError(
            f"{path} cannot be read: it is damaged, incomplete, or neither a slide that OpenSlide supports "
            "nor a PNG, JPEG or TIFF image. Copy or export it again."
        ) from None

"""A procedural phantom of the male pelvis with lesions. It contains no patient data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

SIZE, SLICES, PIXEL_MM, SLICE_MM = 320, 20, 0.5, 3.0
ORIGIN = (-79.75, -79.75, -28.5)
LESION_CENTRE = (14.0, 14.5, -1.5)
"""LPS: in the left peripheral zone."""


class Tissue(NamedTuple):
    t2: float
    adc: float
    b0: float
    """The diffusion sequence's signal at b = 0, where fat is suppressed."""
    mottle: float


FAT = Tissue(560, 500, 12, 0.17)
MUSCLE = Tissue(125, 1250, 55, 0.16)
CORTEX = Tissue(45, 300, 5, 0.2)
MARROW = Tissue(400, 450, 14, 0.1)
URINE = Tissue(800, 2900, 420, 0.02)
WALL = Tissue(190, 1350, 80, 0.15)
VEINS = Tissue(400, 1500, 70, 0.4)
VESICLE = Tissue(560, 1900, 230, 0.4)
STROMA = Tissue(170, 1300, 125, 0.15)
PERIPHERAL = Tissue(600, 1850, 260, 0.13)
TRANSITION = Tissue(315, 1400, 170, 0.24)
NODULE = Tissue(430, 1600, 200, 0.26)
TUMOUR = Tissue(215, 700, 145, 0.07)


class _Canvas:
    """Paints tissues over one another, with soft and slightly irregular edges."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        x, y = (ORIGIN[axis] + PIXEL_MM * np.arange(SIZE, dtype=np.float32) for axis in (0, 1))
        self.x, self.y = x + 0.5 * self.generate_noise(9), y[:, None] + 0.5 * self.generate_noise(9)
        self.z = (ORIGIN[2] + SLICE_MM * np.arange(SLICES, dtype=np.float32))[:, None, None]
        self.values = np.tile(np.array(FAT, dtype=np.float32), (SLICES, SIZE, SIZE, 1))

    def generate_noise(self, sigma: float) -> np.ndarray:
        white = self.rng.standard_normal((SLICES, SIZE, SIZE), dtype=np.float32)
        field = ndimage.gaussian_filter(white, (sigma / 5, sigma, sigma), truncate=3)
        return field / field.std()

    def compute_ellipsoid_depth(self, centre: tuple, radii: tuple, *, paired: bool = False) -> np.ndarray:
        """Return the approximate depth in millimetres below an ellipsoid's surface; negative outside."""
        coordinates = (np.abs(self.x) if paired else self.x, self.y, self.z)
        squared_radius = sum(
            ((axis - offset) / radius) ** 2
            for axis, offset, radius in zip(coordinates, centre, radii, strict=True)
        )
        return (1 - np.sqrt(squared_radius)) * np.minimum(radii[0], radii[1])

    def paint_tissue(
        self, depth: np.ndarray, tissue: Tissue, rim: Tissue | None = None, width: float = 0
    ) -> None:
        if rim:
            self.paint_tissue(depth + width, rim)
        is_covered = depth > -0.5
        coverage = np.minimum(depth[is_covered] + 0.5, 1)[:, None]
        self.values[is_covered] += coverage * (np.array(tissue, dtype=np.float32) - self.values[is_covered])


def draw_pelvis(*, lesions: Sequence[tuple[float, float, float]], seed: int = 0) -> np.ndarray:
    """Return T2 signal, ADC and b = 0 signal as [map, slice, row, column], without scanner noise."""
    canvas = _Canvas(seed)
    _draw_surroundings(canvas)
    _draw_prostate(canvas, lesions)
    t2, adc, b0, mottle = np.moveaxis(canvas.values, -1, 0)
    texture = mottle * (0.75 * canvas.generate_noise(1.3) + 0.65 * canvas.generate_noise(3))
    return np.stack([t2 * np.exp(texture), adc * np.exp(0.3 * texture), b0 * np.exp(0.3 * texture)])


def _draw_surroundings(canvas: _Canvas) -> None:
    ellipsoid, paint, z = canvas.compute_ellipsoid_depth, canvas.paint_tissue, canvas.z
    paint(ellipsoid((62, 70, 0), (48, 17, 200), paired=True), MUSCLE)  # gluteus
    paint(ellipsoid((50, -62, -10), (27, 19, 90), paired=True), MUSCLE)  # adductors
    paint(ellipsoid((47 + z / 5, 6, 0), (11, 43, 120), paired=True), MUSCLE)  # internal obturator
    paint(ellipsoid((66 + z / 8, 30, 0), (11, 17, 120), paired=True), MARROW, CORTEX, 1.8)  # ischium
    paint(ellipsoid((86, -12, 14), (23, 23, 34), paired=True), MARROW, CORTEX, 2.5)  # femoral head
    paint(
        ellipsoid((18, -46 - z / 4 + np.abs(canvas.x) / 5, -6), (16, 8, 30), paired=True), MARROW, CORTEX, 1.8
    )  # pubis
    sling = ellipsoid((0, 17, 0), (np.interp(z, (-27, -21, -14, 10), (8, 12, 23, 36)), 42, 400))
    paint(np.minimum(np.minimum(sling + 3.5, -sling + 1.5), 8 - z), MUSCLE)  # levator ani
    paint(ellipsoid((0, -19, -4), (19, 9, 20)), VEINS)
    paint(ellipsoid((20, 17, 4), (6, 7, 20), paired=True), VEINS)  # neurovascular bundles
    paint(
        ellipsoid((0, np.interp(z, (-27, -18, -6, 30), (21, 29, 35, 41)), 5), (11, 10, 48)),
        Tissue(260, 1300, 70, 0.5),
        WALL,
        3,
    )  # rectum
    paint(ellipsoid((14, 16, 25), (15, 7, 9), paired=True), VESICLE, WALL, 0.8)
    paint(ellipsoid((0, -17, 39), (35, 30, 21)), URINE, WALL, 4)
    paint(ellipsoid((0, 1, -26), (2.5, 2.5, 14)), NODULE, STROMA, 4)  # urethra in its sphincter


def _draw_prostate(canvas: _Canvas, lesions: Sequence[tuple[float, float, float]]) -> None:
    ellipsoid, paint = canvas.compute_ellipsoid_depth, canvas.paint_tissue
    lateral_radius = 23.5 + 0.17 * np.clip(canvas.y, -20, 14) + 0.1 * canvas.z
    gland = np.minimum(ellipsoid((0, 2.5, 0), (lateral_radius, 20, 21.5)), 20.5 - canvas.y)
    # The fat around a real gland holds small vessels, so it keeps some diffusion signal.
    is_periprostatic = (gland > -5) & (canvas.values[..., 2] < VEINS.b0)
    canvas.values[is_periprostatic, 1:3] = VEINS.adc, VEINS.b0
    paint(gland, PERIPHERAL, STROMA, 0.6)
    inner = np.minimum(ellipsoid((0, -3.5, 4), (17, 14, 20)), gland)
    paint(inner, TRANSITION, STROMA, 0.9)
    for centre, radius in (((7, -3, 3), 4.5), ((-8, -1, 0), 4), ((-6, -7, 9), 3.5), ((5, 3, 10), 3)):
        paint(ellipsoid(centre, (radius, radius, 1.5 * radius)), NODULE, TRANSITION, 1)
    paint(np.minimum(ellipsoid((0, -17, 2), (9, 5, 20)), gland), STROMA)  # anterior fibromuscular stroma
    paint(ellipsoid((0, 1 - canvas.z / 3, 0), (1.5, 2.5, 26)), PERIPHERAL, STROMA, 0.8)  # urethra
    for lesion in lesions:
        paint(np.minimum(ellipsoid(lesion, (7, 5.5, 6)), gland), TUMOUR)

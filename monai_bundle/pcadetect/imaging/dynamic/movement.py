"""The translation of the pelvis between the time points of a dynamic series, and its correction."""

import numpy as np
from scipy import fft, ndimage

from pcadetect.imaging.quality.registration import refine_peak

_MAX_SHIFT_MM = 12
_MIN_CORRECTED_MM = 0.75
"""Interpolation blurs, so a time point that has moved less is left as it is."""
_SMOOTHING_MM = 1.5
"""Or one voxel, if that is larger: a narrower peak is biased towards whole voxels."""


def measure_movement(values: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return each time point's displacement from the median position, in voxels as [time point, axis].

    `values` is [time point, slice, row, column]. Phase correlation weighs all edges alike, so the muscle,
    fat and bone around the gland outvote what enhances. Each time point is compared with the sum of
    all its aligned predecessors. A reference of only the latest ones would follow a slow drift.
    """
    shape = values.shape[1:]
    taper = np.ones(shape, np.float32)
    radius, low_pass = [], np.ones((1, 1, 1), np.float32)
    fft_shape = [fft.next_fast_len(size, real=True) for size in shape]
    frequencies = np.meshgrid(
        *map(fft.fftfreq, fft_shape[:2]), fft.rfftfreq(fft_shape[2]), indexing="ij", sparse=True
    )
    for axis, (size, mm, frequency) in enumerate(zip(shape, spacing_mm, frequencies, strict=True)):
        taper *= np.expand_dims(np.hanning(size + 2)[1:-1], [other for other in range(3) if other != axis])
        sigma = max(_SMOOTHING_MM / mm, 1)
        low_pass = low_pass * np.exp(-2 * (np.pi * sigma * frequency) ** 2).astype(np.float32)
        radius.append(min(int(_MAX_SHIFT_MM / mm), (size - 1) // 2))
    window = np.ix_(*(np.arange(-count, count + 1) for count in radius))

    shifts, reference = np.zeros((len(values), 3)), None
    for index, volume in enumerate(values):
        spectrum = fft.rfftn((volume - volume.mean()) * taper, fft_shape)
        spectrum /= np.abs(spectrum) + np.finfo(np.float32).tiny
        if reference is not None:
            scores = fft.irfftn(spectrum * reference.conj() * low_pass, fft_shape)[window]
            shifts[index] = refine_peak(scores)[0] - radius
            for frequency, shift in zip(frequencies, shifts[index], strict=True):
                spectrum *= np.exp(2j * np.pi * frequency * shift).astype(np.complex64)
        reference = spectrum if reference is None else reference + spectrum
    return shifts - np.median(shifts, axis=0)


def correct_movement(values: np.ndarray, shifts: np.ndarray, spacing_mm: np.ndarray) -> None:
    """Undo `shifts`, from `measure_movement`, in place."""
    for volume, shift in zip(values, shifts, strict=True):
        if np.linalg.norm(shift * spacing_mm) >= _MIN_CORRECTED_MM:
            volume[:] = ndimage.shift(volume, -shift, order=1, mode="nearest")

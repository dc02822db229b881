"""The synthetic DICOM study of `pcadetect demo`: a simulated scan of the phantom."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy import ndimage

from pcadetect.datasets.phantom import LESION_CENTRE, ORIGIN, PIXEL_MM, SLICE_MM, draw_pelvis
from pcadetect.imaging.dicom.load import SYNTHETIC_MANUFACTURER

_STRIDE = 4
"""Diffusion pixels are this many times as wide as the T2's."""


def write_synthetic_study(
    directory: Path,
    *,
    lesion: tuple[float, float, float] | None = LESION_CENTRE,
    extra_lesions: Sequence[tuple[float, float, float]] = (),
    seed: int = 0,
    with_dce: bool = False,
) -> Path:
    """Write a T2, an ADC map and a b = 1400 image, with a lesion at an LPS point. Return `directory`.

    `with_dce` adds a dynamic series, in which a lesion enhances early and washes out.
    """
    rng = np.random.default_rng(seed)
    lesions = [*([lesion] if lesion else []), *extra_lesions]
    study_key = " ".join(map(str, [lesion, *extra_lesions, seed]))
    t2, adc, b0 = draw_pelvis(lesions=lesions, seed=seed)
    t2 = ndimage.gaussian_filter(t2, (0, 0.6, 0.6)) + rng.normal(0, 13, t2.shape)

    def simulate_diffusion(b_value: float) -> np.ndarray:
        signal = ndimage.gaussian_filter(b0 * np.exp(-b_value * adc * 1e-6), (0, 2, 2))
        signal = signal[:, _STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE]
        return np.hypot(signal + rng.normal(0, 1.5, signal.shape), 1)

    low, middle = simulate_diffusion(50), simulate_diffusion(800)
    fitted = np.where(low > 22, np.log(low / middle) / 750e-6, 0)
    high = 10 * simulate_diffusion(1400)
    series: list[tuple[np.ndarray, dict[str, Any]]] = [
        (t2, {"SeriesDescription": "Synthetic T2 axial"}),
        (
            fitted,
            {"SeriesDescription": "Synthetic ADC", "ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]},
        ),
        (
            high,
            {
                "SeriesDescription": "Synthetic DWI b1400",
                "ImageType": ["ORIGINAL", "PRIMARY", "DIFFUSION", "TRACEW"],
                "DiffusionBValue": 1400.0,
            },
        ),
    ]
    if with_dce:
        series += _simulate_dynamic_series(adc, b0, rng)
    directory.mkdir(parents=True, exist_ok=True)
    for number, (volume, attributes) in enumerate(series, start=1):
        pixel_mm = PIXEL_MM * t2.shape[-1] / volume.shape[-1]
        offset_mm = PIXEL_MM * (_STRIDE // 2) if number > 1 else 0
        corner = [ORIGIN[axis] + offset_mm for axis in (0, 1)]
        for slice_index, pixels in enumerate(np.clip(volume, 0, 4095).round().astype(np.uint16)):
            image = _create_header(study_key, number, slice_index)
            for keyword, value in attributes.items():
                setattr(image, keyword, value)
            image.PixelSpacing = [pixel_mm, pixel_mm]
            image.ImagePositionPatient = [*corner, ORIGIN[2] + slice_index * SLICE_MM]
            image.set_pixel_data(pixels, "MONOCHROME2", 12, generate_instance_uid=False)
            image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            image.save_as(directory / f"{number}-{slice_index + 1:02}.dcm", enforce_file_format=True)
    return directory


def _simulate_dynamic_series(
    adc: np.ndarray, b0: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """Yield each time point's volume and attributes. Uptake follows the phantom's diffusion values."""
    adc, b0 = (
        ndimage.gaussian_filter(values, (0, 1.5, 1.5))[:, _STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE]
        for values in (adc, b0)
    )
    uptake = np.clip(b0 / 130, 0, 1) ** 2 * np.clip((2600 - adc) / 600, 0, 1)
    tumour = np.clip((1200 - adc) / 400, 0, 1)
    baseline = np.interp(b0, (0, 15, 50, 420), (40, 320, 150, 110))
    for seconds in range(0, 160, 10):
        normal = 1.1 * (1 - np.exp(-max(seconds - 34, 0) / 40))
        early = 1.9 * (1 - np.exp(-max(seconds - 28, 0) / 10)) * np.exp(-max(seconds - 28, 0) / 400)
        signal = baseline * (1 + uptake * (tumour * early + (1 - tumour) * normal))
        yield (
            signal + rng.normal(0, 3, signal.shape),
            {
                "SeriesDescription": "Synthetic DCE",
                "ScanningSequence": "GR",
                "MRAcquisitionType": "3D",
                "RepetitionTime": 4,
                "EchoTime": 1.5,
                "AcquisitionTime": f"12{20 + seconds // 60}{seconds % 60:02}",
            },
        )


def _create_header(study_key: str, series_number: int, slice_index: int) -> Dataset:
    def create_uid(*parts: object) -> str:
        return generate_uid(entropy_srcs=[SYNTHETIC_MANUFACTURER, study_key, repr(parts)])

    header = {
        "SOPClassUID": MRImageStorage,
        "SOPInstanceUID": create_uid(series_number, slice_index),
        "StudyInstanceUID": create_uid("study"),
        "SeriesInstanceUID": create_uid(series_number),
        "FrameOfReferenceUID": create_uid("frame"),
        "PatientName": "Synthetic^Phantom",
        "PatientID": "SYNTHETIC",
        "PatientBirthDate": "",
        "PatientSex": "M",
        "PatientAge": "065Y",
        "PatientPosition": "FFS",
        "StudyDate": "20000101",
        "StudyTime": "120000",
        "StudyID": "1",
        "StudyDescription": "Synthetic prostate MRI, of no real person",
        "AccessionNumber": "",
        "ReferringPhysicianName": "",
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "Modality": "MR",
        "Manufacturer": SYNTHETIC_MANUFACTURER,
        "BodyPartExamined": "PROSTATE",
        "SeriesNumber": series_number,
        "InstanceNumber": slice_index + 1,
        "ScanningSequence": "SE" if series_number == 1 else "EP",
        "SequenceVariant": "SK",
        "ScanOptions": "",
        "MRAcquisitionType": "2D",
        "RepetitionTime": 5000 if series_number == 1 else 3000,
        "EchoTime": 100 if series_number == 1 else 65,
        "EchoTrainLength": 25,
        "SliceThickness": SLICE_MM,
        "PositionReferenceIndicator": "",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
    }
    image = Dataset()
    for keyword, value in header.items():
        setattr(image, keyword, value)
    return image

"""The slices of a dynamic series, with their clocks.

A series has a thousand files, and pydicom takes a millisecond for each. So it parses one file, and the
header scan reads from the others what differs between slices and time points.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom.tag import Tag
from pydicom.uid import MRImageStorage
from pydicom.valuerep import DA, TM

from pcadetect.imaging.dicom.elements import Elements
from pcadetect.imaging.dicom.files import File
from pcadetect.imaging.dicom.frames import Frame, parse_frames, read_header, translate_parse_errors
from pcadetect.imaging.dicom.header_scan import scan_elements
from pcadetect.imaging.dicom.pixels import Decoder

_SHARED_KEYWORDS = (
    "ImageType", "SOPClassUID", "EchoTime", "FlipAngle", "ImageOrientationPatient",
    "SamplesPerPixel", "Rows", "Columns", "PixelSpacing", "BitsAllocated", "BitsStored",
    "PixelRepresentation", "RescaleIntercept", "RescaleSlope",
)  # fmt: skip
_OWN_KEYWORDS = (
    "SOPInstanceUID", "SeriesDate", "SeriesTime", "AcquisitionDate", "AcquisitionTime", "AcquisitionDateTime",
    "TriggerTime", "TemporalPositionIdentifier", "TemporalResolution", "FrameAcquisitionDateTime",
    "FrameReferenceDateTime",
)  # fmt: skip
_POSITION, _PHILIPS_SCALE, _GE_COMPONENT, _PIXEL_DATA = 0x00200032, 0x2005100E, 0x0043102F, 0x7FE00010
_SHARED_TAGS = (*(int(Tag(keyword)) for keyword in _SHARED_KEYWORDS), _PHILIPS_SCALE, _GE_COMPONENT)
_OWN_TAGS = {keyword: int(Tag(keyword)) for keyword in _OWN_KEYWORDS}
_TAGS = frozenset((*_SHARED_TAGS, *_OWN_TAGS.values(), _POSITION, _PIXEL_DATA))


@dataclass(frozen=True)
class TimedSlice:
    frame: Frame
    """Its attributes. With `pixel_offset`, they can have been parsed from another file."""
    flip_angle: float | None
    file: File
    uid: str
    clocks: tuple[float | None, ...]
    """Its time in seconds by each attribute that can hold it, the most reliable first."""
    pixel_offset: int | None = None
    """The position in `file` of its uncompressed 16-bit pixels."""

    def read_pixels(self, decoder: Decoder) -> np.ndarray:
        """Return the signal, on a scale that all time points share."""
        frame = self.frame
        if self.pixel_offset is None:
            return decoder.decode_values(frame, "comparable")
        *_, bits_stored, is_signed = frame.pixel_format
        with translate_parse_errors(self.file):
            count, unused_bits = frame.shape[0] * frame.shape[1], 16 - int(bits_stored or 16)
            stored = np.fromfile(
                self.file.path, "<i2" if is_signed else "<u2", count, offset=self.pixel_offset
            )
            values = (stored << unused_bits >> unused_bits).reshape(frame.shape).astype(np.float32)
        return (values * frame.rescale[0] + frame.rescale[1]) * frame.gain


def read_timed_slices(files: list[File]) -> Iterator[TimedSlice]:
    """Yield the slices of `files`. Raises InputError for a damaged file."""
    templates: dict[tuple[bytes, ...], TimedSlice] = {}
    frames: dict[tuple[bytes, ...], Frame] = {}
    for file in files:
        with translate_parse_errors(file):
            data = Path(file.path).read_bytes()
            spans = scan_elements(data, _TAGS, _PIXEL_DATA) or {}
            key = tuple(data[spans[tag]] if tag in spans else b"" for tag in _SHARED_TAGS)
            if _POSITION not in spans or key[1].rstrip(b"\0 ") != MRImageStorage.encode():
                yield from _parse_file(file)
                continue
            template = templates.get(key) or templates.setdefault(key, _parse_file(file)[0])
            rows, columns = template.frame.shape
            pixels = spans[_PIXEL_DATA]
            if (
                template.frame.pixel_format[2:4] != (1, 16)
                or pixels.stop - pixels.start != 2 * rows * columns
            ):
                yield from _parse_file(file)
                continue
            texts = {
                keyword: data[spans[tag]].decode("ascii").strip("\0 ") if tag in spans else ""
                for keyword, tag in _OWN_TAGS.items()
            }
            clocks, position = _read_clocks(texts.__getitem__), data[spans[_POSITION]]
            if (frame := frames.get((*key, position))) is None:
                x, y, z = np.asarray_chkfinite(position.strip(b"\0 ").split(b"\\"), float).tolist()
                frame = frames[*key, position] = replace(template.frame, position=(x, y, z))
            yield TimedSlice(frame, template.flip_angle, file, texts["SOPInstanceUID"], clocks, pixels.start)


def _parse_file(file: File) -> list[TimedSlice]:
    dataset = read_header(file)
    return [
        TimedSlice(frame, elements.get_number("FlipAngle"), file, frame.uid, _read_clocks(elements.get_text))
        for frame, elements in zip(
            parse_frames(file, dataset), Elements.iterate_frames(dataset), strict=False
        )
    ]


def _read_clocks(get_text: Callable[[str], str]) -> tuple[float | None, ...]:
    """GE gives all time points one Acquisition Time, and states their times as Trigger Time."""

    def read_date_time(keyword: str) -> float | None:
        text = get_text(keyword)
        return _parse_seconds(text[:8], text[8:].replace("-", "+").partition("+")[0])

    trigger_ms, index, interval_ms = map(
        get_text, ("TriggerTime", "TemporalPositionIdentifier", "TemporalResolution")
    )
    return (
        read_date_time("FrameReferenceDateTime"),
        read_date_time("FrameAcquisitionDateTime"),
        _parse_seconds(get_text("AcquisitionDate"), get_text("AcquisitionTime")),
        read_date_time("AcquisitionDateTime"),
        float(trigger_ms) / 1000 if trigger_ms else None,
        float(index) * float(interval_ms) / 1000 if index and interval_ms else None,
        _parse_seconds(get_text("SeriesDate"), get_text("SeriesTime")),
    )


@lru_cache(maxsize=1024)
def _parse_seconds(date_text: str, time_text: str) -> float | None:
    """Return the seconds since the start of the year 1, or None if the time is absent or malformed."""
    with suppress(ValueError):
        if time_text and (time := TM(time_text.replace(":", ""))):
            day: date = DA(date_text) or date.min
            return (
                day.toordinal() * 86_400
                + time.hour * 3600
                + time.minute * 60
                + time.second
                + (time.microsecond / 1e6)
            )
    return None

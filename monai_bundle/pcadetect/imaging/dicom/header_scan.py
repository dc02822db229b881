"""A fast header scan, so that only one of the files with the same fingerprint has to be parsed.

Most of a study's files are dynamic series, whose headers hardly differ. Stepping over their elements takes
a tenth of pydicom's time. No value is decoded here, and whatever is unusual is left to pydicom.
"""

from struct import Struct, error

from pydicom.tag import Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

HEAD_BYTES = 32_768

_KEYWORDS = (
    "ImageType",
    "SOPClassUID",
    "Modality",
    "SeriesDescription",
    "PatientName",
    "PatientID",
    "ScanningSequence",
    "RepetitionTime",
    "EchoTime",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "ImageOrientationPatient",
)
_TAGS = frozenset(int(Tag(keyword)) for keyword in _KEYWORDS)
_LAST_TAG = max(_TAGS)
_TRANSFER_SYNTAX, _SEQUENCE_END, _UNDEFINED_LENGTH = 0x00020010, 0xFFFEE0DD, 0xFFFFFFFF
_IMPLICIT = b"1.2.840.10008.1.2"
_BIG_ENDIAN_OR_DEFLATED = (b"1.2.840.10008.1.2.2", b"1.2.840.10008.1.2.1.99")
_LONG_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)
_unpack_element, _unpack_long = Struct("<HH2sH").unpack_from, Struct("<L").unpack_from


def is_dicom(head: bytes) -> bool:
    """Recognise a DICOM file, or a bare data set as older archives store them."""
    return head[128:132] == b"DICM" or (head[:2] in (b"\x02\x00", b"\x08\x00") and head[3:4] == b"\x00")


def compute_header_fingerprint(head: bytes) -> tuple[bytes, ...] | None:
    """Return the raw values that identify patient, series and image type; None if the scan cannot tell."""
    spans = scan_elements(head, _TAGS, _LAST_TAG)
    return tuple(head[span] for span in spans.values()) if spans else None


def scan_elements(data: bytes, tags: frozenset[int], last_tag: int) -> dict[int, slice] | None:
    """Locate the values of `tags` in a little-endian file. Return None unless `last_tag` is found whole."""
    if data[128:132] != b"DICM":
        return None
    spans, offset, depth, is_implicit = {}, 132, 0, False
    try:
        while True:  # PS3.5 sections 7.1 and 7.5
            group, number, vr, length = _unpack_element(data, offset)
            tag = group << 16 | number
            offset += 8
            if group == 0xFFFE or (is_implicit and group != 2):
                (length,) = _unpack_long(data, offset - 4)
            elif vr in _LONG_VRS:
                (length,) = _unpack_long(data, offset)
                offset += 4
            if length == _UNDEFINED_LENGTH:
                if group != 0xFFFE and not is_implicit and vr != b"SQ":
                    return None
                depth += group != 0xFFFE
                continue
            start, offset = offset, offset + length
            if depth:
                depth -= tag == _SEQUENCE_END
            elif tag in tags:
                spans[tag] = slice(start, offset)
                if tag == last_tag:
                    return spans if offset <= len(data) else None
            elif tag == _TRANSFER_SYNTAX:
                syntax = data[start:offset].rstrip(b"\0 ")
                if syntax in _BIG_ENDIAN_OR_DEFLATED:
                    return None
                is_implicit = syntax == _IMPLICIT
    except error:
        return None

"""`identity.json`: the patient and the study of a result."""

import datetime
import hashlib
import re
from typing import Self

from pydantic import BaseModel
from pydicom.uid import generate_uid

from pcadetect.contract.priors import parse_date
from pcadetect.errors import InputError
from pcadetect.imaging.study import Identity, Origin, Study
from pcadetect.request import Request

_MIN_IDENTIFIER_LENGTH = 3


class ReportReference(BaseModel):
    """The UIDs by which a DICOM SR names its predecessor."""

    study_uid: str
    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str


class PriorIdentity(BaseModel):
    """What identifies a prior. It is empty for one that was stored or analysed without identity."""

    identity: Identity = Identity()
    study_uid: str = ""
    study_time: str = ""
    tracking_uids: dict[int, str] = {}
    """By the prior's lesion id."""

    @classmethod
    def from_origin(cls, identity: Identity, origin: Origin | None) -> Self:
        attributes = origin.attributes if origin else {}
        study_uid, study_time = (attributes.get(name, "") for name in ("StudyInstanceUID", "StudyTime"))
        return cls(identity=identity, study_uid=study_uid, study_time=study_time.replace(":", ""))

    @property
    def date(self) -> datetime.date | None:
        return parse_date(self.identity.study_date)

    @property
    def sort_key(self) -> str | None:
        return f"{self.date} {self.study_time}" if self.date else None


class IdentityRecord(BaseModel):
    format_version: int = 1
    identity: Identity = Identity()
    origin: Origin | None = None
    signed_reports: dict[int, ReportReference] = {}
    """The SR of each replaced revision that had one, by revision number."""
    priors: dict[str, PriorIdentity] = {}
    """By prior key."""
    tracking_uids: dict[int, str] = {}
    """By lesion id, the DICOM tracking UIDs that continue those of a prior."""

    @classmethod
    def from_study(cls, study: Study) -> Self:
        return cls(identity=study.identity, origin=study.origin)

    def matches(self, study: Study) -> bool:
        return (self.identity, self.origin) == (study.identity, study.origin)


def derive_tracking_uid(origin: Origin, lesion_id: int) -> str:
    """Return the DICOM tracking UID of a lesion that continues none. Every export of it has the same."""
    return str(generate_uid(entropy_srcs=[origin.series_uid, f"lesion {lesion_id}"]))


def compute_study_key(study: Study) -> str:
    """Hash the T2, the identity and the DICOM attributes."""
    attributes = sorted(study.origin.attributes.items()) if study.origin else []
    fields = [study.inputs["t2"].sha256, study.identity.model_dump(), attributes]
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:32]


def apply_requested_identity(study: Study, request: Request) -> None:
    """Set the identity that `request` provides, so that the reports and the DICOM objects agree on it."""
    fields = (
        ("name", "PatientName", request.patient_name),
        ("patient_id", "PatientID", request.patient_id),
        ("study_date", "StudyDate", request.study_date),
    )
    for field, keyword, value in fields:
        if not value or value == getattr(study.identity, field):
            continue
        if study.origin:
            value = value.replace("-", "") if field == "study_date" else value
            if field != "name" and study.origin.attributes.get(keyword) not in (None, "", value):
                raise InputError(
                    f"{field} differs from the {keyword} of the DICOM study. Check that this is the right "
                    "patient. If the DICOM files are wrong, correct them and analyse them with --overwrite."
                )
            attributes = study.origin.attributes | {keyword: value}
            study.origin = study.origin.model_copy(update={"attributes": attributes})
        study.identity = study.identity.model_copy(update={field: value})


def mentions_patient(text: str, identity: Identity) -> bool:
    """Tell whether `text` has a part of the name, an id or a date of `identity` as a whole word."""
    dates = [identity.birth_date, identity.study_date]
    identifiers = [*re.split(r"[\s^=,]+", identity.name), identity.patient_id, identity.accession, *dates]
    identifiers += [f"{date[:4]}-{date[4:6]}-{date[6:]}" for date in dates if date]
    return any(
        re.search(rf"(?<!\w){re.escape(identifier)}(?!\w)", text, re.IGNORECASE)
        for identifier in identifiers
        if len(identifier) >= _MIN_IDENTIFIER_LENGTH
    )

"""The patient and study identity of a volume, a database entry or a result."""

import html
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydicom
import slicer
from pcadetect.contract import layout
from pydicom.errors import InvalidDicomError
from slicer.i18n import tr as _

from PcaDetection.errors import UserError
from PcaDetection.mrml.volumes import Node

ORIGIN = "PcaDetection.Study"
"""The node attribute that holds the study key of a result's nodes."""


@dataclass(frozen=True)
class Identity:
    name: str = ""
    patient_id: str = ""
    study_date: str = ""
    study_uid: str = ""

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def format_date(self) -> str:
        return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", self.study_date)

    def format_name(self) -> str:
        return " ".join(self.name.replace("^", " ").split())

    def __str__(self) -> str:
        return _("{name}, ID {id}, study of {date}").format(
            name=self.format_name() or _("No name"),
            id=self.patient_id or _("unknown"),
            date=self.format_date() or _("unknown date"),
        )


def read_from_node(node: Node) -> Identity:
    """Read the identity from the DICOM file of `node` or, if that is missing, the subject hierarchy."""
    if uids := (node.GetAttribute("DICOM.instanceUIDs") or "").split():
        files = [slicer.dicomDatabase.fileForInstance(uids[0])] if has_database() else []
        for file in [*files, get_file_path(node)]:
            if identity := read_from_file(file):
                return identity
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = tree.GetItemByDataNode(node)
    if not item:
        return Identity()
    names = slicer.vtkMRMLSubjectHierarchyConstants
    patient = tree.GetItemAncestorAtLevel(item, names.GetDICOMLevelPatient())
    study = tree.GetItemAncestorAtLevel(item, names.GetDICOMLevelStudy())
    return Identity(
        name=tree.GetItemAttribute(patient, names.GetDICOMPatientNameAttributeName()) if patient else "",
        patient_id=tree.GetItemAttribute(patient, names.GetDICOMPatientIDAttributeName()) if patient else "",
        study_date=tree.GetItemAttribute(study, names.GetDICOMStudyDateAttributeName()) if study else "",
        study_uid=tree.GetItemUID(study, names.GetDICOMUIDName()) if study else "",
    )


def find_database_series(node: Node) -> dict[str, Any] | None:
    """Return the `uid` and `files` of the series that `node` was loaded from, if the database has them."""
    uids = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
    if not (uids and has_database()):
        return None
    files = {slicer.dicomDatabase.fileForInstance(uid): uid for uid in uids}
    if not all(Path(file).is_file() for file in files):
        return None
    file, uid = next(iter(files.items()))
    header = pydicom.dcmread(file, specific_tags=["SOPInstanceUID", "SeriesInstanceUID"], force=True)
    # The database can link to files on a removable drive, which may hold another study by now.
    if header.get("SOPInstanceUID") != uid:
        return None
    return {"uid": str(header.SeriesInstanceUID), "files": sorted(files)}


def read_from_nodes(nodes: list[Node]) -> Identity:
    """Return the common identity of `nodes`. Raises UserError if they are not of one study."""
    if len({node.GetID() for node in nodes}) < len(nodes):
        raise UserError(_("One volume is chosen twice. T2, ADC and high-b must be different volumes."))
    if len({node.GetAttribute(ORIGIN) for node in nodes} - {None}) > 1:
        raise UserError(
            _("These volumes come from the results of different studies. Choose those of one study.")
        )
    identified = [(node, identity) for node in nodes if (identity := read_from_node(node))]
    for node, other in identified[1:]:
        first_node, first = identified[0]
        if (other.name, other.patient_id) != (first.name, first.patient_id):
            message = _("These volumes are of different patients. “{one}”: {first}. “{two}”: {second}.")
        elif (other.study_uid, other.study_date) != (first.study_uid, first.study_date):
            message = _("These volumes are of different studies. “{one}”: {first}. “{two}”: {second}.")
        else:
            continue
        details = {"one": first_node.GetName(), "first": first, "two": node.GetName(), "second": other}
        raise UserError(f"{message.format(**details)} {_('Choose the volumes of one study.')}")
    return identified[0][1] if identified else Identity()


def read_from_result(files: dict[str, bytes]) -> Identity:
    """Return the identity that a result's reports and DICOM objects carry."""
    if layout.IDENTITY in files:
        fields = json.loads(files[layout.IDENTITY])["identity"]
        return Identity(*(fields.get(name, "") for name in ("name", "patient_id", "study_date")))
    # Version 0.2.0 kept it in the report only.
    pattern = r'<meta name="identity-(name|patient_id|study_date)" content="([^"]*)">'
    matches = re.findall(pattern, files.get(layout.REPORT, b"").decode(errors="replace"))
    return Identity(**{name: html.unescape(value) for name, value in matches})


def get_file_path(node: Node) -> str:
    storage = node.GetStorageNode()
    return (storage.GetFileName() or "") if storage else ""


def has_database() -> bool:
    database = getattr(slicer, "dicomDatabase", None)
    return database is not None and database.isOpen


def list_database_studies() -> list[Identity]:
    """List the studies in Slicer's DICOM database, the latest first."""
    if not has_database():
        return []
    database = slicer.dicomDatabase
    studies = [
        read_from_database(uid)
        for patient in database.patients()
        for uid in database.studiesForPatient(patient)
    ]
    return sorted(studies, key=lambda study: study.study_date, reverse=True)


def read_from_database(uid: str) -> Identity:
    database = slicer.dicomDatabase
    patient = database.patientForStudy(uid)
    return Identity(
        name=database.fieldForPatient("PatientsName", patient),
        patient_id=database.fieldForPatient("PatientID", patient),
        study_date=database.fieldForStudy("StudyDate", uid).replace("-", ""),
        study_uid=uid,
    )


def list_study_files(uid: str) -> list[str]:
    database = slicer.dicomDatabase
    files = []
    for series in database.seriesForStudy(uid):
        files += (series_files := list(filter(None, database.filesForSeries(series))))
        # The database can link to files on a removable drive instead of copying them.
        if series_files and read_from_file(series_files[0]).study_uid not in ("", uid):
            message = _("{file} now holds another study than the DICOM database lists. Import it again.")
            raise UserError(message.format(file=series_files[0]))
    if not files:
        raise UserError(_("The DICOM database has no files of this study. Import it again."))
    return sorted(files)


def read_from_file(file: str) -> Identity:
    if not Path(file).is_file():
        return Identity()
    keywords = ["PatientName", "PatientID", "StudyDate", "StudyInstanceUID"]
    try:
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=keywords)
    except InvalidDicomError:
        return Identity()
    return Identity(*(str(header.get(keyword) or "") for keyword in keywords))

"""The names of the files in a result directory."""

RESULT, READING, IDENTITY, SETTINGS = "result.json", "reading.json", "identity.json", "settings.json"
ZONES, LESIONS, LIKELIHOOD = "zones.seg.nrrd", "lesions.seg.nrrd", "likelihood.nrrd"
REPORT, PDF, TARGETS = "report.html", "report.pdf", "targets.csv"
TEXT_REPORT = "report.txt"
FEATURES, FEATURE_SETTINGS = "features.csv", "features.settings.json"
GRAD_CAM = "grad_cam.nrrd"
DCE, SUBTRACTION = "dce.nrrd", "subtraction.nrrd"
DICOM, SURFACES, REVISIONS = "dicom", "surfaces", "revisions"
STRUCTURED_REPORT = f"{DICOM}/sr.dcm"
RADIOMICS_PARAMS = "radiomics_params"
"""The stem of the copy of a user's PyRadiomics parameter file."""

MASKS = (ZONES, LESIONS)
EDITABLE_FILES = (READING, *MASKS)
"""An edit of one of these is the reader's input to the next update."""


def get_revision_directory(number: int) -> str:
    return f"{REVISIONS}/{number}"


def is_in_revision(name: str) -> bool:
    return name.startswith(f"{REVISIONS}/")


def is_volume(name: str) -> bool:
    return name.endswith(".nrrd") and not name.endswith(MASKS)

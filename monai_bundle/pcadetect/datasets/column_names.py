"""The spellings and units of the standard columns of a cohort table."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

UNITS: dict[str, dict[str, float]] = {
    "age": {"(in)?(y|yrs?|years?|yo)": 1, "(in)?months?": 1 / 12, "(in)?days?": 1 / 365.25},
    "psa": {"(in)?(ngml|ugl|mcgl|microgl|ngcc)": 1, "(in)?(ngl|pgml)": 1e-3, "(in)?ngdl": 1e-2},
    "volume_ml": {"(in)?(ml|cc|ccm|cm3)": 1, "(in)?mm3": 1e-3},
    "psa_density": {"ngml(2|ml|cc|cm3)": 1},
    **{axis: {"(lps)?mm|(mm)?lps": 1} for axis in "xyz"},
    "high_b": {"smm2": 1},
}
"""For each column, a pattern of normalised units and the factor that converts them to the standard unit."""
STANDARD_UNITS = {"age": "years", "psa": "ng/mL", "volume_ml": "mL"}
_MAX_LISTED_COLUMNS = 30

_ID = "(id|identifier|no|nr|num|number|code)"
_PATH = "(path|file|filename|filepath)"
_AT_EXAM = "(at(timeof)?(mri?|mpmri|scan|exam|examination|imaging|biopsy))"
_STUDY_CODE = f"(anon|anonymi[sz]ed)?(patient|subject|participant){_ID}?|(pat|pt|subj){_ID}|pid|pseudonym"
_SPELLINGS = {
    "case": f"case({_ID}|name)?|exam(ination)?{_ID}",
    "patient": f"{_STUDY_CODE}|mrn|(medicalrecord|nhs|hospital)(no|number)",
    "dicom": "dicom(path|folder|dir|directory)?",
    "t2": f"t2w?(image)?{_PATH}?",
    "adc": f"adc(map|image)?{_PATH}?",
    "hbv": f"hbv(image)?{_PATH}?|highb(value)?(image{_PATH}?|{_PATH})",
    "gland": f"gland|(gland|prostate)(mask|segmentation){_PATH}?",
    "zones": f"zones|(zones?|zonal)(mask|segmentation){_PATH}?",
    "lesions": f"lesions|lesions?(mask|segmentation){_PATH}?",
    **{axis: f"(pos|position|lps)?{axis}" for axis in "xyz"},
    "age": f"(patients?|pt)?age{_AT_EXAM}?",
    "psa": f"(t|total|serum|totalserum|serumtotal|prebiopsy|premri)?(psa|prostatespecificantigen(psa)?)"
    f"(total)?(level|value)?{_AT_EXAM}?",
    "psa_density": "psad|psadensity",
    "volume_ml": "(mri?|trus|total)?((prostate|prostatic|gland|prostategland)?vol(ume)?|prostatesize|pv)"
    "((on|at)?mri?)?",
    "pirads": "(overall|highest|max|mri)?pirads(v2[01]?)?(score|category)?",
    "significant": "(clinically)?significant(cancer|pca)?|cspca|clinsig",
    "grade_group": "(isup|gleason)?gradegroup|isup(grade|group|gg|score)?|ggg?",
    "gleason": "gleason(score|sum|grade)?|gs",
    "fold": "(cv)?fold",
    "pair": f"(matched|casecontrol)?pair{_ID}?|matchedset{_ID}?",
    "slide": f"(slide|wsi){_PATH}?",
    "nuclei": f"nuclei{_PATH}?",
    "microns_per_pixel": "mpp|(microns?|um)(per)?(pixel|px)",
    "centre": "cent(re|er)|hospital|institution",
    "text": "text|(pathology|radiology|mri)?report(text)?",
    "intensities": "intensities",
    "history": "history",
    "high_b": "highb|(high)?bvalue",
    "study_uid": "study(instance)?uid",
    **{f"{name}_series": f"{name}series(no|number|uid)?" for name in ("t2", "adc", "hbv", "dwi")},
    "file": "(image)?file(name)?",
}
STANDARD_COLUMNS = tuple(_SPELLINGS)
_PATTERNS = {
    name: re.compile(f"(?:{spellings})(?P<unit>{'|'.join(UNITS.get(name, ()))})?")
    for name, spellings in _SPELLINGS.items()
}
_PERSON = "(patients?|patienten|pat|pt|subject|subj|participant|person)"
_IDENTIFIER = re.compile(
    rf"(.* )?(id|mrn|pseudonym)( .*)?|.*{_PERSON} ?({_ID}|name|key|initials|ref|hash|uid|nummer)( .*)?"
    f"|((last|first|family|full) ?|sur)?name|(study|record|chart|accession|anon) ?{_ID}"
)


class HeaderMatch(NamedTuple):
    column: str
    scale: float
    """The factor that converts the header's unit to the column's standard unit."""


def normalise_header(header: str) -> str:
    """Reduce `header` to lower-case letters and digits. `%` is kept, since it changes the quantity."""
    text = unicodedata.normalize("NFKC", header).lower().replace("\N{GREEK SMALL LETTER MU}", "u")
    return re.sub(r"[^\w%]|_", "", text)


def match_header(header: str) -> HeaderMatch | None:
    """Return the standard column that the whole of `header` names, so that "free PSA" is not `psa`."""
    text = normalise_header(header)
    for column, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(text):
            return HeaderMatch(column, get_unit_scale(column, match["unit"] or "") or 1)
    return None


def get_standard_name(header: str) -> str | None:
    """Return the name of the standard column that `header` spells, if any."""
    return match.column if (match := match_header(header)) else None


def get_unit_scale(column: str, unit: str) -> float | None:
    """Return the factor from `unit` to the standard unit of `column`, or None if `unit` is unknown."""
    text = normalise_header(unit)
    return next((scale for units, scale in UNITS.get(column, {}).items() if re.fullmatch(units, text)), None)


def find_header_scale(column: str, header: str) -> float:
    """Return the factor for a known unit in brackets or at the end of any `header`, or else 1.

    A duration, as in "Age at 6 months", is not the unit of the cells.
    """
    suffixes = [
        header[word.start() :]
        for word in re.finditer(r"[^\W_]+", header)
        if not (column == "age" and re.search(r"\d[\s_-]*$", header[: word.start()]))
    ]
    units = [*re.findall(r"[(\[]([^()\[\]]*)[)\]]", header), *suffixes]
    return next(filter(None, (get_unit_scale(column, unit) for unit in units)), 1)


def format_column_names(columns: Sequence[str], separator: str) -> str:
    """Join the first names of `columns`. A radiomics table has a thousand."""
    text, hidden_count = separator.join(columns[:_MAX_LISTED_COLUMNS]), len(columns) - _MAX_LISTED_COLUMNS
    return f"{text} and {hidden_count} more" if hidden_count > 0 else text


def is_study_code_header(header: str) -> bool:
    """Tell whether `header` spells `patient` without declaring a hospital record number, as "MRN" does."""
    return bool(re.fullmatch(_STUDY_CODE, normalise_header(header)))


def is_name_header(header: str) -> bool:
    """Tell whether an identifier column named `header` holds names or initials."""
    return bool(re.search("name|initials", normalise_header(header)))


def is_identifier_header(header: str) -> bool:
    """Tell whether a column named `header` could identify patients."""
    if match := match_header(header):
        return match.column == "patient"
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower())
    if words[-2:] == ["glcm", "id"]:  # PyRadiomics' inverse difference.
        return False
    return bool(_IDENTIFIER.fullmatch(" ".join(words)))

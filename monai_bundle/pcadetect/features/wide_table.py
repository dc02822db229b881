"""A cohort's feature table with one row for each lesion, as statistics packages and `train` take it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pcadetect.datasets.cohort import Case
from pcadetect.datasets.column_names import is_study_code_header
from pcadetect.features.table import ZONES
from pcadetect.features.texture import SCALES

_PREFIXES = {ZONES[1]: "pz_", ZONES[2]: "tz_", "gland": "gland_"}
_CASE_COLUMNS = ("centre", "fold", "pair", "significant", "grade_group")
_NON_FEATURES = ("case", "region", "sequence", "voxels", "reason")
_FEATURE_PREFIX = re.compile(f"({'|'.join(_PREFIXES.values())})?({'|'.join(SCALES)})_")


def is_image_feature(column: str) -> bool:
    """Tell whether `column` is named as the features of a wide table are."""
    return bool(_FEATURE_PREFIX.match(column))


def widen_table(rows: Sequence[Mapping[str, Any]], cases: Sequence[Case]) -> list[dict[str, Any]]:
    """Pivot the rows of `build_cohort_table`. Each lesion's row repeats its case's zones and labels."""
    rows_by_case = defaultdict(list)
    for row in rows:
        rows_by_case[row["case"]].append(row)
    patients, wide_rows = _name_patients(cases), []
    has_patients = any(patients.values())
    for case in cases:
        case_rows = rows_by_case[case.case]
        regions = list(dict.fromkeys(row["region"] for row in case_rows if "region" in row))
        # A point's label is its own finding's, and a mask often exists for cancers only.
        lesions = ["point"] if "point" in regions else [name for name in regions if name not in _PREFIXES]
        labels = {
            name: case.columns[name] if name == "centre" else case.get_checked(name)
            for name in _CASE_COLUMNS
            if name in case.columns
        }
        for lesion in lesions or [""]:
            own_rows = [row for row in case_rows if row.get("region", lesion) in (lesion, *_PREFIXES)]
            reasons = [
                ": ".join(filter(None, [row.get("region"), row.get("sequence"), row["reason"]]))
                for row in own_rows
                if row["reason"]
            ]
            if regions and not lesion:
                reasons.insert(0, "the case has no lesion")
            features = {
                f"{_PREFIXES.get(row['region'], '')}{row['sequence']}_{name}": value
                for row in own_rows
                for name, value in row.items()
                if name not in _NON_FEATURES
            }
            identifiers = {
                "case": case.case,
                "patient": patients[case],
                "lesion_id": lesion.removeprefix("lesion "),
            }
            if not has_patients:
                del identifiers["patient"]
            wide_rows.append(identifiers | labels | {"reason": "; ".join(reasons)} | features)
    return wide_rows


def _name_patients(cases: Sequence[Case]) -> dict[Case, str]:
    """A study code is kept. A hospital's record number is replaced by a serial number."""
    numbers: dict[str, int] = {}
    names = {}
    for case in cases:
        if not (patient := case.get_checked("patient")) or not case.identified:
            names[case] = ""
        elif is_study_code_header(case.headers.get("patient", "patient")):
            names[case] = patient
        else:
            names[case] = f"patient {numbers.setdefault(patient, len(numbers) + 1)}"
    return names

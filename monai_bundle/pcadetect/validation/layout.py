"""The names in the output directory of `evaluate pipeline`, and in a cohort made from signed reads."""

RESULTS, DETECTION_MAPS = "results", "detection_maps"
CASES_FILE, LESIONS_FILE = "cases.csv", "lesions.csv"
MODEL_LABELLED, READER_CORRECTED = "model-labelled", "reader-corrected"
"""The values of a cohort's `zones_source` and `lesions_source`."""


def get_risk_column(model: str) -> str:
    return f"{model.replace('-', '_')}_risk"

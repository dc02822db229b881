"""The labels and choices of the reader's study-level entries, which every user interface shares."""

from collections.abc import Mapping
from typing import NamedTuple

from pcadetect.contract.priors import PRECISE_SCORES

PRESENCE = {value: value for value in ("absent", "equivocal", "present")}
BIOPSY_HISTORIES = {
    "none": "No previous biopsy",
    "negative": "Previous biopsy negative",
    "positive": "Previous biopsy positive, grade not given",
    **{f"GG{grade}": f"Previous biopsy: grade group {grade}" for grade in range(1, 6)},
}
T_STAGES = {
    "TX": "TX, cannot be assessed",
    "T1c": "T1c, not visible",
    "T2": "T2, confined to the gland",
    "T2a": "T2a, half of one lobe or less",
    "T2b": "T2b, more than half of one lobe",
    "T2c": "T2c, both lobes",
    "T3a": "T3a, extraprostatic extension",
    "T3b": "T3b, seminal vesicle invasion",
    "T4": "T4, invasion of adjacent structures",
}
PI_QUAL_SCORES = {1: "1, inadequate", 2: "2, acceptable", 3: "3, optimal"}
INDICATIONS = (
    "Raised PSA.",
    "Abnormal digital rectal examination.",
    "Persistent suspicion after a negative biopsy.",
    "Active surveillance.",
    "Local staging of known cancer.",
    "Suspected recurrence after treatment.",
)
RECOMMENDATIONS = (
    "Targeted biopsy.",
    "Targeted and systematic biopsy.",
    "No targeted biopsy. Follow up with PSA.",
    "Repeat MRI in 12 months.",
    "Repeat MRI, as image quality is inadequate.",
    "Discuss at the multidisciplinary meeting.",
)
URETHRA_RANGE_MM = (1, 50)


class EntrySpec(NamedTuple):
    """One field of `findings` in `reading.json`."""

    label: str
    choices: Mapping[str, str] | Mapping[int, str] = {}
    """The display text of each valid value. Empty for a number or free text."""
    suggestions: tuple[str, ...] = ()
    """Ready-made texts for a free-text field."""


STUDY_ENTRIES = {
    "indication": EntrySpec("Indication", suggestions=INDICATIONS),
    "biopsy_history": EntrySpec("Biopsy history", BIOPSY_HISTORIES),
    "pi_qual": EntrySpec("PI-QUAL v2", PI_QUAL_SCORES),
    "haemorrhage": EntrySpec("Haemorrhage", PRESENCE),
    "t_stage": EntrySpec("T stage on MRI", T_STAGES),
    "right_bundle": EntrySpec("Right neurovascular bundle invasion", PRESENCE),
    "left_bundle": EntrySpec("Left neurovascular bundle invasion", PRESENCE),
    "seminal_vesicles": EntrySpec("Seminal vesicle invasion", PRESENCE),
    "bladder_neck": EntrySpec("Bladder neck invasion", PRESENCE),
    "nodes": EntrySpec("Suspicious lymph nodes", PRESENCE),
    "bone": EntrySpec("Suspicious bone lesions", PRESENCE),
    "urethra_mm": EntrySpec("Membranous urethral length"),
    "precise": EntrySpec("PRECISE v2", {score: f"{score}, {text}" for score, text in PRECISE_SCORES.items()}),
    "index_lesion": EntrySpec("Index lesion"),
    "recommendation": EntrySpec("Recommendation", suggestions=RECOMMENDATIONS),
    "text": EntrySpec("Comment"),
    "reader": EntrySpec("Reader"),
}
FREE_TEXT_ENTRIES = ("indication", "recommendation", "text")
"""The entries that can name the patient."""

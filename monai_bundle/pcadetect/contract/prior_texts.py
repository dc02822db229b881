"""`str.format` templates of the notices of a comparison with earlier studies, by code.

`{prior}` is a prior's role, such as `baseline`; in an error, `{source}` is where it was read from.
"""

NOTES = {
    "prior_same_day": "The {prior} is of the same day, so differences are no sign of growth.",
    "prior_other_models": "The {prior} was analysed with other models, which can change its outlines.",
}

WARNINGS = {
    "prior_vouched": "The identity of the {prior} could not be checked. The user vouches that it is this "
    "patient's.",
    "prior_undated": "A study date is missing, so the user vouches that the {prior} is the earlier study.",
    "prior_order_assumed": "Not all priors are dated, so they stand in the order given, oldest first.",
    "prior_unsigned": "The {prior} was never signed, so its lesions are unreviewed.",
    "prior_same_images": "The {prior} has the same T2 as this study, under an earlier date. Check that it "
    "is no copy of this study.",
    "prior_registration_failed": "Registration of the {prior} failed: {cause}. Its lesions are not matched "
    "automatically. Check both gland outlines, and that it is the same patient.",
    "prior_matches_dropped": "The {prior} has changed since the reader matched its lesions, so those "
    "matches were removed.",
    "precise_conflict": "PRECISE {score} does not fit this read, which has {finding}. The reader's score "
    "stands.",
}

ERRORS = {
    "prior_unreadable": "{source} cannot serve as a prior: {cause}",
    "prior_other_patient": "{source} is a result of another patient than {other}: the name, id or birth "
    "date differs. Nothing was changed.",
    "prior_later": "{source} is a later study than this one, so it cannot be its prior. Compare them the "
    "other way round.",
    "prior_treated": "{source} was read after {history}, but this study's history names no treatment. The "
    "models know untreated men only. Enter the treatment as this study's history, or correct the prior's.",
    "prior_same_study": "{source} is a result of this same study, so it cannot be its prior.",
    "prior_repeated": "{source} and {other} are results of the same study. Use only one of them as a prior.",
    "prior_damaged": "{path} is missing or was changed. Restore it, add that prior again, or remove the "
    "priors.",
    "prior_unknown": "This result has no prior {key}. Its priors are: {keys}.",
    "match_unknown_lesion": "A match names lesion {lesion_id} of the {study}, which has no such lesion.",
}

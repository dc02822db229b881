"""`str.format` templates of the notices that the pipeline's stages add to a result, by code."""

NOTES = {
    "gpu_out_of_memory": "The GPU ran out of memory, so the CPU did the work.",
    "site_calibrated": "The {output} is recalibrated on the outcomes of {count} of the site's own patients.",
    "calibration_missing": "The site's calibration does not cover the {output}, so that is not recalibrated.",
    "psa_missing": "No PSA was given, so there is no clinical risk.",
    "candidates_omitted": "The reader's outlines leave out {count} of the detector's candidates.",
}

WARNINGS = {
    "history_missing": "No history was given, so the result assumes a man who has had no treatment.",
    "identity_changed": "The patient's details have changed since this result was last written. "
    "Check that the reader's entries are this patient's.",
    "anatomy_uncertain": "The network is less sure of this gland's outline than usual. "
    "Check the zones before anything else.",
    "zones_swapped": "The peripheral zone lies in front of the transition zone. Are their labels swapped?",
    "gland_truncated": "The gland reaches the edge of the T2 ({sides}), so its volume is a lower bound.",
    "diffusion_not_measured": "Diffusion was not measured. {problem}",
    "lesion_outside_gland": "Lesion {lesion_id} lies outside the gland, where the detector does not look.",
    "lesion_not_measured": "Lesion {lesion_id} was grown from a point, so it is not measured. "
    "Correct its outline, or enter a caliper.",
    "score_4_with_extension": "Lesion {lesion_id} is scored 4 and extends beyond the gland, which v2.1 "
    "scores 5. The reader's score stands.",
    "score_4_too_large": "Lesion {lesion_id} is scored 4 and measures {size_mm:g} mm, which v2.1 scores 5. "
    "The reader's score stands.",
    "score_5_too_small": "Lesion {lesion_id} is scored 5 and measures {size_mm:g} mm; v2.1 keeps a 5 for "
    "{min_mm} mm or definite extension. The reader's score stands.",
    "caliper_conflict": "Lesion {lesion_id} has a caliper of {caliper_mm:g} mm, and an outline of "
    "{mask_mm:.0f} mm. Check the unit.",
    "side_conflict": "Lesion {lesion_id} is outlined mainly on the patient's {side}, but the reader's main "
    "sector is on the other side. Check the side.",
    "category_conflict": "PI-RADS {study} was given for the study, and the lesions' scores give {lesions}. "
    "The higher stands.",
    "index_lesion_absent": "Lesion {lesion_id} was chosen as the index lesion, and is rejected or does not "
    "exist. Choose another, or clear the choice.",
    "index_lesion_not_highest": "The reader chose lesion {lesion_id} as the index lesion, although another "
    "is PI-RADS {category}.",
    "pi_qual_conflict": "PI-QUAL {score} was given, and a technical prerequisite is not met ({items}). "
    "The reader's score stands.",
    "feature_maps_failed": "There are no feature maps of {image}: {cause}.",
    "prediction_failed": "The {model} model has no opinion of lesion {lesion_id} ({cause}).",
    "significance_model_mismatch": "The significance model was made for another detector or radiomics model, "
    "so the probabilities are the detector's alone.",
    "calibration_model_mismatch": "The site's calibration was fitted for other models, so the {output} is "
    "not recalibrated. Evaluate and recalibrate again.",
    "gland_volume_unknown": "The gland's volume is not known, so there is no PSA density and no clinical "
    "risk.",
    "clinical_pirads_missing": "The clinical model needs the reader's PI-RADS, so there is no clinical risk.",
    "psa_density_undefined": "After a prostatectomy the outlined tissue is no gland, so there is no PSA "
    "density.",
    "psa_uncorrected": "A 5-ARI lowers PSA. The density uses the PSA as given, without correction.",
    "signature_invalidated": "The read has changed since it was signed off, so it is a draft again.",
    "font_missing": "This computer has no font for some characters of the report, so the PDF shows boxes in "
    "their place. Install one for that script, such as Noto, and update the result.",
    "file_in_use": "{name} is open in another program, and is out of date. The current one is {new_name}. "
    "An update after closing {name} replaces it.",
    "batch_summary_outdated": "The result is saved, but the batch's {name} could not be read or written, and "
    "is out of date. Close it, check the free disk space, and run the same `pcadetect batch` command again.",
}

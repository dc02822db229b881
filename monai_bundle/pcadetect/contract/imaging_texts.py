"""`str.format` templates of the notices that arise from reading images and masks, by code."""

NOTES = {
    "other_study_ignored": "Images of another study, with no MRI, lay in the same place and were left out.",
    "series_selected": "The study has {count} {description}. The {criterion}, {selected}, was used rather "
    "than {rejected}.",
    "b_value_from_name": "The b-value of {series} is not in its tags, and was taken from its name.",
    "adc_converted": "The ADC map's values are in {unit}, and were converted to um²/s.",
    "adc_fitted": "The ADC map was fitted from b = {b_values} s/mm².",
    "high_b_computed": "The high-b image was computed at b = {b} from b = {b_values} s/mm² and the ADC map.",
    "high_b_extrapolated": "The high-b image has b = {b:g} s/mm². For detection it is computed at "
    "{target_b} with the ADC map.",
    "diffusion_image_moved": "The {image} lay {distance_mm:.1f} mm off the {reference}, "
    "and was moved onto it.",
    "diffusion_moved": "Diffusion lay {distance_mm:.1f} mm off the T2 in the gland, and was moved onto it.",
    "dce_moved": "The dynamic series lay {distance_mm:.1f} mm off the T2, and was moved onto it.",
}

WARNINGS = {
    "dce_unreadable": "The dynamic series has a damaged file or irregular slices, so there are no "
    "enhancement curves. Export it again.",
    "dce_incomplete": "The time points of the dynamic series differ in their slices, so there are no "
    "enhancement curves. Export it again.",
    "dce_untimed": "The dynamic series does not state a separate time for each time point, so there are no "
    "enhancement curves.",
    "dce_too_large": "The dynamic series has {voxel_count:,} voxels within the T2, and the limit is "
    "{limit:,}, so there are no enhancement curves.",
    "dce_outside_gland": "The dynamic series does not show the gland, so there are no enhancement curves.",
    "dce_lesion_not_covered": "Lesion {lesion_id} has no enhancement curve: the dynamic series does not "
    "cover it, or no normal tissue of its zone is near.",
    "dce_no_enhancement": "The gland does not enhance in the dynamic series. The injection may have failed, "
    "or come before the first time point. Do not read this as negative DCE.",
    "dce_movement": "The patient moved by up to {distance_mm:.1f} mm during the dynamic series, most at "
    "{seconds:.0f} s. Only the shift was corrected, so check the curves against the images.",
    "zip_files_ignored": "The folder holds zip files, which were not opened. "
    "If they are series, unpack them.",
    "t2_atypical": "The T2 is unlike those that the models learned from ({drawbacks}). Check the zones.",
    "b_values_incomplete": "{series} is diffusion-weighted, but does not state all its b-values.",
    "adc_missing": "The study has a high-b image, but no ADC map and nothing to fit one from.",
    "adc_fit_includes_high_b": "The fit includes b = {b:g} s/mm². ADC values are lower than from b-values "
    "up to {max_b}, which PI-RADS recommends, so the usual ADC thresholds do not apply.",
    "high_b_missing": "The study has an ADC map, but no high-b image and nothing to compute one from.",
    "high_b_assumed": "The high-b image does not state its b-value, and was taken as {b} s/mm². "
    "If it is another, give it with {phrase[high_b]}.",
    "high_b_option_ignored": "The high-b image states b = {b:g} s/mm², which was used rather than the "
    "{option_b:g} given.",
    "mask_uids_unchecked": "No UIDs are known to check the DICOM mask by. "
    "Make sure that it is this patient's.",
    "segments_unused": "These segments were not taken as {role}: {segments}.",
}

"""A site's own patients: a cohort from signed reads, the evaluation of whole runs, and recalibration."""

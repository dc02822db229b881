"""Comparison with earlier studies of the patient: registration, lesion matching and changes."""

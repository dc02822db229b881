"""The reading flow: the lesion list, the lesion card, the study entries and the sign-off."""

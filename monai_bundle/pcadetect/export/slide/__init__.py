"""The files of `pcadetect slide`."""

"""The names of the files that `pcadetect slide` writes."""

SUMMARY, REPORT = "slide.json", "report.html"
NUCLEI, GEOJSON = "nuclei.csv", "annotations.geojson"
OVERVIEW, SCORE_MAP = "overview.png", "score_map.nrrd"

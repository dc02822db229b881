"""The DICOM objects. Each joins the source study, in a series of its own."""

import warnings
from pathlib import Path

from pydicom import Dataset

from pcadetect.export.context import ExportContext
from pcadetect.export.dicom.document import build_encapsulated_pdf
from pcadetect.export.dicom.images import build_likelihood_map, build_segmentation
from pcadetect.export.dicom.measurements import build_measurement_report
from pcadetect.export.dicom.source import SourceSeries
from pcadetect.export.dicom.structures import build_structure_set
from pcadetect.export.report.document import Report
from pcadetect.storage.identity import ReportReference


def write_dicom(
    context: ExportContext,
    report: Report,
    pdf: bytes,
    output_directory: Path,
    predecessor: ReportReference | None = None,
) -> None:
    """`predecessor` is the SR of the signed revision that this read amends."""
    output_directory.mkdir()
    # Source attributes are copied unchanged. A validation warning would quote them, patient name included.
    with warnings.catch_warnings(action="ignore"):
        source = SourceSeries(context)
        segments = build_segmentation(context, source)
        objects: dict[str, Dataset] = {"seg": segments}
        objects["sr"] = build_measurement_report(context, report, source, segments, predecessor)
        objects["rtstruct"] = build_structure_set(context, source)
        if context.likelihood is not None:
            objects["likelihood"] = build_likelihood_map(context, source)
        objects["report"] = build_encapsulated_pdf(context, source, pdf)
        for name, dataset in objects.items():
            source.attach_to_study(dataset).save_as(
                output_directory / f"{name}.dcm", enforce_file_format=True
            )

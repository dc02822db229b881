"""The RT Structure Set for fusion-biopsy systems: the whole gland, and the targets."""

import textwrap

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, RTStructureSetStorage
from scipy import ndimage

from pcadetect.export.context import ExportContext
from pcadetect.export.dicom.source import MANUFACTURER, SourceSeries, build_item, to_decimal_strings
from pcadetect.export.plan import list_targets
from pcadetect.export.report.impression import format_impression
from pcadetect.export.report.slice_images import COLOURS
from pcadetect.imaging.geometry import compute_bounding_box, convert_indices_to_lps, find_mask_contours

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
"""Detached Study Management, by which structure sets refer to their study."""
_MAX_DESCRIPTION_LENGTH = 1000
"""The limit of the VR ST is 1024."""


def build_structure_set(context: ExportContext, source: SourceSeries) -> Dataset:
    result, labels = context.result, source.to_acquired_array(context.labels)
    regions = [
        (
            result.mark_if_draft("Prostate"),
            source.to_acquired_array(context.zones) > 0,
            result.gland.source,
            COLOURS["PZ"],
        )
    ]
    regions += [
        (name, labels == lesion.id, lesion.source, colour) for lesion, name, colour in list_targets(context)
    ]
    dataset = hd.base.SOPClass(
        study_instance_uid=source.study_uid,
        sop_class_uid=RTStructureSetStorage,
        modality="RTSTRUCT",
        transfer_syntax_uid=ExplicitVRLittleEndian,
        **source.create_instance_arguments("targets"),
    )
    series = build_item(
        SeriesInstanceUID=source.series_uid,
        ContourImageSequence=[source.build_image_reference(index) for index in range(len(source.slices))],
    )
    study = build_item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=source.study_uid,
        RTReferencedSeriesSequence=[series],
    )
    dataset.update(
        build_item(
            OperatorsName=None,
            PositionReferenceIndicator=None,
            StructureSetLabel=result.mark_if_draft(MANUFACTURER).split()[0],
            StructureSetName=result.mark_if_draft("Prostate and biopsy targets"),
            StructureSetDescription=textwrap.shorten(format_impression(context), _MAX_DESCRIPTION_LENGTH),
            StructureSetDate=dataset.InstanceCreationDate,
            StructureSetTime=dataset.InstanceCreationTime,
            ReferencedFrameOfReferenceSequence=[
                build_item(FrameOfReferenceUID=source.frame_uid, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
        )
    )
    for keyword in ("ContentDate", "ContentTime"):
        dataset.pop(keyword, None)
    for number, (name, mask, author, colour) in enumerate(regions, start=1):
        dataset.StructureSetROISequence.append(
            build_item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=source.frame_uid,
                ROIName=name,
                ROIGenerationAlgorithm="SEMIAUTOMATIC" if author == "reader" else "AUTOMATIC",
            )
        )
        dataset.ROIContourSequence.append(
            build_item(
                ReferencedROINumber=number,
                ROIDisplayColor=list(colour),
                ContourSequence=_build_contour_items(mask, source),
            )
        )
        dataset.RTROIObservationsSequence.append(
            build_item(
                ObservationNumber=number,
                ReferencedROINumber=number,
                # Every term for a target means a proven tumour.
                RTROIInterpretedType="ORGAN" if number == 1 else None,
                ROIInterpreter=None,
            )
        )
    return dataset


def _build_contour_items(mask: np.ndarray, source: SourceSeries) -> list[Dataset]:
    """Holes are filled, since systems disagree on what a contour inside another means."""
    slices, rows, columns = compute_bounding_box(mask)
    contour_items = []
    for slice_index in range(slices.start, slices.stop):
        for contour in find_mask_contours(ndimage.binary_fill_holes(mask[slice_index, rows, columns])):
            steps = np.diff(contour, axis=0)
            corners = contour[:-1][(steps != np.roll(steps, 1, axis=0)).any(axis=1)] + np.array(
                [rows.start, columns.start]
            )
            points = convert_indices_to_lps(np.insert(corners, 0, slice_index, axis=1), source.grid)
            contour_items.append(
                build_item(
                    ContourImageSequence=[source.build_image_reference(slice_index)],
                    ContourGeometricType="CLOSED_PLANAR",
                    NumberOfContourPoints=len(points),
                    ContourData=to_decimal_strings(points.round(4).ravel()),
                )
            )
    return contour_items

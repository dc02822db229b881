"""The Segmentation of zones and lesions, and the Parametric Map of likelihood."""

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr import Code, codes

from pcadetect.contract.targets import Rgb
from pcadetect.export import terms
from pcadetect.export.context import ExportContext
from pcadetect.export.dicom.source import SourceSeries, build_algorithm_identification, build_item
from pcadetect.export.plan import list_regions
from pcadetect.export.report.slice_images import COLOURS
from pcadetect.findings.result import Lesion

LESION = Code(*terms.LESION)
_LIKELIHOOD = Code("likelihood", "99PCADETECT", "Lesion likelihood, before calibration")


def build_segmentation(context: ExportContext, source: SourceSeries) -> hd.seg.Segmentation:
    """The zones come first, then the lesions in the report's order. A lesion overlaps its zone."""
    zones, labels = source.to_acquired_array(context.zones), source.to_acquired_array(context.labels)
    masks = np.zeros((len(terms.ZONES) + len(context.lesions), *zones.shape), np.uint8)
    segments: list[hd.seg.SegmentDescription] = []

    def add_segment(
        mask: np.ndarray, name: str, colour: Rgb, property_type: Code, lesion: Lesion | None = None
    ) -> None:
        masks[len(segments)] = mask
        author = lesion.source if lesion else context.result.gland.source
        segments.append(
            hd.seg.SegmentDescription(
                segment_number=len(segments) + 1,
                segment_label=name,
                segmented_property_category=Code(*(terms.ALTERED if lesion else terms.STRUCTURE)),
                segmented_property_type=property_type,
                algorithm_type="SEMIAUTOMATIC" if author == "reader" else "AUTOMATIC",
                algorithm_identification=build_algorithm_identification(
                    context, "detector" if lesion else "anatomy"
                ),
                tracking_id=context.format_lesion_name(lesion) if lesion else name,
                tracking_uid=context.get_tracking_uid(lesion) if lesion else hd.UID(),
                anatomic_regions=[codes.SCT.Prostate] if lesion else None,
                display_color=hd.color.CIELabColor.from_rgb(*colour),
            )
        )

    for label, (abbreviation, name, code) in terms.ZONES.items():
        if (mask := zones == label).any():
            add_segment(mask, context.result.mark_if_draft(name), COLOURS[abbreviation], Code(*code))
    for lesion, name, colour in list_regions(context):
        add_segment(labels == lesion.id, name, colour, LESION, lesion)
    return hd.seg.Segmentation(
        source.slices,
        np.moveaxis(masks[: len(segments)], 0, -1),  # highdicom takes one segment at a time.
        "BINARY",
        segments,
        content_label=_get_content_label(context),
        content_description=context.result.mark_if_draft("Prostate zones and lesions"),
        **source.create_instance_arguments("segmentation"),
    )


def build_likelihood_map(context: ExportContext, source: SourceSeries) -> hd.pm.ParametricMap:
    """Encode the detector's output, which the reader's decisions do not affect."""
    assert context.likelihood is not None
    mapping = hd.pm.RealWorldValueMapping(
        "likelihood",
        _LIKELIHOOD.meaning,
        codes.UCUM.NoUnits,
        (0.0, 1.0),
        slope=1,
        intercept=0,
        quantity_definition=_LIKELIHOOD,
    )
    parametric_map = hd.pm.ParametricMap(
        source.slices,
        source.to_acquired_array(context.likelihood),
        contains_recognizable_visual_features=False,
        real_world_value_mappings=[mapping],
        window_center=0.5,
        window_width=1.0,
        content_label=_get_content_label(context),
        content_description=context.result.mark_if_draft(_LIKELIHOOD.meaning),
        **source.create_instance_arguments("likelihood"),
    )
    # dcmqi, through which Slicer loads it, requires FrameAnatomySequence.
    anatomy = build_item(
        AnatomicRegionSequence=[hd.sr.CodedConcept.from_code(codes.SCT.Prostate)], FrameLaterality="U"
    )
    parametric_map.SharedFunctionalGroupsSequence[0].FrameAnatomySequence = [anatomy]
    _sort_frames(parametric_map, source)
    return parametric_map


def _sort_frames(parametric_map: Dataset, source: SourceSeries) -> None:
    """Sort frames along the slice normal. dcmqi stacks them in file order, and highdicom's is reversed."""
    normal, frames = (
        np.reshape(source.grid.GetDirection(), (3, 3))[:, 2],
        parametric_map.PerFrameFunctionalGroupsSequence,
    )
    order = np.argsort([normal @ frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames])
    parametric_map.PerFrameFunctionalGroupsSequence = [frames[index] for index in order]
    parametric_map.FloatPixelData = (
        np.frombuffer(parametric_map.FloatPixelData, "<f4").reshape(len(order), -1)[order].tobytes()
    )
    for number, frame in enumerate(parametric_map.PerFrameFunctionalGroupsSequence, start=1):
        frame.FrameContentSequence[0].DimensionIndexValues = [number]


def _get_content_label(context: ExportContext) -> str:
    return context.result.mark_if_draft("PROSTATE").split()[0]

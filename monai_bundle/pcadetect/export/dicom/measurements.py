"""The TID 1500 measurement report: a group for each segment, and one for the study."""

import re
from typing import Any

import highdicom as hd
from highdicom import sr
from pydicom import Dataset
from pydicom.sr import Code, codes
from pydicom.uid import generate_uid

from pcadetect import __version__
from pcadetect.export import terms
from pcadetect.export.context import ExportContext
from pcadetect.export.dicom.images import LESION
from pcadetect.export.dicom.source import MANUFACTURER, SourceSeries, build_item
from pcadetect.export.report.document import Paragraph, Report
from pcadetect.export.report.text import render_blocks
from pcadetect.findings.result import Lesion
from pcadetect.findings.zones import PERIPHERAL, TRANSITION
from pcadetect.storage.identity import ReportReference

_ML, _MM = Code("ml", "UCUM", "milliliter"), Code("mm", "UCUM", "millimeter")
_ADC_UNIT, _PERCENT = Code("um2/s", "UCUM", "um2/s"), Code("%", "UCUM", "percent")
_VOLUME, _LONG_AXIS = Code("118565006", "SCT", "Volume"), Code("103339001", "SCT", "Long axis")
_LESION_CATEGORY = Code("RID50295", "RADLEX", "PI-RADS Lesion Assessment Category")
_OVERALL_CATEGORY = Code("RID50294", "RADLEX", "PI-RADS Overall Assessment Category")
_SECTION_CONCEPTS = {
    "history": Code("121060", "DCM", "History"),
    "recommendation": Code("121075", "DCM", "Recommendation"),
    "finding": Code("121071", "DCM", "Finding"),
    "comment": Code("121106", "DCM", "Comment"),
}
_LEVELS = {"base": "basal", "mid": "middle", "apex": "apical"}
_SECTOR_MEANINGS = {
    "AS": "{side} {level} anterior fibromuscular stroma of prostate",
    "TZa": "{side} anterior {level} transition zone of prostate",
    "TZp": "{side} posterior {level} transition zone of prostate",
    "PZa": "{side} anterior {level} peripheral zone of prostate",
    "PZpl": "{side} posterolateral {level} peripheral zone of prostate",
    "PZpm": "{side} posteromedial {level} peripheral zone of prostate",
    "CZ": "central zone of {side} half prostate",
    "SV": "{side} seminal vesicle",
    "US": "male external urethral sphincter",
}


def get_sector_code(sector: str) -> Code:
    """Return the CID 6304 code of `sector`."""
    words = sector.split()
    meaning = _SECTOR_MEANINGS[words[-1]].format(side=words[0], level=_LEVELS.get(words[len(words) // 2]))
    return next(code for code in codes.cid6304.concepts.values() if code.meaning.lower() == meaning)


def build_measurement_report(
    context: ExportContext,
    report: Report,
    source: SourceSeries,
    segments: hd.seg.Segmentation,
    predecessor: ReportReference | None,
) -> Dataset:
    result, gland = context.result, context.result.gland
    volumes = {
        terms.ZONES[PERIPHERAL][2][0]: gland.peripheral_ml,
        terms.ZONES[TRANSITION][2][0]: gland.transition_ml,
    }
    lesions, groups = iter(context.lesions), []
    for segment in segments.SegmentSequence:
        if (finding_type := segment.segmented_property_type) == LESION:
            content = _build_lesion_content(context, next(lesions))
        else:
            content = {
                "finding_sites": [sr.FindingSite(codes.SCT.Prostate)],
                "measurements": [sr.Measurement(_VOLUME, volumes[finding_type.value], _ML)],
            }
        groups.append(
            sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
                referenced_segment=sr.ReferencedSegment(
                    segments.SOPClassUID,
                    segments.SOPInstanceUID,
                    segment.SegmentNumber,
                    source_series=sr.SourceSeriesForSegmentation(source.series_uid),
                ),
                finding_type=finding_type,
                algorithm_id=sr.AlgorithmIdentification(MANUFACTURER, __version__),
                **content,
            )
        )

    device = sr.DeviceObserverIdentifyingAttributes(
        generate_uid(entropy_srcs=[MANUFACTURER]), name=MANUFACTURER
    )
    reader = _format_person_name(context.reading.findings.reader) if result.signed_off else None
    person = (
        sr.ObserverContext(codes.DCM.Person, sr.PersonObserverIdentifyingAttributes(reader))
        if reader
        else None
    )
    content_tree = sr.MeasurementReport(
        sr.ObservationContext(person, sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=Code("719178004", "SCT", "Multiparametric MRI of prostate"),
        imaging_measurements=groups,
    )
    content_tree[0].ContentSequence.append(_build_study_container(context, report))
    document = sr.ComprehensiveSR(
        [*source.slices, segments],
        content_tree,
        is_complete=result.signed_off,
        is_final=result.signed_off,
        is_verified=bool(reader),
        verifying_observer_name=reader,
        verifying_organization=source.institution if reader else None,
        previous_versions=[_build_header(predecessor)] if predecessor else None,
        **source.create_instance_arguments("measurements"),
    )
    if reader:
        document.VerifyingObserverSequence[0].VerificationDateTime = f"{source.created_at:%Y%m%d%H%M%S}"
    return document


def _build_header(reference: ReportReference) -> Dataset:
    return build_item(
        StudyInstanceUID=reference.study_uid,
        SeriesInstanceUID=reference.series_uid,
        SOPClassUID=reference.sop_class_uid,
        SOPInstanceUID=reference.sop_instance_uid,
    )


def _format_person_name(text: str) -> str | None:
    """Encode `text` as a family name, without DICOM's delimiters and within the limit of 64 bytes."""
    name = " ".join(re.sub(r"[\\=^]", " ", text).split())
    return name.encode()[:63].decode(errors="ignore") + "^" if name else None


def _build_lesion_content(context: ExportContext, lesion: Lesion) -> dict[str, Any]:
    measurements = []
    if lesion.outlined:
        measurements += [
            sr.Measurement(_VOLUME, lesion.volume_ml, _ML),
            sr.Measurement(_LONG_AXIS, lesion.diameter_mm, _MM),
        ]
    if caliper := context.get_entry(lesion).caliper_mm:
        measurements.append(sr.Measurement(codes.SCT.Length, caliper, _MM, method=codes.SCT.Manual))
    if lesion.adc_mean is not None:
        adc = codes.DCM.ApparentDiffusionCoefficient
        measurements.append(sr.Measurement(adc, lesion.adc_mean, _ADC_UNIT, derivation=codes.SCT.Mean))
    if lesion.probability is not None:
        probability_percent = round(100 * lesion.probability, 1)
        measurements.append(sr.Measurement(codes.DCM.ProbabilityOfCancer, probability_percent, _PERCENT))
    categories = [_get_category_code(codes.cid6328, lesion.pirads)] if lesion.pirads else []
    sites = [sr.FindingSite(get_sector_code(sector)) for sector in lesion.sectors]
    if lesion.bilateral:
        sites.append(sr.FindingSite(codes.SCT.Prostate, laterality=codes.cid244.Bilateral))
    return {
        "finding_sites": sites,
        "measurements": measurements or None,
        "qualitative_evaluations": [
            sr.QualitativeEvaluation(_LESION_CATEGORY, category) for category in categories
        ],
    }


def _build_study_container(context: ExportContext, report: Report) -> sr.ContainerContentItem:
    """Add the text of `report`, without which an SR with no lesion would read as negative."""
    result = context.result
    container = sr.ContainerContentItem(
        Code("C0034375", "UMLS", "Qualitative Evaluations"), relationship_type="CONTAINS"
    )
    # The header's facts are the patient's identity, which the SR has in its attributes.
    statements = [block.text for block in report.header if isinstance(block, Paragraph)]
    texts = [(codes.DCM.Comment, " ".join([*statements, report.disclaimer]))]
    for section in report.sections:
        text = render_blocks(section.blocks)
        if section.role == "impression":
            texts.insert(0, (codes.DCM.Impression, result.mark_if_draft(text)))
        elif text:
            texts.append((_SECTION_CONCEPTS[section.role], f"{section.title}\n{text}"))
    items: list[sr.ContentItem] = [
        sr.TextContentItem(name, text.replace("\n", "\r\n"), "CONTAINS") for name, text in texts
    ]
    if result.pirads:
        items.append(
            sr.CodeContentItem(
                _OVERALL_CATEGORY, _get_category_code(codes.cid6325, result.pirads), "CONTAINS"
            )
        )
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _get_category_code(group: Any, value: int) -> Code:
    return next(code for code in group.concepts.values() if code.meaning.startswith(f"PI-RADS {value} "))

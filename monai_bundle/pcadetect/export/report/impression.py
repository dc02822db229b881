"""The impression: the category, each suspicious lesion, the positive staging findings, and the limits."""

from collections.abc import Iterator

from pcadetect.contract import pirads
from pcadetect.contract.choices import STUDY_ENTRIES, T_STAGES
from pcadetect.export.context import ExportContext
from pcadetect.export.report.comparison import summarise_comparison
from pcadetect.export.report.document import Paragraph
from pcadetect.findings.result import Lesion
from pcadetect.findings.sectors import describe_location
from pcadetect.findings.sign_off_rules import EXTRAPROSTATIC_STAGES, LOCAL_TREATMENTS, MAX_NEGATIVE_CATEGORY

NOT_MEASURED = "not measured"

_INVASION_ENTRIES = ("right_bundle", "left_bundle", "seminal_vesicles", "bladder_neck", "nodes", "bone")
_POSITIVE_VALUES = ("present", "equivocal")


def build_impression(context: ExportContext) -> list[Paragraph]:
    result, limits = context.result, _describe_limits(context)
    headline = _describe_category(context)
    if result.signed_off and not _has_positive_finding(context):
        headline += f" {_describe_negative_read(context, is_limited=bool(limits))}"
    paragraphs = [Paragraph(headline, "strong")]
    paragraphs += [
        Paragraph(_describe_lesion(context, lesion))
        for lesion in context.lesions
        if _is_suspicious(lesion)
        or lesion.target
        or lesion.id == context.reading.findings.index_lesion
        or context.get_entry(lesion).extension in _POSITIVE_VALUES
    ]
    if staging := " ".join(_describe_staging(context)):
        paragraphs.append(Paragraph(staging))
    if comparison := summarise_comparison(context):
        paragraphs.append(Paragraph(comparison))
    if not result.signed_off:
        is_limited = result.status != "assessed" or result.partly_assessed
        paragraphs.append(Paragraph(result.summary, "caution" if is_limited else "normal"))
    if limits and (result.signed_off or result.pirads):
        paragraphs.append(Paragraph(limits, "caution"))
    return paragraphs


def format_impression(context: ExportContext) -> str:
    return " ".join(paragraph.text for paragraph in build_impression(context))


def format_size(context: ExportContext, lesion: Lesion) -> str:
    size_mm = lesion.get_size_mm(context.get_entry(lesion))
    if not size_mm:
        return NOT_MEASURED
    # 14.6 mm is below the limit between the scores 4 and 5, and must not read as 15 mm.
    return f"{size_mm:g} mm" if size_mm < pirads.LARGE_MM == round(size_mm) else f"{size_mm:.0f} mm"


def _is_suspicious(lesion: Lesion) -> bool:
    return lesion.pirads is None or lesion.pirads >= pirads.MIN_SUSPICIOUS_CATEGORY


def _has_positive_finding(context: ExportContext) -> bool:
    """Return whether a lesion or a staging entry contradicts "No suspicious lesion"."""
    findings = context.reading.findings
    values = [getattr(findings, name) for name in _INVASION_ENTRIES]
    values += [context.get_entry(lesion).extension for lesion in context.lesions]
    return (
        any(map(_is_suspicious, context.lesions))
        or any(value in _POSITIVE_VALUES for value in values)
        or findings.t_stage in EXTRAPROSTATIC_STAGES
    )


def _describe_negative_read(context: ExportContext, *, is_limited: bool) -> str:
    category = context.result.pirads
    if category is None and context.reading.findings.text.strip():
        # Without a category, the comment is the reader's only conclusion, and can describe a recurrence.
        return "See the reader's comment."
    # A category of 3 for the study, without a lesion, is not a negative read.
    kind = "focal" if (category or 0) > MAX_NEGATIVE_CATEGORY else "suspicious"
    return f"No {kind} lesion{' in what could be assessed' if is_limited else ''}."


def _describe_category(context: ExportContext) -> str:
    result = context.result
    if result.pirads:
        return f"PI-RADS {result.pirads} ({pirads.TITLES[result.pirads]} likelihood of significant cancer)."
    if max_category := max(
        [context.reading.pirads or 0, *(lesion.pirads or 0 for lesion in context.lesions)]
    ):
        return f"PI-RADS {max_category} or higher."
    if result.history in LOCAL_TREATMENTS:
        return f"After {result.history}, so no PI-RADS category is given."
    return "No PI-RADS category has been assigned."


def _describe_lesion(context: ExportContext, lesion: Lesion) -> str:
    name = "Index lesion" if lesion.id == context.result.index_lesion else "Lesion"
    location = describe_location(lesion.sectors[0], bilateral=lesion.bilateral)
    sentences = [f"{name} {lesion.id}: {location}, {format_size(context, lesion)}."]
    if lesion.pirads:
        sentences.append(f"PI-RADS {lesion.pirads}.")
    elif context.result.history not in LOCAL_TREATMENTS:
        sentences.append("It has no category.")
    if (extension := context.get_entry(lesion).extension) in _POSITIVE_VALUES:
        sentences.append(f"Extension beyond the gland: {extension}.")
    return " ".join(sentences)


def _describe_staging(context: ExportContext) -> Iterator[str]:
    findings = context.reading.findings
    if findings.t_stage:
        yield f"Stage on MRI: {T_STAGES[findings.t_stage]}."
    for name in _INVASION_ENTRIES:
        if (value := getattr(findings, name)) in _POSITIVE_VALUES:
            yield f"{STUDY_ENTRIES[name].label}: {value}."


def _describe_limits(context: ExportContext) -> str:
    """State what the images do not allow to be assessed. A draft's summary has given the reasons."""
    result, sentences = context.result, []
    if result.diffusion_problem:
        sentences.append(f"Diffusion could not be assessed. {result.diffusion_problem}")
    if result.limitations:
        reasons = "; ".join(limitation.format_text() for limitation in result.limitations)
        sentences.append(f"Partly assessed: {reasons}.")
    is_inadequate = context.reading.findings.pi_qual == 1
    if not (sentences or is_inadequate):
        return ""
    return " ".join(
        [
            *(sentences if result.signed_off else ()),
            *(["Image quality is inadequate (PI-QUAL 1)."] if is_inadequate else ()),
            "This report does not rule out cancer in what was not assessed.",
        ]
    )

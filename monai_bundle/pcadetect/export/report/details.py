"""The pages after the first: each lesion with its key images, the gland, and the technique."""

from collections.abc import Iterator

from pcadetect.contract.choices import PI_QUAL_SCORES
from pcadetect.entries import LesionEntry
from pcadetect.export.context import ExportContext
from pcadetect.export.report.appendix import split_warnings
from pcadetect.export.report.document import Block, Facts, Figures, Paragraph, Section, Table
from pcadetect.export.report.impression import NOT_MEASURED
from pcadetect.export.report.key_images import MAX_ILLUSTRATED_LESIONS, SEQUENCE_LABELS, KeyImages
from pcadetect.findings.gland import format_gland_volume
from pcadetect.findings.pi_qual import check_dce_prerequisites, check_essential_prerequisites
from pcadetect.findings.result import Lesion, Result
from pcadetect.findings.sectors import describe_location

_IMAGE_NOTE = "Images are axial, with the patient's right (R) on the left. The bar is 10 mm."
_VERDICTS = {True: "met", False: "not met", None: "not known"}


def build_lesion_sections(context: ExportContext, key_images: KeyImages) -> Iterator[Section]:
    for index, lesion in enumerate(context.lesions):
        remarks = ["index lesion"] if lesion.id == context.result.index_lesion else []
        if lesion.source == "reader":
            remarks.append("marked by the reader")
        location = describe_location(lesion.sectors[0], bilateral=lesion.bilateral)
        title = f"{context.format_lesion_name(lesion)}: {location}"
        title += f" ({', '.join(remarks)})" if remarks else ""
        blocks: list[Block] = [Facts(_format_lesion_facts(lesion, context.get_entry(lesion)))]
        if index < MAX_ILLUSTRATED_LESIONS:
            blocks.insert(0, Figures(key_images.render_lesion(lesion)))
        yield Section(title, blocks, keep_together=True)


def build_gland_sections(context: ExportContext, key_images: KeyImages) -> Iterator[Section]:
    if not context.lesions:
        yield Section("Mid gland", [Figures(key_images.render_mid_gland())], keep_together=True)
    if context.result.history != "prostatectomy":
        blocks: list[Block] = [Figures(key_images.render_zones()), Facts(_format_gland_facts(context.result))]
        yield Section("Gland", blocks, keep_together=True)


def build_technique_sections(context: ExportContext) -> Iterator[Section]:
    result = context.result
    notes = [Paragraph(text, "note") for text in (*split_warnings(result).technical, _IMAGE_NOTE)]
    yield Section("Technique", [Facts(_format_technique_facts(result)), *notes], keep_together=True)
    checks = [*check_essential_prerequisites(result.inputs), *check_dce_prerequisites(result.dce)]
    table = Table(
        ["Prerequisite", "In the headers", "Required", "Verdict"],
        [[check.item, check.value, check.recommended, _VERDICTS[check.met]] for check in checks],
    )
    score = PI_QUAL_SCORES.get(context.reading.findings.pi_qual or 0, "not stated")
    yield Section("PI-QUAL v2", [Paragraph(f"The reader's score: {score}."), table], keep_together=True)


def _format_lesion_facts(lesion: Lesion, entry: LesionEntry) -> dict[str, str]:
    key_image = lesion.measured_on
    assert key_image
    has_image_number = key_image.series_number is not None and key_image.image is not None
    image = (
        f"series {key_image.series_number}, image {key_image.image}"
        if has_image_number
        else f"T2 slice {key_image.slice} from the feet"
    )
    source = f"on {SEQUENCE_LABELS[key_image.sequence]} ({image})"
    adc = f"{lesion.adc_mean:.0f} µm²/s" if lesion.adc_mean else ""
    if lesion.outlined:
        size = f"{lesion.diameter_mm:.0f} mm {source}"
        if round(lesion.craniocaudal_mm or 0) > round(lesion.diameter_mm):
            size += f"; {lesion.craniocaudal_mm:.0f} mm craniocaudal"
        contact = f"contact {lesion.capsule_contact_mm:.0f} mm" if lesion.capsule_contact_mm else "no contact"
        measurements = {
            "Outline": f"{size}; {lesion.volume_ml:.2f} mL" + (f"; mean ADC {adc}" if adc else ""),
            "Capsule": contact + (f"; extension {entry.extension}" if entry.extension else ""),
        }
    else:
        measurements = {
            "Outline": f"{NOT_MEASURED}: grown from a point {source}",
            "ADC": adc and f"{adc} around the point",
            "Extension": entry.extension or "",
        }
    facts = {
        "Scores": _format_scores(lesion, entry),
        "Sectors": ", ".join(lesion.sectors) + (" (the reader's)" if entry.sectors else " (estimated)"),
        "Sides": _describe_sides(lesion),
        "Caliper": f"{entry.caliper_mm:g} mm, by the reader" if entry.caliper_mm else "",
        **measurements,
        "Centre": "{:.1f}, {:.1f}, {:.1f} mm (LPS)".format(*lesion.center_lps_mm),
    }
    return {label: value for label, value in facts.items() if value}


def _format_scores(lesion: Lesion, entry: LesionEntry) -> str:
    scores = {"T2": entry.t2, "DWI": entry.dwi, "DCE": entry.dce}
    if not any(scores.values()):
        return ""
    text = ", ".join(f"{name} {score or 'not scored'}" for name, score in scores.items())
    category = f"PI-RADS {lesion.pirads}" if lesion.pirads else "no category:"
    return f"{text}; {category} {lesion.pirads_basis}"


def _describe_sides(lesion: Lesion) -> str:
    if not (lesion.bilateral and lesion.outlined) or lesion.left_fraction is None:
        return ""
    left_percent = round(100 * lesion.left_fraction)
    return f"{left_percent}% of the outline on the left, {100 - left_percent}% on the right"


def _format_gland_facts(result: Result) -> dict[str, str]:
    gland = result.gland
    assert gland.diameters_mm
    source = "outlined or corrected by the reader" if gland.source == "reader" else "outlined by the model"
    if gland.truncated:
        source += ". The T2 cuts off the gland, so all its sizes are lower bounds"
    return {
        "Volume": f"{format_gland_volume(gland)}, {source}",
        "Zones": f"peripheral {gland.peripheral_ml:.1f} mL (blue), "
        f"transition {gland.transition_ml:.1f} mL (yellow)",
        "Diameters": "{:.0f} wide × {:.0f} deep × {:.0f} mm high".format(*gland.diameters_mm),
        "Ellipsoid": f"{gland.ellipsoid_ml:.1f} mL",
    }


def _format_technique_facts(result: Result) -> dict[str, str]:
    descriptions = []
    for name, label in SEQUENCE_LABELS.items():
        if provenance := result.inputs.get(name):
            number = provenance.series_number
            source = "a volume file" if number is None else f"series {number}"
            b_value = f", b = {provenance.b_value:g} s/mm²" if provenance.b_value else ""
            descriptions.append(f"{label}: {'computed' if provenance.computed else source}{b_value}.")
    if result.dce and (numbers := result.dce.acquisition.series_numbers):
        descriptions.append(f"DCE: series {numbers[0]}{f' to {numbers[-1]}' if len(numbers) > 1 else ''}.")
    facts = {"Images": " ".join(descriptions)}
    for met, label in ((True, "Meets PI-RADS v2.1"), (False, "Does not meet it"), (None, "Not known")):
        items = [
            f"{check.item}: {check.value}" + ("." if met else f" (asked: {check.recommended}).")
            for check in result.technique
            if check.met is met
        ]
        facts |= {label: " ".join(items)} if items else {}
    return facts

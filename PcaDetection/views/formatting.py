"""Formats a result as text and table rows. No model is named here, so a new method needs no change."""

import csv
import io
import itertools
import textwrap
from typing import Any

from pcadetect.contract import layout
from pcadetect.contract.choices import STUDY_ENTRIES
from pcadetect.contract.display import DRAFT, format_percent
from pcadetect.contract.notices import TEMPLATES
from pcadetect.contract.sectors import SIDES
from slicer.i18n import tr as _

from PcaDetection.backend.notices import format_notice
from PcaDetection.mrml.clinical_fields import format_clinical
from PcaDetection.mrml.entries import STUDY
from PcaDetection.mrml.revisions import Signature
from PcaDetection.views.live_reading import LesionReading, LiveReading

Result = dict[str, Any]
Lesion = dict[str, Any]
Rows = list[list[str]]

_MAX_ENTRY_LENGTH = 300


def format_number(value: float | None, decimals: int) -> str:
    return "–" if value is None else f"{value:.{decimals}f}"


def format_warnings(result: Result) -> str:
    """Return a line per warning. One without a known code, as in older results, keeps its stored text."""
    pairs = itertools.zip_longest(result["warnings"], result.get("notices", []))
    return "\n".join(
        f"• {format_notice(notice) if notice and notice['code'] in TEMPLATES else text}"
        for text, notice in pairs
        if text
    )


def format_series(result: Result) -> str:
    """List the input series' numbers; empty unless the input was DICOM."""
    names = {"t2": _("T2"), "adc": _("ADC"), "hbv": _("high-b")}
    parts = [
        (_("{number} ({name}, computed)") if source["computed"] else "{number} ({name})").format(
            name=title, number=source["series_number"]
        )
        for name, title in names.items()
        if (source := result["inputs"].get(name)) and source["series_number"] is not None
    ]
    return _("From series {used}").format(used=", ".join(parts)) if parts else ""


def format_measurements(result: Result) -> str:
    gland = result["gland"]
    text = (
        _("Gland at least {gland} mL (PZ {pz}, TZ {tz}).")
        if gland.get("truncated")
        else _("Gland {gland} mL (PZ {pz}, TZ {tz}).")
    ).format(
        gland=format_number(gland["volume_ml"], 1),
        pz=format_number(gland["peripheral_ml"], 1),
        tz=format_number(gland["transition_ml"], 1),
    )
    if result["psa_density"] is None:
        return text
    density = _("PSA density {value} ng/mL per mL.").format(value=format_number(result["psa_density"], 3))
    return f"{text} {density}"


def format_provenance(result: Result) -> str:
    """Return the patient score with its inputs, and the series that were analysed."""
    lines = [format_series(result)]
    if result["score"] is not None:
        template = _("Patient score {value} (a score, not a risk). {basis}")
        lines.insert(
            0, template.format(value=format_number(result["score"], 2), basis=result.get("score_basis", ""))
        )
    return "\n".join(filter(None, lines))


def get_lesion_columns() -> list[str]:
    return [_("Lesion"), _("Sector"), _("mm"), _("ADC"), _("Model"), _("PI-RADS"), _("Status")]


def describe_location(lesion: Lesion) -> str:
    sides = {"left": _("Left"), "right": _("Right"), "midline": _("Midline")}
    zones = {"PZ": _("PZ"), "TZ": _("TZ"), "outside": _("outside")}
    location = f"{sides.get(lesion['side'], lesion['side'])} {zones.get(lesion['zone'], lesion['zone'])}"
    return _("{location}, bilateral").format(location=location) if lesion.get("bilateral") else location


def describe_sector(lesion: LesionReading) -> str:
    """Return the main sector. An early result has none, and gives its side and zone."""
    if not lesion.sectors:
        return describe_location(lesion.measured)
    sides = {sector.split()[0] for sector in lesion.sectors}
    if lesion.measured.get("bilateral") or sides.issuperset(SIDES):
        return _("{sector}, bilateral").format(sector=lesion.sectors[0])
    other_count = len(lesion.sectors) - 1
    return f"{lesion.sectors[0]} +{other_count}" if other_count else lesion.sectors[0]


def format_size(lesion: LesionReading) -> str:
    return "–" if lesion.size_mm is None else f"{round(lesion.size_mm, 1):g}"


def format_volume(lesion: Lesion) -> str:
    return format_number(lesion["volume_ml"] if lesion.get("outlined", True) else None, 2)


def build_lesion_row(lesion: LesionReading, index_id: int | None) -> list[str]:
    probability = lesion.measured["probability"]
    if lesion.is_accepted:
        status = _("Target") if lesion.is_target else _("Accepted")
    else:
        status = _("Rejected") if lesion.is_rejected else _("Review")
    return [
        _("{id} index").format(id=lesion.id) if lesion.id == index_id else str(lesion.id),
        describe_sector(lesion),
        format_size(lesion),
        format_number(lesion.measured["adc_mean"], 0),
        "–" if probability is None else format_percent(probability),
        format_number(lesion.category.value, 0),
        status,
    ]


def format_category(lesion: LesionReading) -> str:
    is_readers = lesion.measured.get("source") == "reader"
    name = (_("Lesion {id} (yours)") if is_readers else _("Lesion {id}")).format(id=lesion.id)
    value, basis = lesion.category
    template = _("{name}: PI-RADS {value}, {basis}") if value else _("{name}: {basis}")
    return template.format(name=name, value=value, basis=basis or _("not scored"))


def describe_overall_category(reading: LiveReading) -> str:
    sentences = [
        _("Overall PI-RADS {pirads}.").format(pirads=reading.overall)
        if reading.overall
        else _("No overall category."),
        _("Index lesion {id}.").format(id=reading.index_id) if reading.index_id else "",
    ]
    return " ".join(filter(None, sentences))


def describe_status(reading: LiveReading, signature: Signature | None, *, is_signed: bool) -> str:
    """Return the overall category, and whether the read is signed or a draft."""
    sentences = [describe_overall_category(reading)]
    if not is_signed:
        sentences.append(
            _("A draft amendment, not signed.")
            if signature
            else _("Draft: exports say {draft}.").format(draft=DRAFT)
        )
    return " ".join([*sentences, signature.describe()] if signature else sentences)


def describe_read(reading: LiveReading) -> list[str]:
    """Return two lines for each reported lesion, then the rejected ids and the overall category."""
    lines = []
    for lesion in reading.kept:
        scores = {
            _("T2"): lesion.t2,
            _("DWI"): lesion.dwi,
            _("DCE"): lesion.dce,
            _("extension"): lesion.extension,
        }
        details = [
            _("{size} mm").format(size=format_size(lesion)) if lesion.size_mm else _("not measured"),
            *(f"{name} {score}" for name, score in scores.items() if score),
            _("biopsy target") if lesion.is_target else _("no biopsy target"),
        ]
        category = lesion.category.value
        lines += [
            _("Lesion {id}, {location}: {category}, in {sectors}").format(
                id=lesion.id,
                location=describe_location(lesion.measured),
                sectors=", ".join(lesion.sectors),
                category=_("PI-RADS {pirads}").format(pirads=category) if category else _("no category"),
            ),
            f"    {', '.join(details)}",
        ]
    lines = lines or [_("No lesion is reported.")]
    if rejected_ids := [str(lesion.id) for lesion in reading.lesions if lesion.is_rejected]:
        lines.append(_("Rejected: {ids}.").format(ids=", ".join(rejected_ids)))
    return [*lines, describe_overall_category(reading)]


def describe_study_entries(result: Result, entries: dict[str, str]) -> list[str]:
    """Return a line for each clinical value and study entry that is not blank."""
    labels = {"psa": _("PSA"), "age": _("Age"), "history": _("History")}
    lines = [f"{labels[name]}: {text}" for name, text in format_clinical(result).items() if text]
    for name, spec in STUDY_ENTRIES.items():
        if name not in ("reader", "index_lesion") and (text := entries.get(f"{STUDY}.{name}")):
            text = {str(key): label for key, label in spec.choices.items()}.get(text, text)
            unit = " mm" if name.endswith("_mm") else ""
            lines.append(f"{spec.label}: {textwrap.shorten(text, _MAX_ENTRY_LENGTH)}{unit}")
    return lines


def format_predictions(result: Result, lesion: Lesion | None, experimental: bool) -> str:
    """List the predictions for `lesion` and for the patient, each with its model's performance."""
    owners = [(_("Lesion {id}").format(id=lesion["id"]), lesion)] if lesion else []
    paragraphs = [
        f"{owner}. {prediction['label']}: {prediction['text']}\n"
        + " ".join(filter(None, [prediction.get("basis"), _get_performance(result, prediction["model"])]))
        for owner, holder in [*owners, (_("Patient"), result)]
        for prediction in holder["predictions"]
        if _is_experimental(result, prediction["model"]) == experimental
    ]
    return "\n\n".join(paragraphs)


def format_model_metrics(result: Result, experimental: bool) -> str:
    """List the performance of the models that no prediction cites, such as the segmentation networks."""
    holders = [result, *result["lesions"], *result["rejected_lesions"]]
    cited_models = {prediction["model"] for holder in holders for prediction in holder["predictions"]}
    return "\n".join(
        f"{name.capitalize()}: {model['performance']}"
        for name, model in result["models"].items()
        if name not in cited_models and model["experimental"] == experimental
    )


def format_technique(result: Result) -> str:
    verdicts = {True: _("met"), False: _("not met"), None: _("unknown")}
    line = _("{item}: {value} (PI-RADS v2.1: {recommended}; {verdict})")
    return "\n".join(line.format(**check, verdict=verdicts[check["met"]]) for check in result["technique"])


def format_label(result: Result, prediction: dict[str, Any]) -> str:
    """Return the label of a model's output, which says so if the model is experimental."""
    is_experimental = _is_experimental(result, prediction["model"])
    return _("{label} (experimental)").format(**prediction) if is_experimental else prediction["label"]


def build_findings_table(result: Result, reading: LiveReading) -> Rows:
    """Return a header and a row per lesion, with a column for every prediction that any lesion has."""
    if not reading.kept:
        return [[_("Outcome")], [result["summary"]]]

    texts = [
        {format_label(result, item): item["text"] for item in lesion.measured["predictions"]}
        for lesion in reading.kept
    ]
    fixed = [*get_lesion_columns(), _("Volume mL")]
    titles = [name for name in dict.fromkeys(name for item in texts for name in item) if name not in fixed]
    rows = [
        [
            *build_lesion_row(lesion, reading.index_id),
            format_volume(lesion.measured),
            *(item.get(name, "") for name in titles),
        ]
        for lesion, item in zip(reading.kept, texts, strict=True)
    ]
    return [[*fixed, *titles], *rows]


def read_features_table(files: dict[str, bytes]) -> Rows:
    """Return the rows of `features.csv`, header first; an empty list if it has no data rows."""
    rows = list(csv.reader(io.StringIO(files.get(layout.FEATURES, b"").decode("utf-8-sig"), newline="")))
    return rows if len(rows) > 1 else []


def transpose_features(table: Rows) -> Rows:
    """Transpose `table`: a row for each feature, a column for each region and sequence."""
    regions, sequences, *features = itertools.zip_longest(*table, fillvalue="")
    header = [f"{region}\n{sequence}" for region, sequence in zip(regions, sequences, strict=True)]
    rows = [[name.replace("_", " "), *map(_round_cell, values)] for name, *values in features if any(values)]
    return [[_("Feature"), *header[1:]], *rows]


def _round_cell(cell: str) -> str:
    try:
        return f"{float(cell):.4g}"
    except ValueError:
        return cell


def _get_performance(result: Result, model: str) -> str:
    return result["models"].get(model, {}).get("performance") or _("This model's accuracy is not known.")


def _is_experimental(result: Result, model: str) -> bool:
    return result["models"].get(model, {}).get("experimental", True)

"""The report's comparison with earlier studies: the changes, matched images and trends."""

from collections.abc import Iterator, Sequence

from pcadetect.contract import priors as texts
from pcadetect.export.context import ExportContext
from pcadetect.export.report.comparison_figures import draw_trends, render_matches
from pcadetect.export.report.document import Block, Facts, Figures, Paragraph, Section, Table
from pcadetect.findings.comparison import Change, Match, PriorComparison, StudySummary
from pcadetect.findings.priors import changes

_COLUMNS = ("diameter_mm", "volume_ml", "adc_mean", "pirads")
_EXCEEDS_MARK = "*"


def build_comparison_section(context: ExportContext) -> Section | None:
    if not (comparisons := context.result.priors):
        return None
    study = changes.summarise_study(context.result, context.reading)
    blocks: list[Block] = []
    if precise := format_precise(context):
        blocks.append(Paragraph(precise, "strong"))
    indices = dict.fromkeys((len(comparisons) - 1, 0))
    for index in indices:
        blocks += _describe_prior(context, index, study)
    blocks.append(Paragraph(_describe_repeatability(study), "note"))
    if figures := [figure for index in indices for figure in render_matches(context, index)]:
        blocks.append(Figures(figures, column_count=4))
    if figures := draw_trends(comparisons, study):
        blocks.append(Figures(figures, column_count=4))
    return Section("Comparison with earlier studies", blocks)


def format_precise(context: ExportContext) -> str:
    score = context.reading.findings.precise
    return f"PRECISE v2 score {score}: {texts.PRECISE_SCORES[score]}." if score else ""


def summarise_comparison(context: ExportContext) -> str:
    """Return the comparison for the impression. Whether a change is growth is left to the reader."""
    sentences = [format_precise(context)]
    if context.result.priors:
        latest = context.result.priors[-1]
        clauses = [_summarise_match(match, context.result.priors) for match in latest.matches]
        outcome = "; ".join(clauses) or "no lesion to match"
        caveats = [] if latest.is_identity_verified else ["identity vouched for by the user"]
        caveats += [] if latest.revision else ["never signed"]
        caveats += ["registration failed"] if latest.registration.problem else []
        details = ", ".join([_describe_date(context, latest), *caveats])
        sentences.append(f"Compared with the previous study ({details}): {outcome}.")
        if any(match.changes and match.changes["volume_ml"].repeatability for match in latest.matches):
            sentences.append("The volumes depend on both outlines, which can mimic or hide growth.")
        if not context.result.signed_off and any(item.status == "no_longer_seen" for item in latest.matches):
            sentences.append("The detector can miss a lesion that is still there, so check the prior's site.")
    return " ".join(filter(None, sentences))


def _summarise_match(match: Match, comparisons: Sequence[PriorComparison]) -> str:
    """Describe a `match` with the last of `comparisons`."""
    name, status = _name_lesions(match).lower(), texts.MATCH_STATUSES[match.status]
    if not match.ids:
        lesion = next(lesion for lesion in comparisons[-1].study.lesions if lesion.id in match.prior_ids)
        category = f", PI-RADS {lesion.pirads}" if lesion.pirads else ""
        return f"{name} ({lesion.sector}{category}) {status}"
    if not match.prior_ids:
        for index, comparison in enumerate(comparisons):
            if any(older.prior_ids and match.ids[0] in older.ids for older in comparison.matches):
                return f"{name} {status}, but seen at {texts.format_prior_role(index, len(comparisons))}"
        return f"{name} {status}"
    volume = match.changes["volume_ml"]
    if volume.exceeds_repeatability is None:
        return f"{name} {status}"
    relation = "beyond" if volume.exceeds_repeatability else "within"
    return f"{name} {status}, {_format_values('volume_ml', volume)} ({relation} repeatability)"


def _describe_date(context: ExportContext, comparison: PriorComparison) -> str:
    identity, interval = (
        context.identity.priors.get(comparison.key),
        texts.format_interval(comparison.interval_days),
    )
    return f"{identity.date}, {interval}" if identity and identity.date else interval


def _describe_prior(context: ExportContext, index: int, study: StudySummary) -> Iterator[Block]:
    comparison = context.result.priors[index]
    role, registration = texts.format_prior_role(index, len(context.result.priors)), comparison.registration
    facts = [_describe_date(context, comparison)]
    facts.append(f"signed revision {comparison.revision}" if comparison.revision else "never signed")
    facts += [f"PRECISE {comparison.study.precise}"] if comparison.study.precise else []
    yield Paragraph(f"Against the {role} ({', '.join(facts)})", "strong")
    if not comparison.is_identity_verified:
        yield Paragraph(
            "Its identity could not be checked. The user vouches that it is this patient's.", "caution"
        )
    if registration.problem:
        cause = texts.REGISTRATION_PROBLEMS[registration.problem]
        yield Paragraph(f"Registration failed: {cause}. Only the reader's matches are shown.", "caution")
    pairs = {
        texts.QUANTITIES[name][0]: _format_change(name, change) for name, change in comparison.changes.items()
    }
    if not registration.problem:
        pairs["Registration"] = f"gland Dice {registration.dice:.2f}"
    yield Facts(pairs, "row")
    if comparison.matches:
        headings = ["Lesion", f"Match in {role}", *(texts.QUANTITIES[name][0] for name in _COLUMNS)]
        yield Table(headings, [_build_row(match, comparison.study, study) for match in comparison.matches])
    if not registration.problem and any(match.status == "undetermined" for match in comparison.matches):
        cause = _describe_unmatched_cause(role, comparison.study, study)
        yield Paragraph(f"“Not matched” is neither new nor resolved: {cause}.", "note")


def _describe_unmatched_cause(role: str, prior: StudySummary, current: StudySummary) -> str:
    if prior.is_fully_assessed and current.is_fully_assessed:
        return "the site lies outside the other study's images"
    if prior.is_fully_assessed or current.is_fully_assessed:
        return f"{'this study' if prior.is_fully_assessed else f'the {role}'} was not fully assessed"
    return "neither study was fully assessed"


def _name_lesions(match: Match) -> str:
    ids = match.ids or match.prior_ids
    name = f"lesion{'s' if len(ids) > 1 else ''} {' and '.join(map(str, ids))}"
    return name.capitalize() if match.ids else f"Prior {name}"


def _build_row(match: Match, prior: StudySummary, current: StudySummary) -> list[str]:
    status = texts.MATCH_STATUSES[match.status]
    if match.ids and match.prior_ids:
        status += f" from prior {' and '.join(map(str, match.prior_ids))}"
        cells = [_format_change(name, match.changes[name]) for name in _COLUMNS]
        if caliper := match.changes.get("caliper_mm"):
            cells[0] += f"; caliper {_format_change('caliper_mm', caliper)}"
    else:
        values = changes.combine_lesions(current if match.ids else prior, match.ids or match.prior_ids)
        prefix = "" if match.ids else "was "
        cells = [
            (prefix if values[name] else "") + texts.format_quantity(name, values[name]) for name in _COLUMNS
        ]
    name = _name_lesions(match)
    if not match.ids:
        name += f", {next(lesion.sector for lesion in prior.lesions if lesion.id in match.prior_ids)}"
    return [name, f"{status} (reader)" if match.source == "reader" else status, *cells]


def _format_values(name: str, change: Change) -> str:
    before = texts.format_quantity(name, change.before).split()[0]
    return f"{before} → {texts.format_quantity(name, change.after)}"


def _format_change(name: str, change: Change) -> str:
    if change.before is None and change.after is None:
        return texts.format_quantity(name, None)
    text = _format_values(name, change)
    if name == "pirads" or change.before is None or change.after is None:
        return text
    mark = _EXCEEDS_MARK if change.exceeds_repeatability else ""
    difference = texts.format_difference(name, change.before, change.after).replace(" ", "\N{NO-BREAK SPACE}")
    return f"{text} ({difference}{mark})"


def _describe_repeatability(study: StudySummary) -> str:
    repeatability = changes.load_repeatability()
    limits = [
        f"{texts.QUANTITIES[name][0].lower().replace('adc', 'ADC')} {texts.format_repeatability(name, limit)}"
        for name, limit in repeatability.limits.items()
        if name != "probability"
    ]
    text = (
        f"{_EXCEEDS_MARK} Beyond the limit of repeatability: {', '.join(limits)}. A lesion's volume must "
        f"also change by more than a sphere's does with {changes.MIN_DIAMETER_CHANGE_MM:g} mm of diameter. "
        "These limits come from the "
        f"models' outlines in repeated scans of only {repeatability.patient_count} patients, in whom "
        f"{repeatability.unmatched_count} of {repeatability.lesion_count} detected lesions were found in one "
        "scan only. Expect more between visits, scanners and readers: a smaller change can be noise, and a "
        "larger one does not prove progression. PSA and calipers were not measured twice."
    )
    if not study.model_sha256.items() <= repeatability.model_sha256.items():
        text += " The limits were measured with other models than this study's."
    return text

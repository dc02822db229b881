"""The categories that follow from the entries as they stand, by the contract's rules and with no worker."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from pcadetect.contract import pirads
from pcadetect.contract.sectors import parse_sector
from pcadetect.contract.targets import is_biopsy_target

from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.entries import ACCEPTED, INDEX_LESION, STUDY, YES, read_entries


@dataclass
class LesionReading:
    """A measured lesion with the reader's entries. It implements `pirads.LesionScores`."""

    measured: dict[str, Any]
    t2: Any
    dwi: Any
    dce: Any
    extension: Any
    sectors: list[str]
    size_mm: float | None
    is_accepted: bool
    is_rejected: bool
    category: pirads.Category = pirads.Category(None, "")  # noqa: RUF009  A named tuple is immutable.
    is_target: bool = False

    @property
    def id(self) -> int:
        return self.measured["id"]

    @property
    def is_decided(self) -> bool:
        return self.is_accepted or self.is_rejected


@dataclass
class LiveReading:
    lesions: list[LesionReading]
    """By id, so that no row moves while the reader works."""
    overall: int | None
    index_id: int | None

    @property
    def kept(self) -> list[LesionReading]:
        return [lesion for lesion in self.lesions if not lesion.is_rejected]

    def find_lesion(self, lesion_id: int | None) -> LesionReading | None:
        return next((lesion for lesion in self.lesions if lesion.id == lesion_id), None)

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> Self:
        """Without a changed entry the stored categories stand, so no new rule alters a signed read."""
        entries, result = analysis.get_entries(), analysis.visible_result
        lesions = [
            _read_lesion(lesion, entries, lesion["id"] in analysis.state.rejected)
            for lesion in sorted(analysis.get_lesions(), key=lambda lesion: lesion["id"])
        ]
        reading = cls(lesions, result.get("pirads"), result.get("index_lesion"))
        is_measured = analysis.state.rejected == analysis.get_measured_rejections() and read_entries(
            analysis.files
        ) == {key: text for key, text in entries.items() if text}
        for lesion in lesions:
            if is_measured:
                stored = lesion.measured
                lesion.category = pirads.Category(stored.get("pirads"), stored.get("pirads_basis", ""))
            choice = entries.get(f"{lesion.id}.target")
            lesion.is_target = not lesion.is_rejected and is_biopsy_target(
                lesion.category.value, choice == YES if choice else None
            )
        if not is_measured:
            reading._apply_study_rules(entries)
        return reading

    def _apply_study_rules(self, entries: dict[str, str]) -> None:
        study_category = _parse_score(entries.get(f"{STUDY}.pirads"))
        categories = [
            lesion.category.value
            for lesion in self.kept
            if lesion.category.value or lesion.is_accepted or not study_category
        ]
        self.overall = pirads.compute_overall_category(categories, study_category)
        ranks = {
            lesion.id: pirads.IndexRank(
                lesion.category.value or 0, lesion.extension == "present", lesion.size_mm or 0
            )
            for lesion in self.kept
        }
        self.index_id = pirads.select_index_lesion(ranks, _parse_score(entries.get(INDEX_LESION)))


def _read_lesion(measured: dict[str, Any], entries: dict[str, str], is_rejected: bool) -> LesionReading:
    def get_entry(name: str) -> Any:
        return entries.get(f"{measured['id']}.{name}") or None

    # Text that cannot be parsed yet counts as blank here. The next measurement names it.
    reader_sectors, caliper_mm = [], None
    with suppress(ValueError):
        texts = (get_entry("sectors") or "").replace(";", ",").split(",")
        reader_sectors = list(dict.fromkeys(parse_sector(text) for text in texts if text.strip()))
    with suppress(ValueError):
        caliper_mm = float((get_entry("caliper_mm") or "").lower().removesuffix("mm").replace(",", "."))
    diameter_mm = max(measured["diameter_mm"], measured.get("craniocaudal_mm") or 0)
    lesion = LesionReading(
        measured,
        t2=_parse_score(get_entry("t2")),
        dwi=_parse_score(get_entry("dwi")),
        dce=get_entry("dce"),
        extension=get_entry("extension"),
        sectors=reader_sectors or measured.get("sectors", []),
        size_mm=caliper_mm or (diameter_mm if measured.get("outlined", True) else None),
        is_accepted=bool(get_entry(ACCEPTED)),
        is_rejected=is_rejected,
    )
    zone = get_entry("zone")
    if not zone and lesion.sectors:
        zone = pirads.infer_zone(lesion.sectors[0], measured["zone"], is_reader_sector=bool(reader_sectors))
    lesion.category = pirads.compute_category(lesion, zone)
    return lesion


def _parse_score(text: str | None) -> Any:
    return int(text) if text and text.isdecimal() else text or None

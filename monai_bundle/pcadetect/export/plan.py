"""The biopsy plan: the name and the colour that each lesion has in every export."""

from typing import NamedTuple

from pcadetect.contract.targets import NON_TARGET_COLOUR, Rgb, format_target_name, get_target_colour
from pcadetect.export.context import ExportContext
from pcadetect.findings.result import Lesion


class Region(NamedTuple):
    lesion: Lesion
    name: str
    """At most 64 characters, the limit of a DICOM label."""
    colour: Rgb


def list_regions(context: ExportContext) -> list[Region]:
    """Return every exported lesion, in the report's order."""
    regions, target_count = [], 0
    for lesion in context.lesions:
        name = context.result.mark_if_draft(
            format_target_name(lesion.id, lesion.side, lesion.sectors, lesion.pirads)
        )
        if lesion.target:
            regions.append(Region(lesion, name, get_target_colour(target_count)))
            target_count += 1
        else:
            regions.append(Region(lesion, f"{name} (not a target)", NON_TARGET_COLOUR))
    return regions


def list_targets(context: ExportContext) -> list[Region]:
    return [region for region in list_regions(context) if region.lesion.target]

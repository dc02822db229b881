"""Formats the package's notices with the panel's controls in place of command-line options."""

from typing import Any

from pcadetect.contract.notices import Notice
from slicer.i18n import tr as _


def format_notice(fields: dict[str, Any]) -> str:
    """`fields` is a serialised `Notice`, from the worker or from `result.json`."""
    return Notice(**fields).format_text(get_panel_phrases())


def get_panel_phrases() -> dict[str, str]:
    """Return the panel's wording for each key of the contract's `COMMAND_LINE_PHRASES`."""
    series_controls = {
        "study_uid": _("Study UID"),
        "t2_series": _("T2 series"),
        "adc_series": _("ADC series"),
        "hbv_series": _("High-b series"),
        "dwi_series": _("Multi-b series"),
        "high_b": _("High b-value"),
        "inspect": _("List series"),
    }
    template = _("“{control}” under Series choice")
    return {key: template.format(control=label) for key, label in series_controls.items()} | {
        "experimental": _("“Put experimental predictions in the report” under Settings"),
        "reader": _("under “Reader”"),
        "pirads": _("under “Overall”"),
        "amend": _("enter them under “Reader” and “Reason”"),
        "volume_files": _("as volumes in the scene"),
        "overwrite": _("Analyse (for a result that you opened, with `pcadetect run --overwrite`)"),
        "or_surfaces": "",
        "or_zones": _(", or give its zones yourself"),
        "lesion_entry": _("Lesion "),
        "correct_point": _("Move it, or press Remove points."),
        "select_model": _(
            "Under Settings, press “Apply to this result”: it takes the own models listed there, and the "
            "shipped ones for the rest."
        ),
    }

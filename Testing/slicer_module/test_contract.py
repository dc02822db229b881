"""The panel's use of the rules and texts in `pcadetect.contract`."""

from dataclasses import asdict
from typing import get_args

import pytest
from pcadetect.contract.display import DISCLAIMER
from pcadetect.contract.error_texts import COMMAND_LINE_PHRASES
from pcadetect.contract.notices import TEMPLATES, create_notice
from pcadetect.request import History
from slicer_module.extension_files import ROOT


def test_the_panel_words_every_option_that_a_template_names(host):
    from PcaDetection.backend.notices import get_panel_phrases

    assert get_panel_phrases().keys() == COMMAND_LINE_PHRASES.keys()
    assert [code for code, template in TEMPLATES.items() if "--" in template] == []


def test_a_warning_names_the_panels_control_and_one_without_a_known_code_keeps_its_text(host):
    from PcaDetection.views.formatting import format_warnings

    notices = [asdict(create_notice("high_b_assumed", b=1400)), {"code": "of_a_later_version"}]
    lines = format_warnings({"warnings": ["--high-b", "Second.", "Third."], "notices": notices}).splitlines()
    assert lines[0].endswith("give it with “High b-value” under Series choice.")
    assert lines[1:] == ["• Second.", "• Third."]
    assert format_warnings({"warnings": ["Stored."]}) == "• Stored."


@pytest.mark.parametrize(
    ("probability", "expected"), [(0.001, "1%"), (0.5, "50%"), (0.999, "99%"), (None, "–")]
)
def test_a_probability_is_never_shown_as_certain(host, probability, expected):
    from PcaDetection.views.formatting import build_lesion_row
    from PcaDetection.views.live_reading import LesionReading

    lesion = {"id": 1, "side": "left", "zone": "PZ", "diameter_mm": 9, "volume_ml": 0.4, "adc_mean": 700}
    reading = LesionReading(
        lesion | {"probability": probability}, None, None, None, None, [], 9, False, False
    )
    assert build_lesion_row(reading, None)[4] == expected


def test_the_panel_labels_every_history_and_shows_the_packages_disclaimer(host):
    from PcaDetection.mrml.clinical_fields import get_history_labels

    assert list(get_history_labels()) == ["", *get_args(History)]
    assert f"<string>{DISCLAIMER}</string>" in (ROOT / "Resources/UI/PcaDetection.ui").read_text(
        encoding="utf-8"
    )

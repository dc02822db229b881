"""A note, warning or error as a code with parameters. Logic reads the code; the text is only for display.

To add a code, add its template to a table of one of the `*_texts` modules. The table sets its severity.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pcadetect.contract import error_texts, imaging_texts, prior_texts, stage_texts

type Severity = Literal["info", "warning", "error"]
type Parameter = str | int | float

PLAIN_TEXT = "text"
"""The code of a message that has no code of its own. Its one parameter is `text`."""

_TABLES: list[tuple[Severity, dict[str, str]]] = [
    ("info", imaging_texts.NOTES | prior_texts.NOTES | stage_texts.NOTES),
    (
        "warning",
        imaging_texts.WARNINGS | prior_texts.WARNINGS | stage_texts.WARNINGS | {PLAIN_TEXT: "{text}"},
    ),
    ("error", error_texts.ERRORS | prior_texts.ERRORS),
]
TEMPLATES = {code: template for _, table in _TABLES for code, template in table.items()}
_SEVERITIES = {code: severity for severity, table in _TABLES for code in table}


@dataclass(frozen=True)
class Notice:
    """Serialisable as it is, by `dataclasses.asdict` or as a pydantic field."""

    code: str
    severity: Severity
    parameters: dict[str, Parameter]

    def format_text(self, phrases: Mapping[str, str] = error_texts.COMMAND_LINE_PHRASES) -> str:
        """Fill in the code's template. `phrases` words each `{phrase[key]}` for one user interface.

        `{option}` is the phrase that the parameter `option_key` selects. A phrase is a template too.
        """
        template = TEMPLATES[self.code]
        option = phrases.get(str(self.parameters.get("option_key")))
        used_phrases = {
            key: phrase.format(**self.parameters) for key, phrase in phrases.items() if f"[{key}]" in template
        }
        return template.format(phrase=used_phrases, option=option, **self.parameters)


def create_notice(code: str, **parameters: Parameter) -> Notice:
    """Return the notice `code`, with the severity of its table. `parameters` fill in its template."""
    return Notice(code, _SEVERITIES[code], parameters)

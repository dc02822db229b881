"""`report.pdf`, typeset by Typst. The content is passed as JSON, so no text can act as markup."""

import json
from datetime import date, datetime, time
from functools import cache
from pathlib import Path
from typing import Any, cast

import typst

from pcadetect.export.report.document import Figure, Report
from pcadetect.filesystem.temporary import create_temporary_directory


def render_pdf(report: Report, signed_at: datetime | None) -> tuple[bytes, bool]:
    """Return the PDF, and whether every character could be drawn. If so, it is PDF/A."""
    files = {"main.typ": Path(__file__).with_name("report.typ").read_bytes()}

    def encode_node(node: Any) -> dict[str, Any]:
        if not isinstance(node, Figure):
            return vars(node) | {"kind": getattr(node, "kind", None)}
        name = f"{len(files)}.{node.media_type.removeprefix('image/').removesuffix('+xml')}"
        files[name] = node.data
        return {"caption": node.caption, "file": name}

    # The text identifies the patient, so it is never written to a temporary file.
    inputs = {"report": json.dumps(report, default=encode_node)}
    # A draft is dated to the day, so that an update that changes nothing writes the same bytes.
    timestamp = int((signed_at or datetime.combine(date.today(), time(12))).timestamp())
    with create_temporary_directory() as directory:
        for name, data in files.items():
            Path(directory, name).write_bytes(data)
        compiler = typst.Compiler(Path(directory, "main.typ"), font_paths=_load_fonts(), sys_inputs=inputs)
        try:
            return cast(bytes, compiler.compile(pdf_standards=["a-2b"], timestamp=timestamp)), True
        except typst.TypstError:  # PDF/A refuses a character that no font has.
            return cast(bytes, compiler.compile(timestamp=timestamp)), False


@cache
def _load_fonts() -> typst.Fonts:
    """Load Typst's embedded font, and the system fonts as fallbacks for other scripts."""
    return typst.Fonts()

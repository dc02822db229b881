"""The report's content model. The PDF, the HTML, `report.txt` and the SR only lay it out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class Paragraph:
    kind: ClassVar = "paragraph"
    text: str
    style: Literal["normal", "strong", "note", "caution"] = "normal"


@dataclass(frozen=True)
class Facts:
    """Display values, by label."""

    kind: ClassVar = "facts"
    pairs: Mapping[str, str]
    layout: Literal["list", "row", "columns"] = "list"


@dataclass(frozen=True)
class Table:
    kind: ClassVar = "table"
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    row_colours: Sequence[str] = ()
    """For each row, the background of its cell in `coloured_column`, as `#rrggbb`."""
    coloured_column: int = 0


@dataclass(frozen=True)
class Figure:
    caption: str
    data: bytes
    """A JPEG, PNG or SVG file."""

    @property
    def media_type(self) -> str:
        return {b"\xff": "image/jpeg", b"\x89": "image/png", b"<": "image/svg+xml"}[self.data[:1]]


@dataclass(frozen=True)
class Figures:
    """A grid of images that spans the page. Text formats omit it, so no fact may appear only here."""

    kind: ClassVar = "figures"
    figures: Sequence[Figure]
    column_count: int = 3


type Block = Paragraph | Facts | Table | Figures


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    role: Literal["history", "impression", "recommendation", "finding", "comment"] = "finding"
    """The concept name of its text item in the SR."""
    keep_together: bool = False
    """It is never split across pages, so it must fit on one."""


@dataclass(frozen=True)
class Report:
    title: str
    is_draft: bool
    patient: str
    """The running header."""
    disclaimer: str
    header: Sequence[Block]
    summary: list[Section]
    """Page 1. `details` and `appendix` each start a new page."""
    details: list[Section]
    appendix: list[Section]

    @property
    def sections(self) -> list[Section]:
        return [*self.summary, *self.details, *self.appendix]

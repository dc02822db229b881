"""The report as plain text, for `report.txt` and the SR. Nothing is aligned, so any font will do."""

from collections.abc import Iterator, Sequence

from pcadetect.export.report.document import Block, Facts, Paragraph, Report, Table


def render_text(report: Report) -> str:
    parts = [f"{report.title}\n{report.disclaimer}\n{render_blocks(report.header)}"]
    parts += [
        f"== {section.title} ==\n{text}"
        for section in report.sections
        if (text := render_blocks(section.blocks))
    ]
    return "\n\n".join(parts) + "\n"


def render_blocks(blocks: Sequence[Block]) -> str:
    """Return a line for each paragraph, fact and table row. Figures are omitted."""
    return "\n".join(line for block in blocks for line in _generate_lines(block))


def _generate_lines(block: Block) -> Iterator[str]:
    match block:
        case Paragraph():
            yield block.text
        case Facts():
            yield from (f"{label}: {value}" for label, value in block.pairs.items())
        case Table():
            for row in block.rows:
                cells = zip(block.headings, row, strict=True)
                yield "; ".join(f"{heading}: {cell}" if heading else cell for heading, cell in cells if cell)

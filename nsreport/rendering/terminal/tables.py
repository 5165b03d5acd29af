"""A section's table, in aligned columns."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nsreport.rendering.sections.section import Bar, Cell, Section
from nsreport.rendering.text import plain

_NEVER_WRAPS = 1_000_000


def table_lines(section: Section) -> list[str]:
    if not section.rows:
        return []
    table = Table(box=None, pad_edge=False)
    for column in section.columns:
        table.add_column(Text(column.title), justify="right" if column.numeric else "left", no_wrap=True)
    for row in section.rows:
        table.add_row(*(Text(_cell(cell)) for cell in row))
    lines = Console(width=_NEVER_WRAPS, height=1).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _cell(cell: Cell) -> str:
    return f"{cell.letters} {cell.label}" if isinstance(cell, Bar) else plain(cell)

"""What templates are given: sentences and tables that every format can show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nsreport.wording import clip


@dataclass(frozen=True)
class Bar:
    """A table cell that draws a fraction beside its label."""

    fraction: float
    label: str
    second: float = 0
    """Another fraction, which is drawn after the first."""

    @property
    def length(self) -> float:
        return min(max(self.fraction, 0), 1)

    @property
    def end(self) -> float:
        return min(self.length + max(self.second, 0), 1)

    @property
    def letters(self) -> str:
        return ("█" * round(10 * self.length)).ljust(round(10 * self.end), "▒").ljust(10, "░")


Cell = str | Bar


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = False


@dataclass(frozen=True)
class Section:
    """Only `advice` is Markdown, and it never comes from a report."""

    title: str
    paragraphs: Sequence[str] = ()
    bullets: Sequence[str] = ()
    columns: Sequence[Column] = ()
    rows: Sequence[Sequence[Cell]] = ()
    block: str = ""
    footnote: str = ""
    badge: str = ""
    advice: str = ""
    omitted: int = 0

    @property
    def is_wide(self) -> bool:
        """Too wide for a phone, where its rows are stacked."""
        titles = [column.title for column in self.columns]
        return sum(max(len(str(row[at])) for row in [*self.rows, titles]) for at in range(len(titles))) > 40

    @property
    def after_gist(self) -> "Section":
        """A comment shows the title and the first paragraph, and folds this."""
        return replace(self, paragraphs=self.paragraphs[1:], badge="")

    def labelled(self, row: Sequence[Cell]) -> list[tuple[Column, Cell]]:
        return list(zip(self.columns, row, strict=True))

    def cut(self, most: int | None) -> "Section":
        """With at most so many rows or bullets. The ones that matter most come first."""
        if most is None:
            return self
        omitted = self.omitted + len(self.rows[most:]) + len(self.bullets[most:])
        return replace(
            self,
            rows=self.rows[:most],
            bullets=self.bullets[:most],
            block=clip(self.block, 300 * (most + 1)),
            omitted=omitted,
        )


def figure(title: str) -> Column:
    return Column(title, numeric=True)


def table(
    title: str, columns: Sequence[Column | str], rows: Sequence[Sequence[Cell]], footnote: str = ""
) -> list[Section]:
    """One section, without the columns that are empty throughout; none if there are no rows."""
    if not rows:
        return []
    kept = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    headings = [Column(column) if isinstance(column, str) else column for column in columns]
    return [
        Section(
            title,
            columns=[headings[index] for index in kept],
            rows=[[row[index] for index in kept] for row in rows],
            footnote=footnote,
        )
    ]


def listing(title: str, bullets: Sequence[str]) -> list[Section]:
    return [Section(title, bullets=bullets)] if bullets else []


def cut_all(sections: Sequence[Section], most: int | None) -> list[Section]:
    return [section.cut(most) for section in sections]

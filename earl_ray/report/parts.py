"""What a report is made of. All text here is plain, and each format escapes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure


class Entry(NamedTuple):
    """One field of a table."""

    text: str
    bold: bool = False
    aside: str = ""  # in small print after the text


@dataclass(frozen=True)
class Table:
    """A table on the page, which is also written as Markdown, CSV and LaTeX. `note` is its caption."""

    name: str  # of its files
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Entry]]
    note: str = ""
    # The CSV file's content, where the rows round their numbers or hold several in one entry.
    data: pd.DataFrame | None = None
    # The rows that have a rule above them.
    rules: frozenset[int] = frozenset()
    # Whether the page shows only its title until it is clicked.
    folded: bool = False

    @property
    def entries(self) -> list[list[Entry]]:
        """The rows, with each plain string as an `Entry`."""
        return [[Entry(each) if isinstance(each, str) else each for each in row] for row in self.rows]


@dataclass(frozen=True)
class Plot:
    """A figure on the page, which is also written as PNG and PDF. `note` is its caption."""

    name: str  # of its files
    title: str
    figure: Figure
    note: str = ""


@dataclass(frozen=True)
class Section:
    """A string is a paragraph. A section without parts is left out."""

    title: str
    parts: Iterable[str | Table | Plot]

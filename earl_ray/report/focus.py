"""The few cells whose details are read and plotted, however large the store."""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from earl_ray.report.canvas import COLOURS
from earl_ray.report.names import Names
from earl_ray.report.panels import MOST_PANELS
from earl_ray.results.grid import Grid
from earl_ray.results.summary import Cell

# More seeds hardly change a mean curve, and each has its own files to read.
_MOST_SEEDS = 10
# Rivals share panels only within these limits. More lines cannot be told apart, and more panels get too narrow.
_MOST_LINES = 8
_MOST_SHARED_PANELS = 4


class Series(NamedTuple):
    """A cell as one line or point of a shared panel."""

    cell: str  # its name in `Focus.cells`
    label: str  # in the legend
    look: int  # chooses its colour and marker


class Focus:
    """`cells` holds the chosen cells by their names, `heading` names their slice, and `note` says what is left out."""

    def __init__(self, grid: Grid, names: Names) -> None:
        self._results = grid.results
        self._frames: dict[tuple[str, int], dict[str, pd.DataFrame]] = {}
        cells = finished = _finished(grid.cells)
        axes, fixed, notes = grid.axes, {}, []
        if len(finished) > MOST_PANELS:
            blocks = {key: _finished(block) for key, block in grid.blocks(grid.terms).items()}
            # Of equally full blocks the last, which has the most noise and the largest buffer.
            key = max(reversed(blocks), key=lambda key: len(blocks[key]))
            cells, axes = blocks[key][:MOST_PANELS], grid.variant
            fixed = dict(zip(grid.terms, key, strict=True))
            where = f", at {names.describe(fixed)}" if fixed else ""
            notes.append(f"These figures show {len(cells)} of {len(finished):,} cells{where}. --only chooses others.")
        if any(cell.count("finished") > _MOST_SEEDS for cell in cells):
            notes.append(f"Curves and matrices are means over a cell's first {_MOST_SEEDS} seeds.")
        self.note = " ".join(notes)
        self.heading = names.slice(fixed)
        self.cells: dict[str, Cell] = {names.cell(cell, axes): cell for cell in cells}
        self._rivals = {} if fixed else _rivals(grid, names, self.cells)

    def shared_panels(self, cells: Collection[str]) -> dict[str, list[Series]]:
        """How these cells share panels, by the panels' titles. It is empty if they are too many to share.

        A few cells share one panel. Otherwise the rivals on each problem and budget share one.
        """
        if len(cells) <= len(COLOURS):
            return {"": [Series(name, name, index) for index, name in enumerate(cells)]}
        panels = {title: [each for each in rivals if each.cell in cells] for title, rivals in self._rivals.items()}
        return {title: rivals for title, rivals in panels.items() if rivals}

    def details(self, table: str, *columns: str, seeds: int = _MOST_SEEDS) -> dict[str, pd.DataFrame]:
        """A table's rows for each cell that has values in all these columns, by the cell's name."""
        if (table, seeds) not in self._frames:
            self._frames[table, seeds] = {name: self._read(table, cell, seeds) for name, cell in self.cells.items()}
        return {
            name: frame
            for name, frame in self._frames[table, seeds].items()
            if len(frame) and all(column in frame and frame[column].notna().any() for column in columns)
        }

    def _read(self, table: str, cell: Cell, seeds: int) -> pd.DataFrame:
        rows = sorted(cell.measured("seed"), key=lambda row: row["seed"])[:seeds]
        return self._results.details(table, (row["trial_id"] for row in rows))


def _rivals(grid: Grid, names: Names, cells: dict[str, Cell]) -> dict[str, list[Series]]:
    """The cells by their problem and budget, if they fit a few panels. A method looks the same in each."""
    name_of = {cell: name for name, cell in cells.items()}
    blocks = {key: [cell for cell in block if cell in name_of] for key, block in grid.blocks(grid.terms).items()}
    labels = {cell: names.cell(cell, grid.variant) for block in blocks.values() for cell in block}
    looks = list(dict.fromkeys(labels.values()))
    if len(blocks) > _MOST_SHARED_PANELS or len(looks) > _MOST_LINES:
        return {}
    return {
        names.title(dict(zip(grid.terms, key, strict=True))): [
            Series(name_of[cell], labels[cell], looks.index(labels[cell])) for cell in block
        ]
        for key, block in blocks.items()
    }


def _finished(cells: list[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.count("finished")]

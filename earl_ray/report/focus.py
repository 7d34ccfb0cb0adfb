"""The few cells whose details are read and plotted, however large the store."""

import pandas as pd

from earl_ray.report.names import Names
from earl_ray.report.panels import MOST_PANELS
from earl_ray.results.grid import Grid
from earl_ray.results.summary import Cell

# More seeds hardly change a mean curve, and each has its own files to read.
_MOST_SEEDS = 10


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


def _finished(cells: list[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.count("finished")]

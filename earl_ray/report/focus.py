"""The few cells whose details are read and plotted, however large the store."""

import pandas as pd

from earl_ray.report.canvas import MOST_PANELS
from earl_ray.results.grid import Grid
from earl_ray.results.summary import Cell
from earl_ray.results.words import label

_MOST_SEEDS = 10


class Focus:
    def __init__(self, grid: Grid) -> None:
        self._results = grid.results
        self._frames: dict[tuple[str, int], dict[str, pd.DataFrame]] = {}
        cells = finished = [cell for cell in grid.cells if cell.count("finished")]
        names, self.note = grid.axes, ""
        if len(finished) > MOST_PANELS:
            held = [*grid.problem, *grid.budget]
            blocks = {
                key: [cell for cell in block if cell.count("finished")] for key, block in grid.blocks(held).items()
            }
            # Of equally full blocks the last, which has the most noise and the largest buffer.
            key = max(reversed(blocks), key=lambda key: len(blocks[key]))
            cells, names = blocks[key][:MOST_PANELS], grid.variant
            where = f", at {label(held, key)}" if held else ""
            self.note = f"These figures show {len(cells)} of {len(finished):,} cells{where}. --only chooses others. "
        if any(cell.count("finished") > _MOST_SEEDS for cell in cells):
            self.note += f"Curves and matrices are means over a cell's first {_MOST_SEEDS} seeds."
        self.cells: dict[str, Cell] = {grid.label(cell, names): cell for cell in cells}

    def details(self, table: str, *columns: str, seeds: int = _MOST_SEEDS) -> dict[str, pd.DataFrame]:
        """A table's rows for each cell that has values in all these columns, by the cell's label."""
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

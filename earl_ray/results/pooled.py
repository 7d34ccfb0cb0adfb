"""A DataFrame with a row for each cell."""

import pandas as pd

from earl_ray.results.grid import Grid
from earl_ray.results.load import Results
from earl_ray.results.schema import Row
from earl_ray.results.summary import Cell, stored_value

_MEASURES = ("faa", "ff", "purity", "faa_task_il", "mean_purity", "realised_noise_rate", "train_seconds")
ESTIMATES = ("estimated_purity", "estimated_noise_rate")


def summarise(results: Results) -> pd.DataFrame:
    """The final trials pooled over seeds: axes, counts, each measure's mean and sd, then other settings that vary."""
    return summary_frame(Grid(results))


def summary_frame(grid: Grid) -> pd.DataFrame:
    measures = [*_MEASURES, *(name for name in ESTIMATES if any(cell.measured(name) for cell in grid.cells))]
    others = [name for name in grid.off_axis if len({stored_value(cell.rows[0], name) for cell in grid.cells}) > 1]
    if any(row.get("noisy_test_labels") for cell in grid.cells for row in cell.rows):
        others.append("noisy_test_labels")
    spreads = [column for name in measures for column in (name, f"{name}_sd")]
    frame = pd.DataFrame(
        [_row(cell, [*grid.axes, *others], measures) for cell in grid.cells],
        columns=[*grid.axes, "seeds", "diverged", "failed", *spreads, *others],
    )
    return frame.astype(dict.fromkeys(spreads, float))


def _row(cell: Cell, settings: list[str], measures: list[str]) -> Row:
    row = {name: stored_value(cell.rows[0], name) for name in settings}
    row |= {"seeds": cell.count("finished"), "diverged": cell.count("diverged"), "failed": cell.count("failed")}
    for name in measures:
        row[name], row[f"{name}_sd"] = cell.mean_and_sd(name)
    return row

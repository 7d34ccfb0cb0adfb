"""A DataFrame with a row for each cell."""

import pandas as pd

from earl_ray.results.columns import stored_value
from earl_ray.results.grid import Grid, grid_with_warning
from earl_ray.results.load import Results
from earl_ray.results.summary import Cell
from earl_ray.store.schema import Row

_MEASURES = ("faa", "ff", "purity", "faa_task_il", "mean_purity", "realised_noise_rate", "train_seconds")
# What a trial reports of itself where the true labels are unknown.
ESTIMATES = ("estimated_purity", "estimated_noise_rate")
# These get columns only where some trial has them.
_OPTIONAL_MEASURES = (
    "memory_mb",
    *("average_incremental_accuracy", "anytime_accuracy", "backward_transfer", "forward_transfer"),
    *("test_accuracy", "majority_baseline", "balanced_accuracy", "macro_f1"),
    *ESTIMATES,
)


def summarise(results: Results) -> pd.DataFrame:
    """The final trials pooled over their seeds, with a row for each cell.

    The columns are the axes, the counts of finished (`seeds`), `diverged` and `failed` trials, each measure's mean
    and sample deviation (`faa`, `faa_sd`, ...), and then the other settings that vary.
    """
    return summary_frame(grid_with_warning(results))


def summary_frame(grid: Grid) -> pd.DataFrame:
    """What `summarise` returns, in the order of the grid's cells."""
    present = [name for name in _OPTIONAL_MEASURES if any(cell.measured(name) for cell in grid.cells)]
    measures = [*_MEASURES, *present]
    others = [name for name in grid.off_axis if len({stored_value(cell.rows[0], name) for cell in grid.cells}) > 1]
    if any(row.get("noisy_test_labels") for cell in grid.cells for row in cell.rows):
        others.append("noisy_test_labels")
    statistics = [column for name in measures for column in (name, f"{name}_sd")]
    frame = pd.DataFrame(
        [_row(cell, [*grid.axes, *others], measures) for cell in grid.cells],
        columns=[*grid.axes, "seeds", "diverged", "failed", *statistics, *others],
    )
    return frame.astype(dict.fromkeys(statistics, float))


def _row(cell: Cell, settings: list[str], measures: list[str]) -> Row:
    row = {name: stored_value(cell.rows[0], name) for name in settings}
    row |= {"seeds": cell.count("finished"), "diverged": cell.count("diverged"), "failed": cell.count("failed")}
    for name in measures:
        row[name], row[f"{name}_sd"] = cell.mean_and_sd(name)
    return row

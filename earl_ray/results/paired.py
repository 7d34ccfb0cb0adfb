"""Differences from a baseline, paired by seed."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit  # type: ignore[import-untyped, unused-ignore]

from earl_ray.errors import InputError, suggestion
from earl_ray.results.grid import Grid, Key
from earl_ray.results.load import Results
from earl_ray.results.schema import Row
from earl_ray.results.summary import Cell
from earl_ray.results.words import budget_of, label, shown

FEWEST_SEEDS = 3
_ERROR_RATE = 0.05
_USUAL_BASELINES = ("er_ace", "er", "derpp", "finetune")
_STATISTICS = ("difference", "sd", "low", "high", "corrected_low", "corrected_high", "p", "corrected_p")


def compare(results: Results, baseline: Mapping[str, Any] | None = None, measure: str = "faa") -> pd.DataFrame:
    """Each cell minus the baseline on the same problem and budget, such as `baseline={"method": "er_ace"}`.

    `low` and `high` bound a paired t interval of 95%. The corrected ones (Bonferroni) hold for all rows together.
    """
    measures = list(results.trials.select_dtypes("number").columns)
    if measure not in measures:
        raise InputError(f"The trials have no measure {measure}. {suggestion(measure, measures)}")
    grid = Grid(results)
    return paired_frame(grid, choose_baseline(grid, baseline), measure)


def choose_baseline(grid: Grid, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The default never looks at the results: a baseline picked by its score would spoil the intervals."""
    free = [name for name in (*grid.variant, *grid.budget) if len({cell.settings[name] for cell in grid.cells}) > 1]
    if not given:
        if not free:
            return {}
        values = grid.values(free[0])
        return {free[0]: next((usual for usual in (*_USUAL_BASELINES, "untuned") if usual in values), values[0])}
    for name, value in given.items():
        if name not in (known := [*grid.variant, *grid.budget]):
            raise InputError(f"baseline: {name} is not an axis to compare along. {suggestion(name, known)}")
        if value not in (values := grid.values(name)):
            raise InputError(f"baseline: no cell has {name}={value}. {suggestion(str(value), map(shown, values))}")
    if not any(cell.key(given) == tuple(given.values()) for cell in grid.cells):
        raise InputError(f"baseline: no cell has {label(given, given.values())}.")
    return dict(given)


def paired_frame(grid: Grid, baseline: Mapping[str, Any], measure: str) -> pd.DataFrame:
    rows = [
        {
            **settings,
            "baseline": grid.label(other, named),
            **_difference(cell, other, measure),
            "unequal_budget": _unequal_budget(grid, cell, other),
        }
        for settings, cell, other, named in _pairs(grid, baseline)
    ]
    frame = pd.DataFrame(rows, columns=[*grid.axes, "baseline", "seeds", *_STATISTICS, "verdict", "unequal_budget"])
    frame = frame.astype({"seeds": int, **dict.fromkeys(_STATISTICS, float)})
    enough = frame.seeds >= FEWEST_SEEDS
    # Equal differences give no estimate of their spread, and an interval of no width would claim certainty.
    tested = enough & (frame.sd > 1e-9)
    family, freedom = max(1, int(tested.sum())), frame.seeds.where(tested).to_numpy() - 1
    error = frame.sd / np.sqrt(frame.seeds)
    for prefix, tests in (("", 1), ("corrected_", family)):
        margin = stdtrit(freedom, 1 - _ERROR_RATE / tests / 2) * error
        frame[f"{prefix}low"], frame[f"{prefix}high"] = frame.difference - margin, frame.difference + margin
        frame[f"{prefix}p"] = np.minimum(1, tests * 2 * stdtr(freedom, -(frame.difference / error).abs()))
    frame["verdict"] = np.select(
        [~enough, ~tested, frame.corrected_low > 0, frame.corrected_high < 0],
        ["too few seeds", "same on every seed", "higher", "lower"],
        "unclear",
    )
    return frame


def _pairs(grid: Grid, baseline: Mapping[str, Any]) -> Iterator[tuple[Row, Cell, Cell, list[str]]]:
    """A cell's axes, the cell, its baseline, and the axes that name that baseline."""
    held = [name for name in (*grid.problem, *grid.budget) if name not in baseline]
    rest = [name for name in grid.variant if name not in baseline]
    named = [name for name in grid.axes if name not in held]
    for key, cells in grid.blocks(held).items():
        bases = {cell.key(rest): cell for cell in cells if cell.key(baseline) == tuple(baseline.values())}
        # By the start of a baseline's key: the first key that starts so.
        starts = {base[:length]: base for base in reversed(bases) for length in range(len(rest) + 1)}
        for cell in cells if bases else []:
            if cell.key(baseline) != tuple(baseline.values()):
                nearest = bases[_nearest(cell.key(rest), starts)]
                unused = {name: value for name, value in zip(held, key, strict=True) if cell.settings[name] is None}
                yield cell.settings | unused, cell, nearest, named


def _unequal_budget(grid: Grid, cell: Cell, baseline: Cell) -> str:
    return "; ".join(
        f"{budget_of(cell.rows[0], name)} against {budget_of(baseline.rows[0], name)}"
        for name in grid.unequal_budget(cell, baseline)
    )


def _nearest(own: Key, starts: dict[Key, Key]) -> Key:
    """Axis by axis, the cell's own value if a baseline has it, and otherwise the first that one has."""
    start: Key = ()
    for value in own:
        start = (*start, value) if (*start, value) in starts else starts[start][: len(start) + 1]
    return start


def _difference(cell: Cell, baseline: Cell, measure: str) -> Row:
    own, other = ({row["seed"]: row[measure] for row in each.measured(measure)} for each in (cell, baseline))
    differences = np.array([own[seed] - other[seed] for seed in own if seed in other])
    return {
        "seeds": len(differences),
        "difference": differences.mean() if len(differences) else math.nan,
        "sd": differences.std(ddof=1) if len(differences) > 1 else math.nan,
    }

"""How often a report holds a false verdict, on made-up grids whose cells differ in their variance.

    python -m analysis.verdicts [REPORTS]

The grid has two methods, two buffer sizes, three noise rates, two learning rates and three seeds.
"""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from earl_ray.console.text import table
from earl_ray.results.grid import Grid
from earl_ray.results.load import Results
from earl_ray.results.paired import Verdicts
from earl_ray.results.significance import HIGHER, LOWER

_AXES: dict[str, list[Any]] = {
    "method": ["er_ace", "earl"],
    "buffer_size": [50, 200],
    "noise_rate": [0.3, 0.45, 0.6],
    "lr": [0.03, 0.1],
}
_CELLS = tuple(len(values) for values in _AXES.values())
_SEEDS = 3
_SHAPE = (*_CELLS, _SEEDS)
# A gain that no report misses, in units of the smallest deviation.
_LARGE_GAIN = 1000

Random = np.random.Generator


def _by_cell(random: Random, deviations: np.ndarray) -> np.ndarray:
    return random.normal(size=_SHAPE) * np.broadcast_to(deviations, _CELLS)[..., None]


def _with_wild_cells(random: Random, count: int, deviation: float) -> np.ndarray:
    deviations = np.ones(_CELLS)
    deviations.flat[random.choice(deviations.size, count, replace=False)] = deviation
    return _by_cell(random, deviations)


_NOISE: dict[str, Callable[[Random], np.ndarray]] = {
    "equal": lambda random: _by_cell(random, np.ones(1)),
    "one method 4 times as large": lambda random: _by_cell(random, np.reshape([4, 1], (2, 1, 1, 1))),
    "from 1 to 10 by cell": lambda random: _by_cell(random, 10 ** random.random(_CELLS)),
    "two cells 20 times as large": lambda random: _with_wild_cells(random, 2, 20),
    "a seed moves a whole method": lambda random: random.normal(size=_SHAPE) + random.normal(0, 10, (2, 1, 1, 1, 3)),
}


def main(reports: int = 1000) -> None:
    """Print the share of reports with a false verdict, for each kind of noise."""
    grid, random = _grid(), np.random.default_rng(0)
    # EARL gains at the highest noise rate alone.
    gain = np.zeros(_SHAPE)
    gain[1, :, -1] = _LARGE_GAIN
    lines = []
    for name, noise in _NOISE.items():
        null = [_verdicts(grid, noise(random)) for _ in range(reports)]
        mixed = [_verdicts(grid, noise(random) + gain).comparisons for _ in range(reports)]
        without_effect = np.mean([_has_verdict(each.comparisons) or _has_verdict(each.effects) for each in null])
        beside_gain = np.mean([_has_verdict(each[each.noise_rate < _AXES["noise_rate"][-1]]) for each in mixed])
        lines.append([name, f"{without_effect:.1%}", f"{beside_gain:.1%}"])
    print(table(["deviations", "no true effect", "a true gain in a third of the grid"], lines))


def _grid() -> Grid:
    """Each trial's `place` is its index in an array of accuracies."""
    results = Results([])
    results.rows = []
    for place in itertools.product(*map(range, _SHAPE)):
        settings = {name: values[index] for (name, values), index in zip(_AXES.items(), place, strict=False)}
        trial = {"trial_id": str(place), "status": "finished", "phase": "final", "study_id": None}
        results.rows.append({**trial, **settings, "seed": place[-1], "place": place})
    return Grid(results)


def _verdicts(grid: Grid, accuracies: np.ndarray) -> Verdicts:
    for cell in grid.cells:
        for row in cell.rows:
            row["faa"] = accuracies[row["place"]]
    return Verdicts(grid, {"method": "er_ace"})


def _has_verdict(frame: pd.DataFrame) -> bool:
    return bool(frame.verdict.isin([HIGHER, LOWER]).any())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""The cells of the final trials, and the part that each axis plays in a table, a plot or a comparison."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from earl_ray.results.load import Results
from earl_ray.results.studies import final_rows, find_studies
from earl_ray.results.summary import (
    FINGERPRINTS,
    PROBLEM_SETTINGS,
    Cell,
    axis_value,
    cell_columns,
    is_number,
    pool_seeds,
)
from earl_ray.results.words import label
from earl_ray.spec.recipes import RECIPES

Key = tuple[Any, ...]
# What a method is given to work with. Methods compete only on equal terms.
_BUDGET = ("backbone", "freeze", "image_size", "epochs", "buffer_size")


class Grid:
    """Each axis is part of the `problem`, of the `budget`, or of the `variant`, which starts with the method."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.studies = find_studies(results)
        cells = pool_seeds(list(final_rows(self.studies)))
        self.axes = list(cells[0].settings) if cells else ["method"]
        self.problem = [name for name in self.axes if name in (*PROBLEM_SETTINGS, *FINGERPRINTS)]
        self.budget = [name for name in self.axes if name in _BUDGET]
        self.variant = [name for name in self.axes if name not in (*self.problem, *self.budget)]
        self.cells = sorted(cells, key=lambda cell: rank(cell.key([*self.problem, *self.budget, *self.variant])))

    def values(self, axis: str) -> list[Any]:
        """Those in use, in order."""
        return ordered_values(cell.settings[axis] for cell in self.cells if cell.settings[axis] is not None)

    def blocks(self, names: Sequence[str]) -> dict[Key, list[Cell]]:
        """The cells by their values of these axes. One without a buffer stands in the block of each buffer size."""
        others = [name for name in names if name != "buffer_size"]
        sizes = defaultdict(set)
        for cell in self.cells:
            if "buffer_size" in names and cell.settings["buffer_size"] is not None:
                sizes[cell.key(others)].add(cell.settings["buffer_size"])
        blocks = defaultdict(list)
        for cell in self.cells:
            own = cell.settings.get("buffer_size")
            for size in sizes.get(cell.key(others), [None]) if own is None else [own]:
                blocks[tuple(size if name == "buffer_size" else cell.settings[name] for name in names)].append(cell)
        rest = [name for name in (*self.problem, *self.budget, *self.variant) if name not in names]
        return {key: sorted(blocks[key], key=lambda cell: rank(cell.key(rest))) for key in sorted(blocks, key=rank)}

    def label(self, cell: Cell, names: Iterable[str]) -> str:
        """It leaves out the variants in which the cell's method has only one value."""
        own = self._varied_by_method[cell.settings["method"]]
        names = [name for name in names if name == "method" or name not in self.variant or name in own]
        return label(names, cell.key(names))

    @cached_property
    def off_axis(self) -> dict[str, list[Any]]:
        """For each other column that some cell uses, its value in every cell."""
        columns = {
            name: [axis_value(cell.rows[0], name) for cell in self.cells]
            for name in cell_columns()
            if name not in (*self.axes, "phase", "study")
        }
        return {name: values for name, values in columns.items() if any(value is not None for value in values)}

    @cached_property
    def _varied_by_method(self) -> dict[str, set[str]]:
        return {
            method: {name for name in self.variant if len({cell.settings[name] for cell in cells}) > 1}
            for (method,), cells in self.blocks(["method"]).items()
        }


def rank(key: Key) -> list[tuple[int, Any]]:
    """For sorting: unused first, then numbers, the built-in methods in their own order, and other words."""
    return [_rank(value) for value in key]


def ordered_values(values: Iterable[Any]) -> list[Any]:
    return sorted(set(values), key=_rank)


def _rank(value: Any) -> tuple[int, Any]:
    if value is None or value == "none":
        return 0, value is not None
    if is_number(value):
        return 1, value
    return (2, list(RECIPES).index(value)) if value in RECIPES else (3, str(value))

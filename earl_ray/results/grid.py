"""The cells of the final trials, and the part that each axis plays in a table, a plot or a comparison."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from earl_ray.plurals import counted
from earl_ray.results.columns import (
    FINGERPRINTS,
    Trials,
    axis_value,
    backbone_details,
    budget_columns,
    cell_columns,
    is_number,
    problem_columns,
    used_value,
)
from earl_ray.results.declared import is_brought_by_method, method_position
from earl_ray.results.load import Results
from earl_ray.results.revisions import CURRENT, LATEST
from earl_ray.results.studies import final_rows, find_studies
from earl_ray.results.summary import Cell, pool_seeds
from earl_ray.results.words import label

# A cell's values on some axes.
Key = tuple[Any, ...]


class Grid:
    """The cells of some results, in order.

    Each axis is part of the `problem`, of the `budget`, or of the `variant`, which starts with the method.
    """

    def __init__(self, results: Results) -> None:
        # No cell holds the trials of code that has been replaced, unless they were asked for.
        self.results, left_out = results.split_by_code()
        self.omission = omission(left_out)
        self.studies = find_studies(self.results)
        code = results.code
        cells = pool_seeds([{**row, "code": code.get(row["trial_id"])} for row in final_rows(self.studies)])
        self._examples = [cell.rows[0] for cell in cells]
        self._budget_columns = budget_columns(self._examples)
        self._backbone_details = backbone_details(self._examples)
        self._blocks: dict[tuple[str, ...], dict[Key, list[Cell]]] = {}

        self.axes = list(cells[0].settings) if cells else ["method"]
        self.problem = [name for name in self.axes if name in (*problem_columns(self._examples), *FINGERPRINTS)]
        self.budget = [name for name in self.axes if name in self._budget_columns and name not in self.problem]
        self.variant = [name for name in self.axes if name not in self.terms]
        self.cells = sorted(cells, key=lambda cell: rank(cell.key([*self.terms, *self.variant])))

    @property
    def terms(self) -> list[str]:
        """The axes of problem and budget, in which rivals agree."""
        return [*self.problem, *self.budget]

    def values(self, axis: str) -> list[Any]:
        """The axis's values that are in use, in order."""
        return ordered_values(cell.settings[axis] for cell in self.cells if cell.settings[axis] is not None)

    def blocks(self, names: Sequence[str]) -> dict[Key, list[Cell]]:
        """The cells by their values on these axes.

        A cell that does not use a budget setting stands in the block of each of its values, as a method without a
        buffer does for each size. So does one that brings its own value, unless a block has that value.
        """
        if tuple(names) not in self._blocks:
            self._blocks[tuple(names)] = self._form_blocks(names)
        return self._blocks[tuple(names)]

    def own_budget(self, cell: Cell) -> list[str]:
        """The budget settings whose value was not given to the cell, since its method or its study chose it."""
        row = cell.rows[0]
        own = [name for name in self._budget_columns if name in row.get("tuned", ()) or is_brought_by_method(row, name)]
        return [*own, *self._backbone_details] if "backbone" in own else own

    def unequal_budget(self, cell: Cell, other: Cell) -> list[str]:
        """The budget settings in which two cells differ, for a remark beside their figures."""
        names = []
        for name in self._budget_columns:
            values = [used_value(each.rows[0], name) for each in (cell, other)]
            # Readers know which methods have no buffer.
            is_comparable = None not in values or name == "epochs"
            follows_backbone = name in self._backbone_details and "backbone" in names
            if values[0] != values[1] and is_comparable and not follows_backbone:
                names.append(name)
        return names

    def departures(self, cell: Cell, block: Sequence[Cell]) -> list[str]:
        """The budget settings in which the cell departs from its block, by lacking one or by bringing its own."""
        own = self.own_budget(cell)
        if used_value(cell.rows[0], "epochs") is None:
            own.append("epochs")
        unequal = {name for other in block for name in self.unequal_budget(cell, other)} if own else set()
        return [name for name in self._budget_columns if name in own and name in unequal]

    def constants(self) -> dict[str, Any]:
        """The other columns that have one value in every cell that uses them."""
        used = {name: set(values) - {None} for name, values in self.off_axis.items()}
        return {name: values.pop() for name, values in used.items() if len(values) == 1}

    def telling_axes(self, cell: Cell, names: Iterable[str]) -> list[str]:
        """These axes, without the variants in which the cell's method has only one value."""
        varied = {"method", *self.terms, *self._varied_by_method[cell.settings["method"]]}
        if cell.settings.get("code") not in (CURRENT, LATEST):
            varied.add("code")
        return [name for name in names if name in varied]

    def label(self, cell: Cell, names: Iterable[str]) -> str:
        """The cell's values on those of these axes that say something about it."""
        names = self.telling_axes(cell, names)
        return label(names, cell.key(names))

    @cached_property
    def off_axis(self) -> dict[str, list[Any]]:
        """For each other column that some cell uses, its value in every cell."""
        columns = {
            name: [axis_value(cell.rows[0], name) for cell in self.cells]
            for name in cell_columns(self._examples)
            if name not in (*self.axes, "phase", "study")
        }
        return {name: values for name, values in columns.items() if any(value is not None for value in values)}

    @cached_property
    def _varied_by_method(self) -> dict[str, set[str]]:
        return {
            method: {name for name in self.variant if len({cell.settings[name] for cell in cells}) > 1}
            for (method,), cells in self.blocks(["method"]).items()
        }

    def _free_axes(self, cell: Cell, budget: list[str]) -> list[str]:
        """Of these budget axes, those on which the cell may stand in a block of another value."""
        own = self.own_budget(cell) if budget else []
        return [name for name in budget if cell.settings[name] is None or name in own]

    def _form_blocks(self, names: Sequence[str]) -> dict[Key, list[Cell]]:
        budget = [name for name in names if name in self.budget]
        others = [name for name in names if name not in budget]
        rest = [name for name in (*self.terms, *self.variant) if name not in names]
        free = {cell: self._free_axes(cell, budget) for cell in self.cells}

        # By the other axes, then by the budget's values, then by the axes that tell a block's cells apart.
        families: dict[Key, dict[Key, dict[Key, Cell]]] = defaultdict(dict)
        # The cells whose whole budget was given go first, and form the blocks that the others join.
        waiting = deque(sorted(self.cells, key=lambda cell: len(free[cell])))
        while waiting:
            cell = waiting.popleft()
            kin, place = cell.key(others), cell.key(rest)
            family = families[kin]
            vacant = [key for key, members in family.items() if place not in members] if free[cell] else []
            keys = _fitting(cell, vacant, budget, free[cell])
            if free[cell] and not keys:
                rivals = [each for each in waiting if each.key(others) == kin and each.key(rest) != place]
                new = [key for key in _meeting_keys(cell, rivals, budget, free) if key not in family]
                keys = _fitting(cell, new, budget, free[cell])
            for key in keys or [cell.key(budget)]:
                family.setdefault(key, {})[place] = cell

        blocks = {}
        for other_values, family in families.items():
            for budget_values, members in family.items():
                values = dict(zip([*others, *budget], [*other_values, *budget_values], strict=True))
                blocks[tuple(values[name] for name in names)] = [members[place] for place in sorted(members, key=rank)]
        return {key: blocks[key] for key in sorted(blocks, key=rank)}


def omission(left_out: Trials) -> str:
    """A sentence on the trials that were left out for their code, or an empty text."""
    if not left_out:
        return ""
    methods = ", ".join(ordered_values(row["method"] for row in left_out))
    return f"Left out: {counted(len(left_out), 'trial')} of {methods} whose code has since been replaced."


def grid_with_warning(results: Results) -> Grid:
    """The grid for a function whose result has no place to say what was left out, so that it is logged."""
    grid = Grid(results)
    if grid.omission:
        logging.getLogger("earl_ray").warning('%s results.only(code="older") has them.', grid.omission)
    return grid


def rank(key: Key) -> list[tuple[int, Any]]:
    """A key for sorting: unused first, then numbers, the built-in methods in their own order, and other words."""
    return [_rank(value) for value in key]


def ordered_values(values: Iterable[Any]) -> list[Any]:
    """The distinct values, in the order of `rank`."""
    return sorted(set(values), key=_rank)


def _rank(value: Any) -> tuple[int, Any]:
    if value is None or value == "none":
        return 0, value is not None
    if is_number(value):
        return 1, value
    position = method_position(value)
    return (3, str(value)) if position is None else (2, position)


def _fitting(cell: Cell, keys: list[Key], names: list[str], free: list[str]) -> list[Key]:
    """The keys that have the cell's value on each given axis, and on each free axis where some key has it."""
    for name in sorted(names, key=free.__contains__):
        agreeing = [key for key in keys if key[names.index(name)] == cell.settings[name]]
        is_used = cell.settings[name] is not None
        if name not in free or (agreeing and is_used):
            keys = agreeing
    return keys


def _meeting_keys(cell: Cell, rivals: list[Cell], names: list[str], free: dict[Cell, list[str]]) -> Iterator[Key]:
    """Where the cell can meet a rival that was given what the cell was not, as one without a buffer meets L2P."""
    for rival in rivals:
        given = {name: rival.settings[name] for name in free[cell] if name not in free[rival]}
        if given:
            key = tuple(given.get(name, cell.settings[name]) for name in names)
            yield from _fitting(rival, [key], names, free[rival])

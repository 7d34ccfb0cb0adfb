"""The papers' layout of a table: a row for each method, a block of rows for each budget, a column for each problem."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from earl_ray.report.captions import usual_seeds
from earl_ray.report.measures import Measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Entry
from earl_ray.results.declared import trains_jointly
from earl_ray.results.grid import Grid, Key, rank
from earl_ray.results.summary import Cell

MOST_PROBLEMS = 48
MISSING = Entry("missing")
# Beyond this many rows for each that has a result, the trials were never meant as a full grid.
_SPARSEST = 3


class Line(NamedTuple):
    """A row of a table."""

    budget: Key
    variant: Key


# The cells of one problem.
Problem = dict[Line, Cell]
# A heading, and an entry for each line.
Column = tuple[str, list[Entry]]


class ScoreLayout:
    """The `lines` of a table of some problems, with what every such table says beside its numbers."""

    def __init__(self, grid: Grid, names: Names, problems: dict[Key, Problem]) -> None:
        self.grid, self.names, self.problems = grid, names, problems
        self.cells = {cell for problem in problems.values() for cell in problem.values()}
        self.lines = _lines({line for problem in problems.values() for line in problem})
        self._seeds = usual_seeds(self.cells)

    @property
    def rules(self) -> frozenset[int]:
        """The rows at which a block starts."""
        has_blocks = len({line.variant for line in self.lines}) > 1
        changes = [index for index, pair in enumerate(itertools.pairwise(self.lines), 1) if pair[0][0] != pair[1][0]]
        return frozenset(changes if has_blocks else ())

    def title(self, problem: Key) -> str:
        """The heading of a problem's column. It is empty if there is only one problem."""
        return self.names.title(dict(zip(self.grid.problem, problem, strict=True)))

    def naming_columns(self) -> list[Column]:
        """The budget, the method, and each other variant that the rows' names do not stand for."""
        grid, names = self.grid, self.names
        texts = {
            name: [names.value(name, line.budget[index]) for line in self.lines]
            for index, name in enumerate(grid.budget)
        }
        rows = [names.method_and_others(dict(zip(grid.variant, line.variant, strict=True))) for line in self.lines]
        texts["method"] = [method for method, _ in rows]
        for index, name in enumerate(grid.variant):
            if any(others.get(name) is not None for _, others in rows):
                texts[name] = [names.value(name, line.variant[index]) for line in self.lines]
        return [(names.heading(name), list(map(Entry, column))) for name, column in texts.items()]

    def remarks(self, problem: Problem) -> dict[Line, str]:
        """What stands beside each figure: an unusual number of seeds, and any budget of its own."""
        blocks = defaultdict(list)
        for line, cell in problem.items():
            blocks[line.budget].append(cell)
        remarks = {}
        for line, cell in problem.items():
            own_budget = self.names.remarks(cell, blocks[line.budget])
            remarks[line] = ", ".join(filter(None, [self.unusual_seeds(cell), *own_budget]))
        return remarks

    def unusual_seeds(self, cell: Cell) -> str:
        """As in "n=2 (1 failed)". It is empty for a cell that has the caption's number of seeds, and lost none."""
        return "" if cell.count("finished") == len(cell.rows) == self._seeds else f"n={seed_count(cell)}"

    def notes(self, columns: list[Column], best: str | None) -> list[str]:
        """The first sentences of the caption. `best` says which mean is in bold."""
        entries = [entry for _, column in columns for entry in column]
        has_exceptions = any(cell.count("finished") not in (0, self._seeds) for cell in self.cells)
        notes = [f"Mean ± sd over seeds (n={self._seeds}{' unless marked' if has_exceptions else ''})."]
        if where := self.names.slice({}):
            notes.insert(0, f"{where}.")
        if any(entry.bold for entry in entries):
            notes.append(
                f"Bold marks the {best} mean on the same problem and budget, joint training aside, "
                "and does not say that the lead is real."
            )
        if MISSING in entries:
            notes.append("Missing means that the store has no such trial.")
        return [*notes, self.grid.omission] if self.grid.omission else notes


def problems_of(grid: Grid) -> dict[Key, Problem]:
    """The grid's cells by their problem."""
    problems: dict[Key, Problem] = defaultdict(dict)
    for key, cells in grid.blocks(grid.terms).items():
        problem, budget = key[: len(grid.problem)], key[len(grid.problem) :]
        problems[problem] |= {Line(budget, cell.key(grid.variant)): cell for cell in cells}
    return problems


def layouts(grid: Grid, names: Names, most_columns: int) -> list[ScoreLayout]:
    """As many layouts as the first `MOST_PROBLEMS` problems need."""
    problems = list(problems_of(grid).items())[:MOST_PROBLEMS]
    starts = range(0, len(problems), most_columns)
    return [ScoreLayout(grid, names, dict(problems[start : start + most_columns])) for start in starts]


def numbered(name: str, title: str, number: int, count: int) -> tuple[str, str]:
    """The name and the title of one of several tables that together hold all the problems."""
    return name + (f"_{number}" if number > 1 else ""), title + (f", {number} of {count}" if count > 1 else "")


def best_lines(problem: Problem, measure: Measure) -> set[Line]:
    """The lines with the best mean, as it is printed, among those that have a rival."""
    if not measure.best:
        return set()
    # A lone variant competes with itself across the budgets.
    is_alone = len({line.variant for line in problem}) == 1
    rivals: dict[Key, dict[Line, float]] = defaultdict(dict)
    for line, cell in problem.items():
        mean = cell.mean(measure.column)
        if mean is not None and not trains_jointly(cell.settings["method"]):
            rivals[() if is_alone else line.budget][line] = round(mean, measure.digits)
    best = set()
    for means in rivals.values():
        leading = max(means.values(), key=measure.merit)
        best |= {line for line, mean in means.items() if mean == leading and len(means) > 1}
    return best


def mean_and_sd(cell: Cell, measure: Measure) -> str:
    """As in "62.00 ± 2.83", or else why the cell has no figure."""
    mean, deviation = cell.mean_and_sd(measure.column)
    if mean is None:
        return "-" if cell.count("finished") else _troubles(cell)
    text = f"{mean:.{measure.digits}f}".replace("-", "\N{MINUS SIGN}")
    return text if deviation is None else f"{text} ± {deviation:.{measure.digits}f}"


def seed_count(cell: Cell) -> str:
    """As in "3", or "2 (1 failed)"."""
    finished, troubles = cell.count("finished"), _troubles(cell)
    return f"{finished} ({troubles})" if troubles else str(finished)


def has_noisy_test(cell: Cell) -> bool:
    """Whether the cell's accuracy is measured against labels that may be wrong."""
    return any(row.get("noisy_test_labels") for row in cell.rows)


def _lines(present: set[Line]) -> list[Line]:
    """Every variant at every budget, so that what is missing shows."""
    variants = {line.variant for line in present}
    # A cell that uses none of the budget is no sign that others are missing there.
    budgets = {line.budget for line in present if None not in line.budget}
    if len(budgets) * len(variants) <= _SPARSEST * len(present):
        present = present | {Line(budget, variant) for budget in budgets for variant in variants}
    return sorted(present, key=lambda line: rank(line.budget + line.variant))


def _troubles(cell: Cell) -> str:
    counts = {status: cell.count(status) for status in ("diverged", "failed", "pruned")}
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count)

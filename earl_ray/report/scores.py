"""The tables of results in the papers' layout: a row for each method, and a column for each problem."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from earl_ray.report.parts import Entry, Table
from earl_ray.results.grid import Grid, Key, rank
from earl_ray.results.pooled import ESTIMATES, summary_frame
from earl_ray.results.schema import Row
from earl_ray.results.summary import Cell
from earl_ray.results.words import budget_of, label, shown
from earl_ray.spec.recipes import RECIPES

# From the row of one of a cell's trials to the published FAA, if there is one.
Published = Callable[[Row], str | None]
_PROBLEMS_IN_A_TABLE = 4
_MOST_PROBLEMS = 48
# Beyond this many rows for each that has a result, the trials were never meant as a full grid.
_SPARSEST = 3


class Measure(NamedTuple):
    column: str
    title: str
    digits: int
    has_best: bool = False


_MEASURES = (
    Measure("faa", "FAA ± sd (FF)", 2, has_best=True),
    Measure("purity", "Purity", 3, has_best=True),
    Measure("estimated_purity", "Purity (estimate)", 3),
    Measure("estimated_noise_rate", "Noise rate (estimate)", 3),
)
_NOTE = (
    "Mean ± sd over the finished seeds. Bold marks the highest mean on the same problem and budget, joint training "
    "aside, and does not say that the lead is real. Missing means that the store has no such trial."
)
_PUBLISHED_NOTE = "A published value is quoted for the column to its left, and was not measured here."


def score_tables(grid: Grid, published: Published | None) -> Iterator[str | Table]:
    if not grid.cells:
        return
    data = summary_frame(grid)
    places = {cell: index for index, cell in enumerate(grid.cells)}
    measures = [each for each in _MEASURES if each.column == "faa" or any(_has(cell, each) for cell in grid.cells)]
    problems: dict[Key, dict[Key, list[Cell]]] = {}
    for key, cells in grid.blocks([*grid.problem, *grid.budget]).items():
        problems.setdefault(key[: len(grid.problem)], {})[key[len(grid.problem) :]] = cells
    keys = list(problems)[:_MOST_PROBLEMS]
    if len(problems) > len(keys):
        yield f"These tables show {len(keys)} of {len(problems):,} problems. The table of every cell has them all."
    groups = [keys[start : start + _PROBLEMS_IN_A_TABLE] for start in range(0, len(keys), _PROBLEMS_IN_A_TABLE)]
    for shown_measures in [[each] for each in measures] if grid.problem else [measures]:
        for number, group in enumerate(groups, 1):
            chosen = {key: problems[key] for key in group}
            inside = sorted({places[cell] for blocks in chosen.values() for cells in blocks.values() for cell in cells})
            part = (number, len(groups))
            yield _table(grid, chosen, shown_measures, published, data.iloc[inside], part)
    rows = [
        [*map(shown, cell.key(grid.axes)), *(_spread(cell, each) for each in measures), _seeds(cell)]
        for cell in grid.cells
    ]
    header = [*grid.axes, *(each.title for each in measures), "Seeds"]
    note = "The CSV file adds Task-IL accuracy, mean purity, time, and the settings that follow from the axes."
    yield Table("cells", "Every cell", header, rows, note, data, folded=True)


def _table(
    grid: Grid,
    problems: dict[Key, dict[Key, list[Cell]]],
    measures: Sequence[Measure],
    published: Published | None,
    data: pd.DataFrame,
    part: tuple[int, int],
) -> Table:
    by_problem = [
        {(budget, cell.key(grid.variant)): cell for budget, cells in blocks.items() for cell in cells}
        for blocks in problems.values()
    ]
    lines = _lines({line for cells in by_problem for line in cells})
    columns = [
        _column(grid, lines, cells, measure, with_seeds=bool(grid.problem))
        for cells in by_problem
        for measure in measures
    ]
    if grid.problem:
        header = [label(grid.problem, key) for key in problems]
    else:
        header = [*(each.title for each in measures), "Seeds"]
        columns.append([Entry(_seeds(by_problem[0][line]) if line in by_problem[0] else "0") for line in lines])
    if published and measures[0].column == "faa":
        # From the right, so that each goes beside its own FAA.
        for index, cells in reversed(list(enumerate(by_problem))):
            values = [published(_example(cells[line])) if line in cells else None for line in lines]
            if any(values):
                header.insert(index + 1, "Published")
                columns.insert(index + 1, [Entry(shown(value)) for value in values])
    rows: list[list[str | Entry]] = [
        [*map(shown, (*budget, *variant)), *entries]
        for (budget, variant), *entries in zip(lines, *columns, strict=True)
    ]
    has_blocks = len({variant for _, variant in lines}) > 1
    rules = frozenset(at for at in range(1, len(lines)) if has_blocks and lines[at][0] != lines[at - 1][0])
    number, parts = part
    name = measures[0].column + (f"_{number}" if number > 1 else "")
    title = (measures[0].title if grid.problem else "Accuracy and purity") + (
        f", {number} of {parts}" if parts > 1 else ""
    )
    note = _note(by_problem, measures) + (f" {_PUBLISHED_NOTE}" if "Published" in header else "")
    return Table(name, title, [*grid.budget, *grid.variant, *header], rows, note, data, rules)


def _example(cell: Cell) -> Row:
    """A finished trial if there is one, since only that tells what data it saw."""
    return next((row for row in cell.rows if row["status"] == "finished"), cell.rows[0])


def _lines(present: set[tuple[Key, Key]]) -> list[tuple[Key, Key]]:
    """Every variant at every budget, so that what is missing shows."""
    budgets, variants = (set(keys) for keys in zip(*present, strict=True))
    # A cell that uses none of the budget is no sign that others are missing there.
    budgets = {budget for budget in budgets if None not in budget}
    is_grid = len(budgets) * len(variants) <= _SPARSEST * len(present)
    return sorted(
        present.union(itertools.product(budgets, variants)) if is_grid else present,
        key=lambda line: rank(line[0] + line[1]),
    )


def _column(
    grid: Grid, lines: list[tuple[Key, Key]], cells: dict[tuple[Key, Key], Cell], measure: Measure, with_seeds: bool
) -> list[Entry]:
    # A lone variant competes with itself across the budgets.
    is_alone = len({variant for _, variant in cells}) == 1
    rivals: dict[Key, dict[tuple[Key, Key], float]] = {}
    for line, cell in cells.items():
        recipe = RECIPES.get(cell.settings["method"])
        if (
            measure.has_best
            and (mean := cell.mean(measure.column)) is not None
            and not (recipe and recipe.merges_tasks)
        ):
            rivals.setdefault(() if is_alone else line[0], {})[line] = round(mean, measure.digits)
    best = set()
    for means in rivals.values():
        highest = max(means.values())
        best |= {line for line, mean in means.items() if mean == highest and len(means) > 1}

    def entry(line: tuple[Key, Key]) -> Entry:
        if (cell := cells.get(line)) is None:
            return Entry("missing")
        aside = f"n={_seeds(cell)}" if with_seeds and _has(cell, measure) else ""
        block = [other for (budget, _), other in cells.items() if budget == line[0]]
        remarks = [budget_of(cell.rows[0], name) for name in grid.departures(cell, block)]
        return Entry(_spread(cell, measure), line in best, ", ".join(filter(None, [aside, *remarks])))

    return [entry(line) for line in lines]


def _has(cell: Cell, measure: Measure) -> bool:
    """An estimate is shown only where the truth is unknown."""
    return bool(cell.measured(measure.column)) and not (measure.column in ESTIMATES and cell.measured("purity"))


def _spread(cell: Cell, measure: Measure) -> str:
    if not cell.count("finished"):
        return _troubles(cell)
    if not _has(cell, measure):
        return "-"
    mean, deviation = cell.mean_and_sd(measure.column)
    text = f"{mean:.{measure.digits}f}" + ("" if deviation is None else f" ± {deviation:.{measure.digits}f}")
    if measure.column != "faa":
        return text
    forgetting = cell.mean("ff")
    return f"{text} ({'-' if forgetting is None else f'{forgetting:.2f}'}){'*' * has_noisy_test(cell)}"


def has_noisy_test(cell: Cell) -> bool:
    return any(row.get("noisy_test_labels") for row in cell.rows)


def _troubles(cell: Cell) -> str:
    return ", ".join(
        f"{count} {status}" for status in ("diverged", "failed", "pruned") if (count := cell.count(status))
    )


def _seeds(cell: Cell) -> str:
    return f"{cell.count('finished')} ({troubles})" if (troubles := _troubles(cell)) else str(cell.count("finished"))


def _note(by_problem: list[dict[tuple[Key, Key], Cell]], measures: Sequence[Measure]) -> str:
    notes = [_NOTE if measures[0].has_best else "Mean ± sd over the finished seeds."]
    if any(each.column in ESTIMATES for each in measures):
        notes.append("The true labels are unknown, so an estimate is the trial's own, and not a measurement.")
    if measures[0].column == "faa" and any(has_noisy_test(cell) for cells in by_problem for cell in cells.values()):
        notes.append("A star marks accuracy against noisy test labels.")
    return " ".join(notes)

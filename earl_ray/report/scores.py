"""The tables of results in the papers' layout: a row for each method, and a column for each problem."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from earl_ray.report.captions import usual_seeds
from earl_ray.report.names import Names
from earl_ray.report.parts import Entry, Table
from earl_ray.results.declared import trains_jointly
from earl_ray.results.grid import Grid, Key, rank
from earl_ray.results.pooled import ESTIMATES, summary_frame
from earl_ray.results.summary import Cell
from earl_ray.results.words import shown
from earl_ray.store.schema import Row

# From the row of one of a cell's trials to the published FAA, if there is one.
Published = Callable[[Row], str | None]


class Measure(NamedTuple):
    """A column of the trials, with its name in a sentence, along a figure's axis and at the head of a table."""

    column: str
    name: str
    label: str
    heading: str
    digits: int
    has_best: bool = False


def _percentage(column: str, name: str) -> Measure:
    return Measure(column, name, f"{name} (%)", name, digits=2, has_best=True)


FAA = Measure("faa", "FAA", "FAA (%)", "FAA ± sd (FF)", digits=2, has_best=True)
PURITY = Measure("purity", "Purity", "Buffer purity", "Purity", digits=3, has_best=True)
_MEMORY = Measure("memory_mb", "Memory", "Memory (MB)", "Memory (MB)", digits=2)
_ESTIMATED_PURITY = Measure("estimated_purity", "Purity", "Purity", "Purity (estimate)", digits=3)
_ESTIMATED_NOISE = Measure("estimated_noise_rate", "Noise rate", "Noise rate", "Noise rate (lower bound)", digits=3)
# These follow the main tables, by the name and the title of the table that holds a group if there is only one problem.
_FURTHER_MEASURES = {
    ("stream", "Over the whole stream"): (
        _percentage("average_incremental_accuracy", "Average incremental accuracy"),
        _percentage("anytime_accuracy", "Anytime accuracy"),
        _percentage("backward_transfer", "Backward transfer"),
        _percentage("forward_transfer", "Forward transfer"),
    ),
    ("test_set", "On the whole test set"): (
        _percentage("test_accuracy", "Test accuracy"),
        _percentage("balanced_accuracy", "Balanced accuracy"),
        _percentage("macro_f1", "Macro F1"),
    ),
}

# More columns do not fit on a page.
_PROBLEMS_IN_A_TABLE = 4
_MOST_PROBLEMS = 48
# Beyond this many rows for each that has a result, the trials were never meant as a full grid.
_SPARSEST = 3


class _Line(NamedTuple):
    """A row of a table."""

    budget: Key
    variant: Key


# The cells of one problem.
_Problem = dict[_Line, Cell]


def score_tables(grid: Grid, names: Names, published: Published | None) -> Iterator[str | Table]:
    """A table for each measure where there are several problems, or one for all, and then a list of every cell."""
    if not grid.cells:
        return
    optional = (_MEMORY, PURITY, _ESTIMATED_PURITY, _ESTIMATED_NOISE)
    measures = [FAA, *_present(grid, optional)]
    data = summary_frame(grid)
    problems = _problems(grid)
    if len(problems) > _MOST_PROBLEMS:
        yield f"These tables show {_MOST_PROBLEMS} of {len(problems):,} problems. The table of every cell has them all."
    keys = list(problems)[:_MOST_PROBLEMS]
    groups = [keys[start : start + _PROBLEMS_IN_A_TABLE] for start in range(0, len(keys), _PROBLEMS_IN_A_TABLE)]
    # Memory has no table of its own, since it belongs beside accuracy.
    beside_faa = [measure for measure in measures if measure in (FAA, _MEMORY)]
    separately = [beside_faa, *([measure] for measure in measures if measure not in beside_faa)]

    def tables(name: str, title: str, together: list[Measure], folded: bool = False) -> Iterator[Table]:
        for number, group in enumerate(groups, 1):
            layout = _ScoreTable(grid, names, {key: problems[key] for key in group}, together, published)
            own_name = name + (f"_{number}" if number > 1 else "")
            own_title = title + (f", {number} of {len(groups)}" if len(groups) > 1 else "")
            inside = [cell in layout.cells for cell in grid.cells]
            yield Table(
                own_name, own_title, layout.header, layout.rows, layout.note, data[inside], layout.rules, folded
            )

    for together in separately if grid.problem else [measures]:
        yield from tables(together[0].column, together[0].heading if grid.problem else "Accuracy and purity", together)
    for (name, title), further in _FURTHER_MEASURES.items():
        present = _present(grid, further)
        if grid.problem:
            for measure in present:
                yield from tables(measure.column, measure.heading, [measure], folded=True)
        elif present:
            yield from tables(name, title, present)

    # With the names that are typed, which --only takes.
    rows = [
        [*map(shown, cell.key(grid.axes)), *(_spread(cell, measure) for measure in measures), _seeds(cell)]
        for cell in grid.cells
    ]
    header = [*grid.axes, *(measure.heading for measure in measures), "Seeds"]
    note = "The CSV file adds the other measures, and the settings that follow from the axes."
    yield Table("cells", "Every cell", header, rows, note, data, folded=True)


def has_noisy_test(cell: Cell) -> bool:
    """Whether the cell's accuracy is measured against labels that may be wrong."""
    return any(row.get("noisy_test_labels") for row in cell.rows)


def _present(grid: Grid, measures: Sequence[Measure]) -> list[Measure]:
    return [measure for measure in measures if any(_has(cell, measure) for cell in grid.cells)]


def _problems(grid: Grid) -> dict[Key, _Problem]:
    problems: dict[Key, _Problem] = defaultdict(dict)
    for key, cells in grid.blocks(grid.terms).items():
        problem, budget = key[: len(grid.problem)], key[len(grid.problem) :]
        problems[problem] |= {_Line(budget, cell.key(grid.variant)): cell for cell in cells}
    return problems


class _ScoreTable:
    """The `header`, `rows`, `rules` and `note` of one table."""

    def __init__(
        self,
        grid: Grid,
        names: Names,
        problems: dict[Key, _Problem],
        measures: Sequence[Measure],
        published: Published | None,
    ) -> None:
        self._grid, self._names, self._measures = grid, names, measures
        self.cells = {cell for problem in problems.values() for cell in problem.values()}
        self._seeds = usual_seeds(self.cells)
        self._lines = _lines({line for problem in problems.values() for line in problem})

        columns = self._naming_columns()
        # A learner seldom holds more on one problem than on the next, and one column then serves them all.
        memories = [self._measure_column(problem, _MEMORY) for problem in problems.values() if _MEMORY in measures]
        shares_memory = len(memories) > 1 and all(column == memories[0] for column in memories)
        for key, problem in problems.items():
            columns += self._problem_columns(key, problem, published, with_memory=not shares_memory)
        if shares_memory:
            columns.append((_MEMORY.heading, memories[0]))

        self.header = [heading for heading, _ in columns]
        self.rows = list(zip(*(entries for _, entries in columns), strict=True))
        has_blocks = len({line.variant for line in self._lines}) > 1
        changes = [index for index, pair in enumerate(itertools.pairwise(self._lines), 1) if pair[0][0] != pair[1][0]]
        self.rules = frozenset(changes if has_blocks else ())

    @property
    def note(self) -> str:
        entries = [entry for row in self.rows for entry in row]
        has_exceptions = any(cell.count("finished") not in (0, self._seeds) for cell in self.cells)
        notes = [f"Mean ± sd over seeds (n={self._seeds}{' unless marked' if has_exceptions else ''})."]
        if where := self._names.slice({}):
            notes.insert(0, f"{where}.")
        if any(entry.bold for entry in entries):
            notes.append(
                "Bold marks the highest mean on the same problem and budget, joint training aside, "
                "and does not say that the lead is real."
            )
        if any(entry.text == "missing" for entry in entries):
            notes.append("Missing means that the store has no such trial.")
        if any(measure.column in ESTIMATES for measure in self._measures):
            notes.append("The true labels are unknown, so an estimate is the trial's own, and not a measurement.")
        if FAA in self._measures and any(map(has_noisy_test, self.cells)):
            notes.append("A star marks accuracy against noisy test labels.")
        if self._grid.omission:
            notes.append(self._grid.omission)
        if "Published" in self.header:
            notes.append("A published value is quoted for the column to its left, and was not measured here.")
        return " ".join(notes)

    def _naming_columns(self) -> list[tuple[str, list[Entry]]]:
        """The budget, the method, and each other variant that the rows' names do not stand for."""
        grid, names = self._grid, self._names
        texts = {
            name: [names.value(name, line.budget[index]) for line in self._lines]
            for index, name in enumerate(grid.budget)
        }
        rows = [names.method_and_others(dict(zip(grid.variant, line.variant, strict=True))) for line in self._lines]
        texts["method"] = [method for method, _ in rows]
        for index, name in enumerate(grid.variant):
            if any(others.get(name) is not None for _, others in rows):
                texts[name] = [names.value(name, line.variant[index]) for line in self._lines]
        return [(names.heading(name), list(map(Entry, column))) for name, column in texts.items()]

    def _problem_columns(
        self, key: Key, problem: _Problem, published: Published | None, with_memory: bool
    ) -> Iterator[tuple[str, list[Entry]]]:
        title = self._names.title(dict(zip(self._grid.problem, key, strict=True)))
        for measure in self._measures:
            if measure == _MEMORY and not with_memory:
                continue
            heading = title if title and measure != _MEMORY else measure.heading
            yield heading, self._measure_column(problem, measure)
            if published and measure == FAA:
                values = [published(_example(problem[line])) if line in problem else None for line in self._lines]
                if any(values):
                    yield "Published", [Entry(shown(value)) for value in values]

    def _measure_column(self, problem: _Problem, measure: Measure) -> list[Entry]:
        best = _best_lines(problem, measure)
        blocks = defaultdict(list)
        for line, cell in problem.items():
            blocks[line.budget].append(cell)

        def entry(line: _Line) -> Entry:
            if (cell := problem.get(line)) is None:
                return Entry("missing")
            if measure != self._measures[0] or not _has(cell, measure):
                return Entry(_spread(cell, measure), line in best)
            is_usual = cell.count("finished") == len(cell.rows) == self._seeds
            remarks = [] if is_usual else [f"n={_seeds(cell)}"]
            remarks += self._names.remarks(cell, blocks[line.budget])
            return Entry(_spread(cell, measure), line in best, ", ".join(remarks))

        return [entry(line) for line in self._lines]


def _lines(present: set[_Line]) -> list[_Line]:
    """Every variant at every budget, so that what is missing shows."""
    variants = {line.variant for line in present}
    # A cell that uses none of the budget is no sign that others are missing there.
    budgets = {line.budget for line in present if None not in line.budget}
    if len(budgets) * len(variants) <= _SPARSEST * len(present):
        present = present | {_Line(budget, variant) for budget in budgets for variant in variants}
    return sorted(present, key=lambda line: rank(line.budget + line.variant))


def _best_lines(problem: _Problem, measure: Measure) -> set[_Line]:
    """The lines with the highest mean, as it is printed, among those that have a rival."""
    if not measure.has_best:
        return set()
    # A lone variant competes with itself across the budgets.
    is_alone = len({line.variant for line in problem}) == 1
    rivals: dict[Key, dict[_Line, float]] = defaultdict(dict)
    for line, cell in problem.items():
        mean = cell.mean(measure.column)
        if mean is not None and not trains_jointly(cell.settings["method"]):
            rivals[() if is_alone else line.budget][line] = round(mean, measure.digits)
    best = set()
    for means in rivals.values():
        highest = max(means.values())
        best |= {line for line, mean in means.items() if mean == highest and len(means) > 1}
    return best


def _example(cell: Cell) -> Row:
    """A finished trial if there is one, since only that tells what data it saw."""
    return next((row for row in cell.rows if row["status"] == "finished"), cell.rows[0])


def _has(cell: Cell, measure: Measure) -> bool:
    """An estimate is shown only where the truth is unknown."""
    return bool(cell.measured(measure.column)) and not (measure.column in ESTIMATES and cell.measured("purity"))


def _spread(cell: Cell, measure: Measure) -> str:
    if not cell.count("finished"):
        return _troubles(cell)
    if not _has(cell, measure):
        return "-"
    mean, deviation = cell.mean_and_sd(measure.column)
    text = f"{mean:.{measure.digits}f}"
    # Memory does not depend on the seed.
    if deviation is not None and measure != _MEMORY:
        text += f" ± {deviation:.{measure.digits}f}"
    if measure == FAA:
        forgetting = cell.mean("ff")
        text += " (-)" if forgetting is None else f" ({forgetting:.{measure.digits}f})"
        text += "*" if has_noisy_test(cell) else ""
    return text


def _troubles(cell: Cell) -> str:
    counts = {status: cell.count(status) for status in ("diverged", "failed", "pruned")}
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count)


def _seeds(cell: Cell) -> str:
    finished, troubles = cell.count("finished"), _troubles(cell)
    return f"{finished} ({troubles})" if troubles else str(finished)

"""The tables of every measure, with forgetting and memory beside accuracy, and the papers' own figures."""

from collections.abc import Callable, Iterator, Sequence

from earl_ray.report.layout import (
    MISSING,
    MOST_PROBLEMS,
    Column,
    Line,
    Problem,
    ScoreLayout,
    best_lines,
    has_noisy_test,
    layouts,
    mean_and_sd,
    numbered,
    problems_of,
    seed_count,
)
from earl_ray.report.measures import FAA, HIGHEST, MEASURES, MEMORY, PURITY, Measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Entry, Table
from earl_ray.results.grid import Grid
from earl_ray.results.pooled import ESTIMATES, summary_frame
from earl_ray.results.summary import Cell
from earl_ray.results.words import shown
from earl_ray.store.schema import Row

# From the row of one of a cell's trials to the published FAA, if there is one.
Published = Callable[[Row], str | None]

# Any other measure's column is headed by its name.
_HEADINGS = {
    "faa": "FAA ± sd (FF)",
    "memory_mb": MEMORY.label,
    "estimated_purity": "Purity (estimate)",
    "estimated_noise_rate": "Noise rate (lower bound)",
}
# These follow the main tables, by the name and the title of the table that holds a group if there is only one problem.
_FURTHER_MEASURES = {
    ("stream", "Over the whole stream"): (
        *("average_incremental_accuracy", "anytime_accuracy"),
        *("backward_transfer", "forward_transfer"),
    ),
    ("test_set", "On the whole test set"): ("test_accuracy", "balanced_accuracy", "macro_f1"),
}
# More columns do not fit on a page.
_PROBLEMS_IN_A_TABLE = 4


def score_tables(grid: Grid, names: Names, published: Published | None) -> Iterator[str | Table]:
    """A table for each measure where there are several problems, or one for all, and then a list of every cell."""
    if not grid.cells:
        return
    measures = [FAA, *_present(grid, [MEMORY.column, PURITY.column, *ESTIMATES])]
    data = summary_frame(grid)
    if (problems := len(problems_of(grid))) > MOST_PROBLEMS:
        yield f"These tables show {MOST_PROBLEMS} of {problems:,} problems. The table of every cell has them all."
    parts = layouts(grid, names, _PROBLEMS_IN_A_TABLE)
    # Memory has no table of its own, since it belongs beside accuracy.
    beside_faa = [measure for measure in measures if measure in (FAA, MEMORY)]
    separately = [beside_faa, *([measure] for measure in measures if measure not in beside_faa)]

    def tables(name: str, title: str, together: list[Measure], folded: bool = False) -> Iterator[Table]:
        for number, layout in enumerate(parts, 1):
            columns = _columns(layout, together, published)
            header, entries = zip(*columns, strict=True)
            rows, note = list(zip(*entries, strict=True)), _note(layout, together, columns)
            inside = data[[cell in layout.cells for cell in grid.cells]]
            yield Table(*numbered(name, title, number, len(parts)), header, rows, note, inside, layout.rules, folded)

    for together in separately if grid.problem else [measures]:
        title = _heading(together[0]) if grid.problem else "Accuracy and purity"
        yield from tables(together[0].column, title, together)
    for (name, title), further in _FURTHER_MEASURES.items():
        present = _present(grid, further)
        if grid.problem:
            for measure in present:
                yield from tables(measure.column, measure.name, [measure], folded=True)
        elif present:
            yield from tables(name, title, present)

    # With the names that are typed, which --only takes.
    rows = [
        [*map(shown, cell.key(grid.axes)), *(_text(cell, measure) for measure in measures), seed_count(cell)]
        for cell in grid.cells
    ]
    header = [*grid.axes, *map(_heading, measures), "Seeds"]
    note = "The CSV file adds the other measures, and the settings that follow from the axes."
    yield Table("cells", "Every cell", header, rows, note, data, folded=True)


def _heading(measure: Measure) -> str:
    return _HEADINGS.get(measure.column, measure.name)


def _present(grid: Grid, columns: Sequence[str]) -> list[Measure]:
    return [MEASURES[column] for column in columns if any(_has(cell, MEASURES[column]) for cell in grid.cells)]


def _columns(layout: ScoreLayout, measures: Sequence[Measure], published: Published | None) -> list[Column]:
    # A learner seldom holds more on one problem than on the next, and one column then serves them all.
    memories = [_entries(layout, problem, MEMORY) for problem in layout.problems.values() if MEMORY in measures]
    shares_memory = len(memories) > 1 and all(column == memories[0] for column in memories)
    columns = layout.naming_columns()
    for key, problem in layout.problems.items():
        for measure in measures:
            if measure == MEMORY and shares_memory:
                continue
            heading = _heading(measure) if measure == MEMORY else layout.title(key) or _heading(measure)
            columns.append((heading, _entries(layout, problem, measure, with_remarks=measure == measures[0])))
            if published and measure == FAA:
                values = [published(_example(problem[line])) if line in problem else None for line in layout.lines]
                if any(values):
                    columns.append(("Published", [Entry(shown(value)) for value in values]))
    return [*columns, (_heading(MEMORY), memories[0])] if shares_memory else columns


def _entries(layout: ScoreLayout, problem: Problem, measure: Measure, with_remarks: bool = False) -> list[Entry]:
    best = set() if measure == MEMORY else best_lines(problem, measure)
    remarks = layout.remarks(problem) if with_remarks else {}

    def entry(line: Line) -> Entry:
        if (cell := problem.get(line)) is None:
            return MISSING
        return Entry(_text(cell, measure), line in best, remarks.get(line, "") if _has(cell, measure) else "")

    return [entry(line) for line in layout.lines]


def _note(layout: ScoreLayout, measures: Sequence[Measure], columns: list[Column]) -> str:
    notes = layout.notes(columns, HIGHEST)
    if any(measure.column in ESTIMATES for measure in measures):
        notes.append("The true labels are unknown, so an estimate is the trial's own, and not a measurement.")
    if FAA in measures and any(map(has_noisy_test, layout.cells)):
        notes.append("A star marks accuracy against noisy test labels.")
    if "Published" in dict(columns):
        notes.append("A published value is quoted for the column to its left, and was not measured here.")
    return " ".join(notes)


def _example(cell: Cell) -> Row:
    """A finished trial if there is one, since only that tells what data it saw."""
    return next((row for row in cell.rows if row["status"] == "finished"), cell.rows[0])


def _has(cell: Cell, measure: Measure) -> bool:
    """An estimate is shown only where the truth is unknown."""
    return bool(cell.measured(measure.column)) and not (measure.column in ESTIMATES and cell.measured("purity"))


def _text(cell: Cell, measure: Measure) -> str:
    text = mean_and_sd(cell, measure)
    if not _has(cell, measure):
        return "-" if cell.count("finished") else text
    if measure == MEMORY:
        # It does not depend on the seed.
        return text.partition(" ±")[0]
    if measure == FAA:
        forgetting = cell.mean("ff")
        text += " (-)" if forgetting is None else f" ({forgetting:.{measure.digits}f})"
        text += "*" if has_noisy_test(cell) else ""
    return text

"""The table to submit: one measure's means and deviations, with marks for significant differences."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from earl_ray.plurals import counted
from earl_ray.report.differences import records
from earl_ray.report.layout import (
    MISSING,
    Column,
    ScoreLayout,
    best_lines,
    has_noisy_test,
    layouts,
    mean_and_sd,
    numbered,
)
from earl_ray.report.measures import Measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Entry, Table
from earl_ray.results.grid import Grid
from earl_ray.results.paired import Verdicts
from earl_ray.results.significance import ERROR_RATE, FEWEST_SEEDS, HIGHER, LOWER, SAME_ON_EVERY_SEED, TOO_FEW_SEEDS

# So many entries fit across a two-column paper.
PROBLEMS_IN_A_TABLE = 6
_MARKS = {HIGHER: "\N{UPWARDS ARROW}", LOWER: "\N{DOWNWARDS ARROW}"}
_MODERATED = (
    "Differences are paired by seed. Their p value is twice the smaller of those from a plain t test and from a "
    "moderated one (Smyth, 2004) with bounded prior degrees of freedom."
)
_TEST_COLUMNS = ["baseline", "difference", "corrected_p", "verdict"]


class MarkedFigures(NamedTuple):
    """A column for each problem, the caption that explains them, and their unrounded figures."""

    columns: list[Column]
    note: str
    data: pd.DataFrame


def paper_tables(grid: Grid, names: Names, measure: Measure, verdicts: Verdicts) -> Iterator[Table]:
    """One table, unless the problems are too many for a page."""
    if not any(cell.measured(measure.column) for cell in grid.cells):
        return
    parts = layouts(grid, names, PROBLEMS_IN_A_TABLE)
    for number, layout in enumerate(parts, 1):
        figures = marked_figures(layout, measure, verdicts)
        header, by_column = zip(*layout.naming_columns(), *figures.columns, strict=True)
        name, title = numbered("paper", measure.label, number, len(parts))
        yield Table(name, title, header, list(zip(*by_column, strict=True)), figures.note, figures.data, layout.rules)


def marked_figures(layout: ScoreLayout, measure: Measure, verdicts: Verdicts) -> MarkedFigures:
    """The layout's means and deviations, each with a mark if it differs significantly from the baseline's."""
    grid = layout.grid
    places = [(pair.cell, block) for pair, block in zip(verdicts.pairs, verdicts.blocks, strict=True)]
    tests = dict(zip(places, records(verdicts.comparisons), strict=True))
    columns, data, has_star = [], [], False
    for key, problem in layout.problems.items():
        best, remarks = best_lines(problem, measure), layout.remarks(problem)
        entries = {}
        for line, cell in problem.items():
            terms = dict(zip(grid.terms, key + line.budget, strict=True))
            test = tests.get((cell, tuple(terms[axis] for axis in verdicts.held)), {})
            mean, deviation = cell.mean_and_sd(measure.column)
            # Every percentage is measured on the test set.
            star = "*" if mean is not None and measure.unit == "%" and has_noisy_test(cell) else ""
            text = f"{mean_and_sd(cell, measure)}{star} {_MARKS.get(test.get('verdict', ''), '')}".rstrip()
            entries[line] = Entry(text, line in best, "" if mean is None else remarks[line])
            has_star |= bool(star)
            figures = {
                "seeds": len(cell.measured(measure.column)),
                measure.column: mean,
                f"{measure.column}_sd": deviation,
            }
            unused = {axis: value for axis, value in terms.items() if cell.settings[axis] is None}
            data.append(cell.settings | unused | figures | {each: test.get(each) for each in _TEST_COLUMNS})
        columns.append((layout.title(key) or measure.label, [entries.get(line, MISSING) for line in layout.lines]))

    notes = layout.notes(columns, measure.best)
    notes += _on_marks(layout.names, verdicts, Counter(str(row["verdict"]) for row in data if row["verdict"]))
    if has_star:
        notes.append("A star marks a test set with noisy labels.")
    return MarkedFigures(columns, " ".join(notes), pd.DataFrame(data))


def _on_marks(names: Names, verdicts: Verdicts, counts: Counter[str]) -> Iterator[str]:
    """The caption's sentences on the test. They say where the lack of a mark means that nothing was tested."""
    if counts.total() > counts[TOO_FEW_SEEDS] + counts[SAME_ON_EVERY_SEED]:
        yield (
            f"{_MARKS[HIGHER]} and {_MARKS[LOWER]} mark a mean that is significantly higher or lower than that of "
            f"{names.describe(verdicts.baseline)} under the same conditions."
        )
        test = _MODERATED if verdicts.is_moderated else "Differences are tested by a t test that is paired by seed."
        yield f"{test} The false discovery rate is held at {ERROR_RATE:.0%} (Benjamini and Hochberg, 1995)."
    if count := counts[TOO_FEW_SEEDS]:
        yield f"Not tested: {counted(count, 'difference')} with fewer than {FEWEST_SEEDS} seeds."
    if count := counts[SAME_ON_EVERY_SEED]:
        yield f"Not tested: {counted(count, 'difference')} that did not vary between seeds."

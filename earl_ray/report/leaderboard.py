"""Many methods in the order of their results, as a table and as a figure."""

import statistics
from collections import Counter
from collections.abc import Iterator

import numpy as np

from earl_ray.report.canvas import COLUMN_WIDTH, PAGE_WIDTH, look, part_shown, plain
from earl_ray.report.captions import over_seeds
from earl_ray.report.layout import Line, ScoreLayout, problems_of
from earl_ray.report.measures import Measure
from earl_ray.report.names import Names
from earl_ray.report.panels import Panels
from earl_ray.report.paper_table import PROBLEMS_IN_A_TABLE, marked_figures
from earl_ray.report.parts import Entry, Plot, Table
from earl_ray.results.declared import trains_jointly
from earl_ray.results.grid import Grid
from earl_ray.results.paired import Verdicts
from earl_ray.results.summary import Cell

# With fewer, the table for a paper shows the order at a glance.
_FEWEST_METHODS = 5
# So many rows of this height, in inches, fit on a page.
_MOST_PLOTTED = 50
_ROW_HEIGHT = 0.14
# In characters.
_LONGEST_NAME = 60
_WIDEST_IN_A_COLUMN = 20
# The share of a row's height over which its problems are spread, so that equal means do not hide each other.
_SPREAD = 0.45


class _Standings(ScoreLayout):
    """The lines of one budget, with the best first by their mean over the problems."""

    def __init__(self, grid: Grid, names: Names, measure: Measure) -> None:
        problems = problems_of(grid)
        # The budget with the most cells. That choice looks at no result.
        budgets = Counter(line.budget for problem in problems.values() for line in problem)
        budget = max(budgets, key=budgets.__getitem__, default=())
        within = {
            key: {line: cell for line, cell in problem.items() if line.budget == budget}
            for key, problem in problems.items()
        }
        within = {key: problem for key, problem in within.items() if problem}
        super().__init__(grid, names, dict(list(within.items())[:PROBLEMS_IN_A_TABLE]))
        self.budget = dict(zip(grid.budget, budget, strict=False))
        self.left_out = part_shown(len(self.problems), len(problems), "problems") + part_shown(
            1, len(budgets), "budgets"
        )

        # A line that lacks a problem has no mean, since it may lack the hardest.
        self.means: dict[Line, float] = {}
        for line in self.lines:
            means = [mean for cell in self.cells_of(line) if (mean := cell.mean(measure.column)) is not None]
            if len(means) == len(self.problems):
                self.means[line] = statistics.fmean(means)
        ranked = sorted(self.means, key=lambda line: -measure.merit(self.means[line]))
        self.lines = [*ranked, *(line for line in self.lines if line not in self.means)]
        self.rivals = [line for line in ranked if not trains_jointly(self.method(line))]
        self.is_worth_showing = bool(measure.best) and len(set(map(self.method, self.rivals))) >= _FEWEST_METHODS

    def cells_of(self, line: Line) -> list[Cell]:
        return [problem[line] for problem in self.problems.values() if line in problem]

    def method(self, line: Line) -> str:
        return self.cells_of(line)[0].settings["method"]

    def name(self, line: Line) -> str:
        """With any budget of its own in brackets."""
        problems = [problem for problem in self.problems.values() if line in problem]
        remarks = (", ".join(self.names.remarks(problem[line], list(problem.values()))) for problem in problems)
        own_budget = " or ".join(filter(None, dict.fromkeys(remarks)))
        name = self.names.cell(self.cells_of(line)[0], self.grid.variant)
        return f"{name} ({own_budget})" if own_budget else name

    def remarks(self, problem: dict[Line, Cell]) -> dict[Line, str]:
        """Only an unusual number of seeds, since a line's name has its budget."""
        return {line: self.unusual_seeds(cell) for line, cell in problem.items()}


def leaderboard(grid: Grid, names: Names, measure: Measure, verdicts: Verdicts) -> Iterator[Table | Plot]:
    """The table and the figure, if enough methods meet on one budget."""
    standings = _Standings(grid, names, measure)
    if standings.is_worth_showing:
        yield _table(standings, measure, verdicts)
        yield _plot(standings, measure)


def leaderboard_plot(grid: Grid, names: Names, measure: Measure) -> Iterator[Plot]:
    """The figure alone, which needs no baseline."""
    standings = _Standings(grid, names, measure)
    if standings.is_worth_showing:
        yield _plot(standings, measure)


def _table(standings: _Standings, measure: Measure, verdicts: Verdicts) -> Table:
    figures = marked_figures(standings, measure, verdicts)
    has_mean = len(standings.problems) > 1
    rows = []
    for index, line in enumerate(standings.lines):
        place = str(standings.rivals.index(line) + 1) if line in standings.rivals else "-"
        mean = f"{standings.means[line]:.{measure.digits}f}" if line in standings.means else "-"
        seconds = [row["train_seconds"] for cell in standings.cells_of(line) for row in cell.measured("train_seconds")]
        row: list[str | Entry] = [place, standings.name(line), *(column[index] for _, column in figures.columns)]
        rows.append([*row, *[mean] * has_mean, f"{statistics.median(seconds):,.1f}" if seconds else "-"])
    header = ["Rank", "Method", *(title for title, _ in figures.columns), *["Mean"] * has_mean, "Seconds"]
    budget = standings.names.title(standings.budget)
    note = (
        f"{figures.note}{f' {budget}.' if budget else ''} The order is that of the means, and neighbours may differ by "
        f"chance alone. Seconds is the median training time of a final trial.{standings.left_out}"
    )
    return Table("leaderboard", f"Ranked by {measure.words}", header, rows, note, figures.data)


def _plot(standings: _Standings, measure: Measure) -> Plot:
    lines = standings.lines[:_MOST_PLOTTED]
    labels = [plain(standings.name(line), _LONGEST_NAME) for line in lines]
    width = COLUMN_WIDTH if max(map(len, labels)) <= _WIDEST_IN_A_COLUMN else PAGE_WIDTH
    panels = Panels([""], measure.label, "", width=width, height=_ROW_HEIGHT * len(lines))
    (panel,) = panels.axes
    panel.set_yticks(range(len(lines)), labels)
    panel.set_ylim(len(lines) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)
    panel.grid(axis="x", color="#DDDDDD", linewidth=0.5)
    for row in range(0, len(lines), 2):
        panel.axhspan(row - 0.5, row + 0.5, color="#F2F2F2", linewidth=0, zorder=0)

    legend = {}
    for index, (key, problem) in enumerate(standings.problems.items()):
        figures = [problem[line].mean_and_sd(measure.column) if line in problem else (None, None) for line in lines]
        means, deviations = np.array(figures, dtype=float).T
        shift = _SPREAD * (index - (len(standings.problems) - 1) / 2) / len(standings.problems)
        bars = panel.errorbar(
            means, np.arange(len(lines)) + shift, xerr=deviations, linestyle="none", elinewidth=0.7, **look(index)
        )
        legend[standings.title(key)] = bars.lines[0]
    figure = panels.finish(standings.names.slice(standings.budget), legend if len(legend) > 1 else None)
    note = f"Mean and deviation {over_seeds(standings.cells)}.{standings.left_out}"
    note += part_shown(len(lines), len(standings.lines), "rows")
    return Plot("leaderboard", f"Ranked by {measure.words}", figure, note)

"""The sections of a report, in order. A section's parts are made only when they are asked for."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from matplotlib.figure import Figure

from earl_ray.report import context
from earl_ray.report.ablations import ablation_table
from earl_ray.report.answer import answer
from earl_ray.report.axis_plots import axis_plots
from earl_ray.report.buffer_plot import buffer_composition
from earl_ray.report.canvas import house_style
from earl_ray.report.classes import class_table, confusion_matrices
from earl_ray.report.differences import difference_tables
from earl_ray.report.earl_gains import earl_gains
from earl_ray.report.focus import Focus
from earl_ray.report.leaderboard import leaderboard, leaderboard_plot
from earl_ray.report.loss_plots import buffer_loss_gap, stream_losses
from earl_ray.report.measures import FAA, Measure, choose_measure
from earl_ray.report.names import Names
from earl_ray.report.paper_table import paper_tables
from earl_ray.report.parts import Plot, Section, Table
from earl_ray.report.scores import Published, score_tables
from earl_ray.report.suspects import suspects
from earl_ray.report.task_plots import (
    accuracy_against_memory,
    accuracy_against_time,
    accuracy_matrices,
    across_tasks,
    along_the_stream,
)
from earl_ray.report.trade_offs import fronts
from earl_ray.report.tuning import tuning_history, tuning_tables
from earl_ray.results.grid import Grid, grid_with_warning
from earl_ray.results.load import Results
from earl_ray.results.paired import Verdicts


def sections(
    grid: Grid, names: Names, measure: Measure, baseline: Mapping[str, Any], published: Published | None
) -> list[Section]:
    """The built-in sections of the page."""
    verdicts = Verdicts(grid, baseline, measure.column)
    return [
        Section("Summary", chain(answer(grid, names, measure, verdicts), context.overview(grid))),
        Section("Leaderboard", leaderboard(grid, names, measure, verdicts)),
        Section("Results", chain(paper_tables(grid, names, measure, verdicts), score_tables(grid, names, published))),
        Section("Differences", difference_tables(grid, names, measure, verdicts)),
        Section("With and without EARL's parts", earl_gains(grid, names, measure, verdicts)),
        Section("Along the axes", axis_plots(grid, names, measure)),
        Section("Inside the trials", _detail_plots(grid, names, measure)),
        Section("Suspect labels", suspects(grid.results)),
        Section("Ablations", ablation_table(grid, names, measure)),
        Section("Tuning", chain(tuning_tables(grid, names), fronts(grid, names), tuning_history(grid, names))),
        Section("Failed and diverged", context.troubles(grid)),
        Section("Settings", context.settings_tables(grid)),
    ]


def plots(results: Results, *, measure: str = FAA.column, rename: Mapping[str, str] | None = None) -> dict[str, Figure]:
    """The report's matplotlib figures, by the names of their files. `measure` and `rename` are as in `write_report`.

    A figure has no title. Its `get_label()` says which slice of the results it shows.
    """
    grid = grid_with_warning(results)
    names, chosen = Names(grid, rename), choose_measure(grid, measure)
    with house_style():
        parts = chain(
            leaderboard_plot(grid, names, chosen),
            axis_plots(grid, names, chosen),
            _detail_plots(grid, names, chosen),
            fronts(grid, names),
            tuning_history(grid, names),
        )
        return {part.name: part.figure for part in parts if isinstance(part, Plot)}


def _detail_plots(grid: Grid, names: Names, measure: Measure) -> Iterator[str | Plot | Table]:
    focus = Focus(grid, names)
    if focus.note:
        yield focus.note
    yield from along_the_stream(focus)
    yield from across_tasks(focus, "seen_accuracy", "Accuracy", unit=" (%)")
    yield from accuracy_matrices(focus)
    yield from across_tasks(focus, "purity", "Purity")
    yield from stream_losses(focus)
    yield from buffer_loss_gap(focus)
    yield from across_tasks(focus, "lipschitz", "Lipschitz estimate")
    yield from buffer_composition(focus)
    yield from accuracy_against_time(focus, measure)
    yield from accuracy_against_memory(focus, measure)
    yield from confusion_matrices(focus)
    yield from class_table(focus)

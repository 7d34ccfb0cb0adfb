"""What happened from task to task, and what it cost."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, StrMethodFormatter

from earl_ray.report.canvas import COLUMN_WIDTH, GREY, PAGE_WIDTH, look
from earl_ray.report.captions import over_seeds
from earl_ray.report.focus import Focus, Series
from earl_ray.report.heat import draw_heat
from earl_ray.report.measures import Measure
from earl_ray.report.panels import Panels
from earl_ray.report.parts import Plot
from earl_ray.results.columns import spans_a_decade
from earl_ray.results.summary import Cell

# In inches, for one panel as wide as a page.
_WIDE_PANEL_HEIGHT = 2.6
# On one curve. More would hide it.
_MOST_MARKERS = 10
# Cells whose memory is within this factor get no figure against it.
_LIKE_MEMORY = 1.25


def accuracy_matrices(focus: Focus) -> Iterator[Plot]:
    """Each task's accuracy after each task, as a heat map for each cell."""
    if not (frames := focus.details("accuracy", "accuracy")):
        return
    matrices = []
    for frame in frames.values():
        tasks = range(frame.after_task.max() + 1)
        means = frame.astype({"accuracy": float}).groupby(["after_task", "task"]).accuracy.mean().unstack()
        matrices.append(means.reindex(index=tasks, columns=tasks).to_numpy(float))
    share = "xy" if len({matrix.shape for matrix in matrices}) == 1 else ""
    panels = Panels(list(frames), "Task tested", "After task", share=share)
    colours = draw_heat(panels.axes, matrices, digits=0, limits=(0, 100), first=1)
    for panel in panels.axes:
        panel.locator_params(integer=True, min_n_ticks=1)
    figure = panels.finish(focus.heading, colour_bar=(colours, "Accuracy (%)"))
    note = "Mean over seeds. Forgetting is the fall down a column."
    yield Plot("accuracy_matrices", "Accuracy on each task", figure, note)


def across_tasks(focus: Focus, column: str, title: str, unit: str = "") -> Iterator[Plot]:
    """A column of the `tasks` table."""
    if curves := _mean_curves(focus, "tasks", "task", column):
        # A store counts tasks from 0, and a paper from 1.
        curves = {name: curve.set_axis(curve.index + 1) for name, curve in curves.items()}
        figure, remark = _curve_figure(focus, curves, "Task", title + unit)
        note = f"At the end of each task, as the mean over seeds.{remark}"
        yield Plot(f"{column}_across_tasks", f"{title} across tasks", figure, note)


def along_the_stream(focus: Focus) -> Iterator[Plot]:
    """The tests that `anytime_every` asked for."""
    if curves := _mean_curves(focus, "anytime", "samples_seen", "accuracy"):
        figure, remark = _curve_figure(focus, curves, "Samples seen", "Accuracy (%)")
        note = f"Mean over seeds. A curve's mean height is the anytime accuracy.{remark}"
        yield Plot("anytime_accuracy", "Accuracy along the stream", figure, note)


def accuracy_against_time(focus: Focus, measure: Measure) -> Iterator[Plot]:
    """A point for each cell: its measure against its training time."""
    if not (cells := _having(focus, measure, "train_seconds")):
        return
    devices = sorted({row["device"] for cell in cells.values() for row in cell.measured("device")})
    note = f"Means {over_seeds(cells.values())}."
    if devices:
        note += f" Timed on {', '.join(devices)}."
    if len(devices) > 1:
        note += " Times from different devices do not compare."
    figure = _cost_figure(focus, cells, measure, "train_seconds", "Training seconds")
    yield Plot("accuracy_against_time", f"{measure.name} against time", figure, note)


def accuracy_against_memory(focus: Focus, measure: Measure) -> Iterator[Plot]:
    """A point for each cell, if they differ in how much they hold."""
    cells = _having(focus, measure, "memory_mb")
    sizes = [cell.mean("memory_mb") or 0 for cell in cells.values()]
    if cells and max(sizes) > _LIKE_MEMORY * min(sizes):
        note = f"Means {over_seeds(cells.values())}. Memory is all that a learner carries from task to task."
        figure = _cost_figure(focus, cells, measure, "memory_mb", "Memory (MB)")
        yield Plot("accuracy_against_memory", f"{measure.name} against memory", figure, note)


def _mean_curves(focus: Focus, table: str, x: str, y: str) -> dict[str, pd.Series]:
    return {name: frame[y].astype(float).groupby(frame[x]).mean() for name, frame in focus.details(table, y).items()}


def _curve_figure(focus: Focus, curves: dict[str, pd.Series], x: str, y: str) -> tuple[Figure, str]:
    """Cells share panels where they can, and otherwise get one each. Also gives a remark for the caption."""
    legend, remark = {}, ""
    if shared := focus.shared_panels(curves):
        panels = _side_by_side(list(shared), x, y)
        for panel, rivals in zip(panels.axes, shared.values(), strict=True):
            for each in rivals:
                legend[each.label] = _draw_curve(panel, curves[each.cell], each.look)
    else:
        panels = Panels(list(curves), x, y)
        # One line with breaks draws faster than many.
        others = np.concatenate([[*curve.items(), (np.nan, np.nan)] for curve in curves.values()])
        for panel, curve in zip(panels.axes, curves.values(), strict=True):
            panel.plot(*others.T, color=GREY, linewidth=0.6)
            _draw_curve(panel, curve, 0)
        remark = " The other cells are in grey."
    panels.axes[0].locator_params("x", integer=True, min_n_ticks=1)
    panels.axes[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    return panels.finish(focus.heading, legend), remark


def _draw_curve(panel: Axes, curve: pd.Series, index: int) -> Line2D:
    return panel.plot(curve, markevery=-(-len(curve) // _MOST_MARKERS), **look(index))[0]


def _side_by_side(titles: list[str], x: str, y: str) -> Panels:
    return Panels(titles, x, y, width=COLUMN_WIDTH if len(titles) == 1 else PAGE_WIDTH)


def _having(focus: Focus, measure: Measure, cost: str) -> dict[str, Cell]:
    """The cells that have both. A cost is not plotted against itself."""
    cells = {} if measure.column == cost else focus.cells
    return {name: cell for name, cell in cells.items() if cell.mean(cost) and cell.measured(measure.column)}


def _cost_figure(focus: Focus, cells: dict[str, Cell], measure: Measure, cost: str, label: str) -> Figure:
    points = {name: (cell.mean(cost) or 0, cell.mean(measure.column) or 0) for name, cell in cells.items()}
    if shared := focus.shared_panels(cells):
        panels = _side_by_side(list(shared), label, measure.label)
    else:
        # Many names need a page's width for their legend.
        shared = {"": [Series(name, name, index) for index, name in enumerate(cells)]}
        panels = Panels([""], label, measure.label, width=PAGE_WIDTH, height=_WIDE_PANEL_HEIGHT)
    legend = {}
    for panel, rivals in zip(panels.axes, shared.values(), strict=True):
        # The legend goes from the top down, as the points do.
        for each in sorted(rivals, key=lambda each: -points[each.cell][1]):
            (legend[each.label],) = panel.plot(*points[each.cell], linestyle="", markersize=5, **look(each.look))
    # The panels share their scales.
    panel = panels.axes[0]
    costs = [cost for cost, _ in points.values()]
    if spans_a_decade(costs):
        panel.set_xscale("log")
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=StrMethodFormatter("{x:g}"))
        panel.minorticks_off()
    else:
        panel.set_xlim(0, 1.1 * max(costs))
    return panels.finish(focus.heading, legend)

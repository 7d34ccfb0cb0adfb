"""What happened from task to task, and what it cost."""

from collections.abc import Iterator

import numpy as np
from matplotlib.ticker import LogLocator, StrMethodFormatter

from earl_ray.report.canvas import COLOURS, COLUMN_WIDTH, GREY, PAGE_WIDTH, look
from earl_ray.report.captions import over_seeds
from earl_ray.report.focus import Focus
from earl_ray.report.heat import draw_heat
from earl_ray.report.panels import Panels
from earl_ray.report.parts import Plot
from earl_ray.report.scores import FAA
from earl_ray.results.columns import spans_a_decade

# In inches, for one panel as wide as a page.
_WIDE_PANEL_HEIGHT = 2.6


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
    colours = draw_heat(panels.axes, matrices, digits=0, limits=(0, 100))
    for panel in panels.axes:
        panel.locator_params(integer=True, min_n_ticks=1)
    figure = panels.finish(focus.heading, colour_bar=(colours, "Accuracy (%)"))
    note = "Mean over seeds. Forgetting is the fall down a column."
    yield Plot("accuracy_matrices", "Accuracy on each task", figure, note)


def across_tasks(focus: Focus, column: str, title: str) -> Iterator[Plot]:
    """A column of the `tasks` table. Few cells share a panel, and many get one each."""
    frames = focus.details("tasks", column)
    curves = {name: frame[column].astype(float).groupby(frame.task).mean() for name, frame in frames.items()}
    if not curves:
        return
    note, legend = "At the end of each task, as the mean over seeds.", {}
    if len(curves) <= len(COLOURS):
        panels = Panels([""], "Task", title)
        for index, (name, curve) in enumerate(curves.items()):
            (legend[name],) = panels.axes[0].plot(curve, **look(index))
    else:
        panels = Panels(list(curves), "Task", title)
        # One line with breaks draws faster than many.
        others = np.concatenate([[*curve.items(), (np.nan, np.nan)] for curve in curves.values()])
        for panel, curve in zip(panels.axes, curves.values(), strict=True):
            panel.plot(*others.T, color=GREY, linewidth=0.6)
            panel.plot(curve, **look(0))
        note += " The other cells are in grey."
    panels.axes[0].locator_params("x", integer=True, min_n_ticks=1)
    yield Plot(f"{column}_across_tasks", f"{title} across tasks", panels.finish(focus.heading, legend), note)


def accuracy_against_time(focus: Focus) -> Iterator[Plot]:
    """A point for each cell: its FAA against its training time."""
    cells = {name: cell for name, cell in focus.cells.items() if cell.mean("train_seconds") and cell.measured("faa")}
    if not cells:
        return
    points = {name: (cell.mean("train_seconds") or 0, cell.mean("faa") or 0) for name, cell in cells.items()}
    # Many names need a page's width for their legend.
    width, height = (COLUMN_WIDTH, None) if len(cells) <= len(COLOURS) else (PAGE_WIDTH, _WIDE_PANEL_HEIGHT)
    panels = Panels([""], "Training seconds", FAA.label, width=width, height=height)
    (panel,), handles = panels.axes, {}
    for index, (name, point) in enumerate(points.items()):
        (handles[name],) = panel.plot(*point, linestyle="", markersize=5, **look(index))
    seconds = [seconds for seconds, _ in points.values()]
    if spans_a_decade(seconds):
        panel.set_xscale("log")
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=StrMethodFormatter("{x:g}"))
        panel.minorticks_off()
    else:
        panel.set_xlim(0, 1.1 * max(seconds))
    # From the top down, as the points are.
    legend = {name: handles[name] for name in sorted(points, key=lambda name: -points[name][1])}

    devices = sorted({row["device"] for cell in cells.values() for row in cell.measured("device")})
    note = f"Means {over_seeds(cells.values())}."
    if devices:
        note += f" Timed on {', '.join(devices)}."
    if len(devices) > 1:
        note += " Times from different devices do not compare."
    yield Plot("accuracy_against_time", "Accuracy against time", panels.finish(focus.heading, legend), note)

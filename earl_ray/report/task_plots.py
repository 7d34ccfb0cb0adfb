"""What happened from task to task, and what it cost."""

from collections.abc import Iterator

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.ticker import LogLocator, MaxNLocator, StrMethodFormatter

from earl_ray.report.canvas import COLOURS, GREY, legend, look, panels
from earl_ray.report.focus import Focus
from earl_ray.report.heat import draw_heat
from earl_ray.report.parts import Plot


def accuracy_matrices(focus: Focus) -> Iterator[Plot]:
    if not (frames := focus.details("accuracy", "accuracy")):
        return
    matrices = []
    for frame in frames.values():
        tasks = range(frame.after_task.max() + 1)
        means = frame.astype({"accuracy": float}).groupby(["after_task", "task"]).accuracy.mean().unstack()
        matrices.append(means.reindex(index=tasks, columns=tasks).to_numpy(float))
    share = "xy" if len({matrix.shape for matrix in matrices}) == 1 else ""
    figure, axes = panels(list(frames), "Task tested", "After task", share=share)
    draw_heat(figure, axes, matrices, "Accuracy", digits=0, scale=Normalize(0, 100))
    for panel in axes:
        panel.locator_params(integer=True, min_n_ticks=1)
    yield Plot(
        "accuracy_matrices", "Accuracy on each task", figure, "Mean over seeds. Forgetting is the fall down a column."
    )


def across_tasks(focus: Focus, column: str, title: str) -> Iterator[Plot]:
    frames = focus.details("tasks", column)
    curves = {name: frame[column].astype(float).groupby(frame.task).mean() for name, frame in frames.items()}
    if not curves:
        return
    note = "At the end of each task, as the mean over seeds."
    if len(curves) <= len(COLOURS):
        figure, axes = panels([""], "Task", title)
        lines = [axes[0].plot(curve, **look(index))[0] for index, curve in enumerate(curves.values())]
        legend(figure, dict(zip(curves, lines, strict=True)))
    else:
        figure, axes = panels(list(curves), "Task", title)
        # One line with breaks draws faster than many.
        others = np.concatenate([[*curve.items(), (np.nan, np.nan)] for curve in curves.values()])
        for panel, curve in zip(axes, curves.values(), strict=True):
            panel.plot(*others.T, color=GREY, linewidth=0.6)
            panel.plot(curve, **look(0))
        note += " The other cells are in grey."
    axes[0].xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    yield Plot(f"{column}_across_tasks", f"{title} across tasks", figure, note)


def accuracy_against_time(focus: Focus) -> Iterator[Plot]:
    cells = {name: cell for name, cell in focus.cells.items() if cell.mean("train_seconds") and cell.measured("faa")}
    if not cells:
        return
    seconds, accuracies = (np.array([cell.mean(name) for cell in cells.values()]) for name in ("train_seconds", "faa"))
    figure, (panel,) = panels([""], "Training seconds", "FAA")
    points = [
        panel.plot(x, y, linestyle="", markersize=7, **look(index))[0]
        for index, (x, y) in enumerate(zip(seconds, accuracies, strict=True))
    ]
    if seconds.max() >= 10 * seconds.min():
        panel.set_xscale("log")
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=StrMethodFormatter("{x:g}"))
        panel.minorticks_off()
    else:
        panel.set_xlim(0, 1.1 * seconds.max())
    names = list(cells)
    # From the top down, as the points are.
    legend(figure, {names[index]: points[index] for index in np.argsort(-accuracies, kind="stable")})
    devices = sorted({row["device"] for cell in cells.values() for row in cell.measured("device")})
    note = "Means over seeds." + (f" Timed on {', '.join(devices)}." if devices else "")
    note += " Times from different devices do not compare." if devices[1:] else ""
    yield Plot("accuracy_against_time", "Accuracy against time", figure, note)

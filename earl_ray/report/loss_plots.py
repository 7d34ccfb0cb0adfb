"""The loss of clean and of noisy samples, epoch by epoch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from earl_ray.report.canvas import BLUE, VERMILION
from earl_ray.report.focus import Focus
from earl_ray.report.panels import Panels
from earl_ray.report.parts import Plot

# Beyond this, single epochs are too narrow to see.
_MOST_EPOCHS = 60
_SHADES = {"forgetting": "#DDDDDD", "consolidation": "#FAF3B4"}
_LINE_STYLES: list[dict[str, Any]] = [{"color": BLUE, "linestyle": "-"}, {"color": VERMILION, "linestyle": "--"}]


def stream_losses(focus: Focus) -> Iterator[Plot]:
    """The mean loss of the stream's rightly and wrongly labelled samples."""
    if frames := focus.details("epochs", "loss_clean"):
        figure, note = _draw(frames, {"loss_clean": "clean", "loss_noisy": "noisy"}, "Stream loss", focus.heading)
        yield Plot("losses", "Loss of clean and noisy samples", figure, note)


def buffer_loss_gap(focus: Focus) -> Iterator[Plot]:
    """How much higher the loss of the buffer's noisy entries is than that of its clean ones."""
    gaps = {
        name: frame.assign(gap=frame.buffer_loss_noisy.astype(float) - frame.buffer_loss_clean.astype(float))
        for name, frame in focus.details("epochs", "buffer_loss_clean", "buffer_loss_noisy").items()
    }
    if gaps:
        figure, note = _draw(gaps, {"gap": "noisy minus clean"}, "Loss gap", focus.heading)
        yield Plot("buffer_loss_gap", "Loss gap in the buffer", figure, note)


def _draw(frames: dict[str, pd.DataFrame], lines: dict[str, str], y: str, heading: str) -> tuple[Figure, str]:
    """A figure with a panel for each cell, and its caption. `lines` gives each column's name in the legend."""
    every = [_mean_epochs(frame, list(lines)) for frame in frames.values()]
    chosen = [_last_tasks(epochs) for epochs in every]
    is_aligned = len({(epochs.index[0], len(epochs)) for epochs in chosen}) == 1
    panels = Panels(list(frames), "Epoch, counted over all tasks", y, share="xy" if is_aligned else "y")
    legend: dict[str, object] = {}
    for panel, epochs in zip(panels.axes, chosen, strict=True):
        for (column, name), style in zip(lines.items(), _LINE_STYLES, strict=False):
            if epochs[column].notna().any():
                # With a marker, or a task of one epoch would not show.
                (legend[name],) = panel.plot(*_broken_at_tasks(epochs, column), marker=".", markersize=2, **style)
        legend |= _shade(panel, epochs)
        panel.locator_params("x", integer=True, min_n_ticks=1)
    note = "Mean over seeds. The line breaks where a task of several epochs ends."
    if any(len(part) < len(whole) for part, whole in zip(chosen, every, strict=True)):
        note += f" Shows the last task, and as many before it as fit in {_MOST_EPOCHS} epochs."
    return panels.finish(heading, legend), note


def _mean_epochs(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A row for each epoch, numbered from 1 over all tasks."""
    # Consolidation comes after a task's own epochs, whatever its numbers.
    frame = frame.astype(dict.fromkeys(columns, float)).assign(late=frame.kind == "consolidation")
    epochs = frame.groupby(["task", "late", "epoch", "kind"])[columns].mean().reset_index()
    return epochs.set_axis(epochs.index + 1)


def _last_tasks(epochs: pd.DataFrame) -> pd.DataFrame:
    if len(epochs) <= _MOST_EPOCHS:
        return epochs
    first_whole_task = epochs.task.iloc[-_MOST_EPOCHS - 1] + 1
    return epochs[epochs.task >= min(first_whole_task, epochs.task.iloc[-1])]


def _broken_at_tasks(epochs: pd.DataFrame, column: str) -> list[np.ndarray]:
    """The x and y of a line, with a NaN between tasks. With one epoch a task, no line would be left, so it is whole."""
    starts = np.flatnonzero(np.diff(epochs.task) * (not epochs.task.is_unique)) + 1
    return [np.insert(values.to_numpy(float), starts, np.nan) for values in (epochs.index, epochs[column])]


def _shade(panel: Axes, epochs: pd.DataFrame) -> dict[str, Patch]:
    """Shade the epochs that are of a special kind, and return their entries for the legend."""
    handles = {}
    for kind, colour in _SHADES.items():
        if spans := [(at - 0.5, 1) for at in epochs.index[epochs.kind == kind]]:
            panel.broken_barh(spans, (0, 1), transform=panel.get_xaxis_transform(), facecolor=colour, zorder=0)
            handles[f"{kind} epoch"] = Patch(facecolor=colour)
    return handles

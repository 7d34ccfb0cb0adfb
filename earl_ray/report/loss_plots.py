"""The loss of clean and of noisy samples, epoch by epoch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from earl_ray.report.canvas import COLOURS, legend, panels
from earl_ray.report.focus import Focus
from earl_ray.report.parts import Plot

# Beyond this, single epochs are too narrow to see.
_MOST_EPOCHS = 60
_SHADES = {"forgetting": "#DDDDDD", "consolidation": "#FAF3B4"}


def stream_losses(focus: Focus) -> Iterator[Plot]:
    if frames := focus.details("epochs", "loss_clean"):
        lines = {"loss_clean": "clean", "loss_noisy": "noisy"}
        yield _plot("losses", "Loss of clean and noisy samples", "Stream loss", frames, lines)


def buffer_loss_gap(focus: Focus) -> Iterator[Plot]:
    gaps = {
        name: frame.assign(gap=frame.buffer_loss_noisy.astype(float) - frame.buffer_loss_clean.astype(float))
        for name, frame in focus.details("epochs", "buffer_loss_clean", "buffer_loss_noisy").items()
    }
    if gaps:
        yield _plot("buffer_loss_gap", "Loss gap in the buffer", "Loss gap", gaps, {"gap": "noisy minus clean"})


def _plot(name: str, title: str, measure: str, frames: dict[str, pd.DataFrame], lines: dict[str, str]) -> Plot:
    every = [_mean_epochs(frame, list(lines)) for frame in frames.values()]
    chosen = [_last_tasks(epochs) for epochs in every]
    is_aligned = len({(epochs.index[0], len(epochs)) for epochs in chosen}) == 1
    figure, axes = panels(list(frames), "Epoch, counted over all tasks", measure, share="xy" if is_aligned else "y")
    handles: dict[str, object] = {}
    for panel, epochs in zip(axes, chosen, strict=True):
        for index, (column, words) in enumerate(lines.items()):
            if epochs[column].notna().any():
                # A marker, or a task of one epoch would not show.
                style: dict[str, Any] = {
                    "color": COLOURS[index],
                    "linestyle": ("-", "--")[index],
                    "marker": ".",
                    "markersize": 2.5,
                }
                (handles[words],) = panel.plot(*_broken_at_tasks(epochs, column), **style)
        handles |= _shade(panel, epochs)
        panel.locator_params("x", integer=True, min_n_ticks=1)
    legend(figure, handles)
    note = "Mean over seeds. The line breaks where a task ends."
    if any(len(part) < len(whole) for part, whole in zip(chosen, every, strict=True)):
        note += f" Shows the last task, and as many before it as fit in {_MOST_EPOCHS} epochs."
    return Plot(name, title, figure, note)


def _mean_epochs(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    # Consolidation comes after a task's own epochs, whatever its numbers.
    frame = frame.astype(dict.fromkeys(columns, float)).assign(late=frame.kind == "consolidation")
    return frame.groupby(["task", "late", "epoch", "kind"])[columns].mean().reset_index()


def _last_tasks(epochs: pd.DataFrame) -> pd.DataFrame:
    if len(epochs) <= _MOST_EPOCHS:
        return epochs
    return epochs[epochs.task >= min(epochs.task.iloc[-_MOST_EPOCHS - 1] + 1, epochs.task.iloc[-1])]


def _broken_at_tasks(epochs: pd.DataFrame, column: str) -> list[np.ndarray]:
    starts = np.flatnonzero(np.diff(epochs.task)) + 1
    return [np.insert(values.to_numpy(float), starts, np.nan) for values in (epochs.index, epochs[column])]


def _shade(panel: Axes, epochs: pd.DataFrame) -> dict[str, Patch]:
    handles = {}
    for kind, colour in _SHADES.items():
        if spans := [(at - 0.5, 1) for at in epochs.index[epochs.kind == kind]]:
            panel.broken_barh(spans, (0, 1), transform=panel.get_xaxis_transform(), facecolor=colour, zorder=0)
            handles[f"{kind} epoch"] = Patch(facecolor=colour)
    return handles

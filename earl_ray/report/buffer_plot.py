"""What the buffer holds in the end, class by class."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from earl_ray.report.canvas import BLUE, ORANGE, SMALLEST_FONT_SIZE, part_shown, plain
from earl_ray.report.focus import Focus
from earl_ray.report.panels import Panels
from earl_ray.report.parts import Plot

_RIGHT, _WRONG, _UNKNOWN = "right label", "wrong label", "truth unknown"
_COLOURS = {_RIGHT: BLUE, _WRONG: ORANGE, _UNKNOWN: "#999999"}
# In one panel, and in the whole figure. More do not fit on a page.
_MOST_CLASSES = 120
_MOST_BARS = 480
# In inches, for one line of the smallest text.
_ROW_HEIGHT = 0.1
# As a share of its row.
_BAR_HEIGHT = 0.8
_LONGEST_CLASS_NAME = 18


def buffer_composition(focus: Focus) -> Iterator[Plot]:
    """For each cell's first seed, a bar for each class that is split into right and wrong labels."""
    tasks = focus.details("tasks", seeds=1)
    every = {name: _counts(entries, tasks.get(name)) for name, entries in focus.details("buffer", seeds=1).items()}
    if not every:
        return
    classes = max(map(len, every.values()))
    bars = min(classes, _MOST_CLASSES)
    counts = {name: table.iloc[:bars] for name, table in list(every.items())[: _MOST_BARS // bars]}
    # Panels share a scale where they have the same classes, or buffers of the same size.
    same_classes = len({tuple(table.index) for table in counts.values()}) == 1
    same_size = len({table.to_numpy().sum() for table in counts.values()}) == 1
    share = "x" * same_size + "y" * same_classes
    panels = Panels(list(counts), "Entries", "Label", height=_ROW_HEIGHT * (bars + 1), share=share)
    for panel, table in zip(panels.axes, counts.values(), strict=True):
        _draw_bars(panel, table)
        if panel is panels.axes[0] or not same_classes:
            panel.set_yticks(range(len(table)), [plain(name, _LONGEST_CLASS_NAME) for name in table.index])

    present = [kind for kind in _COLOURS if any(table[kind].any() for table in counts.values())]
    figure = panels.finish(focus.heading, legend={kind: Patch(facecolor=_COLOURS[kind]) for kind in present})
    note = "After the last task, for each cell's first seed." + part_shown(len(counts), len(every), "cells")
    if bars < classes:
        note += f" Shows the first {bars} of {classes:,} classes."
    yield Plot("buffer_composition", "The buffer by class", figure, note)


def _draw_bars(panel: Axes, table: pd.DataFrame) -> None:
    starts = np.zeros(len(table))
    tops = np.arange(len(table)) - _BAR_HEIGHT / 2
    for kind, colour in _COLOURS.items():
        ends = starts + table[kind].to_numpy()
        boxes = [
            [(start, top), (end, top), (end, top + _BAR_HEIGHT), (start, top + _BAR_HEIGHT)]
            for start, end, top in zip(starts, ends, tops, strict=True)
        ]
        # One collection draws far faster than a patch for each bar.
        bars = PolyCollection(boxes, facecolors=colour)
        # No margin goes to the left of zero.
        bars.sticky_edges.x.append(0)
        panel.add_collection(bars)
        starts = ends
    panel.autoscale(axis="x")
    panel.set_ylim(len(table) - 0.5, -0.5)
    panel.locator_params("x", integer=True)
    panel.tick_params("y", length=0, labelsize=SMALLEST_FONT_SIZE)


def _counts(entries: pd.DataFrame, tasks: pd.DataFrame | None) -> pd.DataFrame:
    """A row for each class, also one that the buffer lacks, and a column for each kind of entry."""
    entries = entries[entries.task == entries.task.max()]
    names = {label: str(label) for label in entries.label}
    for task in [] if tasks is None else tasks.to_dict("records"):
        classes = task["classes"] if isinstance(task["classes"], list) else []
        given = task["class_names"] if isinstance(task.get("class_names"), list) else classes
        names |= dict(zip(classes, map(str, given), strict=True))
    kinds = np.select([entries.true_label.isna(), entries.label == entries.true_label], [_UNKNOWN, _RIGHT], _WRONG)
    counts = entries.groupby(["label", kinds]).size().unstack(fill_value=0)
    return counts.reindex(index=sorted(names), columns=list(_COLOURS), fill_value=0).rename(index=names)

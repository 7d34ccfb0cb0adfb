"""What the buffer holds in the end, class by class."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from earl_ray.report.canvas import COLOURS, legend, panels, part_shown, plain
from earl_ray.report.focus import Focus
from earl_ray.report.parts import Plot

_KINDS = {"right label": COLOURS[0], "wrong label": COLOURS[4], "truth unknown": "#999999"}
_MOST_CLASSES = 120
_MOST_BARS = 480


def buffer_composition(focus: Focus) -> Iterator[Plot]:
    tasks = focus.details("tasks", seeds=1)
    every = {name: _counts(entries, tasks.get(name)) for name, entries in focus.details("buffer", seeds=1).items()}
    if not every:
        return
    classes = max(map(len, every.values()))
    bars = min(classes, _MOST_CLASSES)
    counts = dict(list(every.items())[: _MOST_BARS // bars])
    is_alike = len({tuple(each.index) for each in counts.values()}) == 1
    height = (0.15 if bars <= 30 else 0.11) * bars + 0.6
    figure, axes = panels(list(counts), "Entries", "Label", height=height, share="y" if is_alike else "")
    for panel, whole in zip(axes, counts.values(), strict=True):
        table, left = whole.iloc[:bars], np.zeros(min(bars, len(whole)))
        for kind, colour in _KINDS.items():
            right = left + table[kind].to_numpy()
            boxes = [
                [(start, at - 0.4), (end, at - 0.4), (end, at + 0.4), (start, at + 0.4)]
                for at, (start, end) in enumerate(zip(left, right, strict=True))
            ]
            # One collection draws far faster than a patch for each bar.
            panel.add_collection(PolyCollection(boxes, facecolors=colour))
            left = right
        panel.set(xlim=(0, 1.05 * max(1, left.max())), ylim=(len(table) - 0.5, -0.5))
        panel.locator_params("x", integer=True)
        panel.tick_params("y", length=0, labelsize=8 if bars <= 30 else 6.5)
        if panel is axes[0] or not is_alike:
            panel.set_yticks(range(len(table)), [plain(name, 24, 1) for name in table.index])
    present = [kind for kind in _KINDS if any(table[kind].any() for table in counts.values())]
    legend(figure, {kind: Patch(facecolor=_KINDS[kind]) for kind in present})
    note = "After the last task, for each cell's first seed." + part_shown(len(counts), len(every), "cells")
    note += f" Shows the first {bars} of {classes:,} classes." if bars < classes else ""
    yield Plot("buffer_composition", "The buffer by class", figure, note)


def _counts(entries: pd.DataFrame, tasks: pd.DataFrame | None) -> pd.DataFrame:
    """A row for each class, also one that the buffer lacks, and a column for each kind of entry."""
    entries = entries[entries.task == entries.task.max()]
    names = {label: str(label) for label in entries.label}
    for task in [] if tasks is None else tasks.to_dict("records"):
        classes = task["classes"] if isinstance(task["classes"], list) else []
        given = task["class_names"] if isinstance(task.get("class_names"), list) else classes
        names |= dict(zip(classes, map(str, given), strict=True))
    right, wrong, unknown = _KINDS
    kinds = np.select([entries.true_label.isna(), entries.label == entries.true_label], [unknown, right], wrong)
    counts = entries.groupby(["label", kinds]).size().unstack(fill_value=0)
    return counts.reindex(index=sorted(names), columns=list(_KINDS), fill_value=0).rename(index=names)

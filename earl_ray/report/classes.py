"""How each class did after the last task: its precision and recall, and what it was mistaken for."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from earl_ray.report.canvas import COLUMN_WIDTH, PAGE_WIDTH, SMALLEST_FONT_SIZE, part_shown, plain
from earl_ray.report.focus import Focus
from earl_ray.report.heat import draw_heat
from earl_ray.report.panels import Panels
from earl_ray.report.parts import Plot, Table
from earl_ray.results.metrics import Confusion

# Of the table on the page. Its CSV file has every class.
_MOST_ROWS = 48
_MOST_MATRICES = 16
# With more classes than this, their names do not fit along a matrix.
_MOST_NAMED = 20
# With more classes than this, neighbours share a row, or a row would be thinner than a printer's dot.
_MOST_MATRIX_ROWS = 100
_LONGEST_CLASS_NAME = 14
# In inches, for one line of the smallest text.
_ROW_HEIGHT = 0.11
# In inches, so that a matrix is about square: its side alone in a column, and the sum of the sides across a page.
_LARGEST_HEIGHT = 2.1
_ROOM_ACROSS = 5.0
_NUMBERED_TICKS = 5
_SCORES = ["precision", "recall", "f1"]


class _Tested(NamedTuple):
    """A cell's test predictions, pooled over its seeds."""

    confusion: Confusion
    names: dict[int, str]
    seeds: int


def class_table(focus: Focus) -> Iterator[Table]:
    """Each cell's classes, from the lowest recall up, as far as they fit."""
    if not (cells := _tested(focus)):
        return
    scores = {name: _class_scores(tested) for name, tested in cells.items()}
    each = _MOST_ROWS // len(scores)
    rows: list[list[str]] = []
    rules = set()
    for name, frame in scores.items():
        rules.add(len(rows))
        for row in frame.sort_values("recall", kind="stable")[:each].to_dict("records"):
            mistake = f"{row['mistaken_for']} ({row['mistaken_percent']:.0f}%)" if row["mistaken_percent"] else "-"
            percents = ["-" if np.isnan(row[score]) else f"{row[score]:.1f}" for score in _SCORES]
            rows.append([name, row["class"], f"{row['test_samples']:,.0f}", *percents, mistake])

    header = ["Cell", "Class", "Test samples", "Precision", "Recall", "F1", "Most often taken for"]
    note = f"{focus.heading}. In percent, after the last task, with the seeds' predictions pooled."
    if (classes := max(map(len, scores.values()))) > each:
        note += f" Shows the {each} of {classes:,} classes with the lowest recall. The CSV file has them all."
    data = pd.concat(scores, names=["cell"]).reset_index("cell")
    is_one = len(scores) == 1
    shown = slice(1 if is_one else 0, None)
    rows = [row[shown] for row in rows]
    title = "Precision and recall by class"
    yield Table("classes", title, header[shown], rows, note, data, frozenset(rules - {0}), folded=not is_one)


def confusion_matrices(focus: Focus) -> Iterator[Plot]:
    """For each cell, the share of each class's test samples that is predicted as each class."""
    if not (every := _tested(focus)):
        return
    cells = dict(list(every.items())[:_MOST_MATRICES])
    most_classes = max(len(tested.names) for tested in cells.values())
    are_named = most_classes <= _MOST_NAMED
    together = -(-most_classes // _MOST_MATRIX_ROWS)
    are_alike = len({tuple(tested.names.items()) for tested in cells.values()}) == 1
    # Named rows and columns need a wider panel than a curve does.
    across = 2 if are_named and (most_classes > _MOST_NAMED // 2 or not are_alike) else 4
    square = min(_LARGEST_HEIGHT, _ROOM_ACROSS / min(len(cells), across))
    panels = Panels(
        list(cells),
        "Predicted class",
        "Test label",
        share="xy" if are_alike else "",
        width=COLUMN_WIDTH if len(cells) == 1 else PAGE_WIDTH,
        height=max(square, _ROW_HEIGHT * most_classes if are_named else 0),
        across=across,
    )
    matrices = [_shares(tested, together) for tested in cells.values()]
    colours = draw_heat(panels.axes, matrices, digits=0, limits=(0, 100), with_numbers=len(cells) <= 2)
    for panel, tested in zip(panels.axes, cells.values(), strict=True):
        if are_named:
            _name_classes(panel, list(tested.names.values()))
        else:
            _number_classes(panel, list(tested.names)[::together])

    note = "After the last task, with the seeds' predictions pooled. Each row adds up to 100."
    if together > 1:
        note += f" Each row and column stands for {together} classes with neighbouring numbers."
    note += part_shown(len(cells), len(every), "cells")
    figure = panels.finish(focus.heading, colour_bar=(colours, "Share of the row (%)"))
    yield Plot("confusion_matrices", "Confusion matrices", figure, note)


def _tested(focus: Focus) -> dict[str, _Tested]:
    return {
        name: _Tested(
            Confusion.from_rows(rows.label.tolist(), rows.predicted_as.tolist(), rows.predicted_counts.tolist()),
            dict(sorted(zip(rows.label, rows.label_name, strict=True))),
            rows.trial_id.nunique(),
        )
        for name, rows in focus.details("classes").items()
    }


def _class_scores(tested: _Tested) -> pd.DataFrame:
    confusion, scores = tested.confusion, tested.confusion.by_class
    cells = pd.DataFrame({"label": confusion.labels, "taken_for": confusion.predictions, "samples": confusion.counts})
    mistakes = cells[cells.label != cells.taken_for].groupby(["label", "taken_for"], as_index=False).sum()
    commonest = mistakes.sort_values("samples", ascending=False, kind="stable").drop_duplicates("label")
    commonest = commonest.set_index("label").reindex(scores.classes)
    return pd.DataFrame(
        {
            "class": [tested.names[label] for label in scores.classes],
            "test_samples": scores.samples / tested.seeds,
            **{name: getattr(scores, name) for name in _SCORES},
            "mistaken_for": commonest.taken_for.map(tested.names).to_numpy(),
            "mistaken_percent": (100 * commonest.samples / scores.samples).fillna(0).to_numpy(),
        }
    )


def _shares(tested: _Tested, together: int) -> np.ndarray:
    """In percent of each row. So many classes share a row, and a column."""
    classes, confusion = np.array(list(tested.names)), tested.confusion
    side = -(-len(classes) // together)
    counts = np.zeros((side, side))
    rows, columns = (classes.searchsorted(each) // together for each in (confusion.labels, confusion.predictions))
    np.add.at(counts, (rows, columns), confusion.counts)
    totals = counts.sum(1, keepdims=True)
    return 100 * counts / np.where(totals > 0, totals, np.nan)


def _name_classes(panel: Axes, names: list[str]) -> None:
    labels = [plain(name, _LONGEST_CLASS_NAME) for name in names]
    are_short = max(map(len, labels)) == 1
    panel.set_xticks(range(len(labels)), labels, rotation=0 if are_short else 90)
    panel.set_yticks(range(len(labels)), labels)
    panel.tick_params(length=0, labelsize=SMALLEST_FONT_SIZE)


def _number_classes(panel: Axes, first_of_row: list[int]) -> None:
    rows = range(0, len(first_of_row), -(-len(first_of_row) // _NUMBERED_TICKS))
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_ticks(rows, [str(first_of_row[row]) for row in rows])

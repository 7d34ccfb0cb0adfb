"""A trial's detail tables as curves over its epochs, for watching it run."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from earl_ray.results.metrics import final_average_accuracy
from earl_ray.trial.messages import CurvePoint

Columns = Mapping[str, list[Any]]

# These say which row it is, and measure nothing.
_KEYS = ("task", "after_task", "epoch")


def curve_points(tables: Mapping[str, Columns], after_step: int) -> list[CurvePoint]:
    """A point for each epoch after this many. A task's measures are part of the point of its last epoch.

    A measure is named after its table and column, as in `epochs/loss_clean`.
    """
    epochs = tables["epochs"]
    points = {
        step: {"epochs/task": float(epochs["task"][step - 1]), **_numbers("epochs", epochs, step - 1)}
        for step in range(after_step + 1, len(epochs["task"]) + 1)
    }
    last_step = {epochs["task"][step - 1]: step for step in points}
    for row, task in enumerate(tables["tasks"]["task"]):
        if task in last_step:
            points[last_step[task]] |= _numbers("tasks", tables["tasks"], row)
            points[last_step[task]] |= _accuracies(tables["accuracy"], task)
    return [CurvePoint(step, values) for step, values in points.items()]


def _numbers(table: str, columns: Columns, row: int) -> dict[str, float]:
    return {f"{table}/{name}": value for name, value in _measures(columns, row)}


def _accuracies(columns: Columns, after_task: int) -> dict[str, float]:
    """Each kind of accuracy on each task so far, and its mean over them."""
    by_kind: dict[str, dict[int, float]] = defaultdict(dict)
    for row, end in enumerate(columns["after_task"]):
        if end == after_task:
            for kind, value in _measures(columns, row):
                by_kind[kind][columns["task"][row]] = value
    values = {}
    for kind, by_task in by_kind.items():
        values[f"{kind}/mean"] = final_average_accuracy([list(by_task.values())]) or 0.0
        values |= {f"{kind}/task_{task}": value for task, value in by_task.items()}
    return values


def _measures(columns: Columns, row: int) -> Iterator[tuple[str, float]]:
    for name, column in columns.items():
        if name not in _KEYS and isinstance(value := column[row], int | float) and math.isfinite(value):
            yield name, float(value)

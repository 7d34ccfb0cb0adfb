"""Telling the user when a result is no better than guessing."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from earl_ray.datasets.assets import AssetLoader
from earl_ray.protocol.stream import split_into_tasks
from earl_ray.results.summary import pool_seeds
from earl_ray.results.words import label
from earl_ray.store.schema import Row
from earl_ray.trial.plan import Trial

# A guesser scores more than two standard errors above its mean on about one test set in forty.
_STANDARD_ERRORS = 2
_CELLS_SHOWN = 10


class ChanceLevel(NamedTuple):
    """The FAA of a classifier that ignores its input, in percent."""

    expected: float
    with_luck: float


def chance_level(labels_by_task: Sequence[np.ndarray]) -> ChanceLevel:
    """The chance level on a test set that has these labels in each task.

    FAA weighs the tasks equally, so a class is worth its mean share of a task's test samples. No guess does better
    than always naming the class that is worth most. With balanced classes, that gives one over their number.
    """
    tested = [labels for labels in labels_by_task if len(labels)]
    classes = max(labels.max() for labels in tested) + 1
    shares = [np.bincount(labels, minlength=classes) / len(labels) for labels in tested]
    expected = float(np.mean(shares, axis=0).max())
    variance = sum(expected * (1 - expected) / len(labels) for labels in tested) / len(tested) ** 2
    return ChanceLevel(100 * expected, 100 * min(1, expected + _STANDARD_ERRORS * math.sqrt(variance)))


def guessing_remarks(rows: Sequence[Row], trials: Sequence[Trial], loader: AssetLoader) -> list[str]:
    """A sentence for each combination of settings whose mean FAA a lucky guess could reach.

    More seeds do not narrow the margin for luck, because they share one test set.
    """
    by_id = {trial.id: trial for trial in trials}
    levels: dict[tuple[object, ...], ChanceLevel] = {}

    def level_of(row: Row) -> ChanceLevel:
        seed = row["seed"] if row["class_order"] == "shuffled" else None
        test_set = row["data_fingerprint"], row["tasks"], row["class_order"], row["open_set_share"], seed
        if test_set not in levels:
            levels[test_set] = chance_level(_test_labels_by_task(by_id[row["trial_id"]], loader))
        return levels[test_set]

    cells = pool_seeds([row for row in rows if row["phase"] == "final"])
    remarks = []
    for cell in cells:
        if (faa := cell.mean("faa")) is None:
            continue
        own_levels = [level_of(row) for row in cell.measured("faa")]
        expected, with_luck = map(statistics.fmean, zip(*own_levels, strict=True))
        if faa <= with_luck:
            whose = f" of {label(cell.settings, cell.settings.values())}" if len(cells) > 1 else ""
            remarks.append(
                f"FAA {faa:.2f}{whose} is no better than guessing: always naming one class gives {expected:.1f}, "
                f"and luck on a test set of this size up to {with_luck:.1f}."
            )
    if len(remarks) > _CELLS_SHOWN:
        remarks[_CELLS_SHOWN:] = [f"Of the other results, {len(remarks) - _CELLS_SHOWN:,} are no better either."]
    return remarks


def _test_labels_by_task(trial: Trial, loader: AssetLoader) -> list[np.ndarray]:
    dataset = loader.gather(trial.settings)[1].dataset
    stream, test = split_into_tasks(dataset.train.labels, dataset, trial.settings), dataset.test
    return [test.labels[stream.scored_in(task, test.labels, test.tasks)] for task in stream.tasks]

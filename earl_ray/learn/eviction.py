"""Eviction: which entry leaves a full buffer."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from earl_ray.learn.buffer import Buffer


class Eviction(Protocol):
    reads_scores: bool

    def choose(self, buffer: Buffer, task: int, random: np.random.Generator) -> int: ...


class EvictUniformly:
    reads_scores = False

    def choose(self, buffer: Buffer, task: int, random: np.random.Generator) -> int:
        return int(random.random() * buffer.size)


class EvictBifold:
    """From the current task, evict high losses (likely noisy). From past tasks, low ones (easy)."""

    reads_scores = True

    def choose(self, buffer: Buffer, task: int, random: np.random.Generator) -> int:
        is_current = buffer.tasks == task
        from_current = random.random() * buffer.size < np.count_nonzero(is_current)
        group = (is_current if from_current else ~is_current).nonzero()[0]
        scores = buffer.scores[group]
        # Min-max scaling would divide all of these by one range, which a proportional draw ignores.
        return int(group[_in_proportion(scores - scores.min() if from_current else scores.max() - scores, random)])


class EvictHighLoss:
    """LASS: in proportion to the scaled loss, whichever the task."""

    reads_scores = True

    def choose(self, buffer: Buffer, task: int, random: np.random.Generator) -> int:
        return _in_proportion(buffer.scores - buffer.scores.min(), random)


class EvictByFunction:
    reads_scores = True

    def __init__(self, function: Callable[[Buffer, int, np.random.Generator], int]) -> None:
        self._function = function

    def choose(self, buffer: Buffer, task: int, random: np.random.Generator) -> int:
        if not 0 <= (slot := int(self._function(buffer, task, random))) < buffer.size:
            raise ValueError(f"evict returned {slot}, and the buffer's slots are 0 to {buffer.size - 1}.")
        return slot


def _in_proportion(weights: np.ndarray, random: np.random.Generator) -> int:
    """Uniformly, if all are 0."""
    ends = weights.cumsum()
    return int(ends.searchsorted(random.random() * ends[-1], side="right") if ends[-1] else random.random() * len(ends))


EVICTIONS: dict[str, Eviction] = {"reservoir": EvictUniformly(), "bifold": EvictBifold(), "lass": EvictHighLoss()}

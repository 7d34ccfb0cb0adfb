"""Eviction: which entry leaves a full buffer."""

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
        weights = (scores - scores.min() if from_current else scores.max() - scores).cumsum()
        if weights[-1] == 0:
            return int(group[int(random.random() * len(group))])
        return int(group[weights.searchsorted(random.random() * weights[-1], side="right")])


EVICTIONS: dict[str, Eviction] = {"reservoir": EvictUniformly(), "bifold": EvictBifold()}

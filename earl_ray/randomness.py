"""One generator for each source of randomness.

A generator follows from the seed, the source and the position in the run, and from nothing else. Two methods
therefore see the same noise, order and crops however many other draws they make, and a resumed trial needs no
generator state.
"""

from enum import IntEnum
from typing import Any

import numpy as np


class Source(IntEnum):
    """What draws random numbers."""

    # The values are part of every stored result: append, never renumber.
    SUBSET = 0
    NOISE = 1
    CLASS_ORDER = 2
    WEIGHTS = 3
    STREAM_ORDER = 4
    STREAM_VIEWS = 5
    REPLAY = 6
    REPLAY_VIEWS = 7
    RESERVOIR = 8
    EVICTION = 9
    RESCORING = 10
    VALIDATION = 11
    TUNING = 12
    TEST_SPLIT = 13
    DROPOUT = 14
    TASK_START = 15
    TASK_END = 16
    METHOD = 17
    DIAGNOSTICS = 18
    AUDIT = 19
    ADMISSION = 20
    BLUR = 21
    PATCHES = 22
    SCENARIO = 23
    EPOCH_START = 24
    COPIES = 25


class Draws(np.random.Generator):
    """A NumPy generator. Calling it with a `Source` gives a new, independent one for the same place in the run.

    A learner that takes its replay batches from `random(Source.REPLAY)` can thus draw more or fewer of them, and its
    other draws stay as they were.
    """

    def __call__(self, source: Source) -> "Draws":
        sequence: Any = self.bit_generator.seed_seq
        own_source, *position = sequence.spawn_key
        # An epoch's place is its task and its number. Any other hook adds its source, so that no two places are equal.
        place = position if own_source == Source.METHOD else [*position, own_source]
        return generator(sequence.entropy, source, *place)


def generator(seed: int, source: Source, *position: int) -> Draws:
    """`position` is where in the run it draws, such as a task and an epoch."""
    return Draws(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(source, *position))))

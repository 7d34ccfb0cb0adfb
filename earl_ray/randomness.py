"""One generator for each source of randomness.

A generator follows from the seed, the source and the position in the run, and from nothing else. Two methods
therefore see the same noise, order and crops however many other draws they make, and a resumed trial needs no
generator state.
"""

from enum import IntEnum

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


def generator(seed: int, source: Source, *position: int) -> np.random.Generator:
    """`position` is where in the run it draws, such as a task and an epoch."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(source, *position)))

"""Frozen features, computed once for a whole cluster.

The cache on the driver's node collects them. A worker that lacks a block of rows asks there, and gets either the rows
or the sole right to compute them. So the workers share the blocks out, and later nodes and sweeps only copy.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import ray

from earl_ray import progress_bar
from earl_ray.cache.vectors import OTHER_MACHINES, CacheEntry, Compute

# Short beside the seconds that a block takes.
_ASK_AGAIN_SECONDS = 0.25


class Block(NamedTuple):
    """A block of rows, in the cache's entry of this name and this number of rows."""

    name: str
    entry_rows: int
    number: int


class Answer(NamedTuple):
    """The rows that were asked for and are there. The asker is to compute the others."""

    rows: np.ndarray
    values: np.ndarray | None


class RowKeeper:
    """The part of the data server that keeps the rows, and knows which job is computing which block."""

    def __init__(self) -> None:
        self._job_by_block: dict[Block, int] = {}
        self._ended_jobs: set[int] = set()

    def width(self, name: str, entry_rows: int) -> int | None:
        """The length of that entry's vectors, if there is one."""
        entry = CacheEntry.existing(name, entry_rows)
        return entry.values.shape[1] if entry else None

    def take(self, job: int, block: Block, rows: np.ndarray) -> Answer | None:
        """None while the block is being computed. If the answer lacks rows, the job must `give_back` the block."""
        if block in self._job_by_block:
            return None
        entry = CacheEntry.existing(block.name, block.entry_rows)
        present = rows[~entry.lacks(rows)] if entry else rows[:0]
        # A worker that was given up for lost may still ask, and no one would release its block.
        if len(present) < len(rows) and job not in self._ended_jobs:
            self._job_by_block[block] = job
        return Answer(present, np.asarray(entry.values[present]) if entry else None)

    def give_back(self, job: int, block: Block, rows: np.ndarray, values: np.ndarray | None) -> None:
        """Keep what the job has computed, if anything, and let others have the block."""
        if self._job_by_block.get(block) == job:
            del self._job_by_block[block]
        if values is not None:
            # If this disk is full, each node computes its own.
            with suppress(OSError):
                entry = CacheEntry(block.name, block.entry_rows, lambda: values.shape[1])
                is_new = entry.lacks(rows)
                entry.write(rows[is_new], values[is_new])

    def release(self, job: int) -> None:
        """The job has ended, so others may take any block that it was computing."""
        self._ended_jobs.add(job)
        self._job_by_block = {block: holder for block, holder in self._job_by_block.items() if holder != job}


@contextmanager
def sharing_rows(data_server: Any, job: int) -> Iterator[None]:
    """Within this context, the job's worker fills its cache together with the cluster's other workers."""
    token = OTHER_MACHINES.set(_Cluster(data_server, job) if data_server else None)
    try:
        yield
    finally:
        OTHER_MACHINES.reset(token)


class _Cluster:
    """The `OtherMachines` of a worker, which documents the methods."""

    def __init__(self, data_server: Any, job: int) -> None:
        self._data_server, self._job = data_server, job

    def width(self, name: str, count: int) -> int | None:
        return ray.get(self._data_server.width.remote(name, count))

    def fill(self, entry: CacheEntry, block: int, rows: np.ndarray, compute: Compute, wait: bool) -> bool:
        wanted = Block(entry.name, entry.count, block)
        while (answer := ray.get(self._data_server.take.remote(self._job, wanted, rows))) is None:
            if not wait:
                return False
            time.sleep(_ASK_AGAIN_SECONDS)
        rest, values = rows[~np.isin(rows, answer.rows)], None
        try:
            if len(answer.rows):
                entry.write(answer.rows, answer.values)
                progress_bar.count(len(answer.rows))
            if len(rest):
                values = compute(rest)
                entry.write(rest, values)
        finally:
            if len(rest):
                ray.get(self._data_server.give_back.remote(self._job, wanted, rest, values))
        return True

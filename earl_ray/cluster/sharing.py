"""How the sweeps on one cluster divide it among them. Imports no Ray.

There is no arbiter. Each sweep publishes its standing, reads the others', and works out the same shares from them.
"""

import heapq
import math
import time
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from earl_ray.cluster.capacity import Capacity, Demand

# Where there is too little for all, a sweep keeps its workers this long before the next has its turn. Each change of
# turn costs the start of new workers.
TURN_SECONDS = 300.0
# Resources are summed, so a last trial may exceed them by a rounding error.
_ROUNDING_SLACK = 1e-6


class Precedence(IntEnum):
    """Who is served first among sweeps with equal shares. Within each of these, the earlier one is."""

    NEW = 0
    IN_ITS_TURN = 1
    WAITING = 2
    HAS_HAD_ITS_TURN = 3


class Standing(NamedTuple):
    """What a sweep tells the others. Sweeps of other releases read it too, so it holds plain values only."""

    search: str
    # What one of its trials reserves, with all its workers.
    cpus: float
    gpus: float
    # How many such trials it could run now, and for how many it has workers.
    wanted: int
    held: int
    # Its `Precedence`, and the Unix time at which it began to wait, or to hold workers.
    precedence: int
    since: float


def even_shares(sweeps: Sequence[Standing], cpus: float, gpus: float) -> list[int]:
    """How many trials each sweep may run, by dominant resource fairness (Ghodsi et al., 2011).

    Trial by trial, the next goes to the sweep that has the least. What a sweep has is its fraction of the cluster's
    CPUs or of its GPUs, whichever is larger.
    """
    shares, free_cpus, free_gpus = [0] * len(sweeps), cpus + _ROUNDING_SLACK, gpus + _ROUNDING_SLACK
    line = sorted((0.0, sweep.precedence, sweep.since, index) for index, sweep in enumerate(sweeps))
    while line:
        *_, index = heapq.heappop(line)
        sweep = sweeps[index]
        if shares[index] < sweep.wanted and sweep.cpus <= free_cpus and sweep.gpus <= free_gpus:
            shares[index] += 1
            free_cpus, free_gpus = free_cpus - sweep.cpus, free_gpus - sweep.gpus
            fraction = shares[index] * max(sweep.cpus / cpus, sweep.gpus / gpus if sweep.gpus else 0)
            heapq.heappush(line, (fraction, sweep.precedence, sweep.since, index))
    return shares


class ClusterShare:
    """One sweep's part of the cluster."""

    def __init__(self, search: str, capacity: Capacity) -> None:
        self._capacity = capacity
        self.standing = Standing(search, 0, 0, 0, 0, int(Precedence.NEW), time.time())
        # How many trials it may run at once, and the searches that hold workers which it could use.
        self.room = 0
        self.waits_for: list[str] = []

    def update(self, demand: Demand, wanted: float, held: float, others: Sequence[Standing]) -> None:
        """Work out the `room` for trials of this demand. `wanted` and `held` are counted in such trials."""
        precedence, since = self._place_in_line(holds_workers=held > 0)
        cpus, gpus = demand.workers * demand.cpus, demand.workers * demand.gpus
        own = Standing(self.standing.search, cpus, gpus, math.ceil(wanted), math.ceil(held), int(precedence), since)
        self.standing, self.room, self.waits_for = own, self._capacity.concurrency(demand), []
        if not (others := [other for other in others if other.wanted]):
            return
        if own.held < min(own.wanted, self.room):
            self.waits_for = sorted({other.search for other in others if other.held})
        share, *their_shares = even_shares([own, *others], self._capacity.cpus, self._capacity.gpus)
        # Jobs that wait for an autoscaler would also take the resources that are being freed for another sweep.
        if all(other.held >= theirs for other, theirs in zip(others, their_shares, strict=True)):
            share += self._capacity.waiting_for_nodes(demand)
        self.room = min(self.room, share)

    def _place_in_line(self, holds_workers: bool) -> tuple[Precedence, float]:
        precedence, since, now = Precedence(self.standing.precedence), self.standing.since, time.time()
        if holds_workers != bool(self.standing.held):
            return Precedence.IN_ITS_TURN if holds_workers else Precedence.WAITING, now
        if holds_workers and now - since >= TURN_SECONDS:
            return Precedence.HAS_HAD_ITS_TURN, since
        return precedence, since

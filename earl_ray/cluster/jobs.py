"""The driver's record of its jobs, and how many it should have. Imports no Ray."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.messages import Attempt, Orders

# While more trials may come, a job that is not needed is kept for about as long as a new one could take to start.
SPARE_SECONDS = 30.0
# Shares of a GPU are summed, so a last one may exceed the room by a rounding error.
_ROUNDING_SLACK = 1e-6


class JobState(Enum):
    """Where a job is in its life."""

    # It waits for resources, or its processes are starting.
    STARTING = "starting"
    WORKING = "working"
    LEAVING = "leaving"


@dataclass
class Job:
    """A job that Tune is running, or is about to."""

    demand: Demand
    # When there was last a trial for it.
    needed_at: float
    state: JobState = JobState.STARTING
    # The trial that it has taken and not yet ended.
    trial_id: str | None = None
    # An entry for each worker of its latest trial, and when the time limit of that trial began to count.
    attempts: list[Attempt] = field(default_factory=list)
    started_at: float = 0.0
    # The id of the trial that ran over the time limit, once the workers have been killed.
    overdue: str | None = None


class Jobs(dict[int, Job]):
    """A sweep's jobs by their numbers, oldest first."""

    def __init__(self, size_of: Callable[[Demand], float], most: int | None = None) -> None:
        """At `most` so many run at once. Each takes a room of 1, unless `size_of` gives it another share of a GPU."""
        super().__init__()
        self._size_of, self._most, self._numbers = size_of, most, itertools.count()

    def adjust(self, needs: Sequence[Demand], room: float, keeps_spares: bool, now: float, orders: Orders) -> None:
        """Order as many jobs as fit into `room`. `needs` has the demand of each trial, most urgent first."""
        needed = self._fitting(needs, room)
        staying = [(number, job) for number, job in self.items() if job.state is not JobState.LEAVING]
        # A job that is up serves sooner than one that is starting.
        staying.sort(key=lambda entry: (entry[1].state is JobState.STARTING, entry[1].trial_id is None))
        unserved, spares = needed.copy(), []
        for _, job in staying:
            if unserved[job.demand]:
                unserved[job.demand] -= 1
                job.needed_at = now
            # A spare job of another demand would hold the resources that the needed ones wait for.
            elif keeps_spares and now - job.needed_at < SPARE_SECONDS and set(needed) <= {job.demand}:
                spares.append(job.demand)
        quotas = self._fitting([*needed.elements(), *spares], room)

        kept: Counter[Demand] = Counter()
        for number, job in staying:
            kept[job.demand] += 1
            if job.state is JobState.STARTING and kept[job.demand] > quotas[job.demand]:
                job.state = JobState.LEAVING
                orders.cancel.append(number)
        for demand in unserved.elements():
            number = next(self._numbers)
            self[number], orders.start[number] = Job(demand, now), demand
        orders.quotas = dict(quotas)

    def demands_in(self, *states: JobState) -> list[Demand]:
        """The demand of each job that is in one of these states."""
        return [job.demand for job in self.values() if job.state in states]

    def _fitting(self, demands: Sequence[Demand], room: float) -> Counter[Demand]:
        """The first demands that fit into the room. In any room, the very first does, so that a large one can run."""
        fitting: Counter[Demand] = Counter()
        for demand in demands[: self._most] if room else ():
            room -= self._size_of(demand)
            if fitting and room < -_ROUNDING_SLACK:
                break
            fitting[demand] += 1
        return fitting

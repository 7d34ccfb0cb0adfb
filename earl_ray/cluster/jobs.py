"""The driver's account of the jobs that are out, and what becomes of those that end early."""

import itertools
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, Protocol

import ray

from earl_ray.cluster.capacity import Capacity, Demand
from earl_ray.cluster.depot import Depot
from earl_ray.cluster.mailbox import Claim, Mailbox, start_beside_driver
from earl_ray.data.materials import Materials, Supplies
from earl_ray.results.schema import TrialResult
from earl_ray.trial.messages import Checkpoint, Message, Notice, OutOfMemory, Progress
from earl_ray.trial.plan import Trial

# A trial that loses its worker this often, with no checkpoint gained in between, is likely what kills it.
MAX_LOSSES = 5
_COLLECT_SECONDS = 0.2


class Supervisor(Protocol):
    """Says what to run next, and is told what happens."""

    def next_job(self, workers: int, lanes: int) -> list[Trial]:
        """Trials to run one after another, or none for now. Up to `lanes` jobs run side by side."""

    def checkpoint(self, trial: Trial) -> bytes | None: ...

    def receive(self, message: Progress | Notice | Checkpoint | TrialResult) -> None: ...

    def retrying(self, trial: Trial, reason: str) -> None: ...

    def tick(self) -> None:
        """Called several times a second. An exception from it ends the sweep."""


@dataclass
class Job:
    unconcluded: dict[str, Trial]
    demand: Demand
    losses: int = 0
    has_concluded_any: bool = False


class Jobs:
    def __init__(self, supervisor: Supervisor, supplies: Supplies, capacity: Capacity) -> None:
        self._supervisor, self._supplies, self.capacity = supervisor, supplies, capacity
        self.mailbox = start_beside_driver(Mailbox)
        self._depot: Any = None
        self.out: dict[int, Job] = {}
        self._shared: dict[Materials, ray.ObjectRef] = {}
        self._numbers = itertools.count()
        self._retries: deque[Job] = deque()
        self._ended: dict[int, str] = {}
        self._collected = 0.0

    def open_next(self, demand: Demand, lanes: int) -> int | None:
        if self._retries:
            job = self._retries.popleft()
        elif trials := self._supervisor.next_job(demand.workers, lanes):
            job = Job({trial.id: trial for trial in trials}, demand)
        else:
            return None
        number = next(self._numbers)
        self.out[number] = job
        ray.get(self.mailbox.open.remote(number, [self._claim(trial) for trial in job.unconcluded.values()]))
        return number

    def note_end(self, number: int, cause: str) -> None:
        self._ended[number] = cause

    def poll(self) -> None:
        if not self._ended and time.monotonic() - self._collected < _COLLECT_SECONDS:
            return
        ended, self._ended, self._collected = self._ended, {}, time.monotonic()
        for number, message in ray.get(self.mailbox.collect.remote(list(ended))):
            # Several workers of a team may report one error, and a worker given up for lost may still speak.
            if number in self.out and message.trial_id in self.out[number].unconcluded:
                self._receive(self.out[number], message)
        for number, cause in ended.items():
            self._close(self.out.pop(number), cause)
        self._supervisor.tick()

    def _claim(self, trial: Trial) -> Claim:
        materials = self._supplies.gather(trial.settings)[1]
        if materials not in self._shared:
            # The object store holds one copy for each node, which its trials read in place.
            self._shared[materials] = ray.put(materials)
        if materials.has_files and self._depot is None:
            self._depot = start_beside_driver(Depot)
        node = ray.get_runtime_context().get_node_id()
        return Claim(trial, self._shared[materials], self._depot, node, self._supervisor.checkpoint(trial))

    def _receive(self, job: Job, message: Message) -> None:
        if not isinstance(message, Progress | Notice):
            job.losses = 0
        if isinstance(message, Progress | Notice | Checkpoint):
            self._supervisor.receive(message)
            return
        trial, job.has_concluded_any = job.unconcluded.pop(message.trial_id), True
        if not isinstance(message, OutOfMemory):
            self._supervisor.receive(message)
        elif larger := self.capacity.with_more_gpu(job.demand):
            self._supervisor.retrying(trial, "it needs a larger share of a GPU")
            self._retries.append(Job({trial.id: trial}, larger))
        else:
            self._supervisor.receive(trial.failure(message.cause))

    def _close(self, job: Job, cause: str) -> None:
        if not job.unconcluded:
            return
        first = next(iter(job.unconcluded.values()))
        # A trial that raises takes its team down with it. That is not held against the next one.
        losses = job.losses + (not job.has_concluded_any)
        if losses < MAX_LOSSES:
            self._supervisor.retrying(first, "its worker was lost")
        else:
            self._supervisor.receive(first.failure(f"Its worker was lost {losses} times in a row. {cause}"))
            del job.unconcluded[first.id]
            losses = 0
        if job.unconcluded:
            self._retries.append(Job(job.unconcluded, job.demand, losses))

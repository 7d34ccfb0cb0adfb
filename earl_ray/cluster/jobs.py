"""The driver's record of the jobs that are out, and what becomes of those that end early or take too long.

A job is the list of trials that one Tune trial runs, one after another.
"""

import itertools
import pickle
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import ray

from earl_ray.cluster.capacity import Capacity, Demand
from earl_ray.cluster.capture import take_leftover
from earl_ray.cluster.data_server import DataServer
from earl_ray.cluster.gpu_policy import GpuPolicy
from earl_ray.cluster.mailbox import (
    Attempt,
    Claim,
    Halt,
    Mailbox,
    Message,
    PickledResult,
    Probed,
    on_node,
    start_beside_driver,
)
from earl_ray.datasets.assets import AssetLoader, TrialAssets
from earl_ray.errors import SweepError
from earl_ray.store.schema import TrialResult
from earl_ray.trial.messages import Checkpoint, Encoding, Notice, OutOfMemory, Printed, Progress
from earl_ray.trial.plan import Trial

# A trial that loses its worker this often, with no checkpoint gained in between, is likely what kills it.
MAX_LOSSES = 5
# One loss is most often a lost node. After this many, CUDA graphs, the probe or a crowded GPU are suspects too.
_FALLBACK_AFTER_LOSSES = 2
# Often enough for a smooth progress bar. Tune's loop turns much faster.
_COLLECT_SECONDS = 0.2
# Reading a dead worker's output needs a new process on its node. A node that takes longer is likely gone.
_LEFTOVER_SECONDS = 15


class Supervisor(Protocol):
    """Says what to run next, and is told what happens."""

    def next_job(self, workers: int, concurrency: int, *, on_gpu: bool) -> list[Trial]:
        """Trials to run one after another, or none for now. Up to `concurrency` jobs run side by side."""

    def checkpoint(self, trial: Trial) -> bytes | None:
        """What the trial resumes from, if anything."""

    def receive(self, message: Progress | Encoding | Notice | Checkpoint | Printed | TrialResult) -> None:
        """Take a message from a trial."""

    def retrying(self, trial: Trial, reason: str) -> None:
        """The trial has stopped, and will be started again."""

    def tick(self) -> None:
        """Called several times a second. An exception from it ends the sweep."""


@dataclass
class Job:
    """A job that Tune is running, or is about to."""

    # The trials that have no result yet, by id and in the order in which they run.
    remaining: dict[str, Trial]
    demand: Demand
    # How often in a row the first of them has lost its worker.
    losses: int = 0
    # Whether it runs without CUDA graphs, packing and the probe, because it has failed with them.
    is_fallback: bool = False
    has_any_result: bool = False
    # An entry for each worker of the latest trial, and when the first of them took it up.
    attempts: list[Attempt] = field(default_factory=list)
    started_at: float = 0.0
    # The id of the trial that ran over the time limit, once its workers have been killed.
    overdue: str | None = None

    @property
    def running(self) -> Trial | None:
        """The trial that the workers have taken up and not yet ended."""
        return self.remaining.get(self.attempts[0].trial_id) if self.attempts else None


class Jobs:
    """Hands the supervisor's trials to the mailbox, and passes the workers' messages back.

    A trial that a worker has run for more than `minutes` is ended, and stored as failed.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        loader: AssetLoader,
        capacity: Capacity,
        minutes: float | None,
        gpu_policy: GpuPolicy,
    ) -> None:
        self._supervisor, self._loader, self._minutes = supervisor, loader, minutes
        self.capacity = capacity
        self.gpu_policy = gpu_policy
        self.mailbox = start_beside_driver(Mailbox)
        self.out: dict[int, Job] = {}
        self._data_server: Any = None
        self._shared: dict[TrialAssets, ray.ObjectRef] = {}
        self._numbers = itertools.count()
        self._retries: deque[Job] = deque()
        self._ended: dict[int, str] = {}
        self._collected_at = 0.0

    def open_next(self, demand: Demand, concurrency: int) -> int | None:
        """Offer the next job in the mailbox and return its number, or None if there is none for now."""
        if self._retries:
            job = self._retries.popleft()
        elif trials := self._supervisor.next_job(demand.workers, concurrency, on_gpu=demand.gpus > 0):
            job = Job({trial.id: trial for trial in trials}, self.gpu_policy.demand(trials[0], demand, self._under_way))
        else:
            return None
        number = next(self._numbers)
        claims = [self._claim(trial, job) for trial in job.remaining.values()]
        self.out[number] = job
        ray.get(self.mailbox.open.remote(number, claims))
        return number

    def load(self, demand: Demand) -> float:
        """How many jobs are out. One that was packed onto a part of a GPU counts as that part."""
        return sum(job.demand.gpus for job in self.out.values()) if self.gpu_policy.may_pack(demand) else len(self.out)

    def note_end(self, number: int, cause: str) -> None:
        """Tune has seen the job end. The next `poll` deals with it, after the job's last messages."""
        self._ended[number] = cause

    def poll(self) -> None:
        """Act on the workers' messages, on the jobs that have ended and on the time limit."""
        if not self._ended and time.monotonic() - self._collected_at < _COLLECT_SECONDS:
            return
        ended, self._ended = self._ended, {}
        self._collected_at = time.monotonic()
        halt = None
        for number, packed in ray.get(self.mailbox.collect.remote(list(ended))):
            message = pickle.loads(packed.content) if isinstance(packed, PickledResult) else packed
            if isinstance(message, Halt):
                halt = message
            # A worker that was given up for lost may still send messages.
            elif number in self.out:
                self._receive(self.out[number], message)
        # Only now, so that the results which came with it are stored.
        if halt:
            raise SweepError(halt.reason)
        for number, cause in ended.items():
            if self._data_server:
                self._data_server.release.remote(number)
            self._close(self.out.pop(number), cause)
        self._enforce_time_limit()
        self._supervisor.tick()

    @property
    def _under_way(self) -> int:
        return sum(len(job.remaining) for job in (*self.out.values(), *self._retries))

    def _claim(self, trial: Trial, job: Job) -> Claim:
        assets = self._loader.gather(trial.settings)[1]
        if assets not in self._shared:
            # The object store holds one copy for each node, which its trials read in place.
            self._shared[assets] = ray.put(assets)
        if assets.has_files and self._data_server is None:
            self._data_server = start_beside_driver(DataServer)
        node = ray.get_runtime_context().get_node_id()
        checkpoint = self._supervisor.checkpoint(trial)
        order = None if job.is_fallback else self.gpu_policy.order(trial, job.demand, self._under_way)
        return Claim(trial, self._shared[assets], self._data_server, node, checkpoint, order, job.is_fallback)

    def _receive(self, job: Job, message: Message) -> None:
        assert not isinstance(message, Halt)
        if isinstance(message, Printed):
            # It may come after the result, which only the first Train worker sends.
            self._supervisor.receive(message)
        elif message.trial_id not in job.remaining:
            # Several Train workers may report the same error.
            return
        elif isinstance(message, Probed):
            self._note_probe(job, message)
        elif isinstance(message, Attempt):
            self._note_attempt(job, message)
        elif isinstance(message, Progress | Encoding | Notice):
            self._supervisor.receive(message)
        elif isinstance(message, Checkpoint):
            job.losses = 0
            self._supervisor.receive(message)
        else:
            self._conclude(job, message)

    def _note_probe(self, job: Job, probed: Probed) -> None:
        trial = job.remaining[probed.trial_id]
        if self.gpu_policy.learn(trial, probed.profile):
            self._supervisor.receive(Notice(trial.id, probed.profile.summary(trial)))
        if probed.returns_trial:
            del job.remaining[trial.id]
            self._retries.append(Job({trial.id: trial}, self.gpu_policy.demand(trial, job.demand, self._under_way)))

    def _note_attempt(self, job: Job, attempt: Attempt) -> None:
        if job.running is None or job.running.id != attempt.trial_id:
            job.attempts, job.started_at = [], time.monotonic()
            self._supervisor.receive(Progress(attempt.trial_id, 0))
        job.attempts.append(attempt)

    def _conclude(self, job: Job, message: TrialResult | OutOfMemory) -> None:
        trial = job.remaining.pop(message.trial_id)
        job.losses, job.has_any_result = 0, True
        if not isinstance(message, OutOfMemory):
            self._store_or_fall_back(job, trial, message)
        elif larger := self.capacity.with_more_gpu(job.demand):
            self.gpu_policy.note_out_of_memory(trial, job.demand)
            self._supervisor.retrying(trial, "it needs a larger share of a GPU")
            self._retries.append(Job({trial.id: trial}, larger, is_fallback=job.is_fallback))
        else:
            self._store_or_fall_back(job, trial, trial.failure(message.cause))

    def _store_or_fall_back(self, job: Job, trial: Trial, result: TrialResult) -> None:
        """A failure counts only once it has happened without CUDA graphs and without the probe's packing."""
        had_graphs = any(attempt.cuda_graphs for attempt in job.attempts)
        suspects = {"CUDA graphs": had_graphs, "other trials on its GPU": self.gpu_policy.is_packed(job.demand)}
        # A diverged trial is never run again, so faulty graphs must not be able to cause one.
        is_doubtful = any(suspects.values()) if result.failed else had_graphs and result.row["status"] == "diverged"
        if not is_doubtful:
            self._supervisor.receive(result)
            return
        without = " or ".join(name for name, was_used in suspects.items() if was_used)
        cause = result.row["error"].splitlines()[0].rstrip(".")
        self._supervisor.retrying(trial, f"it stopped ({cause}), and now runs without {without}")
        self._retries.append(Job({trial.id: trial}, self.gpu_policy.unpacked(job.demand), is_fallback=True))

    def _enforce_time_limit(self) -> None:
        if self._minutes is None:
            return
        for job in self.out.values():
            # Measured at the last collection, because a result may have arrived while the store was slow.
            if job.running and self._collected_at - job.started_at > 60 * self._minutes and job.overdue is None:
                job.overdue = job.running.id
                # Killed from outside, because a hung worker may never run Python again. Tune then ends the job.
                for attempt in job.attempts:
                    ray.kill(pickle.loads(attempt.actor))

    def _close(self, job: Job, cause: str) -> None:
        """Fail or retry what a job has left undone."""
        if job.running or (cause and job.demand.workers > 1):
            self._fetch_last_output(job.attempts)
        losses = 0
        if job.overdue in job.remaining:
            limit = f"It took longer than resources: {{minutes: {self._minutes:g}}} allows, so its worker was ended."
            overdue = job.remaining.pop(job.overdue)
            self._store_or_fall_back(job, overdue, overdue.failure(limit))
        elif job.remaining:
            losses = self._note_loss(job, cause)
        if job.remaining:
            is_fallback = job.is_fallback or losses >= _FALLBACK_AFTER_LOSSES
            demand = self.gpu_policy.unpacked(job.demand) if is_fallback else job.demand
            self._retries.append(Job(job.remaining, demand, losses, is_fallback))

    def _note_loss(self, job: Job, cause: str) -> int:
        """Return how many losses the job's first remaining trial now has against it."""
        first = next(iter(job.remaining.values()))
        # A trial that raises takes its Train workers down with it. That is not held against the next one.
        losses = job.losses + (not job.has_any_result)
        if losses < MAX_LOSSES:
            self._supervisor.retrying(first, "its worker was lost")
            return losses
        del job.remaining[first.id]
        self._supervisor.receive(first.failure(f"Its worker was lost {losses} times in a row. {cause}"))
        return 0

    def _fetch_last_output(self, attempts: list[Attempt]) -> None:
        """What a worker printed just before it crashed or hung is still on its node."""
        outputs = [on_node(take_leftover, each.node_id).remote(each.output_file) for each in attempts]
        ray.wait(outputs, num_returns=len(outputs), timeout=_LEFTOVER_SECONDS)
        for attempt, output in zip(attempts, outputs, strict=True):
            # If the node is gone, the store has what the worker sent while it ran.
            with suppress(ray.exceptions.RayError):
                if content := ray.get(output, timeout=0):
                    self._supervisor.receive(Printed(attempt.trial_id, attempt.output_name, content))

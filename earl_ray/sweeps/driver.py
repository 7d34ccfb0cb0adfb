"""A sweep's driver: a state machine that takes the jobs' messages and gives orders. It imports no Ray.

A trial goes from the queue to a look-up in the store, to the mailbox, to a job and to its commit. After a fault it goes
back to the look-up, which finds its checkpoint.
"""

import math
import pickle
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from earl_ray.cluster.capacity import Capacity, Demand
from earl_ray.cluster.gpu_policy import GpuPolicy
from earl_ray.cluster.jobs import Job, Jobs, JobState
from earl_ray.cluster.mailbox import weight
from earl_ray.cluster.messages import (
    Attempt,
    Claim,
    Halt,
    HeldUp,
    JobEnded,
    Message,
    Orders,
    PickledResult,
    Presence,
    Probed,
    Taken,
)
from earl_ray.cluster.sharing import ClusterShare, Standing
from earl_ray.errors import Interrupted, SweepError
from earl_ray.gpu_probe.fallback import reason_to_fall_back
from earl_ray.settings.search import Search
from earl_ray.store.activity import Heartbeat
from earl_ray.store.schema import Row, TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.backlog import answers
from earl_ray.sweeps.early_failures import EarlyFailures
from earl_ray.sweeps.monitor import Monitor
from earl_ray.sweeps.store_calls import StoreCalls
from earl_ray.sweeps.trial_queue import TrialQueue
from earl_ray.trial.messages import Checkpoint, Encoding, Notice, OutOfMemory, Printed, Progress
from earl_ray.trial.plan import Trial

# A trial that loses its worker this often, with no checkpoint gained in between, is likely what kills it.
MAX_LOSSES = 5
# One loss is most often a lost node. After this many, CUDA graphs, the probe or a crowded GPU are suspects too.
_FALLBACK_AFTER_LOSSES = 2
# For each job, a trial waits in the mailbox. Of short trials, as many wait as last this long, up to this many.
_WORK_AHEAD_SECONDS = 2.0
_MOST_TRIALS_AHEAD = 16
# A step waits this long for the store. A local one answers sooner, so its trials need not wait for the next step.
_STORE_PATIENCE_SECONDS = 0.02
# The store's folder for what trials print.
LOGS = "logs"
_HEARTBEAT = "heartbeat"


@dataclass
class _OpenTrial:
    """A trial that has left the queue, and has no result yet."""

    trial: Trial
    demand: Demand
    # How often in a row it has lost its worker.
    losses: int = 0
    # Whether it runs without CUDA graphs, packing and the probe, because it has failed with them.
    is_fallback: bool = False


class Driver:
    """Decides what runs, what is tried again and what is stored. It is the `StateMachine` of `cluster.scheduling`."""

    def __init__(
        self,
        search: Search,
        store: Store,
        queue: TrialQueue,
        capacity: Capacity,
        gpu_policy: GpuPolicy,
        monitor: Monitor,
        has_success: bool,
    ) -> None:
        """Raises InputError if no nodes could hold some trial. `has_success` is that of `EarlyFailures`."""
        self._search, self._store, self._queue = search, store, queue
        self._capacity, self._gpu_policy, self._monitor = capacity, gpu_policy, monitor
        self._failures = EarlyFailures(has_success)
        self._calls, self._heartbeat = StoreCalls(store), Heartbeat(store.files)
        # What a trial asks for, by its number of workers. The trials of the first run now, and then those of the next.
        self._stages = deque(capacity.demand(search.resources, workers) for workers in queue.worker_counts())
        self._announced: Demand | None = None
        self._jobs = Jobs(self._size_of, search.resources.concurrent)
        self._share = ClusterShare(search.name, capacity)
        self._failed_starts = 0
        # By id, a trial that has left the queue is in one of these until it is stored.
        self._looking_up: dict[str, _OpenTrial] = {}
        self._offered: dict[str, _OpenTrial] = {}
        self._running: dict[str, _OpenTrial] = {}
        self._committing: set[str] = set()
        self._orders = Orders()
        self._stop: Exception | None = None
        # Every trial that was run or reused, by id.
        self.trials: dict[str, Trial] = {}

    @property
    def is_done(self) -> bool:
        """Whether all trials are stored, and all jobs have ended."""
        return not self._stages and not self._jobs

    def step(self, messages: Sequence[tuple[int, Message]], others: Sequence[Standing] = ()) -> Orders:
        """Take the jobs' messages and the other sweeps' standings, and say what to do. Raises to stop the sweep."""
        for number, message in messages:
            self._receive(number, message)
        if self._stop:
            self._calls.finish()
            raise self._stop
        # Before anything that may take time, in which a result could arrive.
        self._enforce_time_limit()
        self._exchange_with_store()
        self._adjust_jobs(others)
        activity = self._monitor.show(self._share.waits_for)
        if _HEARTBEAT not in self._calls:
            self._calls.submit(_HEARTBEAT, partial(self._heartbeat.beat, activity))
        orders, self._orders = self._orders, Orders()
        orders.unstored = self._calls.weight
        return orders

    def interrupt(self) -> None:
        """Have the next step store what has finished, and then stop the sweep. A signal handler may call this."""
        self._stop = Interrupted()

    def __enter__(self) -> "Driver":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Store what has come in, however the sweep has ended. Only a second Ctrl-C does not wait for that."""
        try:
            if not isinstance(error, KeyboardInterrupt):
                self._calls.finish()
        finally:
            self._calls.abandon()
            self._heartbeat.stop()

    def _receive(self, number: int, message: Message) -> None:
        match message:
            case Printed():
                # It may come after the trial's result, or after its job's end.
                write = partial(self._write_log, message)
                self._calls.submit(message.trial_id, write, self._monitor.note_once, weight(message))
            case Halt():
                self._stop = self._stop or SweepError(message.reason)
            case Presence.JOINED:
                self._jobs[number].state, self._failed_starts = JobState.WORKING, 0
            case Presence.LEFT:
                self._jobs[number].state = JobState.LEAVING
            case Taken():
                self._running[message.trial_id] = self._offered.pop(message.trial_id)
                self._jobs[number].trial_id, self._jobs[number].attempts = message.trial_id, []
            case JobEnded():
                self._close_job(self._jobs.pop(number), message.cause)
            case _ if message.trial_id != self._jobs[number].trial_id:
                # The trial has ended. Several Train workers may report the same error.
                pass
            case Probed():
                self._note_probe(self._jobs[number], message)
            case Attempt():
                self._note_attempt(self._jobs[number], message)
            case HeldUp():
                self._jobs[number].started_at += message.seconds
            case Progress():
                self._monitor.progress(self.trials[message.trial_id], message)
            case Encoding():
                self._monitor.encoding(message)
            case Notice():
                self._monitor.note_once(message.text)
            case Checkpoint():
                self._running[message.trial_id].losses = 0
                save = partial(self._store.save_checkpoint, message.trial_id, message.content)
                self._calls.submit(message.trial_id, save, weight=weight(message))
            case OutOfMemory():
                self._note_out_of_memory(self._jobs[number], message.cause)
            case PickledResult():
                self._conclude(self._jobs[number], pickle.loads(message.content), weight(message))

    def _note_probe(self, job: Job, probed: Probed) -> None:
        trial = self.trials[probed.trial_id]
        if self._gpu_policy.learn(trial, probed.profile):
            self._monitor.note_once(probed.profile.summary(trial))
        if probed.returns_trial:
            returned = self._take_back(job)
            returned.demand = self._gpu_policy.demand(trial, job.demand, self._under_way)
            self._look_up(returned, is_retry=True)

    def _note_attempt(self, job: Job, attempt: Attempt) -> None:
        if not job.attempts:
            job.started_at = time.monotonic()
            self._monitor.progress(self.trials[attempt.trial_id], Progress(attempt.trial_id, 0))
        job.attempts.append(attempt)

    def _note_out_of_memory(self, job: Job, cause: str) -> None:
        if larger := self._capacity.with_more_gpu(job.demand):
            stopped = self._take_back(job)
            self._gpu_policy.note_out_of_memory(stopped.trial, job.demand)
            stopped.demand, stopped.losses = larger, 0
            self._retry(stopped, "it needs a larger share of a GPU")
        else:
            self._fail(job, cause)

    def _close_job(self, job: Job, cause: str) -> None:
        """Fail or retry what a job has left undone."""
        # What a worker printed just before it crashed or hung is still on its node.
        if job.trial_id or (cause and job.demand.workers > 1):
            self._orders.clear_up += job.attempts
        if job.state is JobState.STARTING:
            self._note_failed_start(cause)
        elif job.trial_id and job.trial_id == job.overdue:
            limit = f"resources: {{minutes: {self._search.resources.minutes:g}}}"
            self._fail(job, f"It took longer than {limit} allows, so its worker was ended.")
        elif job.trial_id:
            self._note_loss(self._take_back(job), cause)

    def _note_failed_start(self, cause: str) -> None:
        if self._stop:
            return
        self._failed_starts += 1
        self._monitor.note_once(f"A worker was lost as it started, and is started again. {cause}")
        # A lost node takes all its starting workers with it, so each job has its own few chances.
        has_had_its_chances = self._failed_starts >= MAX_LOSSES * self._at_once
        if has_had_its_chances and not self._jobs.demands_in(JobState.WORKING):
            self._stop = SweepError(f"Stopped, because {self._failed_starts} workers in a row failed to start. {cause}")

    def _note_loss(self, lost: _OpenTrial, cause: str) -> None:
        lost.losses += 1
        if lost.losses >= MAX_LOSSES:
            self._commit(lost.trial.failure(f"Its worker was lost {lost.losses} times in a row. {cause}"))
        else:
            self._retry(lost, "its worker was lost", falls_back=lost.losses >= _FALLBACK_AFTER_LOSSES)

    def _fail(self, job: Job, cause: str) -> None:
        assert job.trial_id
        self._conclude(job, self.trials[job.trial_id].failure(cause))

    def _conclude(self, job: Job, result: TrialResult, its_weight: int = 0) -> None:
        ended = self._take_back(job)
        had_graphs = any(attempt.cuda_graphs for attempt in job.attempts)
        was_packed = self._gpu_policy.is_packed(job.demand)
        if reason := reason_to_fall_back(result, had_graphs=had_graphs, was_packed=was_packed):
            ended.losses = 0
            self._retry(ended, f"it {reason}", falls_back=True)
        else:
            self._commit(result, its_weight)

    def _take_back(self, job: Job) -> _OpenTrial:
        assert job.trial_id
        taken, job.trial_id = self._running.pop(job.trial_id), None
        return taken

    def _retry(self, stopped: _OpenTrial, reason: str, falls_back: bool = False) -> None:
        if falls_back:
            stopped.is_fallback, stopped.demand = True, self._gpu_policy.unpacked(stopped.demand)
        self._monitor.retrying(stopped.trial, reason)
        self._look_up(stopped, is_retry=True)

    def _enforce_time_limit(self) -> None:
        if (minutes := self._search.resources.minutes) is None:
            return
        for job in self._jobs.values():
            is_training = job.trial_id and job.attempts and job.overdue is None
            if is_training and time.monotonic() - job.started_at > 60 * minutes:
                job.overdue = job.trial_id
                self._orders.kill += job.attempts

    def _exchange_with_store(self) -> None:
        """Take trials from the queue, and act on the store's answers, which may add to the queue."""
        deadline = time.perf_counter() + _STORE_PATIENCE_SECONDS
        self._take_from_queue()
        while self._calls.settle(timeout=max(0.0, deadline - time.perf_counter())):
            while self._calls.settle(timeout=0):
                pass
            self._take_from_queue()
            if time.perf_counter() > deadline:
                break

    def _take_from_queue(self) -> None:
        """Keep enough trials ahead that no job waits for one, and go on to the next stage when this one is over."""
        while self._stages:
            stage, room = self._stages[0], self._at_once
            ahead = [*self._looking_up.values(), *self._offered.values()]
            size, cost = sum(self._size_of(each.demand) for each in ahead), sum(each.trial.cost for each in ahead)
            # On a GPU a trial's share may yet change. And until a trial has succeeded, others may have to go first.
            most = room if stage.gpus or self._failures.are_all_alike else _MOST_TRIALS_AHEAD * room
            while size < room or (size < most and cost < _WORK_AHEAD_SECONDS * room):
                self._failures.send_scout(self._queue, stage.workers)
                if (trial := self._queue.take(stage.workers)) is None:
                    break
                if any(trial.id in held for held in (self._looking_up, self._offered, self._running, self._committing)):
                    # A grid and a study both want it. Its one row will serve both.
                    continue
                self.trials[trial.id] = trial
                demand = self._gpu_policy.demand(trial, stage, self._under_way)
                self._look_up(_OpenTrial(trial, demand), is_retry=False)
                size, cost = size + self._size_of(demand), cost + trial.cost
            if self._under_way or self._committing:
                return
            self._stages.popleft()

    def _look_up(self, opened: _OpenTrial, is_retry: bool) -> None:
        trial = opened.trial

        def read() -> tuple[Row | None, bytes | None]:
            # Asked only now, because another sweep may have stored the trial meanwhile.
            if (row := self._store.row(trial.id)) and answers(row, trial, self._store):
                self._store.link(self._search.name, trial.id, trial.study_id)
                return row, None
            return None, self._store.checkpoint(trial.id)

        def go_on(found: tuple[Row | None, bytes | None]) -> None:
            del self._looking_up[trial.id]
            row, checkpoint = found
            if row:
                self._monitor.reused(trial, row)
                self._record(row)
            else:
                self._offer(opened, checkpoint, is_retry)

        self._looking_up[trial.id] = opened
        self._calls.submit(trial.id, read, go_on)

    def _offer(self, opened: _OpenTrial, checkpoint: bytes | None, is_retry: bool) -> None:
        trial, demand = opened.trial, opened.demand
        order = None if opened.is_fallback else self._gpu_policy.order(trial, demand, self._under_way)
        claim = Claim(trial, demand, self._monitor.label(trial), checkpoint, order, opened.is_fallback)
        if is_retry:
            self._offered = {trial.id: opened, **self._offered}
            self._orders.retries.append(claim)
        else:
            self._offered[trial.id] = opened
            self._orders.offers.append(claim)

    def _commit(self, result: TrialResult, its_weight: int = 0) -> None:
        trial, row = self.trials[result.trial_id], {"val_faa": None, **result.row}

        def count(returned: None) -> None:
            # Only now, so that whatever is shown as ended, or given to a study, is in the store.
            self._committing.remove(trial.id)
            self._monitor.ended(trial, row)
            self._record(row)

        self._committing.add(trial.id)
        self._calls.submit(trial.id, partial(self._store.commit, result, self._search.name), count, its_weight)

    def _record(self, row: Row) -> None:
        self._failures.record(row)
        self._queue.record(row)
        if self._monitor.has_trials_left:
            self._stop = self._stop or self._failures.reason_to_give_up()

    def _write_log(self, printed: Printed) -> str:
        """Returns what to tell the user."""
        try:
            self._store.files.write(f"{LOGS}/{printed.trial_id}-{printed.name}.txt", printed.content)
        except OSError:
            # Results outlast a short outage by retrying, so a log must not end the sweep.
            return "Some of what the trials printed could not be written to the store."
        return f"What the trials print is kept in {self._store.files.path(LOGS)}, by trial id."

    def _adjust_jobs(self, others: Sequence[Standing]) -> None:
        """Have a job for each trial that is ready, as far as this sweep's share of the cluster allows."""
        if not self._stages:
            self._jobs.adjust([], 0, False, time.monotonic(), self._orders)
            return
        stage = self._stages[0]
        needs = [each.demand for each in (*self._running.values(), *self._offered.values())]
        more_may_come = bool(self._looking_up) or self._queue.has_more(stage.workers)
        held = sum(map(self._size_of, self._jobs.demands_in(JobState.WORKING)))
        self._share.update(stage, self._wanted(needs, more_may_come), held, others)
        self._orders.standing = self._share.standing
        self._jobs.adjust(needs, self._share.room, more_may_come, time.monotonic(), self._orders)
        if needs:
            self._announce(stage, others)

    def _wanted(self, needs: list[Demand], more_may_come: bool) -> float:
        """The room that the sweep could use now. Jobs that wait for a study's next wave count too."""
        trials = self._under_way + self._queue.count_waiting(self._stages[0].workers)
        jobs = len(self._jobs.demands_in(JobState.STARTING, JobState.WORKING)) if more_may_come else 0
        count = min(max(trials, jobs), self._search.resources.concurrent or math.inf)
        return count * max(map(self._size_of, needs), default=1)

    def _announce(self, stage: Demand, others: Sequence[Standing]) -> None:
        if self._announced != stage:
            self._announced, cap = stage, self._search.resources.concurrent
            if self._capacity.can_grow:
                pace = "on as many nodes as the autoscaler gives" + (f", up to {cap} at a time" if cap else "")
            else:
                pace = f"{min(self._capacity.concurrency(stage), cap or math.inf)} at a time"
            self._monitor.note_once(f"Each trial has {stage}, {pace}.")
        for other in others:
            self._monitor.note_once(f"Sharing the cluster with {other.search}.")

    @property
    def _at_once(self) -> float:
        """How many trials to have ready. A sweep without room still needs one, to ask for its share."""
        return max(1, min(self._share.room, self._search.resources.concurrent or math.inf))

    @property
    def _under_way(self) -> int:
        return len(self._looking_up) + len(self._offered) + len(self._running)

    def _size_of(self, demand: Demand) -> float:
        usual = self._stages[0].gpus if self._stages else 0
        return demand.gpus / usual if usual else 1

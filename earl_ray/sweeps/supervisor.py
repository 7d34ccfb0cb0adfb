"""The driver's side of a sweep: store what comes back, show it, and decide when to give up."""

import time
from collections.abc import Mapping, Sequence
from typing import Protocol

from earl_ray.errors import Interrupted, SweepError
from earl_ray.store.activity import Activity, Heartbeat, RunningTrial
from earl_ray.store.schema import Row, TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.backlog import Backlog
from earl_ray.sweeps.outage import stopping_on_outage
from earl_ray.sweeps.study import RunningStudy
from earl_ray.sweeps.tracking import Tracking
from earl_ray.sweeps.trial_queue import TrialQueue
from earl_ray.trial.messages import Checkpoint, Encoding, Notice, Printed, Progress
from earl_ray.trial.plan import Trial

# If a sweep begins with this many failures of one kind, the cause is likely common to all its trials.
GIVE_UP_AFTER = 5
# Neighbours in the queue are much alike, so before giving up the sweep tries the queue's end and its middle.
_SCOUT_POSITIONS = (1.0, 0.5)
# One failure may be chance, so those trials are brought forward only after this many.
_SCOUT_AFTER = 2
# Errors are of one kind if they agree in this many letters. Later come the details that differ.
_KIND_LETTERS = 80
# A trial reports after each epoch. It is flagged after a minute of silence, or three of its slowest epochs if that
# is longer.
_STALL_SECONDS = 60.0
_STALL_EPOCHS = 3
# The store's folder for what trials print.
LOGS = "logs"


class Display(Protocol):
    """Where a sweep's progress is shown."""

    def label(self, trial: Trial) -> str:
        """The settings that tell the trial from the sweep's others."""

    def advance(self, ended: int, cost_done: float, running: Mapping[str, RunningTrial]) -> None:
        """Show the sweep's state. `cost_done` sums `Trial.cost` over the work done."""

    def show_encoding(self, share: float) -> None:
        """Show how far the trials are with their frozen features. At 1, there is nothing to show."""

    def trial_ended(self, trial: Trial, row: Row) -> None:
        """Show a trial's outcome."""

    def note(self, text: str) -> None:
        """Show a line of text."""


class _TrialClock:
    """When a running trial began, and when it last made progress."""

    def __init__(self, label: str) -> None:
        self._label, self._share = label, 0.0
        self._started_at = self._reported_at = time.monotonic()
        self._longest_silence = 0.0
        # The share of its frozen features that it has. It is 1 unless it is computing some.
        self.encoded = 1.0

    def report(self, share: float) -> None:
        now = time.monotonic()
        self._longest_silence = max(self._longest_silence, now - self._reported_at)
        self._share, self._reported_at = share, now

    def report_encoding(self, share: float) -> None:
        self.encoded = share
        self.report(self._share)

    def read(self) -> RunningTrial:
        now = time.monotonic()
        silence = now - self._reported_at
        is_stalled = silence > max(_STALL_SECONDS, _STALL_EPOCHS * self._longest_silence)
        return RunningTrial(self._label, self._share, now - self._started_at, silence if is_stalled else 0)


class SweepSupervisor:
    """The `cluster.jobs.Supervisor` of a sweep, which documents the methods."""

    def __init__(
        self,
        search: str,
        store: Store,
        backlog: Backlog,
        studies: Sequence[RunningStudy],
        display: Display,
        has_success: bool,
        tracking: Tracking | None = None,
    ) -> None:
        """`has_success` says that the store already has a complete trial of this search."""
        self._search, self._store, self._to_run, self._display = search, store, backlog.to_run, display
        self._tracking = tracking or Tracking({}, display.note)
        self.queue = TrialQueue(backlog.trials, studies, store, self._reuse)
        self.heartbeat = Heartbeat(store.files)
        self.interrupted = False
        # Every trial that was handed out or reused.
        self.trials: dict[str, Trial] = {}
        self._started_at = time.monotonic()
        self._running: dict[str, _TrialClock] = {}
        self._ended, self._cost_done = 0, 0.0
        self._counted_at_start = backlog.complete
        self._all_fail_alike = not has_success
        self._failures: dict[str, str] = {}
        self._scouts: list[str] = []
        self._notices: set[str] = set()

    def next_job(self, workers: int, concurrency: int, *, on_gpu: bool = False) -> list[Trial]:
        """The queue's next trials. While all have failed alike, one from elsewhere in the queue goes first."""
        if self._all_fail_alike and len(self._failures) >= _SCOUT_AFTER and len(self._scouts) < len(_SCOUT_POSITIONS):
            scout = self.queue.bring_forward(workers, _SCOUT_POSITIONS[len(self._scouts)])
            self._scouts += [scout.id] if scout else []
        # On a GPU each trial gets a share of its own. And until one has succeeded, a job of several could fail often
        # enough to end the sweep before the queue's other parts are tried.
        joins_short_trials = not (on_gpu or self._all_fail_alike)
        job = self.queue.next_job(workers, concurrency, joins_short_trials=joins_short_trials)
        self.trials.update((trial.id, trial) for trial in job)
        return job

    def label(self, trial: Trial) -> str:
        """The settings that tell the trial from the sweep's others, and whether it is a study's search trial."""
        return self._display.label(trial) + ("" if trial.validation is None else " phase=search")

    def checkpoint(self, trial: Trial) -> bytes | None:
        """The trial's checkpoint in the store, if it has one."""
        with stopping_on_outage(self._store):
            return self._store.checkpoint(trial.id)

    def receive(self, message: Progress | Encoding | Notice | Checkpoint | Printed | TrialResult) -> None:
        """Store or show a trial's message."""
        trial = self.trials[message.trial_id]
        if isinstance(message, Progress):
            if trial.id not in self._running:
                self._running[trial.id] = _TrialClock(self._display.label(trial))
            self._running[trial.id].report(message.share)
            self._tracking.add(trial, self.label(trial), message.points)
        elif isinstance(message, Encoding):
            if clock := self._running.get(trial.id):
                clock.report_encoding(message.share)
        elif isinstance(message, Notice):
            self._note_once(message.text)
        elif isinstance(message, Checkpoint):
            with stopping_on_outage(self._store):
                self._store.save_checkpoint(trial.id, message.content)
        elif isinstance(message, Printed):
            self._keep_output(message)
        else:
            with stopping_on_outage(self._store):
                self._store.commit(message, self._search)
            row = {"val_faa": None, **message.row}
            self._count(trial, row)
            self._display.trial_ended(trial, row)
            self._tracking.end(trial, self.label(trial), row)
            self.queue.record(row)

    def retrying(self, trial: Trial, reason: str) -> None:
        """Say that the trial will be started again."""
        self._running.pop(trial.id, None)
        self._display.note(f"Trying {self._display.label(trial)} again: {reason}.")

    def tick(self) -> None:
        """Publish the sweep's state. Raises if the user has interrupted it, or if it is hopeless."""
        running = {trial_id: clock.read() for trial_id, clock in self._running.items()}
        seconds = time.monotonic() - self._started_at
        activity = Activity(self._search, self._to_run, self._ended, running, time.time(), seconds)
        under_way = sum(each.share * self.trials[trial_id].cost for trial_id, each in running.items())
        self._display.show_encoding(min((clock.encoded for clock in self._running.values()), default=1))
        self._display.advance(self._ended, self._cost_done + under_way, running)
        self.heartbeat.beat(activity)
        if self.interrupted:
            raise Interrupted
        hopeless = self._all_fail_alike and len(self._failures) >= GIVE_UP_AFTER and self._ended < self._to_run
        if hopeless and all(scout in self._failures for scout in self._scouts):
            cause = next(iter(self._failures.values()))
            raise SweepError(f"Stopped, because the first {len(self._failures)} trials all failed alike: {cause}")

    def _keep_output(self, printed: Printed) -> None:
        try:
            self._store.files.write(f"{LOGS}/{printed.trial_id}-{printed.name}.txt", printed.content)
        except OSError:
            # Results outlast a short outage by retrying, so a log must not end the sweep.
            self._note_once("Some of what the trials printed could not be written to the store.")
        else:
            self._note_once(f"What the trials print is kept in {self._store.files.path(LOGS)}, by trial id.")

    def _note_once(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            self._display.note(text)

    def _reuse(self, trial: Trial, row: Row) -> None:
        self.trials[trial.id] = trial
        with stopping_on_outage(self._store):
            self._store.link(self._search, trial.id, trial.study_id)
        self._all_fail_alike = False
        if trial.id not in self._counted_at_start and row["status"] != "pruned":
            self._count(trial, row)

    def _count(self, trial: Trial, row: Row) -> None:
        self._running.pop(trial.id, None)
        # A trial that goes on from a rung of halving was counted at its first.
        self._ended += not trial.tasks_before
        self._cost_done += trial.cost
        if row["status"] != "failed":
            self._all_fail_alike = False
        elif self._all_fail_alike:
            self._failures[trial.id] = row["error"]
            self._all_fail_alike = len({_kind_of(cause) for cause in self._failures.values()}) == 1


def _kind_of(cause: str) -> str:
    """A message without its sizes and addresses."""
    return "".join(letter for letter in cause[:_KIND_LETTERS] if not letter.isdigit())

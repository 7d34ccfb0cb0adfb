"""Keeping count of a sweep's trials, for its display, its trackers and `earl-ray status`."""

import time
from collections.abc import Mapping
from typing import Protocol

from earl_ray.store.activity import Activity, RunningTrial
from earl_ray.store.schema import Row
from earl_ray.sweeps.backlog import Backlog
from earl_ray.sweeps.tracking import Tracking
from earl_ray.trial.messages import Encoding, Progress
from earl_ray.trial.plan import Trial

# A trial reports after each epoch. It is flagged after a minute of silence, or three of its slowest epochs if that
# is longer.
_STALL_SECONDS = 60.0
_STALL_EPOCHS = 3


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

    def __init__(self, label: str, cost: float) -> None:
        self._label, self.cost, self._share = label, cost, 0.0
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


class Monitor:
    """Is told what becomes of each trial, and shows it. It decides nothing."""

    def __init__(self, search: str, backlog: Backlog, display: Display, tracking: Tracking | None = None) -> None:
        self._search, self._to_run, self._display = search, backlog.to_run, display
        self._tracking = tracking or Tracking({}, display.note)
        self._started_at = time.monotonic()
        self._running: dict[str, _TrialClock] = {}
        self._ended, self._cost_done = 0, 0.0
        self._counted_at_start = backlog.complete
        self._notes: set[str] = set()

    @property
    def has_trials_left(self) -> bool:
        """Whether fewer trials have ended than were announced."""
        return self._ended < self._to_run

    def label(self, trial: Trial) -> str:
        """The settings that tell the trial from the sweep's others, and whether it is a study's search trial."""
        return self._display.label(trial) + ("" if trial.validation is None else " phase=search")

    def progress(self, trial: Trial, progress: Progress) -> None:
        """The trial has begun, or has come further."""
        if trial.id not in self._running:
            self._running[trial.id] = _TrialClock(self._display.label(trial), trial.cost)
        self._running[trial.id].report(progress.share)
        self._tracking.add(trial, self.label(trial), progress.points)

    def encoding(self, encoding: Encoding) -> None:
        """A trial has computed more of its frozen features."""
        if clock := self._running.get(encoding.trial_id):
            clock.report_encoding(encoding.share)

    def retrying(self, trial: Trial, reason: str) -> None:
        """The trial has stopped, and will be started again."""
        self._running.pop(trial.id, None)
        self._display.note(f"Trying {self._display.label(trial)} again: {reason}.")

    def ended(self, trial: Trial, row: Row) -> None:
        """The trial has run, and its row is in the store."""
        self._count(trial)
        self._display.trial_ended(trial, row)
        self._tracking.end(trial, self.label(trial), row)

    def reused(self, trial: Trial, row: Row) -> None:
        """The store has turned out to have the trial."""
        if trial.id not in self._counted_at_start and row["status"] != "pruned":
            self._count(trial)

    def note_once(self, text: str) -> None:
        """Show a line, unless it has been shown before."""
        if text not in self._notes:
            self._notes.add(text)
            self._display.note(text)

    def show(self, waits_for: list[str]) -> Activity:
        """Bring the display up to date, and return the `Activity` for `earl-ray status`."""
        running = {trial_id: clock.read() for trial_id, clock in self._running.items()}
        under_way = sum(running[trial_id].share * clock.cost for trial_id, clock in self._running.items())
        self._display.show_encoding(min((clock.encoded for clock in self._running.values()), default=1))
        self._display.advance(self._ended, self._cost_done + under_way, running)
        seconds = time.monotonic() - self._started_at
        return Activity(self._search, self._to_run, self._ended, running, time.time(), seconds, waits_for)

    def _count(self, trial: Trial) -> None:
        self._running.pop(trial.id, None)
        # A trial that goes on from a rung of halving was counted at its first.
        self._ended += not trial.tasks_before
        self._cost_done += trial.cost

"""The driver's side of a sweep: store what comes back, show it, and decide when to give up."""

import time
from collections.abc import Sequence
from typing import Protocol

from earl_ray.errors import Interrupted, SweepError
from earl_ray.results.activity import Activity, Heartbeat
from earl_ray.results.schema import Row, TrialResult
from earl_ray.results.store import Store
from earl_ray.service.agenda import Agenda
from earl_ray.service.backlog import Backlog
from earl_ray.service.study import Study
from earl_ray.trial.messages import Checkpoint, Notice, Progress
from earl_ray.trial.plan import Trial

GIVE_UP_AFTER = 5


class Display(Protocol):
    def label(self, trial: Trial) -> str: ...

    def advance(self, ended: int, cost_done: float) -> None: ...

    def trial_ended(self, trial: Trial, row: Row) -> None: ...

    def note(self, text: str) -> None: ...


class SweepSupervisor:
    def __init__(
        self,
        search: str,
        store: Store,
        backlog: Backlog,
        studies: Sequence[Study],
        display: Display,
        has_success: bool,
    ) -> None:
        self._search, self._store, self._to_run, self._display = search, store, backlog.to_run, display
        self.agenda = Agenda(backlog.trials, studies, store, self._reuse)
        self.heartbeat = Heartbeat(store.files)
        self.interrupted = False
        # Every trial that was handed out or reused.
        self.trials: dict[str, Trial] = {}
        self._running: dict[str, float] = {}
        self._ended, self._cost_done = 0, 0.0
        self._counted_at_start = backlog.complete
        self._all_fail_alike = not has_success
        self._failures: dict[str, str] = {}
        self._probes: list[str] = []
        self._notices: set[str] = set()

    def next_job(self, workers: int, lanes: int) -> list[Trial]:
        if self._all_fail_alike and len(self._failures) >= 2 and len(self._probes) < 2:
            # Neighbours in the queue are much alike, so try its end and its middle before giving up.
            probe = self.agenda.bring_forward(workers, 0.5 if self._probes else 1.0)
            self._probes += [probe.id] if probe else []
        job = self.agenda.next_job(workers, lanes)
        self.trials.update((trial.id, trial) for trial in job)
        return job

    def checkpoint(self, trial: Trial) -> bytes | None:
        return self._store.checkpoint(trial.id)

    def receive(self, message: Progress | Notice | Checkpoint | TrialResult) -> None:
        if isinstance(message, Progress):
            self._running[message.trial_id] = message.share
        elif isinstance(message, Notice):
            if message.text not in self._notices:
                self._notices.add(message.text)
                self._display.note(message.text)
        elif isinstance(message, Checkpoint):
            self._store.save_checkpoint(message.trial_id, message.content)
        else:
            self._store.commit(message, self._search)
            row = {"val_faa": None, **message.row}
            self._count(self.trials[message.trial_id], row)
            self._display.trial_ended(self.trials[message.trial_id], row)
            self.agenda.record(row)

    def retrying(self, trial: Trial, reason: str) -> None:
        self._running.pop(trial.id, None)
        self._display.note(f"Trying {self._display.label(trial)} again: {reason}.")

    def tick(self) -> None:
        under_way = sum(share * self.trials[trial_id].cost for trial_id, share in self._running.items())
        self._display.advance(self._ended, self._cost_done + under_way)
        running = {id_: (self._display.label(self.trials[id_]), share) for id_, share in self._running.items()}
        self.heartbeat.beat(Activity(self._search, self._to_run, self._ended, running, time.time()))
        if self.interrupted:
            raise Interrupted
        hopeless = self._all_fail_alike and len(self._failures) >= GIVE_UP_AFTER and self._ended < self._to_run
        if hopeless and all(probe in self._failures for probe in self._probes):
            cause = next(iter(self._failures.values()))
            raise SweepError(f"Stopped, because the first {len(self._failures)} trials all failed alike: {cause}")

    def _reuse(self, trial: Trial, row: Row) -> None:
        self.trials[trial.id] = trial
        self._store.link(self._search, trial.id, trial.study_id)
        self._all_fail_alike = False
        if trial.id not in self._counted_at_start and row["status"] != "pruned":
            self._count(trial, row)

    def _count(self, trial: Trial, row: Row) -> None:
        self._running.pop(trial.id, None)
        self._ended += 1
        self._cost_done += trial.cost
        if row["status"] != "failed":
            self._all_fail_alike = False
        elif self._all_fail_alike:
            self._failures[trial.id] = row["error"]
            self._all_fail_alike = len({_kind_of(cause) for cause in self._failures.values()}) == 1


def _kind_of(cause: str) -> str:
    """A message without its sizes and addresses."""
    return "".join(letter for letter in cause[:80] if not letter.isdigit())

"""The order in which a sweep's trials are handed out."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from earl_ray.store.schema import Row
from earl_ray.store.store import Store
from earl_ray.sweeps.backlog import answers, is_pruned_alike
from earl_ray.sweeps.outage import stopping_on_outage
from earl_ray.sweeps.study import RunningStudy
from earl_ray.trial.plan import Trial

# Train workers take about 20 seconds to start, so they are given this much work if there is enough.
TRAIN_JOB_SECONDS = 200
# Tune takes about a tenth of a second to start a job in an actor, so short trials share a job of this length.
SHORT_JOB_SECONDS = 10
# But each actor is left this many jobs, so that all end together even where the costs are misjudged.
_JOBS_LEFT_FOR_AN_ACTOR = 8
# Costs are summed in two orders, so a full job may fall short of its share by a rounding error.
_FULL_SHARE = 0.999


class TrialQueue:
    """A queue of trials for each number of workers. When one is empty, the studies are asked for more."""

    def __init__(
        self,
        trials: Sequence[Trial],
        studies: Sequence[RunningStudy],
        store: Store,
        on_reuse: Callable[[Trial, Row], None],
    ) -> None:
        """`on_reuse` is called for each trial that the store turns out to have, with its row."""
        self._store, self._on_reuse = store, on_reuse
        self._queues: dict[int, deque[Trial]] = defaultdict(deque)
        # Longest first, so that the sweep does not end with one long trial running alone.
        for trial in sorted(trials, key=lambda trial: -trial.cost):
            self._queues[trial.settings.workers].append(trial)
        self._ready: dict[int, deque[RunningStudy]] = defaultdict(deque)
        for study in studies:
            self._ready[study.workers].append(study)
        # By trial id: the studies that wait for it, each with the trial as that study wants it run.
        self._awaiting: dict[str, list[tuple[RunningStudy, Trial]]] = {}

    def worker_counts(self) -> list[int]:
        """Fewest first: if Train workers cannot start, the other trials have run by the time that shows."""
        return sorted({*self._queues, *self._ready})

    def count_waiting(self) -> int:
        """How many trials with one worker could start now. A study that is yet to be asked counts as one."""
        return len(self._queues.get(1, ())) + len(self._ready.get(1, ()))

    def next_job(self, workers: int, concurrency: int, *, joins_short_trials: bool = False) -> list[Trial]:
        """The next trial, or several for Train workers. It is empty while studies wait for results.

        With `joins_short_trials`, trials with one worker share a job too if they are short and many.
        """
        if (first := self._next_trial(workers)) is None:
            return []
        job, cost = [first], first.cost
        if workers > 1:
            enough = self._even_share(workers, concurrency, cost, TRAIN_JOB_SECONDS)
        elif joins_short_trials:
            enough = self._even_share(workers, _JOBS_LEFT_FOR_AN_ACTOR * concurrency, cost, SHORT_JOB_SECONDS)
        else:
            return job
        while cost < enough * _FULL_SHARE and (trial := self._next_trial(workers)):
            job.append(trial)
            cost += trial.cost
        return job

    def bring_forward(self, workers: int, position: float) -> Trial | None:
        """Move the trial at this fraction of the queue to its front."""
        if not (queue := self._queues[workers]):
            return None
        index = round(position * (len(queue) - 1))
        trial = queue[index]
        del queue[index]
        queue.appendleft(trial)
        return trial

    def record(self, row: Row) -> None:
        """Give a trial's row to the studies that wait for it."""
        for study, trial in self._awaiting.pop(row["trial_id"], []):
            if row["status"] == "pruned" and not is_pruned_alike(row, trial):
                # Another study has stopped it sooner than this one would.
                self._enqueue(study, trial)
            else:
                study.record(row)
                self._ready[study.workers].appendleft(study)

    def _even_share(self, workers: int, jobs: int, taken: float, most: float) -> float:
        """The work left, divided among so many jobs, up to `most` seconds. Only that much of the queue is read."""
        for trial in self._queues[workers]:
            if taken / jobs >= most:
                break
            taken += trial.cost
        return min(most, taken / jobs)

    def _next_trial(self, workers: int) -> Trial | None:
        queue, ready = self._queues[workers], self._ready[workers]
        while queue or ready:
            if not queue:
                study = ready.popleft()
                for trial in study.next_trials():
                    self._enqueue(study, trial)
                continue
            trial = queue.popleft()
            # Asked only now, because another sweep may have stored it meanwhile.
            with stopping_on_outage(self._store):
                row = self._store.row(trial.id)
                if row is None or not answers(row, trial, self._store):
                    return trial
            self._on_reuse(trial, row)
            self.record(row)
        return None

    def _enqueue(self, study: RunningStudy, trial: Trial) -> None:
        if trial.id not in self._awaiting:
            self._queues[study.workers].append(trial)
        self._awaiting.setdefault(trial.id, []).append((study, trial))

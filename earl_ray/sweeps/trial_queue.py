"""The order in which a sweep's trials are handed out."""

from collections import defaultdict, deque
from collections.abc import Sequence

from earl_ray.store.schema import Row
from earl_ray.sweeps.backlog import is_pruned_alike
from earl_ray.sweeps.study import RunningStudy
from earl_ray.trial.plan import Trial


class TrialQueue:
    """A queue of trials for each number of workers. When one is empty, the studies are asked for more."""

    def __init__(self, trials: Sequence[Trial], studies: Sequence[RunningStudy]) -> None:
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

    def count_waiting(self, workers: int = 1) -> int:
        """How many trials with so many workers could start now. A study that is yet to be asked counts as one."""
        return len(self._queues.get(workers, ())) + len(self._ready.get(workers, ()))

    def has_more(self, workers: int) -> bool:
        """Whether any trial with so many workers is left, or a study may yet ask for one."""
        return bool(self._queues[workers] or self._ready[workers] or self._awaiting)

    def take(self, workers: int) -> Trial | None:
        """The next trial with so many workers. There is none while the studies wait for results."""
        queue, ready = self._queues[workers], self._ready[workers]
        while ready and not queue:
            study = ready.popleft()
            for trial in study.next_trials():
                self._enqueue(study, trial)
        return queue.popleft() if queue else None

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

    def _enqueue(self, study: RunningStudy, trial: Trial) -> None:
        if trial.id not in self._awaiting:
            self._queues[study.workers].append(trial)
        self._awaiting.setdefault(trial.id, []).append((study, trial))

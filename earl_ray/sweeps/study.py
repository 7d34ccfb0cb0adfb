"""One Optuna study: search on held-out data, confirm the best points, and retrain the winner for each seed.

Trials go out in waves, and a wave's results are read in the order asked, so a study does not depend on which trial
ends first. It resumes by asking again from the start: the same trials come up, and the store answers for those it has.
"""

import statistics
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Literal, Protocol

from earl_ray.errors import InputError
from earl_ray.results.metrics import final_average_accuracy
from earl_ray.settings.search import Values
from earl_ray.settings.tuning import CONFIRMED_POINTS, HALVING
from earl_ray.store.schema import Row
from earl_ray.store.store import Store
from earl_ray.sweeps.outage import stopping_on_outage
from earl_ray.sweeps.planning import StudyPlan
from earl_ray.trial.plan import Trial

# Finished trials needed before their median may prune another.
PRUNE_AFTER = 4
# Among few choices the sampler keeps proposing the best it knows. After this many repeats, points are random.
_REPEATS_BEFORE_RANDOM = 10
# A study takes its space for exhausted after this many repeats in a row, and this many more for each trial of its
# budget. That is far beyond what finding the last new point by chance takes.
_MOST_REPEATS = 100
_MOST_REPEATS_PER_TRIAL = 50

# A stage of a study yields waves of trials, and goes on when each has its row. It returns the trials that finished.
_Stage = Generator[list[Trial], None, list[Trial]]


class Sampler(Protocol):
    """Proposes the points of a study."""

    def ask(self, at_random: bool) -> tuple[str, Values]:
        """A ticket, and the point to try."""

    def tell(self, ticket: str, outcome: float | Literal["pruned", "failed"]) -> None:
        """Record the point's validation accuracy, or that it has none."""


class RunningStudy:
    """A study under way: the points tried so far, and their results."""

    def __init__(self, plan: StudyPlan, sampler: Sampler, store: Store) -> None:
        self._plan, self._sampler, self._store = plan, sampler, store
        self._budget = plan.combination.tuning.budget
        self.workers = plan.combination.example.workers
        # Each of these is by trial id.
        self._points: dict[str, Values] = {}
        self._rows: dict[str, Row] = {}
        self._awaited: set[str] = set()
        self._waves = filter(None, self._all_waves())

    def next_trials(self) -> list[Trial]:
        """The next wave. It is empty while one is out, and after the final trials."""
        if self._awaited:
            return []
        wave = next(self._waves, [])
        self._awaited = {trial.id for trial in wave}
        return wave

    def record(self, row: Row) -> None:
        """Take the row of one of the wave's trials."""
        self._rows[row["trial_id"]] = row
        self._awaited.discard(row["trial_id"])

    def _all_waves(self) -> Iterator[list[Trial]]:
        finished = yield from self._search_by_halving() if self._budget.prune == HALVING else self._search()
        if not finished:
            return
        finished.sort(key=lambda trial: -self._rows[trial.id]["val_faa"])
        winner = yield from self._confirm(finished)
        yield self._plan.final_trials(self._points[winner.id])

    def _search(self) -> _Stage:
        """Train every point to the end or, with `prune: true`, until it falls below the median."""
        finished: list[Trial] = []
        curves: list[list[float]] = []
        while wave := self._ask(self._budget.parallel):
            medians = tuple(map(statistics.median, zip(*curves, strict=True))) if len(curves) >= PRUNE_AFTER else ()
            yield [replace(trial, pruning_thresholds=medians) for trial in wave.values()]
            for ticket, trial in wave.items():
                row = self._rows[trial.id]
                outcomes = {"finished": row["val_faa"], "diverged": 0.0, "pruned": "pruned", "failed": "failed"}
                self._sampler.tell(ticket, outcomes[row["status"]])
                if row["status"] != "finished":
                    continue
                finished.append(trial)
                if self._budget.prune and not self._has_merged_tasks(trial):
                    curves.append(self._curve(trial))
        return finished

    def _search_by_halving(self) -> _Stage:
        """Train every point to the first rung, and only the best of each rung to the next.

        The points are random, because they all start before any has a score.
        """
        tried = list(self._ask(self._budget.trials, at_random=True).values())
        survivors, tasks_done = tried, 0
        eliminated: list[Trial] = []  # best first
        for rung in self._plan.combination.rungs:
            yield [trial.between_tasks(tasks_done, rung.tasks) for trial in survivors]
            ranked, tasks_done = self._ranked(survivors, rung.tasks), rung.tasks
            survivors, losers = ranked[: rung.survivors], ranked[rung.survivors :]
            eliminated[:0] = losers
            with stopping_on_outage(self._store):
                for trial in losers:
                    self._store.drop_checkpoint(trial.id)
        yield [trial.between_tasks(tasks_done, None) for trial in survivors]

        # If the survivors diverge or fail near the end, the next best takes their place.
        while eliminated and not any(map(self._has_finished, survivors)):
            survivors = [eliminated.pop(0)]
            yield [survivors[0].between_tasks(tasks_done, None)]

        def competes(trial: Trial) -> bool:
            # Before this study was extended, others may have survived. What only another study has finished is left
            # out, since that depends on timing.
            is_own = self._rows[trial.id]["study_id"] == self._plan.id
            return is_own or trial in survivors or self._has_merged_tasks(trial)

        return [trial for trial in tried if self._has_finished(trial) and competes(trial)]

    def _confirm(self, best_first: list[Trial]) -> Generator[list[Trial], None, Trial]:
        """Score the best few points on further seeds, and return the trial of the point with the best mean."""
        repeats = {trial.id: self._plan.confirming_trials(self._points[trial.id]) for trial in best_first}
        # Those that were confirmed before this study was extended stay in the running.
        candidates = [
            trial
            for place, trial in enumerate(best_first)
            if place < CONFIRMED_POINTS or any(map(self._has_run, repeats[trial.id]))
        ]
        yield [repeat for trial in candidates for repeat in repeats[trial.id]]

        def standing(trial: Trial) -> tuple[int, float]:
            runs = filter(self._has_finished, [trial, *repeats[trial.id]])
            scores = [self._rows[run.id]["val_faa"] for run in runs]
            return len(scores), statistics.fmean(scores)

        return max(candidates, key=standing)

    def _ask(self, count: int, at_random: bool = False) -> dict[str, Trial]:
        """A wave of trials at new points, by the sampler's tickets. It is empty once the budget is spent."""
        wanted = min(count, self._plan.combination.search_trials - len(self._points))
        wave: dict[str, Trial] = {}
        repeats = 0
        most_repeats = _MOST_REPEATS + _MOST_REPEATS_PER_TRIAL * self._budget.trials
        while len(wave) < wanted and repeats < most_repeats:
            ticket, point = self._sampler.ask(at_random or repeats >= _REPEATS_BEFORE_RANDOM)
            trial = self._trial_at(point)
            if trial is None or trial.id in self._points:
                self._sampler.tell(ticket, "failed")
                repeats += 1
            else:
                self._points[trial.id], wave[ticket], repeats = point, trial, 0
        return wave

    def _trial_at(self, point: Values) -> Trial | None:
        try:
            return self._plan.search_trial(point)
        except InputError:
            return None

    def _ranked(self, trials: list[Trial], tasks: int) -> list[Trial]:
        """Those that reached the end of so many tasks, best there first, however much further they have come since."""
        reached = [
            trial
            for trial in trials
            if self._rows[trial.id]["status"] != "failed"
            and not self._has_merged_tasks(trial)
            and len(self._curve(trial)) >= tasks
        ]
        return sorted(reached, key=lambda trial: -self._curve(trial)[tasks - 1])

    def _has_finished(self, trial: Trial) -> bool:
        return self._rows[trial.id]["status"] == "finished"

    def _has_merged_tasks(self, trial: Trial) -> bool:
        """Whether the trial learnt all tasks as one. Its only score then compares with no other's at a task's end."""
        return self._has_finished(trial) and len(self._curve(trial)) < trial.settings.tasks

    def _has_run(self, trial: Trial) -> bool:
        with stopping_on_outage(self._store):
            row = self._store.row(trial.id)
        return row is not None and row["study_id"] == self._plan.id

    def _curve(self, trial: Trial) -> list[float]:
        """Validation accuracy after each task. It falls along the stream, so only equal tasks compare."""
        row = self._rows[trial.id]
        if row.get("val_curve") is None:
            with stopping_on_outage(self._store):
                cells = self._store.rows("accuracy", trial.id)
            ends = sorted({cell["after_task"] for cell in cells})
            by_end = ([cell["val_accuracy"] for cell in cells if cell["after_task"] == end] for end in ends)
            row = self._rows[trial.id] = {**row, "val_curve": [final_average_accuracy([each]) or 0 for each in by_end]}
        return row["val_curve"]

"""One Optuna study: search on held-out data, confirm the best points, and retrain the winner for each seed.

Each point is proposed from the results of a fixed number of the first points, read in the order asked. So a study does
not depend on which trial ends first. It resumes by asking again from the start: the same trials come up, and the store
answers for those it has.
"""

import math
import statistics
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, TypeVar

from earl_ray.errors import InputError
from earl_ray.results.metrics import final_average_accuracy
from earl_ray.results.winners import keeps_default, pareto_front
from earl_ray.settings.search import Values
from earl_ray.settings.tuning import CONFIRMED_POINTS, HALVING, PRUNE_AFTER
from earl_ray.store.schema import Row
from earl_ray.store.store import Store
from earl_ray.sweeps.outage import stopping_on_outage
from earl_ray.sweeps.planning import StudyPlan
from earl_ray.trial.plan import Trial

if TYPE_CHECKING:
    from earl_ray.sweeps.sampler import Outcome, Sampler

# Among few choices the sampler keeps proposing the best it knows. After this many repeats, it explores instead.
_REPEATS_BEFORE_EXPLORING = 10
# A study takes its space for exhausted after this many repeats in a row, and this many more for each trial of its
# budget. That is far beyond what finding the last new point by chance takes.
_MOST_REPEATS = 100
_MOST_REPEATS_PER_TRIAL = 50

Result = TypeVar("Result")
# A stage of a study yields each trial to start, and None whenever it has to wait for a row.
_Stage = Generator[Trial | None, None, Result]


class RunningStudy:
    """A study under way: the points tried so far, and their results."""

    def __init__(self, plan: StudyPlan, store: Store, *, changes_store: bool = True) -> None:
        """Without `changes_store`, it leaves the checkpoints of the trials that halving has cut."""
        self._plan, self._store, self._changes_store = plan, store, changes_store
        self._sampler = _sampler_of(plan)
        self._budget = plan.combination.tuning.budget
        self.workers = plan.combination.example.workers
        # Each of these is by trial id.
        self._points: dict[str, Values] = {}
        self._tickets: dict[str, int] = {}
        self._rows: dict[str, Row] = {}
        self._awaited: set[str] = set()
        self._stages = self._all_stages()

    def next_trials(self) -> list[Trial]:
        """The trials that can start now. There are none while it waits for a row, and after the last."""
        return list(filter(None, takewhile(bool, self._stages)))

    def record(self, row: Row) -> None:
        """Take the row of one of its trials."""
        self._rows[row["trial_id"]] = row
        self._awaited.discard(row["trial_id"])

    def _all_stages(self) -> Iterator[Trial | None]:
        finished = yield from self._search_by_halving() if self._budget.prune == HALVING else self._search()
        if not finished:
            return
        finished.sort(key=lambda trial: -self._rows[trial.id]["val_faa"])
        winners = [self._points[trial.id] for trial in (yield from self._confirm(finished))]
        yield from self._start(trial for point in winners for trial in self._plan.final_trials(point))
        yield from self._start(trial for point in winners for trial in self._plan.ablation_trials(point))

    def _start(self, trials: Iterable[Trial]) -> _Stage[None]:
        for trial in trials:
            self._awaited.add(trial.id)
            yield trial

    def _run(self, trials: Iterable[Trial]) -> _Stage[None]:
        """Start these trials, and wait until each has its row."""
        yield from self._start(trials)
        while self._awaited:
            yield None

    def _search(self) -> _Stage[list[Trial]]:
        """Train every point to the end or, with `prune: true`, until it falls below the median."""
        tried: list[Trial] = []
        curves: list[list[float]] = []
        told = 0
        while len(tried) < self._plan.combination.search_trials:
            for earlier in tried[told : self._plan.results_awaited(len(tried))]:
                while earlier.id in self._awaited:
                    yield None
                self._sampler.tell(self._tickets[earlier.id], self._outcome(earlier))
                told += 1
                if self._budget.prune and self._has_finished(earlier) and not self._has_merged_tasks(earlier):
                    curves.append(self._curve(earlier))
            if (trial := self._ask()) is None:
                break
            tried.append(trial)
            medians = tuple(map(statistics.median, zip(*curves, strict=True))) if len(curves) >= PRUNE_AFTER else ()
            yield from self._start([replace(trial, pruning_thresholds=medians)])
        yield from self._run([])
        return list(filter(self._has_finished, tried))

    def _search_by_halving(self) -> _Stage[list[Trial]]:
        """Train every point to the first rung, and only the best of each rung to the next.

        TPE proposes none of the points, because they all start before any has a score.
        """
        asked = (self._ask(explores=True) for _ in range(self._plan.combination.search_trials))
        tried = list(filter(None, takewhile(bool, asked)))
        survivors, tasks_done = tried, 0
        eliminated: list[Trial] = []  # best first
        for rung in self._plan.combination.rungs:
            yield from self._run(trial.between_tasks(tasks_done, rung.tasks) for trial in survivors)
            ranked, tasks_done = self._ranked(survivors, rung.tasks), rung.tasks
            survivors, losers = ranked[: rung.survivors], ranked[rung.survivors :]
            eliminated[:0] = losers
            with stopping_on_outage(self._store):
                for trial in losers if self._changes_store else ():
                    self._store.drop_checkpoint(trial.id)
        yield from self._run(trial.between_tasks(tasks_done, None) for trial in survivors)

        # If the survivors diverge or fail near the end, the next best takes their place.
        while eliminated and not any(map(self._has_finished, survivors)):
            survivors = [eliminated.pop(0)]
            yield from self._run([survivors[0].between_tasks(tasks_done, None)])

        def competes(trial: Trial) -> bool:
            # Before this study was extended, others may have survived. What only another study has finished is left
            # out, since that depends on timing.
            is_own = self._rows[trial.id]["study_id"] == self._plan.id
            return is_own or trial in survivors or self._has_merged_tasks(trial)

        return [trial for trial in tried if self._has_finished(trial) and competes(trial)]

    def _confirm(self, best_first: list[Trial]) -> _Stage[list[Trial]]:
        """Score the best few points, or those on the front, on further seeds. Returns the trials of the winners."""
        repeats = {trial.id: self._plan.confirming_trials(self._points[trial.id]) for trial in best_first}
        # The best point has to beat its method's defaults, so those are confirmed too.
        method = best_first[0].settings.method
        defaults = [each for each in best_first if each.id in self._plan.default_ids and each.settings.method == method]
        leading = [*defaults, *(trial for trial in best_first if trial not in defaults)][:CONFIRMED_POINTS]
        if self._budget.trade_off:
            leading = self._winners({trial.id: [trial] for trial in best_first})
        # Those that were confirmed before this study was extended stay in the running.
        candidates = [trial for trial in best_first if trial in leading or any(map(self._has_run, repeats[trial.id]))]
        yield from self._run(repeat for trial in candidates for repeat in repeats[trial.id])
        runs = {trial.id: list(filter(self._has_finished, [trial, *repeats[trial.id]])) for trial in candidates}
        winners = self._winners(runs)
        for default in () if self._budget.trade_off else runs.keys() & self._plan.default_ids:
            if keeps_default(*([self._rows[run.id] for run in runs[key]] for key in (default, winners[0].id))):
                return runs[default][:1]
        return winners

    def _winners(self, runs: dict[str, list[Trial]]) -> list[Trial]:
        """The first trial of the point with the best mean, or of each on the front. Only the most seeds count."""

        def mean(trials: list[Trial], column: str | None) -> float:
            return statistics.fmean(self._rows[trial.id][column] or 0 for trial in trials) if column else 0

        seeds, cost = max(map(len, runs.values())), self._budget.trade_off
        means = {key: (mean(each, "val_faa"), mean(each, cost)) for key, each in runs.items() if len(each) == seeds}
        return [runs[key][0] for key in pareto_front(means)]

    def _ask(self, explores: bool = False) -> Trial | None:
        """A trial at a new point, or None if the space seems to have no more."""
        for repeats in range(_MOST_REPEATS + _MOST_REPEATS_PER_TRIAL * self._budget.trials):
            ticket, point = self._sampler.ask(explores or repeats >= _REPEATS_BEFORE_EXPLORING)
            trial = self._trial_at(point)
            if trial is not None and trial.id not in self._points:
                self._points[trial.id], self._tickets[trial.id] = point, ticket
                return trial
            self._sampler.tell(ticket, "failed")
        return None

    def _outcome(self, trial: Trial) -> "Outcome":
        row, cost = self._rows[trial.id], self._budget.trade_off
        if row["status"] == "finished":
            return [row["val_faa"], row[cost] or 0] if cost else [row["val_faa"]]
        if row["status"] == "diverged":
            # With its true cost, a trial that diverged at once would lie on the front.
            return [0.0, math.inf] if cost else [0.0]
        return row["status"]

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


def _sampler_of(plan: StudyPlan) -> "Sampler":
    # Only a sweep that tunes waits for Optuna's import.
    from earl_ray.sweeps.sampler import DefaultsFirst, RandomFirst

    combination = plan.combination
    space, seed, has_cost = combination.tuning.space, combination.seeds[0], bool(combination.tuning.budget.trade_off)
    if plan.is_former:
        return RandomFirst(space, seed)
    return DefaultsFirst(space, seed, plan.default_points, combination.coordinates, has_cost)

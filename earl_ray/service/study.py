"""One Optuna study: search on held-out data, then retrain the winner for each seed.

Points are asked in waves and told in the order asked, so a study does not depend on which trial ends first. It
resumes by asking again from the start: the same points come up, and the store answers for those it has.
"""

import statistics
from dataclasses import replace
from typing import Literal, Protocol

from earl_ray.errors import InputError
from earl_ray.results.metrics import final_average_accuracy
from earl_ray.results.schema import Row
from earl_ray.results.store import Store
from earl_ray.service.outage import stopping_on_outage
from earl_ray.service.planning import StudyPlan
from earl_ray.spec.search import Values
from earl_ray.trial.plan import Trial

# Finished trials needed before their median may prune another.
PRUNE_AFTER = 4
# Among few choices the sampler keeps proposing the best it knows. After this many repeats, points are random.
_REPEATS_BEFORE_RANDOM = 10
# A study takes its space for exhausted after this many repeats in a row, and this many more for each trial of its
# budget. That is far beyond what finding the last new point by chance takes.
_MOST_REPEATS = 100
_MOST_REPEATS_PER_TRIAL = 50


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
        self._points: dict[str, Values] = {}
        self._rows: dict[str, Row] = {}
        self._wave: dict[str, str] = {}  # ticket by trial id
        self._curves: list[list[float]] = []
        self._retrained = False

    def next_trials(self) -> list[Trial]:
        """The next wave, or the final trials, or nothing while a wave is out."""
        if self._retrained or any(trial_id not in self._rows for trial_id in self._wave):
            return []
        self._close_wave()
        return self._open_wave() or self._final_trials()

    def record(self, row: Row) -> None:
        """Take the row of one of the wave's trials."""
        if row["trial_id"] in self._wave:
            self._rows[row["trial_id"]] = row

    def _open_wave(self) -> list[Trial]:
        wanted = min(self._budget.parallel, self._plan.combination.search_trials - len(self._points))
        pruning_thresholds = (
            tuple(map(statistics.median, zip(*self._curves, strict=True))) if len(self._curves) >= PRUNE_AFTER else ()
        )
        trials: list[Trial] = []
        repeats = 0
        most_repeats = _MOST_REPEATS + _MOST_REPEATS_PER_TRIAL * self._budget.trials
        while len(trials) < wanted and repeats < most_repeats:
            ticket, point = self._sampler.ask(at_random=repeats >= _REPEATS_BEFORE_RANDOM)
            trial = self._trial_at(point)
            if trial is None or trial.id in self._points:
                self._sampler.tell(ticket, "failed")
                repeats += 1
                continue
            self._points[trial.id], self._wave[trial.id], repeats = point, ticket, 0
            trials.append(replace(trial, pruning_thresholds=pruning_thresholds))
        return trials

    def _trial_at(self, point: Values) -> Trial | None:
        try:
            return self._plan.search_trial(point)
        except InputError:
            return None

    def _close_wave(self) -> None:
        for trial_id, ticket in self._wave.items():
            row = self._rows[trial_id]
            outcomes = {"finished": row["val_faa"], "diverged": 0.0, "pruned": "pruned", "failed": "failed"}
            self._sampler.tell(ticket, outcomes[row["status"]])
            if self._budget.prune and row["status"] == "finished":
                curve = self._curve(trial_id)
                # joint has a single task end, which compares with no other.
                self._curves += [curve] if len(curve) == row["tasks"] else []
        self._wave = {}

    def _curve(self, trial_id: str) -> list[float]:
        """Validation accuracy after each task. It falls along the stream, so only equal tasks compare."""
        with stopping_on_outage(self._store):
            rows = self._store.rows("accuracy", trial_id)
        ends = sorted({row["after_task"] for row in rows})
        by_end = ([row["val_accuracy"] for row in rows if row["after_task"] == end] for end in ends)
        return [final_average_accuracy([accuracies]) or 0 for accuracies in by_end]

    def _final_trials(self) -> list[Trial]:
        self._retrained = True
        finished = [trial_id for trial_id in self._points if self._rows[trial_id]["status"] == "finished"]
        if not finished:
            return []
        winner = max(finished, key=lambda trial_id: self._rows[trial_id]["val_faa"])
        return self._plan.final_trials(self._points[winner])

"""How long a backlog will train, judging by like trials in the store."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from earl_ray.datasets.assets import TrialAssets
from earl_ray.settings.trial import BUILT_IN_SETTINGS, Settings
from earl_ray.store.schema import Row
from earl_ray.store.store import Store
from earl_ray.sweeps.backlog import Backlog
from earl_ray.sweeps.planning import Plan
from earl_ray.trial.plan import plan_trial

# Trials are alike if they agree in these. `Trial.cost` accounts for the rest, such as epochs and the batch size.
_LIKENESS = ("data_fingerprint", "method", "method_revision", "backbone", "freeze", "image_size", "workers")
# Only the latest count, since the machines may have changed.
_MOST_COMPARED = 20


@dataclass
class Estimate:
    """The training time of some of a backlog's trials, summed over them."""

    seconds: float = 0.0
    # How many trials it covers, and how many stored ones it rests on.
    trials: int = 0
    compared: int = 0


def estimate_training(plan: Plan, backlog: Backlog, store: Store) -> Estimate:
    """Scale each trial's cost by the seconds that like trials took for theirs. Those without any are left out."""
    stored: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    if backlog.to_run and store.exists:
        for row in store.table("trials").filter(pc.field("status") == "finished").sort_by("ended_at").to_pylist():
            stored[_likeness(row)].append(row)
    work = [(trial, 1, trial.cost) for trial in backlog.trials]
    work += [(each.example, backlog.study_trials[each.id], backlog.study_costs[each.id]) for each in plan.studies]

    estimate = Estimate()
    paces: dict[tuple[Any, ...], float] = {}
    for trial, count, cost in work:
        kind = _likeness(trial.row("finished"))
        if not count or kind not in stored:
            continue
        if kind not in paces:
            latest = stored[kind][-_MOST_COMPARED:]
            paces[kind] = _seconds_per_cost(latest, plan.loader.gather(trial.settings)[1])
            estimate.compared += len(latest)
        estimate.seconds += paces[kind] * cost
        estimate.trials += count
    return estimate


def _likeness(row: Row) -> tuple[Any, ...]:
    return tuple(row.get(name) for name in _LIKENESS)


def _seconds_per_cost(rows: Sequence[Row], assets: TrialAssets) -> float:
    def pace(row: Row) -> float:
        settings = Settings.from_flat({name: row[name] for name in BUILT_IN_SETTINGS if row.get(name) is not None})
        return row["train_seconds"] / plan_trial(settings, assets).cost

    return statistics.median(map(pace, rows))

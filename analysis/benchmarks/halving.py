"""What successive halving saves and loses against a full study, and against a short one that costs as much."""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from earl_ray.console.text import table
from earl_ray.learn.hardware import keep_freed_memory
from earl_ray.settings.search import Search, Values
from earl_ray.settings.tuning import parse_tuning
from earl_ray.store.schema import Row
from earl_ray.store.store import Store, complete_row
from earl_ray.sweeps.backlog import answers
from earl_ray.sweeps.planning import make_plan
from earl_ray.sweeps.study import RunningStudy
from earl_ray.sweeps.trial_queue import TrialQueue
from earl_ray.testing.trials import CPU
from earl_ray.trial.execution import execute

_LR = {"low": 0.003, "high": 0.3, "log": True}
_ALPHA = {"low": 0.1, "high": 0.9}
# The first two have their default numbers of points, 20 and 12.
_STUDIES: dict[str, dict[str, Any]] = {
    "full": {},
    "halving": {"prune": "halving"},
    "short": {"trials": 7},
}
# A winner's FAA varies by several points between seeds, so each is retrained on this many.
_FINAL_SEEDS = 5


class _Outcome(NamedTuple):
    faa: float
    # CPU seconds of the search trials, with their set-up and checkpoints, and of one final trial.
    search_seconds: float
    final_seconds: float


def measure(fashion: str | None, seeds: int = 3) -> str:
    """Test FAA of each study's winner, and the study's time as a share of the full one's."""
    keep_freed_memory()
    problems: dict[str, tuple[Values, Values]] = {
        "digits, earl": ({"noise_rate": 0.4, "epochs": 20}, {"lr": _LR, "alpha": _ALPHA}),
        "fashion, earl": (
            {"dataset": "fashion_mnist", "data": fashion, "train_per_class": 600, "noise_rate": 0.4, "epochs": 4},
            {"lr": _LR, "alpha": _ALPHA},
        ),
        "digits, derpp": (
            {"method": "derpp", "noise_rate": 0.2, "epochs": 10},
            {"lr": _LR, "momentum": {"low": 0.0, "high": 0.9}},
        ),
    }
    outcomes = {name: [_compare(*problem, seed) for seed in range(seeds)] for name, problem in problems.items()}
    outcomes["all"] = [each for of_problem in outcomes.values() for each in of_problem]
    lines = [_line(name, study, by_seed) for name, by_seed in outcomes.items() for study in _STUDIES]
    return table(["problem", "study", "FAA", "less full", "by seed", "search time", "with one final trial"], lines)


def _line(problem: str, study: str, by_seed: list[dict[str, _Outcome]]) -> list[str]:
    def total(name: str, final_trials: int) -> float:
        return sum(each[name].search_seconds + final_trials * each[name].final_seconds for each in by_seed)

    gaps = [each[study].faa - each["full"].faa for each in by_seed]
    return [
        problem,
        study,
        f"{statistics.fmean(each[study].faa for each in by_seed):.2f}",
        f"{statistics.fmean(gaps):+.2f}",
        " ".join(f"{gap:+.1f}" for gap in gaps),
        *(f"{total(study, finals) / total('full', finals):.1%}" for finals in (0, 1)),
    ]


def _compare(settings: Values, space: Values, seed: int) -> dict[str, _Outcome]:
    """The studies share a store, so the short one reuses the full one's first trials, and is charged their time."""
    grid = {"seed": [seed + 100 * turn for turn in range(_FINAL_SEEDS)]}
    seconds: dict[str, float] = defaultdict(float)
    with tempfile.TemporaryDirectory() as folder:
        (store := Store(folder)).prepare()
        return {
            name: _run(
                Search(name, settings, grid, tuning=parse_tuning({**budget, "space": space}, Path())), store, seconds
            )
            for name, budget in _STUDIES.items()
        }


def _run(search: Search, store: Store, seconds: dict[str, float]) -> _Outcome:
    """Run a study in this process, as a sweep's workers would. `seconds` gains each trial's time, by its id."""
    plan = make_plan(search)
    (study,) = plan.studies
    running = RunningStudy(study, store)
    rows: dict[str, Row] = {}
    queue = TrialQueue([], [running])
    while trial := queue.take(workers=1):
        if (row := store.row(trial.id)) and answers(row, trial, store):
            rows[trial.id] = row
            queue.record(row)
            continue
        assets, checkpoint = plan.loader.gather(trial.settings)[1], store.checkpoint(trial.id)
        started = time.process_time()
        result = execute(trial, assets, CPU, checkpoint, lambda message: None)
        seconds[trial.id] += time.process_time() - started
        store.commit(result)
        rows[trial.id] = complete_row(result.row)
        queue.record(rows[trial.id])
    finals = [row for row in rows.values() if row["phase"] == "final"]
    return _Outcome(
        # A winner that diverges on some seed has learnt nothing there.
        statistics.fmean(row["faa"] or 0 for row in finals),
        sum(seconds[trial_id] for trial_id, row in rows.items() if row["phase"] == "search"),
        statistics.fmean(seconds[row["trial_id"]] for row in finals),
    )

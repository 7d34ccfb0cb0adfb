"""Whether a small study is as good as a method's defaults, on three problems and four methods."""

import itertools
import math
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from earl_ray.console.text import table
from earl_ray.learn.hardware import keep_freed_memory
from earl_ray.settings.search import Search, Values
from earl_ray.settings.tuning import parse_tuning
from earl_ray.store.schema import Row
from earl_ray.store.store import Store, complete_row
from earl_ray.sweeps.planning import Plan, make_plan
from earl_ray.sweeps.study import RunningStudy
from earl_ray.testing.trials import CPU
from earl_ray.trial.execution import execute
from earl_ray.trial.plan import Trial

_METHODS = ("earl", "er_ace", "derpp", "er")
_NOISE_RATES = (0.2, 0.5)
_SPACE = {
    "lr": {"low": 0.01, "high": 0.3, "log": True},
    "alpha": [0.25, 0.5, 0.75],
    "derpp_alpha": {"low": 0.05, "high": 1.0},
}
_POINTS = 6
# Each winner, and the defaults, are trained on this many seeds. The study searches on the first.
_FINAL_SEEDS = 3


class _Gain(NamedTuple):
    """A winner's mean test FAA less that of the defaults."""

    study: str
    points: float
    # The deviation of one trial's FAA between seeds, pooled over both.
    seed_noise: float


def measure(data: str | None, seeds: int = 2) -> str:
    """What each problem's studies gain over the defaults. `data` holds mnist/, and tables/texture.tsv.gz of PMLB."""
    if data is None:
        return "This needs --data, a folder with mnist/ and tables/texture.tsv.gz."
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        pd.read_csv(Path(data, "tables/texture.tsv.gz"), sep="\t").to_parquet(texture := f"{folder}/texture.parquet")
        (store := Store(f"{folder}/store")).prepare()
        gains = {name: gains_on(settings, range(seeds), store) for name, settings in problems(data, texture).items()}
    gains["all"] = [gain for of_problem in gains.values() for gain in of_problem]
    header = ["problem", "studies", "mean gain", "worst", "its seed noise", "worst study", "losses beyond noise"]
    return table(header, [_line(name, of_problem) for name, of_problem in gains.items()])


def problems(data: str, texture: str) -> dict[str, Values]:
    """The settings of each problem."""
    small = {"train_per_class": 150, "buffer_size": 100}
    return {
        "digits": {"dataset": "digits", "epochs": 6, "buffer_size": 100},
        "mnist": {"dataset": "mnist", "data": f"{data}/mnist", "epochs": 3, **small},
        "texture": {"data": texture, "label_column": "target", "backbone": "mlp", "epochs": 6, **small},
    }


def gains_on(settings: Values, repeats: range, store: Store) -> list[_Gain]:
    """The gain of a study for each method and noise rate. Each repeat has seeds of its own."""
    tuning, gains = parse_tuning({"trials": _POINTS, "space": _SPACE}, Path()), []
    for repeat, method, noise_rate in itertools.product(repeats, _METHODS, _NOISE_RATES):
        given = {**settings, "method": method, "noise_rate": noise_rate}
        grid = {"seed": list(range(repeat * _FINAL_SEEDS, (repeat + 1) * _FINAL_SEEDS))}
        tuned, default = (
            _final_scores(make_plan(Search("s", given, grid, tuning=each)), store) for each in (tuning, None)
        )
        noise = math.sqrt((statistics.variance(tuned) + statistics.variance(default)) / 2)
        study = f"{method}, noise {noise_rate}, seed {grid['seed'][0]}"
        gains.append(_Gain(study, statistics.fmean(tuned) - statistics.fmean(default), noise))
    return gains


def _line(problem: str, gains: list[_Gain]) -> list[object]:
    worst = min(gains, key=lambda gain: gain.points)
    # Twice the standard error of a difference of two means.
    losses = sum(gain.points < -2 * gain.seed_noise * math.sqrt(2 / _FINAL_SEEDS) for gain in gains)
    mean = statistics.fmean(gain.points for gain in gains)
    return [problem, len(gains), f"{mean:+.2f}", f"{worst.points:+.2f}", f"{worst.seed_noise:.2f}", worst.study, losses]


def _final_scores(plan: Plan, store: Store) -> list[float]:
    """Run a plan in this process. A trial that diverges has learnt nothing."""
    rows = [_row(trial, plan, store) for trial in plan.trials]
    for study in (RunningStudy(each, store) for each in plan.studies):
        while trials := study.next_trials():
            for trial in trials:
                rows.append(_row(trial, plan, store))
                study.record(rows[-1])
    return [row["faa"] or 0 for row in rows if row["phase"] == "final"]


def _row(trial: Trial, plan: Plan, store: Store) -> Row:
    if (row := store.row(trial.id)) is not None:
        return row
    result = execute(trial, plan.loader.gather(trial.settings)[1], CPU, None, lambda message: None)
    store.commit(result)
    return complete_row(result.row)

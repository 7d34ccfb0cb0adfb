"""Small trials, and comparing what they leave."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
import torch

from earl_ray.data.materials import Materials, Supplies
from earl_ray.data.sources import load_dataset
from earl_ray.learn.hardware import Hardware
from earl_ray.spec.resolve import resolve
from earl_ray.trial.plan import plan_trial
from earl_ray.trial.training import Training

ROOT = Path(__file__).parents[2]
CPU = Hardware(torch.device("cpu"))
# The columns that differ between two runs of one trial.
TIMINGS = ["train_seconds", "seconds", "peak_memory_mb", "ended_at"]
SMALL = {"epochs": 4, "train_per_class": 40, "noise_rate": 0.4, "buffer_size": 40, "precision": "fp32"}


@cache
def digits():
    return load_dataset("digits")


def trial(validation=None, floors=(), **settings):
    return replace(
        plan_trial(resolve({**SMALL, **settings}), Materials(digits()), validation=validation), floors=floors
    )


def start(dataset=None, hardware=CPU, **settings):
    return Training(trial(**settings), Materials(dataset or digits()), hardware)


def begin(**given):
    """A trial with exactly these settings, on any data, as a worker starts it."""
    supplies = Supplies()
    settings, materials = supplies.gather(supplies.settings(given))
    return Training(plan_trial(settings, materials), materials, CPU)


def finish(training):
    for _ in training.epochs():
        pass
    return training.result()


def run(**settings):
    return finish(start(**settings))


def mean_of_seeds(seeds, **settings):
    """The numbers in the trial's row, averaged over seeds, so that no threshold rests on one."""
    return pd.DataFrame([run(seed=seed, **settings).row for seed in range(seeds)]).mean(numeric_only=True)


def outcome(result):
    """All that a trial computed, without its name and its timings."""
    details = {
        name: table.drop_columns(
            [column for column in ["trial_id", *TIMINGS] if column in table.column_names]
        ).to_pydict()
        for name, table in result.details.items()
    }
    return {name: result.row.get(name) for name in ("status", "faa", "ff", "val_faa", "purity")} | details


def state_of(training):
    return [tensor.clone() for tensor in training.learner.state]


def bit_equal(first, second):
    return all(torch.equal(one, other) for one, other in zip(first, second, strict=True))


def table(store, name="trials"):
    return pd.read_parquet(Path(store) / name)

"""Small trials, and comparing what they leave."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
import torch

from earl_ray.datasets.assets import AssetLoader, TrialAssets
from earl_ray.datasets.sources import load_dataset
from earl_ray.learn.state import first_difference as first_difference
from earl_ray.settings.resolve import resolve
from earl_ray.testing.trials import CPU, finish
from earl_ray.testing.trials import TIMINGS as TIMINGS
from earl_ray.testing.trials import outcome as outcome
from earl_ray.testing.trials import state_of as state_of
from earl_ray.trial.plan import plan_trial
from earl_ray.trial.training import Training

ROOT = Path(__file__).parents[2]
SMALL = {"epochs": 4, "train_per_class": 40, "noise_rate": 0.4, "buffer_size": 40, "precision": "fp32"}


@cache
def digits():
    return load_dataset("digits")


def trial(validation=None, pruning_thresholds=(), **settings):
    return replace(
        plan_trial(resolve({**SMALL, **settings}), TrialAssets(digits()), validation=validation),
        pruning_thresholds=pruning_thresholds,
    )


def start(dataset=None, hardware=CPU, **settings):
    return Training(trial(**settings), TrialAssets(dataset or digits()), hardware)


def begin(**given):
    """A trial with exactly these settings, on any data, as a worker starts it."""
    loader = AssetLoader()
    settings, assets = loader.gather(loader.settings(given))
    return Training(plan_trial(settings, assets), assets, CPU)


def run(**settings):
    return finish(start(**settings))


def mean_of_seeds(seeds, **settings):
    """The numbers in the trial's row, averaged over seeds, so that no threshold rests on one."""
    return pd.DataFrame([run(seed=seed, **settings).row for seed in range(seeds)]).mean(numeric_only=True)


def bit_equal(first, second):
    """Of two states by name, or of two lists of tensors."""
    if isinstance(first, dict):
        return first_difference(first, second) is None
    return all(torch.equal(one, other) for one, other in zip(first, second, strict=True))


def table(store, name="trials"):
    return pd.read_parquet(Path(store) / name)


def winner_of(trials, defaults):
    """The search trial that should win a study of one seed. The query `defaults` finds that of the defaults."""
    finished = trials.query("phase == 'search' and status == 'finished'")
    best = finished.loc[finished.val_faa.idxmax()]
    for _, default in finished.query(defaults).iterrows():
        variance = sum(row.val_faa * (100 - row.val_faa) / row.val_samples for row in (best, default))
        if (best.val_faa - default.val_faa) ** 2 <= variance:
            return default
    return best

"""Starting a trial as a worker does, for scripts that watch it from inside."""

from typing import Any

import numpy as np

from earl_ray.datasets.assets import AssetLoader, TrialAssets
from earl_ray.learn.hardware import Hardware, keep_freed_memory
from earl_ray.learn.loop import ReplayLoop
from earl_ray.learn.step import Step
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.resolve import resolve
from earl_ray.trial.plan import plan_trial
from earl_ray.trial.training import Training


def start(hardware: Hardware, content: Dataset | None = None, **given: Any) -> Training:
    keep_freed_memory()
    loader = AssetLoader()
    loader.allow_downloads()
    settings, assets = (resolve(given), TrialAssets(content)) if content else loader.gather(loader.settings(given))
    return Training(plan_trial(settings, assets), assets, hardware)


def step_of(training: Training) -> Step:
    assert isinstance(training.trainer.learner, ReplayLoop)
    return training.trainer.learner.step


def random_images(dataset: str, train: int, test: int) -> Dataset:
    """For timing only: there is nothing to learn in them."""
    facts, random = DATASETS[dataset], np.random.default_rng(0)
    assert facts.shape
    splits = [
        Split(random.integers(256, size=(count, *facts.shape), dtype=np.uint8), np.arange(count) % facts.classes)
        for count in (train, test)
    ]
    return Dataset(facts, splits[0], splits[1], "random")

"""A dataset's samples as the tasks of a trial's scenario show them."""

import numpy as np

from earl_ray.architecture.base import SampleSet
from earl_ray.files.rowfile import LazyArray
from earl_ray.learn.transformed import ByFunction, MovePixels, TaskViews, Transform
from earl_ray.protocol.pixel_maps import pixel_maps
from earl_ray.samples.dataset import Dataset
from earl_ray.settings.identity import digest
from earl_ray.settings.recipe import UserPart
from earl_ray.trial.plan import Trial


def shown_samples(dataset: Dataset, split: str, trial: Trial, scenario: UserPart | None) -> SampleSet:
    """The samples of `train` or `test`, by sample id. `scenario` is the user's, if the trial has one."""
    settings, stored = trial.settings, getattr(dataset, split).inputs
    if not settings.transforms_tasks:
        return SampleSet(stored, (dataset.fingerprint, split))
    assert isinstance(stored, np.ndarray | LazyArray)
    transform: Transform
    if scenario:
        transform = ByFunction(scenario.bound(settings.own), settings.seed, dataset.facts.brightest)
        which: object = [trial.fingerprints.scenario_fingerprint, scenario.keywords(settings.own)]
    else:
        height, width = stored.shape[1:3]
        transform = MovePixels(pixel_maps(settings.scenario, height, width, settings.tasks, settings.seed))
        which = settings.scenario
    identity = (dataset.fingerprint, split, digest([which, settings.tasks, settings.seed]))
    return SampleSet(TaskViews(stored, settings.tasks, transform), identity)

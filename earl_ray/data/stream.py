"""The benchmark protocol: subsample, corrupt the labels, then split into tasks by the corrupted label."""

from dataclasses import dataclass

import numpy as np

from earl_ray.data import noise
from earl_ray.randomness import Source, generator
from earl_ray.spec.catalog import DATASETS
from earl_ray.spec.settings import Settings


@dataclass(frozen=True)
class Task:
    index: int
    classes: np.ndarray
    sample_ids: np.ndarray  # rows of the training set as given


@dataclass(frozen=True)
class Stream:
    """All that a learner may know of the labels."""

    labels: np.ndarray  # noisy, by sample id; -1 for a row that is left out or held out
    tasks: list[Task]

    @property
    def sample_ids(self) -> np.ndarray:
        return np.flatnonzero(self.labels >= 0)

    def merged(self) -> Task:
        """All tasks as one, which ends where the last does."""
        return Task(len(self.tasks) - 1, np.concatenate([task.classes for task in self.tasks]), self.sample_ids)


def noisy_labels(given_labels: np.ndarray, settings: Settings) -> np.ndarray:
    """By sample id, with -1 for a row that `train_per_class` leaves out."""
    kept = np.arange(len(given_labels))
    if settings.train_per_class is not None:
        ranks = noise.random_rank_in_class(given_labels, generator(settings.seed, Source.SUBSET))
        kept = kept[ranks < settings.train_per_class]
    labels = np.full(len(given_labels), -1)
    labels[kept] = _corrupt(given_labels[kept], settings)
    return labels


def hold_out(labels: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels to train on and those to validate on. Each noisy class gives the share, and at least one."""
    ranks = noise.random_rank_in_class(labels, generator(seed, Source.VALIDATION))
    held = ranks < np.maximum(1, np.round(share * np.bincount(labels + 1)))[labels + 1]
    return np.where(held, -1, labels), np.where(held, labels, -1)


def split_into_tasks(labels: np.ndarray, settings: Settings) -> Stream:
    order = np.arange(DATASETS[settings.dataset].classes)
    if settings.class_order == "shuffled":
        generator(settings.seed, Source.CLASS_ORDER).shuffle(order)
    tasks = [
        Task(index, classes, np.flatnonzero(np.isin(labels, classes)))
        for index, classes in enumerate(np.array_split(order, settings.tasks))
    ]
    return Stream(labels, tasks)


def _corrupt(labels: np.ndarray, settings: Settings) -> np.ndarray:
    if settings.noise_rate is None:
        return labels
    facts, random = DATASETS[settings.dataset], generator(settings.seed, Source.NOISE)
    if settings.noise == "symmetric":
        return noise.symmetric(labels, settings.noise_rate, facts.classes, random)
    return noise.asymmetric(labels, settings.noise_rate, facts.noise_block, random)

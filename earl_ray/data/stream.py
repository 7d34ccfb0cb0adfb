"""The benchmark protocol: subsample, corrupt the labels, then split into tasks by the corrupted label."""

from dataclasses import dataclass

import numpy as np

from earl_ray.data import noise
from earl_ray.data.dataset import Dataset
from earl_ray.data.holdout import held_out_rows
from earl_ray.randomness import Source, generator
from earl_ray.spec.class_order import class_numbers
from earl_ray.spec.recipe import UserPart
from earl_ray.spec.settings import Settings


@dataclass(frozen=True)
class Task:
    """One step of the stream: the samples that arrive together, and their classes."""

    index: int
    classes: np.ndarray
    sample_ids: np.ndarray  # rows of the training set
    epochs: int


@dataclass(frozen=True)
class Stream:
    """All that a learner may know of the labels."""

    labels: np.ndarray  # noisy, by sample id; -1 for a row that is left out or held out
    tasks: list[Task]

    @property
    def sample_ids(self) -> np.ndarray:
        """The rows of the training set that are trained on."""
        return np.flatnonzero(self.labels >= 0)

    def classes_until(self, last: int) -> np.ndarray:
        """The classes of the tasks up to `last`, in their order of arrival."""
        classes = np.concatenate([task.classes for task in self.tasks[: last + 1]])
        return classes[np.sort(np.unique(classes, return_index=True)[1])]

    def scored_in(self, task: Task, labels: np.ndarray, fixed_tasks: np.ndarray | None) -> np.ndarray:
        """Which test or validation samples count towards this task's accuracy. A label of -1 counts towards none.

        `fixed_tasks` are the samples' tasks, where the data gives them. Otherwise a sample goes with its class, and
        one of a class that never arrives goes with the last task.
        """
        if fixed_tasks is not None:
            return (fixed_tasks == task.index) & (labels >= 0)
        is_scored = np.isin(labels, task.classes)
        if task.index == len(self.tasks) - 1:
            is_scored |= (labels >= 0) & ~np.isin(labels, self.classes_until(task.index))
        return is_scored

    def merged(self) -> Task:
        """All tasks as one, which ends where the last does and takes as many steps as they do."""
        last = len(self.tasks) - 1
        ids = self.sample_ids
        epochs = round(sum(task.epochs * len(task.sample_ids) for task in self.tasks) / len(ids))
        return Task(last, self.classes_until(last), ids, epochs)


def kept_rows(dataset: Dataset, settings: Settings) -> np.ndarray:
    """The rows of the training set that `train_per_class` keeps, drawn by the seed."""
    labels = dataset.train.labels
    if settings.train_per_class is None:
        return np.arange(len(labels))
    ranks = noise.random_rank_in_class(labels, generator(settings.seed, Source.SUBSET))
    return np.flatnonzero(ranks < settings.train_per_class)


def noisy_labels(
    dataset: Dataset, settings: Settings, listed: np.ndarray | None = None, noise_model: UserPart | None = None
) -> np.ndarray:
    """Each sample's label, or -1 if `train_per_class` leaves it out. `listed` labels replace the dataset's own."""
    kept = kept_rows(dataset, settings)
    labels = np.full(len(dataset.train.labels), -1)
    labels[kept] = _corrupt(dataset, kept, settings, noise_model) if listed is None else listed[kept]
    return labels


def hold_out(
    labels: np.ndarray, share: float, seed: int, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The labels to train on and to validate on. A noisy class gives the share: at least one, but not its only one.

    `groups` are those of the training set. The samples of a group stay on one side.
    """
    if groups is not None:
        # Rows that are left out get groups of their own, so that they decide nothing for the others.
        groups = np.where(labels < 0, -1 - np.arange(len(labels)), groups)
    held = held_out_rows(labels, groups, share, generator(seed, Source.VALIDATION))
    return np.where(held, -1, labels), np.where(held, labels, -1)


def split_into_tasks(labels: np.ndarray, dataset: Dataset, settings: Settings) -> Stream:
    """The stream of these noisy labels. A sample joins the task that the data gives it, or that of its label."""
    given, facts = dataset.train, dataset.facts
    if given.tasks is None:
        order = np.array(class_numbers(settings.class_order, facts))
        if settings.class_order == "shuffled":
            generator(settings.seed, Source.CLASS_ORDER).shuffle(order)
        parts = [(classes, np.isin(labels, classes)) for classes in np.array_split(order, settings.tasks)]
    else:
        members = (given.tasks == task for task in range(settings.tasks))
        parts = [(np.unique(given.labels[is_member]), is_member & (labels >= 0)) for is_member in members]
    tasks = [
        Task(index, classes, np.flatnonzero(is_member), settings.epochs or facts.task_epochs[index])
        for index, (classes, is_member) in enumerate(parts)
    ]
    return Stream(labels, tasks)


def _corrupt(dataset: Dataset, kept: np.ndarray, settings: Settings, noise_model: UserPart | None) -> np.ndarray:
    given, facts, rate = dataset.train, dataset.facts, settings.noise_rate
    labels = given.labels[kept]
    random = generator(settings.seed, Source.NOISE)
    if not (rate or noise_model):
        return labels

    def move(some: np.ndarray, classes: int) -> np.ndarray:
        if noise_model:
            return noise.by_function(noise_model.bound(settings.own), some, classes, random)
        assert rate
        if settings.noise == "systematic":
            return noise.systematic(some, rate, np.array(facts.superclasses), random)
        if settings.noise == "asymmetric":
            return noise.asymmetric(some, rate, facts.noise_block or classes, random)
        return noise.symmetric(some, rate, classes, random)

    if given.tasks is None:
        return move(labels, facts.classes)
    # Where the data fixes the tasks, noise stays within each.
    for task in range(settings.tasks):
        classes = np.unique(given.labels[given.tasks == task])
        own = given.tasks[kept] == task
        labels[own] = classes[move(classes.searchsorted(labels[own]), len(classes))]
    return labels

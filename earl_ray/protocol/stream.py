"""The benchmark protocol: subsample, corrupt the labels, then make the scenario's tasks from those labels."""

from dataclasses import dataclass, field, replace

import numpy as np

from earl_ray.errors import InputError
from earl_ray.files.rowfile import RowFile
from earl_ray.protocol import noise
from earl_ray.protocol.holdout import held_out_rows
from earl_ray.protocol.instance_noise import SampleVectors, instance_dependent
from earl_ray.randomness import Source, generator
from earl_ray.samples.dataset import Dataset
from earl_ray.settings.class_order import class_numbers
from earl_ray.settings.recipe import UserPart
from earl_ray.settings.trial import Settings

# Keeps a product such as 5000 * (1 / 100) from being rounded down to 49.
_ROUNDING_ERROR = 1e-6
# Where each task has all samples, a trial keeps about 60 bytes for each sample of each task.
_MOST_SAMPLE_IDS = 10**8


@dataclass(frozen=True)
class Task:
    """One step of the stream: the samples that arrive together, and their classes."""

    index: int
    classes: np.ndarray
    sample_ids: np.ndarray
    epochs: int
    # With `blur`: those of its classes that have most of their samples in another task.
    minor_classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def major_classes(self) -> np.ndarray:
        """Its own classes. Without `blur`, that is all of them."""
        return self.classes[~np.isin(self.classes, self.minor_classes)]

    def without(self, ids: np.ndarray) -> "Task":
        """The task without those of its samples that are among these."""
        return replace(self, sample_ids=self.sample_ids[~np.isin(self.sample_ids, ids)])


@dataclass(frozen=True)
class Stream:
    """All that a learner may know of the labels.

    A sample's id is its row of the training set. Where each task has all rows, it is task * `repeated_rows` + row.
    """

    labels: np.ndarray  # noisy, by sample id; -1 for a row that is left out or held out
    tasks: list[Task]
    # Under open-set noise, the classes from this number on are neither learnt nor tested.
    first_open_class: int | None = None
    is_blurry: bool = False
    # All tasks are of the same classes, so a test sample's class does not tell its task.
    shares_classes: bool = False
    # Where each task has all rows of the training set, their number.
    repeated_rows: int | None = None
    # By sample id, unless all are 1.
    weights: np.ndarray | None = None

    @property
    def sample_ids(self) -> np.ndarray:
        """The samples that are trained on."""
        return np.flatnonzero(self.labels >= 0)

    @property
    def has_forward_transfer(self) -> bool:
        """Whether a task can be tested before any of it is learnt, which needs its classes to be known by then."""
        if self.is_blurry:
            return False
        return self.shares_classes or len(self.classes_until(len(self.tasks) - 1)) == len(self.tasks[0].classes)

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """These samples' rows of the training set."""
        return ids % self.repeated_rows if self.repeated_rows else ids

    def ids_of(self, rows: np.ndarray) -> np.ndarray:
        """The samples that these rows of the training set give, in any task."""
        if not self.repeated_rows:
            return rows
        return (self.repeated_rows * np.arange(len(self.tasks))[:, None] + rows).ravel()

    def weighted(self, weights: np.ndarray | None) -> "Stream":
        """The stream with these weights by sample id."""
        return self if weights is None or (weights == 1).all() else replace(self, weights=weights.astype(np.float32))

    def without(self, ids: np.ndarray) -> "Stream":
        """The stream with these samples left out."""
        labels = self.labels.copy()
        labels[ids] = -1
        return replace(self, labels=labels, tasks=[task.without(ids) for task in self.tasks])

    def classes_until(self, last: int) -> np.ndarray:
        """The classes of the tasks up to `last`, in their order of arrival."""
        classes = np.concatenate([task.classes for task in self.tasks[: last + 1]])
        return classes[np.sort(np.unique(classes, return_index=True)[1])]

    def tested_after(self, last: int) -> list[Task]:
        """The tasks up to `last`. In a blurry stream every task has begun with the first, so all are tested."""
        return self.tasks if self.is_blurry else self.tasks[: last + 1]

    def scored_in(self, task: Task, labels: np.ndarray, fixed_tasks: np.ndarray | None) -> np.ndarray:
        """Which test or validation samples count towards this task's accuracy. A label of -1 counts towards none.

        `fixed_tasks` are the samples' tasks, where the data or a transform gives them. Otherwise tasks that share
        their classes are each tested on all samples. In any other stream a sample goes with its class, and one of a
        class that never arrives goes with the last task.
        """
        if fixed_tasks is not None:
            is_scored = (fixed_tasks == task.index) & (labels >= 0)
        elif self.shares_classes:
            is_scored = labels >= 0
        else:
            is_scored = np.isin(labels, task.major_classes)
            if task.index == len(self.tasks) - 1:
                is_scored |= (labels >= 0) & ~np.isin(labels, self.classes_until(task.index))
        return is_scored if self.first_open_class is None else is_scored & (labels < self.first_open_class)

    def merged(self) -> Task:
        """All tasks as one, which ends where the last does and takes as many steps as they do."""
        last = len(self.tasks) - 1
        ids = self.sample_ids
        epochs = round(sum(task.epochs * len(task.sample_ids) for task in self.tasks) / len(ids))
        return Task(last, self.classes_until(last), ids, epochs)


def kept_rows(dataset: Dataset, settings: Settings) -> np.ndarray:
    """The rows of the training set that `train_per_class` and `imbalance` keep, drawn by the seed."""
    labels = dataset.train.labels
    if settings.train_per_class is None and settings.imbalance is None:
        return np.arange(len(labels))
    ranks = noise.random_rank_in_class(labels, generator(settings.seed, Source.SUBSET))
    return np.flatnonzero(ranks < kept_per_class(labels, settings)[labels])


def kept_per_class(labels: np.ndarray, settings: Settings) -> np.ndarray:
    """How many samples each class keeps. Raises InputError if `imbalance` would leave a class none.

    The sizes fall exponentially with the class's number, as in Cao et al. (2019). The first is as large as the data
    allows.
    """
    sizes = np.bincount(labels).clip(max=settings.train_per_class or len(labels))
    if settings.imbalance is None:
        return sizes
    present = np.flatnonzero(sizes)
    shares = settings.imbalance ** -np.linspace(0, 1, len(present))
    largest = (sizes[present] / shares).min()
    sizes[present] = np.floor(largest * shares + _ROUNDING_ERROR)
    if not sizes[present].all():
        raise InputError(
            f"imbalance: {settings.imbalance:g} would leave the last class no sample, since the first has "
            f"{sizes.max():,}. Use {sizes.max()} or less."
        )
    return sizes


def check_stream_size(labels: np.ndarray, settings: Settings) -> None:
    """Raise InputError if a training set with these labels is too small or too large for the settings."""
    if settings.has_new_classes and not settings.imbalance:
        return
    kept = int(kept_per_class(labels, settings).sum())
    if settings.scenario == "instances" and kept < settings.tasks:
        raise InputError(f"tasks: {settings.tasks} is more than the {kept:,} training samples that they share.")
    if settings.transforms_tasks and settings.tasks * len(labels) > _MOST_SAMPLE_IDS:
        raise InputError(
            f"tasks: {settings.tasks} tasks of {len(labels):,} samples each are over the limit of "
            f"{_MOST_SAMPLE_IDS:,} in all. Use {_MOST_SAMPLE_IDS // len(labels)} or fewer."
        )


def noisy_labels(
    dataset: Dataset, settings: Settings, listed: np.ndarray | None = None, noise_model: UserPart | None = None
) -> np.ndarray:
    """Each sample's label, or -1 if it is not among the `kept_rows`. `listed` labels replace the dataset's own."""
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
    """The scenario's stream of these noisy labels, which are by row of the training set."""
    if settings.has_new_classes:
        stream = _by_class(labels, dataset, settings)
    elif settings.transforms_tasks:
        stream = _repeated(labels, settings)
    else:
        stream = _dealt(labels, settings)
    known = settings.known_classes(dataset.facts.classes)
    return replace(stream, first_open_class=known if known < dataset.facts.classes else None)


def _repeated(labels: np.ndarray, settings: Settings) -> Stream:
    """Each task has every row, with the same noisy label. So a row that is held out is in no task."""
    assert settings.epochs
    rows = np.flatnonzero(labels >= 0)
    classes = np.unique(labels[rows])
    tasks = [Task(index, classes, index * len(labels) + rows, settings.epochs) for index in range(settings.tasks)]
    return Stream(np.tile(labels, settings.tasks), tasks, shares_classes=True, repeated_rows=len(labels))


def _dealt(labels: np.ndarray, settings: Settings) -> Stream:
    """The samples are dealt at random into tasks of equal size."""
    assert settings.epochs
    shuffled = generator(settings.seed, Source.SCENARIO).permutation(np.flatnonzero(labels >= 0))
    hands = np.array_split(shuffled, settings.tasks)
    tasks = [Task(index, np.unique(labels[ids]), np.sort(ids), settings.epochs) for index, ids in enumerate(hands)]
    return Stream(labels, tasks, shares_classes=True)


def _by_class(labels: np.ndarray, dataset: Dataset, settings: Settings) -> Stream:
    """A sample joins the task that the data gives it, or that of its label."""
    given, facts = dataset.train, dataset.facts
    known = settings.known_classes(facts.classes)
    if given.tasks is None:
        order = np.array([label for label in class_numbers(settings.class_order, facts) if label < known])
        if settings.class_order == "shuffled":
            generator(settings.seed, Source.CLASS_ORDER).shuffle(order)
        if first := settings.first_task_classes:
            own_classes = [order[:first], *np.array_split(order[first:], settings.tasks - 1)]
        else:
            own_classes = np.array_split(order, settings.tasks)
        task_of_sample = _tasks_by_label(labels, own_classes)
        if settings.blur:
            task_of_sample = _blurred(task_of_sample, labels, settings)
    else:
        own_classes = [np.unique(given.labels[given.tasks == task]) for task in range(settings.tasks)]
        task_of_sample = np.where(labels >= 0, given.tasks, -1)
    tasks = []
    for index, own in enumerate(own_classes):
        ids = np.flatnonzero(task_of_sample == index)
        minor = np.setdiff1d(labels[ids], own) if settings.blur else own[:0]
        tasks.append(Task(index, np.append(own, minor), ids, settings.epochs or facts.task_epochs[index], minor))
    return Stream(labels, tasks, is_blurry=settings.blur > 0)


def _tasks_by_label(labels: np.ndarray, own_classes: list[np.ndarray]) -> np.ndarray:
    """Each sample's task, or -1 for one that is not trained on."""
    tasks = np.full(len(labels), -1)
    for index, classes in enumerate(own_classes):
        tasks[np.isin(labels, classes)] = index
    return tasks


def _blurred(tasks: np.ndarray, labels: np.ndarray, settings: Settings) -> np.ndarray:
    """The samples' tasks, after the share `blur` of each label is dealt evenly to the other tasks."""
    random = generator(settings.seed, Source.BLUR)
    ids = np.flatnonzero(tasks >= 0)
    labels, sizes = labels[ids], np.bincount(labels[ids])
    ranks = noise.random_rank_in_class(labels, random)
    # Each class starts dealing at a task of its own, or one task would get all the remainders.
    starts = random.integers(settings.tasks - 1, size=len(sizes))
    shifts = 1 + (starts[labels] + ranks) % (settings.tasks - 1)
    moves = ranks < np.round(settings.blur * sizes)[labels]
    blurred = tasks.copy()
    blurred[ids] = (tasks[ids] + moves * shifts) % settings.tasks
    return blurred


def _corrupt(dataset: Dataset, kept: np.ndarray, settings: Settings, noise_model: UserPart | None) -> np.ndarray:
    given, facts, rate = dataset.train, dataset.facts, settings.noise_rate
    labels = given.labels[kept]
    random = generator(settings.seed, Source.NOISE)
    if settings.noise == "open_set":
        return noise.open_set(labels, rate or 0, settings.known_classes(facts.classes), random)
    if not (rate or noise_model):
        return labels
    vectors = None
    if settings.noise == "instance":
        assert isinstance(given.inputs, np.ndarray | RowFile)
        vectors = SampleVectors(given.inputs, are_images=facts.kind == "images")

    def move(some: np.ndarray, rows: np.ndarray, classes: int) -> np.ndarray:
        if noise_model:
            return noise.by_function(noise_model.bound(settings.own), some, classes, random)
        assert rate
        if vectors:
            return instance_dependent(some, rate, classes, vectors, rows, random)
        if settings.noise == "systematic":
            return noise.systematic(some, rate, np.array(facts.superclasses), random)
        if settings.noise == "asymmetric":
            return noise.asymmetric(some, rate, facts.noise_block or classes, random)
        return noise.symmetric(some, rate, classes, random)

    if given.tasks is None:
        return move(labels, kept, facts.classes)
    # Where the data fixes the tasks, noise stays within each.
    for task in range(settings.tasks):
        classes = np.unique(given.labels[given.tasks == task])
        own = given.tasks[kept] == task
        labels[own] = classes[move(classes.searchsorted(labels[own]), kept[own], len(classes))]
    return labels

"""Teaching a model the data in a file or a folder. Of the old data, it has only its buffer."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from earl_ray.data.dataset import Split
from earl_ray.data.layouts.custom import read_labelled
from earl_ray.data.sources import list_location, reading
from earl_ray.errors import InputError
from earl_ray.learn.hardware import training_threads
from earl_ray.models.features import Note
from earl_ray.models.model import Model
from earl_ray.models.samples import stored

MAY_BE_SET = ("label_column", "tasks", "epochs", "batch_size", "lr", "seed")


def update(model: Model, location: str, changes: Mapping[str, Any], folder: Path, note: Note) -> None:
    """Learn all the data's training rows, and note the accuracy on its test rows if it has any.

    Images are decoded inside `folder`, the output, so that a killed update leaves no samples anywhere else.
    """
    known, old_names = model.architecture.sample_format, model.class_names
    label_column = changes.get("label_column", model.settings.label_column)
    with reading(f"Cannot read {location}"):
        new = read_labelled(*list_location(location), label_column, (known.kind, known.columns))
        names = _all_class_names(old_names, new.class_names[: new.trained])
    note(f"Data: {len(new.train.labels):,} samples, with {len(names) - len(old_names)} new classes; {new.how}.")
    # A name that only test rows have is no class, so they count as wrong.
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([number_of.get(name, -1) for name in new.class_names])
    labels = numbers[new.train.labels]
    rows_by_task = _rows_by_task(new.train, labels, changes.get("tasks"))

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with reading(f"Cannot read {location}"):
            test = stored([new.test.inputs], known, Path(scratch, "test"))
        tasks = model.grow(new.train.inputs, labels, names, rows_by_task, Path(scratch, "train"), changes, location)
        for task in tasks:
            note(f"Learning task {task.index}: {len(task.sample_ids):,} samples, {task.epochs} epochs.")
            with training_threads(model.settings):
                for _ in model.learn(task):
                    pass
        model.release_samples()
        if len(test):
            is_right = model.predict(test)[0] == numbers[new.test.best_labels]
            note(f"Accuracy on the {len(test):,} test samples: {100 * is_right.mean():.2f}")


def _all_class_names(old: tuple[str, ...], given: tuple[str, ...]) -> tuple[str, ...]:
    # Single letters may differ by case alone, as in a set of handwritten characters.
    by_folded_case = {name.casefold(): name for name in old if len(name) > 1}
    new = [name for name in given if name not in old]
    for name in new:
        if similar := by_folded_case.get(name.casefold()):
            raise ValueError(f"its class {name} differs from the model's {similar} only in letter case")
    return (*old, *new)


def _rows_by_task(train: Split, labels: np.ndarray, count: int | None) -> list[np.ndarray]:
    """As the data's task column says, or else its classes in `count` groups."""
    if train.tasks is not None:
        if count not in (None, train.tasks.max() + 1):
            raise InputError(f"tasks: the data itself has {train.tasks.max() + 1} tasks. Leave tasks unset.")
        return [np.flatnonzero(train.tasks == task) for task in np.unique(train.tasks)]
    classes = np.unique(labels)
    if count and count > len(classes):
        raise InputError(f"tasks: {count} is more than the {len(classes)} classes of the new data.")
    return [np.flatnonzero(np.isin(labels, group)) for group in np.array_split(classes, count or 1)]

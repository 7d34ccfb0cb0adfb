"""Teaching a model the data in a file or a folder. Of the old data, it has only its buffer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earl_ray.architecture.base import Note
from earl_ray.datasets.classes import with_new_classes
from earl_ray.datasets.own.corrections import with_corrections
from earl_ray.datasets.own.custom import read_labelled
from earl_ray.datasets.own.labelled import Expected, Labelled
from earl_ray.errors import InputError
from earl_ray.files.reading import list_location, reading
from earl_ray.model.model import Model
from earl_ray.model.revisions import dropped, forgotten, ignoring, new_columns_in_words, renamed, with_schema
from earl_ray.model.trainer import Trainer
from earl_ray.plurals import counted, listed
from earl_ray.samples.dataset import Split
from earl_ray.serving.update_scores import Compared, accuracy_in_words, forgetting_in_words, score_before_learning
from earl_ray.settings.data_options import DataOptions
from earl_ray.trust.calibration import Calibration, calibrated

# The settings that an update takes. All others stay as the model was trained.
MAY_BE_SET = ("label_column", "corrections", "ignore", "tasks", "epochs", "batch_size", "lr", "seed")


def read_new_data(
    model: Model,
    location: str,
    label_column: str | None,
    corrections: str | None = None,
    *,
    to_learn: bool = True,
    adds_columns: bool = False,
) -> tuple[Labelled, tuple[str, ...]]:
    """Labelled data with the model's inputs, and the model's class names followed by those that the data adds."""
    options = DataOptions(label_column=label_column or model.settings.label_column, ignore=model.settings.ignore)
    adds_columns = adds_columns and model.takes_new_columns
    expected = Expected(model.sample_format, model.class_names, model.knows_category, adds_columns)
    with reading(f"Cannot read {location}"):
        new = read_labelled(*list_location(location), options, expected, to_learn)
        new = with_corrections(new, corrections)
        with_new_classes(model.class_names, new.class_names)  # Refuses a respelt test label or true label too.
        return new, with_new_classes(model.class_names, new.class_names[: new.trained])


def take_back(
    model: Model,
    forget: Sequence[str],
    renames: Mapping[str, str],
    drops: Sequence[str],
    label_column: str | None,
    note: Note,
) -> Model:
    """The model without the samples at the locations `forget`, then without the classes `drops`, and then renamed."""
    for location in forget:
        model.check_additive("forget samples")
        old = read_new_data(model, location, label_column)[0]
        labels = pd.Index(model.class_names).get_indexer(pd.Index(old.class_names))[old.train.labels]
        model = forgotten(model, old.train.inputs, labels, location)
        passed_over = (
            f" Its {counted(len(old.test.labels), 'test sample')} do not count." if len(old.test.labels) else ""
        )
        note(f"Forgot the {counted(len(labels), 'sample')} of {location}.{passed_over}")
    if drops:
        model = dropped(model, drops)
        note(f"Dropped {listed(list(drops))}.")
    if renames:
        model = renamed(model, renames)
        note(f"Renamed {listed([f'{old} to {new}' for old, new in renames.items()])}.")
    return model


def update(model: Model, location: str, changes: Mapping[str, Any], folder: Path, note: Note) -> Model:
    """The model after learning all the data's training rows.

    It notes the accuracy on each task before that is learnt, and on any test rows.
    Images are decoded inside `folder`, the output, so that a killed update leaves no samples anywhere else.
    """
    old_names, old_classes = model.class_names, model.seen_classes
    changes = dict(changes)
    model = ignoring(model, changes.pop("ignore", None))
    label_column, corrections = changes.get("label_column"), changes.get("corrections")
    new, names = read_new_data(model, location, label_column, corrections, adds_columns=True)
    note(f"Data: {len(new.train.labels):,} samples, with {len(names) - len(old_names)} new classes; {new.how}.")
    if added := new_columns_in_words(model, new.schema):
        note(added)
    model = with_schema(model, new.schema)
    for remark in model.remarks_on(new.train.inputs):
        note(remark)
    for remark in model.architecture.cuts(new.test.inputs):
        note(f"Among the test samples: {remark}")
    # A name that only test rows have is no class, so they count as wrong.
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([number_of.get(name, -1) for name in new.class_names])
    labels = numbers[new.train.labels]
    rows_by_task = _rows_by_task(new.train, labels, changes.get("tasks"))

    with (
        model.sample_format.stored(new.test.inputs, source=location, folder=folder) as test,
        Trainer.resumed(model, new.train.inputs, labels, names, rows_by_task, changes, location, folder) as trainer,
    ):
        test_before = model.predict(test)[0] if len(test) else np.zeros(0, np.int64)
        held = trainer.learner.buffer.ids.copy()
        held_before = _predictions(trainer, held, model.calibration)

        for task, rows in zip(trainer.stream.tasks, rows_by_task, strict=True):
            note(f"Task {task.index}: {counted(len(rows), 'sample')}, {counted(task.epochs, 'epoch')}.")
            predictions = _predictions(trainer, task.sample_ids, model.calibration)
            note(
                score_before_learning(numbers[new.train.best_labels[rows]], predictions, trainer.learner.bench.classes)
            )
            trainer.learn_through(task)

        held_labels = trainer.learner.bench.labels[held]
        evidence = [Compared("buffer sample", held_labels, held_before, _predictions(trainer, held, model.calibration))]
        updated = trainer.model()
        updated.caches_features = model.caches_features
        if len(test):
            tested = Compared("test sample", numbers[new.test.best_labels], test_before, updated.predict(test)[0])
            note(f"Accuracy on the {len(test):,} test samples: {accuracy_in_words(tested.labels, tested.after)}")
            # The model has trained on its buffer, so test samples show more of what it forgets.
            evidence.insert(0, tested)
        note(forgetting_in_words(old_names, old_classes, evidence))
    return updated


def _predictions(trainer: Trainer, ids: np.ndarray, calibration: Calibration | None) -> np.ndarray:
    """For training samples, among the classes learnt so far, and with the class frequencies from before the update."""
    bench = trainer.learner.bench
    logits = trainer.evaluate(bench.inputs, ids)[:, bench.classes]
    if calibration:
        # A class that this update adds counts as a common one.
        counts = calibration.label_counts + [max(calibration.label_counts)] * len(trainer.class_names)
        calibration = calibration.model_copy(update={"label_counts": [counts[each] for each in bench.classes]})
    return bench.classes[calibrated(logits, calibration).argmax(1)]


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

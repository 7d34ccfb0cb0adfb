"""Teaching an export new data. Of the old data, it has only its buffer."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from earl_ray.data.dataset import Dataset, Samples, Split, fingerprint
from earl_ray.data.layouts.custom import Labelled, read_labelled
from earl_ray.data.materials import Materials, Supplies
from earl_ray.data.rowfile import RowFile
from earl_ray.data.sources import open_place, reading
from earl_ray.data.stream import Task
from earl_ray.errors import InputError
from earl_ray.learn.base import Learner
from earl_ray.learn.bench import Bench
from earl_ray.learn.hardware import Hardware, training_threads
from earl_ray.learn.network import Network
from earl_ray.methods import build_learner
from earl_ray.models.export import write_export
from earl_ray.models.folder import SAMPLE_TYPES, Export
from earl_ray.models.predict import classify
from earl_ray.models.samples import stored
from earl_ray.randomness import Source, generator
from earl_ray.results.card import BUFFER
from earl_ray.results.tables import from_parquet
from earl_ray.spec.checks import check_together
from earl_ray.spec.recipes import Recipe
from earl_ray.trial.keeping import model_files

MAY_BE_SET = ("label_column", "tasks", "epochs", "batch_size", "lr", "seed")
# All that these learners know is in the model and the buffer.
_UPDATABLE = ("loop", "gdumb", "slda", "earl_plus")


def update(
    export: Export,
    location: str,
    changes: dict[str, Any],
    folder: Path,
    with_buffer: bool,
    note: Callable[[str], object],
) -> None:
    known, old_names = export.card.preprocessing, tuple(export.card.class_names)
    label_column = changes.get("label_column", export.settings.label_column)
    user_method = Supplies().method(export.settings.method)[0]
    with reading(f"Cannot read {location}"):
        new = read_labelled(*open_place(location), label_column, (known.kind, known.columns))
        names = _all_class_names(old_names, new.class_names)
    note(f"Data: {len(new.train.labels):,} samples, with {len(names) - len(old_names)} new classes; {new.how}.")
    numbers, held = np.array([names.index(name) for name in new.class_names]), _held(export)
    labels = np.concatenate([held["label"].to_numpy(), numbers[new.train.labels]])
    export.settings = replace(export.settings, **{"epochs": export.settings.epochs or 3, **changes})
    tasks = _tasks(export, new, labels, len(held), changes.get("tasks"))

    # Inside the output, so that a killed update leaves no samples anywhere else.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with reading(f"Cannot read {location}"):
            samples = stored([_held_samples(export, held), new.train.inputs], known, Path(scratch, "train"))
            test = stored([new.test.inputs], known, Path(scratch, "test"))
        materials = Materials(
            export.dataset(Split(samples, labels), names, _fingerprint(samples, labels)),
            export.weights,
            user_method=user_method,
        )
        with materials.recipe(export.settings.method) as recipe:
            _check(export, recipe, materials.dataset, has_buffer=len(held) > 0)
            learner = _restored(export, recipe, materials.dataset, held)
            for task in tasks:
                note(f"Learning task {task.index}: {len(task.sample_ids):,} samples, {task.epochs} epochs.")
                with training_threads(export.settings):
                    for _ in learner.learn(task):
                        pass
            files = model_files(learner, materials, [*export.card.tasks, *(task.classes.tolist() for task in tasks)])
        write_export(files, export.weights, folder, with_buffer=with_buffer)
        if len(test):
            is_right = classify(Export(folder), test)[0] == numbers[new.test.best_labels]
            note(f"Accuracy on the {len(test):,} test samples: {100 * is_right.mean():.2f}")


def _fingerprint(samples: Samples, labels: np.ndarray) -> str:
    """Frozen features are cached under it."""
    split = Split(samples, labels)
    if not isinstance(samples, RowFile):
        return fingerprint(split, split)
    with samples.path.open("rb") as file:
        return fingerprint(split, split, samples.shape, hashlib.file_digest(file, "sha256").hexdigest())


def _all_class_names(old: tuple[str, ...], given: tuple[str, ...]) -> tuple[str, ...]:
    spelled = {name.casefold(): name for name in old if len(name) > 1}
    if unclear := [name for name in given if name not in old and name.casefold() in spelled]:
        raise ValueError(
            f"its class {unclear[0]} differs from the model's {spelled[unclear[0].casefold()]} only in letter case"
        )
    return (*old, *(name for name in given if name not in old))


def _held(export: Export) -> pa.Table:
    if not (export.folder / BUFFER).is_file():
        return pa.table({"label": np.zeros(0, np.int64)})
    with reading(f"Cannot read {export.folder / BUFFER}"):
        held, known = from_parquet((export.folder / BUFFER).read_bytes()), export.card.preprocessing
        needed = {"label", "task", "score", *(known.columns if known.kind == "text" else ["sample"])}
        fits = needed <= set(held.column_names) and len(held) <= (export.settings.buffer_size or 0)
        if not fits or not set(held["label"].to_pylist()) <= set(export.card.seen):
            raise ValueError("it is not this model's buffer")
        return held


def _held_samples(export: Export, held: pa.Table) -> Samples:
    known = export.card.preprocessing
    if not len(held):
        return export.example(0)
    if known.kind == "text":
        return held.select(known.columns)
    return np.frombuffer(b"".join(held["sample"].to_pylist()), SAMPLE_TYPES[known.kind]).reshape(-1, *known.shape)


def _tasks(export: Export, new: Labelled, labels: np.ndarray, first_id: int, count: int | None) -> list[Task]:
    """As the data's task column says, or else its classes in `count` groups."""
    own, present = labels[first_id:], np.unique(labels[first_id:])
    if new.train.tasks is not None and count not in (None, new.train.tasks.max() + 1):
        raise InputError(f"tasks: the data itself has {new.train.tasks.max() + 1} tasks. Leave tasks unset.")
    if (count or 1) > len(present) and new.train.tasks is None:
        raise InputError(f"tasks: {count} is more than the {len(present)} classes of the new data.")
    if new.train.tasks is None:
        members = [np.isin(own, classes) for classes in np.array_split(present, count or 1)]
    else:
        members = [new.train.tasks == task for task in np.unique(new.train.tasks)]
    return [
        Task(index, np.unique(own[is_member]), first_id + np.flatnonzero(is_member), export.settings.epochs or 0)
        for index, is_member in enumerate(members, len(export.card.tasks))
    ]


def _check(export: Export, recipe: Recipe, dataset: Dataset, has_buffer: bool) -> None:
    settings = export.settings
    if recipe.learner not in _UPDATABLE or recipe.adapter in ("coda_prompt", "slca"):
        raise InputError(f"{settings.method} keeps more than an export holds, so it cannot be updated. earl can.")
    if settings.buffer_size and not has_buffer and settings.shape_rank is None:
        raise InputError(
            f"{export.folder} has no {BUFFER}, so an update would forget the old classes. Export it with its buffer."
        )
    check_together(replace(settings, noise="none", tasks=1, workers=1), dataset.facts, recipe)


def _restored(export: Export, recipe: Recipe, dataset: Dataset, held: pa.Table) -> Learner:
    settings, hardware, labels = export.settings, Hardware(), dataset.train.labels
    assembly = export.assembly(dataset, hardware.device)
    inputs = assembly.inputs("train", np.arange(len(labels)))
    model = assembly.model(int(generator(settings.seed, Source.WEIGHTS, len(export.card.tasks)).integers(2**63)))
    network = Network(model, hardware, hardware.precision(settings))
    learner = build_learner(Bench(settings, recipe, network, inputs, labels, assembly.model))
    export.load_into(inputs.preprocess, learner.predictor)
    learner.know(np.array(export.card.seen))
    buffer = learner.buffer
    buffer.candidates_seen = export.card.candidates_seen
    for slot in range(len(held)):
        buffer.put(slot, slot, held["task"][slot].as_py(), held["score"][slot].as_py())
    if buffer.logits is not None:
        logits = torch.tensor(held["logits"].to_pylist())
        # A class that did not exist was as unlikely as any.
        buffer.logits[: len(held)] = logits.amin(1, keepdim=True)
        buffer.logits[: len(held), : logits.shape[1]] = logits
    return learner

"""Changing a trained model without new samples: taking samples and classes back, and making room for columns.

Each function gives a new model, and leaves the one that it was given as it is.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from earl_ray.datasets.classes import tidy, with_new_classes
from earl_ray.errors import InputError, suggestion
from earl_ray.files.reading import reading
from earl_ray.model import held_samples
from earl_ray.model.folder import SavedModel
from earl_ray.model.model import Model
from earl_ray.model.trainer import Trainer
from earl_ray.plurals import listed
from earl_ray.samples.dataset import Samples, values_of, with_values
from earl_ray.settings.class_order import SEPARATOR
from earl_ray.settings.data_options import DataOptions
from earl_ray.tables.inference import named_columns
from earl_ray.tables.schema import Schema
from earl_ray.trust.learnt_samples import LearntSamples

# The new number of a class that is dropped.
_DROPPED = -1


def forgotten(model: Model, samples: Samples, labels: np.ndarray, source: str) -> Model:
    """The model without these samples, as they were read. A label is a position in its classes, or -1 for none of them.

    `source` names the samples in an error. A class that loses its last sample is dropped.
    """
    model.check_additive("forget samples")
    saved, learnt = model.saved, LearntSamples.from_tensors(model.saved.tensors)
    if not len(learnt.hashes):
        raise InputError(
            "The model has no record of its training samples, so it cannot forget any. Only one that was trained on "
            "your own data, and exported with its buffer, has that."
        )
    with model.sample_format.stored(samples, source=source) as stored:
        hashes = learnt.hashes_of(stored, np.arange(len(labels)))
    places = learnt.find(hashes, labels)
    if (places < 0).any():
        raise InputError(_never_learnt(np.flatnonzero(places < 0), hashes, learnt, model, source))
    weights = learnt.weights[places]
    counts = _label_counts(model) - np.bincount(labels[weights > 0], minlength=len(model.class_names))
    if not counts.any():
        raise InputError(f"{source} has all the samples that the model has learnt. Train a new model instead.")

    held = saved.held_samples
    if len(held):
        # Its rows are the record's samples that count, in the same order.
        held = held.filter(~np.isin(np.flatnonzero(learnt.weights > 0), places))
    tensors = learnt.without(places).in_place_of_that_in(saved.tensors)
    edited = _with_card(replace(saved, tensors=tensors, buffer=held), calibration=_recounted(model, counts))
    revised = _solved_again(model, edited, np.arange(len(counts)), samples, labels, weights)
    emptied = [model.class_names[each] for each in np.unique(labels) if not counts[each]]
    return dropped(revised, emptied) if emptied else revised


def renamed(model: Model, new_names: Mapping[str, str]) -> Model:
    """The model with all these classes renamed at once. Classes that end with the same name are merged."""
    _check_classes(model, new_names)
    names = [tidy(new_names[name]) if name in new_names else name for name in model.class_names]
    if "" in names:
        raise InputError("A class cannot be renamed to nothing. Drop it instead.")
    with reading("Cannot rename"):
        distinct = with_new_classes([name for name in names if name in model.class_names], names)
    weights = model.saved.card.class_weights
    if isinstance(weights, dict):
        # A class that others are merged into keeps its own weight.
        moved = {new_names[name]: weight for name, weight in reversed(weights.items()) if name in new_names}
        weights = moved | {name: weight for name, weight in weights.items() if name not in new_names}
    if len(distinct) == len(names):
        return model.of(_with_card(model.saved, class_names=names, class_weights=weights))
    model.check_additive("merge classes")
    return _renumbered(model, names, class_weights=weights)


def dropped(model: Model, names: Collection[str]) -> Model:
    """The model without these classes. A method that cannot remove a class only never predicts or replays it."""
    _check_classes(model, names)
    if all(model.class_names[each] in names for each in model.seen_classes):
        raise InputError("A model must keep at least one of its classes.")
    weights = model.saved.card.class_weights
    if isinstance(weights, dict):
        weights = {name: weight for name, weight in weights.items() if name not in names}
    if model.is_additive:
        return _renumbered(
            model, [None if name in names else name for name in model.class_names], class_weights=weights
        )
    numbers = np.where(np.isin(model.class_names, list(names)), _DROPPED, np.arange(len(model.class_names)))
    return model.of(_with_classes(model, numbers, list(model.class_names), class_weights=weights))


def with_schema(model: Model, schema: Schema) -> Model:
    """The model, reading tables by this schema. That may know more spellings than its own, and have more columns."""
    if not schema.value_columns:
        return model
    saved, old = model.saved, model.sample_format
    new, held = old.with_schema(schema), saved.held_samples
    if new.table_values > old.table_values:
        learnt = LearntSamples.from_tensors(saved.tensors)
        learnt = learnt._replace(earlier_widths=np.append(learnt.earlier_widths, old.table_values))
        saved = replace(saved, tensors=learnt.in_place_of_that_in(saved.tensors))
        if len(held) and (values := values_of(samples := held_samples.samples(held, saved.card))) is not None:
            padded = np.pad(values, ((0, 0), (0, new.table_values - old.table_values)), constant_values=np.nan)
            held = _with_columns(held, new.as_columns(with_values(samples, padded)))
    return model.of(_with_card(replace(saved, buffer=held), preprocessing=new))


def new_columns_in_words(model: Model, schema: Schema) -> str:
    """A sentence on the columns that this later schema adds. Empty if there are none."""
    added = [f"{each.name} ({each.kind})" for each in list(schema)[len(model.sample_format.source_columns) :]]
    return f"New inputs from now on: {listed(added)}. To keep a column out, name it in ignore." if added else ""


def ignoring(model: Model, columns: str | None) -> Model:
    """The model with these columns among those that no update may add to its inputs."""
    if not columns:
        return model
    if read := [
        name for name in named_columns(DataOptions(ignore=columns), "ignore") if name in model.sample_format.table.names
    ]:
        raise InputError(f"ignore: {read[0]} is among the model's inputs. Train a new model without it.")
    ignore = SEPARATOR.join(each for each in (model.settings.ignore, columns) if each)
    saved = replace(model.saved, buffer=model.saved.held_samples, settings=replace(model.settings, ignore=ignore))
    return model.of(_with_card(saved, settings={**saved.card.settings, "ignore": ignore}))


def with_class_weights(model: Model, weights: Mapping[str, float] | str | None) -> Model:
    """The model with these `class_weights` in its card."""
    return model.of(_with_card(model.saved, class_weights=weights))


def _renumbered(model: Model, new_names: list[str] | list[str | None], **fields: Any) -> Model:
    """An additive model whose classes have these names, of which equal ones are one class, and None is no class."""
    names = list(dict.fromkeys(name for name in new_names if name is not None))
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([_DROPPED if name is None else number_of[name] for name in new_names])
    no_samples, no_labels = model.sample_format.examples(0), np.zeros(0, np.int64)
    return _solved_again(model, _with_classes(model, numbers, names, **fields), numbers, no_samples, no_labels, None)


def _with_classes(model: Model, numbers: np.ndarray, names: list[str], **fields: Any) -> SavedModel:
    """With each class under its new number in the card, the buffer and the record, but not yet in the network."""
    saved, is_kept = model.saved, numbers != _DROPPED
    tasks = [sorted(set(numbers[task].tolist()) - {_DROPPED}) for task in saved.card.tasks]
    counts = np.bincount(numbers[is_kept], _label_counts(model)[is_kept], len(names)).astype(np.int64)
    held = saved.held_samples
    labels = held["label"].to_numpy()
    held = _with_columns(held, {"label": pa.array(numbers[labels])}).filter(is_kept[labels])
    learnt = LearntSamples.from_tensors(saved.tensors)
    learnt = learnt._replace(labels=numbers[learnt.labels].astype(np.int32)).only(is_kept[learnt.labels])
    saved = replace(saved, tensors=learnt.in_place_of_that_in(saved.tensors), buffer=held)
    if logits := saved.card.probe_logits:
        fields["probe_logits"] = np.array(logits)[is_kept[model.seen_classes]].tolist()
    return _with_card(saved, class_names=names, tasks=tasks, calibration=_recounted(model, counts), **fields)


def _solved_again(
    model: Model,
    edited: SavedModel,
    new_classes: np.ndarray,
    samples: Samples,
    labels: np.ndarray,
    weights: np.ndarray | None,
) -> Model:
    """Let the learner follow the edits of its card and its buffer, and take these samples out."""
    names = edited.card.class_names
    with (
        Model.opened(edited, to_learn=True, note=model.architecture.note) as opened,
        Trainer.resumed(opened, samples, labels, names, rows_by_task=[], weights=weights) as trainer,
    ):
        return model.of(trainer.take_back(new_classes).model().saved)


def _label_counts(model: Model) -> np.ndarray:
    """By class, the samples that it has learnt. A model of one class has no calibration, and only its record."""
    if model.calibration:
        return np.array(model.calibration.label_counts)
    labels = LearntSamples.from_tensors(model.saved.tensors).without_copies().labels
    return np.bincount(labels, minlength=len(model.class_names))


def _recounted(model: Model, counts: np.ndarray) -> Any:
    return model.calibration and model.calibration.model_copy(update={"label_counts": counts.tolist()})


def _with_card(saved: SavedModel, **fields: Any) -> SavedModel:
    """The result is no longer the model of a trial. Its buffer is read first, while the card still fits that file."""
    card = saved.card.model_copy(update={"trial_id": None, "faa": None, **fields})
    return replace(saved, card=card, buffer=saved.held_samples)


def _with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def _check_classes(model: Model, names: Collection[str]) -> None:
    for name in names:
        if name not in model.class_names:
            raise InputError(f"The model has no class {name!r}. {suggestion(name, model.class_names)}".strip())


def _never_learnt(rows: np.ndarray, hashes: np.ndarray, learnt: LearntSamples, model: Model, source: str) -> str:
    numbers = listed([f"{row:,}" for row in rows])
    text = (
        f"Nothing was forgotten, because the model has not learnt {len(rows):,} of the {len(hashes):,} samples of "
        f"{source}, or not that often. Counted from 0, the first are {numbers}."
    )
    if len(labels := learnt.labels[learnt.hashes == hashes[rows[0]]]):
        text += f" It has learnt the input of sample {rows[0]:,} as {model.class_names[labels[0]]!r}."
    elif model.settings.test_share:
        text += " The rows that its trial held out for testing were never learnt."
    return f"{text} Give each sample as it was learnt, with the label that it had then."

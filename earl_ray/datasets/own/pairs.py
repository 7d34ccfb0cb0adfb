"""Inputs and labels that a program holds, as labelled data: images, or else a table."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from earl_ray.datasets.classes import natural_order, numbers_of, tidy, with_rows
from earl_ray.datasets.own.labelled import Expected, Labelled, followed_by_others
from earl_ray.datasets.own.tabular import labelled_tables
from earl_ray.errors import InputError
from earl_ray.files.pictures import are_paths_of_pictures, is_image
from earl_ray.files.spooled import SpooledImages, spool
from earl_ray.samples.dataset import Split
from earl_ray.settings.data_options import COLUMN_SETTINGS, DataOptions
from earl_ray.tables.frames import as_pandas, is_frame, table_of_frame
from earl_ray.tables.schema import NO_COLUMNS
from earl_ray.tables.table import UserTable

_LABEL = "label"


class Pairs(NamedTuple):
    """One split."""

    # A data frame, an array, `SpooledImages`, or a sequence of images, rows, texts or paths of images.
    inputs: Any
    # None for a data frame that has them in a column.
    labels: Any
    # What the labels 0, 1 and so on stand for.
    class_names: Sequence[str] | None = None


def read_pairs(train: Pairs, test: Pairs | None, options: DataOptions, expected: Expected | None = None) -> Labelled:
    """The splits as one dataset. A table's inputs are those that a model has `expected`, or else those found."""
    splits = {"train": train} if test is None else {"train": train, "test": test}
    if not all(_has_class_names(pairs) for pairs in splits.values()):
        splits = {name: pairs._replace(class_names=None) for name, pairs in splits.items()}
    splits = {name: _checked(name, pairs) for name, pairs in splits.items()}
    if options.label_column and train.labels is not None:
        raise InputError("label_column: the labels are given apart from the inputs. Leave label_column unset.")
    are_images = {_are_images(pairs.inputs) for pairs in splits.values()}
    if len(are_images) > 1:
        raise ValueError("only one of train and test holds images")
    return _of_images(splits, options) if are_images.pop() else _of_tables(splits, options, expected)


def as_array(given: Any) -> np.ndarray:
    """It takes a tensor from any device."""
    return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)


def _has_class_names(pairs: Pairs) -> bool:
    names = pairs.class_names
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return False
    labels = as_array(pairs.labels)
    are_positions = labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < len(names)
    return are_positions and len(set(names)) == len(names)


def _checked(split: str, pairs: Pairs) -> Pairs:
    """With inputs that can be indexed by position, and one label for each as a word."""
    inputs = pairs.inputs
    if is_frame(inputs):
        inputs = as_pandas(inputs)
    elif hasattr(inputs, "toarray"):
        raise ValueError(f"the inputs of {split} are sparse. Give them as a dense array, or give the texts themselves")
    elif hasattr(inputs, "shape") and not isinstance(inputs, SpooledImages):
        inputs = as_array(inputs)
    if (
        not isinstance(inputs, pd.DataFrame | np.ndarray | SpooledImages | list | tuple)
        or getattr(inputs, "ndim", 1) == 0
    ):
        raise ValueError(f"the inputs of {split} are of type {type(inputs).__name__}. Give an array, a list or a frame")
    if not len(inputs):
        raise ValueError(f"{split} has no samples")
    if pairs.labels is None and isinstance(inputs, pd.DataFrame):
        return Pairs(inputs, None)
    words = _words(split, pairs.labels, len(inputs))
    if pairs.class_names:
        words = np.array(pairs.class_names, object)[words.astype(np.int64)]
    return Pairs(inputs, words, pairs.class_names)


def _words(split: str, given: Any, count: int) -> np.ndarray:
    labels = as_array(given)
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{split} has {count:,} inputs, and labels of shape {labels.shape}. Give one class for each input"
        )
    positions, distinct = pd.factorize(labels.ravel().astype(str) if labels.dtype.kind == "S" else labels.ravel())
    if (positions < 0).any():
        raise ValueError(f"label {positions.argmin()} of {split} is missing. Leave that sample out")
    if fractions := [each for each in distinct.tolist() if isinstance(each, float) and not each.is_integer()]:
        raise ValueError(f"{split} has the label {fractions[0]:g}. A class is a whole number or a word")
    words = [str(int(each) if isinstance(each, float) else each) for each in distinct.tolist()]
    return np.array(words, object)[positions]


def _are_images(inputs: Any) -> bool:
    return isinstance(inputs, SpooledImages) or (not is_frame(inputs) and is_image(inputs[0]))


def _of_images(splits: dict[str, Pairs], options: DataOptions) -> Labelled:
    if given := [name for name in COLUMN_SETTINGS if getattr(options, name)]:
        raise InputError(f"{given[0]}: the data is images, which have no columns. Leave it unset.")
    images = [
        pairs.inputs if isinstance(pairs.inputs, SpooledImages) else spool(f"{name}, image", pairs.inputs)
        for name, pairs in splits.items()
    ]
    if images[0].shape != images[-1].shape:
        images = [replace(each, shape=None) for each in images]
    words = [pairs.labels for pairs in splits.values()]
    trained = natural_order(pd.unique(words[0]))
    if official := splits["train"].class_names:
        trained = tuple(name for name in dict.fromkeys(map(tidy, official)) if name in trained)
    class_names = followed_by_others(trained, pd.unique(np.concatenate(words)))
    train, *test = (
        Split(inputs, numbers_of(pa.chunked_array([labels], pa.string()), class_names))
        for inputs, labels in zip(images, words, strict=True)
    )
    if any((split.labels < 0).any() for split in (train, *test)):
        raise ValueError("one of its labels is empty. Leave that sample out")
    train = with_rows(train)
    how = "images of {}x{}x{}".format(*images[0].shape) if images[0].shape else "images, cut to squares"
    held_out = test[0] if test else train.take(np.zeros(0, np.int64))
    return Labelled("images", class_names, len(trained), train, held_out, NO_COLUMNS, how)


def _of_tables(splits: dict[str, Pairs], options: DataOptions, expected: Expected | None) -> Labelled:
    cells = [_cells(name, pairs.inputs) for name, pairs in splits.items()]
    if isinstance(cells[0], np.ndarray) and cells[0].shape[1] != cells[-1].shape[1]:
        raise ValueError(f"a sample of train has {cells[0].shape[1]} values, and one of test has {cells[-1].shape[1]}")
    if not is_frame(splits["train"].inputs) and isinstance(cells[0], pd.DataFrame):
        # Short texts would otherwise be taken for categories.
        options = replace(options, text_column="text") if "text" in cells[0] else replace(options, image_column="image")
    train, *test = (_table(name, each, splits[name]) for name, each in zip(splits, cells, strict=True))
    return labelled_tables([train], test, options, expected)


def _cells(split: str, inputs: Any) -> pd.DataFrame | np.ndarray:
    if isinstance(inputs, pd.DataFrame):
        return inputs
    if isinstance(inputs[0], str | PathLike):
        column = "image" if are_paths_of_pictures(inputs) else "text"
        return pd.DataFrame({column: [fspath(each) if isinstance(each, PathLike) else each for each in inputs]})
    if not isinstance(inputs, np.ndarray):
        rows = [as_array(row) for row in inputs]
        if len({row.shape for row in rows}) > 1:
            raise ValueError(f"the samples of {split} differ in length")
        inputs = np.stack(rows)
    return inputs.reshape(len(inputs), -1)


def _table(split: str, cells: pd.DataFrame | np.ndarray, pairs: Pairs) -> UserTable:
    table = table_of_frame(cells, split)
    if pairs.labels is None:
        return table
    if _LABEL in table:
        raise ValueError(f"the inputs of {split} have a column {_LABEL}. Drop it, or give the frame alone")
    return replace(
        table,
        columns={**table.columns, _LABEL: pa.chunked_array([pairs.labels], pa.string())},
        class_names={_LABEL: list(pairs.class_names)} if pairs.class_names else {},
    )

"""The user's own data: class folders, or tables."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.data import classes
from earl_ray.data.classes import listed
from earl_ray.data.dataset import Dataset, Split
from earl_ray.data.decoding import surveyed
from earl_ray.data.duplicates import with_duplicate_groups
from earl_ray.data.files.directory import Directory
from earl_ray.data.files.numbers import MISSING
from earl_ray.data.files.pictures import is_picture
from earl_ray.data.files.tables import Table, is_table, plain_name, read_table
from earl_ray.data.holdout import split_off_test_set
from earl_ray.data.layouts.columns import (
    NEVER_INPUTS,
    copies_of_label,
    input_columns,
    joined,
    read_inputs,
    with_class_names,
)
from earl_ray.data.layouts.folders import as_split, pictures_by_class
from earl_ray.data.layouts.layout import check_shards, named
from earl_ray.data.testlabels import scored_labels
from earl_ray.spec.catalog import DATASETS, Kind, custom_facts

_TRAIN, _TEST, _VALIDATION = "train(ing)?", "test(ing)?", "val(id(ation)?)?|dev"


class Labelled(NamedTuple):
    """A user's labelled data, as it is in the files."""

    kind: Kind
    # All that the labels number: the classes of the training samples, then what only test or true labels name.
    class_names: tuple[str, ...]
    # How many of them the training samples have. Only these may reach a learner.
    trained: int
    train: Split
    test: Split  # empty unless the data has a split
    columns: list[str]
    how: str


def read_custom(directory: Directory, names: list[str], label_column: str | None) -> Dataset:
    """`names` are those of the folder that was given, or the one file."""
    found = read_labelled(directory, names, label_column)
    if len(found.test.labels):
        return _dataset(found._replace(train=with_duplicate_groups(found.train)), held_out=False)
    train, test = split_off_test_set(found.train)
    return _dataset(found._replace(train=train, test=test), held_out=True)


def read_labelled(
    directory: Directory, names: list[str], label_column: str | None, expected: tuple[Kind, list[str]] | None = None
) -> Labelled:
    """`expected` is the kind of the inputs and their columns, where a model has settled them."""
    label = plain_name(label_column or "label")
    tables = [name for name in names if is_table(name) and not name.lower().endswith((".txt", ".json"))]
    if len(names) == 1 and not names[0].endswith("/"):
        found = _from_tables(directory, names, [], label, expected)
    elif train := named(tables, rf"{_TRAIN}([-_.].*)?\.\w+"):
        found = _from_tables(directory, train, _test_among(tables, r"([-_.].*)?\.\w+"), label, expected)
    else:
        found = _from_folders(directory, names)
    if expected and found.kind != expected[0]:
        raise ValueError(f"it holds {found.kind}, and the model reads {expected[0]}")
    if not len(found.train.labels):
        raise ValueError("it has no training rows")
    return found


def _test_among(names: list[str], ending: str) -> list[str]:
    return named(names, _TEST + ending) or named(names, f"({_VALIDATION}){ending}")


def _from_folders(directory: Directory, names: list[str]) -> Labelled:
    train_folder = named(names, _TRAIN + "/")
    # Among other class folders, "train" is the vehicle.
    if train_folder and any(map(is_picture, (directory / train_folder[0]).names())):
        if len(train_folder + _test_among(names, "/")) == sum(name.endswith("/") for name in names):
            raise ValueError(
                f"{train_folder[0]} holds images outside a class folder. Move each into its class's folder"
            )
        train_folder = []
    under = [*train_folder[:1], *_test_among(names, "/")[:1]] if train_folder else [""]
    for folder in under:
        if loose := [name for name in (directory / folder).names() if is_picture(name)]:
            raise ValueError(f"{folder}{loose[0]} lies outside the class folders, so it has no label. Move it into one")
    parts = [pictures_by_class(directory, folder) for folder in under]
    if not parts[0]:
        raise ValueError("expected class folders with images, or train and test tables. For one table, name the file")
    trained = classes.natural_order(parts[0])
    class_names = _followed_by_others(trained, (label for part in parts for label in part))
    splits = [as_split(directory, part, class_names) for part in parts if part]
    train = classes.with_rows(splits[0])
    test = splits[1] if splits[1:] else train.take(np.zeros(0, np.int64))
    return Labelled("images", class_names, len(trained), train, test, [], "class folders")


def _followed_by_others(trained: tuple[str, ...], words: Iterable[str]) -> tuple[str, ...]:
    """The classes of the training samples, and then the other names among the words."""
    return tuple(dict.fromkeys([*trained, *classes.natural_order(words)]))


def _from_tables(
    directory: Directory,
    train_files: list[str],
    test_files: list[str],
    label: str,
    expected: tuple[Kind, list[str]] | None,
) -> Labelled:
    check_shards("train", train_files)
    check_shards("test", test_files)
    tables = [_labelled_table(directory, name, label) for name in train_files + test_files]
    kind, columns = expected if expected and expected[0] != "images" else input_columns(tables[0], label)

    def optional(column: str) -> pa.ChunkedArray | None:
        if not any(column in table for table in tables) or column == label:
            return None
        empty = [pa.chunked_array([pa.repeat("", table.rows).cast(pa.large_string())]) for table in tables]
        return joined(
            [each.texts(column) if column in each else blank for each, blank in zip(tables, empty, strict=True)]
        )

    words, truth, ids = joined([table.filled(label) for table in tables]), optional("true_label"), optional("id")
    if truth is not None:
        # R writes NA for a truth that is not known.
        is_unknown = pc.and_not(pc.match_substring_regex(truth, MISSING), pc.is_in(truth, words.unique()))
        truth = pc.if_else(is_unknown, "", truth)
    is_test = np.concatenate([_test_rows(table, table.name in test_files) for table in tables])
    trained = classes.natural_order(words.filter(~is_test).unique().to_pylist())
    if official := tables[0].class_names.get(label):
        trained = tuple(sorted(trained, key=lambda name: official.index(name) if name in official else 0))
    true_words = [] if truth is None else truth.unique().to_pylist()
    class_names = _followed_by_others(trained, [*words.unique().to_pylist(), *true_words])
    whole = Split(
        read_inputs(directory, tables, kind, columns),
        classes.numbers_of(words, class_names),
        true_labels=None if truth is None else classes.numbers_of(truth, class_names),
        names=None if ids is None else ids.combine_chunks(),
    )
    if (tasks := optional("task")) is not None:
        whole = replace(
            whole, tasks=_task_numbers(tables, tasks, np.where(is_test, whole.best_labels, whole.labels), is_test)
        )
    train, test = classes.with_rows(whole).divide(is_test)
    known = {*columns, label, "id", "unnamed:_0", *NEVER_INPUTS}
    unused = [name for name in tables[0].columns if name not in known]
    inputs = f"inputs in {listed(columns)}" + (f"; not used: {listed(unused)}" if unused else "")
    if (
        kind == "numbers"
        and len(whole.labels) > 2 * len(trained) > 2
        and len(copies := copies_of_label(whole.array, whole.labels))
    ):
        inputs += f"; beware, the label can be read off {listed([columns[each] for each in copies])}"
    if guessed := next((table for table in tables if table.encoding), None):
        inputs += f"; {guessed.name} was read as {guessed.encoding}, so save it as UTF-8 if it is not Western European"
    return Labelled(kind, class_names, len(trained), train, test, columns, inputs)


def _labelled_table(directory: Directory, name: str, label: str) -> Table:
    table = read_table(directory, name, [label])
    if label not in table.columns:
        raise ValueError(
            f"{name} has no column {label}. Name the one with the labels in label_column. "
            f"Its columns are {listed(list(table.columns))}"
        )
    if not table.rows:
        raise ValueError(f"{name} has no rows")
    table = with_class_names(with_class_names(table, label), "true_label")
    words = table.filled(label)
    if label not in table.class_names and (stray := classes.stray_label(words)):
        raise ValueError(
            f"{table.where(pc.index(words, stray).as_py())}: {label} is {stray[:40]!r}, which does not look like one "
            "class among the others. Mend the cell, or remove the row"
        )
    return table


def _test_rows(table: Table, is_test_file: bool) -> np.ndarray:
    if is_test_file or "split" not in table:
        return np.full(table.rows, is_test_file)
    words = table.filled("split")
    spellings = tuple(words.unique().to_pylist())
    roles = [
        0 if re.fullmatch(_TRAIN, word.lower()) else 1 if re.fullmatch(_TEST, word.lower()) else -1
        for word in spellings
    ]
    role = np.array(roles)[classes.numbers_of(words, tuple(map(classes.tidy, spellings)))]
    if (role < 0).any():
        row = int(role.argmin())
        raise ValueError(f"{table.where(row)}: split is {words[row].as_py()[:40]!r}. It must be train or test")
    return role == 1


def _task_numbers(tables: list[Table], words: pa.ChunkedArray, labels: np.ndarray, is_test: np.ndarray) -> np.ndarray:
    """A test row without a task is tested from the first task that has its class."""
    is_blank = words.to_numpy() == ""
    if (is_blank & ~is_test).any():
        raise ValueError(f"{_where(tables, int((is_blank & ~is_test).argmax()))}: task is missing")
    order = classes.order_of_arrival(words.filter(~is_test))
    tasks = classes.numbers_of(words, order)
    if (stray := (tasks < 0) & ~is_blank).any():
        raise ValueError(f"{_where(tables, int(stray.argmax()))}: no training row has the task of this test row")
    first_task = np.full(labels.max() + 1, len(order) - 1)
    np.minimum.at(first_task, labels[~is_test], tasks[~is_test])
    return np.where(is_blank, first_task[labels], tasks)


def _where(tables: list[Table], row: int) -> str:
    return tables[0].where(row) if row < tables[0].rows else _where(tables[1:], row - tables[0].rows)


def _dataset(found: Labelled, held_out: bool) -> Dataset:
    """`held_out` says that the test set was split off here."""
    train, test, class_names = found.train, found.test, found.class_names[: found.trained]
    if len(class_names) < 2:
        raise ValueError("its training samples must have at least two classes")
    if not len(test.labels):
        raise ValueError(
            "every class has a single sample, or copies of one, which leaves none to test on. Is that the label column?"
        )
    is_noisy = held_out and (test.true_labels is None or bool((test.true_labels < 0).any()))
    test_labels, remarks = scored_labels(test, found.class_names, found.trained)
    dataset = surveyed(
        Dataset(
            replace(DATASETS["custom"], kind=found.kind, class_names=class_names),
            train,
            replace(test, labels=test_labels),
            columns=tuple(found.columns),
            noisy_test_labels=is_noisy,
            description=" ".join([*_sentences_about(found, held_out, is_noisy), *remarks]),
            other_names=found.class_names[found.trained :],
        )
    )
    tasks = None if train.tasks is None else int(train.tasks.max()) + 1
    return replace(dataset, facts=custom_facts(found.kind, class_names, len(train.labels), dataset.extent, tasks))


def _sentences_about(found: Labelled, held_out: bool, is_noisy: bool) -> Iterator[str]:
    """How the data was read, and what is doubtful about it."""
    train, test = found.train, found.test
    counts = f"{len(train.labels):,} training and {len(test.labels):,} test samples of {found.trained} classes"
    yield f"{counts}; {found.how}."
    sizes = np.bincount(np.concatenate([train.labels, test.labels]))[: found.trained]
    if lone := [repr(found.class_names[each]) for each in np.flatnonzero(sizes == 1)]:
        yield f"Classes with a single sample, perhaps mistyped: {listed(lone)}."
    copies = sum(len(each.groups) - len(np.unique(each.groups)) for each in (train, test) if each.groups is not None)
    if held_out and copies:
        yield f"Samples that repeat another's input stay on its side of the split: {copies:,}."
    if is_noisy:
        yield "The test samples are held out of this data, so their labels are noisy too."

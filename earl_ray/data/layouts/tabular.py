"""A user's labelled tables: their labels, their split and their tasks."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.data import classes
from earl_ray.data.classes import listed
from earl_ray.data.dataset import Split
from earl_ray.data.files.directory import Directory
from earl_ray.data.files.numbers import MISSING
from earl_ray.data.files.tables import FileTable, read_table
from earl_ray.data.layouts.columns import (
    NEVER_INPUTS,
    copies_of_label,
    input_columns,
    joined,
    read_inputs,
    with_class_names,
)
from earl_ray.data.layouts.labelled import TEST, TRAIN, Labelled, followed_by_others, training_classes
from earl_ray.data.layouts.layout import check_shards
from earl_ray.spec.catalog import Kind

# The kind of the inputs and their columns, where a model has settled them.
ExpectedInputs = tuple[Kind, list[str]]


def read_tables(
    directory: Directory, train_files: list[str], test_files: list[str], label: str, expected: ExpectedInputs | None
) -> Labelled:
    """The files as one table, whose column `label` holds the classes."""
    check_shards("train", train_files)
    check_shards("test", test_files)
    tables = [_labelled_table(directory, name, label) for name in train_files + test_files]
    kind, columns = expected if expected and expected[0] != "images" else input_columns(tables[0], label)

    def optional(column: str) -> pa.ChunkedArray | None:
        return None if column == label else _optional_column(tables, column)

    is_test = np.concatenate([_test_rows(table, table.name in test_files) for table in tables])
    words = joined([table.filled(label) for table in tables])
    true_words = optional("true_label")
    if true_words is not None:
        true_words = _without_placeholders(true_words, words)

    trained = training_classes(words.filter(~is_test).unique().to_pylist())
    if official := tables[0].class_names.get(label):
        trained = tuple(sorted(trained, key=lambda name: official.index(name) if name in official else 0))
    all_words = words if true_words is None else joined([words, true_words])
    class_names = followed_by_others(trained, all_words.unique().to_pylist())

    ids = optional("id")
    whole = Split(
        read_inputs(directory, tables, kind, columns),
        classes.numbers_of(words, class_names),
        true_labels=None if true_words is None else classes.numbers_of(true_words, class_names),
        names=None if ids is None else ids.combine_chunks(),
    )
    if (task_words := optional("task")) is not None:
        whole = replace(whole, tasks=_task_numbers(tables, task_words, whole, is_test))
    train, test = classes.with_rows(whole).divide(is_test)

    remarks = list(_remarks_on_columns(tables, label, columns))
    # With two rows a class or fewer, a column may follow the label by chance.
    is_telling = kind == "numbers" and len(trained) > 1 and len(whole.labels) > 2 * len(trained)
    if is_telling and len(copies := copies_of_label(whole.array, whole.labels)):
        remarks.append(f"beware, the label can be read off {listed([columns[each] for each in copies])}")
    if guessed := next((table for table in tables if table.encoding), None):
        remarks.append(
            f"{guessed.name} was read as {guessed.encoding}, so save it as UTF-8 if it is not Western European"
        )
    return Labelled(kind, class_names, len(trained), train, test, columns, "; ".join(remarks))


def _remarks_on_columns(tables: list[FileTable], label: str, inputs: list[str]) -> Iterator[str]:
    yield f"inputs in {listed(inputs)}"
    # A saved index has no name, and is not worth a remark.
    understood = {*inputs, label, "id", "unnamed:_0", *NEVER_INPUTS}
    if unused := [name for name in tables[0].columns if name not in understood]:
        yield f"not used: {listed(unused)}"


def _labelled_table(directory: Directory, name: str, label: str) -> FileTable:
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


def _optional_column(tables: list[FileTable], column: str) -> pa.ChunkedArray | None:
    """The column's texts, empty in a table that lacks it. None if all do."""
    if not any(column in table for table in tables):
        return None

    def texts(table: FileTable) -> pa.ChunkedArray:
        if column in table:
            return table.texts(column)
        return pa.chunked_array([pa.repeat("", table.rows).cast(pa.large_string())])

    return joined([texts(table) for table in tables])


def _without_placeholders(true_words: pa.ChunkedArray, words: pa.ChunkedArray) -> pa.ChunkedArray:
    """R writes NA for a true label that is not known. Such a word becomes empty, unless it is also a label."""
    is_placeholder = pc.and_not(pc.match_substring_regex(true_words, MISSING), pc.is_in(true_words, words.unique()))
    return pc.if_else(is_placeholder, "", true_words)


def _test_rows(table: FileTable, is_test_file: bool) -> np.ndarray:
    """Whether each row is for testing."""
    if is_test_file or "split" not in table:
        return np.full(table.rows, is_test_file)
    words = table.filled("split")

    def says(role: str) -> np.ndarray:
        spellings = [word for word in words.unique().to_pylist() if re.fullmatch(role, word.lower())]
        return pc.is_in(words, pa.array(spellings, words.type)).to_numpy()

    is_test = says(TEST)
    is_neither = ~is_test & ~says(TRAIN)
    if is_neither.any():
        row = int(is_neither.argmax())
        raise ValueError(f"{table.where(row)}: split is {words[row].as_py()[:40]!r}. It must be train or test")
    return is_test


def _task_numbers(tables: list[FileTable], words: pa.ChunkedArray, whole: Split, is_test: np.ndarray) -> np.ndarray:
    """Each row's task. A test row without one is tested from the first task that has its class."""
    is_blank = words.to_numpy() == ""
    if (is_missing := is_blank & ~is_test).any():
        raise ValueError(f"{_where(tables, int(is_missing.argmax()))}: task is missing")
    order = classes.order_of_arrival(words.filter(~is_test))
    tasks = classes.numbers_of(words, order)
    if (is_stray := (tasks < 0) & ~is_blank).any():
        raise ValueError(f"{_where(tables, int(is_stray.argmax()))}: no training row has the task of this test row")
    labels = np.where(is_test, whole.best_labels, whole.labels)
    first_task_of_class = np.full(labels.max() + 1, len(order) - 1)
    np.minimum.at(first_task_of_class, labels[~is_test], tasks[~is_test])
    return np.where(is_blank, first_task_of_class[labels], tasks)


def _where(tables: list[FileTable], row: int) -> str:
    """The name of a row that is counted through all the tables."""
    return tables[0].where(row) if row < tables[0].rows else _where(tables[1:], row - tables[0].rows)

"""A user's labelled tables: their labels, their split and their tasks."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.datasets import classes
from earl_ray.datasets.layout import check_shards
from earl_ray.datasets.own.describing import doubts_about_columns, remarks_on_columns, spellings_of_codes
from earl_ray.datasets.own.labelled import TEST, TRAIN, Expected, Labelled, followed_by_others
from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedFiles
from earl_ray.plurals import listed
from earl_ray.samples.dataset import Split
from earl_ray.settings.data_options import COLUMN_SETTINGS, DataOptions
from earl_ray.tables.inference import infer_schema, named_columns, schema_for, with_new_columns
from earl_ray.tables.reading import read_table
from earl_ray.tables.schema import NO_COLUMNS
from earl_ray.tables.table import MISSING, UserTable, matches, plain_name


def read_tables(
    directory: Directory, train_files: list[str], test_files: list[str], options: DataOptions, expected: Expected | None
) -> Labelled:
    """The files as one table. Its inputs are those that a model has `expected`, or else those that are found."""
    check_shards("train", train_files)
    check_shards("test", test_files)
    label = plain_name(options.label_column or "label")
    tables: list[UserTable] = []

    def is_known(column: str, word: str) -> bool:
        """Whether the model has learnt the word, or a training file that was read before has it."""
        if expected and ((column == label and word in expected.class_names) or expected.knows_category(column, word)):
            return True
        return any(pc.index(table.texts(column), word).as_py() >= 0 for table in tables if column in table.columns)

    for name in train_files:
        tables.append(read_table(directory, name, [label], is_known))
    # A test file may lack the labels, so any of the columns marks its header.
    named = [column for column in tables[0].columns if not column.startswith("unnamed:")]
    test_tables = [read_table(directory, name, [label, *named], is_known) for name in test_files]
    return labelled_tables(tables, test_tables, options, expected)


def labelled_tables(
    tables: list[UserTable], test_tables: list[UserTable], options: DataOptions, expected: Expected | None
) -> Labelled:
    """As `read_tables`, for tables that are in memory."""
    label = plain_name(options.label_column or "label")
    known = expected.sample_format.source_columns if expected else NO_COLUMNS
    test_files = [table.name for table in test_tables]
    unlabelled = [table.name for table in test_tables if _has_no_labels(table, label)]
    tables = [_with_labels_checked(table, label) for table in tables + test_tables if table.name not in unlabelled]
    # A column that the user makes an input, or ignores, loses the role that its name would give it.
    without_role = {label, *(name for setting in COLUMN_SETTINGS for name in named_columns(options, setting))}
    without_role.update(known.names)

    def optional(column: str) -> pa.ChunkedArray | None:
        return None if column in without_role else _optional_column(tables, column)

    has_split = "split" not in without_role
    is_test = np.concatenate([_test_rows(table, table.name in test_files, has_split) for table in tables])
    words = _class_names(
        _joined([table.filled(label) for table in tables]), is_test, expected.class_names if expected else ()
    )
    true_words = optional("true_label")
    if true_words is not None:
        true_words = classes.as_class_names(_without_placeholders(true_words, words), words.unique().to_pylist())

    trained = classes.natural_order(words.filter(~is_test).unique().to_pylist())
    if official := tables[0].class_names.get(label):
        trained = tuple(sorted(trained, key=lambda name: official.index(name) if name in official else 0))
    all_words = words if true_words is None else _joined([words, true_words])
    class_names = followed_by_others(trained, all_words.unique().to_pylist())

    ids = _optional_column(tables, "id") if label != "id" else None
    whole = Split(
        # The inputs come last, because the tasks say which rows may decide the kinds of their columns.
        np.empty(0),
        classes.numbers_of(words, class_names),
        true_labels=None if true_words is None else classes.numbers_of(true_words, class_names),
        names=None if ids is None else ids.combine_chunks(),
    )
    if (task_words := optional("task")) is not None:
        whole = replace(whole, tasks=_task_numbers(tables, task_words, whole, is_test))
    if expected:
        schema, left_out = choice = schema_for(tables[0], known, expected.sample_format.kind, label)
        if expected.adds_columns:
            training = _rows_to_judge_by(tables[0].rows, is_test, None)[0]
            schema, left_out = with_new_columns(choice, tables[0], options, tables[0].texts(label), training)
    else:
        schema, left_out = infer_schema(
            tables[0], options, label, _rows_to_judge_by(tables[0].rows, is_test, whole.tasks)
        )
    schema = schema.fitted(*tables[0 if expected else 1 :])
    inputs = schema.encode(*tables)
    files = pa.array(inputs.names, pa.string()) if isinstance(inputs, EncodedFiles) else None
    train, test = classes.with_rows(replace(whole, inputs=inputs, files=files)).divide(is_test)

    for table in tables[1:]:
        others = [name for name in schema_for(table, schema, schema.kind, label).left_out if name not in tables[0]]
        left_out |= dict.fromkeys(sorted(others), f"not in {tables[0].name}")
    spellings = spellings_of_codes(tables, schema)
    remarks = list(remarks_on_columns(schema, left_out, inputs, whole.labels))
    remarks += doubts_about_columns(schema, len(known), inputs, spellings)
    if unlabelled:
        remarks.append(f"passed over, because it has no labels: {listed(unlabelled)}")
    if guessed := next((table for table in tables if table.encoding), None):
        remarks.append(
            f"{guessed.name} was read as {guessed.encoding}, so save it as UTF-8 if it is not Western European"
        )
    how = "; ".join(remarks)
    return Labelled(schema.kind, class_names, len(trained), train, test, schema, how, left_out, spellings)


def _class_names(words: pa.ChunkedArray, is_test: np.ndarray, known: Sequence[str]) -> pa.ChunkedArray:
    """Each row's class. Test rows have no say in how the training rows' classes are spelt."""
    train = classes.as_class_names(words.filter(~is_test), known)
    test = classes.as_class_names(words.filter(is_test), list(dict.fromkeys([*known, *train.unique().to_pylist()])))
    return _joined([train, test]).take(np.argsort(np.argsort(is_test, kind="stable")))


def _rows_to_judge_by(count: int, is_test: np.ndarray, tasks: np.ndarray | None) -> list[np.ndarray]:
    """Among the first `count` rows: those that the first task trains on, and then all training rows."""
    training = np.flatnonzero(~is_test[:count])
    if not len(training):
        raise ValueError("it has no training rows")
    if tasks is None:
        return [training]
    return [training[tasks[training] == tasks[training].min()], training]


def _has_no_labels(table: UserTable, label: str) -> bool:
    return label not in table.columns or bool(matches(table.texts(label).unique(), r"^\??$").all())


def _with_labels_checked(table: UserTable, label: str) -> UserTable:
    name = table.name
    if label not in table.columns:
        raise ValueError(
            f"{name} has no column {label}. Name the one with the labels in label_column. "
            f"Its columns are {listed(list(table.columns))}"
        )
    if not table.rows:
        raise ValueError(f"{name} has no rows")
    table = table.with_class_names(label).with_class_names("true_label")
    words = table.filled(label)
    if label not in table.class_names and (stray := classes.stray_label(words)):
        raise ValueError(
            f"{table.where(pc.index(words, stray).as_py())}: {label} is {stray[:40]!r}, which does not look like one "
            "class among the others. Mend the cell, or remove the row"
        )
    return table


def _optional_column(tables: list[UserTable], column: str) -> pa.ChunkedArray | None:
    """The column's texts, empty in a table that lacks it. None if all do."""
    if not any(column in table for table in tables):
        return None

    def texts(table: UserTable) -> pa.ChunkedArray:
        if column in table:
            return table.texts(column)
        return pa.chunked_array([pa.repeat("", table.rows).cast(pa.large_string())])

    return _joined([texts(table) for table in tables])


def _without_placeholders(true_words: pa.ChunkedArray, words: pa.ChunkedArray) -> pa.ChunkedArray:
    """R writes NA for a true label that is not known. Such a word becomes empty, unless it is also a label."""
    is_placeholder = pc.and_not(pc.match_substring_regex(true_words, MISSING), pc.is_in(true_words, words.unique()))
    return pc.if_else(is_placeholder, "", true_words)


def _test_rows(table: UserTable, is_test_file: bool, has_split: bool) -> np.ndarray:
    """Whether each row is for testing."""
    if is_test_file or not has_split or "split" not in table:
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


def _task_numbers(tables: list[UserTable], words: pa.ChunkedArray, whole: Split, is_test: np.ndarray) -> np.ndarray:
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


def _where(tables: list[UserTable], row: int) -> str:
    """The name of a row that is counted through all the tables."""
    return tables[0].where(row) if row < tables[0].rows else _where(tables[1:], row - tables[0].rows)


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Columns of text, end to end."""
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.large_string())

"""The inputs that a table holds, and several tables as one."""

import re
import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa

from earl_ray.data.dataset import TEXTS_AT_ONCE, Samples
from earl_ray.data.files.directory import Directory
from earl_ray.data.files.encoded import EncodedCells, EncodedFiles
from earl_ray.data.files.numbers import numeric_columns, read_numbers
from earl_ray.data.files.tables import FileTable
from earl_ray.spec.catalog import Kind

NEVER_INPUTS = ("label", "true_label", "split", "task")
# Ids, and what pandas and R call an index that they saved.
_ID = re.compile(r"(.*[_.])?id|id_.*|index|idx|level_\d+|__index_level_\d+__|unnamed:_.*|row_?(names?|number)")
# Another version of the label would give the answer away.
_LABEL = re.compile(r".*labels?|labels?[_.\d].*|ground_?truth|y_true")
# As text a date is no input, and a spreadsheet may have saved the same one as a number.
_DATE = re.compile(r"(.*[_.])?(date|date_?time|time_?stamp)|(created|updated)_?at")


def input_columns(table: FileTable, label_column: str) -> tuple[Kind, list[str]]:
    """The kind of a table's inputs, and their columns: an image, or else texts, or else all that is numeric."""
    for column in ("image", "img"):
        if column in table:
            return "images", [column]
    if "text" in table:
        return "text", [column for column in ("text", "text_pair") if column in table]
    others = [
        name
        for name in table.columns
        if name not in (label_column, *NEVER_INPUTS, *table.index)
        and not any(pattern.fullmatch(name) for pattern in (_ID, _LABEL, _DATE))
    ]
    # By name, so that the order of the columns makes no difference.
    if numeric := numeric_columns(table, sorted(others)):
        return "numbers", numeric
    raise ValueError(
        f"{table.name} needs its inputs in a column named image or text, or in numeric columns. "
        f"Its columns are {', '.join(list(table.columns)[:20])}"
    )


def read_inputs(directory: Directory, tables: list[FileTable], kind: Kind, columns: list[str]) -> Samples:
    """The inputs in these columns, from the tables end to end. Images stay encoded."""
    for table in tables:
        if missing := [column for column in columns if column not in table]:
            raise ValueError(f"{table.name} has no column {missing[0]}")
    if kind == "numbers":
        return np.concatenate([read_numbers(table, columns) for table in tables])
    if kind == "text":
        parts = [
            {name: _composed(table.filled(name) if name == "text" else table.texts(name)) for name in columns}
            for table in tables
        ]
        return pa.concat_tables(map(pa.table, parts))
    if in_file := tables[0].unread.get(columns[0]):
        rows = np.arange(sum(table.rows for table in tables))
        return EncodedCells(directory, [table.name for table in tables], in_file, rows)
    paths = [path.replace("\\", "/") for table in tables for path in table.filled(columns[0]).to_pylist()]
    return EncodedFiles(directory, paths)


def _composed(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """The texts in Unicode's composed form. macOS takes accents apart, and a tokenizer may then see other words."""
    parts = (texts[start : start + TEXTS_AT_ONCE].to_pylist() for start in range(0, len(texts), TEXTS_AT_ONCE))
    return pa.chunked_array([[unicodedata.normalize("NFC", text) for text in part] for part in parts], texts.type)


def copies_of_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The numeric columns that hold one value for each class, and another for every other."""
    _, first, classes = np.unique(labels, return_index=True, return_inverse=True)
    constant = np.flatnonzero((values == values[first][classes]).all(0))
    sorted_values = np.sort(values[first][:, constant], axis=0)
    differs_by_class = (np.diff(sorted_values, axis=0) != 0).all(0)
    return constant[differs_by_class]


def with_class_names(table: FileTable, column: str) -> FileTable:
    """The table with Hugging Face's class numbers in this column replaced by their names."""
    if column not in table.class_names or not pa.types.is_integer(table.columns[column].type):
        return table
    names = dict(enumerate(table.class_names[column]))
    words = pa.chunked_array([[names.get(number) for number in table.columns[column].to_pylist()]], pa.string())
    return replace(table, columns={**table.columns, column: words})


def joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Columns of text, end to end."""
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.large_string())

"""A table's input columns as stored samples, and several tables as one."""

import posixpath
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedCells, EncodedFiles
from earl_ray.samples.dataset import TEXTS_AT_ONCE, Samples
from earl_ray.settings.columns import NUMBERS, Column, kind_of_samples, stored_texts, stored_values
from earl_ray.tables.categories import category_code, read_categories
from earl_ray.tables.dates import read_dates
from earl_ray.tables.numbers import read_numbers
from earl_ray.tables.reading import FileTable


def read_inputs(directory: Directory, tables: list[FileTable], columns: Sequence[Column]) -> Samples:
    """The inputs in these columns, from the tables end to end. Images stay encoded."""
    for table in tables:
        if missing := [column.name for column in columns if column.name not in table]:
            raise ValueError(f"{table.name} has no column {missing[0]}")
    kind = kind_of_samples(columns)
    if kind == "images":
        return _images(directory, tables, columns[0].name)
    if kind == "text":
        return pa.concat_tables(_texts(table, columns) for table in tables)
    parts = [_values(table, columns) for table in tables]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def image_path(table: FileTable, cell: str) -> str:
    """The path from the data's directory to an image. The cell gives it from the table's own folder."""
    return posixpath.join(posixpath.dirname(table.name), cell.replace("\\", "/"))


def has_image(directory: Directory, table: FileTable, cell: str) -> bool:
    """Whether the file that a cell names is there."""
    return directory.filesystem.get_file_info(directory.path(image_path(table, cell))).is_file


def category_names(tables: list[FileTable], columns: Sequence[Column]) -> dict[float, str]:
    """A spelling for each code in the columns of categories."""
    names = [column.name for column in columns if column.kind == "category"]
    words = (word for table in tables for name in names for word in table.texts(name).unique().to_pylist())
    return {code: word for word in words if not np.isnan(code := category_code(word))}


def _images(directory: Directory, tables: list[FileTable], column: str) -> Samples:
    if in_file := tables[0].unread.get(column):
        rows = np.arange(sum(table.rows for table in tables))
        return EncodedCells(directory, [table.name for table in tables], in_file, rows)
    paths = [image_path(table, cell) for table in tables for cell in table.filled(column).to_pylist()]
    return EncodedFiles(directory, paths)


def _values(table: FileTable, columns: Sequence[Column]) -> np.ndarray:
    """By row, the numbers that `stored_values` names."""
    names = [column.name for column in columns if column.kind == "number"]
    numbers = read_numbers(table, names, may_be_missing=True)
    if len(names) == len(columns):
        return numbers
    parts = []
    for column in columns:
        if column.kind == "number":
            parts.append(numbers[:, names.index(column.name)])
        elif column.kind == "category":
            parts.append(read_categories(table, column.name))
        elif column.kind == "date":
            parts.append(read_dates(table, column.name, column.day_first))
    return np.column_stack(parts)


def _texts(table: FileTable, columns: Sequence[Column]) -> pa.Table:
    """The first text, any further ones joined as its pair, and the other columns' values."""
    first, *others = (table.texts(column.name) for column in columns if column.kind == "text")
    space = pa.scalar(" ", pa.large_string())
    texts = [first, pc.binary_join_element_wise(*others, space)] if others else [first]
    stored = dict(zip(stored_texts(columns), map(_composed, texts), strict=True))
    if stored_values(columns):
        stored[NUMBERS] = as_list_column(_values(table, columns))
    return pa.table(stored)


def as_list_column(values: np.ndarray) -> pa.Array:
    """Rows of numbers as one column of a table."""
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _composed(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """The texts in Unicode's composed form. macOS takes accents apart, and a tokenizer may then see other words."""
    parts = (texts[start : start + TEXTS_AT_ONCE].to_pylist() for start in range(0, len(texts), TEXTS_AT_ONCE))
    return pa.chunked_array([[unicodedata.normalize("NFC", text) for text in part] for part in parts], texts.type)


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

"""Inputs that a program holds, as a table like those that are read from files, or as images."""

from collections.abc import Collection, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image
from pyarrow import fs
from sklearn.utils import check_array

from earl_ray.datasets.columns import has_image, read_inputs
from earl_ray.datasets.own.column_kinds import ROLES, ColumnChoice, choose_columns, image_column, named_columns
from earl_ray.errors import InputError
from earl_ray.estimator.few_rows import FEW_ROWS, plain_cells
from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedInMemory
from earl_ray.files.pictures import is_picture
from earl_ray.files.reading import reading
from earl_ray.model.card import CallerFormat
from earl_ray.samples.dataset import Samples
from earl_ray.samples.formats import SampleFormat
from earl_ray.settings.columns import COLUMN_SETTINGS, Column, DataOptions, kind_of_samples
from earl_ray.tables.numbers import LARGEST
from earl_ray.tables.reading import FileTable, check_size, plain_names

# What messages call the inputs, as scikit-learn does.
NAME = "X"
CANNOT_READ = f"Cannot read {NAME}"
# A sparse matrix is made dense, which takes eight bytes for each of its cells.
_MOST_SPARSE_CELLS = 2**28


class GivenTable(NamedTuple):
    """Rows with several columns, or with one of texts or paths."""

    cells: pd.DataFrame | np.ndarray
    # The plain name of each column. Columns that came without names are x0, x1 and so on.
    names: list[str]
    # As they came, or None.
    given_names: list[str] | None = None
    # It came as one sequence, and so is whichever column a model reads.
    is_sequence: bool = False

    def as_file_table(self, wanted: Collection[str] | None = None) -> FileTable:
        """The columns that are `wanted`, or all."""
        if isinstance(self.cells, pd.DataFrame):
            columns = [column for _, column in self.cells.items()]
        else:
            columns = list(self.cells.T)
        named = zip(self.names, columns, strict=True)
        converted = {name: _as_arrow(column) for name, column in named if wanted is None or name in wanted}
        return FileTable(NAME, converted, len(self.cells))

    def samples(self, columns: Sequence[Column]) -> Samples:
        """The inputs in these columns. Raises ValueError if one is missing, or holds a value of another kind."""
        position_of = {name: position for position, name in enumerate(self.names)}
        if kind_of_samples(columns) == "numbers" and all(column.name in position_of for column in columns):
            positions = [position_of[column.name] for column in columns]
            if (values := self._plain_values(columns, positions)) is not None:
                return values
        table = self.as_file_table({column.name for column in columns})
        return read_inputs(_working_directory(), [table], columns)

    def _plain_values(self, columns: Sequence[Column], positions: list[int]) -> np.ndarray | None:
        """The stored rows by a shortcut, where no cell needs parsing or a message. Otherwise None."""
        types = set(self.cells.dtypes) if isinstance(self.cells, pd.DataFrame) else {self.cells.dtype}
        has_only_numbers = all(isinstance(each, np.dtype) and each.kind in "biuf" for each in types)
        if has_only_numbers and all(column.kind == "number" for column in columns):
            values = np.asarray(self.cells, np.float64).take(positions, 1)
            # Adding zero turns -0.0 into 0.0, as reading a file does.
            values += 0.0
            return None if (values >= LARGEST).any() or (values <= -LARGEST).any() else values
        if len(self.cells) <= FEW_ROWS and not any(each.kind in "mc" for each in types):
            cells = self.cells.to_numpy(object) if isinstance(self.cells, pd.DataFrame) else self.cells.astype(object)
            return plain_cells(cells.take(positions, 1), columns)
        return None


def first_samples(given: GivenTable | EncodedInMemory, options: DataOptions) -> tuple[Samples, ColumnChoice]:
    """The samples for a new model, from the columns that the commands would find in a file."""
    has_columns = isinstance(given, GivenTable) and not given.is_sequence
    if not has_columns and (named := [name for name in COLUMN_SETTINGS if getattr(options, name)]):
        raise InputError(f"{named[0]}: {NAME} is no table, so it has no columns. Leave {named[0]} unset.")
    if isinstance(given, EncodedInMemory):
        return given, ColumnChoice([], {})
    with reading(CANNOT_READ):
        if given.is_sequence:
            columns = [Column("image", "image") if given.names == ["image"] else Column("text", "text")]
            return given.samples(columns), ColumnChoice(columns, {})
        table = given.as_file_table()
        exists = partial(has_image, _working_directory(), table)
        columns, left_out = choose_columns(table, "", options, [np.arange(table.rows)], exists)
        # In a file these have a use of their own, and here they have none.
        used = {column.name for column in columns} | {*left_out, *named_columns(options, "ignore")}
        left_out |= {name: "a reserved name" for name in (*ROLES, "id") if name in table and name not in used}
        if given.given_names is None:
            # An array's columns keep their order, in which x10 comes after x9.
            position_of = {name: position for position, name in enumerate(given.names)}
            columns.sort(key=lambda column: position_of[column.name])
        return given.samples(columns), ColumnChoice(columns, left_out)


def later_samples(
    given: GivenTable | EncodedInMemory, known: SampleFormat, first: CallerFormat
) -> tuple[Samples, dict[str, str]]:
    """The samples for a model that was `first` given such inputs, and the columns that are new and left out."""
    if isinstance(given, EncodedInMemory):
        if known.kind != "images":
            raise InputError(f"{NAME} has over two dimensions, as images do, and the model reads {known.kind}.")
        return given, {}
    columns = known.source_columns
    with reading(CANNOT_READ):
        if known.kind == "images":
            table = given.as_file_table()
            columns = [image_column(table, columns, partial(has_image, _working_directory(), table))]
        elif given.given_names is None:
            given = given._replace(names=_names_by_position(given, columns, first))
        expected = {*first.columns, *(column.name for column in columns)}
        new = [name for name in given.names if name not in expected]
        return given.samples(columns), dict.fromkeys(new, "not among the model's inputs")


def _names_by_position(given: GivenTable, columns: Sequence[Column], first: CallerFormat) -> list[str]:
    """The names of columns that came without any."""
    if len(columns) == len(given.names) == 1 and (given.is_sequence or not first.columns):
        return [columns[0].name]
    if not first.columns:
        needed = ", ".join(column.name for column in columns[:20])
        raise InputError(f"The model knows its columns by name. Give a data frame with {needed}.")
    if len(given.names) != len(first.columns):
        raise InputError(
            f"{NAME} has {len(given.names)} features, but ContinualClassifier is expecting {len(first.columns)} "
            "features as input."
        )
    return first.columns


def _working_directory() -> Directory:
    """Where the paths of images start."""
    return Directory(fs.LocalFileSystem(), Path.cwd().as_posix())


def read_given(inputs: Any) -> GivenTable | EncodedInMemory:
    """Sort out a data frame, an array, a sparse matrix, or a sequence of texts, images or paths.

    Raises ValueError for anything else, in scikit-learn's words where it has some.
    """
    if not isinstance(inputs, pd.DataFrame) and hasattr(inputs, "columns") and hasattr(inputs, "__arrow_c_stream__"):
        inputs = pa.table(inputs).to_pandas()
    if isinstance(inputs, pd.DataFrame):
        return _from_frame(inputs)
    if _is_sequence(inputs):
        if _holds_images(inputs):
            return EncodedInMemory(list(inputs))
        first = next((each for each in inputs if pd.isna(each) is not True), None)
        if isinstance(first, str | PathLike):
            name = "image" if is_picture(fspath(first)) else "text"
            return GivenTable(pd.DataFrame({name: list(inputs)}), [name], is_sequence=True)
    # As an array of text, a list of mixed rows would spell a missing value None.
    if isinstance(inputs, list | tuple) and np.asarray(inputs).dtype.kind == "U":
        inputs = np.array(inputs, object)
    cells = check_array(inputs, dtype=None, accept_sparse="csr", ensure_all_finite=False, allow_nd=True)
    if cells.ndim > 2:
        return EncodedInMemory(cells)
    check_size(NAME, *cells.shape)
    if not isinstance(cells, np.ndarray):
        if np.prod(cells.shape) > _MOST_SPARSE_CELLS:
            raise ValueError(f"it is sparse, and has over {_MOST_SPARSE_CELLS:,} cells. Give the columns unencoded")
        cells = cells.toarray()
    return GivenTable(cells, _numbered(cells.shape[1]))


def _from_frame(frame: pd.DataFrame) -> GivenTable:
    if 0 in frame.shape:
        raise ValueError(f"it has {len(frame)} rows and {frame.shape[1]} columns, and needs at least one of each")
    check_size(NAME, *frame.shape)
    headers = frame.columns.tolist()
    if headers == list(range(len(headers))):
        return GivenTable(frame, _numbered(len(headers)))
    given_names = list(map(str, headers))
    return GivenTable(frame, plain_names(NAME, given_names), given_names)


def _numbered(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def _is_sequence(inputs: Any) -> bool:
    """Whether it may hold one object for each sample."""
    is_flat_array = isinstance(inputs, np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    return (isinstance(inputs, list | tuple) or (is_flat_array and inputs.ndim == 1)) and len(inputs) > 0


def _holds_images(inputs: Any) -> bool:
    first = next(iter(inputs))
    return isinstance(first, Image.Image) or getattr(first, "ndim", 0) > 1


def _as_arrow(column: pd.Series | np.ndarray) -> pa.ChunkedArray:
    if column.dtype.kind == "c":
        raise ValueError("complex numbers are not supported")
    if column.dtype.kind == "m":
        column = np.asarray(column) / np.timedelta64(1, "s")
    if isinstance(column, pd.Series) and _holds_intervals(column):
        # As the words that pandas writes to a CSV file.
        return _as_arrow(column.astype("category").cat.rename_categories(str))
    try:
        converted = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Cells of several types, or paths, are read as the text that a file would hold.
        is_missing = pd.isna(column)
        converted = pa.array([None if gap else str(cell) for cell, gap in zip(column, is_missing, strict=True)])
    return converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])


def _holds_intervals(column: pd.Series) -> bool:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return isinstance(values.dtype, pd.IntervalDtype)

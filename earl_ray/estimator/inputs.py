"""Sorting out what a program gives as `X`, and turning it into samples."""

import math
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array

from earl_ray.errors import InputError
from earl_ray.estimator.labels import GivenLabels
from earl_ray.files.encoded import EncodedInMemory
from earl_ray.files.pictures import are_paths_of_pictures, is_image
from earl_ray.files.reading import reading
from earl_ray.model.card import CallerFormat
from earl_ray.model.model import Model
from earl_ray.samples.dataset import Samples
from earl_ray.samples.formats import SampleFormat
from earl_ray.settings.data_options import COLUMN_SETTINGS, DataOptions
from earl_ray.tables.column import ImageColumn, TextColumn
from earl_ray.tables.frames import as_pandas, headers_of, is_frame, table_of_frame
from earl_ray.tables.inference import ROLES, ColumnChoice, infer_schema, named_columns, schema_for, with_new_columns
from earl_ray.tables.schema import NO_COLUMNS, Schema
from earl_ray.tables.sparse import SPARSE, SPARSE_VALUES, SparseColumn, check_finite, table_of_sparse
from earl_ray.tables.table import UserTable, check_size

# What messages call the inputs, as scikit-learn does.
NAME = "X"
CANNOT_READ = f"Cannot read {NAME}"
# A sparse matrix of up to this many columns is made dense, and read as any table is.
_MOST_DENSE_COLUMNS = SPARSE_VALUES
# A sparse matrix is learnt and predicted in parts, whose stored samples have at most this many values of eight bytes.
_VALUES_OF_A_PART = 2**25


class GivenTable(NamedTuple):
    """Rows with several columns, or with one of texts or paths."""

    cells: Any  # a data frame, an array, or a sparse matrix in CSR form
    # It came as one sequence, and so is whichever column a model reads.
    is_sequence: bool = False

    @property
    def given_names(self) -> list[str] | None:
        """The names that the columns came with, if any."""
        return None if self.is_sequence else headers_of(self.cells)

    @property
    def names(self) -> list[str]:
        """The plain name of each column. Those of a wide sparse matrix have none."""
        return [] if self.is_wide_and_sparse else list(self.as_table().columns)

    @property
    def is_wide_and_sparse(self) -> bool:
        """Whether a new model reads it as one `SparseColumn`."""
        return issparse(self.cells) and self.cells.shape[1] > _MOST_DENSE_COLUMNS

    def as_table(self, headers: list[str] | None = None) -> UserTable:
        """With a column for each of its own."""
        check_size(NAME, *self.cells.shape)
        return table_of_frame(self.cells.toarray() if issparse(self.cells) else self.cells, NAME, headers)


def sparse_parts(inputs: Any) -> list[tuple[np.ndarray, Any]]:
    """The rows and the matrix of each part, if this is a sparse matrix that is too large to be stored at once.

    The rows are dealt at random, so that the parts are alike however the matrix is sorted.
    """
    if not issparse(inputs) or inputs.ndim != 2:
        return []
    rows, width = inputs.shape
    count = math.ceil(rows / (_VALUES_OF_A_PART // max(1, min(width, SPARSE_VALUES))))
    if count < 2:
        return []
    matrix = inputs.tocsr()
    if width > _MOST_DENSE_COLUMNS:
        with reading(CANNOT_READ):
            check_finite(matrix, NAME)
    return [
        (some, matrix[some]) for some in map(np.sort, np.array_split(np.random.default_rng(0).permutation(rows), count))
    ]


def read_given(inputs: Any) -> GivenTable | EncodedInMemory:
    """Sort out a data frame, an array, a sparse matrix, or a sequence of texts, images or paths.

    Raises ValueError for anything else, in scikit-learn's words where it has some.
    """
    if is_frame(inputs):
        return GivenTable(as_pandas(inputs))
    if _is_sequence(inputs):
        if is_image(next(iter(inputs))):
            return EncodedInMemory(list(inputs))
        first = next((each for each in inputs if pd.isna(each) is not True), None)
        if isinstance(first, str | PathLike):
            name = "image" if are_paths_of_pictures(inputs) else "text"
            return GivenTable(pd.DataFrame({name: list(inputs)}), is_sequence=True)
    # As an array of text, a list of mixed rows would spell a missing value None.
    if isinstance(inputs, list | tuple) and np.asarray(inputs).dtype.kind == "U":
        inputs = np.array(inputs, object)
    cells = check_array(inputs, dtype=None, accept_sparse="csr", ensure_all_finite=False, allow_nd=True)
    if cells.ndim > 2:
        return EncodedInMemory(cells)
    return GivenTable(cells)


def first_samples(
    given: GivenTable | EncodedInMemory, options: DataOptions, labels: GivenLabels
) -> tuple[Samples, ColumnChoice]:
    """The samples for a new model, from the columns that the commands would find in a file."""
    has_columns = isinstance(given, GivenTable) and not (given.is_sequence or given.is_wide_and_sparse)
    if not has_columns and (named := [name for name in COLUMN_SETTINGS if getattr(options, name)]):
        raise InputError(f"{named[0]}: {NAME} is no table, so it has no columns. Leave {named[0]} unset.")
    if isinstance(given, EncodedInMemory):
        return given, ColumnChoice(NO_COLUMNS, {})
    with reading(CANNOT_READ):
        table = table_of_sparse(given.cells, NAME) if given.is_wide_and_sparse else given.as_table()
        choice = _first_choice(given, table, options, labels)
        return choice.schema.encode(table), choice


def _first_choice(given: GivenTable, table: UserTable, options: DataOptions, labels: GivenLabels) -> ColumnChoice:
    if given.is_wide_and_sparse:
        return ColumnChoice(Schema((SparseColumn.inferred(SPARSE, table),)), {})
    if given.is_sequence:
        return ColumnChoice(Schema((ImageColumn("image") if "image" in table else TextColumn("text"),)), {})
    schema, left_out = infer_schema(table, options, labels=_words(labels, table))
    # In a file these have a use of their own, and here they have none.
    used = {*schema.names, *left_out, *named_columns(options, "ignore")}
    left_out |= {name: "a reserved name" for name in (*ROLES, "id") if name in table and name not in used}
    if given.given_names is None:
        # An array's columns keep their order, in which x10 comes after x9.
        by_name = dict(zip(schema.names, schema, strict=True))
        schema = Schema(tuple(by_name[name] for name in table.columns if name in by_name))
    return ColumnChoice(schema, left_out)


def later_samples(
    given: GivenTable | EncodedInMemory, model: Model, first: CallerFormat, to_learn: GivenLabels | None = None
) -> tuple[Samples, ColumnChoice]:
    """The samples for a model that was `first` given such inputs.

    With labels `to_learn`, the schema may gain spellings, and columns if the model takes new ones.
    """
    sample_format = model.sample_format
    if isinstance(given, EncodedInMemory):
        if sample_format.kind != "images":
            raise InputError(f"{NAME} has over two dimensions, as images do, and the model reads {sample_format.kind}.")
        return given, ColumnChoice(NO_COLUMNS, {})
    schema = sample_format.source_columns
    with reading(CANNOT_READ):
        if sparse := schema.sparse_column:
            _check_width(given, sparse.width)
            return schema.encode(table_of_sparse(csr_array(given.cells), NAME)), ColumnChoice(schema, {})
        table = given.as_table(_later_headers(given, sample_format, first))
        schema, others = choice = schema_for(table, schema, sample_format.kind)
        if to_learn and model.takes_new_columns:
            options = DataOptions(ignore=model.settings.ignore)
            schema, others = with_new_columns(choice, table, options, _words(to_learn, table), np.arange(table.rows))
        schema = schema.fitted(table) if to_learn else schema
        expected = {*first.columns, *schema.names}
        new = {name: others.get(name, "not among the model's inputs") for name in table.columns if name not in expected}
        return schema.encode(table), ColumnChoice(schema, new)


def _words(labels: GivenLabels, table: UserTable) -> pa.ChunkedArray | None:
    """Each row's label as text. The caller refuses labels of another number than the rows."""
    words = pa.chunked_array([labels.names], pa.large_string()).take(labels.positions)
    return words if len(words) == table.rows else None


def _later_headers(given: GivenTable, sample_format: SampleFormat, first: CallerFormat) -> list[str] | None:
    """The names under which a model reads these columns. None if they keep their own."""
    if sample_format.kind == "images":
        return ["image"] if given.is_sequence else None
    if given.given_names is not None:
        return None
    schema = sample_format.source_columns
    # A frame's numbers 0, 1, 2 are names if the model knows its columns by them, perhaps in another order.
    if isinstance(given.cells, pd.DataFrame) and not given.is_sequence:
        numbers = list(map(str, given.cells.columns))
        if set(first.given_names or schema.names) <= set(numbers):
            return numbers
    return _names_by_position(given, schema, first)


def _names_by_position(given: GivenTable, schema: Schema, first: CallerFormat) -> list[str]:
    """The names of columns that came without any."""
    if len(schema) == given.cells.shape[1] == 1 and (given.is_sequence or not first.columns):
        return schema.names
    if not first.columns:
        raise InputError(f"The model knows its columns by name. Give a data frame with {', '.join(schema.names[:20])}.")
    _check_width(given, len(first.columns))
    return first.columns


def _check_width(given: GivenTable, expected: int) -> None:
    if (width := given.cells.shape[1]) != expected:
        raise InputError(
            f"{NAME} has {width} features, but ContinualClassifier is expecting {expected} features as input."
        )


def _is_sequence(inputs: Any) -> bool:
    """Whether it may hold one object for each sample."""
    is_flat_array = isinstance(inputs, np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    return (isinstance(inputs, list | tuple) or (is_flat_array and inputs.ndim == 1)) and len(inputs) > 0


def with_columns_of(given: object, first: CallerFormat, schema: Schema) -> CallerFormat:
    """With the columns that the schema has taken from this table after the first."""
    added = [name for name in schema.names if name not in first.columns]
    if not (added and first.columns and first.given_names and isinstance(given, GivenTable) and given.given_names):
        return first
    header_of = dict(zip(given.names, given.given_names, strict=True))
    columns, given_names = [*first.columns, *added], [*first.given_names, *(header_of[name] for name in added)]
    return first.model_copy(update={"columns": columns, "given_names": given_names})

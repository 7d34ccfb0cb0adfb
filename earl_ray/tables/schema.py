"""The columns that a model reads, and the one way from a table to its stored samples."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ConfigDict, Field, RootModel

from earl_ray.files.encoded import Encoded
from earl_ray.settings.dataset_facts import Kind
from earl_ray.tables.categories import CategoryColumn
from earl_ray.tables.column import ImageColumn, TextColumn, ValueColumn
from earl_ray.tables.dates import DateColumn
from earl_ray.tables.numbers import LARGEST, NumberColumn, check_marks, with_table_marks
from earl_ray.tables.sparse import SparseColumn
from earl_ray.tables.table import UserTable
from earl_ray.tables.times import TimeColumn

Column: TypeAlias = NumberColumn | CategoryColumn | DateColumn | TimeColumn | SparseColumn | TextColumn | ImageColumn
# A text model's samples are a table. This is its column with the values of all columns that are no text.
NUMBERS = "numbers"


class Schema(RootModel[tuple[Annotated[Column, Field(discriminator="kind")], ...]]):
    """A model's input columns, in order. `infer_schema` finds them, and they are saved with the model."""

    model_config = ConfigDict(frozen=True)

    def __iter__(self) -> Iterator[Column]:  # type: ignore[override]
        return iter(self.root)

    def __len__(self) -> int:
        return len(self.root)

    @cached_property
    def names(self) -> list[str]:
        """The plain names of the columns."""
        return [column.name for column in self]

    @cached_property
    def kind(self) -> Kind:
        """The kind of sample that a row is."""
        kinds = {column.kind for column in self}
        if "image" in kinds:
            return "images"
        return "text" if "text" in kinds else "numbers"

    @cached_property
    def value_columns(self) -> list[ValueColumn]:
        """For each of the numbers that stand for a row, the column that it comes from."""
        return [column for column in self if isinstance(column, ValueColumn) for _ in column.value_names]

    @property
    def value_names(self) -> list[str]:
        """The names of those numbers."""
        return [name for column in self if isinstance(column, ValueColumn) for name in column.value_names]

    @property
    def categorical(self) -> list[int]:
        """The positions among those numbers that are codes of categories."""
        return [position for position, column in enumerate(self.value_columns) if isinstance(column, CategoryColumn)]

    @property
    def sparse_column(self) -> SparseColumn | None:
        """Its only column, if it reads a sparse matrix."""
        return self.root[0] if self.root and isinstance(self.root[0], SparseColumn) else None

    def fitted(self, *tables: UserTable) -> "Schema":
        """With what these training tables add to how cells are written. Samples that were stored before still hold."""
        columns = list(self)
        for table in tables if any(column.is_fixed for column in self.value_columns) else ():
            self._check_names(table)
            present = [
                each.fitted(table) for each in columns if isinstance(each, ValueColumn) and not _lacks(table, each)
            ]
            by_name = {each.name: each for each in with_table_marks(present, table)}
            columns = [by_name.get(each.name, each) for each in columns]
        return Schema(tuple(columns))

    def encode(self, *tables: UserTable) -> np.ndarray | pa.Table | Encoded:
        """The tables' rows as stored samples, end to end. Raises ValueError for a missing column or a bad cell."""
        for table in tables:
            self._check_names(table)
        if isinstance(first := self.root[0], ImageColumn):
            return first.encode(*tables)
        if self.kind == "text":
            return pa.concat_tables(map(self._texts, tables))
        parts = list(map(self._values, tables))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _check_names(self, table: UserTable) -> None:
        if self.sparse_column and table.sparse is None:
            raise ValueError("the model reads a sparse matrix, which only ContinualClassifier takes")
        if missing := [each.name for each in self if each.name not in table and not _lacks(table, each)]:
            alike = get_close_matches(missing[0], set(table.columns) - set(self.names), n=1)
            raise ValueError(f"{table.name} has no column {missing[0]}" + (f". Is it {alike[0]}?" if alike else ""))

    def _values(self, table: UserTable) -> np.ndarray:
        # A matrix of numbers is taken whole, because it may have thousands of columns.
        if table.matrix is not None and all(isinstance(each, NumberColumn) and each.name in table for each in self):
            position_of = {name: position for position, name in enumerate(table.columns)}
            values = np.asarray(table.matrix.take([position_of[name] for name in self.names], 1), np.float64)
            if not ((values >= LARGEST).any() or (values <= -LARGEST).any()):
                # Adding zero turns -0.0 into 0.0, as a column of numbers does.
                return np.add(values, 0.0, out=values)
        columns: list[ValueColumn] = [column for column in self if isinstance(column, ValueColumn)]
        if not columns[0].is_fixed:
            columns = with_table_marks([column.fitted(table) for column in columns], table)
        check_marks([each for each in columns if not _lacks(table, each)], table)
        parts = [
            np.full((table.rows, len(each.value_names)), np.nan) if _lacks(table, each) else each.encode(table)
            for each in columns
        ]
        return parts[0] if self.sparse_column else np.column_stack(parts)

    def _texts(self, table: UserTable) -> pa.Table:
        """An encoder reads one text or a pair, so any further texts are joined to the second."""
        first, *others = (column.encode(table) for column in self if isinstance(column, TextColumn))
        stored = {"text": first}
        if others:
            stored["text_pair"] = pc.binary_join_element_wise(*others, pa.scalar(" ", pa.large_string()))
        if self.value_columns:
            stored[NUMBERS] = as_list_column(self._values(table))
        return pa.table(stored)


# For samples that come from no table.
NO_COLUMNS = Schema(())


def _lacks(table: UserTable, column: object) -> bool:
    """Whether this is an added column that the table does without."""
    return isinstance(column, ValueColumn) and column.is_added and column.name not in table


def as_list_column(values: np.ndarray) -> pa.Array:
    """Rows of numbers as one column of a table."""
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

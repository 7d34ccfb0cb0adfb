"""A data frame or a matrix that a program holds, as a table like those that are read from files."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from earl_ray.tables.table import FEW_ROWS, UserTable, check_size, plain_names, with_number_type


def is_frame(given: object) -> bool:
    """Whether it is a data frame of pandas, Polars or Arrow."""
    return isinstance(given, pd.DataFrame) or (hasattr(given, "columns") and hasattr(given, "__arrow_c_stream__"))


def as_pandas(frame: Any) -> pd.DataFrame:
    """Any of those as that of pandas."""
    return frame if isinstance(frame, pd.DataFrame) else pa.table(frame).to_pandas()


def headers_of(cells: pd.DataFrame | np.ndarray) -> list[str] | None:
    """The names that the columns came with. None if they are only numbered."""
    headers = cells.columns.tolist() if isinstance(cells, pd.DataFrame) else []
    return None if headers == list(range(len(headers))) else list(map(str, headers))


def table_of_frame(cells: pd.DataFrame | np.ndarray, name: str, headers: list[str] | None = None) -> UserTable:
    """The table, under its own headers or these. Columns without any are x0, x1 and so on."""
    rows, width = cells.shape
    if not (rows and width):
        raise ValueError(f"it has {rows} rows and {width} columns, and needs at least one of each")
    check_size(name, rows, width)
    headers = headers or headers_of(cells) or [f"x{position}" for position in range(width)]
    types = cells.dtypes.tolist() if isinstance(cells, pd.DataFrame) else [cells.dtype]
    has_only_numbers = all(isinstance(each, np.dtype) and each.kind in "biuf" for each in types)
    matrix = np.asarray(cells, np.float64 if len(set(types)) > 1 else None) if has_only_numbers else None
    columns = _ConvertedColumns(cells, plain_names(name, headers), types)
    return UserTable(name, columns, rows, matrix=matrix, is_number=columns.is_number)


class _ConvertedColumns(Mapping[str, pa.ChunkedArray]):
    """Converts a column to Arrow when it is first read. A model may need few of them."""

    def __init__(self, cells: pd.DataFrame | np.ndarray, names: Sequence[str], types: Sequence[Any]) -> None:
        self._cells = cells
        self._types = types
        self._positions = {name: position for position, name in enumerate(names)}
        self._converted: dict[str, pa.ChunkedArray] = {}
        # For each column of mixed types that has been read, whether each cell is a number.
        self.is_number: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        if name not in self._converted:
            column = self._column(self._positions[name])
            if (converted := _as_arrow(column)) is None:
                converted, self.is_number[name] = _as_written(column)
            self._converted[name] = converted
        return self._converted[name]

    def _column(self, position: int) -> pd.api.extensions.ExtensionArray | np.ndarray:
        cells = self._cells
        if not isinstance(cells, pd.DataFrame):
            return cells[:, position]
        if len(cells) <= FEW_ROWS and _keeps_its_type(self._types[position]):
            return self._objects[:, position]
        return cells[cells.columns[position]].array

    @cached_property
    def _objects(self) -> np.ndarray:
        """A few rows are taken out of a frame much faster together than column by column."""
        return cast(pd.DataFrame, self._cells).to_numpy(object)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


def _keeps_its_type(dtype: Any) -> bool:
    """Whether cells of this type mean the same as Python's objects. 0.1 in single precision does not."""
    return isinstance(dtype, pd.StringDtype) or (isinstance(dtype, np.dtype) and dtype.char in "?ldO")


def _as_arrow(column: pd.api.extensions.ExtensionArray | np.ndarray) -> pa.ChunkedArray | None:
    """None if the cells have no one type in Arrow."""
    if isinstance(column, pd.arrays.NumpyExtensionArray):
        column = np.asarray(column)
    if column.dtype.kind == "c":
        raise ValueError("complex numbers are not supported")
    values = column.categories if isinstance(column, pd.Categorical) else column
    if isinstance(values.dtype, pd.IntervalDtype):
        # As the words that pandas writes to a CSV file.
        column = pd.Categorical(column).rename_categories(str)
    try:
        converted = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return None
    # Arrow would give all times the first one's zone, or cut them to days if the first is a date.
    if column.dtype == object and pa.types.is_temporal(converted.type):
        forms = {(type(cell), str(getattr(cell, "tzinfo", None))) for cell in column[~pd.isna(column)]}
        if len(forms) > 1:
            return None
    return converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])


def _as_written(column: pd.api.extensions.ExtensionArray | np.ndarray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Cells of several types, or paths, as the text that a file would hold, and whether each is a number."""
    is_missing = pd.isna(column)
    texts = [None if gap else str(cell) for cell, gap in zip(column, is_missing, strict=True)]
    is_number = np.array([pd.api.types.is_float(cell) or pd.api.types.is_integer(cell) for cell in column])
    is_number &= ~is_missing
    return with_number_type(pa.chunked_array([texts], pa.string()), is_number), is_number

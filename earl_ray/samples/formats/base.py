"""What all kinds of sample share."""

import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from earl_ray.files.rowfile import LazyArray
from earl_ray.samples.dataset import Samples
from earl_ray.settings.dataset_facts import Kind
from earl_ray.tables.schema import NO_COLUMNS, Column, Schema


class SampleFormat(BaseModel):
    """The stored form of a model's samples. Unless a subclass says otherwise, each is an array of one shape."""

    # The type of a stored sample's values.
    dtype: ClassVar[str]
    # What the `columns` of a model of format 1 hold.
    column_kind: ClassVar[type[Column]]

    kind: Kind
    # Of one stored sample. For text, of the values beside it, and so empty if there are none.
    shape: list[int]
    # The names of a stored row's values, in order. For text, the columns of the stored table.
    columns: list[str]
    # The positions among those values that are codes of categories. Equal codes mean equal values, in no order.
    categorical: list[int] = []
    # The columns of the user's table that samples are made from. Format 1 has only `columns`.
    table: Schema = NO_COLUMNS
    # For images: the network sees (pixel - mean) / std, at this side.
    image_size: int | None
    # Whether an image's central square is taken, or all of it is squeezed into a square.
    image_fit: Literal["crop", "whole"] = "crop"
    mean: list[float]
    std: list[float]
    # The value of a white pixel.
    brightest: int = 255
    flips: bool

    @classmethod
    def shape_and_names(cls, samples: Samples, schema: Schema) -> tuple[list[int], list[str]]:
        """The fields `shape` and `columns`, for these stored samples."""
        assert isinstance(samples, np.ndarray | LazyArray)
        return list(samples.shape[1:]), schema.value_names or schema.names

    @property
    def source_columns(self) -> Schema:
        """The columns that a new table must have."""
        return self.table or Schema(tuple(map(self.column_kind, self.columns)))

    def with_schema(self, schema: Schema) -> Self:
        """The format of a table's samples under a later schema, whose added columns come last."""
        added = range(self.table_values, len(schema.value_columns))
        changes: dict[str, Any] = {
            "table": schema,
            "shape": [len(schema.value_columns)],
            "columns": schema.value_names if added and self.kind == "numbers" else self.columns,
            "categorical": [*self.categorical, *(each for each in schema.categorical if each in added)],
        }
        return self.model_copy(update=changes)

    def column_kinds(self) -> dict[str, str]:
        """What each of the `source_columns` is read as. Whole numbers may have been found to be categories."""
        categories = {self.source_columns.value_columns[position].name for position in self.categorical}
        return {each.name: "category" if each.name in categories else each.kind for each in self.source_columns}

    @property
    def table_values(self) -> int:
        """How many of a table's numbers, codes and parts of dates a sample has."""
        return self.shape[0] if len(self.shape) == 1 else 0

    def stored(self, *parts: Samples, source: str, folder: Path | None = None) -> AbstractContextManager[Samples]:
        """Samples as they were read, end to end and in this format, for as long as the context lasts.

        What must be decoded goes into a temporary file, in `folder` if one is given. `source` is named in an error.
        """
        raise NotImplementedError

    def examples(self, count: int) -> Samples:
        """Made-up stored samples. They are the same at every call."""
        return np.random.default_rng(0).integers(self.brightest, size=(count, *self.shape)).astype(self.dtype)

    def nbytes(self, samples: Samples, ids: np.ndarray) -> int:
        """The size of these stored samples."""
        return len(ids) * math.prod(self.shape) * np.dtype(samples.dtype).itemsize  # type: ignore[union-attr]

    def as_columns(self, samples: Samples) -> dict[str, Any]:
        """Stored samples as the columns of a Parquet file."""
        return {"sample": pa.array([each.tobytes() for each in np.asarray(samples)], pa.large_binary())}

    def from_columns(self, table: pa.Table) -> Samples:
        """The stored samples in a table that has the columns of `as_columns`."""
        return np.frombuffer(b"".join(table["sample"].to_pylist()), self.dtype).reshape(-1, *self.shape)

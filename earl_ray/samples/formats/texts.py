"""Texts as samples."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from earl_ray.samples.formats.base import SampleFormat
from earl_ray.tables.column import TextColumn
from earl_ray.tables.schema import NUMBERS, Schema


class TextFormat(SampleFormat):
    """A table of one text or a pair, and of `NUMBERS` if the texts come with other values."""

    column_kind = TextColumn

    kind: Literal["text"]

    @classmethod
    def shape_and_names(cls, samples: pa.Table, schema: Schema) -> tuple[list[int], list[str]]:
        values = len(schema.value_columns)
        return [values] if values else [], samples.column_names

    def stored(self, *parts: pa.Table, source: str, folder: Path | None = None) -> AbstractContextManager[pa.Table]:
        return nullcontext(pa.concat_tables([part.cast(self._schema) for part in parts]))

    def examples(self, count: int) -> pa.Table:
        row = dict.fromkeys(self.columns, "an example of a few words") | {NUMBERS: [0.0] * self.table_values}
        return pa.Table.from_pylist([row] * count, self._schema)

    def nbytes(self, samples: pa.Table, ids: np.ndarray) -> int:
        return samples.take(ids).nbytes

    def as_columns(self, samples: pa.Table) -> dict[str, Any]:
        return dict(zip(samples.column_names, samples.columns, strict=True))

    def from_columns(self, table: pa.Table) -> pa.Table:
        return table.select(self.columns)

    @property
    def _schema(self) -> pa.Schema:
        values = pa.list_(pa.float64(), self.table_values)
        return pa.schema({name: values if name == NUMBERS else pa.large_string() for name in self.columns})

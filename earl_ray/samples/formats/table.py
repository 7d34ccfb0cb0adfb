"""A table's rows as samples."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Literal

import numpy as np

from earl_ray.samples.dataset import Samples
from earl_ray.samples.formats.base import SampleFormat
from earl_ray.tables.numbers import NumberColumn


class TableFormat(SampleFormat):
    """Rows of numbers, in which NaN is missing."""

    dtype = "float64"
    column_kind = NumberColumn

    kind: Literal["numbers"]

    def stored(self, *parts: Samples, source: str, folder: Path | None = None) -> AbstractContextManager[Samples]:
        return nullcontext(parts[0] if len(parts) == 1 else np.concatenate([np.asarray(part) for part in parts]))

"""A wide sparse matrix, such as TF-IDF, as one column that becomes a fixed number of values."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from earl_ray.tables.column import ValueColumn
from earl_ray.tables.table import UserTable

# The name of that column.
SPARSE = "sparse_matrix"
# The values that a row becomes. Ridge's memory grows with their square.
SPARSE_VALUES = 3072
# So many of them are the first batch's commonest columns. Hashing those too cost 2 to 3 points on news texts.
_MOST_KEPT = 2048


@dataclass(frozen=True)
class SparseColumn(ValueColumn):
    """The matrix's commonest columns, and then all others summed by signed feature hashing."""

    heading: ClassVar[str] = "sparse values"
    kind: Literal["sparse"] = "sparse"
    # How many columns the matrix has, and how many values a row becomes.
    width: int = 0
    values: int = 0
    # The columns that have a value to themselves, in ascending order.
    kept: tuple[int, ...] = ()

    @classmethod
    def inferred(cls, name: str, table: UserTable) -> Self:
        columns, counts = np.unique(table.sparse.indices, return_counts=True)
        kept = np.sort(columns[np.argsort(-counts, kind="stable")[:_MOST_KEPT]])
        return cls(name, width=table.sparse.shape[1], values=SPARSE_VALUES, kept=tuple(kept.tolist()), is_fixed=True)

    @property
    def value_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} {place}" for place in range(self.values))

    def encode(self, table: UserTable) -> np.ndarray:
        # Imported here, because it is slow to import and only the classifier takes sparse matrices.
        from sklearn.utils import murmurhash3_32

        matrix = table.sparse
        check_finite(matrix, table.name)
        rows = np.repeat(np.arange(table.rows), np.diff(matrix.indptr))
        hashes = murmurhash3_32(matrix.indices.astype(np.int32)).astype(np.int64)
        kept = np.array(self.kept, np.int64)
        is_kept = np.isin(matrix.indices, kept)
        hashed_places = len(kept) + np.abs(hashes) % (self.values - len(kept))
        places = np.where(is_kept, np.searchsorted(kept, matrix.indices), hashed_places)
        # Large numbers are compressed, so that a count or an amount does not drown the columns beside it.
        numbers = np.arcsinh(matrix.data.astype(np.float64)) * np.where(is_kept | (hashes >= 0), 1, -1)
        sums = np.bincount(rows * self.values + places, numbers, table.rows * self.values)
        return sums.astype(np.float64, copy=False).reshape(table.rows, self.values)


def check_finite(matrix: Any, name: str) -> None:
    """Raise ValueError if a matrix in CSR form has a cell that cannot be summed."""
    if not (is_finite := np.isfinite(matrix.data)).all():
        row = np.searchsorted(matrix.indptr, is_finite.argmin(), side="right")
        raise ValueError(f"{name}, row {row} has NaN or infinity. Store a 0 in its place")


def table_of_sparse(matrix: Any, name: str) -> UserTable:
    """A SciPy matrix in CSR form, as a table with the one column `SPARSE`."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return UserTable(name, {}, matrix.shape[0], unread={SPARSE: SPARSE}, sparse=matrix)

"""A user's table in memory, whether it came from a file or from a program."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from earl_ray.files.directory import Directory

MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
# Up to this many rows, the fixed cost of a call to Arrow or pandas outweighs its speed.
FEW_ROWS = 32
# What people and programs write for a missing value.
MISSING = r"(?i)^(|n/?a|<na>|nan|null|none|-|\?|#n/a)$"


@dataclass(frozen=True)
class UserTable:
    """The columns of one file or data frame, which is named for messages."""

    name: str
    columns: Mapping[str, pa.ChunkedArray]  # by plain name
    rows: int
    # Columns of bytes stay in the file: their names there, by plain name.
    unread: dict[str, str] = field(default_factory=dict)
    # Hugging Face stores a label as a number, and the names beside the table.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    # The columns that pandas saved its index in.
    index: tuple[str, ...] = ()
    # Only where the file is not Unicode, so that this is a guess.
    encoding: str | None = None
    # For each row of the file below its header, whether the table has it. None if it has them all.
    is_kept: np.ndarray | None = None
    # Where the file lies. None for a program's table.
    directory: Directory | None = None
    # All cells by row and column, if a program gave nothing but numbers.
    matrix: np.ndarray | None = None
    # A program's sparse matrix, in SciPy's CSR form, if it is too large to be made into columns.
    sparse: Any = None
    # For the columns whose source has a type for each cell, whether each cell is a number.
    is_number: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __contains__(self, column: str) -> bool:
        return column in self.columns or column in self.unread

    @property
    def root(self) -> Directory:
        """Where its name and the paths in its cells start."""
        return self.directory or Directory(fs.LocalFileSystem(), Path.cwd().as_posix())

    @property
    def rows_in_file(self) -> int:
        """How many rows the file has below its header, including those that the table leaves out."""
        return self.rows if self.is_kept is None else len(self.is_kept)

    @property
    def positions(self) -> np.ndarray:
        """Each row's position among those of the file, from 0."""
        return np.arange(self.rows) if self.is_kept is None else np.flatnonzero(self.is_kept)

    def where(self, row: int) -> str:
        """A row's name for a message. Rows count from 1 below the header, as they are in the file."""
        return f"{self.name}, row {self.positions[row] + 1}"

    def only(self, is_wanted: np.ndarray) -> "UserTable":
        """These rows, which keep their positions. Columns that stay in the file cannot be filtered."""
        if is_wanted.all():
            return self
        is_kept = np.zeros(self.rows_in_file, bool)
        is_kept[self.positions[is_wanted]] = True
        columns = {name: column.filter(is_wanted) for name, column in self.columns.items()}
        is_number = {name: cells[is_wanted] for name, cells in self.is_number.items()}
        rows = int(is_wanted.sum())
        return replace(self, columns=columns, rows=rows, unread={}, is_kept=is_kept, matrix=None, is_number=is_number)

    def texts(self, column: str) -> pa.ChunkedArray:
        """A column's values as trimmed text, and empty where there is no value."""
        return pc.utf8_trim_whitespace(self._strings(column).cast(pa.large_string())).fill_null("")

    def filled(self, column: str) -> pa.ChunkedArray:
        """A column's texts. Raises ValueError, with the row, if one is empty."""
        texts = self.texts(column)
        if (row := pc.index(texts, "").as_py()) >= 0:
            raise ValueError(f"{self.where(row)}: {column} is missing. Fill it in, or remove the row")
        return texts

    def words(self, column: str) -> tuple[list[str], np.ndarray]:
        """The texts that a column has, and each row's position among them."""
        if self.rows <= FEW_ROWS:
            return [(word or "").strip() for word in self._strings(column).to_pylist()], np.arange(self.rows)
        encoded = self._strings(column).combine_chunks().dictionary_encode("encode")
        return [(word or "").strip() for word in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()

    def with_class_names(self, column: str) -> "UserTable":
        """The table with Hugging Face's class numbers in this column replaced by their names."""
        if column not in self.class_names or not pa.types.is_integer(self.columns[column].type):
            return self
        names = dict(enumerate(self.class_names[column]))
        words = pa.chunked_array([[names.get(number) for number in self.columns[column].to_pylist()]], pa.string())
        return replace(self, columns={**self.columns, column: words})

    def _strings(self, column: str) -> pa.ChunkedArray:
        try:
            cells = self.columns[column]
            if pa.types.is_floating(cells.type):
                cells = pc.if_else(cells.is_null(nan_is_null=True), None, cells)
            is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
            return cells if is_text else cells.cast(pa.large_string())
        except (pa.ArrowException, KeyError):
            raise ValueError(f"{self.name}: the column {column} must hold one word or number in each row") from None


@lru_cache(maxsize=MAX_COLUMNS)
def plain_name(column: str) -> str:
    """A column's name in lower case with underscores: `Customer ID` and `customerId` become `customer_id`."""
    return re.sub(r"[\s-]+|(?<=[a-z])(?=I[dD]$)", "_", column.strip()).casefold()


def plain_names(name: str, headers: list[str]) -> list[str]:
    """The plain names of a table's columns. Raises ValueError if two are alike."""
    names = [plain_name(header) or f"unnamed:_{position}" for position, header in enumerate(headers)]
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has two columns named {Counter(names).most_common(1)[0][0]}. Rename one")
    return names


def check_size(name: str, rows: int, columns: int) -> None:
    """Raise ValueError if a table is over the limits."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise ValueError(f"{name} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns")


def matches(words: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Whether the pattern is found in each word."""
    return pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False)


def with_number_type(texts: pa.ChunkedArray, is_number: np.ndarray) -> pa.ChunkedArray:
    """A column from a source that has a type for each cell, as numbers if all its filled cells are."""
    if not is_number.any():
        return texts
    is_empty = pc.equal(texts, "").fill_null(True)
    if (is_number | is_empty.to_numpy()).all():
        is_whole = matches(texts.fill_null(""), r"^(-?\d+)?$").all()
        # Whole numbers beyond 64 bits stay text, which keeps all their digits.
        with suppress(pa.ArrowInvalid):
            return pc.if_else(is_empty, None, texts).cast(pa.int64() if is_whole else pa.float64())
    return texts

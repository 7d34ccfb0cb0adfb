"""What every kind of column does, and the two kinds that give no numbers."""

import posixpath
import unicodedata
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa

from earl_ray.files.encoded import Encoded, EncodedCells, EncodedFiles
from earl_ray.tables.table import UserTable

# Texts become Python strings in batches of this many, which bounds the memory. Fingerprints depend on the number.
TEXTS_AT_ONCE = 4096


@dataclass(frozen=True)
class ValueColumn:
    """A column whose cells become numbers. Each kind is a subclass, whose fields are saved with a model."""

    # What the account of a user's data calls the cells of this kind, as in "numbers in amount".
    heading: ClassVar[str]
    name: str
    # False in a model of format 1 or 2, which guesses from each new table how its cells are written.
    is_fixed: bool = field(default=False, kw_only=True)
    # An update added it. A table may lack such a column, as the earlier ones did.
    is_added: bool = field(default=False, kw_only=True, repr=False)

    @classmethod
    def inferred(cls, name: str, table: UserTable) -> Self:
        """The column of a new model."""
        return cls(name, is_fixed=True)

    @classmethod
    def suits(cls, name: str, cells: pa.ChunkedArray, words: pa.Array) -> bool:
        """Whether a column is of this kind. `words` are some of its filled cells, as text."""
        raise NotImplementedError

    @property
    def value_names(self) -> tuple[str, ...]:
        """The names of the numbers that a cell becomes."""
        return (self.name,)

    def fitted(self, table: UserTable) -> Self:
        """The column, with what this table adds to what it knows of how its cells are written."""
        return self

    def encode(self, table: UserTable) -> np.ndarray:
        """Each row's numbers, or NaN for a missing value. Raises ValueError, with the row, for a bad cell."""
        raise NotImplementedError

    def word(self, value: float) -> str:
        """A cell as a person would write it, from the first of its numbers."""
        return f"{value:.10g}"


@dataclass(frozen=True)
class TextColumn:
    """Sentences, for a pretrained encoder."""

    name: str
    heading: ClassVar[str] = "text"
    kind: Literal["text"] = "text"

    def encode(self, table: UserTable) -> pa.ChunkedArray:
        """The texts in Unicode's composed form. macOS takes accents apart, and a tokenizer may then see other words."""
        texts = table.texts(self.name)
        parts = (texts[start : start + TEXTS_AT_ONCE].to_pylist() for start in range(0, len(texts), TEXTS_AT_ONCE))
        return pa.chunked_array([[unicodedata.normalize("NFC", text) for text in part] for part in parts], texts.type)


@dataclass(frozen=True)
class ImageColumn:
    """The paths of images from the table's own folder or, in Parquet, their bytes."""

    name: str
    heading: ClassVar[str] = "images"
    kind: Literal["image"] = "image"

    def encode(self, *tables: UserTable) -> Encoded:
        """The images of these tables, end to end. They stay in their files."""
        root = tables[0].root
        if in_file := tables[0].unread.get(self.name):
            rows = np.arange(sum(table.rows for table in tables))
            return EncodedCells(root, [table.name for table in tables], in_file, rows)
        paths = [_image_path(table, cell) for table in tables for cell in table.filled(self.name).to_pylist()]
        return EncodedFiles(root, paths)


def has_image(table: UserTable, cell: str) -> bool:
    """Whether the file that a cell names is there."""
    root = table.root
    return root.filesystem.get_file_info(root.path(_image_path(table, cell))).is_file


def _image_path(table: UserTable, cell: str) -> str:
    return posixpath.join(posixpath.dirname(table.name), cell.replace("\\", "/"))

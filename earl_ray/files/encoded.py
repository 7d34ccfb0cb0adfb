"""Samples that are still in their files, to be read one at a time."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from earl_ray.files.directory import Directory
from earl_ray.files.pictures import encode_picture
from earl_ray.files.spooled import SpooledImages
from earl_ray.settings.identity import digest

MAX_SAMPLE_BYTES = 2**28
# A Parquet file is read in pieces of this many bytes and cells, so that its images are never all in memory.
_BYTES_AT_ONCE = 2**20
_CELLS_AT_ONCE = 64
# Samples are decoded on this many threads. Pillow releases the interpreter's lock while it works.
_THREADS = 8


@dataclass(frozen=True)
class EncodedFiles:
    """Samples that are each a file of their own."""

    directory: Directory
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        """Each sample's name for a message, and its bytes."""
        return ((name, self.directory.read(name, MAX_SAMPLE_BYTES)) for name in self.names)

    def take(self, rows: np.ndarray) -> "EncodedFiles":
        """The samples in these rows."""
        return replace(self, names=[self.names[row] for row in rows])

    def stamp(self) -> str:
        """A key for the cache, which changes when the samples' files do."""
        return self.directory.stamp(self.names)


@dataclass(frozen=True)
class EncodedCells:
    """A column of Parquet files whose cells hold bytes, alone or as Hugging Face's struct."""

    directory: Directory
    files: list[str]
    column: str
    rows: np.ndarray  # ascending, counted through all the files

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        wanted = set(self.rows.tolist())
        start = 0
        for name in self.files:
            with pq.ParquetFile(self.directory.open(name), buffer_size=_BYTES_AT_ONCE, pre_buffer=False) as file:
                batches = file.iter_batches(_CELLS_AT_ONCE, columns=[self.column])
                cells = (cell for batch in batches for cell in batch[0].to_pylist())
                for row, cell in enumerate(cells):
                    if start + row in wanted:
                        yield f"{name}, row {row + 1}", self._bytes(cell)
                start += file.metadata.num_rows

    def take(self, rows: np.ndarray) -> "EncodedCells":
        """The samples in these rows, which must be ascending."""
        return replace(self, rows=self.rows[rows])

    def stamp(self) -> str:
        """A key for the cache, which changes when the samples' files do."""
        return digest([self.directory.stamp(self.files), self.column, self.rows.tolist()])

    def _bytes(self, cell: bytes | dict | None) -> bytes:
        if not isinstance(cell, dict):
            return cell or b""
        if not cell.get("bytes") and cell.get("path"):
            return self.directory.read(cell["path"], MAX_SAMPLE_BYTES)
        return cell.get("bytes") or b""


@dataclass(frozen=True)
class EncodedInMemory:
    """Images that a program holds, as Pillow's or as arrays. They are encoded when read, and so decode as files do."""

    images: Sequence[Image.Image | np.ndarray] | np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        for position, image in enumerate(self.images):
            name = f"image {position}"
            yield name, encode_picture(name, image)

    def take(self, rows: np.ndarray) -> "EncodedInMemory":
        """The samples in these rows."""
        return EncodedInMemory([self.images[row] for row in rows])

    def stamp(self) -> str:
        """A key for the cache, which changes when the images do."""
        return digest([hashlib.sha256(content).hexdigest() for _, content in self])


Encoded = EncodedFiles | EncodedCells | EncodedInMemory | SpooledImages


def decode_each(samples: Encoded, decode: Callable[[str, bytes], np.ndarray]) -> Iterator[np.ndarray]:
    """What `decode` makes of each sample's name and bytes, in order. Only a few are in memory at a time."""
    remaining = iter(samples)
    with ThreadPoolExecutor(_THREADS) as pool:
        while some := list(itertools.islice(remaining, _THREADS)):
            yield from pool.map(decode, *zip(*some, strict=True))

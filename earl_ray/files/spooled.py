"""Images that a program hands over one by one, kept in a temporary file so that they are never all in memory."""

import hashlib
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from earl_ray.files.pictures import encode_picture, pixels_of
from earl_ray.locations import cache_folder

# For each image: where its pixels start in the file, its height, width and channels, and a digest of all those pixels.
_ENTRY = np.dtype([("start", np.int64), ("shape", np.int64, 3), ("digest", np.uint64, 4)])
# Grey and colour. Any other image has transparency, which decoding lays over white.
_PLAIN_CHANNELS = (1, 3)


@dataclass(frozen=True, eq=False)
class SpooledImages:
    """Images as their pixels. The file has no name, and goes when the last of these objects does."""

    file: IO[bytes]
    entries: np.ndarray
    # Height, width and channels, where all are squares of one size. Such images are stored as they are.
    shape: tuple[int, int, int] | None

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        for position, pixels in enumerate(self.pixels()):
            name = f"image {position}"
            yield name, encode_picture(name, pixels)

    @property
    def sides(self) -> list[int]:
        """The longest of the images' shorter sides, and of their longer ones."""
        return np.sort(self.entries["shape"][:, :2]).max(0, initial=0).tolist()

    @property
    def hashes(self) -> np.ndarray:
        """64 bits for each image, which are equal for equal pixels."""
        return self.entries["digest"][:, 0]

    def pixels(self) -> Iterator[np.ndarray]:
        """Each image as bytes by height, width and channel."""
        for start, shape in zip(self.entries["start"].tolist(), self.entries["shape"].tolist(), strict=True):
            yield np.frombuffer(os.pread(self.file.fileno(), math.prod(shape), start), np.uint8).reshape(shape)

    def take(self, rows: np.ndarray) -> "SpooledImages":
        """The samples in these rows."""
        return replace(self, entries=self.entries[rows])

    def stamp(self) -> str:
        """A key for the cache, which changes when the images do."""
        return hashlib.sha256(self.entries["digest"].tobytes()).hexdigest()[:20]


def spool(what: str, images: Iterable[Any]) -> SpooledImages:
    """Take in Pillow's images or arrays. `what` names one of them in a message, before its number."""
    # In the cache, because the system's temporary folder is often in memory.
    file = tempfile.TemporaryFile(dir=cache_folder("decoded"))  # noqa: SIM115
    entries, start = [], 0
    for position, image in enumerate(images):
        pixels = np.atleast_3d(pixels_of(f"{what} {position}", image))
        content = pixels.tobytes()
        digest = hashlib.sha256(repr(pixels.shape).encode() + content).digest()
        entries.append((start, pixels.shape, np.frombuffer(digest, np.uint64)))
        start += file.write(content)
    file.flush()
    shapes = {shape for _, shape, _ in entries}
    height, width, channels = shapes.pop() if len(shapes) == 1 else (0, 0, 0)
    is_plain = height == width and channels in _PLAIN_CHANNELS
    return SpooledImages(file, np.array(entries, _ENTRY), (height, width, channels) if is_plain else None)

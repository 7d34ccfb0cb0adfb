"""Images and skeletons as samples. Each comes in a file of its own, and is decoded into an array."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from earl_ray.files import pictures, skeletons
from earl_ray.files.encoded import Encoded, decode_each
from earl_ray.files.reading import reading
from earl_ray.files.rowfile import RowFile
from earl_ray.samples.dataset import Samples
from earl_ray.samples.formats.base import SampleFormat
from earl_ray.tables.column import ImageColumn
from earl_ray.tables.schema import NO_COLUMNS, Schema


class FileFormat(SampleFormat):
    """Samples that are decoded at some extent, which is the first number of their shape."""

    @staticmethod
    def is_sample(name: str) -> bool:
        """Whether a file of this name holds a sample."""
        raise NotImplementedError

    @staticmethod
    def extents_of(name: str, content: bytes) -> tuple[int, int]:
        """The extents at which a file loses no detail: cropped, and whole. `name` is for a message."""
        raise NotImplementedError

    @staticmethod
    def decoded_shape(extent: int) -> tuple[int, ...]:
        """The shape of what `decode` gives."""
        raise NotImplementedError

    @staticmethod
    def decode(name: str, content: bytes, extent: int, is_whole: bool, /) -> np.ndarray:
        """A file as an array of this extent."""
        raise NotImplementedError

    @contextmanager
    def stored(self, *parts: Samples, source: str, folder: Path | None = None) -> Iterator[Samples]:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = Path(scratch, "samples")
            with reading(f"Cannot read {source}"), path.open("wb") as file:
                for part in parts:
                    samples = decode_each(part, self._as_stored) if isinstance(part, Encoded) else np.asarray(part)
                    file.writelines(sample.tobytes() for sample in samples)
            yield RowFile(path, (sum(map(len, parts)), *self.shape), self.dtype)

    def _as_stored(self, name: str, content: bytes) -> np.ndarray:
        return self.decode(name, content, self.shape[0], self.image_fit == "whole")


class ImageFormat(FileFormat):
    """Squares of bytes, by height, width and channel."""

    dtype = "uint8"
    column_kind = ImageColumn

    kind: Literal["images"]

    is_sample = staticmethod(pictures.is_picture)
    extents_of = staticmethod(pictures.sides_of)
    decode = staticmethod(pictures.decode_picture)

    @staticmethod
    def decoded_shape(extent: int) -> tuple[int, ...]:
        return extent, extent, 3

    def _as_stored(self, name: str, content: bytes) -> np.ndarray:
        """In grey, and with another value for white, if the model's dataset had that."""
        pixels = super()._as_stored(name, content)
        if self.shape[2] == 1:
            pixels = np.asarray(Image.fromarray(pixels).convert("L"))
        return pixels if self.brightest == 255 else (pixels * (self.brightest / 255)).round().astype(np.uint8)


class SkeletonFormat(FileFormat):
    """Positions by frame, body, joint and axis."""

    dtype = "float32"

    kind: Literal["skeletons"]

    @staticmethod
    def extents_of(name: str, content: bytes) -> tuple[int, int]:
        frames = skeletons.frames_in(name, content)
        return frames, frames

    @staticmethod
    def decode(name: str, content: bytes, extent: int, is_whole: bool, /) -> np.ndarray:
        return skeletons.decode_skeleton(name, content, extent)

    @staticmethod
    def is_sample(name: str) -> bool:
        return name.lower().endswith(".skeleton")

    @staticmethod
    def decoded_shape(extent: int) -> tuple[int, ...]:
        return extent, skeletons.BODIES, skeletons.JOINTS, 3

    @property
    def source_columns(self) -> Schema:
        return NO_COLUMNS

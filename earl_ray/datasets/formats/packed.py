"""The small image sets of one fixed size, which are read whole: IDX files and Parquet."""

import gzip
import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from earl_ray.cache.folders import made_once
from earl_ray.datasets.layout import Layout, check_shards, in_shard_order
from earl_ray.files.directory import Directory
from earl_ray.samples.dataset import Dataset, Split, fingerprint
from earl_ray.settings.dataset_facts import DatasetFacts

Files = dict[str, bytes]  # by lower-case name
Decode = Callable[[DatasetFacts, Files], tuple[Split, Split]]
MAX_BYTES = 2**31
# An IDX file starts with two zeros, this code and its number of dimensions. Then come its sizes, of four bytes each.
_IDX_UNSIGNED_BYTE = 8
# Those of a split that the cache holds.
_PARTS = ("inputs", "labels", "positions")


def packed(about: str, patterns: tuple[str, ...], decode: Decode) -> Layout:
    """The layout whose files `decode` turns into a training set and a test set. That is done once, into the cache."""

    def read(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
        if sum(map(directory.size, names)) > MAX_BYTES:
            raise ValueError("its files are over 2 GiB, the limit for this dataset")
        files = {name.lower(): directory.read(name, MAX_BYTES) for name in names}
        return _unpacked_once(facts, files, decode)

    return Layout(about, patterns, read)


def _unpacked_once(facts: DatasetFacts, files: Files, decode: Decode) -> Dataset:
    """The dataset in files that the processes of a machine map and share. It is cached by the content of `files`."""
    digest = hashlib.sha256()
    for name, content in files.items():
        digest.update(f"{name} {len(content)}".encode())
        digest.update(content)

    def save(folder: Path) -> None:
        train, test = decode(facts, files)
        for role, noun, split in (("train", "training", train), ("test", "test", test)):
            if (shape := split.array.shape) != (len(split.labels), *(facts.shape or ())):
                raise ValueError(f"the {noun} set has {len(split.labels)} labels for images of shape {shape}")
            for part in _PARTS:
                if (array := getattr(split, part)) is not None:
                    np.save(folder / f"{role}_{part}.npy", np.ascontiguousarray(array))
        (folder / "fingerprint").write_text(fingerprint(train, test))

    def load(role: str) -> Split:
        inputs, labels, positions = (folder / f"{role}_{part}.npy" for part in _PARTS)
        return Split(_mapped(inputs), _mapped(labels), positions=_mapped(positions) if positions.exists() else None)

    folder = made_once("unpacked", f"{facts.name}-{digest.hexdigest()[:20]}", save)
    return Dataset(facts, load("train"), load("test"), (folder / "fingerprint").read_text())


def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))


def _in_order(files: Files, prefix: str) -> Files:
    return {name: files[name] for name in in_shard_order(files) if name.startswith(prefix)}


def joined(parts: list[Split]) -> Split:
    """The parts of one split, end to end."""
    positions = [part.positions for part in parts if part.positions is not None]
    return Split(
        np.concatenate([part.array for part in parts]),
        np.concatenate([part.labels for part in parts]),
        positions=np.concatenate(positions) if len(positions) == len(parts) else None,
    )


def _decode_idx(facts: DatasetFacts, files: Files) -> tuple[Split, Split]:
    def array(prefix: str, dimensions: int) -> np.ndarray:
        name, content = next(iter(_in_order(files, prefix).items()))
        if name.endswith(".gz"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES)
        if content[:4] != bytes([0, 0, _IDX_UNSIGNED_BYTE, dimensions]):
            raise ValueError(f"{name} is not an IDX file of bytes")
        shape = np.frombuffer(content, ">u4", dimensions, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)

    def split(prefix: str) -> Split:
        return Split(array(f"{prefix}-images", 3)[..., None], array(f"{prefix}-labels", 1).astype(np.int64))

    return split("train"), split("t10k")


def _decode_parquet(facts: DatasetFacts, files: Files) -> tuple[Split, Split]:
    def split(prefix: str) -> Split:
        shards = _in_order(files, prefix)
        check_shards(prefix, list(shards))
        return joined([_parquet_shard(facts, name, content) for name, content in shards.items()])

    return split("train"), split("test")


def _parquet_shard(facts: DatasetFacts, name: str, content: bytes) -> Split:
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read()
    except (OSError, pa.ArrowException):
        raise ValueError(f"{name} is not a whole Parquet file") from None
    columns = {column.lower(): table[column] for column in table.column_names}
    images = columns.get("img", columns.get("image"))
    labels = columns.get("label", columns.get("fine_label"))
    if images is None or labels is None:
        raise ValueError(f"{name} needs the columns img (or image) and label (or fine_label)")
    if labels.null_count or not pa.types.is_integer(labels.type):
        raise ValueError(f"{name} needs a whole number as the label of every row")

    height, width, channels = facts.shape or (0, 0, 0)
    pixels = np.empty((len(table), height, width, channels), np.uint8)
    for row, cell in enumerate(images.to_pylist()):
        try:
            image = Image.open(io.BytesIO(cell["bytes"] if isinstance(cell, dict) else cell))
            if image.size != (width, height):
                raise ValueError(
                    f"{name}, row {row + 1}: the image is {image.width}x{image.height}, not {width}x{height}"
                )
            pixels[row] = np.atleast_3d(np.asarray(image.convert("RGB" if channels == 3 else "L")))
        except (OSError, TypeError, KeyError, SyntaxError, Image.DecompressionBombError):
            raise ValueError(f"{name}, row {row + 1}: the image is missing or broken") from None
    index = columns.get("index")
    is_position = index is not None and pa.types.is_integer(index.type) and not index.null_count
    positions = index.to_numpy().astype(np.int64) if index is not None and is_position else None
    return Split(pixels, labels.to_numpy().astype(np.int64), positions=positions)


PARQUET = packed("train*.parquet and test*.parquet", (r"train.*\.parquet", r"test.*\.parquet"), _decode_parquet)
_IDX = packed(
    "the four *-ubyte files",
    tuple(rf"{split}-{part}[-.]idx\d-ubyte(\.gz)?" for split in ("train", "t10k") for part in ("images", "labels")),
    _decode_idx,
)
# The layouts of MNIST and of the datasets that copy its form.
IDX = [_IDX, PARQUET]

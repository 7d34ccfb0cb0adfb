"""The small image sets of one fixed size, which are read whole: IDX files, CIFAR's batches and Parquet."""

import gzip
import io
import math
import pickletools
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from earl_ray.datasets.layout import Layout, check_shards, in_shard_order
from earl_ray.datasets.unpacked import unpack_once
from earl_ray.files.directory import Directory
from earl_ray.samples.dataset import Dataset, Split, fingerprint
from earl_ray.settings.catalog import DATASETS

Files = dict[str, bytes]  # by lower-case name
Decode = Callable[[str, Files], tuple[Split, Split]]
MAX_BYTES = 2**31
# An IDX file starts with two zeros, this code and its number of dimensions. Then come its sizes, of four bytes each.
_IDX_UNSIGNED_BYTE = 8
# A CIFAR image is stored by channel, height and width.
_CIFAR_PLANES = (3, 32, 32)
_CIFAR_BYTES = math.prod(_CIFAR_PLANES)


class _CifarFormat(NamedTuple):
    """Where the classes are in a batch. CIFAR-100 also has superclasses there."""

    # How many bytes of labels start a record of the binary version. The last of them is the class.
    label_bytes: int
    # The key of the classes in the Python version.
    label_key: str


def _packed(about: str, patterns: tuple[str, ...], decode: Decode) -> Layout:
    def read(dataset: str, directory: Directory, names: list[str]) -> Dataset:
        if sum(map(directory.size, names)) > MAX_BYTES:
            raise ValueError("its files are over 2 GiB, the limit for this dataset")
        files = {name.lower(): directory.read(name, MAX_BYTES) for name in names}
        return unpack_once(dataset, files, lambda: _checked(dataset, *decode(dataset, files)))

    return Layout(about, patterns, read)


def _checked(dataset: str, train: Split, test: Split) -> Dataset:
    facts = DATASETS[dataset]
    for role, split in (("training", train), ("test", test)):
        if split.array.shape != (len(split.labels), *(facts.shape or ())):
            raise ValueError(f"the {role} set has {len(split.labels)} labels for images of shape {split.array.shape}")
    return Dataset(facts, train, test, fingerprint(train, test))


def _in_order(files: Files, prefix: str) -> Files:
    return {name: files[name] for name in in_shard_order(files) if name.startswith(prefix)}


def _joined(parts: list[Split]) -> Split:
    positions = [part.positions for part in parts if part.positions is not None]
    return Split(
        np.concatenate([part.array for part in parts]),
        np.concatenate([part.labels for part in parts]),
        positions=np.concatenate(positions) if len(positions) == len(parts) else None,
    )


def _decode_idx(dataset: str, files: Files) -> tuple[Split, Split]:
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


def _decode_parquet(dataset: str, files: Files) -> tuple[Split, Split]:
    def split(prefix: str) -> Split:
        shards = _in_order(files, prefix)
        check_shards(prefix, list(shards))
        return _joined([_parquet_shard(dataset, name, content) for name, content in shards.items()])

    return split("train"), split("test")


def _parquet_shard(dataset: str, name: str, content: bytes) -> Split:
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

    height, width, channels = DATASETS[dataset].shape or (0, 0, 0)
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


def _decode_cifar(form: _CifarFormat, dataset: str, files: Files) -> tuple[Split, Split]:
    def batch(name: str) -> Split:
        parse = _cifar_records if name.endswith(".bin") else _cifar_pickle
        planes, labels = parse(form, files[name])
        if not len(labels) or planes.size != _CIFAR_BYTES * len(labels):
            raise ValueError(f"{name} is not a batch of {dataset}")
        return Split(planes.reshape(-1, *_CIFAR_PLANES).transpose(0, 2, 3, 1), labels.astype(np.int64))

    # A folder may hold a batch in both versions.
    names = sorted({name.removesuffix(".bin"): name for name in files}.values())
    train = [batch(name) for name in names if not name.startswith("test")]
    test = [batch(name) for name in names if name.startswith("test")]
    return _joined(train), _joined(test)


def _cifar_records(form: _CifarFormat, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    label_bytes = form.label_bytes
    records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _CIFAR_BYTES)
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _cifar_pickle(form: _CifarFormat, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Take the pixels and labels from the opcodes. Unpickling would run whatever the file asks for."""
    pixels, labels, key = b"", [], ""
    for opcode, argument, _ in pickletools.genops(content):
        if isinstance(argument, str | bytes | bytearray):
            text = argument.encode("latin-1") if isinstance(argument, str) else bytes(argument)
            # The pixels are the file's longest string.
            pixels = max(pixels, text, key=len)
            if opcode.name != "GLOBAL" and text != b"latin1":
                key = text[:20].decode("latin-1")
        elif key == form.label_key and opcode.name.startswith("BININT"):
            labels.append(argument)
    return np.frombuffer(pixels, np.uint8), np.array(labels)


def _cifar_layouts(about: str, patterns: tuple[str, ...], archive_pattern: str, form: _CifarFormat) -> list[Layout]:
    """The batches as files, and the official archive that holds them."""
    layout = _packed(about, patterns, partial(_decode_cifar, form))

    def decode(dataset: str, files: Files) -> tuple[Split, Split]:
        members: Files = {}
        with tarfile.open(fileobj=io.BytesIO(next(iter(files.values())))) as archive:
            for member in archive:
                if member.offset_data + member.size > MAX_BYTES:
                    raise ValueError("the archive unpacks to over 2 GiB")
                if member.isfile() and (content := archive.extractfile(member)):
                    members[PurePosixPath(member.name).name.lower()] = content.read()
        names = layout.pick(list(members))
        if not names:
            raise ValueError(f"the archive lacks {layout.about}")
        return _decode_cifar(form, dataset, {name: members[name] for name in names})

    return [layout, _packed("the official .tar.gz", (archive_pattern,), decode)]


_PARQUET = _packed("train*.parquet and test*.parquet", (r"train.*\.parquet", r"test.*\.parquet"), _decode_parquet)
_IDX = _packed(
    "the four *-ubyte files",
    tuple(rf"{split}-{part}[-.]idx\d-ubyte(\.gz)?" for split in ("train", "t10k") for part in ("images", "labels")),
    _decode_idx,
)
_CIFAR10 = _cifar_layouts(
    "data_batch_1 to data_batch_5 and test_batch",
    (*(rf"data_batch_{number}(\.bin)?" for number in range(1, 6)), r"test_batch(\.bin)?"),
    r"cifar-10-.*\.tar(\.gz)?",
    _CifarFormat(label_bytes=1, label_key="labels"),
)
_CIFAR100 = _cifar_layouts(
    "the files train and test",
    (r"train(\.bin)?", r"test(\.bin)?"),
    r"cifar-100-.*\.tar(\.gz)?",
    _CifarFormat(label_bytes=2, label_key="fine_labels"),
)

PACKED: dict[str, list[Layout]] = {
    "mnist": [_IDX, _PARQUET],
    "fashion_mnist": [_IDX, _PARQUET],
    "cifar10": [*_CIFAR10, _PARQUET],
    "cifar100": [*_CIFAR100, _PARQUET],
}

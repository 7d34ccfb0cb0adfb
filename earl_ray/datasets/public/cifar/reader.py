"""Reading CIFAR's batches, in the binary version or the Python version, loose or in the official archive."""

import io
import math
import pickletools
import tarfile
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from earl_ray.datasets.formats.packed import MAX_BYTES, PARQUET, Files, joined, packed
from earl_ray.datasets.layout import Layout
from earl_ray.samples.dataset import Split
from earl_ray.settings.dataset_facts import DatasetFacts

# A CIFAR image is stored by channel, height and width.
_CIFAR_PLANES = (3, 32, 32)
_CIFAR_BYTES = math.prod(_CIFAR_PLANES)


class _CifarFormat(NamedTuple):
    """Where the classes are in a batch. CIFAR-100 also has superclasses there."""

    # How many bytes of labels start a record of the binary version. The last of them is the class.
    label_bytes: int
    # The key of the classes in the Python version.
    label_key: str


def _decode_cifar(form: _CifarFormat, facts: DatasetFacts, files: Files) -> tuple[Split, Split]:
    def batch(name: str) -> Split:
        parse = _cifar_records if name.endswith(".bin") else _cifar_pickle
        planes, labels = parse(form, files[name])
        if not len(labels) or planes.size != _CIFAR_BYTES * len(labels):
            raise ValueError(f"{name} is not a batch of {facts.name}")
        return Split(planes.reshape(-1, *_CIFAR_PLANES).transpose(0, 2, 3, 1), labels.astype(np.int64))

    # A folder may hold a batch in both versions.
    names = sorted({name.removesuffix(".bin"): name for name in files}.values())
    train = [batch(name) for name in names if not name.startswith("test")]
    test = [batch(name) for name in names if name.startswith("test")]
    return joined(train), joined(test)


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
    layout = packed(about, patterns, partial(_decode_cifar, form))

    def decode(facts: DatasetFacts, files: Files) -> tuple[Split, Split]:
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
        return _decode_cifar(form, facts, {name: members[name] for name in names})

    return [layout, packed("the official .tar.gz", (archive_pattern,), decode)]


_TEN = _cifar_layouts(
    "data_batch_1 to data_batch_5 and test_batch",
    (*(rf"data_batch_{number}(\.bin)?" for number in range(1, 6)), r"test_batch(\.bin)?"),
    r"cifar-10-.*\.tar(\.gz)?",
    _CifarFormat(label_bytes=1, label_key="labels"),
)
_HUNDRED = _cifar_layouts(
    "the files train and test",
    (r"train(\.bin)?", r"test(\.bin)?"),
    r"cifar-100-.*\.tar(\.gz)?",
    _CifarFormat(label_bytes=2, label_key="fine_labels"),
)

CIFAR10_LAYOUTS = [*_TEN, PARQUET]
CIFAR100_LAYOUTS = [*_HUNDRED, PARQUET]

"""Images and skeletons in many files, decoded once into a file that trials read batch by batch."""

import hashlib
import json
import math
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earl_ray.cache.folders import made_once
from earl_ray.files import skeletons
from earl_ray.files.encoded import Encoded, decode_each
from earl_ray.files.rowfile import RowFile
from earl_ray.files.spooled import SpooledImages
from earl_ray.samples.dataset import Dataset, Extents, Split, fingerprint
from earl_ray.samples.formats import FILE_FORMATS
from earl_ray.settings.dataset_facts import Kind
from earl_ray.settings.identity import digest

# Up to this size, images of one shape are mapped into memory, where a batch is far quicker to gather than from a file.
_MOST_BYTES_IN_MEMORY = 2**28


class _Summary(NamedTuple):
    """What one reading of encoded samples tells."""

    digest: str  # of their bytes
    extents: Extents  # of the largest


def with_fingerprint(dataset: Dataset) -> Dataset:
    """The dataset with its fingerprint and its extents, for which each encoded sample is read once."""
    if dataset.fingerprint:
        return dataset
    train, test = dataset.train, dataset.test
    encoded = [split.inputs for split in (train, test) if isinstance(split.inputs, Encoded)]
    summaries = [_summary(samples, dataset.facts.kind) for samples in encoded]
    # Audits and exports repeat the user's own names, so those are content too.
    sample_names = train.names and train.names.to_pylist()
    column_names = tuple(dataset.schema.names)
    # A whole number is stored alike as a number and as a category.
    categories = [column.name for column in dataset.schema if column.kind == "category"]
    names = filter(None, (dataset.facts.class_names, column_names, sample_names, categories))
    content = fingerprint(train, test, *names, [summary.digest for summary in summaries])
    return replace(dataset, fingerprint=content, extents=summaries[0].extents if summaries else Extents())


def _summary(samples: Encoded, kind: Kind) -> _Summary:
    if isinstance(samples, SpooledImages):
        return _Summary(samples.stamp(), Extents(*samples.sides))

    def save(folder: Path) -> None:
        contents = hashlib.sha256()
        extents = Extents()
        for name, content in samples:
            contents.update(hashlib.sha256(content).digest())
            extents = Extents(*map(max, extents, FILE_FORMATS[kind].extents_of(name, content)))
        (folder / "survey.json").write_text(json.dumps([contents.hexdigest(), *extents]))

    folder = made_once("surveys", digest([samples.stamp(), Extents._fields]), save)
    of_bytes, *extents = json.loads((folder / "survey.json").read_text())
    return _Summary(of_bytes, Extents(*extents))


class Decoding(NamedTuple):
    """How a dataset's files become arrays."""

    # An image's side or a skeleton's number of frames, and 0 if nothing is encoded.
    extent: int
    is_whole: bool

    @classmethod
    def of(cls, extents: Extents, image_size: int | None, image_fit: str | None) -> "Decoding":
        """For a network that sees this size. Small images stay small, and are enlarged on the device."""
        is_whole = image_fit == "whole"
        return cls(min(extents.whole if is_whole else extents.cropped, image_size or skeletons.MAX_FRAMES), is_whole)


def decoded(dataset: Dataset, decoding: Decoding) -> Dataset:
    """The dataset with its encoded samples decoded into the cache."""

    def split(role: str, given: Split) -> Split:
        if not isinstance(given.inputs, Encoded):
            return given
        if isinstance(images := given.inputs, SpooledImages) and images.shape:
            rows = _written_once(images.pixels(), (len(images), *images.shape), "uint8", images.stamp())
            is_small = len(dataset.train.labels) * math.prod(images.shape) <= _MOST_BYTES_IN_MEMORY
            return replace(given, inputs=rows.mapped() if is_small else rows)
        name = digest([dataset.fingerprint, role, *decoding])
        return replace(given, inputs=decode_once(given.inputs, dataset.facts.kind, decoding, name))

    return replace(dataset, train=split("train", dataset.train), test=split("test", dataset.test))


def decode_once(samples: Encoded, kind: Kind, decoding: Decoding, name: str) -> RowFile:
    """The decoded samples as a file in the cache's folder `name`."""
    of_kind = FILE_FORMATS[kind]
    each = decode_each(samples, lambda name, content: of_kind.decode(name, content, *decoding))
    return _written_once(each, (len(samples), *of_kind.decoded_shape(decoding.extent)), of_kind.dtype, name)


def _written_once(samples: Iterable[np.ndarray], shape: tuple[int, ...], dtype: str, name: str) -> RowFile:
    rows = RowFile(Path(), shape, dtype)

    def save(folder: Path) -> None:
        if rows.nbytes > shutil.disk_usage(folder).free:
            raise ValueError(
                f"decoded, it takes {rows.nbytes / 2**30:,.1f} GiB, which the cache's disk lacks. "
                "Lower image_size, or set EARL_RAY_CACHE to a larger disk"
            )
        with (folder / "rows").open("wb") as file:
            for sample in samples:
                file.write(sample.tobytes())

    return replace(rows, path=made_once("decoded", name, save) / "rows")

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
from earl_ray.samples.dataset import Dataset, Split, fingerprint
from earl_ray.samples.formats import FILE_FORMATS
from earl_ray.settings.dataset_facts import Kind
from earl_ray.settings.identity import digest

# Up to this size, images of one shape are mapped into memory, where a batch is far quicker to gather than from a file.
_MOST_BYTES_IN_MEMORY = 2**28


class _Summary(NamedTuple):
    """What one reading of encoded samples tells."""

    digest: str  # of their bytes
    extent: int  # of the largest


def with_fingerprint(dataset: Dataset) -> Dataset:
    """The dataset with its fingerprint and its extent, for which each encoded sample is read once."""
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
    return replace(dataset, fingerprint=content, extent=summaries[0].extent if summaries else 0)


def _summary(samples: Encoded, kind: Kind) -> _Summary:
    if isinstance(samples, SpooledImages):
        return _Summary(samples.stamp(), samples.extent)

    def save(folder: Path) -> None:
        contents = hashlib.sha256()
        extent = 0
        for name, content in samples:
            contents.update(hashlib.sha256(content).digest())
            extent = max(extent, FILE_FORMATS[kind].extent_of(name, content))
        (folder / "survey.json").write_text(json.dumps([contents.hexdigest(), extent]))

    folder = made_once("surveys", samples.stamp(), save)
    return _Summary(*json.loads((folder / "survey.json").read_text()))


def stored_extent(dataset: Dataset, image_size: int | None) -> int:
    """The size to decode at, or 0 if nothing is encoded. Small images stay small, and are enlarged on the device."""
    return min(dataset.extent, image_size or skeletons.MAX_FRAMES)


def decoded(dataset: Dataset, extent: int) -> Dataset:
    """The dataset with its encoded samples decoded into the cache, at this side or number of frames."""

    def split(role: str, given: Split) -> Split:
        if not isinstance(given.inputs, Encoded):
            return given
        if isinstance(images := given.inputs, SpooledImages) and images.shape:
            rows = _written_once(images.pixels(), (len(images), *images.shape), "uint8", images.stamp())
            is_small = len(dataset.train.labels) * math.prod(images.shape) <= _MOST_BYTES_IN_MEMORY
            return replace(given, inputs=rows.mapped() if is_small else rows)
        name = digest([dataset.fingerprint, role, extent])
        return replace(given, inputs=decode_once(given.inputs, dataset.facts.kind, extent, name))

    return replace(dataset, train=split("train", dataset.train), test=split("test", dataset.test))


def decode_once(samples: Encoded, kind: Kind, extent: int, name: str) -> RowFile:
    """The decoded samples as a file in the cache's folder `name`."""
    of_kind = FILE_FORMATS[kind]
    each = decode_each(samples, lambda name, content: of_kind.decode(name, content, extent))
    return _written_once(each, (len(samples), *of_kind.decoded_shape(extent)), of_kind.dtype, name)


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

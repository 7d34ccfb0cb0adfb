"""Images and skeletons in many files, decoded once into a file that trials read batch by batch."""

import hashlib
import itertools
import json
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from earl_ray.data.cache import made_once
from earl_ray.data.dataset import Dataset, Split, fingerprint
from earl_ray.data.files import pictures, skeletons
from earl_ray.data.files.encoded import Encoded
from earl_ray.data.rowfile import RowFile
from earl_ray.spec.catalog import Kind
from earl_ray.spec.identity import digest

_AT_ONCE = 8


def with_fingerprint(dataset: Dataset) -> Dataset:
    """With its fingerprint and extent, for which each encoded sample is read once."""
    if dataset.fingerprint:
        return dataset
    splits = [split.inputs for split in (dataset.train, dataset.test) if isinstance(split.inputs, Encoded)]
    found = [survey(samples, dataset.facts.kind) for samples in splits]
    # Audits and exports repeat the user's own names, so those are content too.
    names = dataset.facts.class_names, dataset.columns, dataset.train.names and dataset.train.names.to_pylist()
    content = fingerprint(dataset.train, dataset.test, *filter(None, names), [each for each, _ in found])
    return replace(dataset, fingerprint=content, extent=found[0][1] if found else 0)


def survey(samples: Encoded, kind: Kind) -> tuple[str, int]:
    """A digest of the samples' bytes, and their largest extent."""

    def save(folder: Path) -> None:
        measure = pictures.shorter_side if kind == "images" else skeletons.frames_in
        contents, extent = hashlib.sha256(), 0
        for name, content in samples:
            contents.update(hashlib.sha256(content).digest())
            extent = max(extent, measure(name, content))
        (folder / "survey.json").write_text(json.dumps([contents.hexdigest(), extent]))

    contents, extent = json.loads((made_once("surveys", samples.stamp(), save) / "survey.json").read_text())
    return contents, extent


def stored_extent(dataset: Dataset, image_size: int | None) -> int:
    """Small images are stored as they are, and enlarged on the device. 0 if nothing needs decoding."""
    return min(dataset.extent, image_size or skeletons.MAX_FRAMES)


def decoded(dataset: Dataset, extent: int) -> Dataset:
    def split(role: str, given: Split) -> Split:
        if not isinstance(given.inputs, Encoded):
            return given
        name = digest([dataset.fingerprint, role, extent])
        return replace(given, inputs=decode_once(given.inputs, dataset.facts.kind, extent, name))

    return replace(dataset, train=split("train", dataset.train), test=split("test", dataset.test))


def decode_once(samples: Encoded, kind: Kind, extent: int, name: str) -> RowFile:
    shape = (extent, extent, 3) if kind == "images" else (extent, skeletons.BODIES, skeletons.JOINTS, 3)
    rows = RowFile(Path(), (len(samples), *shape), "uint8" if kind == "images" else "float32")

    def save(folder: Path) -> None:
        if rows.nbytes > shutil.disk_usage(folder).free:
            raise ValueError(
                f"decoded, it takes {rows.nbytes / 2**30:,.1f} GiB, which the cache's disk lacks. "
                "Lower image_size, or set EARL_RAY_CACHE to a larger disk"
            )
        with (folder / "rows").open("wb") as file:
            for sample in decode_each(samples, kind, extent):
                file.write(sample.tobytes())

    return replace(rows, path=made_once("decoded", name, save) / "rows")


def decode_each(samples: Encoded, kind: Kind, extent: int) -> Iterator[np.ndarray]:
    decode = pictures.decode_picture if kind == "images" else skeletons.decode_skeleton
    remaining = iter(samples)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while some := list(itertools.islice(remaining, _AT_ONCE)):
            yield from pool.map(lambda sample: decode(sample[0], sample[1], extent), some)

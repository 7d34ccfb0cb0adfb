"""The small datasets, unpacked once into files that the processes of a machine map and share."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from earl_ray.cache.folders import made_once
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.dataset_facts import DatasetFacts

_PARTS = ("inputs", "labels", "positions")


def unpack_once(facts: DatasetFacts, files: dict[str, bytes], unpack: Callable[[], Dataset]) -> Dataset:
    """The dataset that `unpack` makes of these files, mapped from the cache. It is cached by the files' content."""
    digest = hashlib.sha256()
    for name, content in files.items():
        digest.update(f"{name} {len(content)}".encode())
        digest.update(content)

    def save(folder: Path) -> None:
        content = unpack()
        for role, split in (("train", content.train), ("test", content.test)):
            for part in _PARTS:
                if (array := getattr(split, part)) is not None:
                    np.save(folder / f"{role}_{part}.npy", np.ascontiguousarray(array))
        (folder / "fingerprint").write_text(content.fingerprint)

    def load(role: str) -> Split:
        inputs, labels, positions = (folder / f"{role}_{part}.npy" for part in _PARTS)
        return Split(_mapped(inputs), _mapped(labels), positions=_mapped(positions) if positions.exists() else None)

    folder = made_once("unpacked", f"{facts.name}-{digest.hexdigest()[:20]}", save)
    return Dataset(facts, load("train"), load("test"), (folder / "fingerprint").read_text())


def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))

"""A decoded dataset."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Split(NamedTuple):
    pixels: np.ndarray  # uint8: sample, height, width, channel
    labels: np.ndarray  # int64


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split
    fingerprint: str


def fingerprint(train: Split, test: Split) -> str:
    """Identifies the content, whichever layout it was read from."""
    digest = hashlib.sha256()
    for array in (*train, *test):
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:20]

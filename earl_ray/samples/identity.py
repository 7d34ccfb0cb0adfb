"""Knowing a sample again."""

import hashlib

import numpy as np
import pyarrow as pa

from earl_ray.cache.vectors import KEY_TYPE
from earl_ray.samples.dataset import Samples, take

# Samples that are read at once for their digests.
_DIGESTS_AT_ONCE = 256


def content_digests(samples: Samples, ids: np.ndarray) -> np.ndarray:
    """For each of these texts or images, a digest of all that an encoder reads of it."""
    digests = []
    for start in range(0, len(ids), _DIGESTS_AT_ONCE):
        taken = take(samples, ids[start : start + _DIGESTS_AT_ONCE])
        if isinstance(taken, pa.Table):
            texts = [each.to_pylist() for each in taken.columns if each.type in (pa.string(), pa.large_string())]
            contents = [repr(row).encode() for row in zip(*texts, strict=True)]
        else:
            assert isinstance(taken, np.ndarray)
            contents = [repr(each.shape).encode() + each.tobytes() for each in taken]
        digests += [hashlib.sha256(content).digest()[: KEY_TYPE.itemsize] for content in contents]
    return np.array(digests, KEY_TYPE)

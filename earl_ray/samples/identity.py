"""Knowing a sample again: by a hash that equal inputs share, or by a digest of exactly what an encoder reads."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.cache.vectors import KEY_TYPE
from earl_ray.files.encoded import Encoded, decode_each
from earl_ray.files.pictures import decode_picture
from earl_ray.samples.dataset import Samples, take, texts_of, values_of
from earl_ray.tables.column import TEXTS_AT_ONCE

# Images are compared by their pixels at this side, so that a copy in another format or with other metadata is found.
# At a small side, a large JPEG decodes several times faster.
_COMPARED_SIDE = 64
# Samples that are read at once for their digests.
_DIGESTS_AT_ONCE = 256


def sample_hashes(samples: Samples, ids: np.ndarray | None = None) -> np.ndarray:
    """An int64 for each of these samples, or else of all. Saved models hold such hashes, so they must never change."""
    if isinstance(samples, Encoded):
        files = samples if ids is None else samples.take(ids)
        digests = _digests(map(_array_content, decode_each(files, partial(decode_picture, side=_COMPARED_SIDE))))
    elif not isinstance(samples, pa.Table) and values_of(samples) is None:
        digests = content_digests(samples, np.arange(len(samples)) if ids is None else ids)
    else:
        return _table_hashes(samples if ids is None else take(samples, ids)).view(np.int64)
    return digests.view(np.int64)[:: KEY_TYPE.itemsize // np.dtype(np.int64).itemsize]


def content_digests(samples: Samples, ids: np.ndarray) -> np.ndarray:
    """For each of these texts or images, the key of its features in the cache. Unlike its hash, it heeds every byte."""
    return _digests(_contents(samples, ids))


def _digests(contents: Iterable[bytes]) -> np.ndarray:
    return np.array([hashlib.sha256(content).digest()[: KEY_TYPE.itemsize] for content in contents], KEY_TYPE)


def _contents(samples: Samples, ids: np.ndarray) -> Iterator[bytes]:
    for start in range(0, len(ids), _DIGESTS_AT_ONCE):
        taken = take(samples, ids[start : start + _DIGESTS_AT_ONCE])
        if isinstance(taken, pa.Table):
            texts = [column.to_pylist() for column in texts_of(taken).columns]
            yield from (repr(row).encode() for row in zip(*texts, strict=True))
        else:
            yield from map(_array_content, np.asarray(taken))


def _array_content(sample: np.ndarray) -> bytes:
    return repr(sample.shape).encode() + sample.tobytes()


def _table_hashes(samples: Samples) -> np.ndarray:
    """Of rows that have texts, values or both."""
    values = values_of(samples)
    if not isinstance(samples, pa.Table):
        return _row_hashes(pd.DataFrame(values, copy=False))
    hashes = np.concatenate([_text_hashes(batch) for batch in texts_of(samples).to_batches(TEXTS_AT_ONCE)])
    return hashes if values is None else _row_hashes(pd.DataFrame(values).assign(texts=hashes))


def _row_hashes(frame: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _text_hashes(batch: pa.RecordBatch) -> np.ndarray:
    """Letter case and spacing are ignored, as many tokenizers ignore them."""
    plain = [pc.replace_substring_regex(pc.utf8_lower(texts), r"[\s\pZ]+", " ") for texts in batch.columns]
    return _row_hashes(pa.table(plain, names=batch.schema.names).to_pandas())

"""Finding samples with equal inputs, which must not lie on both sides of a split."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.cache.folders import made_once
from earl_ray.files.encoded import Encoded, decode_each
from earl_ray.files.pictures import decode_picture
from earl_ray.files.spooled import SpooledImages
from earl_ray.samples.dataset import Samples, Split, texts_of, values_of
from earl_ray.tables.column import TEXTS_AT_ONCE

# Images are compared by their pixels at this side, so that a copy in another format or with other metadata is found.
# At a small side, a large JPEG decodes several times faster.
_COMPARED_SIDE = 64
# Equal rows are put down to chance if independent columns would give this share of them. Real columns are correlated,
# and so give several times as many.
_SHARE_BY_CHANCE = 0.25


def with_duplicate_groups(split: Split) -> Split:
    """The split with `groups` filled in, if any two of its samples have equal inputs, and not by chance."""
    groups = _numbered_if_repeated(input_hashes(split.inputs))
    if groups is not None:
        equal_share = equal_pairs(np.bincount(groups)) / equal_pairs(len(groups))
        if repeat_by_chance(split.inputs, np.arange(len(groups)), equal_share):
            groups = None
    return replace(split, groups=groups)


def repeat_by_chance(samples: Samples, ids: np.ndarray, equal_share: float) -> bool:
    """Whether these rows of a table have so few values that about this share of all pairs of rows must be equal.

    New rows will then repeat them too, so equal rows are separate cases. Texts and images are never equal by chance.
    """
    if not isinstance(samples, np.ndarray) or samples.ndim != 2 or len(ids) < 2:
        return False
    expected_share = 1.0
    for column in samples.T:
        expected_share *= equal_pairs(np.unique(column[ids], return_counts=True)[1]) / equal_pairs(len(ids))
        if expected_share < _SHARE_BY_CHANCE * equal_share:
            return False
    return True


def equal_pairs(sizes: np.ndarray | int) -> float:
    """The number of pairs within groups of these sizes."""
    return float(np.sum(sizes * (sizes - 1)) / 2)


def with_own_groups(split: Split) -> Split:
    """A part of a larger split, with its groups numbered afresh, or without groups if it repeats no input."""
    return split if split.groups is None else replace(split, groups=_numbered_if_repeated(split.groups))


def count_shared_inputs(split: Split, other: Split) -> int:
    """How many samples of the split have an input that the other has too."""
    return int(np.isin(input_hashes(split.inputs), input_hashes(other.inputs)).sum())


def _numbered_if_repeated(keys: np.ndarray) -> np.ndarray | None:
    groups, distinct = pd.factorize(keys)
    return groups.astype(np.int64) if len(distinct) < len(keys) else None


def input_hashes(samples: Samples) -> np.ndarray:
    """64 bits for each sample. A collision would only keep two different samples on one side."""
    if isinstance(samples, SpooledImages):
        return samples.hashes
    if isinstance(samples, Encoded):
        return _image_hashes(samples)
    if isinstance(samples, pa.Table):
        batches = texts_of(samples).to_batches(TEXTS_AT_ONCE)
        hashes = np.concatenate([_text_hashes(batch) for batch in batches])
        values = values_of(samples)
        return hashes if values is None else _row_hashes(pd.DataFrame(values).assign(texts=hashes))
    return _row_hashes(pd.DataFrame(np.asarray(samples), copy=False))


def _row_hashes(frame: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _text_hashes(batch: pa.RecordBatch) -> np.ndarray:
    """Letter case and spacing are ignored, as many tokenizers ignore them."""
    plain = [pc.replace_substring_regex(pc.utf8_lower(texts), r"[\s\pZ]+", " ") for texts in batch.columns]
    return _row_hashes(pa.table(plain, names=batch.schema.names).to_pandas())


def _image_hashes(images: Encoded) -> np.ndarray:
    def save(folder: Path) -> None:
        with (folder / "hashes").open("wb") as file:
            for pixels in decode_each(images, partial(decode_picture, side=_COMPARED_SIDE)):
                file.write(hashlib.blake2b(pixels.tobytes(), digest_size=8).digest())

    return np.fromfile(made_once("image_hashes", images.stamp(), save) / "hashes", np.uint64)

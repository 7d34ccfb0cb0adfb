"""Finding samples with equal inputs, which must not lie on both sides of a split."""

from dataclasses import replace

import numpy as np
import pandas as pd

from earl_ray.cache.folders import made_once
from earl_ray.files.encoded import Encoded
from earl_ray.files.spooled import SpooledImages
from earl_ray.samples.dataset import Samples, Split
from earl_ray.samples.identity import sample_hashes

# Equal rows are put down to chance if independent columns would give this share of them. Real columns are correlated,
# and so give several times as many.
_SHARE_BY_CHANCE = 0.25


def with_duplicate_groups(split: Split) -> Split:
    """The split with `groups` filled in, if any two of its samples have equal inputs, and not by chance."""
    groups = _numbered_if_repeated(_hashes_of(split))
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
    return int(np.isin(_hashes_of(split), _hashes_of(other)).sum())


def _numbered_if_repeated(keys: np.ndarray) -> np.ndarray | None:
    groups, distinct = pd.factorize(keys)
    return groups.astype(np.int64) if len(distinct) < len(keys) else None


def _hashes_of(split: Split) -> np.ndarray:
    """Those of files are cached, because each must be decoded."""
    samples = split.inputs
    if isinstance(samples, SpooledImages):
        return samples.hashes
    if not isinstance(samples, Encoded):
        return sample_hashes(samples)
    folder = made_once("sample_hashes", samples.stamp(), lambda new: sample_hashes(samples).tofile(new / "hashes"))
    return np.fromfile(folder / "hashes", np.int64)

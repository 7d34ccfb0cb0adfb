"""Grouping the samples whose inputs are equal, or nearly so. The splits, ridge, calibration and the audit all use this.

It reads no label.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from earl_ray.cache.folders import made_once
from earl_ray.files.encoded import Encoded
from earl_ray.files.spooled import SpooledImages
from earl_ray.samples.closeness import close_groups
from earl_ray.samples.dataset import Samples, Split, texts_of, values_of
from earl_ray.samples.identity import sample_hashes
from earl_ray.tables.dates import DateColumn
from earl_ray.tables.schema import NO_COLUMNS, Schema

# Repeats are put down to chance if independent columns would give this share of them. Real columns are correlated,
# and so give several times as many.
_SHARE_BY_CHANCE = 0.25
# Unequal rows are near copies only in groups of at most so many, of which a class has room for at least so many.
# Otherwise a class that is one tight cluster would be one group.
_MOST_NEAR_COPIES = 32
_FEWEST_GROUPS_OF_A_CLASS = 10


def with_duplicate_groups(split: Split, schema: Schema = NO_COLUMNS) -> Split:
    """The split with `groups` filled in, if any of its samples repeat another."""
    hashes = _hashes_of(split)
    groups = group_samples(split.inputs, np.arange(len(hashes)), hashes, len(np.unique(split.labels)), schema)
    return replace(split, groups=_numbered_if_repeated(groups))


def group_samples(samples: Samples, ids: np.ndarray, hashes: np.ndarray, classes: int, schema: Schema) -> np.ndarray:
    """For each of these samples, a number that it shares with those that it repeats by more than chance.

    Images and texts must have equal `hashes`. The values of a table, whose `schema` may be empty, need only be close.
    """
    equal = pd.factorize(hashes)[0]
    if (values := values_of(samples)) is not None:
        firsts = ids[np.unique(equal, return_index=True)[1]]
        columns = _compared_columns(values.shape[1], schema)
        rows = values[np.ix_(firsts, columns)]
        if not isinstance(samples, np.ndarray):
            # Unequal texts lie far apart in the four parts of their hashes.
            rows = np.c_[rows, sample_hashes(texts_of(samples), firsts).view(np.uint16).reshape(-1, 4)]
        largest = min(_MOST_NEAR_COPIES, len(rows) // (_FEWEST_GROUPS_OF_A_CLASS * classes))
        if close := close_groups(rows, largest):
            groups, tolerances = close[0][equal], close[1]
            if not _is_chance(rows, equal, _share_of_pairs(groups), tolerances):
                return groups
    is_repeated = len(ids) > equal.max(initial=-1) + 1
    return equal if is_repeated and not repeat_by_chance(samples, ids, _share_of_pairs(equal)) else np.arange(len(ids))


def repeat_by_chance(samples: Samples, ids: np.ndarray, equal_share: float) -> bool:
    """Whether these rows of a table have so few values that about this share of all pairs of rows must be equal.

    New rows will then repeat them too, so equal rows are separate cases. Texts and images are never equal by chance.
    """
    if not isinstance(samples, np.ndarray) or samples.ndim != 2 or len(ids) < 2:
        return False
    return _is_chance(samples, ids, equal_share, np.zeros(samples.shape[1]))


def _is_chance(rows: np.ndarray, ids: np.ndarray, share: float, tolerances: np.ndarray) -> bool:
    """Whether independent columns would put about this share of the pairs of rows within all the tolerances."""
    expected_share, pairs = 1.0, len(ids) * (len(ids) - 1) / 2
    for column, tolerance in zip(rows.T, tolerances, strict=True):
        # NaN is sorted last, and is found there.
        ordered = np.sort(column[ids])
        later_ones = ordered.searchsorted(ordered + tolerance, "right") - np.arange(1, len(ids) + 1)
        expected_share *= later_ones.sum() / pairs
        if expected_share < _SHARE_BY_CHANCE * share:
            return False
    return True


def _share_of_pairs(groups: np.ndarray) -> float:
    """The share of all pairs of samples that are within a group."""
    sizes = np.bincount(groups)
    return float(sizes @ (sizes - 1)) / (len(groups) * (len(groups) - 1))


def _compared_columns(count: int, schema: Schema) -> np.ndarray:
    """A date is compared by its first value. Its month, weekday and hour can jump from one second to the next."""
    columns = schema.value_columns
    dates = [position for position, column in enumerate(columns) if isinstance(column, DateColumn)]
    parts = set(dates) - {columns.index(columns[position]) for position in dates}
    return np.delete(np.arange(count), sorted(parts))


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

"""Holding samples out for testing or validation: stratified, and with repeated inputs kept together."""

import numpy as np

from earl_ray.randomness import Source, generator
from earl_ray.samples.dataset import Split
from earl_ray.samples.duplicates import with_duplicate_groups, with_own_groups
from earl_ray.tables.schema import NO_COLUMNS, Schema

# The share that is tested on, where the data has no split of its own.
TEST_SHARE = 0.2


def split_off_test_set(whole: Split, share: float = TEST_SHARE, schema: Schema = NO_COLUMNS) -> tuple[Split, Split]:
    """The training and test sets. The test set is a share of each class of each task, the same for every seed."""
    whole = with_duplicate_groups(whole, schema)
    strata = whole.labels
    if whole.tasks is not None:
        strata = whole.tasks * (whole.labels.max() + 1) + whole.labels
    is_test = np.zeros(len(strata), bool)
    if share:
        is_test = held_out_rows(strata, whole.groups, share, generator(0, Source.TEST_SPLIT))
    train, test = whole.divide(is_test)
    return with_own_groups(train), with_own_groups(test)


def held_out_rows(
    strata: np.ndarray, groups: np.ndarray | None, share: float, random: np.random.Generator
) -> np.ndarray:
    """Whether each row is held out. Rows of one group stay together, and None makes each row a group of its own.

    A stratum gives about `share` of its rows, and at least one group. It always keeps a row for training.
    """
    strata = np.unique(strata, return_inverse=True)[1]
    groups = np.arange(len(strata)) if groups is None else groups
    _, first_rows, group_of_row, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    # A group whose rows differ in their labels counts towards the stratum of its first row.
    is_held = _draw_groups(strata[first_rows], sizes, share, random)

    rows_left = np.bincount(strata, weights=~is_held[group_of_row])
    first_of_stratum = np.unique(strata, return_index=True)[1]
    is_held[group_of_row[first_of_stratum[rows_left == 0]]] = False
    return is_held[group_of_row]


def _draw_groups(strata: np.ndarray, sizes: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Whether each group is drawn. A stratum's groups are taken in random order until they fill its quota."""
    quotas = np.maximum(1, np.round(share * np.bincount(strata, weights=sizes)))[strata]
    # Groups that alone exceed the quota come last, the smallest of them first.
    excess = np.maximum(0, sizes - quotas)
    order = np.lexsort((random.random(len(sizes)), excess, strata))

    rows_before = np.cumsum(sizes[order]) - sizes[order]
    start_of_stratum = np.searchsorted(strata[order], strata[order])
    rows_before -= rows_before[start_of_stratum]
    mostly_fits = rows_before + sizes[order] / 2 <= quotas[order]

    is_drawn = np.empty(len(sizes), bool)
    is_drawn[order] = mostly_fits | (rows_before == 0)
    return is_drawn

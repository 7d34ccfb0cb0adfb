"""Telling samples that were copied with their labels from equal inputs that were labelled independently.

A copied label agrees with itself even when it is wrong. A method that infers the noise from how well samples predict
each other would take such labels for exact, and fit the wrong ones too.
"""

import numpy as np
import pandas as pd

from earl_ray.protocol.stream import Stream
from earl_ray.samples.dataset import Samples
from earl_ray.samples.duplicates import equal_pairs, repeat_by_chance
from earl_ray.trust.learnt_samples import LearntSamples

# An input that recurs more often than this is a common case, which new samples will repeat too.
MOST_COPIES = 20
# Labels count as independent if more than this share of a class's repeats conflict, on average. The share is high,
# because fitting wrong labels costs far more accuracy than leaving out some that agree.
_MOST_CONFLICTING = 1 / 3


def find_copies(samples: Samples, stream: Stream, classes: int, learnt: LearntSamples) -> np.ndarray:
    """The ids of the samples that only repeat an earlier one.

    A task is compared with itself and with what was learnt before it, never with a later one.
    """
    copies = [np.zeros(0, np.int64)]
    for ids in (task.sample_ids for task in stream.tasks if len(task.sample_ids)):
        hashes, labels = learnt.hashes_of(samples, ids), stream.labels[ids]
        is_copy = _are_copies(samples, ids, learnt.followed_by(hashes, labels), classes)
        copies.append(ids[is_copy])
        learnt = learnt.followed_by(hashes[~is_copy], labels[~is_copy])
    return np.concatenate(copies)


def _are_copies(samples: Samples, ids: np.ndarray, so_far: LearntSamples, classes: int) -> np.ndarray:
    """For each of a task's samples, which are the last of those `so_far`."""
    new = slice(-len(ids), None)
    groups = pd.factorize(so_far.hashes)[0]
    sizes, new_sizes = np.bincount(groups), np.bincount(groups[new], minlength=groups.max() + 1)
    is_repeated = (sizes > 1) & (new_sizes > 0)
    none = np.zeros(len(ids), bool)
    if not is_repeated.any():
        return none

    # Pairs of two earlier samples do not count, because their copies are gone.
    pairs = equal_pairs(len(groups)) - equal_pairs(len(groups) - len(ids))
    if repeat_by_chance(samples, ids, (equal_pairs(sizes) - equal_pairs(sizes - new_sizes)) / pairs):
        return none

    labels_by_input = pd.Series(so_far.labels).groupby(groups)
    has_conflict = (labels_by_input.nunique().to_numpy() > 1)[groups]
    # Classes count alike. Otherwise the repeats of a very common class, which mostly agree by chance, would decide.
    repeats = is_repeated[groups]
    conflicting = pd.Series(has_conflict[repeats]).groupby(so_far.labels[repeats]).mean().mean()
    # A conflict with a class of a later task cannot be seen yet.
    visible_share = (len(np.unique(so_far.labels)) - 1) / max(1, classes - 1)
    if conflicting > _MOST_CONFLICTING * visible_share:
        return none

    # An input that recurs far more than the others keeps some copies, so that a common case outweighs a rare one.
    usual_repeats = int(np.median(sizes[is_repeated])) - 1
    is_spare = labels_by_input.cumcount().to_numpy() % (MOST_COPIES * usual_repeats) > 0
    return (is_spare & ~has_conflict)[new]

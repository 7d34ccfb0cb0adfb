"""Telling samples that were copied with their labels from equal inputs that were labelled independently.

A copied label agrees with itself even when it is wrong. A method that infers the noise from how well samples predict
each other would take such labels for exact, and fit the wrong ones too.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from earl_ray.protocol.stream import Stream
from earl_ray.samples.dataset import Samples
from earl_ray.samples.duplicates import equal_pairs, repeat_by_chance
from earl_ray.samples.identity import sample_hashes

# An input that recurs more often than this is a common case, which new samples will repeat too.
MOST_COPIES = 20
# Labels count as independent if more than this share of a class's repeats conflict, on average. The share is high,
# because fitting wrong labels costs far more accuracy than leaving out some that agree.
_MOST_CONFLICTING = 1 / 3
# So many of the latest samples are remembered, which takes 12 MB.
_MOST_REMEMBERED = 10**6
# Of the tensors of `LearntSamples` among those of a saved model.
LEARNT_PREFIX = "learnt."


class LearntSamples(NamedTuple):
    """A hash of each learnt sample's input, with its label. They tell when a later task gives a sample again."""

    hashes: np.ndarray = np.zeros(0, np.int64)
    labels: np.ndarray = np.zeros(0, np.int32)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, torch.Tensor]) -> "LearntSamples":
        """Those among a saved model's tensors, if it has any."""
        names = [LEARNT_PREFIX + name for name in cls._fields]
        return cls(*(tensors[name].numpy() for name in names)) if tensors.keys() >= set(names) else cls()

    def as_tensors(self) -> dict[str, torch.Tensor]:
        """By the names that they are saved under. There are none without samples."""
        return {
            LEARNT_PREFIX + name: torch.from_numpy(values) for name, values in self._asdict().items() if len(values)
        }

    def followed_by(self, hashes: np.ndarray, labels: np.ndarray) -> "LearntSamples":
        """With these samples after its own."""
        return LearntSamples(np.append(self.hashes, hashes), np.append(self.labels, labels.astype(np.int32)))


def find_copies(
    samples: Samples, stream: Stream, classes: int, learnt: LearntSamples
) -> tuple[np.ndarray, LearntSamples]:
    """The ids of the samples that only repeat an earlier one, and what has been learnt once the others are.

    A task is compared with itself and with what was learnt before it, never with a later one.
    """
    copies = [np.zeros(0, np.int64)]
    for ids in (task.sample_ids for task in stream.tasks if len(task.sample_ids)):
        hashes, labels = sample_hashes(samples, ids), stream.labels[ids]
        is_copy = _are_copies(samples, ids, learnt.followed_by(hashes, labels), classes)
        copies.append(ids[is_copy])
        learnt = learnt.followed_by(hashes[~is_copy], labels[~is_copy])
        learnt = LearntSamples(*(values[-_MOST_REMEMBERED:] for values in learnt))
    return np.concatenate(copies), learnt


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

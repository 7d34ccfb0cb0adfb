"""Telling samples that were copied with their labels from recurring inputs that were labelled independently.

A copied label agrees with itself even when it is wrong. A method that infers the noise from how well samples predict
each other would take such labels for exact, and fit the wrong ones too.
"""

import numpy as np
import pandas as pd

from earl_ray.protocol.stream import Stream
from earl_ray.samples.dataset import Samples
from earl_ray.samples.duplicates import group_samples, repeat_by_chance
from earl_ray.tables.schema import Schema
from earl_ray.trust.learnt_samples import LearntSamples

# The original of a sample that repeats one which an earlier model has learnt.
LEARNT_EARLIER = -1
# Labels count as copied if their agreement within the groups, beyond chance (Fleiss' kappa), is at least this.
# Independent labels of which a twentieth are wrong reach 0.9 at most.
_LEAST_AGREEMENT = 0.93


def find_originals(
    samples: Samples, stream: Stream, learnt: LearntSamples, schema: Schema, hashes: np.ndarray | None = None
) -> np.ndarray:
    """By sample id, the first sample of the stream that it is a copy of, or `LEARNT_EARLIER`, or else its own id.

    The `schema` is that of a table's samples, or empty. A caller that has the `hashes` of the tasks' samples, end to
    end, saves reading them again.
    """
    originals = np.arange(len(stream.labels))
    ids = np.concatenate([task.sample_ids for task in stream.tasks])
    if not len(ids):
        return originals
    hashes, labels = learnt.hashes_of(samples, ids) if hashes is None else hashes, stream.labels[ids]
    groups = group_samples(samples, ids, hashes, len(np.unique(labels)), schema)
    earlier_groups, earlier_labels = _repeated_earlier(samples, ids, hashes, groups, learnt)

    groups = pd.factorize(np.append(earlier_groups, groups))[0]
    disagreement = _disagreement(groups, np.append(earlier_labels, labels))
    is_repeated = np.bincount(groups) > 1
    shares = np.bincount(np.append(learnt.labels, labels)) / (len(learnt.labels) + len(labels))
    if not is_repeated.any() or disagreement[is_repeated].mean() > (1 - _LEAST_AGREEMENT) * (1 - shares @ shares):
        return originals
    firsts = np.append(np.full(len(earlier_groups), LEARNT_EARLIER), ids)[np.unique(groups, return_index=True)[1]]
    groups = groups[len(earlier_groups) :]
    # Labels that differ were not copied, so all of such a group count.
    originals[ids] = np.where(disagreement[groups] > 0, ids, firsts[groups])
    return originals


def _repeated_earlier(
    samples: Samples, ids: np.ndarray, hashes: np.ndarray, groups: np.ndarray, learnt: LearntSamples
) -> tuple[np.ndarray, np.ndarray]:
    """The groups and the labels of the learnt samples that these new ones repeat exactly, and not by chance."""
    distinct, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    places = pd.Index(distinct).get_indexer(pd.Index(learnt.hashes))
    earlier = np.flatnonzero(places >= 0)
    if len(earlier) and repeat_by_chance(samples, ids, counts[places[earlier]].sum() / (len(ids) * len(places))):
        earlier = earlier[:0]
    return groups[firsts[places[earlier]]], learnt.labels[earlier]


def _disagreement(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """By group, the share of its pairs of samples whose labels differ."""
    classes, sizes = labels.max() + 1, np.bincount(groups)
    cells, counts = np.unique(groups * classes + labels, return_counts=True)
    return (sizes**2 - np.bincount(cells // classes, counts**2)) / np.maximum(1, sizes * (sizes - 1))

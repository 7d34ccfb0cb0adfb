"""Predictions for training samples that were made without their labels, to calibrate a model on."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from earl_ray.learn.base import Learner
from earl_ray.learn.divergence import Diverged, finite
from earl_ray.protocol.stream import Stream
from earl_ray.samples.dataset import Samples
from earl_ray.tables.schema import Schema
from earl_ray.trust.copies import find_originals
from earl_ray.trust.learnt_samples import LearntSamples

# A second model that learns from the rest is nearly as good as the first.
_HELD_OUT_SHARE = 0.2


class Predictions(NamedTuple):
    """Logits for all classes, with the samples' noisy labels."""

    logits: np.ndarray
    labels: np.ndarray
    # False: the model has trained on these samples, so it is surer of them than it will be of others.
    are_held_out: bool = True


def held_out_predictions(
    learner: Learner,
    stream: Stream,
    samples: Samples,
    schema: Schema,
    train_anew: Callable[[Stream], Learner],
    enough: int,
    random: np.random.Generator,
) -> Predictions:
    """Up to `enough` of them: by leave-one-out if the learner can, or else by a second model from `train_anew`.

    If no sample can be spared, or that model diverges, those outside the buffer stand in, as they were never replayed.
    """
    ids = random.permutation(np.concatenate([task.sample_ids for task in stream.tasks]))
    some = np.sort(ids[:enough])
    # Where every task has all rows, a label is learnt even with one of its samples left out.
    if not stream.repeated_rows and (logits := learner.leave_one_out(some)) is not None:
        return Predictions(logits, stream.labels[some])

    # A sample is not held out while a copy of it is learnt.
    groups = stream.rows_of(ids)
    if learner.settings.has_own_data and not stream.repeated_rows:
        groups = find_originals(samples, stream, LearntSamples(), schema)[ids]
    # One sample of each class stays, so that the second model knows them all.
    must_stay = groups[np.unique(stream.labels[ids], return_index=True)[1]]
    spare = pd.unique(groups[~np.isin(groups, must_stay)])
    share = min(_HELD_OUT_SHARE, enough / len(ids))
    held = np.sort(ids[np.isin(groups, spare[: int(share * len(pd.unique(groups)))])])
    if len(held):
        with suppress(Diverged):
            return Predictions(_logits(train_anew(stream.without(held)), held), stream.labels[held])

    unreplayed = ids[~np.isin(ids, learner.buffer.ids)]
    some = np.sort((unreplayed if len(unreplayed) else ids)[:enough])
    return Predictions(_logits(learner, some), stream.labels[some], are_held_out=False)


def _logits(learner: Learner, ids: np.ndarray) -> np.ndarray:
    return finite(learner.bench.network.evaluate(learner.predictor, learner.bench.inputs, ids))

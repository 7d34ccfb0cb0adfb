"""What a model knows of its own reliability: its calibration, and what its training samples looked like."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from earl_ray.architecture.base import Architecture
from earl_ray.learn.base import Learner
from earl_ray.protocol.stream import Stream
from earl_ray.randomness import Source, generator
from earl_ray.samples.dataset import Samples
from earl_ray.samples.duplicates import group_samples
from earl_ray.samples.identity import sample_hashes
from earl_ray.trust.calibration import Calibration, fit_calibration, samples_to_calibrate
from earl_ray.trust.held_out import held_out_predictions
from earl_ray.trust.novelty import SAMPLES_TO_CLUSTER, Clusters, cluster


class Assessment(NamedTuple):
    """A model's calibration, and the clusters for its novelty. One of format 1 has neither until it is updated."""

    calibration: Calibration | None = None
    clusters: Clusters | None = None


def assess(
    architecture: Architecture,
    learner: Learner,
    stream: Stream,
    samples: Samples,
    train_anew: Callable[[Stream], Learner],
    earlier: Assessment,
    earlier_classes: np.ndarray,
) -> Assessment:
    """Calibrate and cluster after the learner has learnt this stream. The `earlier` arguments are from before that."""
    random = generator(learner.settings.seed, Source.AUDIT, stream.tasks[-1].index)
    ids = np.concatenate([task.sample_ids for task in stream.tasks])
    new_counts = np.bincount(stream.labels[ids], minlength=learner.bench.model.head.out_features)
    counts = new_counts.copy()
    if earlier.calibration:
        counts[: len(earlier.calibration.label_counts)] += earlier.calibration.label_counts
    elif len(ids):
        # Nothing is known of how common the earlier classes were.
        counts[earlier_classes] += round(new_counts[new_counts > 0].mean())
    if not len(ids):
        # All the samples were copies of earlier ones.
        no_logits, no_labels = np.zeros((0, len(counts))), stream.labels[ids]
        return Assessment(fit_calibration(no_logits, no_labels, counts, earlier.calibration), earlier.clusters)

    enough = samples_to_calibrate(len(counts), len(ids) if earlier.calibration else None)
    schema = architecture.sample_format.table
    predictions = held_out_predictions(learner, stream, samples, schema, train_anew, enough, random)
    has_all_classes = bool(new_counts[counts > 0].all())
    # The classes' plain frequencies would undo the samples' weights.
    may_reorder = has_all_classes and stream.weights is None
    calibration = fit_calibration(
        predictions.logits, predictions.labels, counts, earlier.calibration, may_reorder=may_reorder
    )
    if calibration:
        calibration.is_held_out = predictions.are_held_out
    return Assessment(calibration, _clusters(architecture, learner, stream, samples, earlier.clusters, random))


def _clusters(
    architecture: Architecture,
    learner: Learner,
    stream: Stream,
    samples: Samples,
    earlier: Clusters | None,
    random: np.random.Generator,
) -> Clusters | None:
    inputs, depth = learner.bench.inputs, architecture.novelty_depth
    if depth == "features" and not architecture.settings.has_fixed_features:
        # The earlier centres are of features that have since changed.
        earlier = None
    some = random.permutation(np.concatenate([task.sample_ids for task in stream.tasks]))[:SAMPLES_TO_CLUSTER]
    # Without earlier centres, the buffer stands for the earlier samples.
    some = np.sort(some) if earlier else np.union1d(some, learner.buffer.ids)
    if architecture.settings.has_own_data:
        # The mean of a sample's repeats would be that sample.
        classes, schema = len(np.unique(stream.labels[some])), architecture.sample_format.table
        groups = group_samples(samples, some, sample_hashes(samples, some), classes, schema)
        some = some[np.sort(np.unique(groups, return_index=True)[1])]
    network = learner.bench.network
    if depth == "features":
        vectors = network.evaluate(learner.predictor.features, inputs, some)
    else:
        with torch.no_grad():
            vectors = inputs.apply(nn.Identity() if depth == "stored" else inputs.prepare, some, network.chunk)
    return cluster(
        architecture.novelty_vectors(torch.from_numpy(vectors)), architecture.novelty_categories, earlier, random
    )

"""Fitting a Gaussian head to the features of a task's samples."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from earl_ray.backbones.gaussians import GaussianClassifier
from earl_ray.learn.batches import chunks
from earl_ray.learn.bench import Bench
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.protocol.stream import Task

# Samples whose features are held at once.
FEATURES_AT_ONCE = 2048


class GaussianFitter:
    """Feeds the `head` of a method whose predictor is a `GaussianClassifier`."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        assert isinstance(bench.predictor, GaussianClassifier)
        self.head = bench.predictor.gaussians
        self.features_learn: bool = any(each.requires_grad for each in bench.model.features.parameters())

    def add_task(self, task: Task) -> None:
        """Add all the task's samples to the class means and the shared covariance."""
        for label, _, features in self.by_class(task):
            self.head.add(label, features)

    def by_class(self, task: Task) -> Iterator[tuple[int, np.ndarray, torch.Tensor]]:
        """A label, and the ids and current features of some of its samples, until all have come."""
        labels = self._bench.labels[task.sample_ids]
        for label in np.unique(labels).tolist():
            for ids in chunks(task.sample_ids[labels == label], FEATURES_AT_ONCE):
                yield label, ids, self.embed(self._bench.model.features, ids)

    def embed(self, backbone: nn.Module, ids: np.ndarray) -> torch.Tensor:
        """A backbone's features of these samples, on the device and in the head's precision."""
        features = finite(self._bench.network.evaluate(backbone, self._bench.inputs, ids))
        return upload(features, self._bench.device).to(self.head.means.dtype)

"""Streaming LDA (Hayes and Kanan, 2020): class means and one covariance, on features that no longer change."""

from collections.abc import Iterator

import numpy as np
import torch

from earl_ray.backbones.gaussians import GaussianClassifier
from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.loop import Loop

_CHUNK = 2048


class Slda(Loop):
    """A backbone that can learn does so on the first task only."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.predictor = classifier = GaussianClassifier(bench.model, self.settings.shape_rank or 0)
        self.gaussians = classifier.gaussians
        self.features_learn = any(each.requires_grad for each in bench.model.features.parameters())

    def tensors(self) -> list[torch.Tensor]:
        return [*super().tensors(), *self.gaussians.buffers()]

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        if self.features_learn and not self.gaussians.counts.any():
            return super().run_epoch(task, index, random)
        return Epoch(task.index, index)

    def end_task(self, task: Task, random: Random) -> None:
        self.add_to_gaussians(task)
        self.gaussians.fit(self.settings.shrinkage or 0)

    def add_to_gaussians(self, task: Task) -> None:
        for label, _, features in self.by_class(task):
            self.gaussians.add(label, features)

    def by_class(self, task: Task) -> Iterator[tuple[int, np.ndarray, torch.Tensor]]:
        """A label, and the ids and features of some of its samples."""
        labels = self.bench.labels[task.sample_ids]
        for label in np.unique(labels).tolist():
            for ids in in_chunks(task.sample_ids[labels == label]):
                yield label, ids, self.embed(self.bench.model.features, ids)

    def embed(self, features: torch.nn.Module, ids: np.ndarray) -> torch.Tensor:
        values = finite(self.bench.network.evaluate(features, self.bench.inputs, ids))
        return upload(values, self.bench.device).to(self.gaussians.means.dtype)


def in_chunks(ids: np.ndarray) -> list[np.ndarray]:
    return [ids[start : start + _CHUNK] for start in range(0, len(ids), _CHUNK)]

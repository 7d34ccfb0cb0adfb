"""SLCA's classifier alignment (Zhang et al., 2023): the head is retrained on Gaussians fitted to each class."""

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.data.stream import Task
from earl_ray.learn.base import TaskPart
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.optimizers import cosine_decay


def normalised_loss(
    logits: torch.Tensor, targets: torch.Tensor, tasks: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Cross-entropy after dividing by the mean, over the tasks, of the norm of each task's logits."""
    norms = (logits.square() @ F.one_hot(tasks).to(logits) + 1e-14).sqrt().mean(1, keepdim=True)
    return F.cross_entropy(logits / norms / temperature, targets)


class Alignment(TaskPart):
    def __init__(self, bench: Bench) -> None:
        self._bench, head = bench, bench.model.head
        classes, width = head.weight.shape
        self._means, self._factors = torch.zeros(classes, width), torch.zeros(classes, width, width)
        self._task_of = torch.full((classes,), -1)
        # The aligned head is for testing only. The next task goes on from the one that training left.
        self._trained_head = [each.detach().clone() for each in head.parameters()]

    def tensors(self) -> list[torch.Tensor]:
        return [self._means, self._factors, self._task_of, *self._trained_head]

    def begin_task(self, task: Task, random: Random) -> None:
        for weights, trained in zip(self._bench.model.head.parameters(), self._trained_head, strict=True):
            weights.detach().copy_(trained)

    def end_task(self, task: Task, random: Random) -> None:
        bench = self._bench
        for weights, trained in zip(bench.model.head.parameters(), self._trained_head, strict=True):
            # Without replay only the task's own outputs learn, and weight decay must not wear the others down.
            rows = slice(None) if bench.buffer.capacity else task.classes
            trained[rows] = weights.detach()[rows]
            weights.detach().copy_(trained)
        labels, held = bench.labels[task.sample_ids], bench.labels[bench.buffer.ids]
        # The features have drifted, and aligning on stale means would undo what replay has kept.
        for label in np.setdiff1d(held, labels):
            self._means[label] = self._features(bench.buffer.ids[held == label]).mean(0)
        for label in np.unique(labels):
            features = self._features(task.sample_ids[labels == label])
            covariance = features.T.cov(correction=min(1, len(features) - 1)) + 1e-4 * torch.eye(features.shape[1])
            self._means[label], self._factors[label] = features.mean(0), torch.linalg.cholesky(covariance)
            self._task_of[label] = task.index
        if len(self._task_of[self._task_of >= 0].unique()) > 1:
            self._align(task.index, random)

    def _features(self, ids: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(finite(self._bench.network.embed(self._bench.inputs, ids))).double()

    def _align(self, last_task: int, random: Random) -> None:
        bench, settings, head = self._bench, self._bench.settings, self._bench.model.head
        known, epochs, count = (
            (self._task_of >= 0).nonzero()[:, 0],
            settings.slca_epochs or 0,
            settings.slca_samples or 1,
        )
        # Older means are shrunk by up to a tenth, against the drift of the features.
        means = self._means[known] * (0.9 + 0.1 * (self._task_of[known, None] + 1) / (last_task + 1))
        tasks, columns = self._task_of[known].unique(return_inverse=True)[1].to(bench.device), known.to(bench.device)
        descent = bench.descent(head.parameters(), optimizer="sgd", momentum=0.9)
        for epoch in range(epochs):
            descent.optimizer.lr = settings.lr * cosine_decay(epoch, epochs)
            noise = torch.from_numpy(random.standard_normal((len(known), count, means.shape[1]), np.float32))
            features = (means[:, None] + noise.to(means) @ self._factors[known].mT).flatten(0, 1).to(bench.device)
            for rows in bench.batches(np.arange(len(features)), count, random):
                batch = upload(rows, bench.device)
                logits = bench.network.forward(head, features[batch])[:, columns]
                descent.step(normalised_loss(logits, batch // count, tasks, settings.slca_temperature or 1))

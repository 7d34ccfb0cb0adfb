"""SLCA's classifier alignment: the head is retrained on features drawn from a Gaussian for each class."""

import numpy as np
import torch
import torch.nn.functional as F
from torch.optim.lr_scheduler import LambdaLR

from earl_ray.learn.base import TaskPart
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.schedules import cosine_decay
from earl_ray.learn.state import Stateful
from earl_ray.methods.slca import SlcaSettings
from earl_ray.protocol.stream import Task

# These are the authors' values.
# Added to each variance, so that a class with fewer samples than features has a Cholesky factor.
_VARIANCE_FLOOR = 1e-4
# The oldest class means are shrunk by nearly this share, against the drift of the features.
_MEAN_DECAY = 0.1
_MOMENTUM = 0.9
# In place of a task's number, for a class that has had no sample yet.
_NO_TASK = -1


class Alignment(TaskPart):
    """The aligned head is for testing only. The next task goes on from the head that training left."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._own = bench.settings.of(SlcaSettings)
        classes, width = bench.model.head.weight.shape
        self._means = torch.zeros(classes, width)
        self._cholesky_factors = torch.zeros(classes, width, width)
        self._task_of_class = torch.full((classes,), _NO_TASK)
        self._trained_head = [each.detach().clone() for each in bench.model.head.parameters()]

    def tensors(self) -> dict[str, Stateful]:
        return {
            "means": self._means,
            "cholesky_factors": self._cholesky_factors,
            "task_of_class": self._task_of_class,
            "trained_head": self._trained_head,
        }

    def begin_task(self, task: Task, random: Random) -> None:
        for weights, trained in zip(self._bench.model.head.parameters(), self._trained_head, strict=True):
            weights.detach().copy_(trained)

    def end_task(self, task: Task, random: Random) -> None:
        bench = self._bench
        # Without replay only the task's own outputs learn, and weight decay must not wear the others down.
        rows = slice(None) if bench.buffer.capacity else task.classes
        for weights, trained in zip(bench.model.head.parameters(), self._trained_head, strict=True):
            trained[rows] = weights.detach()[rows]
            weights.detach().copy_(trained)
        self._fit_gaussians(task)
        if len(self._task_of_class[self._task_of_class != _NO_TASK].unique()) > 1:
            self._align(task.index, random)

    def _fit_gaussians(self, task: Task) -> None:
        bench = self._bench
        labels, held_labels = bench.labels[task.sample_ids], bench.labels[bench.buffer.ids]
        # The few samples of a minor class must not replace a Gaussian that it has.
        has_gaussian = (self._task_of_class != _NO_TASK).numpy()
        fitted = np.setdiff1d(labels, task.minor_classes[has_gaussian[task.minor_classes]])
        # The features have drifted, and aligning on stale means would undo what replay has kept.
        for label in np.setdiff1d(held_labels, fitted):
            self._means[label] = self._features(bench.buffer.ids[held_labels == label]).mean(0)
        for label in fitted:
            features = self._features(task.sample_ids[labels == label])
            covariance = features.T.cov(correction=min(1, len(features) - 1))
            floor = _VARIANCE_FLOOR * torch.eye(features.shape[1])
            self._means[label] = features.mean(0)
            self._cholesky_factors[label] = torch.linalg.cholesky(covariance + floor)
            self._task_of_class[label] = task.index

    def _features(self, ids: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(finite(self._bench.network.embed(self._bench.inputs, ids))).double()

    def _align(self, last_task: int, random: Random) -> None:
        bench, own, head = self._bench, self._own, self._bench.model.head
        known = (self._task_of_class != _NO_TASK).nonzero()[:, 0]
        tasks = self._task_of_class[known]
        means = self._means[known] * (1 - _MEAN_DECAY + _MEAN_DECAY * (tasks[:, None] + 1) / (last_task + 1))
        columns = known.to(bench.device)
        task_of_column = tasks.unique(return_inverse=True)[1].to(bench.device)

        optimizer = bench.optimizer(head.parameters(), optimizer="sgd", momentum=_MOMENTUM)
        scheduler = LambdaLR(optimizer, lambda epoch: cosine_decay(epoch, own.slca_epochs))
        for _ in range(own.slca_epochs):
            noise = torch.from_numpy(random.standard_normal((len(known), own.slca_samples, means.shape[1]), np.float32))
            drawn = means[:, None] + noise.to(means) @ self._cholesky_factors[known].mT
            features = drawn.flatten(0, 1).to(bench.device)
            for rows in bench.batches(np.arange(len(features)), own.slca_samples, random):
                batch = upload(rows, bench.device)
                logits = bench.network.forward(head, features[batch])[:, columns]
                targets = batch // own.slca_samples
                bench.minimise(normalised_loss(logits, targets, task_of_column, own.slca_temperature), optimizer)
            scheduler.step()


def normalised_loss(
    logits: torch.Tensor, targets: torch.Tensor, tasks: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Cross-entropy after dividing by the mean, over the tasks, of the norm of each task's logits.

    `tasks` gives each column's task, numbered from 0.
    """
    # The small constant keeps the square root differentiable at 0.
    norms = (logits.square() @ F.one_hot(tasks).to(logits) + 1e-14).sqrt()
    return F.cross_entropy(logits / norms.mean(1, keepdim=True) / temperature, targets)

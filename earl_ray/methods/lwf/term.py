"""LwF's distillation, and the warm-up of the new classes' outputs."""

import numpy as np
import torch

from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.dense import DenseStack, cross_entropy_and_gradient
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.methods.lwf import LwfSettings
from earl_ray.parts.distillation import Distillation
from earl_ray.protocol.stream import Task


class LearningWithoutForgetting(Distillation):
    """Before a later task, only the head's rows for its new classes train, by SGD for as many epochs as the task."""

    def __init__(self, bench: Bench) -> None:
        own = bench.settings.of(LwfSettings)
        super().__init__(bench, own.lwf_alpha, own.lwf_temperature)

    def begin_task(self, task: Task, random: Random) -> None:
        bench = self.bench
        new_classes = np.setdiff1d(task.classes, bench.old_classes)
        ids = task.sample_ids[np.isin(bench.labels[task.sample_ids], new_classes)]
        if not (len(bench.old_classes) and len(ids)):
            return
        features, labels = finite(bench.network.embed(bench.inputs, ids)), bench.labels[ids]
        mask = torch.full_like(bench.model.head.bias, -torch.inf).index_fill_(0, upload(new_classes, bench.device), 0)
        head = DenseStack([bench.model.head])
        for _ in range(task.epochs):
            for rows in bench.batches(np.arange(len(ids)), bench.settings.batch_size, random):
                activations = head.forward(upload(features[rows], bench.device))
                _, gradient = cross_entropy_and_gradient(activations[-1] + mask, upload(labels[rows], bench.device))
                head.descend(activations, gradient, bench.settings.lr)

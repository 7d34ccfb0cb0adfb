"""Predicting the class whose mean is nearest to a sample's features, by the angle between them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.learn.base import TaskPart
from earl_ray.learn.batches import chunks
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.parts.gaussian_head import FEATURES_AT_ONCE
from earl_ray.protocol.stream import Task
from earl_ray.settings.trial import Settings

# A logit is the cosine times this. It changes no prediction, and gives the logits about the range of a trained head's.
_LOGITS_PER_COSINE = 16
# Stands in for the cosine of a class that has no sample. It is below any real one.
_NO_COSINE = -2


class MeansHead(nn.Module):
    """Keeps the sum of each class's features, each scaled to length 1. Only the direction of a sum matters."""

    sums: torch.Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(classes, width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        cosines = F.linear(F.normalize(features), F.normalize(self.sums))
        return _LOGITS_PER_COSINE * torch.where((self.sums != 0).any(1), cosines, _NO_COSINE)


class NearestMeanClassifier(Classifier):
    """A model's own features under a `MeansHead`. It keeps the head that trains, for the next task."""

    def __init__(self, model: Classifier, settings: Settings) -> None:
        nn.Module.__init__(self)
        self.features = model.features
        self.trained_head = model.head
        head = MeansHead(model.head.in_features, model.head.out_features)
        self.head = head.to(model.head.weight.device)  # type: ignore[assignment]


def class_sums(bench: Bench) -> torch.Tensor:
    """The live sums of the bench's `NearestMeanClassifier`."""
    return bench.predictor.head.get_buffer("sums")


def add_to_means(bench: Bench, ids: np.ndarray) -> None:
    """Add the current features of these samples to the means of their labels."""
    sums = class_sums(bench)
    for some in chunks(ids, FEATURES_AT_ONCE):
        # On the host, because a GPU adds rows in no fixed order and the workers must agree.
        features = F.normalize(torch.from_numpy(finite(bench.network.embed(bench.inputs, some))))
        added = features.new_zeros(sums.shape).index_add_(0, torch.from_numpy(bench.labels[some]), features)
        sums.add_(upload(added.numpy(), bench.device))


class BufferMeans(TaskPart):
    """`predict_by: buffer_means`. The features change, so the means are taken anew before each test."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    def before_test(self) -> None:
        class_sums(self._bench).zero_()
        add_to_means(self._bench, self._bench.buffer.ids)

    def end_task(self, task: Task, random: Random) -> None:
        self.before_test()

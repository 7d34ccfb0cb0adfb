"""iCaRL's loss: the mean of a binary cross-entropy for each class seen so far.

The target of a new class comes from the label, and that of an old class from the previous model.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.bench import Bench
from earl_ray.learn.inputs import upload
from earl_ray.parts.distillation import Distillation
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Draws


class OneAgainstRest:
    """The new classes' part, as a stream loss. A mask holds each class's weight in the mean."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    def masks(self, is_hidden: np.ndarray, device: torch.device) -> Sequence[torch.Tensor]:
        """See `MaskedCrossEntropy`."""
        weights = upload(~is_hidden, device).to(self._bench.model.head.weight.dtype)
        return (weights / len(self._bench.classes)).unbind()

    def __call__(self, logits: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return _losses(logits, _one_hot(logits, labels), mask)

    def with_gradient(
        self, logits: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor, shortfall: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """See `MaskedCrossEntropy`."""
        targets = _one_hot(logits, labels)
        errors = logits.sigmoid().sub_(targets).mul_(mask)
        return _losses(logits, targets, mask), errors.div_(logits.shape[0] + shortfall)


class SigmoidDistillation(Distillation):
    """The old classes' part."""

    def before_epoch(self, task: Task, random: Draws) -> None:
        # An update may bring more samples of an old class, whose targets then come from the labels.
        self.classes = upload(np.setdiff1d(self.bench.old_classes, task.classes), self.bench.device)
        self.weight = 1 / max(1, len(self.bench.classes))

    def probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.sigmoid()

    def cross_entropy(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)


def _one_hot(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(logits).scatter_(1, labels.unsqueeze(1), 1.0)


def _losses(logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mv(weights)

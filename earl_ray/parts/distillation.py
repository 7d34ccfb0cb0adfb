"""Keeping the outputs for the old classes near those of the previous task's model."""

import torch
import torch.nn.functional as F

from earl_ray.learn.bench import Bench
from earl_ray.learn.inputs import upload
from earl_ray.learn.terms import LossTerm, TrainingStep
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Draws


class Distillation(LossTerm):
    """`weight` times the cross-entropy between the two softmaxes over the old classes, at a temperature."""

    needs_previous_model = True

    def __init__(self, bench: Bench, weight: float = 1.0, temperature: float = 1.0) -> None:
        self.bench = bench
        self.weight = weight
        self.temperature = temperature

    def before_epoch(self, task: Task, random: Draws) -> None:
        # The classes whose outputs are distilled.
        self.classes = upload(self.bench.old_classes, self.bench.device)

    def previous_logits(self, step: TrainingStep) -> torch.Tensor:
        """The previous model's outputs for all classes."""
        assert step.previous_model is not None
        return self.bench.network.forward(step.previous_model, step.inputs)

    def probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        """From the softened logits of the old classes."""
        return logits.softmax(1)

    def cross_entropy(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The mean over the batch. Its gradient by a sample's logits is their `probabilities` less the targets."""
        return F.cross_entropy(logits, targets)

    def loss(self, step: TrainingStep) -> torch.Tensor | float:
        if step.previous_model is None:
            return 0.0
        return self.weight * self.cross_entropy(self._softened(step.logits), self._targets(step))

    def add_logit_gradient(self, step: TrainingStep, gradient: torch.Tensor) -> None:
        if step.previous_model is not None:
            errors = self.probabilities(self._softened(step.logits)).sub_(self._targets(step))
            gradient.index_add_(1, self.classes, errors, alpha=self.weight / (self.temperature * len(errors)))

    def _targets(self, step: TrainingStep) -> torch.Tensor:
        return self.probabilities(self._softened(self.previous_logits(step)))

    def _softened(self, logits: torch.Tensor) -> torch.Tensor:
        of_old_classes = logits.index_select(1, self.classes)
        return of_old_classes if self.temperature == 1 else of_old_classes / self.temperature

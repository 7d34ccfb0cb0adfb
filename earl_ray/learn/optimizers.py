"""Optimisers whose state is allocated at the start, so that it can be restored in place.

torch.optim's classes create state on the first step, and their wrappers cost more than a small model's update.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import torch
from torch.optim.adam import adam

from earl_ray.spec.settings import Settings

# A classifier's last parameters are the weight and the bias of its head.
_HEAD_TENSORS = 2


class Optimizer(Protocol):
    state: list[torch.Tensor]
    lr: float

    def step(self, gradients: Sequence[torch.Tensor]) -> None: ...


def cosine_decay(epoch: int, epochs: int) -> float:
    """The share of the learning rate that is left, from 1 down to 0."""
    return (1 + math.cos(math.pi * epoch / epochs)) / 2


def build_optimizer(parameters: Sequence[torch.Tensor], settings: Settings) -> Optimizer:
    # Detached aliases can be updated in place without switching autograd off for every step.
    weights = [parameter.detach() for parameter in parameters]
    if settings.clip_norm:
        return Clipped(build_optimizer(weights, replace(settings, clip_norm=None)), settings.clip_norm)
    if settings.slca_backbone_rate is not None and len(weights) > _HEAD_TENSORS:
        return SlowBackbone(weights, settings)
    return (Sgd if settings.optimizer == "sgd" else Adam)(weights, settings)


class Clipped:
    def __init__(self, inner: Optimizer, largest_norm: float) -> None:
        self._inner, self._largest_norm = inner, largest_norm
        self.state, self.lr = inner.state, inner.lr

    def step(self, gradients: Sequence[torch.Tensor]) -> None:
        norm = torch.stack(torch._foreach_norm(tuple(gradients))).norm()
        self._inner.lr = self.lr
        self._inner.step(torch._foreach_mul(tuple(gradients), (self._largest_norm / norm).clamp(max=1)))


class SlowBackbone:
    """SLCA's two learning rates."""

    def __init__(self, weights: list[torch.Tensor], settings: Settings) -> None:
        self.lr, self._rate = settings.lr, settings.slca_backbone_rate or 0
        kind = Sgd if settings.optimizer == "sgd" else Adam
        self._backbone, self._head = kind(weights[:-_HEAD_TENSORS], settings), kind(weights[-_HEAD_TENSORS:], settings)
        self.state = [*self._backbone.state, *self._head.state]

    def step(self, gradients: Sequence[torch.Tensor]) -> None:
        self._backbone.lr, self._head.lr = self._rate * self.lr, self.lr
        self._backbone.step(gradients[:-_HEAD_TENSORS])
        self._head.step(gradients[-_HEAD_TENSORS:])


class Sgd:
    def __init__(self, weights: list[torch.Tensor], settings: Settings) -> None:
        self._weights, self._settings, self.lr = weights, settings, settings.lr
        self.state = [torch.zeros_like(weight) for weight in weights] if settings.momentum else []

    def step(self, gradients: Sequence[torch.Tensor]) -> None:
        settings, direction = self._settings, tuple(gradients)
        if settings.weight_decay:
            direction = torch._foreach_add(direction, self._weights, alpha=settings.weight_decay)
        if settings.momentum:
            torch._foreach_mul_(self.state, settings.momentum)
            torch._foreach_add_(self.state, direction)
            direction = tuple(self.state)
        torch._foreach_add_(self._weights, direction, alpha=-self.lr)


class Adam:
    def __init__(self, weights: list[torch.Tensor], settings: Settings) -> None:
        self._weights, self._settings, self.lr = weights, settings, settings.lr
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]
        self._steps = [weight.new_zeros(()) for weight in weights]
        self.state = [*self._means, *self._squares, *self._steps]

    def step(self, gradients: Sequence[torch.Tensor]) -> None:
        # The fused kernel walks raw memory, so each gradient needs the layout of its weight.
        aligned = [
            gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
            for gradient, weight in zip(gradients, self._weights, strict=True)
        ]
        adam(
            self._weights,
            aligned,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            decoupled_weight_decay=self._settings.optimizer == "adamw",
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=self._settings.weight_decay,
            eps=1e-8,
            maximize=False,
        )

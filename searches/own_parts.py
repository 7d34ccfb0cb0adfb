"""Your own dataset, losses and backbone. Each keyword-only parameter with a type and a default is a setting."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import earl_ray
from earl_ray.learn.terms import TrainingStep


def waves(*, length: int = 32) -> list[tuple[np.ndarray, np.ndarray]]:
    """A training set and a test set of made-up signals. The class is the frequency, and the phase varies."""
    random = np.random.default_rng(0)
    labels = random.integers(10, size=2000)
    phases = random.uniform(0, np.pi / 2, size=(2000, 1))
    signals = np.sin(2 * np.pi * np.outer(labels + 1, np.arange(length) / length) + phases)
    signals += random.normal(0, 0.5, signals.shape)
    return [(signals[:1500], labels[:1500]), (signals[1500:], labels[1500:])]


def generalised_cross_entropy(logits: torch.Tensor, labels: torch.Tensor, *, q: float = 0.7) -> torch.Tensor:
    """A loss for each sample (Zhang and Sabuncu, 2018). Near q = 0 it is cross-entropy, and at 1 the absolute error."""
    log_probabilities = logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
    return (1 - (q * log_probabilities).exp()) / q


def distil(step: TrainingStep, *, distil_weight: float = 0.1) -> torch.Tensor | float:
    """One number for the whole step: how far the old classes' logits are from those of the previous task's model."""
    if step.previous_model is None:
        return 0
    old = step.previous_model(step.inputs)[:, step.old_classes]
    return distil_weight * F.mse_loss(step.logits[:, step.old_classes], old)


def one_hidden_layer(shape: tuple[int, ...], *, width: int = 64) -> nn.Module:
    """From inputs of this shape to features. earl_ray adds the head."""
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.BatchNorm1d(width), nn.ReLU())


robust_earl = earl_ray.recipe("earl", stream_loss=generalised_cross_entropy, extra_loss=distil)

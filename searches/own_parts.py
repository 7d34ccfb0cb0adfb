"""A loss and a backbone of your own. Each keyword-only parameter with a type and a default is a setting."""

import math

import torch
from torch import nn

import earl_ray


def generalised_cross_entropy(logits: torch.Tensor, labels: torch.Tensor, *, q: float = 0.7) -> torch.Tensor:
    """A loss for each sample (Zhang and Sabuncu, 2018). Near q = 0 it is cross-entropy, and at 1 the absolute error."""
    log_probabilities = logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
    return (1 - (q * log_probabilities).exp()) / q


def one_hidden_layer(shape: tuple[int, ...], *, width: int = 64) -> nn.Module:
    """From inputs of this shape to features. earl_ray adds the head."""
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.BatchNorm1d(width), nn.ReLU())


robust_earl = earl_ray.recipe("earl", stream_loss=generalised_cross_entropy)

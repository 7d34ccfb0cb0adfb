"""Contrastive losses. Embeddings hold a first view of each sample and then, in the same order, a second."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones import Classifier, seeded
from earl_ray.learn.bench import Bench, Random


def with_projector(bench: Bench, model: Classifier, outputs: int, random: Random) -> nn.Sequential:
    """The model's own features, under a new two-layer projector."""
    width = model.head.in_features
    with seeded(int(random.integers(2**63))):
        projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))
    return nn.Sequential(model.features, projector.to(bench.device))


def two_views(bench: Bench, ids: np.ndarray, random: Random) -> torch.Tensor:
    return bench.strong_view(np.tile(ids, 2), random)


def log_relations(embeddings: torch.Tensor, temperature: float) -> torch.Tensor:
    """For each embedding, the log softmax of its similarities to all the others. The diagonal is 0."""
    unit, is_self = F.normalize(embeddings), torch.eye(len(embeddings), dtype=torch.bool, device=embeddings.device)
    return (unit @ unit.T / temperature).masked_fill(is_self, -torch.inf).log_softmax(1).masked_fill(is_self, 0)


def simclr_loss(embeddings: torch.Tensor, temperature: float) -> torch.Tensor:
    return -log_relations(embeddings, temperature).roll(len(embeddings) // 2, 1).diagonal().mean()


def asymmetric_supcon_loss(
    embeddings: torch.Tensor, labels: torch.Tensor, is_anchor: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Anchors are drawn to all others with their label. The rest serve only as negatives, and add 0 to the mean."""
    labels = labels.repeat(2)
    positives = (labels[:, None] == labels).sum(1) - 1
    pull = (log_relations(embeddings, temperature) * (labels[:, None] == labels)).sum(1) / positives
    return -(pull * is_anchor.repeat(2)).mean()


def relation_distillation(
    embeddings: torch.Tensor, past: torch.Tensor, temperature: float, past_temperature: float
) -> torch.Tensor:
    return -(log_relations(past, past_temperature).exp() * log_relations(embeddings, temperature)).sum(1).mean()

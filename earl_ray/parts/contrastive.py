"""Contrastive losses. Embeddings hold a first view of each sample and then, in the same order, a second."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones import Classifier, seeded
from earl_ray.learn.bench import Bench, Random

# How many augmented views each sample has in a batch.
_VIEWS = 2


def with_projector(bench: Bench, model: Classifier, outputs: int, random: Random) -> nn.Sequential:
    """The model's own features, under a new two-layer projector that gives embeddings of this length."""
    width = model.head.in_features
    with seeded(int(random.integers(2**63))):
        projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))
    return nn.Sequential(model.features, projector.to(bench.device))


def two_views(bench: Bench, ids: np.ndarray, random: Random) -> torch.Tensor:
    """A strongly augmented view of each of these samples, and then a second of each."""
    return bench.strong_view(np.tile(ids, _VIEWS), random)


def log_relations(embeddings: torch.Tensor, temperature: float) -> torch.Tensor:
    """For each embedding, the log softmax of its cosine similarities to all the others. The diagonal is 0."""
    unit = F.normalize(embeddings)
    similarities = unit @ unit.T / temperature
    is_self = torch.eye(len(embeddings), dtype=torch.bool, device=embeddings.device)
    among_others = similarities.masked_fill(is_self, -torch.inf).log_softmax(1)
    return among_others.masked_fill(is_self, 0)


def simclr_loss(embeddings: torch.Tensor, temperature: float) -> torch.Tensor:
    """SimCLR's loss (Chen et al., 2020): each view is to pick out its sample's other view among all the rest."""
    samples = len(embeddings) // _VIEWS
    # A view's partner is half a batch away, so this shift puts it on the diagonal.
    to_partners = log_relations(embeddings, temperature).roll(samples, 1).diagonal()
    return -to_partners.mean()


def asymmetric_supcon_loss(
    embeddings: torch.Tensor, labels: torch.Tensor, is_anchor: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Co2L's supervised contrastive loss. `labels` and `is_anchor` have one value for each sample.

    Anchors are drawn to all other views with their label. The rest serve only as negatives, and add 0 to the mean.
    """
    view_labels = labels.repeat(_VIEWS)
    has_same_label = view_labels[:, None] == view_labels
    # A view is not its own positive.
    positives = has_same_label.sum(1) - 1
    to_positives = (log_relations(embeddings, temperature) * has_same_label).sum(1) / positives
    return -(to_positives * is_anchor.repeat(_VIEWS)).mean()


def relation_distillation(
    embeddings: torch.Tensor, past: torch.Tensor, temperature: float, past_temperature: float
) -> torch.Tensor:
    """Co2L's distillation: the cross-entropy of the views' similarities, against those under the `past` model."""
    targets = log_relations(past, past_temperature).exp()
    return -(targets * log_relations(embeddings, temperature)).sum(1).mean()

"""EARL with a noise-robust stream loss, and an eviction that always drops the likeliest wrong label."""

import numpy as np
import torch

import earl_ray


def generalised_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """One loss for each sample. The labels are the noisy ones."""
    share_of_label = logits.softmax(1).gather(1, labels[:, None])[:, 0]
    return (1 - share_of_label.clamp(min=1e-7) ** 0.5) / 0.5


def evict_from_the_largest_task(buffer, task: int, random: np.random.Generator) -> int:
    """The slot to free. `buffer.tasks` and `buffer.scores` hold each entry's task and latest loss."""
    slots = np.flatnonzero(buffer.tasks == np.bincount(buffer.tasks).argmax())
    return slots[buffer.scores[slots].argmax()]


robust_earl = earl_ray.recipe("earl", stream_loss=generalised_cross_entropy, evict=evict_from_the_largest_task)

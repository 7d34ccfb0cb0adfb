"""The losses: on the stream, and on what is replayed."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.spec.recipes import Recipe
from earl_ray.spec.settings import Settings


def cross_entropy_and_gradient(
    logits: torch.Tensor, labels: torch.Tensor, shortfall: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each sample's loss, and the gradient of their mean by the logits."""
    log_shares, rows = logits.log_softmax(1), labels.unsqueeze(1)
    losses = F.nll_loss(log_shares, labels, reduction="none")
    return losses, log_shares.exp_().scatter_(1, rows, -1.0, reduce="add").div_(logits.shape[0] + shortfall)


def ace_masks(labels: np.ndarray, batch_size: int, seen: np.ndarray) -> np.ndarray:
    """ER-ACE's mask for each batch of an epoch, to add to the logits.

    It hides the classes that were seen before, in `seen` or in an earlier batch, and are absent from this one.
    """
    batch_of = np.arange(len(labels)) // batch_size
    present = np.zeros((-(-len(labels) // batch_size), len(seen)), bool)
    present[batch_of, labels] = True
    hidden = (seen | np.logical_or.accumulate(present)) & ~present
    return np.where(hidden, np.float32(-np.inf), np.float32(0))


def task_masks(shape: tuple[int, ...], classes: np.ndarray) -> np.ndarray:
    """For a method without a buffer: they hide all but the task's own classes."""
    masks = np.full(shape, -np.inf, np.float32)
    masks[:, classes] = 0
    return masks


class Replay(Protocol):
    batches: ClassVar[int]

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        """The replay loss on `batches` batches of equal size, laid end to end."""

    def gradient(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        """That loss's gradient by the logits, for networks that are trained without autograd."""

    def scores(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        """The replay loss of each buffer entry."""

    def entry_score(self, stream_loss: float) -> float:
        """The score that a sample enters with, and keeps until the buffer is rescored."""


class LabelReplay:
    """Cross-entropy over the whole head."""

    batches: ClassVar[int] = 1

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        return F.cross_entropy(logits, labels)

    def gradient(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        return cross_entropy_and_gradient(logits, labels)[1]

    def scores(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        return F.cross_entropy(logits, labels, reduction="none")

    def entry_score(self, stream_loss: float) -> float:
        return stream_loss


@dataclass(frozen=True)
class LogitReplay:
    """DER++: match the stored logits on one batch, and the labels on another."""

    logit_weight: float
    label_weight: float
    batches: ClassVar[int] = 2

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        half = logits.shape[0] // 2
        distillation = F.mse_loss(logits[:half], stored[:half])
        return self.logit_weight * distillation + self.label_weight * F.cross_entropy(logits[half:], labels[half:])

    def gradient(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        half = logits.shape[0] // 2
        distillation = (logits[:half] - stored[:half]).mul_(2 * self.logit_weight / (half * logits.shape[1]))
        by_labels = cross_entropy_and_gradient(logits[half:], labels[half:])[1]
        return torch.cat([distillation, by_labels.mul_(self.label_weight)])

    def scores(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        distillation = (logits - stored).square().mean(1)
        return self.logit_weight * distillation + self.label_weight * F.cross_entropy(logits, labels, reduction="none")

    def entry_score(self, stream_loss: float) -> float:
        # Its logits come from the same step as its loss, so there is nothing to distil.
        return self.label_weight * stream_loss


def build_replay(settings: Settings, recipe: Recipe) -> Replay | None:
    match recipe.replay if settings.buffer_size else None:
        case "labels":
            return LabelReplay()
        case "logits":
            return LogitReplay(settings.derpp_alpha or 0, settings.derpp_beta or 0)
    return None

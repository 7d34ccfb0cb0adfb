"""DER++'s replay loss."""

import torch
import torch.nn.functional as F

from earl_ray.learn.dense import cross_entropy_and_gradient
from earl_ray.learn.step import LabelReplay
from earl_ray.methods.derpp import DerppSettings
from earl_ray.settings.trial import Settings


class LogitReplay(LabelReplay):
    """Matches the stored logits on one batch, and the labels on another."""

    batches = 2

    def __init__(self, settings: Settings) -> None:
        own = settings.of(DerppSettings)
        self._logit_weight = own.derpp_alpha
        self._label_weight = own.derpp_beta

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        half = logits.shape[0] // 2
        of_logits = F.mse_loss(logits[:half], stored[:half])
        of_labels = F.cross_entropy(logits[half:], labels[half:])
        return self._logit_weight * of_logits + self._label_weight * of_labels

    def gradient(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        half = logits.shape[0] // 2
        of_logits = (logits[:half] - stored[:half]).mul_(2 * self._logit_weight / (half * logits.shape[1]))
        of_labels = cross_entropy_and_gradient(logits[half:], labels[half:])[1]
        return torch.cat([of_logits, of_labels.mul_(self._label_weight)])

    def scores(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        of_logits = (logits - stored).square().mean(1)
        of_labels = F.cross_entropy(logits, labels, reduction="none")
        return self._logit_weight * of_logits + self._label_weight * of_labels

    def entry_score(self, stream_loss: float) -> float:
        # The logits that it stores come from the same step as its loss, so they still match.
        return self._label_weight * stream_loss

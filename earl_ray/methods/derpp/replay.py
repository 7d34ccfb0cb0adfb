"""The replay losses of DER and DER++."""

import torch
import torch.nn.functional as F

from earl_ray.learn.dense import cross_entropy_and_gradient
from earl_ray.learn.step import LabelReplay
from earl_ray.methods.derpp import DerppSettings, DerSettings
from earl_ray.settings.trial import Settings


class LogitReplay(LabelReplay):
    """The mean squared distance from the stored logits."""

    def __init__(self, settings: Settings) -> None:
        self._logit_weight = settings.of(DerSettings).der_alpha

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        return self._logit_weight * F.mse_loss(logits, stored)

    def gradient(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        return (logits - stored).mul_(2 * self._logit_weight / logits.numel())

    def scores(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        return self._logit_weight * (logits - stored).square().mean(1)

    def entry_score(self, stream_loss: float) -> float:
        # The logits that it stores come from the same step as its loss, so they still match.
        return 0.0


class LogitAndLabelReplay(LogitReplay):
    """Matches the stored logits on one batch, and the labels on another."""

    batches = 2

    def __init__(self, settings: Settings) -> None:
        own = settings.of(DerppSettings)
        self._logit_weight = own.derpp_alpha
        self._label_weight = own.derpp_beta

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        half = logits.shape[0] // 2
        of_logits = super().loss(logits[:half], labels, stored[:half])
        return of_logits + self._label_weight * F.cross_entropy(logits[half:], labels[half:])

    def gradient(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        assert stored is not None
        half = logits.shape[0] // 2
        of_logits = super().gradient(logits[:half], labels, stored[:half])
        of_labels = cross_entropy_and_gradient(logits[half:], labels[half:])[1]
        return torch.cat([of_logits, of_labels.mul_(self._label_weight)])

    def scores(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        of_labels = F.cross_entropy(logits, labels, reduction="none")
        return super().scores(logits, labels, stored) + self._label_weight * of_labels

    def entry_score(self, stream_loss: float) -> float:
        return self._label_weight * stream_loss

"""Class weights, which multiply a model's probabilities. They change its decisions, and nothing that it has learnt."""

import torch
from torch import nn

from earl_ray.model.card import Card


class WeighClasses(nn.Module):
    """From logits or the logarithms of probabilities, to the logarithms of the weighted probabilities."""

    shift: torch.Tensor

    def __init__(self, card: Card) -> None:
        super().__init__()
        if isinstance(card.class_weights, dict):
            weights = [card.class_weights.get(name, 1.0) for name in card.class_names]
        else:
            counts = card.calibration.label_counts if card.calibration else [1] * len(card.class_names)
            weights = [1 / max(1, count) for count in counts]
        self.register_buffer("shift", torch.tensor(weights, dtype=torch.float64).log().float())

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return (logits + self.shift).log_softmax(1)

"""A convolutional encoder's last stages side by side, as features for a head that cannot change the encoder."""

from typing import Any

import torch
from torch import nn


class WithInnerLayers(nn.Module):
    """The mean over the image of a timm model's last stage, and of `count` stages before it.

    The last stage suits the classes that the model was trained on, whereas earlier ones carry over better to others.
    """

    def __init__(self, model: Any, count: int, example: torch.Tensor) -> None:
        super().__init__()
        self.model = model
        self._stages = min(count + 1, len(model.feature_info))
        # Rectified responses are skewed, and their square roots suit a linear head better.
        self._is_rectified = bool((self._means(example) >= 0).all())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        means = self._means(images)
        return means.sqrt() if self._is_rectified else means

    def _means(self, images: torch.Tensor) -> torch.Tensor:
        last, stages = self.model.forward_intermediates(images, indices=self._stages)
        inner = [stage.mean((2, 3), dtype=torch.float32) for stage in stages[:-1]]
        return torch.cat([*inner, self.model.forward_head(last, pre_logits=True).float()], 1)


@torch.no_grad()
def with_inner_layers(model: Any, count: int, image_size: int) -> nn.Module:
    """The timm model with its inner stages, or as it is if it gives tokens or does not expose its stages."""
    example = torch.randn(1, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    has_stages = hasattr(model, "forward_intermediates") and model.eval().forward_features(example).dim() == 4
    return WithInnerLayers(model, count, example) if has_stages else model

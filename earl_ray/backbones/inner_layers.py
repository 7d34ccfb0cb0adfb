"""An encoder's last stages side by side, as features for a head that cannot change the encoder."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones.pretrained import ImageEncoder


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


class WithInnerBlocks(nn.Module):
    """The class token and the mean patch of a Hugging Face model's last block, and of `count` blocks before it."""

    def __init__(self, encoder: ImageEncoder, count: int) -> None:
        super().__init__()
        self.encoder, self._count = encoder, count

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        outputs = self.encoder.outputs(images, output_hidden_states=True)
        # The first state is the embedding, and the last is that of the last block before the model's final norm.
        inner = outputs.hidden_states[1:-1][-self._count :]
        # A few tokens of an inner block are huge, and would rule the mean without such a norm.
        normalised = [F.layer_norm(state, state.shape[2:]) if state.dim() == 3 else state for state in inner]
        return torch.cat([self._pooled(state.float()) for state in (*normalised, outputs.last_hidden_state)], 1)

    def _pooled(self, state: torch.Tensor) -> torch.Tensor:
        if state.dim() == 4:
            return state.mean((2, 3))
        if not self.encoder.has_class_token:
            return state.mean(1)
        first_patch = 1 + getattr(self.encoder.model.config, "num_register_tokens", 0)
        return torch.cat([state[:, 0], state[:, first_patch:].mean(1)], 1)


@torch.no_grad()
def with_inner_layers(model: Any, count: int, image_size: int) -> nn.Module:
    """The encoder with its inner layers. A timm model stays as it is if it gives tokens or hides its stages."""
    if isinstance(model, ImageEncoder):
        return WithInnerBlocks(model, count)
    example = torch.randn(1, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    has_stages = hasattr(model, "forward_intermediates") and model.eval().forward_features(example).dim() == 4
    return WithInnerLayers(model, count, example) if has_stages else model


@torch.no_grad()
def columns_among_more_layers(encoder: nn.Module, image_size: int) -> slice:
    """Where the features of a Hugging Face image model stand among those that it gives with more inner layers."""
    width = encoder.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
    if isinstance(encoder, ImageEncoder) and encoder.has_class_token:
        # With inner layers, the last block's mean patch follows its class token.
        return slice(-2 * width, -width)
    return slice(-width, None)

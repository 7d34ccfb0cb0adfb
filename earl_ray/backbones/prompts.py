"""A frozen vision transformer, from timm or transformers, as the base of a module that learns prompts for it."""

from typing import Any

import torch
from torch import nn

from earl_ray.backbones.pretrained import Frozen, ImageEncoder


class Prompted(nn.Module):
    """A subclass holds the prompts, and writes `forward`."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.vit = Frozen(encoder)

    def tokens(self, inputs: torch.Tensor) -> torch.Tensor:
        """After the last layer. The class token comes first."""
        encoder: Any = self.vit.encoder
        return encoder.states(inputs) if isinstance(encoder, ImageEncoder) else encoder.forward_features(inputs)

    @torch.no_grad()
    def query(self, inputs: torch.Tensor) -> torch.Tensor:
        """Each image's class token without prompts, by which its prompts are chosen."""
        return self.tokens(inputs)[:, 0]

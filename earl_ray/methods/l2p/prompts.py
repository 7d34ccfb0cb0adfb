"""L2P's pool of prompts."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones.pretrained import ImageEncoder
from earl_ray.backbones.prompts import Prompted
from earl_ray.methods.l2p import L2PSettings
from earl_ray.settings.trial import Settings


class PromptPool(Prompted):
    """Each image takes the prompts whose keys are nearest to it. Its features are the mean output at those."""

    def __init__(self, encoder: nn.Module, width: int, settings: Settings) -> None:
        super().__init__(encoder)
        own = settings.of(L2PSettings)
        self._top = own.l2p_top
        # The key loss is summed over the samples, so that workers' shards add up to the mean over a batch.
        self._key_weight = own.l2p_key_weight / settings.batch_size
        self.prompts = nn.Parameter(torch.empty(own.prompt_pool, own.prompt_length, width).uniform_(-1, 1))
        self.keys = nn.Parameter(torch.empty(own.prompt_pool, width).uniform_(-1, 1))

    def match(self, queries: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each query's prompts end to end, and the loss that pulls the chosen keys towards the queries."""
        similarities, chosen = (F.normalize(queries) @ F.normalize(self.keys).T).topk(self._top)
        return self.prompts[chosen].flatten(1, 2), -self._key_weight * similarities.sum()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        prompts, key_loss = self.match(self.query(inputs))
        encoder: Any = self.vit.encoder
        # The last module before the transformer's blocks, in transformers and in timm.
        embedding = encoder.model.embeddings if isinstance(encoder, ImageEncoder) else encoder.norm_pre
        with embedding.register_forward_hook(lambda module, arguments, tokens: torch.cat([tokens, prompts], 1)):
            features = self.tokens(inputs)[:, -prompts.shape[1] :].mean(1)
        return _WithLoss.apply(features, key_loss) if key_loss.requires_grad else features


class _WithLoss(torch.autograd.Function):
    """Adds a loss to whichever one is differentiated through the features, so that no loop has to know of it."""

    @staticmethod
    def forward(ctx: Any, features: torch.Tensor, loss: torch.Tensor) -> torch.Tensor:
        ctx.one = torch.ones_like(loss)
        return features.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # No gradient at all means that the output was dropped, as that of a worker with an empty shard is.
        return gradient, ctx.one * gradient.any()

"""Learnt prompts for a frozen vision transformer, from timm or transformers."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from earl_ray.backbones.pretrained import Frozen, ImageEncoder

CODA_LAYERS = 5


class Prompted(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.vit = Frozen(encoder)

    def begin_task(self, task: int) -> None:
        pass

    def tokens(self, inputs: torch.Tensor) -> torch.Tensor:
        """After the last layer. The class token comes first."""
        encoder: Any = self.vit.encoder
        return encoder.states(inputs) if isinstance(encoder, ImageEncoder) else encoder.forward_features(inputs)

    @torch.no_grad()
    def query(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.tokens(inputs)[:, 0]


class L2P(Prompted):
    """Each image takes the prompts whose keys are nearest to it. Its features are the mean output at those."""

    def __init__(self, encoder: nn.Module, width: int, pool: int, length: int, top: int, key_weight: float) -> None:
        """`key_weight` is that of one sample's key loss."""
        super().__init__(encoder)
        self._top, self._key_weight = top, key_weight
        self.prompts = nn.Parameter(torch.empty(pool, length, width).uniform_(-1, 1))
        self.keys = nn.Parameter(torch.empty(pool, width).uniform_(-1, 1))

    def match(self, queries: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each query's prompts end to end, and the loss that pulls the chosen keys towards the queries."""
        similarities, chosen = (F.normalize(queries) @ F.normalize(self.keys).T).topk(self._top)
        return self.prompts[chosen].flatten(1, 2), -self._key_weight * similarities.sum()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        prompts, key_loss = self.match(self.query(inputs))
        encoder: Any = self.vit.encoder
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
        # No gradient at all means that the output was dropped, as that of a worker without a share is.
        return gradient, ctx.one * gradient.any()


class CodaPrompt(Prompted):
    """In the first layers, keys and values get a prefix: a sum of components, weighed by how each fits the image."""

    # For each component: 0 before its task, 1 during it, and 2 after.
    stage: torch.Tensor

    def __init__(self, encoder: nn.Module, width: int, pool: int, length: int, tasks: int) -> None:
        super().__init__(encoder)
        self._per_task = pool // tasks
        self.keys, self.attention = (nn.Parameter(torch.zeros(CODA_LAYERS, pool, width)) for _ in range(2))
        self.components = nn.Parameter(torch.zeros(CODA_LAYERS, pool, length * width))
        self.register_buffer("stage", torch.zeros(pool, dtype=torch.int64))

    @torch.no_grad()
    def begin_task(self, task: int) -> None:
        """The task's own components start as unit vectors at right angles to each other and to the earlier ones."""
        start, end = task * self._per_task, (task + 1) * self._per_task
        self.stage[:start], self.stage[start:end] = 2, 1
        for weights in (self.keys, self.attention, self.components):
            fresh = torch.randn(CODA_LAYERS, end - start, weights.shape[2])
            fits = end <= weights.shape[2]
            basis = torch.linalg.qr(torch.cat([weights[:, :start].cpu(), fresh], 1).mT).Q.mT
            weights[:, start:end] = basis[:, start:] if fits else F.normalize(fresh, dim=2)

    def prefixes(self, queries: torch.Tensor) -> torch.Tensor:
        """By layer, sample, token and feature."""
        learns = (self.stage == 1).unsqueeze(1)
        keys, attention, components = (
            torch.where(learns, each, each.detach()) for each in (self.keys, self.attention, self.components)
        )
        attended = F.normalize(queries[None, :, None] * attention[:, None], dim=3)
        fit = (attended * F.normalize(keys, dim=2)[:, None]).sum(3) * (self.stage > 0)
        return (fit @ components).unflatten(2, (-1, queries.shape[1]))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        with _Prefixed(iter(self.prefixes(self.query(inputs)))) as attention:
            features = self.tokens(inputs)[:, 0]
        if not attention.was_called:
            raise ValueError("This backbone does not attend through scaled_dot_product_attention.")
        return features


class _Prefixed(TorchFunctionMode):
    """Each attention in turn gets a prefix: its first half before the keys, and its second before the values."""

    def __init__(self, prefixes: Iterator[torch.Tensor]) -> None:
        super().__init__()
        self._prefixes, self.was_called = prefixes, False

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.scaled_dot_product_attention and (prefix := next(self._prefixes, None)) is not None:
            queries, keys, values, *others = args
            by_head = prefix.to(keys.dtype).unflatten(2, (keys.shape[1], -1)).transpose(1, 2)
            of_keys, of_values = by_head.chunk(2, 2)
            args = (queries, torch.cat([of_keys, keys], 2), torch.cat([of_values, values], 2), *others)
            self.was_called = True
        return function(*args, **(kwargs or {}))

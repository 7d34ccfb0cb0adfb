"""CODA-Prompt's components, and how they get into the attention layers."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from earl_ray.backbones.prompts import Prompted
from earl_ray.learn.base import TaskPart
from earl_ray.learn.bench import Bench, Random
from earl_ray.methods.coda_prompt import CodaSettings
from earl_ray.protocol.stream import Task
from earl_ray.settings.trial import Settings

# The authors prefix the first five layers.
_LAYERS = 5
# A component is unused before its task, learns during it, and is frozen afterwards.
_UNUSED, _LEARNING, _FROZEN = range(3)


class PromptComponents(Prompted):
    """In the first layers, keys and values get a prefix: a sum of components, weighed by how each fits the image."""

    stage: torch.Tensor

    def __init__(self, encoder: nn.Module, width: int, settings: Settings) -> None:
        super().__init__(encoder)
        own = settings.of(CodaSettings)
        self._per_task = own.prompt_pool // settings.tasks
        self.keys = nn.Parameter(torch.zeros(_LAYERS, own.prompt_pool, width))
        self.attention = nn.Parameter(torch.zeros(_LAYERS, own.prompt_pool, width))
        self.components = nn.Parameter(torch.zeros(_LAYERS, own.prompt_pool, own.prompt_length * width))
        self.register_buffer("stage", torch.full((own.prompt_pool,), _UNUSED))

    @torch.no_grad()
    def begin_task(self, task: int) -> None:
        """The task's own components start as unit vectors at right angles to each other and to the earlier ones."""
        start, end = task * self._per_task, (task + 1) * self._per_task
        self.stage[:start] = _FROZEN
        self.stage[start:end] = _LEARNING
        for weights in (self.keys, self.attention, self.components):
            fresh = torch.randn(_LAYERS, end - start, weights.shape[2])
            has_enough_dimensions = end <= weights.shape[2]
            basis = torch.linalg.qr(torch.cat([weights[:, :start].cpu(), fresh], 1).mT).Q.mT
            weights[:, start:end] = basis[:, start:] if has_enough_dimensions else F.normalize(fresh, dim=2)

    def prefixes(self, queries: torch.Tensor) -> torch.Tensor:
        """By layer, sample, token and feature."""
        learns = (self.stage == _LEARNING).unsqueeze(1)
        keys, attention, components = (
            torch.where(learns, each, each.detach()) for each in (self.keys, self.attention, self.components)
        )
        attended = F.normalize(queries[None, :, None] * attention[:, None], dim=3)
        fit = (attended * F.normalize(keys, dim=2)[:, None]).sum(3) * (self.stage > _UNUSED)
        return (fit @ components).unflatten(2, (-1, queries.shape[1]))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        with _PrefixedAttention(iter(self.prefixes(self.query(inputs)))) as attention:
            features = self.tokens(inputs)[:, 0]
        if not attention.was_called:
            raise ValueError("This backbone does not attend through scaled_dot_product_attention.")
        return features


class ComponentsOfTask(TaskPart):
    """Tells the components which task begins."""

    def __init__(self, bench: Bench) -> None:
        assert isinstance(bench.model.features, PromptComponents)
        self._components = bench.model.features

    def begin_task(self, task: Task, random: Random) -> None:
        self._components.begin_task(task.index)


class _PrefixedAttention(TorchFunctionMode):
    """Each attention in turn gets a prefix: its first half before the keys, and its second before the values."""

    def __init__(self, prefixes: Iterator[torch.Tensor]) -> None:
        super().__init__()
        self._prefixes = prefixes
        self.was_called = False

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.scaled_dot_product_attention and (prefix := next(self._prefixes, None)) is not None:
            queries, keys, values, *others = args
            by_head = prefix.to(keys.dtype).unflatten(2, (keys.shape[1], -1)).transpose(1, 2)
            of_keys, of_values = by_head.chunk(2, 2)
            args = (queries, torch.cat([of_keys, keys], 2), torch.cat([of_values, values], 2), *others)
            self.was_called = True
        return function(*args, **(kwargs or {}))

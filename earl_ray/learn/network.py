"""A model on its hardware. Callers hand it whole batches and get whole batches back, however many workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.backbones.layers import PlainConvNet, pad_single_pixels
from earl_ray.backbones.pretrained import Frozen
from earl_ray.learn.batchnorm import ForwardPass, GroupBatchNorm, NormBatch, replace_norm_layers
from earl_ray.learn.dense import DenseStack, dense_layers
from earl_ray.learn.gradients import summed_gradients
from earl_ray.learn.graphs import Graphed, Outputs
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.inputs import Inputs
from earl_ray.learn.process_group import ProcessGroup

Function = Callable[[torch.Tensor], torch.Tensor]

# Samples in one pass of evaluation. The activations of a deep network on a CPU fit its caches only in small chunks.
_LARGE_CHUNK = 512
_SMALL_CHUNK = 64


class Network:
    """Runs a classifier in the trial's precision, and splits each batch among the workers."""

    def __init__(self, model: Classifier, hardware: Hardware, precision: str) -> None:
        self.device = hardware.device
        self.process_group = hardware.process_group
        self._pass = ForwardPass(self.process_group)
        self.bf16 = precision == "bf16"
        self.model = self.adopt(model)
        self.has_batch_norm = any(isinstance(module, GroupBatchNorm) for module in model.modules())
        self.uses_graphs = hardware.uses_graphs
        self._graphed: list[Graphed] = []
        # Samples in one pass where the size does not affect the result.
        self.chunk = _LARGE_CHUNK if self.device.type != "cpu" or dense_layers(model) else _SMALL_CHUNK

    @property
    def has_graphs(self) -> bool:
        """Whether any step has been replayed as a CUDA graph."""
        return any(function.has_captured for function in self._graphed)

    def graphed(self, function: Callable[..., Outputs]) -> Graphed:
        """The function, replayed as a CUDA graph whenever the shapes of its arguments recur."""
        self._graphed.append(Graphed(function))
        return self._graphed[-1]

    def adopt(self, model: Classifier) -> Classifier:
        """Make a model ready to be run by this network."""
        replace_norm_layers(model, self._pass)
        if self.bf16 and self.device.type == "cpu":
            pad_single_pixels(model)
        return model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def frozen_copy(self) -> Classifier:
        """A copy of the model in evaluation mode, without gradients. It shares any `Frozen` pretrained encoder."""
        shared = [self._pass, *(each for each in self.model.modules() if isinstance(each, Frozen))]
        return deepcopy(self.model, {id(each): each for each in shared}).eval().requires_grad_(False)

    def dense_stack(self) -> DenseStack | None:
        """The model's passes without autograd, if it is a stack of linear layers in fp32 on one worker."""
        layers = None if self.bf16 or self.process_group.size > 1 else dense_layers(self.model)
        return DenseStack(layers) if layers else None

    @contextmanager
    def alone(self, rows: int) -> Iterator[None]:
        """Let code call the model directly, on about so many rows.

        This worker then computes whole batches, and batch norm leaves its running statistics as they are.
        """
        group, current = self.process_group, self._pass
        moved = current.moves_running_statistics
        self.process_group = current.process_group = ProcessGroup()
        current.batches, current.moves_running_statistics = [NormBatch(rows, rows)], False
        try:
            yield
        finally:
            self.process_group = current.process_group = group
            current.moves_running_statistics = moved

    def train_on(
        self, inputs: Inputs, samples: torch.Tensor, views: torch.Tensor | None, sizes: Sequence[int], weight: float
    ) -> torch.Tensor:
        """Logits of several batches laid end to end. Each has its own statistics. The first has this weight."""
        if not self.has_batch_norm:
            return self._run(self.model, inputs.prepare, samples, views)
        if len(sizes) == 1 or isinstance(self.model.features, PlainConvNet):
            return self._run(self.model, inputs.prepare, samples, views, sizes, weight)
        each_view = [None] * len(sizes) if views is None else views.split(list(sizes))
        weights = [weight] + [1.0] * (len(sizes) - 1)
        logits = [
            self._run(self.model, inputs.prepare, batch, its_views, weight=its_weight)
            for batch, its_views, its_weight in zip(samples.split(list(sizes)), each_view, weights, strict=True)
        ]
        return torch.cat(logits)

    def gradients(self, loss: torch.Tensor, parameters: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """The loss's gradient by each parameter, summed over the workers."""
        if self.process_group.size == 1:
            return torch.autograd.grad(loss, parameters, materialize_grads=True)
        return summed_gradients(loss, parameters, self.process_group, in_bf16=self.bf16)

    @torch.no_grad()
    def score_on(self, inputs: Inputs, samples: torch.Tensor) -> torch.Tensor:
        """Logits without augmentation, under batch statistics that leave the running ones as they were."""
        self._pass.moves_running_statistics = False
        try:
            return self._run(self.model, inputs.prepare, samples)
        finally:
            self._pass.moves_running_statistics = True

    def predict(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        """The logits of the model that trains, in evaluation mode."""
        return self.evaluate(self.model, inputs, ids)

    def embed(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        """Its features, in evaluation mode."""
        return self.evaluate(self.model.features, inputs, ids)

    def evaluate(self, module: nn.Module, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        """Any module's outputs for these samples, in evaluation mode."""
        if not len(ids):
            return np.zeros((0, self.model.head.out_features), np.float32)
        with self.evaluating(module):
            chunk = self.chunk * self.process_group.size
            return inputs.apply(lambda samples: self._run(module, inputs.prepare, samples), ids, chunk)

    @contextmanager
    def evaluating(self, module: nn.Module) -> Iterator[None]:
        """Put a module in evaluation mode and switch gradients off, and afterwards as they were."""
        modes = [(each, each.training) for each in module.modules()]
        module.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for each, was_training in modes:
                each.training = was_training

    def forward(self, module: Function, prepared: torch.Tensor) -> torch.Tensor:
        """A module's outputs for inputs that are prepared already, in whichever mode it is."""
        return self._run(module, lambda inputs, views: inputs, prepared)

    def _run(
        self,
        module: Function,
        prepare: Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor],
        samples: torch.Tensor,
        views: torch.Tensor | None = None,
        sizes: Sequence[int] | None = None,
        weight: float = 1.0,
    ) -> torch.Tensor:
        """One pass. `sizes` are those of the batches in `samples`, if several. The first has this weight."""
        group, sizes = self.process_group, sizes or [samples.shape[0]]
        self._pass.batches = [
            NormBatch(rows, group.shard_size(rows), 1.0 if index else weight) for index, rows in enumerate(sizes)
        ]
        if group.size == 1:
            return self._forward(module, prepare(samples, views))
        own = group.own_rows(samples, *sizes)
        if not len(own) and not self.has_batch_norm:
            # Few pretrained models take an empty batch, so one sample stands in and its output is dropped.
            return group.gather(self._forward(module, prepare(samples[:1], None))[:0], *sizes)
        own_views = None if views is None else group.own_rows(views, *sizes)
        return group.gather(self._forward(module, prepare(own, own_views)), *sizes)

    def _forward(self, module: Function, prepared: torch.Tensor) -> torch.Tensor:
        if not self.bf16:
            return module(prepared)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return module(prepared).float()

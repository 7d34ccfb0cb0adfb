"""A model on its hardware. Callers hand it whole batches and get whole batches back, however many workers."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from earl_ray.backbones import Classifier
from earl_ray.learn.batchnorm import NormPass, replace_norm_layers
from earl_ray.learn.dense import dense_layers
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.inputs import Inputs


class Network:
    def __init__(self, model: Classifier, hardware: Hardware, precision: str) -> None:
        self.device, self.team = hardware.device, hardware.team
        self._pass = NormPass(self.team)
        self.has_batch_norm = replace_norm_layers(model, self._pass)
        self.model = model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # A graph cannot hold the exchanges between workers.
        self.uses_graphs = hardware.cuda_graphs and self.device.type == "cuda" and self.team.size == 1
        self.bf16 = precision == "bf16"
        # Samples in one pass where the size does not affect the result.
        self.chunk = 512 if self.device.type != "cpu" or dense_layers(model) else 64

    def changing_tensors(self) -> list[torch.Tensor]:
        """The weights that learn, and the batch-norm statistics."""
        tensors = self.model.state_dict(keep_vars=True).values()
        return [each.detach() for each in tensors if each.requires_grad or not isinstance(each, torch.nn.Parameter)]

    def train_on(
        self, inputs: Inputs, samples: torch.Tensor, views: torch.Tensor | None, sizes: Sequence[int]
    ) -> torch.Tensor:
        """Logits of several batches laid end to end. Each has its own batch statistics."""
        if not self.has_batch_norm or len(sizes) == 1:
            return self._run(self.model, inputs, samples, views)
        each_view = [None] * len(sizes) if views is None else views.split(list(sizes))
        batches = zip(samples.split(list(sizes)), each_view, strict=True)
        return torch.cat([self._run(self.model, inputs, *batch) for batch in batches])

    @torch.no_grad()
    def score_on(self, inputs: Inputs, samples: torch.Tensor) -> torch.Tensor:
        """Logits without augmentation, under batch statistics that leave no trace."""
        self._pass.moves_running_statistics = False
        try:
            return self._run(self.model, inputs, samples)
        finally:
            self._pass.moves_running_statistics = True

    def predict(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        return self._evaluate(self.model, inputs, ids)

    def embed(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        return self._evaluate(self.model.features, inputs, ids)

    @torch.no_grad()
    def _evaluate(self, module: torch.nn.Module, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        if not len(ids):
            return np.zeros((0, self.model.head.out_features), np.float32)
        self.model.eval()
        try:
            return inputs.apply(lambda stored: self._run(module, inputs, stored), ids, self.chunk * self.team.size)
        finally:
            self.model.train()

    def _run(
        self,
        module: Callable[[torch.Tensor], torch.Tensor],
        inputs: Inputs,
        samples: torch.Tensor,
        views: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows = self._pass.rows = samples.shape[0]
        whole = samples
        if self.team.size > 1:
            share = self.team.share(rows)
            samples, views = samples[share], None if views is None else views[share]
        if not len(samples) and not self.has_batch_norm:
            # Few pretrained models take an empty batch, so one sample stands in and its output is dropped.
            return self.team.gather(self._forward(module, inputs.prepare(whole[:1]))[:0], rows)
        return self.team.gather(self._forward(module, inputs.prepare(samples, views)), rows)

    def _forward(self, module: Callable[[torch.Tensor], torch.Tensor], prepared: torch.Tensor) -> torch.Tensor:
        if not self.bf16:
            return module(prepared)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return module(prepared).float()

"""A model on its hardware. Callers hand it whole batches and get whole batches back, however many workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from earl_ray.backbones import Classifier
from earl_ray.learn.batchnorm import NormPass, TeamBatchNorm, replace_norm_layers
from earl_ray.learn.dense import dense_layers
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.inputs import Inputs


class Network:
    def __init__(self, model: Classifier, hardware: Hardware, precision: str) -> None:
        self.device, self.team = hardware.device, hardware.team
        self._pass = NormPass(self.team)
        self.model = self.adopt(model)
        self.has_batch_norm = any(isinstance(module, TeamBatchNorm) for module in model.modules())
        # A graph cannot hold the exchanges between workers.
        self.uses_graphs = hardware.cuda_graphs and self.device.type == "cuda" and self.team.size == 1
        self.bf16 = precision == "bf16"
        # Samples in one pass where the size does not affect the result.
        self.chunk = 512 if self.device.type != "cpu" or dense_layers(model) else 64

    def adopt(self, model: Classifier) -> Classifier:
        replace_norm_layers(model, self._pass)
        return model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def changing_tensors(self) -> list[torch.Tensor]:
        """The weights that learn, and the batch-norm statistics."""
        tensors = self.model.state_dict(keep_vars=True).values()
        return [each.detach() for each in tensors if each.requires_grad or not isinstance(each, torch.nn.Parameter)]

    def train_on(
        self, inputs: Inputs, samples: torch.Tensor, views: torch.Tensor | None, sizes: Sequence[int], weight: float
    ) -> torch.Tensor:
        """Logits of several batches laid end to end. Each has its own statistics. The first has this weight."""
        if not self.has_batch_norm or len(sizes) == 1:
            return self._run(self.model, inputs.prepare, samples, views, weight)
        each_view = [None] * len(sizes) if views is None else views.split(list(sizes))
        batches = zip(samples.split(list(sizes)), each_view, [weight, *[1.0] * (len(sizes) - 1)], strict=True)
        return torch.cat([self._run(self.model, inputs.prepare, *batch) for batch in batches])

    @torch.no_grad()
    def score_on(self, inputs: Inputs, samples: torch.Tensor) -> torch.Tensor:
        """Logits without augmentation, under batch statistics that leave no trace."""
        self._pass.moves_running_statistics = False
        try:
            return self._run(self.model, inputs.prepare, samples)
        finally:
            self._pass.moves_running_statistics = True

    def predict(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        return self.evaluate(self.model, inputs, ids)

    def embed(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        return self.evaluate(self.model.features, inputs, ids)

    def evaluate(self, module: torch.nn.Module, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        if not len(ids):
            return np.zeros((0, self.model.head.out_features), np.float32)
        with self.evaluating(module):
            return inputs.apply(lambda some: self._run(module, inputs.prepare, some), ids, self.chunk * self.team.size)

    @contextmanager
    def evaluating(self, module: torch.nn.Module) -> Iterator[None]:
        module.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            module.train()

    def forward(self, module: Callable[[torch.Tensor], torch.Tensor], prepared: torch.Tensor) -> torch.Tensor:
        return self._run(module, lambda inputs, views: inputs, prepared)

    def _run(
        self,
        module: Callable[[torch.Tensor], torch.Tensor],
        prepare: Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor],
        samples: torch.Tensor,
        views: torch.Tensor | None = None,
        weight: float = 1.0,
    ) -> torch.Tensor:
        self._pass.weight = weight
        rows = self._pass.rows = samples.shape[0]
        if self.team.size == 1:
            return self._forward(module, prepare(samples, views))
        share = self.team.share(rows)
        if share.start == share.stop and not self.has_batch_norm:
            # Few pretrained models take an empty batch, so one sample stands in and its output is dropped.
            return self.team.gather(self._forward(module, prepare(samples[:1], None))[:0], rows)
        own = prepare(samples[share], None if views is None else views[share])
        return self.team.gather(self._forward(module, own), rows)

    def _forward(self, module: Callable[[torch.Tensor], torch.Tensor], prepared: torch.Tensor) -> torch.Tensor:
        if not self.bf16:
            return module(prepared)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return module(prepared).float()

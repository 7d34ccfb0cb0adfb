"""A model on its hardware. Callers hand it whole batches and get whole batches back, however many workers."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from earl_ray.backbones import Classifier
from earl_ray.learn.batchnorm import NormPass, replace_norm_layers
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.images import Images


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
        self.chunk = 64 if self.has_batch_norm and self.device.type == "cpu" else 512

    def train_on(
        self, images: Images, pixels: torch.Tensor, views: torch.Tensor | None, sizes: Sequence[int]
    ) -> torch.Tensor:
        """Logits of several batches laid end to end. Each has its own batch statistics."""
        if not self.has_batch_norm or len(sizes) == 1:
            return self._run(self.model, images, pixels, views)
        each_view = [None] * len(sizes) if views is None else views.split(list(sizes))
        batches = zip(pixels.split(list(sizes)), each_view, strict=True)
        return torch.cat([self._run(self.model, images, *batch) for batch in batches])

    @torch.no_grad()
    def score_on(self, images: Images, pixels: torch.Tensor) -> torch.Tensor:
        """Logits without augmentation, under batch statistics that leave no trace."""
        self._pass.moves_running_statistics = False
        try:
            return self._run(self.model, images, pixels)
        finally:
            self._pass.moves_running_statistics = True

    def predict(self, images: Images, ids: np.ndarray) -> np.ndarray:
        return self._evaluate(self.model, images, ids)

    def embed(self, images: Images, ids: np.ndarray) -> np.ndarray:
        return self._evaluate(self.model.features, images, ids)

    @torch.no_grad()
    def _evaluate(self, module: torch.nn.Module, images: Images, ids: np.ndarray) -> np.ndarray:
        self.model.eval()
        try:
            size = self.chunk * self.team.size
            chunks = (images.fetch(ids[start : start + size]) for start in range(0, len(ids), size))
            return torch.cat([self._run(module, images, chunk) for chunk in chunks]).cpu().numpy()
        finally:
            self.model.train()

    def _run(
        self,
        module: Callable[[torch.Tensor], torch.Tensor],
        images: Images,
        pixels: torch.Tensor,
        views: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows = self._pass.rows = pixels.shape[0]
        if self.team.size > 1:
            share = self.team.share(rows)
            pixels, views = pixels[share], None if views is None else views[share]
        inputs = images.prepare(pixels, views)
        if not self.bf16:
            return self.team.gather(module(inputs), rows)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            outputs = module(inputs)
        return self.team.gather(outputs.float(), rows)

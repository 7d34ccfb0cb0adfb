"""Features that are computed when a sample is first read, and then kept for the rest of the trial."""

import tempfile

import numpy as np
import torch
from torch import nn

from earl_ray.learn.batches import chunks
from earl_ray.learn.inputs import Inputs, upload

# Samples in one pass of the encoder. On a CPU, larger batches no longer fit the caches.
_CPU_BATCH = 32
_GPU_BATCH = 1024


class EncodedOnDemand(Inputs):
    """What a fixed encoder makes of `count` stored samples. Each worker computes only those that it reads."""

    def __init__(self, stored: Inputs, count: int, encoder: nn.Module, width: int) -> None:
        super().__init__(nn.Identity(), stored.device)
        self._stored, self._encoder = stored, encoder.to(stored.device)
        self._is_computed = np.zeros(count, bool)
        # In a file without a name, so that they need not fit in memory, and go when the process does.
        with tempfile.TemporaryFile() as file:
            self._features = np.asarray(np.memmap(file, np.float32, "w+", shape=(max(1, count), width)))

    def fetch(self, ids: np.ndarray) -> torch.Tensor:
        missing = np.unique(ids[~self._is_computed[ids]])
        with torch.no_grad():
            for some in chunks(missing, _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH):
                self._features[some] = self._encoder(self._stored.fetch(some)).cpu().numpy()
        self._is_computed[missing] = True
        return upload(self._features.take(ids, 0), self.device).to(torch.get_default_dtype())

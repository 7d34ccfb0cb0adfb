"""From stored samples to a network's inputs."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Pixels(nn.Module):
    """Bytes by height, width and channel become normalised inputs of the given side, channels-last in memory."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...], side: int) -> None:
        super().__init__()
        self.side, self._shifts = side, any(mean)
        self.register_buffer("scale", torch.tensor(1 / np.array(std), dtype=torch.float32))
        self.register_buffer("shift", torch.tensor(-np.array(mean) / np.array(std), dtype=torch.float32))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        # A grey image spreads over the three channels of a pretrained model.
        inputs = pixels * self.scale if pixels.shape[3] == 1 < len(self.scale) else pixels.float().mul_(self.scale)
        inputs = (inputs.add_(self.shift) if self._shifts else inputs).permute(0, 3, 1, 2)
        if pixels.shape[1] == self.side:
            return inputs
        return F.interpolate(inputs, (self.side, self.side), mode="bilinear", antialias=pixels.shape[1] > self.side)


class Standardise(nn.Module):
    """A network's features, by the mean and deviation of those it was fitted on.

    Later tasks may lie far from these, so the deviations get a common floor.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, chunks: Iterable[np.ndarray]) -> "Standardise":
        count, origin, sums, squares = 0, None, 0.0, 0.0
        for chunk in chunks:
            # Measured from the first row, so that a large offset does not swallow the variance.
            origin = chunk[0].astype(np.float64) if origin is None else origin
            shifted = chunk - origin
            count, sums, squares = count + len(chunk), sums + shifted.sum(0), squares + np.square(shifted).sum(0)
        variance = np.maximum(squares / count - np.square(sums / count), 0)
        variance += 0.01 * variance.mean()
        self.mean.copy_(torch.tensor(origin + np.asarray(sums / count)))
        self.scale.copy_(torch.tensor(np.where(variance > 0, variance, 1) ** -0.5))
        return self

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return (vectors - self.mean).mul_(self.scale)

"""From stored samples to a network's inputs."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

# Added to each feature's variance, as a share of their mean. Else one that was nearly constant would be blown up.
_VARIANCE_FLOOR = 0.01
_WHITE_BYTE = 255


class Pixels(nn.Module):
    """Bytes by height, width and channel become normalised inputs of the given side, channels-last in memory."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        side: int,
        interpolation: str | None = None,
        brightest: int = 255,
    ) -> None:
        """`interpolation` is a value of the setting, and unset it is bilinear. `brightest` is a white pixel."""
        super().__init__()
        self.side = side
        self._interpolation, self._brightest = interpolation or "bilinear", brightest
        self._is_centred = any(mean)
        # (pixel - mean) / std is pixel * scale + shift.
        self.register_buffer("scale", torch.tensor(1 / np.array(std), dtype=torch.float32))
        self.register_buffer("shift", torch.tensor(-np.array(mean) / np.array(std), dtype=torch.float32))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if pixels.shape[1] != self.side:
            pixels = self._resized(pixels)
        # A grey image spreads over the three channels of a pretrained model, which cannot happen in place.
        gains_channels = pixels.shape[3] == 1 and len(self.scale) > 1
        inputs = pixels * self.scale if gains_channels else pixels.float().mul_(self.scale)
        if self._is_centred:
            inputs.add_(self.shift)
        return inputs.permute(0, 3, 1, 2)

    def _resized(self, pixels: torch.Tensor) -> torch.Tensor:
        images, size = pixels.permute(0, 3, 1, 2).float(), (self.side, self.side)
        if self._interpolation == "bicubic":
            images = self._bicubic(images)
        elif self._interpolation == "nearest":
            images = F.interpolate(images, size, mode="nearest-exact")
        else:
            images = F.interpolate(images, size, mode="bilinear", antialias=pixels.shape[1] > self.side)
        return images.permute(0, 2, 3, 1)

    def _bicubic(self, images: torch.Tensor) -> torch.Tensor:
        """As in Pillow, which timm and transformers follow: the width first, and back to bytes after each pass.

        Without that rounding, DINOv2's features of an enlarged thumbnail differ by a tenth of their length.
        """
        images = images * (_WHITE_BYTE / self._brightest)
        for size in ((images.shape[2], self.side), (self.side, self.side)):
            # Only with `antialias` does torch use Pillow's cubic.
            images = F.interpolate(images, size, mode="bicubic", antialias=True).round_().clamp_(0, _WHITE_BYTE)
        return images.mul_(self._brightest / _WHITE_BYTE)


class Standardise(nn.Module):
    """Centres and scales a network's features, by the mean and the deviation of those that it was fitted on.

    Later tasks may lie far from these, so the deviations get a common floor.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, chunks: Iterable[np.ndarray]) -> "Standardise":
        """Take the mean and the deviation from these vectors, which come a few rows at a time."""
        count, sums, squares = 0, 0.0, 0.0
        origin = None
        for chunk in chunks:
            # Measured from the first row, so that a large offset does not swallow the variance.
            if origin is None:
                origin = chunk[0].astype(np.float64)
            shifted = chunk - origin
            count += len(chunk)
            sums += shifted.sum(0)
            squares += np.square(shifted).sum(0)
        variance = np.maximum(squares / count - np.square(sums / count), 0)
        variance += _VARIANCE_FLOOR * variance.mean()
        self.mean.copy_(torch.tensor(origin + np.asarray(sums / count)))
        self.scale.copy_(torch.tensor(np.where(variance > 0, variance, 1) ** -0.5))
        return self

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return (vectors - self.mean).mul_(self.scale)

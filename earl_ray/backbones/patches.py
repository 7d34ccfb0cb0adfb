"""Fixed features for small images, with nothing pretrained and no label read.

The design is that of Coates, Lee and Ng (2011), stacked twice: a layer's filters are k-means centres of whitened
patches of its own inputs, and their rectified responses are pooled.
"""

from contextlib import nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones.preprocessing import Standardise
from earl_ray.settings.backbones import PATCH_SIDE

# The number of images that filters and standardisation are taken from.
IMAGES_TO_FIT = 1000

_KERNEL = 3
_FIRST_FILTERS = 32
_CELLS_A_SIDE = 2
# Added to each variance before whitening, as a share of the mean variance. Pixels need nearly full whitening to bring
# out edges, whereas the weak directions of the first layer's output are mostly noise.
_FIRST_DAMPING = 0.001
_SECOND_DAMPING = 0.5
# The second layer ignores responses weaker than this many standard deviations.
_THRESHOLD = 0.5
# A layer's filters are fitted to this many patches for each, and to no fewer than so many.
_PATCHES_FOR_A_FILTER = 40
_FEWEST_PATCHES = 4000
# Images in one pass while fitting.
_BATCH = 32
_K_MEANS_ROUNDS = 5


class PatchEncoder(nn.Module):
    """From stored images to `width` standardised features. With `precision` bf16, the filters are applied in that."""

    def __init__(self, pixels: nn.Module, patches: "PatchFeatures", precision: str) -> None:
        super().__init__()
        self.width = patches.width
        self.pixels = pixels
        self.patches = patches
        self.standardise = Standardise(self.width)
        self._is_bf16 = precision == "bf16"

    @torch.no_grad()
    def fit(self, stored: torch.Tensor, random: np.random.Generator) -> None:
        """Take the filters and the standardisation from these images."""
        self.patches.fit(self.pixels(stored), random)
        self.standardise.fit(self._features(some).cpu().numpy() for some in stored.split(_BATCH))

    def forward(self, stored: torch.Tensor) -> torch.Tensor:
        return self.standardise(self._features(stored))

    def _features(self, stored: torch.Tensor) -> torch.Tensor:
        images = self.pixels(stored)
        with torch.autocast(stored.device.type, torch.bfloat16) if self._is_bf16 else nullcontext():
            return self.patches(images).to(images.dtype)


class PatchFeatures(nn.Module):
    """Maps normalised images of `PATCH_SIDE` pixels to `width` features.

    With `flips`, an image and its mirror image have the same features: the sum of both.
    """

    pooling: torch.Tensor

    def __init__(self, channels: int, *, flips: bool, filters: int) -> None:
        super().__init__()
        self.flips = flips
        self.width = 2 * filters * _CELLS_A_SIDE**2
        self.first = nn.Conv2d(channels, _FIRST_FILTERS, _KERNEL).requires_grad_(False)
        self.second = nn.Conv2d(2 * _FIRST_FILTERS, filters, _KERNEL).requires_grad_(False)
        side = self.second(self._first_layer(torch.zeros(1, channels, PATCH_SIDE, PATCH_SIDE))).shape[-1]
        self.register_buffer("pooling", _gaussian_pooling(side), persistent=False)

    def fit(self, images: torch.Tensor, random: np.random.Generator) -> None:
        """Take the filters of both layers from these images."""
        _fit_filters(self.first, images, _FIRST_DAMPING, random)
        _fit_filters(self.second, self._first_layer(images), _SECOND_DAMPING, random)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pooled = self._pooled(images)
        if self.flips:
            pooled = pooled + self._pooled(images.flip(3))
        return pooled.sqrt()

    def _first_layer(self, images: torch.Tensor) -> torch.Tensor:
        responses = self.first(images.contiguous(memory_format=torch.channels_last))
        both_signs = torch.cat([responses, -responses], 1).relu_()
        return F.avg_pool2d(both_signs, kernel_size=4, stride=2).sqrt_()

    def _pooled(self, images: torch.Tensor) -> torch.Tensor:
        # By sample, position and filter, so that pooling is a matrix product.
        responses = self.second(self._first_layer(images)).flatten(2).transpose(1, 2)
        positive = self.pooling @ (responses - _THRESHOLD).relu_()
        negative = self.pooling @ (-_THRESHOLD - responses).relu_()
        return torch.cat([positive, negative], 2).flatten(1)


def _gaussian_pooling(side: int) -> torch.Tensor:
    """Weights by cell and position. Each cell is a Gaussian window whose deviation is half the cell's side."""
    positions = (torch.arange(side) + 0.5) * _CELLS_A_SIDE / side
    centres = torch.arange(_CELLS_A_SIDE) + 0.5
    along_one_axis = (-2 * (positions - centres[:, None]).square()).softmax(1)
    return torch.kron(along_one_axis, along_one_axis)


def _fit_filters(layer: nn.Conv2d, maps: torch.Tensor, damping: float, random: np.random.Generator) -> None:
    """Make the layer centre and whiten each patch, and compare it with typical patches. Responses have variance 1."""
    windows = maps.unfold(2, _KERNEL, 1).unfold(3, _KERNEL, 1)
    count = max(_FEWEST_PATCHES, _PATCHES_FOR_A_FILTER * layer.out_channels)
    image, row, column = (random.integers(windows.shape[axis], size=count) for axis in (0, 2, 3))
    patches = windows[image, :, row, column].flatten(1)
    mean = patches.mean(0)
    patches -= mean

    covariance = patches.T @ patches / count
    variances, axes = torch.linalg.eigh(covariance.double())
    whitening = (axes * (variances + damping * variances.mean()).clamp(min=1e-12).rsqrt()).to(patches)
    filters = _typical_directions(patches @ whitening, layer.out_channels, random) @ whitening.T
    filters /= ((filters @ covariance) * filters).sum(1).mean().sqrt().clamp(min=1e-12)

    assert layer.bias is not None
    layer.weight.copy_(filters.view(layer.weight.shape))
    layer.bias.copy_(-filters @ mean)


def _typical_directions(patches: torch.Tensor, count: int, random: np.random.Generator) -> torch.Tensor:
    """Spherical k-means, in which a patch and its negative are the same, because the layers use both signs."""
    patches = F.normalize(patches)
    centres = patches[random.integers(len(patches), size=count)]
    for _ in range(_K_MEANS_ROUNDS):
        cosines = patches @ centres.T
        nearest = cosines.abs().argmax(1)
        aligned = patches * cosines.gather(1, nearest[:, None]).sign()
        # Each centre counts as one of its own members, so that one without others stays where it is.
        centres = F.normalize(centres.index_add(0, nearest, aligned))
    return centres

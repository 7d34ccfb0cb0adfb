"""ResNet (He et al., 2016). Small images get its CIFAR form: a 3x3 stem with no stride and no pooling."""

from itertools import pairwise

import torch
from torch import nn

from earl_ray.backbones.layers import PlainConvNet

# The channels of the stem and of the first stage. Each later stage doubles them.
_STEM_CHANNELS = 64
# The usual stem quarters an image's side, which would leave too little of an image up to this size.
_LARGEST_SMALL_SIDE = 64


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions beside a shortcut. A block that adds channels also halves the side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        widens = outputs != inputs
        self.first = _convolve_and_norm(inputs, outputs, kernel=3, stride=2 if widens else 1)
        self.second = _convolve_and_norm(outputs, outputs, kernel=3)
        self.shortcut = _convolve_and_norm(inputs, outputs, kernel=1, stride=2) if widens else nn.Identity()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        residual = self.second(self.first(inputs).relu_())
        return residual.add_(self.shortcut(inputs)).relu_()


def resnet(depths: tuple[int, ...], side: int, channels: int) -> tuple[nn.Module, int]:
    """The feature extractor with so many blocks in each stage, and the width of its features."""
    stem: list[nn.Module] = [_convolve_and_norm(channels, _STEM_CHANNELS, kernel=3), nn.ReLU(inplace=True)]
    # The small stem is built in any case, because a seed's later weights depend on its draws.
    if side > _LARGEST_SMALL_SIDE:
        stem = [
            _convolve_and_norm(channels, _STEM_CHANNELS, kernel=7, stride=2),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(kernel_size=3, stride=2, padding=1),
        ]
    widths = [_STEM_CHANNELS]
    for stage, depth in enumerate(depths):
        widths += [_STEM_CHANNELS * 2**stage] * depth
    blocks = [ResidualBlock(inputs, outputs) for inputs, outputs in pairwise(widths)]
    return PlainConvNet(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten()), widths[-1]


def _convolve_and_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

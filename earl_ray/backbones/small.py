"""Networks small enough for a laptop. Each function gives a feature extractor and the width of its features."""

import math

from torch import nn

from earl_ray.backbones.layers import HalvingMaxPool, PlainConvNet

# The channels of the convnet's blocks. Each block halves the image's side.
_CONVNET_CHANNELS = (32, 64, 128)
# Batch norm undoes the scale, so smaller first weights just learn faster, which short schedules need.
_FIRST_WEIGHT_SCALE = 0.4


def linear(inputs: int) -> tuple[nn.Module, int]:
    """No hidden layer: the head reads the flattened sample."""
    return nn.Flatten(), inputs


def mlp(inputs: int, width: int = 100) -> tuple[nn.Module, int]:
    """Two hidden layers of this width, with ReLUs."""
    layers = [
        nn.Flatten(),
        nn.Linear(inputs, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
    ]
    return nn.Sequential(*layers), width


def convnet(height: int, width: int, channels: int) -> tuple[nn.Module, int]:
    """Three blocks of a convolution, max pooling, batch norm and a ReLU, and then 2x2 average pooling."""
    layers: list[nn.Module] = []
    for filters in _CONVNET_CHANNELS:
        convolution = nn.Conv2d(channels, filters, kernel_size=3, padding=1, bias=False)
        convolution.weight.detach().mul_(_FIRST_WEIGHT_SCALE)
        layers += [convolution, HalvingMaxPool(), nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        channels = filters
        height //= 2
        width //= 2
    layers += [nn.AvgPool2d(2, ceil_mode=True), nn.Flatten()]
    return PlainConvNet(*layers), channels * math.ceil(height / 2) * math.ceil(width / 2)

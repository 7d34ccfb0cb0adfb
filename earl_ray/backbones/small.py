"""Networks small enough for a laptop."""

import math

from torch import nn


def linear(inputs: int) -> tuple[nn.Module, int]:
    return nn.Flatten(), inputs


def mlp(inputs: int, width: int = 100) -> tuple[nn.Module, int]:
    layers = [
        nn.Flatten(),
        nn.Linear(inputs, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
    ]
    return nn.Sequential(*layers), width


def convnet(height: int, width: int, channels: int) -> tuple[nn.Module, int]:
    layers: list[nn.Module] = []
    for filters in (32, 64, 128):
        convolution = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
        # Batch norm undoes the scale, so smaller weights just learn faster, which short schedules need.
        convolution.weight.detach().mul_(0.4)
        layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        channels = filters
    layers += [nn.AvgPool2d(2, ceil_mode=True), nn.Flatten()]
    return nn.Sequential(*layers), channels * math.ceil(height // 8 / 2) * math.ceil(width // 8 / 2)

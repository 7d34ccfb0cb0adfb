"""ResNet in its CIFAR form: a 3x3 stem with no stride and no pooling."""

import torch
from torch import nn


def _convolve_and_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        widens = outputs != inputs
        self.first = _convolve_and_norm(inputs, outputs, 3, stride=2 if widens else 1)
        self.second = _convolve_and_norm(outputs, outputs, 3)
        self.shortcut = _convolve_and_norm(inputs, outputs, 1, stride=2) if widens else nn.Identity()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(inputs).relu_()).add_(self.shortcut(inputs)).relu_()


def resnet18(channels: int) -> tuple[nn.Module, int]:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [_convolve_and_norm(channels, widths[0], 3), nn.ReLU(inplace=True)]
    blocks = map(ResidualBlock, widths, widths[1:])
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten()), widths[-1]

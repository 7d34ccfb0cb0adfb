"""ResNet. Small images get its CIFAR form: a 3x3 stem with no stride and no pooling."""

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


def resnet(depths: tuple[int, ...], side: int, channels: int) -> tuple[nn.Module, int]:
    widths = [64, *(64 * 2**stage for stage, depth in enumerate(depths) for _ in range(depth))]
    stem: list[nn.Module] = [_convolve_and_norm(channels, 64, 3), nn.ReLU(inplace=True)]
    if side > 64:
        stem = [_convolve_and_norm(channels, 64, 7, stride=2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, padding=1)]
    blocks = map(ResidualBlock, widths, widths[1:])
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten()), widths[-1]

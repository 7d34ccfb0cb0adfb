"""The networks: each a feature extractor under one linear head."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from earl_ray.backbones.efficientgcn import efficientgcn_b0
from earl_ray.backbones.resnet import resnet
from earl_ray.backbones.small import convnet, linear, mlp

# Of one sample. That of an image is its height, its width and its channels.
Shape = tuple[int, ...]
# The residual blocks in each of the four stages.
_RESNET18_DEPTHS = (2, 2, 2, 2)
_RESNET34_DEPTHS = (3, 4, 6, 3)
# Each takes the shape of a sample, and gives the extractor and the width of its features.
_EXTRACTORS: dict[str, Callable[[Shape], tuple[nn.Module, int]]] = {
    "mlp": lambda shape: mlp(math.prod(shape)),
    "linear": lambda shape: linear(math.prod(shape)),
    "convnet": lambda shape: convnet(*shape),
    "resnet18": lambda shape: resnet(_RESNET18_DEPTHS, side=shape[0], channels=shape[2]),
    "resnet34": lambda shape: resnet(_RESNET34_DEPTHS, side=shape[0], channels=shape[2]),
    "efficientgcn_b0": lambda shape: efficientgcn_b0(),
}


class Classifier(nn.Module):
    """`features` turns each input into a vector of this width, and the linear `head` turns that into logits."""

    def __init__(self, features: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.features = features
        self.head = nn.Linear(width, classes)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(inputs))


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Within this context, torch's random numbers follow from the seed alone. Its generators are then restored."""
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index or 0].manual_seed(seed)
        yield


def build_classifier(name: str, shape: Shape, classes: int, seed: int) -> Classifier:
    """The built-in network of this name, on the CPU, with random weights that follow from the seed."""
    with seeded(seed):
        features, width = _EXTRACTORS[name](shape)
        model = Classifier(features, width, classes)
        if name == "mlp":
            _initialise_as_mammoth(model)
    return model


def _initialise_as_mammoth(model: nn.Module) -> None:
    """Xavier weights and zero biases, because the MLP's results are compared with those of Mammoth's."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

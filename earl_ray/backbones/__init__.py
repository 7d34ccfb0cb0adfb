"""The networks: each a feature extractor under one linear head."""

import math
from collections.abc import Callable

import torch
from torch import nn

from earl_ray.backbones.resnet import resnet18
from earl_ray.backbones.small import convnet, linear, mlp

Shape = tuple[int, int, int]
# Each gives the extractor and the width of its features.
_EXTRACTORS: dict[str, Callable[[Shape], tuple[nn.Module, int]]] = {
    "mlp": lambda shape: mlp(math.prod(shape)),
    "linear": lambda shape: linear(math.prod(shape)),
    "convnet": lambda shape: convnet(*shape),
    "resnet18": lambda shape: resnet18(shape[2]),
}


class Classifier(nn.Module):
    def __init__(self, features: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.features = features
        self.head = nn.Linear(width, classes)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(inputs))


def build_classifier(name: str, shape: Shape, classes: int, seed: int) -> Classifier:
    """A model on the CPU whose weights follow from the seed alone. The caller's generator is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = Classifier(*_EXTRACTORS[name](shape), classes)
        if name == "mlp":
            # As in Mammoth, whose figures this network is compared with.
            for layer in model.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.xavier_uniform_(layer.weight)
                    nn.init.zeros_(layer.bias)
    return model

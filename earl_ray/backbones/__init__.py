"""The networks: each a feature extractor under one linear head."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from earl_ray.backbones.efficientgcn import efficientgcn_b0
from earl_ray.backbones.resnet import resnet
from earl_ray.backbones.small import convnet, linear, mlp

Shape = tuple[int, ...]
# Each takes the shape of a sample, and gives the extractor and the width of its features.
_EXTRACTORS: dict[str, Callable[[Shape], tuple[nn.Module, int]]] = {
    "mlp": lambda shape: mlp(math.prod(shape)),
    "linear": lambda shape: linear(math.prod(shape)),
    "convnet": lambda shape: convnet(*shape),
    "resnet18": lambda shape: resnet((2, 2, 2, 2), shape[0], shape[2]),
    "resnet34": lambda shape: resnet((3, 4, 6, 3), shape[0], shape[2]),
    "efficientgcn_b0": lambda shape: efficientgcn_b0(),
}


class Classifier(nn.Module):
    def __init__(self, features: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.features = features
        self.head = nn.Linear(width, classes)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(inputs))


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Torch's own draws follow from the seed alone, and the caller's generator is left as it was."""
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index or 0].manual_seed(seed)
        yield


def build_classifier(name: str, shape: Shape, classes: int, seed: int) -> Classifier:
    """A model on the CPU, to be trained from scratch."""
    with seeded(seed):
        model = Classifier(*_EXTRACTORS[name](shape), classes)
        if name == "mlp":
            # As in Mammoth, whose figures this network is compared with.
            for layer in model.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.xavier_uniform_(layer.weight)
                    nn.init.zeros_(layer.bias)
    return model

"""What is known of each dataset and backbone without loading it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class DatasetFacts:
    about: str
    classes: int
    shape: tuple[int, int, int]  # height, width, channels
    # An input is (pixel - mean) / std, in the units of the stored bytes.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    flips: bool = True
    # Asymmetric noise goes round blocks of this many consecutive classes.
    noise_block: int = 10
    defaults: dict[str, Any]


def _in_bytes(*shares: float) -> tuple[float, ...]:
    return tuple(255 * share for share in shares)


_CIFAR_PROTOCOL = {"backbone": "resnet18", "epochs": 50, "lr": 0.03, "augment": True, "buffer_size": 500}

DATASETS: dict[str, DatasetFacts] = {
    "digits": DatasetFacts(
        about="8x8 handwritten digits that ship with scikit-learn",
        classes=10,
        shape=(8, 8, 1),
        mean=(0.0,),
        std=(16.0,),
        flips=False,
        defaults={
            "backbone": "mlp",
            "tasks": 5,
            "epochs": 50,
            "lr": 0.1,
            "augment": False,
            "buffer_size": 100,
        },
    ),
    "fashion_mnist": DatasetFacts(
        about="28x28 grey images of clothes",
        classes=10,
        shape=(28, 28, 1),
        mean=(0.0,),
        std=(255.0,),
        defaults={
            "backbone": "mlp",
            "tasks": 5,
            "epochs": 10,
            "lr": 0.03,
            "augment": False,
            "buffer_size": 500,
        },
    ),
    "cifar10": DatasetFacts(
        about="32x32 photographs in 10 classes",
        classes=10,
        shape=(32, 32, 3),
        mean=_in_bytes(0.4914, 0.4822, 0.4465),
        std=_in_bytes(0.2470, 0.2435, 0.2616),
        defaults={**_CIFAR_PROTOCOL, "tasks": 5},
    ),
    "cifar100": DatasetFacts(
        about="32x32 photographs in 100 classes",
        classes=100,
        shape=(32, 32, 3),
        mean=_in_bytes(0.5071, 0.4865, 0.4409),
        std=_in_bytes(0.2673, 0.2564, 0.2762),
        noise_block=5,
        defaults={**_CIFAR_PROTOCOL, "tasks": 10},
    ),
}


@dataclass(frozen=True)
class BackboneFacts:
    about: str
    convolutional: bool
    # Rough milliseconds for one core to train on a batch of 32 CIFAR images. Only orders and weighs trials.
    cost: float


BACKBONES: dict[str, BackboneFacts] = {
    "mlp": BackboneFacts("two hidden layers of 100", convolutional=False, cost=2),
    "linear": BackboneFacts("one linear layer", convolutional=False, cost=0.5),
    "convnet": BackboneFacts("three conv-pool-norm blocks of 32, 64 and 128", convolutional=True, cost=30),
    "resnet18": BackboneFacts("ResNet-18 in its CIFAR form", convolutional=True, cost=1500),
}

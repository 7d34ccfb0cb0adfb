"""What is known of each backbone without building it."""

import math
from dataclasses import dataclass

from earl_ray.settings.dataset_facts import Kind

# The backbone whose filters are taken from the first task's images, without their labels.
PATCHES = "patches"
# It sees every image at this side, for which its filters and its pooling were chosen.
PATCH_SIDE = 32
# These give 4,608 features, whose Gram matrix takes 42 MB.
PATCH_FILTERS = 576
# A smaller dataset gains little from more filters than this many times the square root of its size.
_FILTERS_BY_ROOT_OF_SAMPLES = 6
# Each inner layer widens the features, and ridge's memory grows with the square of their number.
MOST_INNER_LAYERS = 8


@dataclass(frozen=True)
class BackboneFacts:
    """A backbone, as planning sees it."""

    about: str
    reads: tuple[Kind, ...]
    # Rough milliseconds for one core to train on a batch of 32, images at 32x32. Only orders and weighs trials.
    cost: float
    # It has nothing but linear layers and ReLUs.
    is_dense: bool = False
    is_pretrained: bool = False


BACKBONES: dict[str, BackboneFacts] = {
    "mlp": BackboneFacts("two hidden layers of 100", ("images", "numbers"), cost=2, is_dense=True),
    "linear": BackboneFacts("one linear layer", ("images", "numbers"), cost=0.5, is_dense=True),
    "convnet": BackboneFacts("three conv-pool-norm blocks of 32, 64 and 128", ("images",), cost=30),
    PATCHES: BackboneFacts("two fixed layers of filters from the first task's images", ("images",), cost=40),
    "resnet18": BackboneFacts("ResNet-18, in its CIFAR form up to 64 pixels", ("images",), cost=1500),
    "resnet34": BackboneFacts("ResNet-34, likewise", ("images",), cost=3000),
    "efficientgcn_b0": BackboneFacts("a graph network for skeletons", ("skeletons",), cost=15000),
}
# By the prefix of the setting's value.
PRETRAINED: dict[str, BackboneFacts] = {
    "timm": BackboneFacts("a pretrained timm model, by name or folder", ("images",), cost=200, is_pretrained=True),
    "hf": BackboneFacts(
        "a pretrained Hugging Face encoder, by name or folder", ("images", "text"), cost=1000, is_pretrained=True
    ),
}
_USERS_OWN = BackboneFacts("a network of your own", ("images", "numbers", "skeletons"), cost=30)


def patch_filters_for(samples: int) -> int:
    """The filters of `patches` that suit a dataset of this size."""
    return min(PATCH_FILTERS, round(_FILTERS_BY_ROOT_OF_SAMPLES * math.sqrt(samples)))


def is_pretrained(backbone: str) -> bool:
    """Whether the setting names a model of timm or Hugging Face."""
    return backbone.partition(":")[0] in PRETRAINED


def is_user_code(value: object) -> bool:
    """Whether a setting's value has the form package.module:name."""
    return isinstance(value, str) and ":" in value and not is_pretrained(value)


def backbone_facts(backbone: str) -> BackboneFacts:
    """The facts for any value of `backbone`: built in, pretrained or a user's own."""
    if is_user_code(backbone):
        return _USERS_OWN
    return PRETRAINED[backbone.partition(":")[0]] if is_pretrained(backbone) else BACKBONES[backbone]

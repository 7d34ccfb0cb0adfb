"""What is known of each backbone without building it."""

from dataclasses import dataclass

from earl_ray.spec.catalog import Kind


@dataclass(frozen=True)
class BackboneFacts:
    about: str
    reads: tuple[Kind, ...]
    # Rough milliseconds for one core to train on a batch of 32, images at 32x32. Only orders and weighs trials.
    cost: float


BACKBONES: dict[str, BackboneFacts] = {
    "mlp": BackboneFacts("two hidden layers of 100", ("images", "numbers"), cost=2),
    "linear": BackboneFacts("one linear layer", ("images", "numbers"), cost=0.5),
    "convnet": BackboneFacts("three conv-pool-norm blocks of 32, 64 and 128", ("images",), cost=30),
    "resnet18": BackboneFacts("ResNet-18, in its CIFAR form up to 64 pixels", ("images",), cost=1500),
    "resnet34": BackboneFacts("ResNet-34, likewise", ("images",), cost=3000),
    "efficientgcn_b0": BackboneFacts("a graph network for skeletons", ("skeletons",), cost=15000),
}
PRETRAINED: dict[str, BackboneFacts] = {
    "timm": BackboneFacts("a pretrained timm model, by name or folder", ("images",), cost=200),
    "hf": BackboneFacts("a pretrained Hugging Face encoder, by name or folder", ("images", "text"), cost=1000),
}


def is_pretrained(backbone: str) -> bool:
    return ":" in backbone


def backbone_facts(backbone: str) -> BackboneFacts:
    return PRETRAINED[backbone.partition(":")[0]] if is_pretrained(backbone) else BACKBONES[backbone]

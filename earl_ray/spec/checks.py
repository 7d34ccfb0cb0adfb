"""Settings that are each valid, and still cannot go together."""

from earl_ray.errors import InputError
from earl_ray.spec.backbones import BACKBONES, PRETRAINED, backbone_facts
from earl_ray.spec.catalog import DatasetFacts
from earl_ray.spec.settings import NOISE_BY_RATE, Settings


def check_together(settings: Settings, facts: DatasetFacts) -> None:
    _check_data(settings, facts)
    _check_noise(settings, facts)
    _check_learner(settings)


def candidates_in(batch_size: int, alpha: float | None) -> int:
    """How many samples of a batch pass admission."""
    return round((1 - (alpha or 0)) * batch_size)


def _check_data(settings: Settings, facts: DatasetFacts) -> None:
    if settings.dataset == "digits" and settings.data is not None:
        raise InputError(
            "data: digits is embedded and reads no files. Name the dataset that is there, as in dataset: cifar10, "
            "or dataset: custom for your own."
        )
    if facts.fixed_tasks and settings.tasks != facts.fixed_tasks:
        raise InputError(f"tasks: the data itself has {facts.fixed_tasks} tasks. Leave tasks unset.")
    if facts.fixed_tasks and settings.class_order != "natural":
        raise InputError("class_order: the data itself fixes the order of its tasks. Leave class_order unset.")
    if not facts.fixed_tasks and settings.tasks > facts.classes:
        raise InputError(
            f"tasks: {settings.tasks} is more than the {facts.classes} classes of {settings.dataset}. "
            f"Use {facts.classes} or fewer."
        )
    if facts.kind not in backbone_facts(settings.backbone).reads:
        every = BACKBONES | {f"{library}:NAME": each for library, each in PRETRAINED.items()}
        fitting = " or ".join(name for name, each in every.items() if facts.kind in each.reads)
        raise InputError(f"backbone: {settings.backbone} cannot read {facts.kind}. Use {fitting}.")
    if settings.augment and facts.kind != "images":
        raise InputError(f"augment: there is no augmentation for {facts.kind}. Leave augment unset.")


def _check_noise(settings: Settings, facts: DatasetFacts) -> None:
    if settings.noise in NOISE_BY_RATE and settings.noise_rate is None:
        raise InputError(f"noise: {settings.noise} needs a noise_rate, such as 0.4.")
    if settings.noise == "systematic" and settings.dataset != "cifar100":
        raise InputError("noise: systematic needs superclasses, which only cifar100 has. Use asymmetric.")
    if settings.noise == "human" and settings.dataset not in ("cifar10", "cifar100"):
        raise InputError("noise: human exists for cifar10 and cifar100. For labels of your own, use noise: file.")
    if settings.noise == "file" and settings.noise_file is None:
        raise InputError("noise: file needs a noise_file, with a label for each training sample.")
    if settings.noise == "clip" and (facts.kind != "images" or facts.fixed_tasks):
        raise InputError("noise: clip labels images, and only those whose task the data does not fix.")


def _check_learner(settings: Settings) -> None:
    if settings.buffer_size == 0:
        raise InputError(f"buffer_size: {settings.method} needs at least 1. For no buffer, use method: finetune.")
    if candidates_in(settings.batch_size, settings.alpha) == 0:
        raise InputError(
            f"alpha: {settings.alpha} admits no sample from a batch of {settings.batch_size}, so the buffer "
            "would stay empty. Lower alpha or raise batch_size."
        )
    if settings.workers > settings.batch_size:
        raise InputError(
            f"workers: {settings.workers} cannot share a batch of {settings.batch_size}. Use fewer workers."
        )

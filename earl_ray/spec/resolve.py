"""From the settings that a user gave to all the settings of a trial."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from earl_ray.errors import InputError
from earl_ray.spec.catalog import DATASETS
from earl_ray.spec.recipes import RECIPES
from earl_ray.spec.settings import FIELDS, Settings


def resolve(given: Mapping[str, Any]) -> Settings:
    """Fill in defaults, blank what the trial does not use, and check the settings against each other."""
    given = {name: value for name, value in given.items() if value is not None}
    recipe = RECIPES[given.get("method", FIELDS["method"].default)]
    protocol = DATASETS[given.get("dataset", FIELDS["dataset"].default)].defaults
    implied: dict[str, Any] = {
        "amnesia": recipe.amnesia,
        "admission": recipe.admission,
        "eviction": recipe.eviction,
    }
    if "noise_rate" in given:
        implied["noise"] = "symmetric"
    settings = Settings(**{**protocol, **implied, **given})
    blanks: dict[str, Any] = dict.fromkeys(_unused(settings))
    settings = replace(settings, **blanks)
    _check_together(settings)
    return settings


def candidates_in(batch_size: int, alpha: float | None) -> int:
    """How many samples of a batch pass admission."""
    return round((1 - (alpha or 0)) * batch_size)


def _unused(settings: Settings) -> list[str]:
    recipe = RECIPES[settings.method]
    unused = []
    if recipe.replay is None:
        unused += ["buffer_size", "alpha", "amnesia", "admission", "eviction"]
    if recipe.replay != "logits":
        unused += ["derpp_alpha", "derpp_beta"]
    if settings.admission != "alpha":
        unused.append("alpha")
    if settings.optimizer != "sgd":
        unused.append("momentum")
    if settings.noise == "none":
        unused.append("noise_rate")
    return unused


def _check_together(settings: Settings) -> None:
    classes = DATASETS[settings.dataset].classes
    if settings.tasks > classes:
        raise InputError(
            f"tasks: {settings.tasks} is more than the {classes} classes of {settings.dataset}. Use {classes} or fewer."
        )
    if settings.noise != "none" and settings.noise_rate is None:
        raise InputError(f"noise: {settings.noise} needs a noise_rate, such as 0.4.")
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
    if settings.dataset == "digits" and settings.data is not None:
        raise InputError(
            "data: digits is embedded and reads no files. Name the dataset that is there, as in dataset: cifar10."
        )

"""From the settings that a user gave to all the settings of a trial."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from earl_ray.spec.backbones import is_pretrained
from earl_ray.spec.catalog import DATASETS, DatasetFacts
from earl_ray.spec.checks import check_together
from earl_ray.spec.recipes import RECIPES
from earl_ray.spec.settings import FIELDS, NOISE_BY_LIST, NOISE_BY_RATE, Settings


def resolve(given: Mapping[str, Any], facts: DatasetFacts | None = None) -> Settings:
    """Fill in defaults, blank what the trial does not use, and check the settings against each other.

    Custom data needs its `facts`. A pretrained model's own `image_size` is filled in once its files are read.
    """
    given = {name: value for name, value in given.items() if value is not None}
    facts = facts or DATASETS[given.get("dataset", FIELDS["dataset"].default)]
    settings = Settings(**{**_defaults(given, facts), **given})
    blanks: dict[str, Any] = dict.fromkeys(_unused(settings, facts))
    settings = replace(settings, **blanks)
    check_together(settings, facts)
    return settings


def _defaults(given: Mapping[str, Any], facts: DatasetFacts) -> dict[str, Any]:
    recipe = RECIPES[given.get("method", FIELDS["method"].default)]
    defaults = {**facts.defaults, "amnesia": recipe.amnesia, "admission": recipe.admission, "eviction": recipe.eviction}
    if "noise_file" in given:
        defaults["noise"] = "file"
    elif "noise_rate" in given:
        defaults["noise"] = "symmetric"
    chosen = {**defaults, **given}
    if not is_pretrained(chosen["backbone"]):
        defaults["image_size"] = facts.image_size
    elif chosen.get("freeze"):
        defaults["augment"] = False
    return defaults


def _unused(settings: Settings, facts: DatasetFacts) -> list[str]:
    recipe, pretrained = RECIPES[settings.method], is_pretrained(settings.backbone)
    own_size = not pretrained and facts.shape is not None and settings.image_size == facts.shape[0]
    is_used = {
        ("buffer_size", "amnesia", "admission", "eviction"): recipe.replay is not None,
        ("alpha",): recipe.replay is not None and settings.admission == "alpha",
        ("derpp_alpha", "derpp_beta"): recipe.replay == "logits",
        ("momentum",): settings.optimizer == "sgd",
        ("label_column",): settings.dataset == "custom",
        ("noise_rate",): settings.noise in NOISE_BY_RATE,
        ("noise_file", "noise_column"): settings.noise in NOISE_BY_LIST,
        ("clip_model",): settings.noise == "clip",
        ("freeze",): pretrained,
        ("image_size",): facts.kind == "images" and not own_size,
        ("max_tokens",): facts.kind == "text",
    }
    return [name for names, used in is_used.items() if not used for name in names]

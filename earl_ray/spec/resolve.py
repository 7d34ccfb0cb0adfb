"""From the settings that a user gave to all the settings of a trial."""

from collections.abc import Mapping
from typing import Any

from earl_ray.errors import InputError
from earl_ray.spec.backbones import is_pretrained
from earl_ray.spec.catalog import DATASETS, DatasetFacts
from earl_ray.spec.checks import check_together
from earl_ray.spec.hyperparameters import PARTS, Defaults, has_fixed_features
from earl_ray.spec.recipes import RECIPES, Recipe
from earl_ray.spec.settings import FIELDS, HYPERPARAMETERS, NOISE_BY_LIST, NOISE_BY_RATE, PART_SETTINGS, Settings

_PLAIN_DEFAULTS = {name: field.default for name, field in FIELDS.items() if field.default is not None}


def resolve(given: Mapping[str, Any], facts: DatasetFacts | None = None, recipe: Recipe | None = None) -> Settings:
    """Fill in defaults, blank what the trial does not use, and check the settings against each other.

    Custom data needs its `facts`, and a user's method its `recipe`. A pretrained model's own `image_size` is filled
    in once its files are read.
    """
    given = {name: value for name, value in given.items() if value is not None}
    facts = facts or DATASETS[given.get("dataset", _PLAIN_DEFAULTS["dataset"])]
    recipe = recipe or RECIPES[{**_PLAIN_DEFAULTS, **facts.defaults, **given}["method"]]
    chosen = {**_PLAIN_DEFAULTS, **facts.defaults, **_implied_noise(given), **given}
    chosen.update(kind=facts.kind, paper_epochs=facts.paper_epochs, labels_are_true=facts.labels_are_true)

    def take(defaults: Defaults) -> None:
        for name, default in defaults.items():
            if name not in given:
                chosen[name] = default(chosen) if callable(default) else default

    take(recipe.defaults)
    if recipe.adapter or not is_pretrained(chosen["backbone"]):
        chosen["freeze"] = None
    take({"augment": False} if chosen["freeze"] else {})
    take({} if is_pretrained(chosen["backbone"]) else {"image_size": facts.image_size})

    has_buffer = recipe.replay is not None and chosen["buffer_size"] != 0
    for part in PART_SETTINGS:
        default = getattr(recipe, part) if has_buffer and not (part == "eviction" and recipe.evict) else None
        chosen[part] = None if default is None else given.get(part, default)
    own = {name: value for part in PART_SETTINGS for name, value in PARTS.get((part, chosen[part]), {}).items()}
    take({name: recipe.defaults.get(name, default) for name, default in own.items()})

    if ("alpha" in own or "alpha" in recipe.defaults) and (chosen["alpha"] == "auto" or given.get("auto_alpha")):
        own["auto_alpha"], chosen["auto_alpha"], chosen["alpha"] = True, True, None

    # A method's preference for a part's hyperparameter counts only where the part has it.
    of_method = {name for name in recipe.defaults if not name.startswith(("consolidation_", "cutmix"))}
    unused = {*_unused(chosen, facts, recipe), *(HYPERPARAMETERS - of_method - set(own))}
    settings = Settings(**{name: None if name in unused else chosen.get(name) for name in FIELDS})  # type: ignore[arg-type]
    check_together(settings, facts, recipe)
    return settings


def _implied_noise(given: Mapping[str, Any]) -> dict[str, str]:
    if "noise" not in given and "noise_file" in given and "noise_rate" in given:
        raise InputError("noise: there is both a noise_rate and a noise_file. Say which counts, as in noise: file.")
    return {"noise": "file"} if "noise_file" in given else {"noise": "symmetric"} if "noise_rate" in given else {}


def _unused(chosen: Mapping[str, Any], facts: DatasetFacts, recipe: Recipe) -> list[str]:
    own_size = not is_pretrained(chosen["backbone"]) and facts.shape and chosen["image_size"] == facts.shape[0]
    is_used = {
        ("buffer_size",): recipe.replay is not None,
        ("momentum",): chosen["optimizer"] == "sgd",
        ("consolidation_momentum",): chosen["optimizer"] == "sgd",
        ("shape_rank",): has_fixed_features(chosen),
        ("cutmix",): chosen["augment"],
        ("label_column",): chosen["dataset"] == "custom",
        ("noise_rate",): chosen["noise"] in NOISE_BY_RATE,
        ("noise_file", "noise_column"): chosen["noise"] in NOISE_BY_LIST,
        ("clip_model",): chosen["noise"] == "clip",
        ("image_size",): facts.kind == "images" and not own_size,
        ("max_tokens",): facts.kind == "text",
    }
    return [name for names, used in is_used.items() if not used for name in names]

"""From the settings that a user gave to all the settings of a trial."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from earl_ray.errors import InputError
from earl_ray.settings.backbones import PATCH_SIDE, PATCHES, is_pretrained, patch_filters_for
from earl_ray.settings.catalog import DATASETS, OWN_TOKENS_TO_TRAIN
from earl_ray.settings.checks import check_method, check_problem
from earl_ray.settings.data_options import COLUMN_SETTINGS
from earl_ray.settings.dataset_facts import DatasetFacts
from earl_ray.settings.declarations import Context, Setting, declared_settings
from earl_ray.settings.recipe import Recipe, UserPart
from earl_ray.settings.registry import RECIPES, parts_in_use
from earl_ray.settings.trial import (
    BUILT_IN_SETTINGS,
    COMMON_SETTINGS,
    OPTIMIZER_SETTINGS,
    PART_SETTINGS,
    PIXEL_SCENARIOS,
    Settings,
)
from earl_ray.settings.values import parse_own_value

_PLAIN_DEFAULTS = {name: declared.default for name, declared in COMMON_SETTINGS.items()}


def resolve(
    given: Mapping[str, Any],
    facts: DatasetFacts | None = None,
    recipe: Recipe | None = None,
    user_parts: Sequence[UserPart] = (),
) -> Settings:
    """Fill in defaults, leave out what the trial does not use, and check the settings against each other.

    What was given comes first, then the method's defaults, then the dataset's or a part's. Custom data needs its
    `facts`, a user's method its `recipe`, and any other part of a user's its place among `user_parts`.
    A pretrained model's own `image_size` and `interpolation` are filled in later, once its files are read.
    """
    given = {name: value for name, value in given.items() if value is not None}
    given["dataset"] = dataset_name(given)
    facts = facts or DATASETS[given["dataset"]]
    if not facts.is_custom and (unusable := sorted(given.keys() & {*COLUMN_SETTINGS, "corrections", "test_share"})):
        raise InputError(
            f"{unusable[0]}: this is for your own data, and {given['dataset']} has a protocol. Leave it unset."
        )
    values = {**_PLAIN_DEFAULTS, **facts.defaults, **_of_scenario(given, facts), **_implied_noise(given)}
    preferred = facts.preferred_method
    if preferred and "method" not in given and _suits(RECIPES[preferred], given):
        values["method"] = preferred
    recipe = recipe or RECIPES[given.get("method", values["method"])]
    context = Context(values, facts)

    _choose_common(values, given, recipe, context)
    own = _own_declarations(recipe, values, user_parts)
    for name, declared in own.items():
        if name in given:
            values[name] = parse_own_value(declared, given[name])
        else:
            values[name] = _evaluated(recipe.defaults.get(name, declared.default), context)

    used = {
        name: values[name] if declared.only_if is None or declared.only_if(context) else None
        for name, declared in (COMMON_SETTINGS | own).items()
    }
    settings = Settings.from_flat(used)
    check_method(settings, facts, recipe)
    check_problem(settings, facts)
    return settings


def dataset_name(given: Mapping[str, Any]) -> str:
    """The dataset that these settings name. `data` alone is the user's own."""
    return given.get("dataset") or ("custom" if given.get("data") else _PLAIN_DEFAULTS["dataset"])


def _suits(recipe: Recipe, given: Mapping[str, Any]) -> bool:
    """Whether a method that trains no network can honour all that was given."""
    own = {name for part in recipe.fixed_parts for name in declared_settings(part.settings)}
    of_other_parts = BUILT_IN_SETTINGS.keys() - COMMON_SETTINGS.keys() - own
    of_training = {"epochs", "buffer_size", "predict_by", *OPTIMIZER_SETTINGS, *PART_SETTINGS, *of_other_parts}
    backbone = given.get("backbone", "linear")
    can_be_fixed = backbone in ("linear", PATCHES) or is_pretrained(backbone)
    asks_for_training = given.keys() & of_training or given.get("augment") or given.get("freeze") is False
    return can_be_fixed and not asks_for_training


def _of_scenario(given: Mapping[str, Any], facts: DatasetFacts) -> dict[str, Any]:
    """The defaults that the scenario changes."""
    scenario = given.get("scenario")
    defaults = facts.pixel_scenario_defaults if scenario in PIXEL_SCENARIOS else {}
    return {**defaults, "augment": False} if scenario == "permuted" else defaults


def _implied_noise(given: Mapping[str, Any]) -> dict[str, str]:
    if "noise" not in given and "noise_file" in given and "noise_rate" in given:
        raise InputError("noise: there is both a noise_rate and a noise_file. Say which counts, as in noise: file.")
    if "noise_file" in given:
        return {"noise": "file"}
    if "open_set_share" in given:
        return {"noise": "open_set"}
    return {"noise": "symmetric"} if "noise_rate" in given else {}


def _choose_common(values: dict[str, Any], given: Mapping[str, Any], recipe: Recipe, context: Context) -> None:
    """Settle the settings that no part owns. `values` holds the dataset's defaults, and is changed in place."""
    values.update((name, value) for name, value in given.items() if name in COMMON_SETTINGS)
    of_method = {name: each for name, each in recipe.defaults.items() if name in COMMON_SETTINGS and name not in given}
    # Plain values come first, because the functions may depend on them.
    for name in sorted(of_method, key=lambda name: callable(of_method[name])):
        values[name] = _evaluated(of_method[name], context)

    if recipe.adapts_pretrained or not is_pretrained(values["backbone"]):
        values["freeze"] = None
    if values["backbone"] == PATCHES:
        values.update(freeze=True, image_size=given.get("image_size", PATCH_SIDE))
        if context.facts.samples and "patch_filters" not in given:
            values["patch_filters"] = patch_filters_for(context.facts.samples)
    if not values["freeze"] and "max_tokens" not in given:
        values["max_tokens"] = min(values["max_tokens"], OWN_TOKENS_TO_TRAIN)
    if values["freeze"] and "augment" not in given:
        values["augment"] = recipe.defaults.get("augment", False)
    if not is_pretrained(values["backbone"]) and values["image_size"] is None:
        values["image_size"] = context.facts.image_size

    if not recipe.takes_gradient_steps:
        values.update(dict.fromkeys(OPTIMIZER_SETTINGS), epochs=1)
    if recipe.merges_tasks:
        # Joint training has no stream to be tested along.
        values["anytime_every"] = None
    if recipe.replay is None:
        values["buffer_size"] = None
    for name in PART_SETTINGS:
        default = getattr(recipe, name)
        is_open = values["buffer_size"] and default is not None
        values[name] = given.get(name, default) if is_open else None


def _own_declarations(recipe: Recipe, values: Mapping[str, Any], user_parts: Iterable[UserPart]) -> dict[str, Setting]:
    """The settings of the trial's parts. Built-in parts may share one, as two that judge by a threshold do."""
    declared: dict[str, Setting] = {}
    for part in parts_in_use(recipe, values):
        declared.update(declared_settings(part.settings))
    for user_part in (*recipe.user_parts.values(), *user_parts):
        for each in user_part.settings.values():
            if each.name in declared:
                raise InputError(
                    f"{each.name} is {each.about}, and also a setting of another part of this trial. "
                    f"Rename the parameter, as in my_{each.name}."
                )
            declared[each.name] = each
    return declared


def _evaluated(default: Any, context: Context) -> Any:
    return default(context) if callable(default) else default

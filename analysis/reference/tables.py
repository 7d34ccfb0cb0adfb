"""The pages on settings, methods and columns. Each function yields its page's paragraphs and tables."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from analysis.reference.markdown import code, table
from earl_ray.results.words import shown
from earl_ray.settings.backbones import BACKBONES, PRETRAINED
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.declarations import Setting, declared_settings
from earl_ray.settings.recipe import ANY_INPUT, Part, Recipe
from earl_ray.settings.registry import PARTS, RECIPES
from earl_ray.settings.trial import BUILT_IN_SETTINGS, COMMON_SETTINGS, PART_SETTINGS
from earl_ray.settings.values import expected
from earl_ray.store.schema import TABLES


def settings_page() -> Iterator[str]:
    """The settings that every trial has, and the defaults that each dataset gives them."""
    yield "# Settings"
    yield (
        "One name serves as a setting, a grid axis, a `--set` key and a Parquet column. A value that you give comes "
        "first. Then come the [method's defaults](methods.md), the [dataset's](#datasets), and those in this table. "
        "The settings that belong to one method or part are listed [with it](methods.md)."
    )
    yield table(
        ["Setting", "Meaning", "Values", "Default"],
        ([*_described(each), _common_default(each)] for each in COMMON_SETTINGS.values()),
    )
    yield "## Datasets"
    yield table(
        ["`dataset`", "Content", "Defaults"],
        ([f"`{name}`", facts.about, _assignments(facts.defaults)] for name, facts in DATASETS.items()),
    )
    yield "## Backbones"
    backbones = {**BACKBONES, **{f"{prefix}:NAME": facts for prefix, facts in PRETRAINED.items()}}
    yield table(
        ["`backbone`", "Network", "Inputs"],
        ([f"`{name}`", facts.about, ", ".join(facts.reads)] for name, facts in backbones.items()),
    )


def methods_page() -> Iterator[str]:
    """What each method can do, and the settings of each method and part."""
    yield "# Methods and their settings"
    yield "[The methods](../methods.md) explains each of these, and says where it departs from its paper."
    yield table(
        ["`method`", "What it is", "Inputs", "Several workers", "Export", "Update"],
        ([f"`{name}`", recipe.about, *_abilities(recipe)] for name, recipe in RECIPES.items()),
    )
    for name, recipe in RECIPES.items():
        yield from _method_section(name, recipe)
    for choice, parts in PARTS.items():
        for name, part in parts.items():
            if own := _own_settings([part]):
                yield f"## {choice}: {name}"
                yield _settings_table(own, {})


def columns_page() -> Iterator[str]:
    """Each table of a store, column by column."""
    yield "# Columns"
    yield (
        "These are the tables of a [store](../store.md). Every table has `trial_id`. Tasks and epochs count from 0. "
        "Accuracies are in percent, and shares lie between 0 and 1. `trials` also has a column for each "
        "[setting](settings.md), which is null where the trial does not use that setting."
    )
    for name, layout in TABLES.items():
        settings = BUILT_IN_SETTINGS if name == "trials" else {}
        yield f"## {name}"
        yield f"This table has a row for each {layout.row_for_each}."
        yield table(
            ["Column", "Type", "Meaning"],
            ([f"`{key}`", f"`{each.type}`", each.about] for key, each in layout.columns.items() if key not in settings),
        )


def _method_section(name: str, recipe: Recipe) -> Iterator[str]:
    own = _own_settings(recipe.fixed_parts)
    choices = {choice: getattr(recipe, choice) for choice in PART_SETTINGS if getattr(recipe, choice) is not None}
    others = choices | {key: value for key, value in recipe.defaults.items() if key not in own}
    if not own and not others:
        return
    yield f"## {name}"
    if plain := {key: value for key, value in others.items() if not callable(value)}:
        yield f"Its defaults are {_assignments(plain)}."
    if computed := [f"- `{key}`: {_default(value)}" for key, value in others.items() if callable(value)]:
        yield "\n".join(computed)
    if own:
        yield _settings_table(own, recipe.defaults)


def _abilities(recipe: Recipe) -> list[str]:
    inputs = "any" if recipe.inputs == ANY_INPUT else ", ".join(recipe.inputs)
    flags = (recipe.several_workers, recipe.exportable, recipe.exportable and recipe.updatable)
    return [inputs, *("yes" if flag else "no" for flag in flags)]


def _own_settings(parts: Iterable[Part]) -> dict[str, Setting]:
    return {name: each for part in parts for name, each in declared_settings(part.settings).items()}


def _settings_table(settings: Mapping[str, Setting], defaults: Mapping[str, Any]) -> str:
    return table(
        ["Setting", "Meaning", "Values", "Default"],
        ([*_described(each), _default(defaults.get(name, each.default))] for name, each in settings.items()),
    )


def _described(declared: Setting) -> list[str]:
    return [f"`{declared.name}`", declared.about, expected(declared)]


def _common_default(declared: Setting) -> str:
    if declared.name in PART_SETTINGS:
        return "The method's"
    if not any(declared.name in facts.defaults for facts in DATASETS.values()):
        return _default(declared.default)
    if declared.default is None:
        return "The dataset's"
    return f"{_default(declared.default)}, unless the dataset has its own"


def _default(default: Any) -> str:
    """A default that is computed states its rule in the first paragraph of its docstring."""
    if not callable(default):
        return "" if default is None else f"`{shown(default)}`"
    rule = inspect.getdoc(default)
    if not rule:
        raise ValueError(f"The default {default.__module__}.{default.__qualname__} needs a docstring with its rule.")
    return " ".join(rule.split("\n\n")[0].split())


def _assignments(values: Mapping[str, Any]) -> str:
    return code(f"{name}: {shown(value)}" for name, value in values.items())

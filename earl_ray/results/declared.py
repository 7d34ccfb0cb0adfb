"""What this release declares about settings and methods, as far as reading results needs it.

Summaries and reports ask this module, and not `earl_ray.settings`. None of it imports torch or a user's code.
"""

from collections.abc import Mapping
from typing import Any

from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.registry import EARL_BASES, RECIPES
from earl_ray.settings.trial import BUILT_IN_SETTINGS, PATH_SETTINGS

# The built-in settings that can change a trial's result. Paths cannot: the fingerprints stand for their content.
RESULT_SETTINGS = tuple(name for name in BUILT_IN_SETTINGS if name not in ("save_model", *PATH_SETTINGS))
# For a setting that a release added, the value that older trials ran with.
FORMER_VALUES = {name: declared.formerly for name, declared in BUILT_IN_SETTINGS.items()}
# The settings in which EARL departs from its base.
EARL_PARTS = {name: getattr(RECIPES["earl"], name) for name in ("amnesia", "admission", "eviction")}
# As papers write them, by name.
DATASET_TITLES = {name: facts.title for name, facts in DATASETS.items()}


def method_position(method: object) -> int | None:
    """A built-in method's place in the list of methods, or None for any other value."""
    return list(RECIPES).index(method) if method in RECIPES else None


def current_revision(method: str) -> str | None:
    """What this release stores as `method_revision` for a built-in method, or None for any other method."""
    return str(RECIPES[method].revision) if method in RECIPES else None


def trains_jointly(method: str) -> bool:
    """Whether the method sees all tasks at once, which makes it an upper bound and not a rival."""
    return method in RECIPES and RECIPES[method].merges_tasks


def trains_no_network(row: Mapping[str, Any]) -> bool:
    """Whether the trial's method takes no gradient steps. The row tells, so this holds for a user's method too."""
    return "optimizer" in row and row["optimizer"] is None


def is_brought_by_method(row: Mapping[str, Any], name: str) -> bool:
    """Whether the trial's method supplies this setting's value, as L2P supplies its backbone."""
    if name == "backbone" and trains_no_network(row):
        return True
    recipe = RECIPES.get(row["method"])
    if recipe is None:
        return False
    if name == "epochs" and recipe.made_for_one_pass:
        return row.get(name) == 1
    if name not in recipe.defaults:
        return False
    default = recipe.defaults[name]
    return callable(default) or default == row.get(name)


def has_earl_parts(row: Mapping[str, Any]) -> bool:
    """Whether the trial has all three of EARL's parts, by its method's defaults or by its settings."""
    return all(row.get(name) == value for name, value in EARL_PARTS.items())


def lacks_earl_parts(row: Mapping[str, Any]) -> bool:
    """Whether the trial has none of EARL's parts."""
    return all(row.get(name) != value for name, value in EARL_PARTS.items())


def base_of(method: str) -> str:
    """The method that this one adds EARL's parts to, as `er_ace` for `earl`. Any other method is its own base."""
    return EARL_BASES.get(method, method)


def has_epochs_by_task(row: Mapping[str, Any]) -> bool:
    """Whether the trial's dataset gives each task its own number of epochs when `epochs` is null."""
    facts = DATASETS.get(row.get("dataset", ""))
    return facts is not None and bool(facts.task_epochs)

"""The user's own code, as a search names it: found and loaded once, and asked for its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from earl_ray.errors import InputError
from earl_ray.settings.backbones import is_user_code
from earl_ray.settings.declarations import Scalar, Setting
from earl_ray.settings.recipe import Recipe, UserPart
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.search import Search
from earl_ray.settings.trial import BUILT_IN_SETTINGS, CODE_SETTINGS, Settings
from earl_ray.settings.usercode import UserCode, find_user_code
from earl_ray.settings.values import parse_own_value
from earl_ray.store.former_revisions import stored_revision
from earl_ray.store.schema import RESERVED_NAMES
from earl_ray.store.store import Store


class _Loaded(NamedTuple):
    code: UserCode
    found: Any  # a Recipe for a method, and else a UserPart
    settings: list[Setting]


class CodeOfTrial(NamedTuple):
    """The last three fields of `TrialAssets`."""

    user_code: tuple[UserCode, ...]
    base_method: str | None
    user_settings: dict[str, tuple[str, ...]]


class UserFolder:
    """Modules are looked for in `folder`, then in the working directory, and then where Python looks."""

    def __init__(self, folder: Path, stores: Sequence[Store] = ()) -> None:
        # All the code that has been loaded.
        self.code_in_use: list[UserCode] = []
        self._stores = stores
        self._folders = [folder, Path()]
        self._loaded = cache(self._load)

    def known_settings(self, search: Search) -> dict[str, Setting]:
        """The built-in settings, and those of all the user's parts that the search names."""
        named = [(setting, value) for setting in CODE_SETTINGS for value in search.values_of(setting)]
        named += [("backbone", self._default_backbone(method)) for method in search.values_of("method")]
        users: dict[str, Setting] = {}
        for setting, value in named:
            for declared in self._loaded(setting, value).settings if is_user_code(value) else ():
                earlier = users.get(declared.name) or BUILT_IN_SETTINGS.get(declared.name)
                users[declared.name] = declared if earlier is None else _either(earlier, declared)
        return BUILT_IN_SETTINGS | users

    def recipe_and_parts(self, given: Mapping[str, Any]) -> tuple[Recipe | None, list[UserPart]]:
        """The recipe of the method, if one is given, and the user's other parts."""
        method = given.get("method")
        recipe = self._loaded("method", method).found if is_user_code(method) else RECIPES.get(method or "")
        named = {setting: given.get(setting) for setting in CODE_SETTINGS if setting != "method"}
        named["backbone"] = named["backbone"] or self._default_backbone(method)
        return recipe, [self._loaded(setting, value).found for setting, value in named.items() if is_user_code(value)]

    def of_trial(self, settings: Settings) -> CodeOfTrial:
        """All the user's code that a trial runs."""
        named = {setting: getattr(settings, setting) for setting in CODE_SETTINGS}
        loaded = {setting: self._loaded(setting, value) for setting, value in named.items() if is_user_code(value)}
        return CodeOfTrial(
            # A dataset's function stays on the driver. Only what it returned travels.
            tuple(each.code for setting, each in loaded.items() if setting != "dataset"),
            loaded["method"].found.base if "method" in loaded else None,
            {setting: tuple(declared.name for declared in each.settings) for setting, each in loaded.items()},
        )

    def dataset_function(self, given: Mapping[str, Any]) -> tuple[UserCode, dict[str, Scalar]]:
        """The function that `dataset` names, and the keywords that these settings give it."""
        code, function, declared = self._loaded("dataset", given["dataset"])
        values = {
            each.name: parse_own_value(each, given[each.name]) for each in declared if given.get(each.name) is not None
        }
        return code, function.keywords(values)

    def _default_backbone(self, method: str | None) -> object:
        return self._loaded("method", method).found.defaults.get("backbone") if is_user_code(method) else None

    def _load(self, setting: str, name: str) -> _Loaded:
        code = find_user_code(setting, name, self._folders)
        with code.loaded() as found:
            parts = found.user_parts.values() if isinstance(found, Recipe) else [found]
        declared = [each for part in parts for each in part.settings.values()]
        for each in declared:
            if each.name in RESERVED_NAMES:
                raise InputError(
                    f"{name}: {each.name} is {each.about}, and also the name of a column of results. "
                    f"Rename the parameter, as in my_{each.name}."
                )
        base = found.base if isinstance(found, Recipe) else None
        code = replace(code, stored_revision=stored_revision(code, base, self._stores))
        self.code_in_use.append(code)
        return _Loaded(code, found, declared)


def _either(first: Setting, second: Setting) -> Setting:
    """For a name that parts of different trials declare. Each trial checks its value against its own part's range."""
    if first.type is not second.type:
        raise InputError(
            f"{first.name} is of type {first.type.__name__} as {first.about}, and of type {second.type.__name__} as "
            f"{second.about}. A setting has one column, so give both one type, or rename one."
        )
    # The choices of a number are words that it takes besides, and those of a text are all that it takes.
    choices = () if first.type is str else first.choices + second.choices
    return replace(first, bounds={}, choices=choices, tunable=first.tunable and second.tunable)

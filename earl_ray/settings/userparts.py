"""A user's own parts: the settings in their signatures, and the recipe that puts them into a method."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from earl_ray.errors import InputError, suggestion
from earl_ray.settings.data_options import DATA_OPTIONS
from earl_ray.settings.declarations import Scalar, Setting, declared_settings
from earl_ray.settings.recipe import LABEL_REPLAY, REPLAY_LOOP, Recipe, UserPart
from earl_ray.settings.registry import PARTS, RECIPES
from earl_ray.settings.trial import BUILT_IN_SETTINGS, COMMON_SETTINGS, PART_SETTINGS
from earl_ray.settings.values import parse_own_value, parse_value, plain_key, unknown_setting

_SETTING_TYPES = (bool, int, float, str)
# These are known before a method is, so a method cannot give their defaults.
_NO_DEFAULTS_FOR = ("method", "dataset", "data", "scenario", *DATA_OPTIONS, "clip_model")
# The argument that gives a user's function, and the setting whose built-in choices it replaces.
_REPLACES = {"admit": "admission", "evict": "eviction"}
# The settings that only a learner can act on. It lists those that it does in `follows`.
_OF_THE_LOOP = ("amnesia", "admission", "eviction")


def recipe(
    base: str,
    *,
    stream_loss: Callable[..., Any] | None = None,
    extra_loss: Callable[..., Any] | None = None,
    admit: Callable[..., Any] | None = None,
    evict: Callable[..., Any] | None = None,
    end_task: Callable[..., Any] | None = None,
    learner: type | None = None,
    amnesia: bool | None = None,
    admission: str | None = None,
    eviction: str | None = None,
    consolidation: str | None = None,
    defaults: Mapping[str, Any] | None = None,
    several_workers: bool | None = None,
    exportable: bool | None = None,
    updatable: bool | None = None,
) -> Recipe:
    """A built-in method with some of its parts replaced. Name the result as `method: package.module:name`.

    Each keyword-only parameter of a part that has a type and a default is a setting. It can be set, swept, tuned and
    plotted, and gets a column.

    Args:
        base: The built-in method to start from, such as "earl".
        stream_loss: `f(logits, labels)` gives a loss for each sample. It also scores the stream. The logits hold only
            the classes that the method's mask leaves, and the labels number those columns. A third parameter named
            `classes` gets each column's class.
        extra_loss: `f(step)` gives one number, which is added to the loss of each training step. `step` is a
            `TrainingStep`. A class may take the bench when it is made, and have a learner's task hooks and `tensors`.
        admit: `f(losses, labels, random)` gives the rows of a batch that may enter the buffer.
        evict: `f(buffer, task, random)` gives the slot to free in a full buffer.
        end_task: `f(bench, task, random)` runs at the end of each task.
        learner: A subclass of `earl_ray.learn.base.Learner`, for a loop of your own.
        amnesia, admission, eviction, consolidation: Other defaults for the settings that choose built-in parts.
        defaults: Other defaults for any other settings. Those of the base stay unless they are named here.
        several_workers, exportable, updatable: What the method can do. Each follows the base, but a `learner` is
            taken to run on one worker and not to be updatable. Nor is an `extra_loss` with `tensors` updatable.

    Raises:
        InputError: If the base has no use for an argument, or a name or value is not known.

    Example:
        def gce(logits, labels, *, q: float = 0.7):
            return (1 - logits.softmax(1).gather(1, labels[:, None])[:, 0] ** q) / q

        robust = earl_ray.recipe("earl", stream_loss=gce)
    """
    if base not in RECIPES:
        raise InputError(f"recipe: {base!r} is not a built-in method. {suggestion(str(base), RECIPES)}")
    code = {"stream_loss": stream_loss, "extra_loss": extra_loss, "admit": admit, "evict": evict}
    code |= {"end_task": end_task, "learner": learner}
    parts = {role: user_part(role, each) for role, each in code.items() if each is not None}
    derived = replace(RECIPES[base], base=base, user_parts=parts)
    if learner is not None:
        derived = _with_learner(derived, learner)
    if stream_loss is not None and not derived.takes_stream_loss:
        raise InputError(f"recipe: {base} has a loss of its own, so it cannot take a stream_loss.")
    if extra_loss is not None and not (derived.takes_stream_loss or derived.terms):
        raise InputError(f"recipe: {base} does not train in the replay loop, so it cannot take an extra_loss.")
    if hasattr(extra_loss, "tensors"):
        derived = replace(derived, updatable=False)

    choices = {"amnesia": amnesia, "admission": admission, "eviction": eviction, "consolidation": consolidation}
    given = {plain_key(name): value for name, value in (defaults or {}).items()}
    given |= {name: value for name, value in choices.items() if value is not None}
    derived = _with_choices(derived, {name: given.pop(name) for name in PART_SETTINGS if name in given})
    checked = {name: _checked_default(derived, name, value) for name, value in given.items()}

    abilities = {"several_workers": several_workers, "exportable": exportable, "updatable": updatable}
    declared: dict[str, Any] = {name: bool(value) for name, value in abilities.items() if value is not None}
    return replace(derived, defaults={**derived.defaults, **checked}, **declared)


def user_part(role: str, code: Callable[..., Any]) -> UserPart:
    """A function or class with its settings. `role` is the argument or setting that gave it."""
    if not callable(code):
        raise InputError(f"{role}: {code!r} is neither a function nor a class.")
    owner = getattr(code, "__name__", role)
    settings = {}
    for parameter in _signature(code).parameters.values():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        if parameter.default is parameter.empty:
            raise InputError(f"{role}: the parameter {parameter.name} of {owner} needs a default.")
        if declared := _declaration(parameter, owner):
            _check_name(declared)
            # Tuning a part of the problem would only pick an easier one.
            settings[parameter.name] = replace(declared, tunable=role not in ("dataset", "noise", "scenario"))
    return UserPart(code, settings)


def _signature(code: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(code, eval_str=True)
    except NameError:
        # Some annotation names a type that is imported for type checkers only. Those of settings need no import.
        return inspect.signature(code)
    except ValueError:
        # A function written in C may have no signature.
        return inspect.Signature()


def _declaration(parameter: inspect.Parameter, owner: str) -> Setting | None:
    """None unless the parameter's type is one that a column can hold."""
    annotation = parameter.annotation
    bounds: dict[str, float] = {}
    choices: tuple[str, ...] = ()
    if get_origin(annotation) is Annotated:
        limits = FieldInfo.from_annotation(annotation).metadata
        bounds = {end: getattr(each, end) for each in limits for end in ("gt", "ge", "lt", "le") if hasattr(each, end)}
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Literal and all(isinstance(each, str) for each in get_args(annotation)):
        choices, annotation = get_args(annotation), str
    kind = next((each for each in _SETTING_TYPES if annotation in (each, each.__name__)), None)
    if kind is None:
        return None
    name = plain_key(parameter.name)
    declared = Setting(f"a parameter of {owner}", bounds=bounds, choices=choices, name=name, type=kind)
    return replace(declared, default=parse_own_value(declared, parameter.default))


def _check_name(declared: Setting) -> None:
    """A name is one column, with one type and one meaning."""
    built_in = BUILT_IN_SETTINGS.get(declared.name)
    if built_in and (declared.name in COMMON_SETTINGS or built_in.type is not declared.type):
        raise InputError(
            f"{declared.name} is {declared.about}, and already means: {built_in.about}. "
            f"Rename the parameter, as in my_{declared.name}."
        )


def _with_learner(derived: Recipe, learner: Any) -> Recipe:
    """The recipe without the settings and parts of the replay loop that this learner would leave idle."""
    # Compared by name, because importing these classes would import torch.
    ancestors = {f"{each.__module__}:{each.__name__}" for each in getattr(learner, "__mro__", ())}
    if "earl_ray.learn.base:Learner" not in ancestors:
        raise InputError("recipe: learner must be a subclass of earl_ray.learn.base.Learner.")
    idle: dict[str, Any] = {name: None for name in _OF_THE_LOOP if name not in learner.follows}
    if REPLAY_LOOP.code not in ancestors:
        for role in ("stream_loss", "extra_loss", *_REPLACES):
            if role in derived.user_parts:
                raise InputError(f"recipe: {role} is a part of the replay loop, which this learner replaces.")
        # It keeps the buffer, without the base's losses and their settings.
        idle |= {"replay": derived.replay and LABEL_REPLAY, "stream_loss": None, "terms": ()}
    return replace(derived, several_workers=False, updatable=False, **idle)


def _with_choices(derived: Recipe, choices: Mapping[str, Any]) -> Recipe:
    """The recipe with other defaults for the settings that choose parts, and none where a function takes over."""
    changes = {}
    for name, value in choices.items():
        if getattr(RECIPES[str(derived.base)], name) is None:
            raise InputError(f"recipe: {derived.base} has no {name} to choose.")
        if getattr(derived, name) is None:
            raise InputError(f"recipe: {name} would do nothing, because the learner does not list it in `follows`.")
        changes[name] = parse_value(name, value, Path())
    for role, name in _REPLACES.items():
        if role not in derived.user_parts:
            continue
        if name in choices:
            raise InputError(f"recipe: {role} replaces {name}. Give one of them.")
        if getattr(derived, name) is None:
            raise InputError(f"recipe: {derived.base} has no {name} for {role} to replace.")
        changes[name] = None
    return replace(derived, **changes)


def _checked_default(derived: Recipe, name: str, value: Any) -> Scalar:
    if name in _NO_DEFAULTS_FOR or (name in COMMON_SETTINGS and name.startswith("noise")):
        raise InputError(f"recipe: {name} is not a method's choice. Set it in the search.")
    if name in ("buffer_size", "predict_by") and derived.replay is None:
        raise InputError(f"recipe: {derived.base} has no buffer, so it has no {name}.")
    if name in COMMON_SETTINGS:
        return parse_value(name, value, Path.cwd())
    own = _possible_own_settings(derived)
    if name in own:
        return parse_own_value(own[name], value)
    if name in BUILT_IN_SETTINGS:
        raise InputError(f"recipe: no part of {derived.base} has the setting {name}.")
    raise unknown_setting(name, [*COMMON_SETTINGS, *own])


def _possible_own_settings(derived: Recipe) -> dict[str, Setting]:
    """Those of the recipe's parts, and of the built-in parts that a setting can put into it."""
    open_choices = [choices for name, choices in PARTS.items() if getattr(derived, name) is not None]
    parts = [*(part for choices in open_choices for part in choices.values()), *derived.fixed_parts]
    built_in = {name: each for part in parts for name, each in declared_settings(part.settings).items()}
    return built_in | {each.name: each for part in derived.user_parts.values() for each in part.settings.values()}

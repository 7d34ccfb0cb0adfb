"""The `tune:` section of a search file."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError, field_validator

from earl_ray.errors import InputError
from earl_ray.settings.declarations import Setting
from earl_ray.settings.sections import SearchSection, mapping, parse_section
from earl_ray.settings.trial import COMMON_SETTINGS
from earl_ray.settings.values import parse_own_value, parse_value, plain_key

HALVING = "halving"
# With `seeds` above 1, this many of the best points are scored again on the further seeds.
CONFIRMED_POINTS = 3
# Halving's default number of points. On five tasks, these take about a third of the time of a full study.
_HALVING_TRIALS = 12
# The first task shows no forgetting, and ranks the points little better than chance.
_FEWEST_TASKS_TO_RANK = 2
# On a long stream, the first rung comes after this share of the tasks.
_FIRST_RUNG_SHARE = 0.2
# The reduction factor of successive halving: one trial in this many goes on from each rung.
_REDUCTION = 3


class Range(SearchSection):
    """The numbers between two ends, which are whole numbers if the setting takes only those."""

    low: Any
    high: Any
    log: bool = False


class Budget(SearchSection):
    """How a study spends its trials."""

    trials: int = Field(20, ge=1, le=1000)
    validation: float = Field(0.2, gt=0, le=0.5)
    parallel: int = Field(2, ge=1, le=1000)
    prune: bool | Literal["halving"] = False
    seeds: int = Field(1, ge=1, le=100)

    @field_validator("prune", mode="before")
    @classmethod
    def _known_pruning(cls, value: Any) -> Any:
        if isinstance(value, str) and plain_key(value) == HALVING:
            return HALVING
        try:
            return TypeAdapter(bool).validate_python(value)
        except ValidationError:
            raise ValueError("it must be halving, true or false") from None


class Rung(NamedTuple):
    """A cut of successive halving: once the trials have learnt so many `tasks`, only so many `survivors` go on."""

    tasks: int
    survivors: int


def halving_rungs(points: int, tasks: int, fewest_survivors: int) -> list[Rung]:
    """The cuts for so many points on a stream of so many tasks. Each comes after twice the tasks of the one before."""
    rungs, running = [], points
    end = max(_FEWEST_TASKS_TO_RANK, round(_FIRST_RUNG_SHARE * tasks))
    while end < tasks and running > fewest_survivors:
        running = max(fewest_survivors, math.ceil(running / _REDUCTION))
        rungs.append(Rung(end, running))
        end *= 2
    return rungs


Space = dict[str, Range | list[Any]]


@dataclass(frozen=True)
class Tuning:
    """Which settings to tune, and with what budget."""

    space: Space
    budget: Budget

    def checked(self, declared: Callable[[str], Setting]) -> "Tuning":
        """The same with every value typed by its setting's declaration."""
        space = {name: _checked_dimension(declared(name), dimension) for name, dimension in self.space.items()}
        return Tuning(space, self.budget)


def corners(space: Space) -> list[dict[str, Any]]:
    """Every combination of the named choices, with all numbers at their lowest and at their highest.

    Only named choices decide which settings a trial uses, so these few points stand for the whole space.
    """
    numeric = {
        name: (values.low, values.high) if isinstance(values, Range) else (min(values), max(values))
        for name, values in space.items()
        if isinstance(values, Range) or _are_numbers(values)
    }
    named = {name: values for name, values in space.items() if name not in numeric}
    return [
        {**dict(zip(named, choice, strict=True)), **{name: ends[end] for name, ends in numeric.items()}}
        for choice in itertools.product(*named.values())
        for end in (0, 1)
    ]


def every_point(space: Space, at_most: int) -> list[dict[str, Any]] | None:
    """All the points of a small space, or None if there are more."""
    axes: list[Sequence[Any]] = []
    for values in space.values():
        if isinstance(values, Range) and (isinstance(values.low, float) or values.high - values.low >= at_most):
            return None
        axes.append(range(values.low, values.high + 1) if isinstance(values, Range) else values)
    if math.prod(map(len, axes)) > at_most:
        return None
    return [dict(zip(space, point, strict=True)) for point in itertools.product(*axes)]


def parse_tuning(raw: Any, base: Path) -> Tuning:
    """Read the section. `Tuning.checked` then types its values."""
    options = {plain_key(key): value for key, value in mapping("tune", raw).items()}
    dimensions = mapping("tune: space", options.pop("space", None))
    budget = parse_section(Budget, "tune", options, also=["space"])
    if budget.prune == HALVING and "parallel" in options:
        raise InputError(
            "tune: parallel has no effect with prune: halving, which starts all points at once. Remove it."
        )
    if budget.prune == HALVING and "trials" not in options:
        budget = budget.model_copy(update={"trials": _HALVING_TRIALS})
    if not dimensions:
        raise InputError("tune needs a space, such as space: {lr: {low: 3e-3, high: 0.3, log: true}}.")
    space = {(name := plain_key(key)): _parse_dimension(name, value, base) for key, value in dimensions.items()}
    return Tuning(space, budget)


def _parse_dimension(name: str, raw: Any, base: Path) -> Range | list[Any]:
    if isinstance(raw, list) and raw and None not in raw:
        return [parse_value(name, value, base) for value in raw]
    if not isinstance(raw, dict):
        raise _not_a_dimension(name)
    return parse_section(Range, f"tune: space: {name}", raw)


def _checked_dimension(declared: Setting, dimension: Range | list[Any]) -> Range | list[Any]:
    where = f"tune: space: {declared.name}"
    if not declared.tunable:
        raise InputError(f"{where} is part of the experiment, not a choice of the learner. Move it to grid.")
    if isinstance(dimension, list):
        is_typed = declared.name in COMMON_SETTINGS
        return list(dict.fromkeys(value if is_typed else parse_own_value(declared, value) for value in dimension))
    if declared.type not in (int, float):
        raise _not_a_dimension(declared.name)
    low, high = parse_own_value(declared, dimension.low), parse_own_value(declared, dimension.high)
    if isinstance(low, str) or isinstance(high, str) or low >= high:
        raise InputError(f"{where}: low must be below high.")
    if dimension.log and low <= 0:
        raise InputError(f"{where}: with log, low must be above 0.")
    return Range(low=low, high=high, log=dimension.log)


def _not_a_dimension(name: str) -> InputError:
    return InputError(f"tune: space: {name} must be a [list] of values or, for a number, {{low: A, high: B}}.")


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)

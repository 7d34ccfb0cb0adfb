"""The `tune:` section of a search file."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from earl_ray.errors import InputError
from earl_ray.spec.sections import Section, mapping, parse_section
from earl_ray.spec.settings import base_type
from earl_ray.spec.values import parse_value, plain_key, setting_name

# These define the problem or the machine. Choosing them by validation accuracy would only pick an easier problem.
_NOT_TUNABLE = (
    *("dataset", "data", "label_column", "train_per_class", "tasks", "class_order", "seed", "workers"),
    *("diagnostics", "save_model"),
    *("noise", "noise_rate", "noise_file", "noise_column", "clip_model"),
)


class Range(Section):
    low: Any
    high: Any
    log: bool = False


class Budget(Section):
    trials: int = Field(20, ge=1, le=1000)
    validation: float = Field(0.2, gt=0, le=0.5)
    parallel: int = Field(2, ge=1, le=1000)
    prune: bool = False


Space = dict[str, Range | list[Any]]


@dataclass(frozen=True)
class Tuning:
    space: Space
    budget: Budget


def corners(space: Space) -> list[dict[str, Any]]:
    """Every combination of the named choices, with all numbers at their lowest and at their highest.

    Only named choices decide which settings a trial uses, so these few points stand for the whole space.
    """
    numeric = {
        name: (values.low, values.high) if isinstance(values, Range) else (min(values), max(values))
        for name, values in space.items()
        if base_type(name) in (int, float) and (isinstance(values, Range) or "auto" not in values)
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
    for name, values in space.items():
        if isinstance(values, Range) and (base_type(name) is float or values.high - values.low >= at_most):
            return None
        axes.append(range(values.low, values.high + 1) if isinstance(values, Range) else values)
    if math.prod(map(len, axes)) > at_most:
        return None
    return [dict(zip(space, point, strict=True)) for point in itertools.product(*axes)]


def parse_tuning(raw: Any, base: Path) -> Tuning:
    options = {plain_key(key): value for key, value in mapping("tune", raw).items()}
    dimensions = mapping("tune: space", options.pop("space", None))
    budget = parse_section(Budget, "tune", options, also=["space"])
    if not dimensions:
        raise InputError("tune needs a space, such as space: {lr: {low: 3e-3, high: 0.3, log: true}}.")
    space = {(name := setting_name(key)): _parse_dimension(name, value, base) for key, value in dimensions.items()}
    return Tuning(space, budget)


def _parse_dimension(name: str, raw: Any, base: Path) -> Range | list[Any]:
    where = f"tune: space: {name}"
    if name in _NOT_TUNABLE:
        raise InputError(f"{where} is part of the experiment, not a choice of the learner. Move it to grid.")
    if isinstance(raw, list) and raw and None not in raw:
        return list(dict.fromkeys(parse_value(name, value, base) for value in raw))
    if not isinstance(raw, dict) or base_type(name) not in (int, float):
        raise InputError(f"{where} must be a [list] of values or, for a number, {{low: A, high: B}}.")
    given = parse_section(Range, where, raw)
    low, high = parse_value(name, given.low, base), parse_value(name, given.high, base)
    if not all(isinstance(end, int | float) for end in (low, high)) or low >= high:
        raise InputError(f"{where}: low must be below high.")
    if given.log and low <= 0:
        raise InputError(f"{where}: with log, low must be above 0.")
    return Range(low=low, high=high, log=given.log)

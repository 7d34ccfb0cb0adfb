"""The values that a study may choose from."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from earl_ray.errors import InputError
from earl_ray.settings.declarations import Setting
from earl_ray.settings.sections import SearchSection, mapping, parse_section
from earl_ray.settings.trial import COMMON_SETTINGS
from earl_ray.settings.values import parse_own_value, parse_value, plain_key

# Few enough to print and paste, and finer than any score can tell apart.
_DIGITS = 3
# A value lies at an edge if it is within this share of its range from one end.
_EDGE_SHARE = 0.1


class Range(SearchSection):
    """The numbers between two ends, which are whole numbers if the setting takes only those."""

    low: Any
    high: Any
    log: bool = False

    def share(self, value: float) -> float:
        """How far the value lies from `low` towards `high`, on the range's scale."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def rounded(self, value: Any) -> Any:
        """A fraction cut to three significant digits, or to more if the range would keep fewer than ten values."""
        if isinstance(self.low, int):
            return value
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = max(_DIGITS, math.ceil(math.log10(narrowness)) + 1)
        return nearest(self, float(f"{value:.{digits}g}"))


Dimension = Range | list[Any]
Space = dict[str, Dimension]


def value_at(dimension: Dimension, share: float) -> Any:
    """The value at a share from 0 to just below 1. Each choice or whole number takes its equal part of the scale."""
    if isinstance(dimension, list):
        return dimension[int(share * len(dimension))]
    is_whole = isinstance(dimension.low, int)
    low, high = dimension.low - is_whole / 2, dimension.high + is_whole / 2
    value = low * (high / low) ** share if dimension.log else low + share * (high - low)
    return nearest(dimension, round(value) if is_whole else value)


def nearest(dimension: Dimension, value: Any) -> Any:
    """The value itself if it lies in the dimension, or else the nearest number. Failing that, a middle or first one."""
    if isinstance(dimension, Range):
        if not _are_numbers([value]):
            return dimension.rounded(value_at(dimension, 0.5))
        return min(max(value, dimension.low), dimension.high)
    if value in dimension:
        return dimension[dimension.index(value)]
    numbers = [each for each in dimension if _are_numbers([each, value])]
    return min(numbers, key=lambda each: abs(each - value), default=dimension[0])


def ends(dimension: Dimension) -> tuple[Any, Any] | None:
    """The lowest and the highest value, or None if the values are not all numbers."""
    if isinstance(dimension, Range):
        return dimension.low, dimension.high
    return (min(dimension), max(dimension)) if _are_numbers(dimension) else None


def end_near(dimension: Dimension, value: Any) -> Any:
    """The end at whose edge the value lies, or None. A list of two numbers is a choice, and has no edges."""
    if not _are_numbers([value]) or not (both := ends(dimension)):
        return None
    if isinstance(dimension, list):
        return value if len(dimension) > 2 and value in both else None
    share = dimension.share(value)
    return dimension.low if share <= _EDGE_SHARE else dimension.high if share >= 1 - _EDGE_SHARE else None


def corners(space: Space) -> list[dict[str, Any]]:
    """Every combination of the named choices, with all numbers at their lowest and at their highest.

    Only named choices decide which settings a trial uses, so these few points stand for the whole space.
    """
    numeric = {name: both for name, values in space.items() if (both := ends(values))}
    named = {name: values for name, values in space.items() if name not in numeric}
    return [
        {**dict(zip(named, choice, strict=True)), **{name: both[end] for name, both in numeric.items()}}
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


def parse_space(where: str, raw: Any, base: Path) -> Space:
    """Read a list or a range for each setting. `checked_dimension` then types them. `where` is for an error."""
    named = {plain_key(key): value for key, value in mapping(where, raw).items()}
    return {name: _parse_dimension(f"{where}: {name}", name, value, base) for name, value in named.items()}


def checked_dimension(where: str, declared: Setting, dimension: Dimension) -> Dimension:
    """The dimension with its values typed by the setting's declaration."""
    where = f"{where}: {declared.name}"
    if not declared.tunable:
        raise InputError(f"{where} is part of the experiment, not a choice of the learner. Move it to grid.")
    if isinstance(dimension, list):
        is_typed = declared.name in COMMON_SETTINGS
        return list(dict.fromkeys(value if is_typed else parse_own_value(declared, value) for value in dimension))
    if declared.type not in (int, float):
        raise _not_a_dimension(where)
    low, high = parse_own_value(declared, dimension.low), parse_own_value(declared, dimension.high)
    if isinstance(low, str) or isinstance(high, str) or low >= high:
        raise InputError(f"{where}: low must be below high.")
    if dimension.log and low <= 0:
        raise InputError(f"{where}: with log, low must be above 0.")
    return Range(low=low, high=high, log=dimension.log)


def _parse_dimension(where: str, name: str, raw: Any, base: Path) -> Dimension:
    if isinstance(raw, list) and raw and None not in raw:
        return [parse_value(name, value, base) for value in raw]
    if not isinstance(raw, dict):
        raise _not_a_dimension(where)
    return parse_section(Range, where, raw)


def _not_a_dimension(where: str) -> InputError:
    return InputError(f"{where} must be a [list] of values or, for a number, {{low: A, high: B}}.")


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)

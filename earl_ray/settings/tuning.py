"""The `tune:` section of a search file."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError, field_validator

from earl_ray.errors import InputError
from earl_ray.settings.declarations import Setting
from earl_ray.settings.sections import SearchSection, mapping, parse_section
from earl_ray.settings.space import Space, checked_dimension, parse_space
from earl_ray.settings.trial import COMMON_SETTINGS
from earl_ray.settings.values import parse_own_value, parse_value, plain_key

HALVING = "halving"
# TPE needs a few results to model. More would use up much of the default budget of 20.
FIRST_POINTS = 8
# Finished trials needed before their median may prune another.
PRUNE_AFTER = 4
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


class Budget(SearchSection):
    """How a study spends its trials."""

    trials: int = Field(20, ge=1, le=1000)
    validation: float = Field(0.2, gt=0, le=0.5)
    parallel: int | None = Field(None, ge=1, le=1000)
    prune: bool | Literal["halving"] = False
    seeds: int = Field(1, ge=1, le=100)
    trade_off: Literal["memory_mb", "train_seconds"] | None = None

    def results_awaited(self, point: int) -> int:
        """How many of the first points must have ended before this one, counted from 0, is proposed from them."""
        if self.parallel:
            return max(0, point - self.parallel + 1)
        # With half of the points so far still out, their number doubles in the time of one trial.
        if point >= FIRST_POINTS:
            return max(FIRST_POINTS, point // 2)
        return PRUNE_AFTER if self.prune and point >= PRUNE_AFTER else 0

    @field_validator("trade_off", mode="before")
    @classmethod
    def _plain_name(cls, value: Any) -> Any:
        return plain_key(value) if isinstance(value, str) else value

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


@dataclass(frozen=True)
class Tuning:
    """Which settings to tune, with what budget, and what to change in the winners."""

    space: Space
    budget: Budget
    # By method: its ranges on top of `space`.
    space_for: dict[str, Space] = field(default_factory=dict)
    ablations: list[dict[str, Any]] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """The settings that any method tunes, in the order written."""
        return list(dict.fromkeys(name for space in (self.space, *self.space_for.values()) for name in space))

    @property
    def ablated(self) -> list[str]:
        """The settings that any ablation changes."""
        return list(dict.fromkeys(name for change in self.ablations for name in change))

    def space_of(self, method: str) -> Space:
        """What is tuned for one method."""
        return self.space | self.space_for.get(method, {})

    def values_of(self, name: str) -> list[Any]:
        """Every value that is listed for a setting."""
        dimensions = [space.get(name) for space in (self.space, *self.space_for.values())]
        listed = [value for each in dimensions if isinstance(each, list) for value in each]
        return [*listed, *(change[name] for change in self.ablations if name in change)]

    def without(self, names: Collection[str]) -> "Tuning":
        """The same with these settings no longer tuned."""

        def rest(space: Space) -> Space:
            return {name: dimension for name, dimension in space.items() if name not in names}

        space_for = {method: rest(space) for method, space in self.space_for.items()}
        return replace(self, space=rest(self.space), space_for=space_for)

    def checked(self, declared: Callable[[str], Setting]) -> "Tuning":
        """The same with every value typed by its setting's declaration."""

        def typed(where: str, space: Space) -> Space:
            return {name: checked_dimension(where, declared(name), dimension) for name, dimension in space.items()}

        return Tuning(
            typed("tune: space", self.space),
            self.budget,
            {method: typed(f"tune: space_for: {method}", space) for method, space in self.space_for.items()},
            [{name: _ablated(declared(name), value) for name, value in change.items()} for change in self.ablations],
        )


def parse_tuning(raw: Any, base: Path) -> Tuning:
    """Read the section. `Tuning.checked` then types its values."""
    options = {plain_key(key): value for key, value in mapping("tune", raw).items()}
    space = parse_space("tune: space", options.pop("space", None), base)
    space_for = {
        (method := parse_value("method", key, base)): parse_space(f"tune: space_for: {method}", own, base)
        for key, own in mapping("tune: space_for", options.pop("space_for", None)).items()
    }
    ablations = _parse_ablations(options.pop("ablate", None), base)
    tuning = Tuning(space, _parse_budget(options), space_for, ablations)
    if not tuning.names:
        raise InputError("tune needs a space, such as space: {lr: {low: 3e-3, high: 0.3, log: true}}.")
    if space_for and "method" in tuning.names:
        raise InputError("tune: space_for needs a study for each method. Move method to grid.")
    return tuning


def _parse_budget(options: dict[str, Any]) -> Budget:
    budget = parse_section(Budget, "tune", options, also=["space", "space_for", "ablate"])
    if budget.prune == HALVING and budget.parallel:
        raise InputError(
            "tune: parallel has no effect with prune: halving, which starts all points at once. Remove it."
        )
    if budget.prune and budget.trade_off:
        raise InputError("tune: prune would stop the cheap points that trade_off looks for. Remove one of them.")
    if budget.prune == HALVING and "trials" not in options:
        return budget.model_copy(update={"trials": _HALVING_TRIALS})
    return budget


def _parse_ablations(raw: Any, base: Path) -> list[dict[str, Any]]:
    if raw is None:
        return []
    if not isinstance(raw, list) or not all(
        isinstance(each, dict) and each and None not in each.values() for each in raw
    ):
        raise InputError("tune: ablate must list changes of settings, as in [{amnesia: false}, {admission: all}].")
    return [{(name := plain_key(key)): parse_value(name, value, base) for key, value in each.items()} for each in raw]


def _ablated(declared: Setting, value: Any) -> Any:
    if not declared.tunable:
        raise InputError(
            f"tune: ablate: {declared.name} is part of the experiment, not a choice of the learner. Move it to grid."
        )
    return value if declared.name in COMMON_SETTINGS else parse_own_value(declared, value)

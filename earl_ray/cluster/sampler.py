"""Tune's OptunaSearch, as the ask and tell of one study."""

import itertools
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ray.tune.search.optuna import OptunaSearch

from earl_ray.randomness import Source, generator
from earl_ray.spec.settings import base_type
from earl_ray.spec.tuning import Range, Space

RANDOM_TRIALS = 8


class OptunaSampler:
    def __init__(self, space: Space, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            seed=int(generator(seed, Source.TUNING).integers(2**31)), n_startup_trials=RANDOM_TRIALS
        )
        distributions = {name: _distribution(name, space[name]) for name in sorted(space)}
        self._search = OptunaSearch(distributions, metric="val_faa", mode="max", sampler=sampler)
        self._tickets = map(str, itertools.count())

    def ask(self) -> tuple[str, dict[str, Any]]:
        ticket = next(self._tickets)
        return ticket, self._search.suggest(ticket) or {}

    def tell(self, ticket: str, outcome: float | Literal["pruned", "failed"]) -> None:
        # With neither a result nor an error, Optuna records the trial as pruned.
        result = None if isinstance(outcome, str) else {"val_faa": outcome}
        self._search.on_trial_complete(ticket, result, error=outcome == "failed")


def _distribution(name: str, dimension: Range | list[Any]) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    kind = IntDistribution if base_type(name) is int else FloatDistribution
    return kind(dimension.low, dimension.high, log=dimension.log)

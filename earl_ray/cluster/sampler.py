"""Tune's OptunaSearch, as the ask and tell of one study."""

import itertools
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ray.tune.search.optuna import OptunaSearch

from earl_ray.randomness import Source, generator
from earl_ray.settings.tuning import Range, Space

# TPE needs a few results to model. More would use up much of the default budget of 20.
RANDOM_TRIALS = 8


class _TpeOrRandom(optuna.samplers.TPESampler):
    """TPE, or random sampling while `at_random` is set."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed=seed, n_startup_trials=RANDOM_TRIALS)
        self.at_random = False
        self._by_chance = optuna.samplers.RandomSampler(seed + 1)

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, BaseDistribution]:
        return {} if self.at_random else super().infer_relative_search_space(study, trial)

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: BaseDistribution) -> Any:
        source: Any = self._by_chance if self.at_random else super()
        return source.sample_independent(study, trial, param_name, param_distribution)


class OptunaSampler:
    """Proposes points of a space, and learns from their scores. The seed fixes what it proposes."""

    def __init__(self, space: Space, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._sampler = _TpeOrRandom(int(generator(seed, Source.TUNING).integers(2**31)))
        distributions = {name: _distribution(space[name]) for name in sorted(space)}
        self._search = OptunaSearch(distributions, metric="val_faa", mode="max", sampler=self._sampler)
        self._tickets = map(str, itertools.count())

    def ask(self, at_random: bool) -> tuple[str, dict[str, Any]]:
        """The next point to try, after a ticket under which to tell its outcome."""
        self._sampler.at_random = at_random
        ticket = next(self._tickets)
        return ticket, self._search.suggest(ticket) or {}

    def tell(self, ticket: str, outcome: float | Literal["pruned", "failed"]) -> None:
        """Record a point's validation accuracy, or that it has none."""
        # With neither a result nor an error, Optuna records the trial as pruned.
        result = None if isinstance(outcome, str) else {"val_faa": outcome}
        self._search.on_trial_complete(ticket, result, error=outcome == "failed")


def _distribution(dimension: Range | list[Any]) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    kind = IntDistribution if isinstance(dimension.low, int) else FloatDistribution
    return kind(dimension.low, dimension.high, log=dimension.log)

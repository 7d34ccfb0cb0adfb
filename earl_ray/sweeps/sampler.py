"""Proposing a study's points with Optuna."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from earl_ray.randomness import Source, generator
from earl_ray.settings.search import Values
from earl_ray.settings.space import Dimension, Range, Space, value_at
from earl_ray.settings.tuning import FIRST_POINTS

# A point's validation accuracy and, for a trade-off, its cost. Or else why it has none.
Outcome = Sequence[float] | Literal["pruned", "failed"]

# Scrambling depends on the number of coordinates. With a fixed one, a further setting changes no other's values.
_FEWEST_COORDINATES = 32


class Sampler:
    """Proposes the points of a space, and learns from their scores. The seed fixes what it proposes."""

    def __init__(self, space: Space, tpe: optuna.samplers.TPESampler, has_cost: bool = False) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._distributions = {name: _distribution(space[name]) for name in sorted(space)}
        self._study = optuna.create_study(
            sampler=tpe, directions=["maximize", "minimize"] if has_cost else ["maximize"]
        )

    def ask(self, explores: bool) -> tuple[int, Values]:
        """A ticket under which to tell the outcome, and the point. One that `explores` depends on no outcome."""
        trial = self._study.ask(self._distributions)
        return trial.number, trial.params

    def tell(self, ticket: int, outcome: Outcome) -> None:
        """Record how a point fared."""
        if isinstance(outcome, str):
            self._study.tell(ticket, state=TrialState.PRUNED if outcome == "pruned" else TrialState.FAIL)
        else:
            self._study.tell(ticket, outcome)


class DefaultsFirst(Sampler):
    """The defaults, then evenly spread points, and TPE's once `FIRST_POINTS` have an outcome."""

    def __init__(
        self, space: Space, seed: int, defaults: Sequence[Values], coordinates: Mapping[str, int], has_cost: bool
    ) -> None:
        """Studies with one seed share a setting's even points if `coordinates` gives it the same number."""
        # TPE takes the points that are still out for poor ones, and so does not propose them again.
        tpe = optuna.samplers.TPESampler(seed=_optuna_seed(seed), n_startup_trials=1, constant_liar=True)
        super().__init__(space, tpe, has_cost)
        self._defaults = list(defaults)
        self._even_points = _even_points(space, seed, coordinates)

    def ask(self, explores: bool) -> tuple[int, Values]:
        scored = self._study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
        if self._defaults:
            self._study.enqueue_trial(self._defaults.pop(0))
            return super().ask(explores)
        if explores or len(scored) < FIRST_POINTS:
            self._study.enqueue_trial(next(self._even_points))
        ticket, point = super().ask(explores)
        ranges = {name: each for name, each in self._space.items() if isinstance(each, Range)}
        return ticket, point | {name: each.rounded(point[name]) for name, each in ranges.items()}


class RandomFirst(Sampler):
    """Random points, and then TPE's. Studies from releases up to 0.3 began so, and resume only by the same points."""

    def __init__(self, space: Space, seed: int) -> None:
        self._tpe = _TpeOrRandom(_optuna_seed(seed))
        super().__init__(space, self._tpe)

    def ask(self, explores: bool) -> tuple[int, Values]:
        self._tpe.at_random = explores
        return super().ask(explores)


class _TpeOrRandom(optuna.samplers.TPESampler):
    """TPE, or random sampling while `at_random` is set."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed=seed, n_startup_trials=FIRST_POINTS)
        self.at_random = False
        self._by_chance = optuna.samplers.RandomSampler(seed + 1)

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, BaseDistribution]:
        return {} if self.at_random else super().infer_relative_search_space(study, trial)

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: BaseDistribution) -> Any:
        source: Any = self._by_chance if self.at_random else super()
        return source.sample_independent(study, trial, param_name, param_distribution)


class _SobolPoints:
    """A scrambled Sobol sequence in the unit cube. Its points are kept, since every study of a search reads them."""

    def __init__(self, seed: int, coordinates: int) -> None:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            self._sampler = optuna.samplers.QMCSampler(scramble=True, seed=_optuna_seed(seed))
        # The sampler counts its points in a study.
        self._study = optuna.create_study(sampler=self._sampler)
        self._cube: dict[str, BaseDistribution] = {str(each): FloatDistribution(0, 1) for each in range(coordinates)}
        self._points: list[list[float]] = []

    def __getitem__(self, index: int) -> list[float]:
        while len(self._points) <= index:
            point = self._sampler.sample_relative(self._study, optuna.create_trial(value=0), self._cube)
            self._points.append([point[name] for name in self._cube])
        return self._points[index]


_sobol_points = cache(_SobolPoints)


def _even_points(space: Space, seed: int, coordinates: Mapping[str, int]) -> Iterator[Values]:
    shares = _sobol_points(seed, max(_FEWEST_COORDINATES, max(coordinates.values()) + 1))
    for index in count():
        yield {name: value_at(dimension, shares[index][coordinates[name]]) for name, dimension in space.items()}


def _optuna_seed(seed: int) -> int:
    return int(generator(seed, Source.TUNING).integers(2**31))


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    kind = IntDistribution if isinstance(dimension.low, int) else FloatDistribution
    return kind(dimension.low, dimension.high, log=dimension.log)

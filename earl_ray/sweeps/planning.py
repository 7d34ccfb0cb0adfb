"""From a search to its trials and studies, with every check that needs no cluster."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from earl_ray.datasets.assets import AssetLoader, NotHere, TrialAssets
from earl_ray.errors import InputError
from earl_ray.protocol.stream import noisy_labels
from earl_ray.settings.identity import digest
from earl_ray.settings.search import Search, Values
from earl_ray.settings.trial import LARGEST_INT, Settings
from earl_ray.settings.tuning import CONFIRMED_POINTS, HALVING, Range, Rung, Tuning, corners, every_point, halving_rungs
from earl_ray.settings.unused import Combination
from earl_ray.store.store import Store
from earl_ray.trial.plan import Trial, plan_trial

# A space with more points than this for each trial of the budget is taken to have enough distinct trials.
_POINTS_PER_TRIAL = 50


@dataclass(frozen=True)
class TunedCombination:
    """A combination of grid and cases to tune. It searches on its first seed, and retrains the winner on each."""

    given: Values
    seeds: list[int]
    tuning: Tuning
    loader: AssetLoader

    @cached_property
    def search_trials(self) -> int:
        """The budget, or fewer if the space has fewer distinct trials."""
        budget, distinct = self.tuning.budget.trials, set()
        points = every_point(self.tuning.space, at_most=_POINTS_PER_TRIAL * budget)
        for point in points or []:
            with suppress(InputError):
                distinct.add(self.settings(point))
            if len(distinct) == budget:
                break
        return len(distinct) if points else budget

    @cached_property
    def corners(self) -> tuple[Settings, ...]:
        """The settings at the extremes of the space."""
        return tuple(map(self.settings, corners(self.tuning.space)))

    @cached_property
    def rungs(self) -> list[Rung]:
        """The cuts of successive halving. Any other study has none."""
        if self.tuning.budget.prune != HALVING:
            return []
        return halving_rungs(self.search_trials, self.example.tasks, CONFIRMED_POINTS if self.confirming_seeds else 1)

    @property
    def share_trained(self) -> float:
        """The share of the stream that a point is trained on, as a mean over the points."""
        tasks = self.example.tasks
        running, tasks_saved = self.search_trials, 0
        for rung in self.rungs:
            tasks_saved += (running - rung.survivors) * (tasks - rung.tasks)
            running = rung.survivors
        return 1 - tasks_saved / (self.search_trials * tasks)

    @property
    def confirming_seeds(self) -> list[int]:
        """The further seeds that the best points are scored on: those that follow the first."""
        return [(self.seeds[0] + step) % (LARGEST_INT + 1) for step in range(1, self.tuning.budget.seeds)]

    @property
    def confirming_trials(self) -> int:
        """How many trials score the best points again."""
        return min(CONFIRMED_POINTS, self.search_trials) * len(self.confirming_seeds)

    @property
    def trials(self) -> int:
        """How many trials its study has, the final ones included."""
        return self.search_trials + self.confirming_trials + len(self.seeds)

    @property
    def example(self) -> Settings:
        """For display and for estimates: the corner that uses the most settings."""
        return max(self.corners, key=lambda settings: sum(value is not None for value in settings.flat().values()))

    def settings(self, point: Values, seed: int | None = None) -> Settings:
        """The settings at a point of the space, on the given seed or else the first."""
        return self.loader.settings({**self.given, **point, "seed": self.seeds[0] if seed is None else seed})


@dataclass(frozen=True)
class StudyPlan:
    """A study whose data is here, so that it and its trials have ids."""

    combination: TunedCombination

    @cached_property
    def id(self) -> str:
        """It leaves out the numbers of trials and of seeds, so that a study can be extended."""
        tuning = self.combination.tuning
        space = {name: vars(values) if isinstance(values, Range) else values for name, values in tuning.space.items()}
        corner_ids = [self._trial(each, None, tuning.budget.validation).id for each in self.combination.corners]
        return digest([corner_ids, space, tuning.budget.parallel, tuning.budget.prune])

    @property
    def example(self) -> Trial:
        """A trial like its own, for display and for estimates."""
        return self._trial(self.combination.example)

    def search_trial(self, point: Values, seed: int | None = None) -> Trial:
        """The trial that scores a point on held-out data, on the given seed or else the first."""
        return self._trial(self.combination.settings(point, seed), self.id, self.combination.tuning.budget.validation)

    def confirming_trials(self, point: Values) -> list[Trial]:
        """The trials that score one of the best points again."""
        return [self.search_trial(point, seed) for seed in self.combination.confirming_seeds]

    def final_trials(self, winner: Values) -> list[Trial]:
        """The trials that retrain the best point, one for each seed."""
        return [self._trial(self.combination.settings(winner, seed), self.id) for seed in self.combination.seeds]

    def _trial(self, settings: Settings, study_id: str | None = None, validation: float | None = None) -> Trial:
        return plan_trial(*self.combination.loader.gather(settings), study_id, validation)


@dataclass(frozen=True)
class Plan:
    """All that a search asks for: trials with fixed settings, and studies."""

    trials: list[Trial]
    studies: list[StudyPlan]
    loader: AssetLoader
    # Whatever needs files that are not here yet, and so has no id, with when it can run. Only a dry run leaves any.
    awaiting_data: list[tuple[Settings | TunedCombination, str]]
    combinations: list[Combination]


def make_plan(search: Search, stores: Sequence[Store] = (), *, may_download: bool = True) -> Plan:
    """Load the search's data and plan its trials for these stores. Raises InputError for whatever cannot run."""
    loader = AssetLoader(search.folder, stores)
    wanted, combinations = _expand(search.checked(loader.user_folder.known_settings(search)), loader)
    # What is here comes first, so that a wrong path is refused before any download.
    plan = _plan(wanted, combinations, loader)
    if may_download and plan.awaiting_data:
        loader.allow_downloads()
        plan = _plan(wanted, combinations, loader)
    return plan


def _plan(wanted: list[Settings | TunedCombination], combinations: list[Combination], loader: AssetLoader) -> Plan:
    trials: dict[str, Trial] = {}
    studies: dict[str, StudyPlan] = {}
    awaiting: list[tuple[Settings | TunedCombination, str]] = []
    for item in wanted:
        try:
            if isinstance(item, TunedCombination):
                _check_enough_to_validate(*loader.gather(item.example))
                study = StudyPlan(item)
                studies.setdefault(study.id, study)
            else:
                trial = plan_trial(*loader.gather(item))
                if trial.id not in trials or item.save_model:
                    trials[trial.id] = trial
        except NotHere as when:
            awaiting.append((item, str(when)))
    return Plan(list(trials.values()), list(studies.values()), loader, awaiting, combinations)


def _expand(search: Search, loader: AssetLoader) -> tuple[list[Settings | TunedCombination], list[Combination]]:
    """The distinct trials and studies that the search asks for, and what each of its combinations comes to."""
    fixed: dict[Settings, None] = {}
    studies: dict[tuple[Settings, ...], TunedCombination] = {}
    combinations = []
    for given in search.combinations():
        tuning = search.tuning and _used_part(TunedCombination(given, [0], search.tuning, loader))
        if tuning is None:
            settings = loader.settings(given)
            fixed[settings] = None
            combinations.append(Combination(given, (settings,)))
            continue
        seed = given.get("seed") or 0
        # Combinations that differ only in their seed are one study.
        without_seed = TunedCombination(given, [0], tuning, loader).corners
        study = studies.setdefault(without_seed, TunedCombination(given, [], tuning, loader))
        if seed not in study.seeds:
            study.seeds.append(seed)
        combinations.append(Combination(given, without_seed))
    return [*fixed, *studies.values()], combinations


def _used_part(combination: TunedCombination) -> Tuning | None:
    """The space without what this combination never uses, such as alpha for er_ace."""
    space = {
        name: values
        for name, values in combination.tuning.space.items()
        if any(each.flat().get(name) is not None for each in combination.corners)
    }
    return replace(combination.tuning, space=space) if space else None


def _check_enough_to_validate(settings: Settings, assets: TrialAssets) -> None:
    labels = noisy_labels(assets.dataset, settings, assets.listed_labels)
    if np.bincount(labels[labels >= 0]).max() < 2 or (settings.train_per_class or 2) < 2:
        raise InputError("tune: the classes have too few samples to hold any out. Raise train_per_class.")

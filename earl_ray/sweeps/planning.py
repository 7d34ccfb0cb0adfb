"""From a search to its trials and studies, with every check that needs no cluster."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from earl_ray.datasets.assets import AssetLoader, NotHere, TrialAssets
from earl_ray.errors import InputError
from earl_ray.protocol.stream import noisy_labels
from earl_ray.results.words import shown
from earl_ray.settings.declarations import Setting
from earl_ray.settings.identity import digest
from earl_ray.settings.search import Search, Values
from earl_ray.settings.space import Range, corners, ends, every_point, nearest
from earl_ray.settings.trial import LARGEST_INT, Settings
from earl_ray.settings.tuning import CONFIRMED_POINTS, HALVING, Rung, Tuning, halving_rungs
from earl_ray.settings.unused import Combination
from earl_ray.settings.values import parse_own_value
from earl_ray.store.store import Store
from earl_ray.trial.plan import Trial, plan_trial

# A space with more points than this for each trial of the budget is taken to have enough distinct trials.
_POINTS_PER_TRIAL = 50
# The default of `parallel` up to release 0.3.
_FORMER_PARALLEL = 2


@dataclass(frozen=True)
class TunedCombination:
    """A combination of grid and cases to tune. It searches on its first seed, and retrains the winner on each."""

    given: Values
    seeds: list[int]
    # Its `space` is the part that this combination uses.
    tuning: Tuning
    loader: AssetLoader
    # For each tuned setting, its place among all that the search tunes.
    coordinates: dict[str, int] = field(default_factory=dict)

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
        return max(self._most_winners, min(CONFIRMED_POINTS, self.search_trials)) * len(self.confirming_seeds)

    @cached_property
    def ablations(self) -> list[Values]:
        """The search's ablations that can change one of its points. Raises InputError if one can run at no corner."""
        wanted = []
        for change in self.tuning.ablations:
            errors, points = [], corners(self.tuning.space)
            for point in points:
                try:
                    if self.settings(point | change) != self.settings(point) and change not in wanted:
                        wanted.append(change)
                except InputError as error:
                    errors.append(error)
            if len(errors) == len(points):
                raise InputError(f"tune: ablate: {ablation_label(change)} on {self.example.method}: {errors[0]}")
        return wanted

    @property
    def final_trials(self) -> int:
        """How many trials retrain and ablate the winners, at most."""
        return self._most_winners * len(self.seeds) * (1 + len(self.ablations))

    @property
    def _most_winners(self) -> int:
        return self.search_trials if self.tuning.budget.trade_off else 1

    @property
    def trials(self) -> int:
        """How many trials its study has at most, the final ones included."""
        return self.search_trials + self.confirming_trials + self.final_trials

    @property
    def example(self) -> Settings:
        """For display and for estimates: the corner that uses the most settings."""
        return max(self.corners, key=lambda settings: sum(value is not None for value in settings.flat().values()))

    def limits(self, name: str) -> list[float]:
        """The ends of a tuned setting's numbers beyond which it takes none, as momentum takes none below 0."""
        if not (both := ends(self.tuning.space[name])):
            return []
        limits = []
        for end, direction in zip(both, (-1, 1), strict=True):
            beyond = end + direction if isinstance(end, int) else math.nextafter(end, direction * math.inf)
            try:
                parse_own_value(self._declared(name), beyond)
            except InputError:
                limits.append(end)
        return limits

    def _declared(self, name: str) -> Setting:
        return self.loader.user_folder.known_settings(Search("", self.given, tuning=self.tuning))[name]

    def settings(self, point: Values, seed: int | None = None) -> Settings:
        """The settings at a point of the space, on the given seed or else the first."""
        return self.loader.settings({**self.given, **point, "seed": self.seeds[0] if seed is None else seed})


@dataclass(frozen=True)
class StudyPlan:
    """A study whose data is here, so that it and its trials have ids."""

    combination: TunedCombination
    # Whether a release up to 0.3 began it. It then goes on as it began: from random points, in waves.
    is_former: bool = False

    @cached_property
    def id(self) -> str:
        """It leaves out the numbers of trials and of seeds, and the ablations, so that a study can be extended."""
        tuning, budget = self.combination.tuning, self.combination.tuning.budget
        space = {name: vars(values) if isinstance(values, Range) else values for name, values in tuning.space.items()}
        corner_ids = [self._trial(each, None, budget.validation).id for each in self.combination.corners]
        if self.is_former:
            return digest([corner_ids, space, budget.parallel or _FORMER_PARALLEL, budget.prune])
        defaults = self.default_points
        return digest(
            [corner_ids, space, budget.parallel, budget.prune, budget.trade_off, self.combination.coordinates, defaults]
        )

    @cached_property
    def default_points(self) -> list[Values]:
        """The point that is nearest to the method's defaults or, if the method is tuned, to each method's."""
        space = self.combination.tuning.space
        methods = space.get("method")
        points: list[Values] = [{"method": each} for each in methods] if isinstance(methods, list) else [{}]
        for point in points:
            # The defaults of later settings follow from earlier ones, and those of numbers from named choices.
            for name in sorted(space.keys() - point.keys(), key=lambda name: (bool(ends(space[name])), name)):
                point[name] = nearest(space[name], self._default(name, point))
        return points

    @cached_property
    def default_ids(self) -> list[str]:
        """The ids of the search trials that run a method at its very defaults, which may lie outside the space."""
        ids = []
        for point in [] if self.is_former else self.default_points:
            with suppress(InputError):
                untuned = self.search_trial({"method": point.get("method", self._method)})
                ids += [untuned.id] if self.search_trial(point).id == untuned.id else []
        return ids

    def results_awaited(self, point: int) -> int:
        """See `Budget.results_awaited`."""
        budget = self.combination.tuning.budget
        return (
            point - point % (budget.parallel or _FORMER_PARALLEL) if self.is_former else budget.results_awaited(point)
        )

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

    def ablation_trials(self, winner: Values) -> list[Trial]:
        """For each final trial, one with each ablation that changes it."""
        trials = []
        for final in self.final_trials(winner):
            for change in self.combination.ablations:
                try:
                    settings = self.combination.settings(winner | change, final.settings.seed)
                except InputError:
                    # A change may not suit every point, as one tuned value may not suit another.
                    continue
                if (changed := self._trial(settings, self.id)).id != final.id:
                    trials.append(changed.as_ablation(ablation_label(change), final.id))
        return list({trial.id: trial for trial in trials}.values())

    @cached_property
    def _method(self) -> str:
        """If none is named, it follows from what is tuned: a learning rate rules out the default method of tables."""
        return self.combination.example.method

    def _default(self, name: str, point: Values) -> Any:
        """The value that a setting has at this part of a point if it is not given. None if it has none."""
        try:
            values = self._trial(self.combination.settings({"method": self._method, **point})).settings.flat()
        except InputError:
            return None
        return "auto" if values.get(f"auto_{name}") else values.get(name)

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


def ablation_label(change: Values) -> str:
    """An ablation's settings, as the column `ablation` has them."""
    return " ".join(f"{name}={shown(value)}" for name, value in change.items())


def make_plan(search: Search, stores: Sequence[Store] = (), *, may_download: bool = True) -> Plan:
    """Load the search's data and plan its trials for these stores. Raises InputError for whatever cannot run."""
    loader = AssetLoader(search.folder, stores)
    wanted, combinations = _expand(search.checked(loader.user_folder.known_settings(search)), loader)
    # What is here comes first, so that a wrong path is refused before any download.
    plan = _plan(wanted, combinations, loader)
    if may_download and plan.awaiting_data:
        loader.allow_downloads()
        plan = _plan(wanted, combinations, loader)
    return _with_former_studies(plan, stores) if plan.studies else plan


def _with_former_studies(plan: Plan, stores: Sequence[Store]) -> Plan:
    """The plan, with each study that an earlier release began in one of these stores in the form that it has there."""
    links = [store.reader.read("searches") for store in stores if store.exists]
    begun = {study_id for table in links for study_id in table["study_id"].unique().to_pylist()} - {None}

    def as_begun(study: StudyPlan) -> StudyPlan:
        may_be_former = begun and study.id not in begun and not study.combination.tuning.budget.trade_off
        return former if may_be_former and (former := replace(study, is_former=True)).id in begun else study

    studies = list(map(as_begun, plan.studies))
    if count := sum(study.is_former for study in studies):
        plan.loader.notes.append(
            f"An earlier release began {count:,} of the studies, which go on from their random first points. "
            "To start from the defaults, use a new store."
        )
    return replace(plan, studies=studies)


def _plan(wanted: list[Settings | TunedCombination], combinations: list[Combination], loader: AssetLoader) -> Plan:
    trials: dict[str, Trial] = {}
    studies: dict[str, StudyPlan] = {}
    awaiting: list[tuple[Settings | TunedCombination, str]] = []
    for item in wanted:
        try:
            if isinstance(item, TunedCombination):
                _check_enough_to_validate(*loader.gather(item.example))
                study = StudyPlan(item)
                # Loading what the ablations need shows their faults before any trial runs.
                study.ablation_trials(corners(item.tuning.space)[0])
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
        tuned = _tuned(given, search.tuning, loader) if search.tuning else None
        if tuned is None:
            settings = loader.settings(given)
            fixed[settings] = None
            combinations.append(Combination(given, (settings,)))
            continue
        seed = given.get("seed") or 0
        # Combinations that differ only in their seed are one study.
        without_seed = tuned.corners
        study = studies.setdefault(without_seed, replace(tuned, seeds=[]))
        if seed not in study.seeds:
            study.seeds.append(seed)
        combinations.append(Combination(given, without_seed))
    return [*fixed, *studies.values()], combinations


def _tuned(given: Values, tuning: Tuning, loader: AssetLoader) -> TunedCombination | None:
    """The combination with its method's space, less what it never uses, as alpha on er_ace. None if nothing is left."""
    whole = TunedCombination(given, [0], tuning, loader)
    if tuning.space_for:
        method = given.get("method") or whole.example.method
        whole = replace(whole, tuning=replace(tuning, space=tuning.space_of(method)))
    used = [name for name in whole.tuning.space if any(each.flat().get(name) is not None for each in whole.corners)]
    if not used:
        return None
    own = replace(tuning, space={name: whole.tuning.space[name] for name in used}, space_for={})
    return replace(whole, tuning=own, coordinates={name: tuning.names.index(name) for name in used})


def _check_enough_to_validate(settings: Settings, assets: TrialAssets) -> None:
    labels = noisy_labels(assets.dataset, settings, assets.listed_labels)
    if np.bincount(labels[labels >= 0]).max() < 2 or (settings.train_per_class or 2) < 2:
        raise InputError("tune: the classes have too few samples to hold any out. Raise train_per_class.")

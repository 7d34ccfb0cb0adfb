"""From a search to its trials and studies, with every check that needs no cluster."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from earl_ray.data.dataset import Dataset
from earl_ray.data.download import downloaded
from earl_ray.data.sources import load_dataset
from earl_ray.data.stream import noisy_labels
from earl_ray.errors import InputError
from earl_ray.spec.catalog import DATASETS
from earl_ray.spec.identity import digest, trial_id
from earl_ray.spec.resolve import resolve
from earl_ray.spec.search import Search, Values
from earl_ray.spec.settings import Settings
from earl_ray.spec.tuning import Range, Tuning, corners, every_point
from earl_ray.trial.plan import Trial, plan_trial


@dataclass(frozen=True)
class Cell:
    """A combination to tune. It searches on its first seed, and retrains the winner on each."""

    given: Values
    seeds: list[int]
    tuning: Tuning

    @cached_property
    def search_trials(self) -> int:
        """The budget, or fewer if the space has fewer distinct trials."""
        budget, distinct = self.tuning.budget.trials, set()
        points = every_point(self.tuning.space, at_most=50 * budget)
        for point in points or []:
            with suppress(InputError):
                distinct.add(self.settings(point))
            if len(distinct) == budget:
                break
        return len(distinct) if points else budget

    @cached_property
    def corners(self) -> tuple[Settings, ...]:
        return tuple(map(self.settings, corners(self.tuning.space)))

    @property
    def trials(self) -> int:
        return self.search_trials + len(self.seeds)

    @property
    def example(self) -> Settings:
        """For display and for estimates: the corner that uses the most settings."""
        return min(self.corners, key=lambda settings: list(vars(settings).values()).count(None))

    def settings(self, point: Values, seed: int | None = None) -> Settings:
        return resolve({**self.given, **point, "seed": self.seeds[0] if seed is None else seed})


@dataclass(frozen=True)
class StudyPlan:
    cell: Cell
    dataset: Dataset

    @cached_property
    def id(self) -> str:
        """It leaves out the number of trials, so that a study can be extended."""
        tuning = self.cell.tuning
        space = {name: vars(values) if isinstance(values, Range) else values for name, values in tuning.space.items()}
        corner_ids = [trial_id(each, self.dataset.fingerprint, tuning.budget.validation) for each in self.cell.corners]
        return digest([corner_ids, space, tuning.budget.parallel, tuning.budget.prune])


@dataclass(frozen=True)
class Plan:
    trials: list[Trial]
    studies: list[StudyPlan]
    datasets: dict[str, Dataset]  # by fingerprint
    # Whatever needs data that is not here yet, and so has no id. Only a dry run leaves any.
    awaiting_download: list[Settings | Cell]


def make_plan(search: Search, *, may_download: bool = True) -> Plan:
    fixed, cells = _expand(search)
    sources = dict.fromkeys((each.dataset, each.data) for each in [*fixed, *(cell.example for cell in cells)])
    loaded = {
        (name, location): load_dataset(name, location)
        # Given paths first, so that a wrong one is refused before any download.
        for name, location in sorted(sources, key=lambda source: source[1] is None)
        if may_download or location or name == "digits" or downloaded(name)
    }
    trials: dict[str, Trial] = {}
    studies: dict[str, StudyPlan] = {}
    awaiting: list[Settings | Cell] = []
    wanted: list[Settings | Cell] = [*fixed, *cells]
    for item in wanted:
        settings = item.example if isinstance(item, Cell) else item
        if (dataset := loaded.get((settings.dataset, settings.data))) is None:
            awaiting.append(item)
        elif isinstance(item, Cell):
            _check_enough_to_validate(settings, dataset)
            study = StudyPlan(item, dataset)
            studies.setdefault(study.id, study)
        else:
            trial = plan_trial(item, dataset)
            trials.setdefault(trial.id, trial)
    datasets = {dataset.fingerprint: dataset for dataset in loaded.values()}
    return Plan(list(trials.values()), list(studies.values()), datasets, awaiting)


def _expand(search: Search) -> tuple[list[Settings], list[Cell]]:
    fixed: dict[Settings, None] = {}
    cells: dict[tuple[Settings, ...], Cell] = {}
    for given in search.combinations():
        tuning = search.tuning and _used_part(search.tuning, given)
        if tuning is None:
            fixed[resolve(given)] = None
            continue
        seed = given.get("seed") or 0
        cell = cells.setdefault(Cell(given, [0], tuning).corners, Cell(given, [], tuning))
        if seed not in cell.seeds:
            cell.seeds.append(seed)
    return list(fixed), list(cells.values())


def _used_part(tuning: Tuning, given: Values) -> Tuning | None:
    """The space without what this combination never uses, such as alpha for er_ace."""
    samples = Cell(given, [0], tuning).corners
    space = {
        name: values
        for name, values in tuning.space.items()
        if any(getattr(each, name) is not None for each in samples)
    }
    return replace(tuning, space=space) if space else None


def _check_enough_to_validate(settings: Settings, dataset: Dataset) -> None:
    labels = noisy_labels(dataset.train.labels, settings)
    counts = np.bincount(labels[labels >= 0], minlength=DATASETS[settings.dataset].classes)
    if counts.min() < 2:
        raise InputError(f"tune: class {counts.argmin()} has too few samples to hold any out. Raise train_per_class.")

"""A trial as it is known before it runs. Imports neither Ray nor torch."""

import math
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from earl_ray.errors import describe
from earl_ray.locations import without_credentials
from earl_ray.settings.backbones import backbone_facts
from earl_ray.settings.declarations import Context
from earl_ray.settings.identity import Fingerprints, digest, trial_id
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.trial import BUILT_IN_SETTINGS, PATH_SETTINGS, Settings
from earl_ray.store.schema import Row, TrialResult
from earl_ray.version import __version__

if TYPE_CHECKING:
    # The mailbox actor holds trials, and starts sooner without the readers of data.
    from earl_ray.datasets.assets import TrialAssets

# Only the end of a traceback is stored. It has the cause, and that of a recursion error is very long.
_LONGEST_TRACEBACK = 20_000
# For the estimate of a trial's cost: what a step takes beside its backbone, and what a head on fixed features takes.
_STEP_MILLISECONDS = 0.2
# A backbone's cost is given for a batch of so many images of this side.
_REFERENCE_BATCH = 32
_REFERENCE_SIDE = 32


@dataclass(frozen=True)
class Trial:
    """One run of one method on one problem, with its id."""

    id: str
    settings: Settings
    fingerprints: Fingerprints
    # Rough seconds on one core. It orders trials and weighs them in the progress bar.
    cost: float
    study_id: str | None = None
    # For a search trial: the share of the training data that it is measured on, in place of the test set.
    validation: float | None = None
    # It is pruned if its validation accuracy after task t is below the t-th of these.
    pruning_thresholds: tuple[float, ...] = ()
    # In successive halving: the tasks that it has learnt at earlier rungs, and how many it stops at to be ranked.
    tasks_before: int = 0
    stop_after: int | None = None
    # For an ablation: what it changes in a study's winner, and the id of that winner's final trial on its seed.
    ablation: str | None = None
    ablation_of: str | None = None
    # The names of the settings of the user's parts, by the setting that names their code.
    user_settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)

    def as_ablation(self, change: str, final_id: str) -> "Trial":
        """The same run as an ablation of a final trial. Its id is its own, since a row has only one phase."""
        return replace(self, id=digest([self.id, final_id]), ablation=change, ablation_of=final_id)

    @property
    def phase(self) -> str:
        """Its part in a study, as its row has it."""
        return "ablation" if self.ablation else "final" if self.validation is None else "search"

    def between_tasks(self, start: int, stop: int | None) -> "Trial":
        """The same trial, to be run from one rung of successive halving to the next or, with None, to its end."""
        tasks = self.settings.tasks
        return replace(self, tasks_before=start, stop_after=stop, cost=self.cost * ((stop or tasks) - start) / tasks)

    def stops_at(self, curve: Sequence[float]) -> bool:
        """Whether it learns no further task, given its validation accuracy after each task so far."""
        is_at_rung = self.stop_after is not None and len(curve) >= self.stop_after
        return is_at_rung or any(value < least for value, least in zip(curve, self.pruning_thresholds, strict=False))

    def row(self, status: str, **columns: Any) -> Row:
        """Its row of the `trials` table, with these measures."""
        settings, users = self.settings.flat(), self.user_settings
        may_be_paths = (*PATH_SETTINGS, *users.get("dataset", ()))
        paths = {name: without_credentials(path) for name in may_be_paths if isinstance(path := settings[name], str)}
        return {
            "trial_id": self.id,
            "status": status,
            "phase": self.phase,
            "ablation": self.ablation,
            "ablation_of": self.ablation_of,
            "study_id": self.study_id,
            "validation": self.validation,
            **dict.fromkeys(BUILT_IN_SETTINGS),
            **settings,
            **paths,
            "own_settings": ",".join(name for names in users.values() for name in names) or None,
            "backbone_settings": ",".join(users.get("backbone", ())) or None,
            "noise_settings": ",".join(users.get("noise", ())) or None,
            "dataset_settings": ",".join(users.get("dataset", ())) or None,
            "scenario_settings": ",".join(users.get("scenario", ())) or None,
            **self.fingerprints._asdict(),
            "method_revision": self.fingerprints.method_revision or str(RECIPES[self.settings.method].revision),
            "earl_ray_version": __version__,
            "ended_at": datetime.now(UTC),
            **columns,
        }

    def failure(self, cause: BaseException | str) -> TrialResult:
        """The result of a failed attempt. An exception also leaves its traceback."""
        if isinstance(cause, str):
            return TrialResult(self.row("failed", error=without_credentials(cause)))
        frames = without_credentials("".join(traceback.format_exception(cause)))[-_LONGEST_TRACEBACK:]
        return TrialResult(self.row("failed", error=without_credentials(describe(cause)), traceback=frames))


def plan_trial(
    settings: Settings, assets: "TrialAssets", study_id: str | None = None, validation: float | None = None
) -> Trial:
    """The trial of these settings on this content."""
    content = assets.fingerprints
    return Trial(
        trial_id(settings, content, validation, assets.user_settings.get("dataset", ())),
        settings,
        content,
        _cost(settings, assets),
        study_id,
        validation,
        user_settings=assets.user_settings,
    )


def network_milliseconds(settings: Settings, shape: Sequence[int] | None) -> float:
    """Roughly how long one core takes to train the network on one sample, which is stored in this shape."""
    if settings.reads_features:
        return _STEP_MILLISECONDS / _REFERENCE_BATCH
    side = settings.image_size or (shape[0] if shape else _REFERENCE_SIDE)
    return backbone_facts(settings.backbone).cost * (side / _REFERENCE_SIDE) ** 2 / _REFERENCE_BATCH


def _cost(settings: Settings, assets: "TrialAssets") -> float:
    facts = assets.dataset.facts
    recipe = RECIPES[assets.base_method or settings.method]
    samples = int(min(len(assets.dataset.train.labels), (settings.train_per_class or math.inf) * facts.classes))
    if settings.transforms_tasks:
        samples *= settings.tasks
    epochs = settings.epochs or min(facts.task_epochs)

    replayed_batches: float = 0 if recipe.replay is None else 2 if recipe.stores_logits else 1
    if settings.amnesia:
        replayed_batches /= 2
    context = Context(settings.flat(), facts)
    trained_samples = samples * epochs * (1 + replayed_batches) * recipe.relative_cost
    trained_samples += sum(own.extra_work(context, samples) for own in settings.of_each_part(recipe))

    step_size = settings.batch_size or _REFERENCE_BATCH
    sample_milliseconds = _STEP_MILLISECONDS / step_size + network_milliseconds(settings, facts.shape)
    # A trial that trains on nothing still takes some time, and its seconds are later divided by its cost.
    return max(1, trained_samples) * sample_milliseconds / 1000

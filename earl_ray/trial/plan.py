"""A trial as it is known before it runs. Imports neither Ray nor torch."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from earl_ray.data.materials import Materials
from earl_ray.errors import describe
from earl_ray.locations import without_credentials
from earl_ray.results.schema import Row, TrialResult
from earl_ray.spec.backbones import backbone_facts
from earl_ray.spec.identity import Fingerprints, trial_id
from earl_ray.spec.recipes import RECIPES
from earl_ray.spec.settings import PATH_SETTINGS, Settings
from earl_ray.version import __version__

# Roughly how many times the work of the main loop each learner does.
_PASSES: dict[object, float] = {"gdumb": 0, "idividemix": 5, "cnll": 15, "cltr": 2}


@dataclass(frozen=True)
class Trial:
    id: str
    settings: Settings
    fingerprints: Fingerprints
    # Rough seconds on one core. It orders trials and weighs them in the progress bar.
    cost: float
    study_id: str | None = None
    # For a search trial: the share of the training data that it is measured on, in place of the test set.
    validation: float | None = None
    # It is pruned if its validation accuracy after task t is below floors[t].
    floors: tuple[float, ...] = ()

    def row(self, status: str, **columns: Any) -> Row:
        return {
            "trial_id": self.id,
            "status": status,
            "phase": "final" if self.validation is None else "search",
            "study_id": self.study_id,
            "validation": self.validation,
            **vars(self.settings),
            **{name: (path := getattr(self.settings, name)) and without_credentials(path) for name in PATH_SETTINGS},
            **self.fingerprints._asdict(),
            "method_revision": self.fingerprints.method_revision or str(RECIPES[self.settings.method].revision),
            "earl_ray_version": __version__,
            "ended_at": datetime.now(UTC),
            **columns,
        }

    def failure(self, cause: BaseException | str) -> TrialResult:
        text = cause if isinstance(cause, str) else describe(cause)
        return TrialResult(self.row("failed", error=without_credentials(text)))


def plan_trial(
    settings: Settings, materials: Materials, study_id: str | None = None, validation: float | None = None
) -> Trial:
    content = materials.fingerprints
    return Trial(
        trial_id(settings, content, validation), settings, content, _cost(settings, materials), study_id, validation
    )


def _cost(settings: Settings, materials: Materials) -> float:
    facts = materials.dataset.facts
    samples = min(len(materials.dataset.train.labels), (settings.train_per_class or math.inf) * facts.classes)
    recipe, epochs = RECIPES.get(settings.method, RECIPES["earl"]), settings.epochs or min(facts.task_epochs)
    replayed = {None: 0, "labels": 1, "logits": 2}[recipe.replay] / (2 if settings.amnesia else 1)
    passes = epochs * (1 + replayed) * _PASSES.get(recipe.learner, 1)
    contrasted = 2 * ((settings.spr_expert_epochs or 0) + 2 * (settings.spr_base_epochs or 0))
    consolidated = (settings.consolidation_epochs or 0) * min(samples, settings.buffer_size or 0) * settings.tasks
    side = settings.image_size or (facts.shape[0] if facts.shape else 32)
    batch = 0.2 if settings.reads_features else backbone_facts(settings.backbone).cost * side**2 / 1024
    return (samples * (passes + contrasted) + consolidated) * (0.2 / settings.batch_size + batch / 32) / 1000

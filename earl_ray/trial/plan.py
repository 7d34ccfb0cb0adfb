"""A trial as it is known before it runs. Imports neither Ray nor torch."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from earl_ray.data.dataset import Dataset
from earl_ray.errors import describe
from earl_ray.locations import without_credentials
from earl_ray.results.schema import Row, TrialResult
from earl_ray.spec.catalog import BACKBONES, DATASETS
from earl_ray.spec.identity import trial_id
from earl_ray.spec.recipes import RECIPES
from earl_ray.spec.settings import Settings
from earl_ray.version import __version__


@dataclass(frozen=True)
class Trial:
    id: str
    settings: Settings
    data_fingerprint: str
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
            "data": self.settings.data and without_credentials(self.settings.data),
            "data_fingerprint": self.data_fingerprint,
            "method_revision": str(RECIPES[self.settings.method].revision),
            "earl_ray_version": __version__,
            "ended_at": datetime.now(UTC),
            **columns,
        }

    def failure(self, cause: BaseException | str) -> TrialResult:
        text = cause if isinstance(cause, str) else describe(cause)
        return TrialResult(self.row("failed", error=without_credentials(text)))


def plan_trial(
    settings: Settings, dataset: Dataset, study_id: str | None = None, validation: float | None = None
) -> Trial:
    facts = DATASETS[settings.dataset]
    samples = min(len(dataset.train.labels), (settings.train_per_class or math.inf) * facts.classes)
    replayed = {None: 0, "labels": 1, "logits": 2}[RECIPES[settings.method].replay] / (2 if settings.amnesia else 1)
    arithmetic = BACKBONES[settings.backbone].cost * math.prod(facts.shape[:2]) / 1024 * settings.batch_size / 32
    milliseconds = settings.epochs * samples / settings.batch_size * (0.4 + arithmetic * (1 + replayed))
    return Trial(
        trial_id(settings, dataset.fingerprint, validation),
        settings,
        dataset.fingerprint,
        milliseconds / 1000,
        study_id,
        validation,
    )

"""The rules of admission."""

import numpy as np
import torch

from earl_ray.errors import InputError
from earl_ray.learn.base import Epoch
from earl_ray.learn.batches import Batch, Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.divergence import finite
from earl_ray.learn.policy import Admission
from earl_ray.learn.state import Stateful
from earl_ray.learn.step import Step
from earl_ray.parts.admission import AlphaSettings, CleanThresholdSettings, candidates_in
from earl_ray.parts.admission.auto_alpha import Alpha
from earl_ray.parts.mixtures import posterior_of_lower
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source


def admit_all(bench: Bench, step: Step) -> Admission:
    """`admission: all`."""
    return Admission()


def admit_low_losses(bench: Bench, step: Step) -> Admission:
    """`admission: alpha`."""
    settings = bench.settings
    return AdmitLowLosses(Alpha(settings.of(AlphaSettings), settings.batch_size, bench.recipe.masks_stream))


class AdmitLowLosses(Admission):
    """EARL's rule: refuse the share alpha of each batch that has the highest scores."""

    reads_scores = True

    def __init__(self, alpha: Alpha) -> None:
        self._alpha = alpha

    @property
    def alpha(self) -> float:
        return self._alpha.value

    def count(self, ids: np.ndarray) -> int:
        return candidates_in(len(ids), self.alpha)

    def select(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.sort(scores.argsort(kind="stable")[: self.count(ids)])

    def end_epoch(self, task: Task, epoch: Epoch) -> None:
        self._alpha.end_epoch(task, epoch)

    def tensors(self) -> Stateful:
        return self._alpha.tensors()


class AdmitByMixture(Admission):
    """Admit those that a mixture of two Gaussians, fitted to the scores of the whole task, takes for clean."""

    def __init__(self, bench: Bench, step: Step) -> None:
        self._step = step
        self._threshold = bench.settings.of(CleanThresholdSettings).clean_threshold
        # By sample id.
        self._is_clean = np.zeros(len(bench.labels), bool)

    def begin_epoch(self, batches: list[Batch], random: Generators) -> None:
        if batches:
            scores = finite(torch.cat([self._step.score_stream(batch) for batch in batches]).cpu().numpy())
            ids = np.concatenate([batch.ids for batch in batches])
            self._is_clean[ids] = posterior_of_lower(scores) >= self._threshold

    def count(self, ids: np.ndarray) -> int:
        return int(self._is_clean[ids].sum())

    def select(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self._is_clean[ids])


class AdmitByFunction(Admission):
    """A user's `admit(losses, labels, random)`, which gives row numbers or a boolean for each row."""

    reads_scores = True

    def __init__(self, bench: Bench, step: Step) -> None:
        self._function = bench.recipe.user_parts["admit"].bound(bench.settings.own)
        self._labels = bench.labels

    def begin_epoch(self, batches: list[Batch], random: Generators) -> None:
        self._random = random(Source.ADMISSION)

    def count(self, ids: np.ndarray) -> None:
        return None

    def select(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        returned = self._function(scores.copy(), self._labels[ids], self._random)
        rows = np.asarray(returned)
        if rows.dtype == bool and rows.shape == ids.shape:
            return np.flatnonzero(rows)
        are_row_numbers = rows.ndim == 1 and (rows.dtype.kind in "iu" or not len(rows))
        if not (are_row_numbers and np.isin(rows, np.arange(len(ids))).all()):
            raise InputError(
                f"admit must return the rows that pass, as numbers from 0 to {len(ids) - 1} or as a boolean for each "
                f"row. It returned {str(returned)[:100]}."
            )
        return np.unique(rows).astype(np.int64)

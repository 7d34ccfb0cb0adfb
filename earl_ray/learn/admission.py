"""Admission: which samples of a stream batch become candidates for the buffer."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from earl_ray.spec.checks import candidates_in
from earl_ray.spec.settings import Settings


class Admission(Protocol):
    @property
    def reads_scores(self) -> bool: ...

    def count(self, batch_size: int) -> int:
        """How many will pass. Known ahead of the scores, so that the reservoir can draw first."""

    def select(self, scores: np.ndarray) -> np.ndarray:
        """The rows that pass, in the batch's order."""


class AdmitAll:
    reads_scores = False

    def count(self, batch_size: int) -> int:
        return batch_size

    def select(self, scores: np.ndarray) -> np.ndarray:
        return np.arange(len(scores))


@dataclass(frozen=True)
class AdmitLowLoss:
    """Refuse the share `alpha` of the batch with the highest scores."""

    alpha: float
    reads_scores = True

    def count(self, batch_size: int) -> int:
        return candidates_in(batch_size, self.alpha)

    def select(self, scores: np.ndarray) -> np.ndarray:
        return np.sort(scores.argsort(kind="stable")[: self.count(len(scores))])


def build_admission(settings: Settings) -> Admission:
    return AdmitAll() if settings.alpha is None else AdmitLowLoss(settings.alpha)

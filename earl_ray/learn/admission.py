"""Admission: which samples of a stream batch become candidates for the buffer."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from earl_ray.learn.mixtures import share_of_lower
from earl_ray.spec.checks import candidates_in


class Admission(Protocol):
    @property
    def reads_scores(self) -> bool: ...

    def count(self, ids: np.ndarray) -> int:
        """How many will pass. Known ahead of the scores, so that the reservoir can draw first."""

    def select(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The rows that pass, in the batch's order."""


class AdmitAll:
    reads_scores = False

    def count(self, ids: np.ndarray) -> int:
        return len(ids)

    def select(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.arange(len(ids))


@dataclass(frozen=True)
class AdmitLowLoss:
    """Refuse the share `alpha` of the batch with the highest scores."""

    alpha: float
    reads_scores = True

    def count(self, ids: np.ndarray) -> int:
        return candidates_in(len(ids), self.alpha)

    def select(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.sort(scores.argsort(kind="stable")[: self.count(ids)])


class AdmitByMixture:
    """Admit those that a mixture of two Gaussians, fitted to the scores of the whole task, takes for clean."""

    reads_scores = False

    def __init__(self, ids: np.ndarray, scores: np.ndarray, threshold: float) -> None:
        self._is_clean = np.zeros(ids.max(initial=0) + 1, bool)
        self._is_clean[ids] = share_of_lower(scores) >= threshold

    def count(self, ids: np.ndarray) -> int:
        return int(self._is_clean[ids].sum())

    def select(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self._is_clean[ids])

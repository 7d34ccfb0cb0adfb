"""The record by which a model knows its training samples again, without holding them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from earl_ray.samples.dataset import Samples
from earl_ray.samples.identity import sample_hashes

# Of the tensors of `LearntSamples` among those of a saved model.
LEARNT_PREFIX = "learnt."


class LearntSamples(NamedTuple):
    """A hash of each learnt sample's input, with its label. They tell when a later task gives a sample again."""

    hashes: np.ndarray = np.zeros(0, np.int64)
    labels: np.ndarray = np.zeros(0, np.int32)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, torch.Tensor]) -> "LearntSamples":
        """Those among a saved model's tensors, if it has any."""
        names = [LEARNT_PREFIX + name for name in cls._fields]
        return cls(*(tensors[name].numpy() for name in names)) if tensors.keys() >= set(names) else cls()

    def as_tensors(self) -> dict[str, torch.Tensor]:
        """By the names that they are saved under. There are none without samples."""
        return {
            LEARNT_PREFIX + name: torch.from_numpy(values) for name, values in self._asdict().items() if len(values)
        }

    def hashes_of(self, samples: Samples, ids: np.ndarray) -> np.ndarray:
        """The hashes that it knows these samples by, if it has them."""
        return sample_hashes(samples, ids)

    def followed_by(self, hashes: np.ndarray, labels: np.ndarray) -> "LearntSamples":
        """With these samples after its own."""
        return LearntSamples(np.append(self.hashes, hashes), np.append(self.labels, labels.astype(np.int32)))

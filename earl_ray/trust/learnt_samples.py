"""The record by which a model knows its training samples again, without holding them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from earl_ray.samples.dataset import Samples, take, values_of, with_values
from earl_ray.samples.identity import sample_hashes

# Of the tensors of `LearntSamples` among those of a saved model.
LEARNT_PREFIX = "learnt."


class LearntSamples(NamedTuple):
    """A hash of each training sample's input, with its label and its weight. A copy that was skipped weighs 0."""

    hashes: np.ndarray = np.zeros(0, np.int64)
    labels: np.ndarray = np.zeros(0, np.int32)
    weights: np.ndarray = np.zeros(0, np.float32)
    # For a table that has gained columns, the number of values that its rows had before each gain.
    earlier_widths: np.ndarray = np.zeros(0, np.int64)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, torch.Tensor]) -> "LearntSamples":
        """Those among a saved model's tensors, if it has any."""
        names = {name: LEARNT_PREFIX + name for name in cls._fields}
        return cls(**{name: tensors[saved].numpy() for name, saved in names.items() if saved in tensors})

    def as_tensors(self) -> dict[str, torch.Tensor]:
        """By the names that they are saved under. There are none without samples."""
        return {
            LEARNT_PREFIX + name: torch.from_numpy(values) for name, values in self._asdict().items() if len(values)
        }

    def in_place_of_that_in(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """A saved model's tensors, with this record."""
        return {name: each for name, each in tensors.items() if not name.startswith(LEARNT_PREFIX)} | self.as_tensors()

    def hashes_of(self, samples: Samples, ids: np.ndarray) -> np.ndarray:
        """The hashes that it knows these samples by. A row that is empty in the added columns keeps its earlier one."""
        hashes = sample_hashes(samples, ids).copy()
        for width in self.earlier_widths[::-1]:
            values = values_of(take(samples, ids))
            assert values is not None
            if (is_narrow := np.isnan(values[:, width:]).all(1)).any():
                hashes[is_narrow] = sample_hashes(with_values(take(samples, ids[is_narrow]), values[is_narrow, :width]))
        return hashes

    def followed_by(self, hashes: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> "LearntSamples":
        """With these samples after its own."""
        return self._replace(
            hashes=np.append(self.hashes, hashes),
            labels=np.append(self.labels, labels.astype(np.int32)),
            weights=np.append(self.weights, weights.astype(np.float32)),
        )

    def only(self, is_kept: np.ndarray) -> "LearntSamples":
        """With only some of its samples."""
        return self._replace(hashes=self.hashes[is_kept], labels=self.labels[is_kept], weights=self.weights[is_kept])

    def without_copies(self) -> "LearntSamples":
        """Only the samples that count."""
        return self.only(self.weights > 0)

    def find(self, hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A place in the record for each of these samples, or -1. No place is given twice.

        Of equal samples, those that count come before copies, and the latest first.
        """
        places = np.flatnonzero(np.isin(self.hashes, hashes))[::-1]
        places = places[np.argsort(self.weights[places] == 0, kind="stable")]
        found = _numbered(self.hashes[places], self.labels[places]).get_indexer(_numbered(hashes, labels))
        return np.append(places, -1)[found]

    def without(self, places: np.ndarray) -> "LearntSamples":
        """Without the samples at these places, and without the exact copies that were skipped for them."""
        is_alike = np.isin(self.hashes, self.hashes[places])
        gone = pd.MultiIndex.from_arrays([self.hashes[places], self.labels[places]])
        is_alike[is_alike] = pd.MultiIndex.from_arrays([self.hashes[is_alike], self.labels[is_alike]]).isin(gone)
        is_gone = is_alike & (self.weights == 0)
        is_gone[places] = True
        return self.only(~is_gone)


def _numbered(hashes: np.ndarray, labels: np.ndarray) -> pd.MultiIndex:
    """Each sample as its hash, its label, and how many equal ones come before it."""
    samples = pd.DataFrame({"hash": hashes, "label": labels.astype(np.int64)})
    return pd.MultiIndex.from_frame(samples.assign(repeat=samples.groupby(["hash", "label"]).cumcount()))

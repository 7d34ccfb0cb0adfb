"""Instance-dependent label noise, as Xia et al. (2020) generate it: a sample's content decides its wrong label."""

from collections.abc import Iterator

import numpy as np

from earl_ray.files.rowfile import RowFile

# The authors' standard deviation of the samples' flip rates.
_RATE_DEVIATION = 0.1
# Larger images are thinned to this side, the largest that the authors use. It bounds the random weights' size.
_LARGEST_SIDE = 32
# Bounds the memory for full-sized images.
_ROWS_AT_ONCE = 256


class SampleVectors:
    """Samples as the vectors that the noise depends on."""

    def __init__(self, samples: np.ndarray | RowFile, *, are_images: bool) -> None:
        self._samples = samples
        self._are_images = are_images
        if are_images:
            self._stride = -(-max(samples.shape[1:3]) // _LARGEST_SIDE)
        else:
            assert isinstance(samples, np.ndarray)
            # Otherwise the column with the largest unit would decide alone.
            known = np.ma.masked_invalid(samples)
            self._means = known.mean(0, np.float64).filled(0)
            deviations = known.std(0, np.float64).filled(0)
            self._deviations = np.where(deviations > 0, deviations, 1)
        self.width = self._vectors(np.arange(1)).shape[1]

    def times(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The product of these samples' vectors with a matrix."""
        return np.concatenate([self._vectors(some) @ weights for some in _in_parts(rows)])

    def _vectors(self, rows: np.ndarray) -> np.ndarray:
        stored = self._samples.take(rows) if isinstance(self._samples, RowFile) else self._samples[rows]
        if self._are_images:
            return stored[:, :: self._stride, :: self._stride].reshape(len(rows), -1).astype(np.float64)
        return np.nan_to_num((stored - self._means) / self._deviations)


def instance_dependent(
    labels: np.ndarray, rate: float, classes: int, vectors: SampleVectors, rows: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """The noisy labels of the samples in these `rows`.

    Each sample flips at a rate of its own, drawn around `rate`. Each true class has a random linear layer, and the
    softmax of that layer over the other classes gives the wrong label.
    """
    flips = random.random(len(labels)) < _flip_rates(rate, len(labels), random)
    noisy = labels.copy()
    for label in np.unique(labels[flips]):
        members = np.flatnonzero(flips & (labels == label))
        logits = vectors.times(rows[members], random.standard_normal((vectors.width, classes)))
        logits[:, label] = -np.inf
        # The largest logit under Gumbel noise is a draw from the softmax.
        noisy[members] = (logits + random.gumbel(size=logits.shape)).argmax(1)
    return noisy


def _flip_rates(rate: float, count: int, random: np.random.Generator) -> np.ndarray:
    """From a normal distribution that is truncated to [0, 1]."""
    from scipy.stats import truncnorm

    bounds = (np.array([0, 1]) - rate) / _RATE_DEVIATION
    return truncnorm.ppf(random.random(count), *bounds, loc=rate, scale=_RATE_DEVIATION)


def _in_parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))

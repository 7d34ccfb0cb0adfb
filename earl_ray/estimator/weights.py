"""The weights that a program gives for samples and for classes."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from earl_ray.errors import InputError
from earl_ray.estimator.labels import GivenLabels, check_one_for_each, class_names_of
from earl_ray.samples.dataset import Samples, take

# The sums are in single precision, which must hold the squares of the weights.
_WEIGHT_RANGE = (1e-12, 1e12)


def read_sample_weights(weights: Any, count: int) -> np.ndarray | None:
    """One weight for each of so many samples, or None if none were given."""
    if weights is None:
        return None
    weights = np.full(count, weights) if isinstance(weights, Real) else weights
    values = check_array(weights, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if values.shape != (count,):
        raise InputError(f"sample_weight has the shape {values.shape}. Give one weight for each of {count:,} samples.")
    lowest, highest = _WEIGHT_RANGE
    if not values.any():
        raise InputError("sample_weight: all weights are zero, so there is nothing to learn.")
    if (values < 0).any() or not lowest <= values.max() <= highest:
        raise InputError(
            f"sample_weight: none may be negative, and the largest must be from {lowest:g} to {highest:g}."
        )
    return values.astype(np.float32)


def read_class_weights(weights: Any, known: Sequence[str]) -> dict[str, float] | str | None:
    """As a card holds them, for a model that has the `known` classes."""
    if weights is None or (isinstance(weights, str) and weights == "balanced"):
        return weights
    if not isinstance(weights, Mapping) or not all(
        isinstance(weight, Real) and 0 < float(weight) < math.inf for weight in weights.values()
    ):
        raise InputError('class_weight: give "balanced", or a dict from classes to weights above 0.')
    return dict(zip(class_names_of(list(weights), known), map(float, weights.values()), strict=True))


def weighted(
    samples: Samples, labels: GivenLabels, sample_weight: Any
) -> tuple[Samples, GivenLabels, np.ndarray | None]:
    """The samples whose weight is above 0, with their labels and their weights."""
    check_one_for_each(labels, samples)
    weights = read_sample_weights(sample_weight, len(samples))
    if weights is None or weights.all():
        return samples, labels, weights
    rows = np.flatnonzero(weights)
    return take(samples, rows), labels.take(rows), weights[rows]

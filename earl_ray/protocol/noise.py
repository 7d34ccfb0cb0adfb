"""Synthetic label noise. Exactly the given share of each class moves, rounded to whole samples."""

from collections.abc import Callable

import numpy as np

from earl_ray.errors import InputError


def symmetric(labels: np.ndarray, rate: float, classes: int, random: np.random.Generator) -> np.ndarray:
    """Move each chosen sample to any other class, uniformly."""
    chosen = _choose(labels, rate, random)
    shifts = random.integers(1, classes, len(labels))
    return np.where(chosen, (labels + shifts) % classes, labels)


def asymmetric(labels: np.ndarray, rate: float, block: int, random: np.random.Generator) -> np.ndarray:
    """Move each chosen sample to the next class of its block, and the block's last class to its first."""
    following = labels - labels % block + (labels + 1) % block
    return np.where(_choose(labels, rate, random), following, labels)


def systematic(labels: np.ndarray, rate: float, groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Move each chosen sample to any other class of its row of `groups`, uniformly."""
    group, member = np.divmod(groups.ravel().argsort()[labels], groups.shape[1])
    chosen = _choose(labels, rate, random)
    shifts = random.integers(1, groups.shape[1], len(labels))
    return np.where(chosen, groups[group, (member + shifts) % groups.shape[1]], labels)


def open_set(labels: np.ndarray, rate: float, known: int, random: np.random.Generator) -> np.ndarray:
    """Symmetric noise among the first `known` classes. A sample of any other class gets any of those, uniformly."""
    return np.where(labels < known, symmetric(labels, rate, known, random), random.integers(known, size=len(labels)))


def by_function(
    function: Callable[..., object], labels: np.ndarray, classes: int, random: np.random.Generator
) -> np.ndarray:
    """Call a user's `f(labels, classes, random)`, and check the labels that it returns."""
    noisy = np.asarray(function(labels.copy(), classes, random))
    if noisy.shape != labels.shape or noisy.dtype.kind not in "iu" or ((noisy < 0) | (noisy >= classes)).any():
        raise InputError(
            f"noise: the function must return {len(labels)} whole numbers from 0 to {classes - 1}, one for each label."
        )
    return noisy


def random_rank_in_class(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Number the samples of each class from 0, in random order."""
    order = np.lexsort((random.random(len(labels)), labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _choose(labels: np.ndarray, rate: float, random: np.random.Generator) -> np.ndarray:
    return random_rank_in_class(labels, random) < np.round(rate * np.bincount(labels))[labels]

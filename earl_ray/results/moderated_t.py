"""Smyth's moderated t test, and Benjamini and Hochberg's correction.

Smyth (2004), "Linear models and empirical Bayes methods for assessing differential expression in microarray
experiments". Three seeds say little about the variance of one difference, but a grid has many differences. A prior
is fitted to all their variances, and each variance is drawn towards it.

The last axis of every array runs over the differences of one report. Earlier axes hold independent reports.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma, stdtr, stdtrit

# With fewer differences there is too little to fit a prior to, and the plain t test stands alone.
FEWEST_TO_MODERATE = 3
# Smyth fits the prior to thousands of genes. Fitted to a few cells, it often claims that all variances are equal, and
# one noisy cell then gets a false verdict. So its degrees of freedom are at most this, and at most the root of the
# number of differences.
_MOST_PRIOR_FREEDOM = 4
# As in limma, a variance counts as at least this share of the median, so that one near zero cannot decide the fit.
_LEAST_SHARE_OF_MEDIAN = 1e-5
# Enough for a float's precision, at any spread that the logarithms of variances can have.
_NEWTON_STEPS = 12


class Prior(NamedTuple):
    """The scaled inverse chi-squared distribution that the true variances are taken to come from."""

    variance: np.ndarray
    freedom: np.ndarray


class TTest(NamedTuple):
    """The standard errors of some differences, and their degrees of freedom."""

    error: np.ndarray
    freedom: np.ndarray

    def p(self, difference: np.ndarray) -> np.ndarray:
        """The two-sided p values."""
        return 2 * stdtr(self.freedom, -np.abs(difference) / self.error)

    def margin(self, error_rate: float) -> np.ndarray:
        """How far an interval reaches to each side, if it may miss at this rate."""
        return -stdtrit(self.freedom, error_rate / 2) * self.error


def fit_prior(variance: np.ndarray, freedom: np.ndarray) -> Prior:
    """Match the mean and the variance of the logarithms of these sample variances."""
    variance = np.maximum(variance, _LEAST_SHARE_OF_MEDIAN * np.median(variance, axis=-1, keepdims=True))
    logarithms = np.log(variance) - digamma(freedom / 2) + np.log(freedom / 2)
    beyond_chance = logarithms.var(-1, ddof=1, keepdims=True) - polygamma(1, freedom / 2).mean(-1, keepdims=True)
    are_unequal = beyond_chance > 0
    half = _inverse_trigamma(np.where(are_unequal, beyond_chance, 1))
    scale = np.exp(logarithms.mean(-1, keepdims=True) + digamma(half) - np.log(half))
    return Prior(
        np.where(are_unequal, scale, variance.mean(-1, keepdims=True)), np.where(are_unequal, 2 * half, np.inf)
    )


def t_tests(sd: np.ndarray, seeds: np.ndarray, pairs: np.ndarray, more_seeds: int = 0) -> list[TTest]:
    """The plain paired t test and, if there are enough differences, the moderated one.

    Each difference is a mean over so many `pairs` of cells, and has this deviation over its seeds. With `more_seeds`,
    these are the tests that so many more would give, if the deviations stayed as they are.
    """
    count, freedom = seeds + more_seeds, seeds + more_seeds - 1
    plain = TTest(sd / np.sqrt(count), freedom)
    if sd.shape[-1] < FEWEST_TO_MODERATE:
        return [plain]
    # A mean over several pairs varies less, so the prior is for the variance of one pair.
    variance = sd**2 * pairs
    prior = fit_prior(variance, seeds - 1)
    weight = np.minimum(prior.freedom, min(_MOST_PRIOR_FREEDOM, np.sqrt(sd.shape[-1])))
    moderated = (weight * prior.variance + freedom * variance) / (weight + freedom)
    return [plain, TTest(np.sqrt(moderated / pairs / count), weight + freedom)]


def corrected_p(difference: np.ndarray, tests: list[TTest]) -> np.ndarray:
    """The false discovery rate at which each difference is just significant.

    A steady difference among noisy ones fails the moderated test however large it is for its own spread. So the
    smaller p value counts, with Bonferroni's correction for having two.
    """
    return benjamini_hochberg(len(tests) * np.min([test.p(difference) for test in tests], axis=0))


def corrected_margin(tests: list[TTest], discoveries: int, error_rate: float) -> np.ndarray:
    """For one report: half the width of intervals that exclude zero just where a difference is significant.

    Their level is that of Benjamini and Yekutieli (2005) for the false coverage rate.
    """
    rate = error_rate * max(discoveries, 1) / len(tests[0].error) / len(tests)
    return np.min([test.margin(rate) for test in tests], axis=0)


def benjamini_hochberg(p: np.ndarray) -> np.ndarray:
    """The adjusted p values of Benjamini and Hochberg (1995). SciPy's are in a module that is slow to import."""
    count = p.shape[-1]
    largest_first = np.argsort(-p, axis=-1)
    scaled = np.take_along_axis(p, largest_first, -1) * count / np.arange(count, 0, -1)
    adjusted = np.minimum.accumulate(np.minimum(scaled, 1), axis=-1)
    return np.take_along_axis(adjusted, np.argsort(largest_first, axis=-1), -1)


def _inverse_trigamma(value: np.ndarray) -> np.ndarray:
    """By Newton's method on its reciprocal, which is nearly a straight line."""
    root = 0.5 + 1 / value
    for _ in range(_NEWTON_STEPS):
        trigamma = polygamma(1, root)
        root = root + trigamma * (1 - trigamma / value) / polygamma(2, root)
    return root

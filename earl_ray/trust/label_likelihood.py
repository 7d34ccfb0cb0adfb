"""The likelihood of noisy labels under a calibration, with the priors that small samples need."""

from typing import NamedTuple

import numpy as np
import torch

from earl_ray.parts.random_labels import label_likelihoods

# A few hundred labels hardly tell a good model under much noise from a poor one under little. So the logarithm of
# the sharpness, the power and the rank's weight each have a normal prior, around a plain temperature. The priors were
# chosen on ten small tables, clean and with 20% of their labels flipped.
_PRIOR_DEVIATIONS = (0.6, 0.2, 0.5)
# Among two classes, the rank's term would only be a jump at the boundary.
_RANK_DEVIATION_FOR_TWO = 0.05
# The log odds expected at the median margin grow with Cohen's kappa on the labels, up to this kappa.
_USUAL_KAPPA = 0.35
_LOWEST_LOG_ODDS = 0.1
_USUAL_LOG_ODDS = 2.7
# They are higher if the median margin is at least this many deviations from 0. Overlapping classes give about 1.4.
_WELL_SEPARATED = 1.8
_HIGHEST_LOG_ODDS = 8
# Separation is measured only if the margins have more distinct values than this.
_FEWEST_DISTINCT_MARGINS = 10
# The quantile of a normal distribution that lies one standard deviation below its median.
_ONE_DEVIATION_BELOW = 0.16
# A model that has learnt nothing must not pass for a perfect one under labels that are all random. So at a kappa of 0,
# the share of random labels has a prior as if so many more labels had been seen not to be random.
_PRIOR_TRUE_LABELS = 10
_LEAST_RANDOM_SHARE = 1e-6
# The ranges of the logarithm of the sharpness, the power, the rank's weight and the share of random labels.
_BOUNDS = [(-5.0, 5.0), (0.2, 2.0), (0.0, 3.0), (_LEAST_RANDOM_SHARE, 0.95)]
# The likelihood may have one maximum with few random labels and one with many, so the search starts twice.
_FIRST_RANDOM_SHARES = (0.01, 0.3)
# Gaps between logits, in median margins, are kept within this factor so that their logarithms are finite.
_WIDEST_RATIO = 1e9


class CalibrationFit(NamedTuple):
    """The numbers that are fitted."""

    log_sharpness: float  # for gaps in median margins
    power: float
    rank_weight: float
    random_share: float
    frequency_weight: float


class LabelLikelihood:
    """The posterior of a calibration, given held-out logits and their noisy labels."""

    def __init__(self, logits: np.ndarray, labels: np.ndarray, label_counts: np.ndarray) -> None:
        logits = np.nan_to_num(logits.astype(np.float64), neginf=float(np.finfo(np.float32).min))
        gaps = logits.max(1, keepdims=True) - logits
        predictions, margins = gaps.argmin(1), np.partition(gaps, 1, axis=1)[:, 1]
        margin = np.median(margins) or 1.0
        self.log_margin = float(np.log(margin))
        self._log_gaps = np.log(np.clip(gaps / margin, 1 / _WIDEST_RATIO, _WIDEST_RATIO))
        self._log_ranks = log_ranks(torch.from_numpy(gaps)).numpy()
        self._is_behind = gaps > 0
        self._labels = labels
        separation = _separation(predictions, margins)
        # How likely each label is if it was drawn at random.
        self._if_random = np.full(len(labels), 1 / len(label_counts))
        if separation >= _WELL_SEPARATED:
            self._if_random *= _excess_of_flips(labels, predictions, margins > margin / 2, len(label_counts))
        skill = float(np.clip(_kappa(predictions, labels) / _USUAL_KAPPA, 0, 1))
        self._prior_true_labels = _PRIOR_TRUE_LABELS * (1 - skill)
        log_odds = _expected_log_odds(skill, separation, np.bincount(labels, minlength=len(label_counts)))
        self._prior_means = np.array([np.log(log_odds), 1, 0])
        self._prior_deviations = np.array(_PRIOR_DEVIATIONS)
        self._bounds = _BOUNDS
        if np.ptp(predictions) == 0:
            # A model with one answer to everything cannot show that any label is wrong.
            self._bounds = [*_BOUNDS[:-1], (_LEAST_RANDOM_SHARE, _LEAST_RANDOM_SHARE)]
        if len(label_counts) == 2:
            self._prior_deviations[-1] = _RANK_DEVIATION_FOR_TWO
        self._log_frequencies = log_frequencies(label_counts)

    def maximise(self, least_frequency_weight: float, most_frequency_weight: float) -> CalibrationFit:
        """The likeliest parameters."""
        # Imported here, because predicting does not need it.
        from scipy.optimize import minimize

        bounds = [*self._bounds, (least_frequency_weight, most_frequency_weight)]
        starts = ([*self._prior_means, share, least_frequency_weight] for share in _FIRST_RANDOM_SHARES)
        results = [
            minimize(self._loss, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-7) for start in starts
        ]
        return CalibrationFit(*min(results, key=lambda result: result.fun).x)

    def is_right(self, fit: CalibrationFit) -> np.ndarray:
        """Whether each sample's likeliest class is its label."""
        return self._logits(fit, self._gap_penalties(fit)).argmax(1) == self._labels

    def _logits(self, fit: CalibrationFit, gap_penalties: np.ndarray) -> np.ndarray:
        return fit.frequency_weight * self._log_frequencies - gap_penalties - fit.rank_weight * self._log_ranks

    def _gap_penalties(self, fit: CalibrationFit) -> np.ndarray:
        return np.exp(fit.log_sharpness + fit.power * self._log_gaps) * self._is_behind

    def _loss(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log posterior for each sample, and its gradient."""
        fit, samples = CalibrationFit(*values), len(self._labels)
        penalties = self._gap_penalties(fit)
        probabilities = np.exp(self._logits(fit, penalties))
        probabilities /= probabilities.sum(1, keepdims=True)
        own = probabilities[np.arange(samples), self._labels]
        likelihoods = label_likelihoods(own, self._if_random, fit.random_share)

        # The gradient for the calibrated logits is the softmax's, times the chance that the label is not random.
        slopes = probabilities
        slopes[np.arange(samples), self._labels] -= 1
        slopes *= ((1 - fit.random_share) * own / likelihoods)[:, None]
        gradient = np.array(
            [
                -np.vdot(slopes, penalties),
                -np.vdot(slopes, penalties * self._log_gaps),
                -np.vdot(slopes, self._log_ranks),
                ((own - self._if_random) / likelihoods).sum() + self._prior_true_labels / (1 - fit.random_share),
                slopes.sum(0) @ self._log_frequencies,
            ]
        )
        deviations = (values[: len(_PRIOR_DEVIATIONS)] - self._prior_means) / self._prior_deviations
        gradient[: len(deviations)] += deviations / self._prior_deviations
        log_prior = self._prior_true_labels * np.log(1 - fit.random_share) - deviations @ deviations / 2
        return -(log_prior + np.log(likelihoods).sum()) / samples, gradient / samples


def _excess_of_flips(labels: np.ndarray, predictions: np.ndarray, is_sure: np.ndarray, classes: int) -> np.ndarray:
    """For each label, how many times likelier than an even draw a wrong label of its predicted class is to be that one.

    Between classes that lie apart, a sure prediction is no confusion. So the labels that sure predictions dispute show
    where wrong labels go. Those of a class that the model mostly misses do not, because it may have forgotten it.
    """
    is_learnt = np.bincount(labels, predictions == labels) > np.bincount(labels) / 2
    is_disputed = (predictions != labels) & is_learnt[labels]
    is_flip = is_disputed & is_sure

    def other_flips(kinds: np.ndarray) -> np.ndarray:
        positions = np.unique(kinds, return_inverse=True)[1]
        return np.bincount(positions, is_flip)[positions] - is_flip

    # Laplace's rule of succession.
    shares = (other_flips(predictions * classes + labels) + 1) / (other_flips(predictions) + classes - 1)
    return np.where(is_disputed, np.maximum(1, shares * (classes - 1)), 1)


def _kappa(predictions: np.ndarray, labels: np.ndarray) -> float:
    """Cohen's kappa: 0 if the two agree only by chance, and 1 if they always do."""
    classes = max(predictions.max(), labels.max()) + 1
    by_chance = np.bincount(predictions, minlength=classes) @ np.bincount(labels, minlength=classes) / len(labels) ** 2
    return (np.mean(predictions == labels) - by_chance) / (1 - by_chance) if by_chance < 1 else 1


def _expected_log_odds(skill: float, separation: float, counts: np.ndarray) -> float:
    """The prior's log odds at the median margin. `skill` is from 0 to 1, and `counts` are of the labels."""
    if skill < 1:
        # Even without skill, the commonest class is likelier than the others.
        by_frequency = np.log((counts.max() + 1) / (np.delete(counts, counts.argmax()).mean() + 1))
        return float(np.clip(max(skill * _USUAL_LOG_ODDS, by_frequency), _LOWEST_LOG_ODDS, _USUAL_LOG_ODDS))
    # Between Gaussian classes so far apart, these are the log odds.
    return min(2 * separation**2, _HIGHEST_LOG_ODDS) if separation >= _WELL_SEPARATED else _USUAL_LOG_ODDS


def _separation(predictions: np.ndarray, margins: np.ndarray) -> float:
    """How many deviations the median margin lies from 0, with each predicted class counting alike.

    Where all samples have about the same margin, their labels cannot tell the model's errors from noise. But few
    samples near a boundary mean few errors.
    """
    # With only a few distinct inputs, the margins look separated even if the classes overlap.
    if len(np.unique(margins.astype(np.float32))) <= max(_FEWEST_DISTINCT_MARGINS, len(margins) / 2):
        return 0
    weights = 1 / np.bincount(predictions)[predictions]
    one_deviation_below, median = np.quantile(
        margins, [_ONE_DEVIATION_BELOW, 0.5], weights=weights, method="inverted_cdf"
    )
    return float(median / (median - one_deviation_below)) if median > one_deviation_below else 0


def log_ranks(gaps: torch.Tensor) -> torch.Tensor:
    """The logarithm of each class's place among a sample's classes, from 1."""
    return gaps.argsort(dim=1, stable=True).argsort(dim=1).to(gaps.dtype).log1p()


def log_frequencies(label_counts: np.ndarray) -> np.ndarray:
    """The logarithm of each class's count over that of the commonest."""
    counts = np.maximum(label_counts, 1)
    return np.log(counts / counts.max())

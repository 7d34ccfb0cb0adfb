"""Turning a model's logits into probabilities of the true class, from held-out predictions of noisy labels.

A label is taken to be the true class, except for a share of the labels that were drawn evenly from all classes. That
share and the map from logits to probabilities are fitted together, by maximum likelihood. Without the share, a model
that is always right would be told by 20% of wrong labels that it is only 80% sure.

A class whose logit is `gap` below the highest, and that has `rank` classes ahead of it, gets the calibrated logit

    frequency_weight * log(frequency) - sharpness * gap ** power - rank_weight * log(1 + rank)

With a power of 1 and both weights 0, that is temperature scaling. Only the frequencies can reorder the classes.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from earl_ray.results.card import Calibration

# Five numbers are fitted, so more held-out samples than these would only cost time.
_MOST_SAMPLES = 8000
_MOST_LOGITS = 500_000
_FEWEST_SAMPLES = 1000
# After an update, all earlier evidence counts as at most so many samples, because it was of another model.
_EARLIER_SAMPLES = 1000
# A few hundred labels hardly tell a sure model under much noise from an unsure one under little. So the logarithm of
# the sharpness, the power and the rank's weight each have a normal prior, around a plain temperature. The priors were
# chosen on ten small tables, clean and with 20% of their labels flipped.
_PRIOR_DEVIATIONS = (0.6, 0.2, 0.5)
# Among two classes, the rank's term would only be a jump at the boundary.
_RANK_DEVIATION_FOR_TWO = 0.05
# The log odds expected at the median margin grow with Cohen's kappa on the labels, up to this kappa.
_USUAL_KAPPA = 0.35
_LOWEST_LOG_ODDS = 0.1
_USUAL_LOG_ODDS = 2.7
# They are higher if the median margin is at least so many deviations from 0. Overlapping classes give about 1.4.
_APART = 1.8
_HIGHEST_LOG_ODDS = 8
_FEWEST_KINDS = 10
# A model that has learnt nothing must not pass for a perfect one under labels that are all random. So at a kappa of 0,
# the share of random labels has a prior as if so many more labels had been seen not to be random.
_PRIOR_TRUE_LABELS = 10
_LEAST_RANDOM_SHARE = 1e-6
# The ranges of the three numbers above, and of the share of random labels.
_BOUNDS = [(-5.0, 5.0), (0.2, 2.0), (0.0, 3.0), (_LEAST_RANDOM_SHARE, 0.95)]
# The likelihood may have one maximum with few random labels and one with many, so the search starts twice.
_FIRST_RANDOM_SHARES = (0.01, 0.3)
# Wrong labels even out the classes' counts, so these may need a weight above 1.
_HIGHEST_FREQUENCY_WEIGHT = 4.0
# Class frequencies change predictions only if that gains so many standard errors of held-out accuracy.
_SIGNIFICANT = 3.0
# Gaps between logits, in median margins, are kept within this factor so that their logarithms are finite.
_WIDEST_RATIO = 1e9
# Ranking the classes takes several times the memory of their logits.
_ROWS_AT_ONCE = 4096


class Calibrate(nn.Module):
    """From logits to the logarithms of calibrated probabilities."""

    shift: torch.Tensor

    def __init__(self, calibration: Calibration) -> None:
        super().__init__()
        self.sharpness, self.power, self.rank_weight = calibration.sharpness, calibration.power, calibration.rank_weight
        shift = calibration.frequency_weight * _log_frequencies(np.array(calibration.label_counts))
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.float32))

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        gaps = logits.amax(1, keepdim=True) - logits
        penalties = self.sharpness * gaps**self.power + self.rank_weight * _log_ranks(gaps)
        return (self.shift - penalties).log_softmax(1)


def calibrated(logits: np.ndarray, calibration: Calibration | None) -> np.ndarray:
    """The probabilities for these logits. Without a calibration they are the plain softmax."""
    as_logarithms = Calibrate(calibration) if calibration else nn.LogSoftmax(1)
    probabilities = np.empty(logits.shape)
    for start in range(0, len(logits), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        probabilities[rows] = as_logarithms(torch.from_numpy(logits[rows]).double()).exp()
    return probabilities


def samples_to_calibrate(classes: int) -> int:
    """How many held-out predictions are enough."""
    return int(np.clip(_MOST_LOGITS // classes, _FEWEST_SAMPLES, _MOST_SAMPLES))


def fit_calibration(
    logits: np.ndarray,
    labels: np.ndarray,
    label_counts: np.ndarray,
    earlier: Calibration | None = None,
    *,
    may_reorder: bool = True,
) -> Calibration | None:
    """Fit the map to held-out predictions. With nothing to fit it to and no earlier one, there is none.

    Args:
        logits: Of samples that the model was fitted without, for all classes.
        labels: Those samples' noisy labels.
        label_counts: How often each class was a training label. One that never was takes no part.
        earlier: The calibration before an update. The result is a weighted mean of that and the new fit.
        may_reorder: Whether to fit the frequencies' weight. The samples of only some classes would favour their own.
    """
    classes = np.flatnonzero(label_counts)
    is_usable = np.isin(labels, classes)
    if len(classes) < 2 or not is_usable.any():
        return earlier.model_copy(update={"label_counts": label_counts.tolist()}) if earlier else None
    targets = classes.searchsorted(labels[is_usable])
    likelihood = _Likelihood(logits[is_usable][:, classes], targets, label_counts[classes])

    present_weight = earlier.frequency_weight if earlier else 0
    fit = likelihood.maximise(present_weight, present_weight)
    if may_reorder:
        reordered = likelihood.maximise(0, _HIGHEST_FREQUENCY_WEIGHT)
        if _is_more_accurate(likelihood.is_right(reordered), likelihood.is_right(fit)):
            fit = reordered

    samples = len(targets)
    values = np.array([fit.log_sharpness - fit.power * likelihood.log_margin, fit.power, fit.rank_weight])
    if earlier:
        weights = [samples, min(earlier.samples, _EARLIER_SAMPLES)]
        values = np.average([values, [np.log(earlier.sharpness), earlier.power, earlier.rank_weight]], 0, weights)
        samples = sum(weights)
    return Calibration(
        sharpness=np.exp(values[0]),
        power=values[1],
        rank_weight=values[2],
        frequency_weight=fit.frequency_weight,
        label_counts=label_counts.tolist(),
        samples=samples,
    )


class _Fit(NamedTuple):
    log_sharpness: float  # for gaps in median margins
    power: float
    rank_weight: float
    random_share: float
    frequency_weight: float


class _Likelihood:
    """Of noisy labels, given held-out logits."""

    def __init__(self, logits: np.ndarray, labels: np.ndarray, label_counts: np.ndarray) -> None:
        logits = np.nan_to_num(logits.astype(np.float64), neginf=np.finfo(np.float32).min)
        gaps = logits.max(1, keepdims=True) - logits
        predictions, margins = gaps.argmin(1), np.partition(gaps, 1, axis=1)[:, 1]
        margin = np.median(margins) or 1.0
        self.log_margin = float(np.log(margin))
        self._log_gaps = np.log(np.clip(gaps / margin, 1 / _WIDEST_RATIO, _WIDEST_RATIO))
        self._log_ranks = _log_ranks(torch.from_numpy(gaps)).numpy()
        self._is_behind = gaps > 0
        self._labels = labels
        separation = _separation(predictions, margins)
        # How likely each label is if it was drawn at random.
        self._if_random = np.full(len(labels), 1 / len(label_counts))
        if separation >= _APART:
            self._if_random *= _excess_of_flips(labels, predictions, margins > margin / 2, len(label_counts))
        skill = float(np.clip(_kappa(predictions, labels) / _USUAL_KAPPA, 0, 1))
        self._prior_true_labels = _PRIOR_TRUE_LABELS * (1 - skill)
        self._prior_means = np.array([np.log(_expected_log_odds(skill, separation, labels)), 1, 0])
        self._prior_deviations = np.array(_PRIOR_DEVIATIONS)
        self._bounds = _BOUNDS
        if np.ptp(predictions) == 0:
            # A model with one answer to everything cannot show that any label is wrong.
            self._bounds = [*_BOUNDS[:-1], (_LEAST_RANDOM_SHARE, _LEAST_RANDOM_SHARE)]
        if len(label_counts) == 2:
            self._prior_deviations[-1] = _RANK_DEVIATION_FOR_TWO
        self._log_frequencies = _log_frequencies(label_counts)

    def maximise(self, least_frequency_weight: float, most_frequency_weight: float) -> _Fit:
        """The likeliest parameters."""
        # Imported here, because predicting does not need it.
        from scipy.optimize import minimize

        bounds = [*self._bounds, (least_frequency_weight, most_frequency_weight)]
        starts = ([*self._prior_means, share, least_frequency_weight] for share in _FIRST_RANDOM_SHARES)
        results = [
            minimize(self._loss, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-7) for start in starts
        ]
        return _Fit(*min(results, key=lambda result: result.fun).x)

    def is_right(self, fit: _Fit) -> np.ndarray:
        """Whether each sample's likeliest class is its label."""
        return self._logits(fit, self._gap_penalties(fit)).argmax(1) == self._labels

    def _logits(self, fit: _Fit, gap_penalties: np.ndarray) -> np.ndarray:
        return fit.frequency_weight * self._log_frequencies - gap_penalties - fit.rank_weight * self._log_ranks

    def _gap_penalties(self, fit: _Fit) -> np.ndarray:
        return np.exp(fit.log_sharpness + fit.power * self._log_gaps) * self._is_behind

    def _loss(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log posterior for each sample, and its gradient."""
        fit, samples = _Fit(*values), len(self._labels)
        penalties = self._gap_penalties(fit)
        probabilities = np.exp(self._logits(fit, penalties))
        probabilities /= probabilities.sum(1, keepdims=True)
        own = probabilities[np.arange(samples), self._labels]
        likelihoods = (1 - fit.random_share) * own + fit.random_share * self._if_random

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
    """Cohen's: 0 if the two agree only by chance, and 1 if they always do."""
    classes = max(predictions.max(), labels.max()) + 1
    by_chance = np.bincount(predictions, minlength=classes) @ np.bincount(labels, minlength=classes) / len(labels) ** 2
    return (np.mean(predictions == labels) - by_chance) / (1 - by_chance) if by_chance < 1 else 1


def _expected_log_odds(skill: float, separation: float, labels: np.ndarray) -> float:
    """At the median margin, before the fit. `skill` is from 0 to 1."""
    if skill < 1:
        # Even without skill, the commonest class is likelier than the others.
        counts = np.bincount(labels) + 1
        by_frequency = (
            np.log(counts.max() * (len(counts) - 1) / (counts.sum() - counts.max())) if len(counts) > 1 else 0
        )
        return float(np.clip(max(skill * _USUAL_LOG_ODDS, by_frequency), _LOWEST_LOG_ODDS, _USUAL_LOG_ODDS))
    # Between Gaussian classes so far apart, these are the log odds.
    return min(2 * separation**2, _HIGHEST_LOG_ODDS) if separation >= _APART else _USUAL_LOG_ODDS


def _separation(predictions: np.ndarray, margins: np.ndarray) -> float:
    """How many deviations the median margin lies from 0, with each predicted class counting alike.

    Where all samples have about the same margin, their labels cannot tell the model's errors from noise. But few
    samples near a boundary mean few errors.
    """
    # Inputs of only a few kinds lie apart even if their classes overlap.
    if len(np.unique(margins.astype(np.float32))) <= max(_FEWEST_KINDS, len(margins) / 2):
        return 0
    weights = 1 / np.bincount(predictions)[predictions]
    one_deviation_below, median = np.quantile(margins, [0.16, 0.5], weights=weights, method="inverted_cdf")
    return float(median / (median - one_deviation_below)) if median > one_deviation_below else 0


def _log_ranks(gaps: torch.Tensor) -> torch.Tensor:
    return gaps.argsort(dim=1, stable=True).argsort(dim=1).to(gaps.dtype).log1p()


def _log_frequencies(label_counts: np.ndarray) -> np.ndarray:
    """Relative to the most common class."""
    counts = np.maximum(label_counts, 1)
    return np.log(counts / counts.max())


def _is_more_accurate(is_right: np.ndarray, was_right: np.ndarray) -> bool:
    """McNemar's test."""
    gains, losses = np.sum(is_right & ~was_right), np.sum(was_right & ~is_right)
    return bool(gains - losses > _SIGNIFICANT * np.sqrt(gains + losses))

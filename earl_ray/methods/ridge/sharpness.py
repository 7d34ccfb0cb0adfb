"""From a classifier's scores to probabilities of the true class, fitted on labels of which some are wrong."""

from typing import NamedTuple

import torch

# Ridge scores lie about between 0 and 1, so these span everything from guessing to certainty.
_SHARPNESSES = torch.logspace(0, 2.2, 34, dtype=torch.float64).tolist()
# The shares of random labels that are tried. They exclude 0, so that one stray label cannot zero the likelihood.
_RANDOM_SHARES = (0.001, 0.003, *(percent / 100 for percent in range(1, 100)))
# Log-likelihoods that are closer than this are as good as each other.
_TIE = 0.5


class SharpnessFit(NamedTuple):
    """The true class follows `softmax(sharpness * scores)`, and `random_share` of the labels are drawn at random."""

    sharpness: float
    random_share: float
    log_likelihood: float


def fit_sharpness(scores: torch.Tensor, labels: torch.Tensor) -> SharpnessFit:
    """The likeliest fit, for scores that were made without these labels. An impossible class scores -inf."""
    scores = scores.double()
    chance = 1 / scores.isfinite().sum(1, keepdim=True).to(scores.dtype)
    shares = scores.new_tensor(_RANDOM_SHARES)
    fits = []
    for sharpness in _SHARPNESSES:
        given = (sharpness * scores).softmax(1).gather(1, labels[:, None])
        log_likelihood, best = ((1 - shares) * given + shares * chance).log().sum(0).max(0)
        fits.append(SharpnessFit(sharpness, _RANDOM_SHARES[int(best)], float(log_likelihood)))
    # Where no sample is misclassified, every large sharpness fits. The least confident of them is the safe one.
    likeliest = max(fit.log_likelihood for fit in fits)
    return next(fit for fit in fits if fit.log_likelihood >= likeliest - _TIE)._replace(log_likelihood=likeliest)

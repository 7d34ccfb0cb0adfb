"""From a classifier's scores to probabilities of the true class, fitted on labels of which some are wrong."""

from typing import NamedTuple

import numpy as np
import torch

from earl_ray.parts.random_labels import label_likelihoods, likeliest_random_share

# Ridge scores lie about between 0 and 1, so these span everything from guessing to certainty.
_SHARPNESSES = torch.logspace(0, 2.2, 34, dtype=torch.float64).tolist()
# The range of the share of random labels. It excludes 0, so that one stray label cannot zero the likelihood.
_RANDOM_SHARES = (0.001, 0.99)
# Log-likelihoods that are closer than this are as good as each other.
_TIE = 0.5


class SharpnessFit(NamedTuple):
    """The true class follows `softmax(sharpness * scores)`."""

    sharpness: float
    log_likelihood: float


def fit_sharpness(scores: torch.Tensor, labels: torch.Tensor) -> SharpnessFit:
    """The likeliest fit, for scores that were made without these labels. An impossible class scores -inf."""
    scores = scores.double()
    if_random = 1 / scores.isfinite().sum(1).cpu().numpy()
    by_sharpness = [(sharpness * scores).softmax(1).gather(1, labels[:, None])[:, 0] for sharpness in _SHARPNESSES]
    own = torch.stack(by_sharpness).cpu().numpy()
    shares = likeliest_random_share(own, if_random).clip(*_RANDOM_SHARES)
    log_likelihoods = np.log(label_likelihoods(own, if_random, shares)).sum(1)
    # Where no sample is misclassified, every large sharpness fits. The least confident of them is the safe one.
    likeliest = log_likelihoods.max()
    return SharpnessFit(_SHARPNESSES[np.argmax(log_likelihoods >= likeliest - _TIE)], float(likeliest))

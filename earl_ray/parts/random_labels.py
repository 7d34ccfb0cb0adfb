"""The one model of label noise: a label is the true class, except for a share of labels that were drawn at random.

`own` is the probability that a classifier which has not seen a label gives its class. `if_random` is the probability
of drawing that label at random.
"""

import numpy as np

# The search halves its range so many times, which leaves less than a millionth.
_HALVINGS = 24


def label_likelihoods(own: np.ndarray, if_random: np.ndarray | float, share: np.ndarray | float) -> np.ndarray:
    """The probability of each label, if this share of the labels is random."""
    return (1 - share) * own + share * if_random


def likeliest_random_share(
    own: np.ndarray, if_random: np.ndarray | float, *, more_random: float = 0, more_true: float = 0
) -> np.ndarray:
    """The share that best explains the labels along the last axis, which is kept with a length of 1.

    The prior counts as so many more labels that were seen to be random, and to be true.
    """
    share = np.full((*own.shape[:-1], 1), 0.5)
    for halving in range(2, _HALVINGS + 2):
        # The log posterior is concave in the share, so the sign of its slope says on which side the maximum is.
        slope = ((if_random - own) / label_likelihoods(own, if_random, share)).sum(-1, keepdims=True)
        share += np.sign(slope + more_random / share - more_true / (1 - share)) / 2**halving
    return share

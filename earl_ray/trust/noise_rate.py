"""Estimating the share of wrong labels from a classifier that has not seen the samples it judges.

The share of labels that the classifier disputes would be too high, because the classifier makes mistakes of its own.
Two estimates leave those out. Each misses one kind of wrong label, so the larger counts.
"""

import numpy as np
import pandas as pd

# The share of each class's samples, surest first, through which the line is fitted.
_SURE_SHARE = 0.5
# The estimate among sure samples is the noisier, so it must be the larger by so many standard errors.
_STANDARD_ERRORS = 2
# The shares of the ranks that are tried as "the last ones".
_TAIL_SHARES = np.linspace(0.1, 0.9, 9)
# True labels in a tail only raise its estimate, so this low quantile of all tails' estimates stands in for the truth.
_REFERENCE_QUANTILE = 0.1


def noise_rate(logits: np.ndarray, labels: np.ndarray, is_rival: np.ndarray, input_hashes: np.ndarray) -> float:
    """The estimated share of wrong labels.

    Args:
        logits: By sample and class, from a model that has not learnt the sample's label.
        labels: The noisy labels.
        is_rival: By sample and class, whether a label drawn at random could be this one.
        input_hashes: A number that samples with equal inputs share.
    """
    if logits.shape[1] < 2:
        return 0.0
    own = logits[np.arange(len(labels)), labels]
    # A label's rank is the number of rival classes that are likelier than it.
    ranks = ((logits > own[:, None]) & is_rival).sum(1)
    # Among equal inputs, leaving out a disputed label makes the model surer. So they all count as equally sure.
    shared_logits = _mean_by_input(logits, input_hashes)
    runner_up, highest = np.partition(shared_logits, -2, axis=1)[:, -2:].T
    where_sure, standard_error = among_sure_samples(ranks > 0, shared_logits.argmax(1), highest - runner_up)
    classes = is_rival.sum(1)
    if classes.max() <= 2:
        # With two classes the last rank is the only wrong one, so every hard sample would count.
        estimate = where_sure
    else:
        estimate = max(where_sure - _STANDARD_ERRORS * standard_error, among_last_ranks(ranks, classes))
    # From few samples, either estimate can exceed what the classifier disputes at all.
    return min(estimate, float(np.mean(ranks > 0)))


def _mean_by_input(logits: np.ndarray, input_hashes: np.ndarray) -> np.ndarray:
    groups = pd.factorize(input_hashes)[0]
    sums = np.zeros((groups.max() + 1, logits.shape[1]))
    np.add.at(sums, groups, logits)
    return (sums / np.bincount(groups)[:, None])[groups]


def among_sure_samples(is_disputed: np.ndarray, predictions: np.ndarray, margins: np.ndarray) -> tuple[float, float]:
    """The share of disputed labels where the classifier is surest, and its standard error.

    The classifier's own mistakes fade as it gets surer, and wrong labels do not. So a line is fitted to the disputes
    of the surer samples, and read at its surest end. This misses wrong labels that only ambiguous samples have.
    """
    # Samples are ranked within each predicted class, because noise in a class makes the classifier less sure of it.
    place_in_class = pd.Series(margins).groupby(predictions).rank(ascending=False).to_numpy()
    doubt = (place_in_class - 0.5) / np.bincount(predictions)[predictions]

    is_sure = doubt <= _SURE_SHARE
    disputes = is_disputed[is_sure]
    # The intercept of a least-squares line is a weighted sum of the observations.
    _, intercept_weights = np.linalg.pinv(np.vander(doubt[is_sure], 2))
    intercept = np.clip(intercept_weights @ disputes, 0, 1)
    return float(intercept), float(disputes.std() * np.linalg.norm(intercept_weights))


def among_last_ranks(ranks: np.ndarray, classes: np.ndarray) -> float:
    """The share of wrong labels that would explain how many labels are among the least likely classes.

    Labels drawn at random fall evenly over the ranks, and true ones seldom among the last. This misses confusions
    between similar classes. A longer tail of ranks is less noisy but holds more true labels, so the tail with the
    least estimated squared error is taken, as in Storey's estimate of the share of null hypotheses.
    """
    wrong_ranks = np.maximum(1, classes - 1)
    estimates, variances = [], []
    for share in _TAIL_SHARES:
        tail = np.maximum(1, np.round(share * wrong_ranks))
        in_tail = np.count_nonzero(ranks > wrong_ranks - tail)
        if_all_were_wrong = (tail / wrong_ranks).sum()
        estimates.append(in_tail / if_all_were_wrong)
        variances.append(in_tail * (1 - in_tail / len(ranks)) / if_all_were_wrong**2)
    biases = estimates - np.quantile(estimates, _REFERENCE_QUANTILE)
    return min(1.0, float(estimates[np.argmin(variances + biases**2)]))

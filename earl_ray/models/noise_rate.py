"""Estimating the share of wrong labels from a classifier that has not seen the samples it judges."""

import numpy as np


def noise_rate(ranks: np.ndarray, classes: np.ndarray, best: np.ndarray, margins: np.ndarray) -> float:
    """Each of two estimates misses one kind of wrong label, so the larger counts. All arrays are by sample."""
    where_sure, error = among_sure_samples(ranks > 0, best, margins)
    if classes.max() <= 2:
        # There are no last ranks: every hard sample would count.
        return where_sure
    # It is the noisier, so it must be the larger by more than chance.
    return max(where_sure - 2 * error, among_last_ranks(ranks, classes))


def among_sure_samples(disagrees: np.ndarray, best: np.ndarray, margins: np.ndarray) -> tuple[float, float]:
    """The classifier's own errors fade as it gets surer, and wrong labels do not, unless their samples are ambiguous.

    So fit a line to the surer half, and return its end, with the standard error of that.
    """
    # Ranked within each predicted class, because noise in a class makes the classifier less sure of it.
    order = np.lexsort((-margins, best))
    doubt = (np.arange(len(order)) - best[order].searchsorted(best[order]) + 0.5) / np.bincount(best)[best[order]]
    is_surer = doubt <= 0.5
    weights, observed = np.linalg.pinv(np.vander(doubt[is_surer], 2))[1], disagrees[order][is_surer]
    return float(np.clip(weights @ observed, 0, 1)), float(observed.std() * np.linalg.norm(weights))


def among_last_ranks(ranks: np.ndarray, classes: np.ndarray) -> float:
    """Labels drawn at random fall evenly over the ranks, and true ones seldom among the last, so count those there.

    This misses confusions between similar classes. A longer tail is less noisy and holds more true labels. It is
    chosen as in Storey's estimate of null hypotheses.
    """
    others = np.maximum(1, classes - 1)
    rates, variances = np.zeros(9), np.zeros(9)
    for place, share in enumerate(np.linspace(0.1, 0.9, 9)):
        tail = np.maximum(1, np.round(share * others))
        count, expected = np.count_nonzero(ranks > others - tail), (tail / others).sum()
        rates[place], variances[place] = count / expected, count * (1 - count / len(ranks)) / expected**2
    return min(1.0, float(rates[np.argmin(variances + (rates - np.quantile(rates, 0.1)) ** 2)]))

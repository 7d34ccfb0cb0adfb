"""Finding pairs of conditions that tell classes apart together, even where neither does alone.

A tree splits on one column at a time, so it finds such a pair only by luck. Here every pair is tested, as in FAST (Lou
et al., 2013).
"""

import numpy as np
from scipy.special import chdtri

# The chance that any pair passes although the labels are random, by Bonferroni's bound.
_SIGNIFICANCE = 0.05


def significant_pairs(holds: np.ndarray, columns: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of conditions whose product differs between the classes, with the clearest first.

    `holds` says by row and condition whether it holds. `columns` has the table's column of each condition, because
    two conditions on one column are no interaction.
    """
    classes = np.unique(labels)
    firsts, seconds = np.nonzero(columns[:, None] < columns)
    if len(classes) < 2 or not len(firsts):
        return []
    statistics = _chi_squares([holds[labels == each] for each in classes])[firsts, seconds]
    passing = np.flatnonzero(statistics > chdtri(len(classes) - 1, _SIGNIFICANCE / len(firsts)))
    clearest_first = passing[np.argsort(-statistics[passing], kind="stable")]
    return list(zip(firsts[clearest_first].tolist(), seconds[clearest_first].tolist(), strict=True))


def _chi_squares(holds_by_class: list[np.ndarray]) -> np.ndarray:
    """By condition and condition, the scatter of their centred product between the classes, over its variance."""
    rows = sum(map(len, holds_by_class))
    shares = np.concatenate(holds_by_class).mean(0)
    total, total_of_squares, between = np.zeros((3, len(shares), len(shares)))
    for holds in holds_by_class:
        centred = holds - shares
        of_class = centred.T @ centred
        total += of_class
        total_of_squares += (squares := centred**2).T @ squares
        between += of_class**2 / len(holds)
    # One row's worth of scatter is added, so that a product which never varies gets a statistic of 0.
    variances = (total_of_squares - total**2 / rows + 1) / rows
    return (between - total**2 / rows) / variances

"""`alpha: auto`: refusing more of each batch, the more of the last epoch's losses were high."""

import numpy as np

# Before the first task has shown anything.
START = 0.75


def alpha_for(losses: np.ndarray, classes: int) -> float:
    """A loss above that of guessing among the task's classes marks about half of the wrong labels."""
    worse_than_guessing = float(np.mean(losses > np.log(max(2, classes))))
    # Read off the best fixed values on validation data, over four datasets and four noise rates.
    return float(np.interp(worse_than_guessing, [0.02, 0.12, 0.3, 0.5], [0.15, 0.35, 0.7, 0.82]))

"""`alpha: auto`: refusing more of each batch, the more of the last epoch's losses were high."""

import numpy as np

# Before the first task has shown anything.
START = 0.75


def alpha_for(losses: np.ndarray, classes: int) -> float:
    """A loss above that of guessing among the task's classes marks about half of the wrong labels."""
    worse_than_guessing = float(np.mean(losses > np.log(max(2, classes))))
    return float(np.interp(worse_than_guessing, [0.05, 0.3, 0.45], [0.25, 0.75, 0.85]))

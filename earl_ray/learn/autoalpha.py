"""`alpha: auto`: refusing more of each batch, the more of the last epoch's losses were high."""

import numpy as np
import torch

from earl_ray.data.stream import Task
from earl_ray.learn.bench import Bench

_START = 0.75
# Later a network memorises the wrong labels, and their losses no longer show them.
_TELLING_EPOCHS = 10


def alpha_for(losses: np.ndarray, classes: int) -> float:
    """A loss above that of guessing among the classes marks about half of the wrong labels."""
    worse_than_guessing = float(np.mean(losses > np.log(max(2, classes))))
    # Read off the best fixed values on validation data, over four datasets and four noise rates.
    return float(np.interp(worse_than_guessing, [0.02, 0.12, 0.3, 0.5], [0.15, 0.35, 0.7, 0.82]))


class Alpha:
    """A trial's alpha, whether it is fixed or follows the losses."""

    def __init__(self, bench: Bench) -> None:
        self._settings, self._is_masked = bench.settings, bench.recipe.masks_stream
        self.state = torch.tensor(_START, dtype=torch.float64, device="cpu")

    @property
    def value(self) -> float | None:
        if not self._settings.auto_alpha:
            return self._settings.alpha
        # At least one of a batch must pass.
        return min(float(self.state.numpy()), 1 - 1 / self._settings.batch_size)

    def observe(self, task: Task, epoch: int, losses: np.ndarray) -> None:
        if self._settings.auto_alpha and len(losses) and epoch < _TELLING_EPOCHS:
            # ER-ACE's mask leaves only the classes in the batch to guess among.
            classes = min(len(task.classes), self._settings.batch_size) if self._is_masked else len(task.classes)
            self.state.numpy()[()] = alpha_for(losses, classes)

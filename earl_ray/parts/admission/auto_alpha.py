"""`alpha: auto`: refusing more of each batch, the more of the last epoch's losses were high."""

import numpy as np

from earl_ray.learn.base import Epoch, TaskPart
from earl_ray.learn.state import Stateful
from earl_ray.parts.admission import AlphaSettings
from earl_ray.protocol.stream import Task

# After so many epochs of a task, a network memorises the wrong labels and their losses no longer show them.
_EPOCHS_FOLLOWED = 10
# From the share of losses that are worse than guessing, to alpha. These points were read off the best fixed values
# on validation data, over four datasets and four noise rates.
_HIGH_LOSS_SHARES = (0.02, 0.12, 0.3, 0.5)
_ALPHAS = (0.15, 0.35, 0.7, 0.82)


def alpha_for(losses: np.ndarray, classes: int) -> float:
    """The alpha that suits these losses. About half of the wrong labels have a loss above that of guessing."""
    worse_than_guessing = float(np.mean(losses > np.log(max(2, classes))))
    return float(np.interp(worse_than_guessing, _HIGH_LOSS_SHARES, _ALPHAS))


class Alpha(TaskPart):
    """A trial's alpha, whether it is fixed or follows the losses. `is_masked` says that these are ER-ACE's."""

    def __init__(self, settings: AlphaSettings, batch_size: int, is_masked: bool) -> None:
        self._is_auto = settings.auto_alpha
        self._batch_size = batch_size
        self._is_masked = is_masked
        self._alpha = np.array(settings.alpha)

    @property
    def value(self) -> float:
        """The share to refuse now. An automatic one lets at least one sample of a batch pass."""
        alpha = float(self._alpha)
        return min(alpha, 1 - 1 / self._batch_size) if self._is_auto else alpha

    def end_epoch(self, task: Task, epoch: Epoch) -> None:
        if self._is_auto and len(epoch.losses) and epoch.index < _EPOCHS_FOLLOWED:
            # ER-ACE's mask leaves only the classes in the batch to guess among.
            own = len(task.major_classes)
            classes = min(own, self._batch_size) if self._is_masked else own
            self._alpha[()] = alpha_for(epoch.losses, classes)

    def tensors(self) -> dict[str, Stateful]:
        return {"alpha": self._alpha}

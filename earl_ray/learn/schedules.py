"""Learning rates by epoch, as shares of the highest."""

import math

# Where each cosine of PuriDivER's and GDumb's schedule ends.
_LOWEST_SHARE = 0.01
# EARL's code divides the learning rate by 10 after 35 and again after 45 of a task's 50 epochs.
_STEP_FACTOR = 0.1
_STEPS_AFTER = (35, 45)
_STEPS_AMONG = 50


def scheduled_share(lr_schedule: str | None, epoch: int, epochs: int) -> float:
    """The share that a value of the setting `lr_schedule` gives this epoch of a task."""
    if lr_schedule == "cosine":
        return cosine_decay(epoch, epochs)
    if lr_schedule == "steps":
        return _STEP_FACTOR ** sum(epoch >= max(1, after * epochs // _STEPS_AMONG) for after in _STEPS_AFTER)
    return 1.0


def cosine_decay(epoch: int, epochs: int) -> float:
    """From 1 at the first epoch, towards 0 after the last."""
    return (1 + math.cos(math.pi * epoch / max(1, epochs))) / 2


def warm_restarts(epochs: int) -> list[float]:
    """Each epoch's share under cosine annealing with warm restarts. Each period is about twice as long as the last.

    For 255 epochs this is torch's CosineAnnealingWarmRestarts. For any other number it still ends low, because the
    lengths are counted from the end.
    """
    if not epochs:
        return []
    length = (epochs + 1) // 2
    last = [_LOWEST_SHARE + (1 - _LOWEST_SHARE) * cosine_decay(epoch, length) for epoch in range(length)]
    return [*warm_restarts(epochs - length), *last]

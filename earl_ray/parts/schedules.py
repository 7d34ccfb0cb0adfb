"""Learning rates by epoch, as shares of the highest, for `torch.optim.lr_scheduler.LambdaLR`."""

import math

# Where each cosine of PuriDivER's and GDumb's schedule ends.
_LOWEST_SHARE = 0.01


def cosine_decay(epoch: int, epochs: int) -> float:
    """From 1 at the first epoch, towards 0 after the last."""
    return (1 + math.cos(math.pi * epoch / max(1, epochs))) / 2


def warm_restarts(epochs: int) -> list[float]:
    """Cosines, each about twice as long as the one before.

    For 255 epochs this is torch's CosineAnnealingWarmRestarts. For any other number it still ends low, because the
    lengths are counted from the end.
    """
    if not epochs:
        return []
    length = (epochs + 1) // 2
    last = [_LOWEST_SHARE + (1 - _LOWEST_SHARE) * cosine_decay(epoch, length) for epoch in range(length)]
    return [*warm_restarts(epochs - length), *last]

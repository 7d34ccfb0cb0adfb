"""What each step of an epoch trains on. All of it is decided on the host, from ids and labels alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from earl_ray.learn.buffer import Buffer
from earl_ray.learn.inputs import Inputs
from earl_ray.randomness import Source

Generators = Callable[[Source], np.random.Generator]


class Batch(NamedTuple):
    """The arguments of one training step."""

    ids: np.ndarray
    views: np.ndarray | None
    mask: torch.Tensor | None
    slots: np.ndarray | None = None
    # How many samples the stream batch lacks, as the last of an epoch may.
    shortfall: int = 0


def stream_batches(order: np.ndarray, size: int, views: np.ndarray | None, masks: torch.Tensor | None) -> list[Batch]:
    rows = [slice(start, start + size) for start in range(0, len(order), size)]
    full_size = min(size, len(order))
    each_mask = [None] * len(rows) if masks is None else masks.unbind()
    return [
        Batch(order[part], None if views is None else views[part], mask, None, full_size - len(order[part]))
        for part, mask in zip(rows, each_mask, strict=True)
    ]


class ReplayDraws:
    def __init__(self, buffer: Buffer, inputs: Inputs, size: int, batches: int, random: Generators) -> None:
        self._buffer, self._inputs, self._size, self._batches = buffer, inputs, size, batches
        self._slots, self._views = random(Source.REPLAY), random(Source.REPLAY_VIEWS)

    def appended_to(self, stream: Batch) -> Batch:
        if not self._buffer.size:
            return stream
        slots = np.concatenate([self._buffer.draw(self._size, self._slots) for _ in range(self._batches)])
        views = stream.views
        if views is not None:
            views = np.concatenate([views, self._inputs.draw_views(len(slots), self._views)])
        return Batch(np.concatenate([stream.ids, self._buffer.ids[slots]]), views, stream.mask, slots, stream.shortfall)

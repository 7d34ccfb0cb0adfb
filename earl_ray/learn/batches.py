"""What each step of an epoch trains on. All of it is decided on the host, from ids and labels alone."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from earl_ray.learn.buffer import Buffer
from earl_ray.learn.inputs import Inputs
from earl_ray.randomness import Source

# Gives the generator of a source for one task and epoch.
Generators = Callable[[Source], np.random.Generator]


class Batch(NamedTuple):
    """The arguments of one training step."""

    # The stream's samples, and then any that are replayed.
    ids: np.ndarray
    # Each sample's crop and flip, if the trial augments.
    views: np.ndarray | None = None
    # Says which classes the stream loss sees, in the form that the loss takes.
    mask: torch.Tensor | None = None
    # The buffer's slots of the replayed samples.
    slots: np.ndarray | None = None
    # How many samples the stream batch lacks, as the last of an epoch may. The step counts for that much less.
    shortfall: int = 0


def chunks(ids: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """The ids in order, so many at a time."""
    return (ids[start : start + size] for start in range(0, len(ids), size))


def stream_batches(
    order: np.ndarray, size: int, views: np.ndarray | None = None, masks: Sequence[torch.Tensor] | None = None
) -> list[Batch]:
    """One epoch's batches. A task that is smaller than `size` is one full batch."""
    full_size = min(size, len(order))
    batches = []
    for step, start in enumerate(range(0, len(order), size)):
        ids = order[start : start + size]
        own_views = None if views is None else views[start : start + size]
        batches.append(Batch(ids, own_views, None if masks is None else masks[step], None, full_size - len(ids)))
    return batches


class ReplayDraws:
    """One epoch's draws from the buffer. Each step gets `batches` batches of `size`, each without replacement."""

    def __init__(self, buffer: Buffer, inputs: Inputs, size: int, batches: int, random: Generators) -> None:
        self._buffer = buffer
        self._inputs = inputs
        self._size = size
        self._batches = batches
        self._slot_draws = random(Source.REPLAY)
        self._view_draws = random(Source.REPLAY_VIEWS)

    def appended_to(self, stream: Batch) -> Batch:
        """The stream batch with replayed samples after it, if there are any."""
        if not self._buffer.size or not len(slots := self._next_slots()):
            return stream
        views = stream.views
        if views is not None:
            views = np.concatenate([views, self._inputs.draw_views(len(slots), self._view_draws)])
        ids = np.concatenate([stream.ids, self._buffer.ids[slots]])
        return Batch(ids, views, stream.mask, slots, stream.shortfall)

    def _next_slots(self) -> np.ndarray:
        return np.concatenate([self._buffer.draw(self._size, self._slot_draws) for _ in range(self._batches)])


class ReplayOnce(ReplayDraws):
    """Deals these slots out over an epoch's steps, as if the entries had been shuffled in with the task."""

    def __init__(self, buffer: Buffer, inputs: Inputs, slots: np.ndarray, steps: int, random: Generators) -> None:
        super().__init__(buffer, inputs, 0, 1, random)
        ends = np.arange(1, steps) * len(slots) // max(1, steps)
        self._shares = iter(np.split(self._slot_draws.permutation(slots), ends))

    def _next_slots(self) -> np.ndarray:
        return next(self._shares)

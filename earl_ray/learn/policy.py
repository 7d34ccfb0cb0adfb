"""What the replay loop asks of the parts that fill its buffer."""

from typing import NamedTuple

import numpy as np
import torch

from earl_ray.learn.base import Epoch, TaskPart
from earl_ray.learn.batches import Batch, Generators
from earl_ray.learn.state import Stateful
from earl_ray.protocol.stream import Task


class Offer(NamedTuple):
    """A stream batch, with what its step computed still on the device."""

    step: int
    ids: np.ndarray
    scores: torch.Tensor | None = None
    logits: torch.Tensor | None = None


class Admission(TaskPart):
    """Says which samples of a stream batch become candidates for the buffer. This base admits all."""

    # Whether `select` needs the batch's scores.
    reads_scores = False

    @property
    def alpha(self) -> float | None:
        """The share of a batch that it now refuses, if it goes by one."""
        return None

    def begin_epoch(self, batches: list[Batch], random: Generators) -> None:
        """Called before each epoch that fills the buffer."""

    def count(self, ids: np.ndarray) -> int | None:
        """How many will pass, or None if that depends on the scores. A count lets most batches go unscored."""
        return len(ids)

    def select(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The rows that pass, in the batch's order."""
        return np.arange(len(ids))


class BufferPolicy(TaskPart):
    """Decides what the buffer holds, among the candidates that pass its admission.

    In an epoch that fills the buffer, the loop calls `begin_epoch`, and for each step `wants`, then `offer` if that
    was true, and then `end_step`.
    """

    def __init__(self, admission: Admission, reads_scores: bool) -> None:
        self.admission = admission
        # Whether offers must come with scores.
        self.reads_scores = reads_scores or admission.reads_scores
        # How many samples have entered the buffer in this epoch.
        self.admissions = 0

    def begin_epoch(self, task: int, batches: list[Batch], random: Generators) -> None:
        """Called with all the epoch's batches, before the first is trained on."""
        self.admissions = 0
        self.admission.begin_epoch(batches, random)

    def wants(self, step: int) -> bool:
        """Whether any sample of this step's batch can enter. If none can, the batch need not be scored."""
        return True

    def offer(self, offer: Offer) -> None:
        """Take a batch, now or at a later `end_step`."""
        raise NotImplementedError

    def end_step(self, step: int, *, buffer_is_replayed: bool) -> None:
        """If the buffer is replayed, it must be up to date when this returns."""

    def end_epoch(self, task: Task, epoch: Epoch) -> None:
        self.admission.end_epoch(task, epoch)

    def tensors(self) -> dict[str, Stateful]:
        return {"admission": self.admission.tensors()}

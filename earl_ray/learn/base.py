"""What every learner is to a trial: it takes tasks epoch by epoch, and can be saved between any two."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from earl_ray.backbones import Classifier, seeded
from earl_ray.data.stream import Task
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.buffer import Buffer
from earl_ray.randomness import Source, generator


@dataclass(frozen=True)
class Epoch:
    task: int
    index: int
    sample_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))  # each sample's, when it was trained on
    admissions: int = 0
    forgetting: bool = False
    alpha: float | None = None


class TaskPart:
    """A part of a method that acts where tasks begin and end."""

    def begin_task(self, task: Task, random: np.random.Generator) -> None:
        pass

    def end_epoch(self, task: Task, epoch: Epoch) -> None:
        pass

    def end_task(self, task: Task, random: np.random.Generator) -> None:
        pass

    def tensors(self) -> list[torch.Tensor]:
        """All that it carries from one epoch to the next. They keep their shapes, and are restored in place."""
        return []


class Learner(TaskPart):
    """A subclass writes `run_epoch`, and lists in `tensors` what it keeps beside the model and the buffer."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.settings, self.buffer = bench, bench.settings, bench.buffer
        # What is tested and exported. It has `features` and `head`, as the model that trains has.
        self.predictor: Classifier = bench.model
        self.parts: Sequence[TaskPart] = []
        # Whatever else it holds samples in.
        self.other_buffers: Sequence[Buffer] = []

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        raise NotImplementedError

    def know(self, classes: np.ndarray) -> None:
        """These were learnt before it was exported."""
        self.bench.see(classes)

    def learn(self, task: Task, first_epoch: int = 0) -> Iterator[Epoch]:
        self.bench.see(task.classes)
        for index in range(first_epoch, task.epochs):
            yield self._with_task_ends(task, index)

    @property
    def state(self) -> list[torch.Tensor]:
        parts = (tensor for part in (self, *self.parts) for tensor in part.tensors())
        return [*self.bench.network.changing_tensors(), *parts]

    def state_dict(self) -> dict[str, Any]:
        buffers = [buffer.state_dict() for buffer in (self.buffer, *self.other_buffers)]
        return {"tensors": self.state, "buffers": buffers, "classes": self.bench.classes.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for tensor, saved in zip(self.state, state["tensors"], strict=True):
            tensor.copy_(saved)
        for buffer, saved in zip((self.buffer, *self.other_buffers), state["buffers"], strict=True):
            buffer.load_state_dict(saved)
        self.bench.see(np.array(state["classes"], np.int64))

    def _with_task_ends(self, task: Task, index: int) -> Epoch:
        def random(source: Source) -> np.random.Generator:
            return generator(self.settings.seed, source, task.index, index)

        network, parts = self.bench.network, list(enumerate((self, *self.parts)))
        dropout_seed = int(random(Source.DROPOUT).integers(2**62))
        with seeded(dropout_seed, network.device):
            for number, part in parts if index == 0 else ():
                part.begin_task(task, generator(self.settings.seed, Source.TASK_START, task.index, number))
        # Workers must agree on what a task starts with, but not on which units drop out.
        with seeded(dropout_seed + network.team.rank, network.device):
            epoch = self.run_epoch(task, index, random)
            for _, part in parts:
                part.end_epoch(task, epoch)
            for number, part in parts if index == task.epochs - 1 else ():
                part.end_task(task, generator(self.settings.seed, Source.TASK_END, task.index, number))
        return epoch

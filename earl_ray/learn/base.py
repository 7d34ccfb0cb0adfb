"""The interface of a learner: it takes tasks epoch by epoch, and can be saved between any two epochs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from earl_ray.backbones import Classifier, seeded
from earl_ray.learn import state
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.schedules import scheduled_share
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source, generator


class BySample(NamedTuple):
    """A value for each of some training samples."""

    ids: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Epoch:
    """What a learner reports of one epoch. Only `task` and `index` are required."""

    task: int
    index: int
    sample_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # Of each of those samples, when it was trained on.
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # How many samples entered the buffer.
    admissions: int = 0
    # Whether the epoch's training was undone.
    forgetting: bool = False
    alpha: float | None = None
    # With `diagnostics`, from a learner that must take them itself because it undoes an epoch.
    buffer_losses: BySample | None = None


class TaskPart:
    """A part of a method that acts where tasks and epochs begin and end. Each hook does nothing by default."""

    def begin_task(self, task: Task, random: np.random.Generator) -> None:
        """Called before the task's first epoch."""

    def end_epoch(self, task: Task, epoch: Epoch) -> None:
        """Called after each epoch."""

    def end_task(self, task: Task, random: np.random.Generator) -> None:
        """Called after the task's last epoch, and before the model is tested."""

    def tensors(self) -> state.Stateful:
        """All that it carries from one epoch to the next, as a dict by name.

        A value is a tensor, a NumPy array, a module, an optimizer, or a dict or list of these. Tensors and arrays
        must keep their shapes, because a checkpoint is restored into them in place.
        """
        return {}

    def carried(self) -> state.Stateful:
        """Those of its `tensors` that it needs from one task to the next. They count towards `memory_mb`."""
        return self.tensors()


class Learner(TaskPart):
    """A way to train. A subclass writes `run_epoch`, and names in `tensors` what it keeps beside model and buffer."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.settings = bench.settings
        self.buffer = bench.buffer
        # What is tested and exported. It has `features` and `head`, as the model that trains has.
        self.predictor: Classifier = bench.predictor
        # Their hooks run after the learner's own, in this order.
        self.parts: Sequence[TaskPart] = []
        # Whatever else it holds samples in.
        self.other_buffers: Sequence[Buffer] = []

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        """Train for one epoch. `random(Source.METHOD)` gives a generator for this task and epoch."""
        raise NotImplementedError

    def know(self, classes: np.ndarray) -> None:
        """Take these classes as learnt already, as when an exported model goes on learning."""
        self.bench.see(classes)

    def sample_measures(self) -> dict[str, BySample]:
        """What it measured of each sample. A trial stores the means over clean and over noisy labels."""
        return {}

    def leave_one_out(self, ids: np.ndarray) -> np.ndarray | None:
        """The logits of samples that it has learnt, each as if it had not. None if it has no closed form for them."""
        return None

    def learn(self, task: Task, first_epoch: int = 0) -> Iterator[Epoch]:
        """Train on a task, and yield after each epoch."""
        self.bench.see(task.classes)
        for index in range(first_epoch, task.epochs):
            yield self._epoch_with_hooks(task, index)

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from between two epochs."""
        return {"classes": self.bench.classes.tolist(), "tensors": state.state_dict(self._stateful())}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from where `state_dict` was taken."""
        state.load_state_dict(self._stateful(), saved["tensors"])
        self.bench.see(np.array(saved["classes"], np.int64))

    def all_carried(self) -> state.Stateful:
        """All that it and its parts need for the next task, beside the predictor and the samples themselves."""
        return [self.bench.model, self.buffer, *self.other_buffers, *(part.carried() for part in (self, *self.parts))]

    def _stateful(self) -> dict[str, state.Stateful]:
        bench = self.bench
        return {
            "model": bench.model,
            "head": {} if bench.predictor is bench.model else bench.predictor.head,
            "buffer": self.buffer,
            "other_buffers": list(self.other_buffers),
            "learner": self.tensors(),
            "parts": {f"{number}_{type(part).__name__}": part.tensors() for number, part in enumerate(self.parts)},
        }

    def _epoch_with_hooks(self, task: Task, index: int) -> Epoch:
        seed, network = self.settings.seed, self.bench.network
        # A part's number keys its generators.
        parts = list(enumerate((self, *self.parts)))

        def random(source: Source) -> np.random.Generator:
            return generator(seed, source, task.index, index)

        torch_seed = int(random(Source.DROPOUT).integers(2**62))
        if index == 0:
            with seeded(torch_seed, network.device):
                for number, part in parts:
                    part.begin_task(task, generator(seed, Source.TASK_START, task.index, number))
        # Workers must agree on what a task starts with, but not on which units drop out.
        with seeded(torch_seed + network.process_group.rank, network.device):
            self.bench.lr_share = scheduled_share(self.settings.lr_schedule, index, task.epochs)
            epoch = self.run_epoch(task, index, random)
            self.bench.lr_share = 1.0
            for _, part in parts:
                part.end_epoch(task, epoch)
            if index == task.epochs - 1:
                for number, part in parts:
                    part.end_task(task, generator(seed, Source.TASK_END, task.index, number))
        return epoch


def newest_entry_losses(bench: Bench) -> BySample | None:
    """The losses of the buffer's entries from its latest task, if the trial takes diagnostics."""
    buffer = bench.buffer
    if not (bench.settings.diagnostics and buffer.size):
        return None
    ids = buffer.ids[buffer.tasks == buffer.tasks.max()]
    return BySample(ids, bench.judge(bench.model, ids)[0])

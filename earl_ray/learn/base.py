"""The interface of a learner: it takes tasks epoch by epoch, and can be saved between any two epochs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from earl_ray.backbones import Classifier, seeded
from earl_ray.errors import InputError
from earl_ray.learn import state
from earl_ray.learn.bench import Bench
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.schedules import scheduled_share
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Draws, Source, generator


class BySample(NamedTuple):
    """A value for each of some training samples."""

    ids: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Epoch:
    """What a learner reports of one epoch. Only `task` and `index` are required.

    Attributes:
        task: The task's number, from 0.
        index: The epoch's number within its task, from 0.
        sample_ids: The samples whose losses are reported.
        losses: The loss of each of those when it was trained on. The columns `loss_clean` and `loss_noisy` are their
            means, and an audit ranks samples by them.
        admissions: How many samples entered the buffer.
        forgetting: Whether the epoch's training was undone, as under `amnesia`.
        alpha: The share of each batch that was refused entry to the buffer, if admission went by one.
        buffer_losses: With `diagnostics`, the losses of the newest task's entries. A trial measures them itself after
            the epoch, so only a learner that undoes the epoch gives them.
    """

    task: int
    index: int
    sample_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))
    admissions: int = 0
    forgetting: bool = False
    alpha: float | None = None
    buffer_losses: BySample | None = None


class TaskPart:
    """A part of a method that acts where tasks and epochs begin and end. Each hook does nothing by default.

    `random` is a NumPy generator of the part's own, for that task and hook.
    """

    def begin_task(self, task: Task, random: np.random.Generator) -> None:
        """Called before the task's first epoch."""

    def before_epoch(self, task: Task, random: Draws) -> None:
        """Called before each epoch, also before the first one of a trial that was resumed."""

    def end_epoch(self, task: Task, epoch: Epoch) -> None:
        """Called after each epoch."""

    def end_task(self, task: Task, random: np.random.Generator) -> None:
        """Called after the task's last epoch, and before the model is tested."""

    def before_test(self) -> None:
        """Called before the model is tested in the middle of a task, for anytime accuracy."""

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

    # Which of the settings amnesia, admission and eviction it acts on. A trial leaves the others unset.
    follows: ClassVar[tuple[str, ...]] = ()

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.settings = bench.settings
        self.buffer = bench.buffer
        # Their hooks run after the learner's own, in this order.
        self.parts: Sequence[TaskPart] = []
        # Whatever else it holds samples in.
        self.other_buffers: Sequence[Buffer] = []

    @property
    def predictor(self) -> Classifier:
        """What is tested and exported: the bench's `predictor`."""
        return self.bench.predictor

    @predictor.setter
    def predictor(self, predictor: Classifier) -> None:
        self.bench.predictor = predictor

    def run_epoch(self, task: Task, index: int, random: Draws) -> Epoch:
        """Train for one epoch. `random` is a NumPy generator for this task and epoch."""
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

    def take_back(self, ids: np.ndarray, new_classes: np.ndarray) -> None:
        """For an additive method: unlearn these samples, and give each class its new number, or drop it for -1.

        The buffer and the labels have been changed already.
        """
        raise NotImplementedError

    def learn(self, task: Task, first_epoch: int = 0) -> Iterator[Epoch]:
        """Train on a task, and yield after each epoch."""
        if first_epoch == 0:
            self.bench.old_classes = self.bench.classes
        self.bench.see(task.classes)
        for index in range(first_epoch, task.epochs):
            yield self._epoch_with_hooks(task, index)

    def prepare_test(self) -> None:
        """Bring the predictor up to date for a test in the middle of a task."""
        for part in (self, *self.parts):
            part.before_test()

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from between two epochs."""
        return {
            "classes": self.bench.classes.tolist(),
            "old_classes": self.bench.old_classes.tolist(),
            "tensors": state.state_dict(self._stateful()),
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from where `state_dict` was taken."""
        state.load_state_dict(self._stateful(), saved["tensors"])
        self.bench.see(np.array(saved["classes"], np.int64))
        # A checkpoint of an earlier release lacks these, and none of its methods reads them.
        self.bench.old_classes = np.array(saved.get("old_classes", []), np.int64)

    def all_carried(self) -> state.Stateful:
        """All that it and its parts need for the next task, beside the predictor and the samples themselves."""
        return [self.bench.model, self.buffer, *self.other_buffers, *(part.carried() for part in (self, *self.parts))]

    def _stateful(self) -> dict[str, state.Stateful]:
        bench = self.bench
        # A built-in predictor differs from the model only in its head.
        of_predictor = bench.predictor if bench.has_own_predictor else bench.predictor.head
        return {
            "model": bench.model,
            "head": {} if bench.predictor is bench.model else of_predictor,
            "buffer": self.buffer,
            "other_buffers": list(self.other_buffers),
            "learner": self.tensors(),
            "parts": {f"{number}_{type(part).__name__}": part.tensors() for number, part in enumerate(self.parts)},
        }

    def _epoch_with_hooks(self, task: Task, index: int) -> Epoch:
        seed, network, predictor = self.settings.seed, self.bench.network, self.predictor
        # A part's number keys its generators.
        parts = list(enumerate((self, *self.parts)))
        random = generator(seed, Source.METHOD, task.index, index)
        torch_seed = int(random(Source.DROPOUT).integers(2**62))
        if index == 0:
            with seeded(torch_seed, network.device):
                for number, part in parts:
                    part.begin_task(task, generator(seed, Source.TASK_START, task.index, number))
        # Workers must agree on what a task starts with, but not on which units drop out.
        with seeded(torch_seed + network.process_group.rank, network.device):
            for number, part in parts:
                part.before_epoch(task, generator(seed, Source.EPOCH_START, task.index, index, number))
            self.bench.lr_share = scheduled_share(self.settings.lr_schedule, index, task.epochs)
            epoch = self.run_epoch(task, index, random)
            self.bench.lr_share = 1.0
            for _, part in parts:
                part.end_epoch(task, epoch)
            if index == task.epochs - 1:
                for number, part in parts:
                    part.end_task(task, generator(seed, Source.TASK_END, task.index, number))
        if self.predictor is not predictor:
            raise InputError(
                "bench.predictor was replaced during training, so a resumed trial would lack it. Set it in the "
                "learner's __init__, and from then on change its weights in place."
            )
        return epoch


def newest_entry_losses(bench: Bench) -> BySample | None:
    """The losses of the buffer's entries from its latest task, if the trial takes diagnostics."""
    buffer = bench.buffer
    if not (bench.settings.diagnostics and buffer.size):
        return None
    ids = buffer.ids[buffer.tasks == buffer.tasks.max()]
    return BySample(ids, bench.judge(bench.model, ids)[0])

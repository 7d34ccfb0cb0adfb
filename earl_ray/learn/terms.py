"""Terms that a method adds to the loss of each training step, and what they see of that step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import torch

from earl_ray.backbones import Classifier
from earl_ray.learn import state
from earl_ray.learn.base import Epoch, TaskPart
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.inputs import upload
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Draws

# One tensor for each of the model's parameters that learn, in their order.
Gradients = Sequence[torch.Tensor]


@dataclass
class TrainingStep:
    """What an `extra_loss` gets. Its tensors have a row for each stream sample, and then for each replayed one.

    Attributes:
        inputs: The batch as the model got it, with its augmentation.
        logits: The model's outputs, with gradients. There is a column for each class of the dataset.
        labels: The noisy labels.
        streamed: How many of the rows are from the stream.
        model: The classifier that trains. It has `features` and a linear `head`.
        task: The current task's number, from 0.
        old_classes: The classes that were seen before this task, as a tensor.
        forgetting: Whether this epoch will be undone, as under `amnesia`. Nothing is replayed in such an epoch.
    """

    inputs: torch.Tensor
    logits: torch.Tensor
    labels: torch.Tensor
    streamed: int
    model: Classifier
    task: int
    old_classes: torch.Tensor
    forgetting: bool
    _terms: "LossTerms" = field(repr=False)

    @property
    def previous_model(self) -> Classifier | None:
        """A frozen copy of the model as the last task left it, in evaluation mode. None in the first task."""
        return self._terms.previous_model()


class LossTerm(TaskPart):
    """Acts in each training step: on the loss, on the gradients, or both. Each hook does nothing by default."""

    # What the rest of the loss is multiplied by.
    weight_of_rest = 1.0
    # Whether it reads `step.previous_model`.
    needs_previous_model = False
    # Whether it has `adjust_gradients`. Without that, a dense network never forms the gradients of its weights.
    adjusts_gradients = False
    # Whether `loss` has no `add_logit_gradient` to stand in for it.
    needs_autograd = False

    def loss(self, step: TrainingStep) -> torch.Tensor | float:
        """One number, which is added to the loss."""
        return 0.0

    def add_logit_gradient(self, step: TrainingStep, gradient: torch.Tensor) -> None:
        """Add that number's gradient by the logits, for networks that are trained without autograd."""

    def adjust_gradients(self, step: TrainingStep, gradients: Gradients) -> Gradients:
        """The gradients to step along, given those of the whole loss summed over the workers."""
        return gradients

    def after_update(self) -> None:
        """Called once the optimizer has changed the weights."""


class LossTerms(TaskPart):
    """All of a method's terms, with the model of the previous task if any of them may read it."""

    def __init__(self, bench: Bench, terms: Sequence[LossTerm]) -> None:
        self._bench = bench
        self._terms = terms
        self.adjust_gradients = any(term.adjusts_gradients for term in terms)
        self.need_autograd = any(term.needs_autograd for term in terms)
        self._previous = bench.network.frozen_copy() if any(term.needs_previous_model for term in terms) else None
        # A user's term may or may not read it, and it counts towards `memory_mb` only if so.
        self._previous_is_read = np.zeros(1, bool)
        self._forgetting = False

    def previous_model(self) -> Classifier | None:
        """See `TrainingStep`."""
        self._previous_is_read[0] = True
        return self._previous if len(self._bench.old_classes) else None

    def step(self, inputs: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor, streamed: int) -> TrainingStep:
        """A step of the current epoch, as the terms see it."""
        model = self._bench.model
        return TrainingStep(inputs, logits, labels, streamed, model, self._task, self._old, self._forgetting, self)

    def added_to_loss(self, step: TrainingStep, loss: torch.Tensor) -> torch.Tensor:
        """The whole loss, given the rest of it."""
        for term in self._terms:
            loss = term.weight_of_rest * loss + term.loss(step)
        return loss

    def add_to_logit_gradient(self, step: TrainingStep, gradient: torch.Tensor) -> None:
        """The same for its gradient by the logits, in place."""
        for term in self._terms:
            if term.weight_of_rest != 1:
                gradient.mul_(term.weight_of_rest)
            term.add_logit_gradient(step, gradient)

    def adjusted(self, step: TrainingStep, gradients: Gradients) -> Gradients:
        """The gradients after each term has had its turn."""
        for term in self._terms:
            gradients = term.adjust_gradients(step, gradients)
        return gradients

    def after_update(self) -> None:
        """Tell each term that the weights have changed."""
        for term in self._terms:
            term.after_update()

    @contextmanager
    def undone_afterwards(self) -> Iterator[None]:
        """A forgetting epoch. Whatever the terms gather during it is forgotten with the weights."""
        before = deepcopy(state.state_dict(self._of_terms()))
        self._forgetting = True
        yield
        self._forgetting = False
        state.load_state_dict(self._of_terms(), before)

    def begin_task(self, task: Task, random: Random) -> None:
        if self._previous is not None:
            state.load_state_dict(self._previous, state.state_dict(self._bench.model))
        for term in self._terms:
            term.begin_task(task, random)

    def before_epoch(self, task: Task, random: Draws) -> None:
        self._task, self._old = task.index, upload(self._bench.old_classes, self._bench.device)
        for term in self._terms:
            term.before_epoch(task, random)

    def end_epoch(self, task: Task, epoch: Epoch) -> None:
        for term in self._terms:
            term.end_epoch(task, epoch)

    def end_task(self, task: Task, random: Random) -> None:
        for term in self._terms:
            term.end_task(task, random)

    def tensors(self) -> state.Stateful:
        previous: state.Stateful = self._previous or {}
        return {"terms": self._of_terms(), "previous_model": previous, "previous_is_read": self._previous_is_read}

    def carried(self) -> state.Stateful:
        previous = self._previous if self._previous_is_read[0] else None
        return [previous or {}, *(term.carried() for term in self._terms)]

    def _of_terms(self) -> list[state.Stateful]:
        return [term.tensors() for term in self._terms]
